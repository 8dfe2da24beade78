"""Whole recordings, from the first frame to the last file written. The network is loaded beforehand."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fisheye3r_ros.config import Config, ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.shots import Recording
from fisheye3r_ros.jobs.bench.corridor import Corridor
from fisheye3r_ros.jobs.bench.measure import Timing, timed
from fisheye3r_ros.jobs.bench.rows import Figure
from fisheye3r_ros.jobs.bench.stand_ins import model_to_time
from fisheye3r_ros.jobs.map_recording import MapJob
from fisheye3r_ros.models.loading import as_predictor
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.samples import SAMPLES, load_sample

VGA, FULL_HD = (640, 480), (1920, 1080)
VIDEO = Corridor(3, FULL_HD, instants=180, rate=30)
RIGS = [Corridor(cameras, VGA, instants=30) for cameras in (1, 2, 4, 8)]


def samples(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    model = _warmed_up(config)
    for name in SAMPLES:
        recording = load_sample(name).recording(calibrated=False)
        yield from _mapping(recording, model, repeats).figures(f"the {name}, {recording.count} frames")


def video(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    timing, seconds = _mapping(VIDEO.recording(), _warmed_up(config), repeats), VIDEO.instants / VIDEO.rate
    yield from timing.figures(f"a recording of {seconds:g} s")
    yield Figure("speed, in times that of the recording", seconds / timing.seconds, "x")


def rigs(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    model = _warmed_up(config)
    for corridor in RIGS:
        recording = corridor.recording()
        seconds = _mapping(recording, model, repeats).cpu_seconds
        yield Figure(f"a rig of {corridor.cameras}, CPU time a frame", 1000 * seconds / recording.count, "ms")


def check_placed(report: dict[str, Any]) -> None:
    """A mapper that gives up is quick, and its time says nothing."""
    placed, frames = (sum(camera[key] for camera in report["cameras"].values()) for key in ("placed", "frames"))
    if placed < 0.9 * frames:
        raise Fisheye3RError(f"only {placed} of {frames} frames were placed. A large backbone needs its --weights here")


def _warmed_up(config: ModelConfig) -> Model:
    model = model_to_time(config)
    model([load_sample("walk").views[0].image()])
    return model


def _mapping(recording: Recording, model: Model, repeats: int) -> Timing:
    def run() -> None:
        with TemporaryDirectory() as folder:
            check_placed(MapJob(recording, Config(), Path(folder) / "map", {}).run(as_predictor(model)))

    return timed(run, repeats)
