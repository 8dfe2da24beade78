"""`fisheye3r distill`."""

import os
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from fisheye3r_ros.cli.map import flag
from fisheye3r_ros.config import Distillation, load_over, settings
from fisheye3r_ros.jobs.distill.outcome import Progress
from fisheye3r_ros.models.registry import BACKBONE_HELP

LINE_SECONDS = 15


def _switch(setting: str, *names: str) -> Any:
    return typer.Option(*names, help=settings(Distillation)[setting].metadata["description"])


def distill(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Whatever `map` takes, scenes, or TUM RGB-D folders.")
    ],
    out: Annotated[str, flag("out", "FILE")],
    backbone: Annotated[str | None, typer.Option(metavar="NAME", help=f"{BACKBONE_HELP}.")] = None,
    scheme: Annotated[str | None, flag("scheme", "ssl|sl|sl+")] = None,
    fisheye_teacher: Annotated[bool | None, _switch("fisheye_teacher")] = None,
    minutes: Annotated[str | None, flag("minutes", "M")] = None,
    steps: Annotated[str | None, flag("steps", "N")] = None,
    views: Annotated[str | None, flag("views", "N")] = None,
    batch: Annotated[str | None, flag("batch", "N")] = None,
    seed: Annotated[str | None, flag("seed", "N")] = None,
    weights: Annotated[str | None, flag("weights", "PATH")] = None,
    tokens: Annotated[
        str | None, typer.Option(metavar="FILE|none", help="Tokens to start from. By default, the shipped ones if any.")
    ] = None,
    cameras: Annotated[str | None, typer.Option(metavar="A,B", help="Camera names or topics, as for `map`.")] = None,
    start: Annotated[str | None, flag("start", "SECONDS")] = None,
    duration: Annotated[str | None, flag("duration", "SECONDS")] = None,
    calibration: Annotated[str | None, flag("calibration", "FILE")] = None,
    masks: Annotated[str | None, flag("masks", "DIR")] = None,
    time_offsets: Annotated[str | None, flag("time_offsets", "A=S,B=S")] = None,
    odometry: Annotated[str | None, flag("odometry", "TOPIC|none")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings in YAML. Flags overrule it.")] = None,
    device: Annotated[str | None, flag("device", "DEVICE")] = None,
    precision: Annotated[str | None, flag("precision", "NAME")] = None,
    use_arrival_time: Annotated[bool | None, _switch("use_arrival_time", "--use-arrival-time")] = None,
    overwrite: Annotated[bool | None, _switch("overwrite", "--overwrite")] = None,
) -> None:
    """Learn calibration tokens for your own lenses from recordings. They need no labels."""
    given = {name: value for name, value in locals().items() if name in settings(Distillation)}
    given |= {"inputs": list(map(str, inputs)), "image_topics": cameras, "scheme": scheme and scheme.lower()}
    chosen = load_over(Distillation(), config, **given)

    from fisheye3r_ros.cli.console import say, show_cameras, show_log
    from fisheye3r_ros.jobs.distill.workplace import opened

    speaks = os.environ.get("RANK", "0") == "0"
    stage, said = "", 0.0

    def report(progress: Progress) -> None:
        nonlocal stage, said
        if speaks and (progress.stage != stage or time.monotonic() > said + LINE_SECONDS):
            stage, said = progress.stage, time.monotonic()
            say(str(progress))

    with opened(chosen) as recordings:
        if speaks:
            show_log()
            for recording, _ in recordings.values():
                show_cameras(recording)
        from fisheye3r_ros.jobs.distill import run

        try:
            outcome = run.distill(chosen, recordings, report)
        except KeyboardInterrupt:
            say("Interrupted. The same command goes on from here.", "yellow")
            raise typer.Exit(130) from None
    for line in outcome.lines() if outcome else ():
        say(line)
