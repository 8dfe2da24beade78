"""`fisheye3r eval`."""

from pathlib import Path
from typing import Annotated

import typer

from fisheye3r_ros.cli.map import flag
from fisheye3r_ros.config import Distillation, load_over, settings
from fisheye3r_ros.jobs.evaluate.plan import EXPERIMENTS, SWITCHES, Plan, named_files
from fisheye3r_ros.models.registry import BACKBONE_HELP, GENCEPTION


def eval_command(
    scored: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Scenes, TUM RGB-D folders, or bags with depth and poses.")
    ],
    folder: Annotated[Path, typer.Option("--out", metavar="DIR", help="For each experiment's table, JSON and plot.")],
    experiments: Annotated[
        str,
        typer.Option(
            metavar="A,B", help=f"Any of {', '.join(EXPERIMENTS)}, or all. For genception: {', '.join(SWITCHES)}."
        ),
    ] = "accuracy",
    backbone: Annotated[str | None, typer.Option(metavar="NAME", help=f"{BACKBONE_HELP}.")] = None,
    weights: Annotated[str | None, flag("weights", "PATH")] = None,
    tokens: Annotated[str | None, flag("tokens", "FILE|none")] = None,
    compare: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]FILE", help="Other tokens to score. May be repeated.")
    ] = None,
    train: Annotated[
        list[str] | None, typer.Option(metavar="INPUT", help="What the experiments learn tokens from. May be repeated.")
    ] = None,
    steps: Annotated[int, typer.Option(metavar="N", min=1, help="Of each such training.")] = 400,
    instants: Annotated[int, typer.Option(metavar="N", min=1, max=128, help="In a window.")] = Plan.instants,
    windows: Annotated[int, typer.Option(metavar="N", min=1, help="Of each input, at most.")] = Plan.windows,
    cameras: Annotated[str | None, typer.Option(metavar="A,B", help="Camera names or topics, as for `map`.")] = None,
    calibration: Annotated[str | None, flag("calibration", "FILE")] = None,
    masks: Annotated[str | None, flag("masks", "DIR")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings in YAML, as for `distill`.")] = None,
    device: Annotated[str | None, flag("device", "DEVICE")] = None,
    precision: Annotated[str | None, flag("precision", "NAME")] = None,
    replace: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results of these experiments.")] = False,
) -> None:
    """Score a backbone and its tokens against labels, or run the experiments of the Fisheye3R paper."""
    given = {name: value for name, value in locals().items() if name in settings(Distillation)}
    chosen = load_over(Distillation(), config, **given, inputs=train or [], image_topics=cameras, minutes=0)
    names = [name.strip().lower() for name in experiments.split(",") if name.strip()]
    choices = SWITCHES if chosen.model.backbone == GENCEPTION else EXPERIMENTS
    plan = Plan(scored, folder, names, named_files(compare or ()), instants, windows, replace, tuple(choices))
    plan.check(chosen.distill.inputs)

    from fisheye3r_ros.cli.console import say, show_log

    if choices is SWITCHES:
        from fisheye3r_ros.jobs.evaluate.genception import evaluate
    else:
        from fisheye3r_ros.jobs.evaluate.run import evaluate

    show_log()
    for name, result in evaluate(plan, chosen):
        say(result.table())
        say(f"Wrote {folder / name}.md, .json and .png", "green")
