# Two fisheyes that look sideways, and a perspective camera that ties them together.
# The node and `fisheye3r map --config` both read this file. docs/node.md lists every parameter.
/**:
  ros__parameters:
    # Raw or compressed. The cameras are named after their topics: left, right and front.
    image_topics: [/left/image_raw, /right/image_raw, /front/image_raw]

    # Optional: each camera's type is detected, but saying it leaves no room for a wrong call.
    fisheye_cameras: [left, right]
    perspective_cameras: [front]

    # Cameras that share no trigger need about half their frame period.
    sync_tolerance: 0.1
