# The node and `fisheye3r distill --config` both read this file. docs/distillation.md lists every parameter.
fisheye3r_distill:
  ros__parameters:
    # inputs: [/data/monday, /data/tuesday]
    out: tokens.safetensors

    # ssl needs no labels. sl and sl+ need depth and poses.
    scheme: ssl

    # Training takes 15 minutes, unless one of these says otherwise.
    # minutes: 60
    # steps: 5000

    # This node gets the tokens at the end, if they are better than those it has.
    # hand_to: /fisheye3r
