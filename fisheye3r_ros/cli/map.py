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
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...",
            help="A ROS 1 or ROS 2 bag, a video, or a folder of images, of such folders or of videos. "
            "Several inputs get a map each.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the map, or for a folder for each input.")],
    backbone: Annotated[str | None, typer.Option(metavar="NAME", help=f"{BACKBONE_HELP}.")] = None,
    weights: Annotated[str | None, flag("weights", "PATH")] = None,
    tokens: Annotated[str | None, flag("tokens", "FILE|none")] = None,
    cameras: Annotated[
        str | None, typer.Option(metavar="A,B", help="Camera names or topics. By default, each physical camera once.")
    ] = None,
    start: Annotated[float, typer.Option(metavar="SECONDS", help="Begin this long after the first image.")] = 0.0,
    duration: Annotated[float | None, typer.Option(metavar="SECONDS", help="Map no more than this.")] = None,
    calibration: Annotated[str | None, flag("calibration", "FILE")] = None,
    masks: Annotated[str | None, flag("masks", "DIR")] = None,
    keep_out: Annotated[str | None, flag("keep_out", "A,B")] = None,
    odometry: Annotated[str | None, flag("odometry", "TOPIC|none")] = None,
    camera_height: Annotated[str | None, flag("camera_height", "METRES")] = None,
    time_offsets: Annotated[str | None, flag("time_offsets", "A=S,B=S")] = None,
    load_map: Annotated[str | None, flag("load_map", "PATH")] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in YAML, as the node takes them. Flags overrule it.")
    ] = None,
    device: Annotated[str | None, flag("device", "DEVICE")] = None,
    refine: Annotated[bool | None, typer.Option(help=settings()["refine"].metadata["description"])] = None,
    use_arrival_time: Annotated[
        bool | None, typer.Option("--use-arrival-time", help=settings()["use_arrival_time"].metadata["description"])
    ] = None,
    export: Annotated[list[str] | None, flag("export", "A,B")] = None,
    save_depth: Annotated[bool, typer.Option("--save-depth", help="Write a depth image for every frame.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier map in DIR.")] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers map the inputs.")
    ] = None,
) -> None:
    """Map a recording: a fused cloud, each camera's trajectory, a report and a preview.

    The same command resumes a run that was stopped or killed.
    """
    given = dict(locals(), export=",".join(export) if export else None)
    overrides = {name: value for name, value in given.items() if name in settings() and name != "overwrite"}
    chosen = load_config(config, **overrides, image_topics=cameras)

    from fisheye3r_ros.cli.console import load_model, map_with_progress, show_cameras
    from fisheye3r_ros.formats.recording import open_recording
    from fisheye3r_ros.jobs.exports import chosen_exports
    from fisheye3r_ros.jobs.map_recording import MapJob

    chosen_exports(chosen.node.export)
    inputs, out = [path.expanduser() for path in inputs], out.expanduser()
    if len(inputs) > 1 or scheduler:
        from fisheye3r_ros.cli.fleet import map_fleet

        common = {name: given[name] for name in given if name not in ("inputs", "out", "overwrite", "scheduler")}
        map_fleet(inputs, out, _as_flags(common), overwrite, scheduler)
        return

    with open_recording(inputs[0], chosen.input, start=start, duration=duration) as recording:
        if cameras:  # the config may speak of cameras that the flag leaves out
            chosen = replace(chosen, mapping=chosen.mapping.among(recording.cameras))
        source = {"input": str(inputs[0].resolve()), "start": start, "duration": duration}
        job = MapJob(recording, chosen, out, source, save_depth=save_depth, overwrite=overwrite)
        show_cameras(recording)
        map_with_progress(job, load_model(chosen.model))


def _as_flags(values: dict[str, Any]) -> list[str]:
    flags = ["--no-refine"] if values["refine"] is False else []
    for name, value in values.items():
        if value is not None and value is not False:
            flags.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return flags
