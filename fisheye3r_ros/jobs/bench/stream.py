"""A rig of two fisheyes and a pinhole, from images into the mapper to a cloud out.

Random weights predict nonsense, on which the mapper would give up. So the backbone runs on every window and is timed,
but the mapper is handed what `compact` predicted for that window beforehand.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import mean
from typing import Any

import cv2
import numpy as np

from fisheye3r_ros.config import MappingConfig, ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.frames import Instant
from fisheye3r_ros.jobs.bench.measure import Timing, timed
from fisheye3r_ros.jobs.bench.rows import Figure
from fisheye3r_ros.jobs.bench.stand_ins import model_to_time
from fisheye3r_ros.jobs.instants import read_instants
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.models.loading import as_predictor, load_backbone
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.prediction import Prediction, Predictor
from fisheye3r_ros.models.preprocess import resample
from fisheye3r_ros.samples import load_sample

WIDTH, HEIGHT = 640, 360
CAMERAS = 3
FULL_WINDOW = CAMERAS * MappingConfig().window


class Understudy:
    """A `Predictor` that runs and times another, and answers from a script if it has one.

    A map begins with a few short windows. They are not timed, and the newest frames of the last are the warm-up.
    """

    def __init__(self, predictor: Predictor, script: Sequence[Prediction] = ()) -> None:
        self.name, self.tokens, self.device, self.warnings = predictor.name, None, predictor.device, list[str]()
        self.fisheye_probability, self.signature = predictor.fisheye_probability, predictor.signature
        self.answers: list[Prediction] = []
        self.timings: list[Timing] = []
        self._predictor, self._script = predictor, script

    def __call__(self, images: Sequence[np.ndarray], **hints: Any) -> Prediction:
        turn, is_timed = len(self.answers), bool(self.timings) or len(images) == FULL_WINDOW
        if not self._script:
            timing = timed(lambda: self.answers.append(self._predictor(images, **hints)))
            self.timings += [timing] * is_timed
            return self.answers[-1]
        sizes = [len(prediction.poses) for prediction in self._script[turn : turn + 2]]
        if sizes[:1] != [len(images)]:
            raise Fisheye3RError("the mapper asked for other windows than those that were recorded")
        if is_timed:
            self.timings.append(timed(partial(self._predictor, images, **hints)))
        elif sizes[1:] == [FULL_WINDOW]:
            self._predictor(images[-CAMERAS:], fisheye=hints["fisheye"][-CAMERAS:], lenses=hints["lenses"][-CAMERAS:])
        self.answers.append(self._script[turn])
        return self.answers[-1]


@dataclass
class Play:
    tracking: list[float] = field(default_factory=list)  # seconds for each instant that ran no window
    mapping: list[float] = field(default_factory=list)  # and for each that did, cloud included


def with_tokens(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    return stream(model_to_time(config), repeats)


def with_virtual_views(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    return stream(model_to_time(config, tokens=False), repeats)


def stream(model: Model, windows: int) -> Iterator[Figure]:
    """A GPU plays the whole drive, after a play to warm up. A CPU plays so many full windows."""
    drive, on_gpu = load_sample("drive"), model.network.device.type == "cuda"
    instants = [
        Instant(tuple(replace(frame, image=resample(frame.image, HEIGHT, WIDTH)) for frame in instant.frames))
        for instant in read_instants(drive.recording(calibrated=True), MappingConfig().sync_tolerance)
    ]

    def play(predictor: Understudy) -> Play:
        mapper, played = Mapper(predictor, list(drive.lenses), MappingConfig()), Play()
        for camera, lens in drive.lenses.items():
            mapper.calibrate(camera, lens.resized(WIDTH, HEIGHT), drive.mounts[camera])
        for instant in instants:
            before = len(predictor.answers)
            seconds = timed(partial(mapper.add, instant)).seconds
            if len(predictor.answers) == before:
                played.tracking.append(seconds)
            elif predictor.timings:
                played.mapping.append(seconds + timed(mapper.cloud).seconds)
            else:
                played.tracking.clear()
            if len(played.mapping) == windows and not on_gpu:
                break
        return played

    model.compile()
    prompter = Understudy(load_backbone(ModelConfig("compact", device=model.device)))
    play(prompter)
    rows, columns = (side // model.network.output_stride for side in model.network.input_size(WIDTH / HEIGHT))
    script = [_enlarged(prediction, rows, columns) for prediction in prompter.answers]
    if on_gpu:
        play(Understudy(as_predictor(model), script))
    played = play(predictor := Understudy(as_predictor(model), script))

    sizes = [len(prediction.poses) for prediction in script[-len(predictor.timings) :]]
    keyframes = sum(size / CAMERAS - 1 for size in sizes)
    network = Timing(*map(mean, zip(*predictor.timings, strict=True)))
    yield from network.figures(f"network, a window of {mean(sizes):.3g} frames")
    yield Figure("keyframe instants, tracking included", keyframes / sum(played.tracking + played.mapping), "/s")
    yield Figure("poses of the rig, by the tracker alone", 1 / mean(played.tracking), "/s")


def _enlarged(prediction: Prediction, rows: int, columns: int) -> Prediction:
    """To the grids of the timed backbone, since the mapper's work grows with them."""

    def grids(values: list[np.ndarray]) -> list[np.ndarray]:
        return [cv2.resize(grid.astype(np.float32), (columns, rows)) for grid in values]

    return replace(
        prediction,
        rays=grids(prediction.rays),
        depth=grids(prediction.depth),
        confidence=grids(prediction.confidence),
        valid=[share > 0.999 for share in grids(prediction.valid)],
    )
