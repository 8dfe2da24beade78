"""What the mapping commands show while they work."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fisheye3r_ros.config import Config, ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.shots import Recording
from fisheye3r_ros.models.prediction import Predictor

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
    from fisheye3r_ros.jobs.choose_model import load_predictor

    show_log()
    return load_predictor(config)


def map_with_progress(recording: Recording, model: Predictor, config: Config, out: Path, **options: bool) -> None:
    from fisheye3r_ros.jobs.map_recording import map_recording

    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_console, transient=True, disable=not _console.is_terminal) as bar:
        task = bar.add_task("Mapping", total=recording.count)

        def advance(done: int) -> None:
            # A log file cannot show a bar, so it gets a line for every tenth.
            tenths = 10 * done // recording.count - 10 * bar.tasks[0].completed // recording.count
            if tenths and not _console.is_terminal:
                say(f"Mapped {done} of {recording.count} frames")
            bar.update(task, completed=done, description="Mapping" if done < recording.count else "Saving")

        report = map_recording(recording, model, config, out, progress=advance, **options)
    _show_report(report, out)


def _show_report(report: dict[str, Any], out: Path) -> None:
    for warning in report["warnings"]:
        say(f"Warning: {warning}", "yellow")
    if not any(camera["placed"] for camera in report["cameras"].values()):
        raise Fisheye3RError(f"No frame could be placed. The images need texture and overlap; see {out}/report.json.")
    for name, camera in report["cameras"].items():
        kind = {True: "fisheye", False: "perspective", None: "type unknown"}[camera["fisheye"]]
        say(f"{name}: {kind}, {camera['placed']} of {camera['frames']} frames placed")
    if report["segments"] > 1:
        say(f"This is the largest of {report['segments']} separate parts. The rest: {out / 'segments'}", "yellow")
    scale = "in metres" if report["metric"] else "not to metric scale"
    say(f"Wrote {report['points']:,} points, {scale}, in {report['seconds']:.1f} s. See {out / 'preview.png'}", "green")
