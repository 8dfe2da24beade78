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


class Understudy:
    """A `Predictor` that runs and times another, and answers from a script."""

    def __init__(self, predictor: Predictor, script: Sequence[Prediction] = ()) -> None:
        self.name, self.tokens, self.device, self.warnings = predictor.name, None, predictor.device, list[str]()
        self.fisheye_probability, self.signature = predictor.fisheye_probability, predictor.signature
        self.predictions: list[Prediction] = []
        self.timings: list[Timing] = []
        self._predictor, self._script = predictor, script

    def __call__(self, images: Sequence[np.ndarray], **hints: Any) -> Prediction:
        self.timings.append(timed(lambda: self.predictions.append(self._predictor(images, **hints))))
        if not self._script:
            return self.predictions[-1]
        self.predictions.clear()
        turn = len(self.timings) - 1
        if turn >= len(self._script) or len(self._script[turn].poses) != len(images):
            raise Fisheye3RError("the mapper asked for other windows than those that were recorded")
        return self._script[turn]


@dataclass
class Play:
    """Of the instants after the first window, which is one keyframe and has nothing to share."""

    keyframes: int = 0
    tracking: list[float] = field(default_factory=list)  # seconds for each instant that ran no window
    mapping: list[float] = field(default_factory=list)  # and for each that did, cloud included


def with_tokens(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    return stream(model_to_time(config), repeats)


def with_virtual_views(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    return stream(model_to_time(config, tokens=False), repeats)


def stream(model: Model, windows: int) -> Iterator[Figure]:
    """A GPU plays the whole drive, after a play to warm up. A CPU plays so many windows, after the first."""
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
            before = len(predictor.timings)
            seconds = timed(partial(mapper.add, instant)).seconds
            if before and len(predictor.timings) == before:
                played.tracking.append(seconds)
            elif before:
                played.mapping.append(seconds + timed(mapper.cloud).seconds)
                played.keyframes = len(mapper.path(instant.frames[0].camera)) - 1
            if len(played.mapping) == windows and not on_gpu:
                break
        return played

    model.compile()
    prompter = Understudy(load_backbone(ModelConfig("compact", device=model.device)))
    play(prompter)
    rows, columns = (side // model.network.output_stride for side in model.network.input_size(WIDTH / HEIGHT))
    script = [_enlarged(prediction, rows, columns) for prediction in prompter.predictions]
    if on_gpu:
        play(Understudy(as_predictor(model), script))
    played = play(predictor := Understudy(as_predictor(model), script))

    views = mean(len(prediction.poses) for prediction in script[1:])
    network = Timing(*map(mean, zip(*predictor.timings[1:], strict=True)))
    yield from network.figures(f"network, a window of {views:.3g} frames")
    yield Figure("keyframe instants, tracking included", played.keyframes / sum(played.tracking + played.mapping), "/s")
    if played.tracking:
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
