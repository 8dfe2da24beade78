"""`fisheye3r inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fisheye3r_ros.cli.map import flag
from fisheye3r_ros.config import load_config
from fisheye3r_ros.errors import Fisheye3RError

if TYPE_CHECKING:
    from fisheye3r_ros.jobs.inspection import CameraFacts


def inspect(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A bag, a video, or a folder of videos or images.")],
    cameras: Annotated[str | None, typer.Option(metavar="A,B", help="Camera names or topics.")] = None,
    calibration: Annotated[str | None, flag("calibration", "FILE")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings in YAML to start from.")] = None,
    start: Annotated[float, typer.Option(metavar="SECONDS", help="Look from this time after the first image.")] = 0.0,
    detect: Annotated[bool, typer.Option(help="Find the type of uncalibrated lenses from their images.")] = True,
    write_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write settings for this input, for --config and the node.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
) -> None:
    """List a recording's cameras: rates, skew, encodings, calibration and lens types."""
    chosen = load_config(config, image_topics=cameras, calibration=calibration)
    target = write_config and write_config.expanduser()
    if target and target.exists() and not overwrite:
        raise Fisheye3RError(f"{target} exists. Choose another file, or give --overwrite.")

    from fisheye3r_ros.cli.console import say, show_log
    from fisheye3r_ros.formats.files import atomically
    from fisheye3r_ros.jobs.inspection import inspect_recording

    show_log()
    found = inspect_recording(source.expanduser(), chosen, start, detect)
    for name, facts in found.cameras.items():
        say(f"{name}: {facts.source}", "bold")
        for label, text in _described(facts).items():
            say(f"  {label:<12} {text}")
    say(f"Odometry: {found.odometry or 'none'}")
    for warning in found.warnings:
        say(f"Warning: {warning}", "yellow")
    if target:
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomically(target) as partial:
            partial.write_text(found.config_text(), "utf-8")
        say(f"Wrote {target}", "green")


def _described(facts: "CameraFacts") -> dict[str, str]:
    lens, size = facts.lens, "{}x{} ".format(*facts.size) if facts.size else ""
    skew = "" if facts.skew is None else f", skew {1000 * facts.skew:+.1f} ms"
    calibration = f"{lens.model} for {lens.width}x{lens.height}" if lens else "none"
    return {
        "images": f"{facts.stream.frames} of {size}{facts.stream.encoding}",
        "time": (f"{facts.rate:.1f} Hz" if facts.rate else "rate unknown") + skew,
        "calibration": calibration + ", on the rig" * facts.mounted + ", masked" * facts.masked,
        "lens": "unknown"
        if facts.fisheye is None
        else f"{'fisheye' if facts.fisheye else 'perspective'}, {facts.evidence}",
    }
