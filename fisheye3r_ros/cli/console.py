"""What the mapping commands show while they work."""

from __future__ import annotations

import gc
import logging
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fisheye3r_ros.cli.signals import stopping
from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.shots import Recording
from fisheye3r_ros.models.prediction import Predictor

if TYPE_CHECKING:
    from fisheye3r_ros.jobs.map_recording import MapJob

_console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else None)


def say(text: str, style: str | None = None) -> None:
    _console.print(text.encode(_console.encoding, "replace").decode(_console.encoding), style=style)


def show_cameras(recording: Recording) -> None:
    for camera, source in recording.cameras.items():
        lens = recording.lenses.get(camera)
        known = f"{lens.model} lens" if lens else "no calibration"
        say(f"Camera {camera}: {source} ({known}{', on the rig' * (camera in recording.mounts)})")


def show_log() -> None:
    """Print what the library says of its downloads and choices."""
    logger = logging.getLogger("fisheye3r_ros")
    logger.setLevel(logging.INFO)
    logger.handlers = [_Log()]


def load_model(config: ModelConfig) -> Predictor:
    show_log()
    # Torch makes a million objects that live for good. Searching them for garbage, now and at exit, takes a second.
    gc.disable()
    try:
        from fisheye3r_ros.jobs.choose_model import load_predictor

        return load_predictor(config)
    finally:
        gc.freeze()
        gc.enable()


def map_with_progress(job: MapJob, model: Predictor) -> None:
    total, stop = job.recording.count, Event()
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=_console, transient=True, disable=not _console.is_terminal)
    task = bar.add_task("Mapping", total=total)

    def advance(done: int) -> None:
        done = min(done, total)
        # A log file cannot show a bar, so it gets a line for every tenth.
        if 10 * done // total > 10 * bar.tasks[0].completed // total and not _console.is_terminal:
            say(f"Mapped {done} of {total} frames")
        bar.update(task, completed=done, description="Mapping" if done < total else "Saving")
        if stop.is_set() and done < total:
            say("Saving the map so far. Another Ctrl-C quits at once.", "yellow")

    with bar, stopping(stop.set) as signals:
        report = job.run(model, advance, stop)
    _show_report(report, job.folder)
    if report["interrupted"]:
        say("The same command goes on from here.", "yellow")
        raise typer.Exit(128 + signals[0])


def _show_report(report: dict[str, Any], out: Path) -> None:
    for warning in report["warnings"]:
        say(f"Warning: {warning}", "yellow")
    if not any(camera["placed"] for camera in report["cameras"].values()):
        if report["interrupted"]:
            return
        raise Fisheye3RError(f"No frame could be placed. The images need texture and overlap; see {out}/report.json.")
    for name, camera in report["cameras"].items():
        kind = {True: "fisheye", False: "perspective", None: "type unknown"}[camera["fisheye"]]
        say(f"{name}: {kind}, {camera['placed']} of {camera['frames']} frames placed")
    if report["loops"]:
        say(f"Loops closed: {report['loops']}")
    if report["segments"] > 1:
        say(f"This is the largest of {report['segments']} separate parts. The rest: {out / 'segments'}", "yellow")
    scale = f"in metres (scale from {report['scale_source']})" if report["metric"] else "not to metric scale"
    say(f"Wrote {report['points']:,} points, {scale}, in {report['seconds']:.1f} s. See {out / 'preview.png'}", "green")
