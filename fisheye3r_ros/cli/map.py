"""`fisheye3r map`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from fisheye3r_ros.config import Distillation, load_config, settings
from fisheye3r_ros.models.registry import BACKBONE_HELP


def flag(setting: str, metavar: str) -> Any:
    return typer.Option(metavar=metavar, help=settings(Distillation)[setting].metadata["description"])


def map_command(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A ROS 1 or ROS 2 bag, a folder of images, or a folder of those.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the map.")],
    backbone: Annotated[str | None, typer.Option(metavar="NAME", help=f"{BACKBONE_HELP}.")] = None,
    weights: Annotated[str | None, flag("weights", "PATH")] = None,
    tokens: Annotated[str | None, flag("tokens", "FILE|none")] = None,
    cameras: Annotated[
        str | None, typer.Option(metavar="A,B", help="Camera names or topics. By default, each physical camera once.")
    ] = None,
    calibration: Annotated[str | None, flag("calibration", "FILE")] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in YAML, as the node takes them. Flags overrule it.")
    ] = None,
    device: Annotated[str | None, flag("device", "DEVICE")] = None,
    refine: Annotated[bool | None, typer.Option(help=settings()["refine"].metadata["description"])] = None,
    use_arrival_time: Annotated[
        bool | None, typer.Option("--use-arrival-time", help=settings()["use_arrival_time"].metadata["description"])
    ] = None,
    save_depth: Annotated[bool, typer.Option("--save-depth", help="Write a depth image for every frame.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier map in DIR.")] = False,
) -> None:
    """Map a recording: a fused cloud, each camera's trajectory, a report and a preview."""
    chosen = load_config(
        config,
        backbone=backbone,
        weights=weights,
        tokens=tokens,
        image_topics=cameras,
        calibration=calibration,
        device=device,
        refine=refine,
        use_arrival_time=use_arrival_time,
    )

    from fisheye3r_ros.cli.console import load_model, map_with_progress, show_cameras
    from fisheye3r_ros.formats.output_folder import check_output
    from fisheye3r_ros.formats.recording import open_recording

    with open_recording(source.expanduser(), chosen.input) as recording:
        check_output(out.expanduser(), overwrite)
        show_cameras(recording)
        if cameras:  # the config may speak of cameras that the flag leaves out
            chosen = replace(chosen, mapping=chosen.mapping.among(recording.cameras))
        model = load_model(chosen.model)
        map_with_progress(recording, model, chosen, out.expanduser(), save_depth=save_depth, overwrite=overwrite)
