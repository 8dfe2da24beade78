"""Single passes of a network, from images in the CPU's memory to a `Prediction` there. Nothing is remembered."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch

from fisheye3r_ros.config import MappingConfig, ModelConfig
from fisheye3r_ros.jobs.bench.measure import peak_bytes, timed
from fisheye3r_ros.jobs.bench.rows import Figure
from fisheye3r_ros.jobs.bench.stand_ins import model_to_time
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.preprocess import resample
from fisheye3r_ros.samples import load_sample

SIDE = 518
WINDOWS = (8, 24)
RIG_VIEWS = 3 * MappingConfig().window


def default_window(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    model, (images, fisheye) = model_to_time(config), _frames(RIG_VIEWS)
    _warm_up(model, images, fisheye=fisheye)
    yield from timed(partial(model, images, fisheye=fisheye), repeats).figures(f"{len(images)} views")


def square_windows(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    """As the backbones' own code is called: square perspective frames, and no tokens."""
    images = [resample(image, SIDE, SIDE) for image in _frames(max(WINDOWS))[0]]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        reference = model_to_time(replace(config, precision="float32"), tokens=False)
        exact = {count: np.array(reference(images[:count], resize=False).points) for count in WINDOWS}
    del reference
    model = model_to_time(config, tokens=False)
    device = model.network.device

    def figures(path: str) -> Iterator[Figure]:
        for count in WINDOWS:
            name, run = f"{count} views, {path}", partial(model, images[:count], resize=False)
            if device.type == "cuda":
                model.accelerator.forget()
                torch.cuda.reset_peak_memory_stats(device)
            _warm_up(model, images[:count], resize=False)
            yield Figure(name, timed(run, repeats).seconds, "s")
            yield Figure(f"{name}: peak memory", peak_bytes(device) / 1e9, "GB")
            error = np.linalg.norm(np.array(run().points) - exact[count]) / np.linalg.norm(exact[count])
            yield Figure(f"{name}: points' distance from float32", float(100 * error), "%")

    yield from figures("not compiled")
    start = time.perf_counter()
    model.compile()
    if model.accelerator.ready:
        yield Figure("compiling", time.perf_counter() - start, "s")
        yield from figures("compiled")


def token_cost(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    """The same mixed sequence with tokens and without, in turn, so that a drifting clock rate favours neither."""
    model, (images, fisheye) = model_to_time(config), _frames(RIG_VIEWS)
    tokens, on_gpu = model.token_set, model.network.device.type == "cuda"
    model.compile()
    _warm_up(model, images, fisheye=fisheye)

    def seconds(adapted: bool) -> float:
        model.use_tokens(tokens if adapted else None, None)
        if on_gpu:
            _warm_up(model, images, fisheye=fisheye)
        timing = timed(partial(model, images, fisheye=fisheye))
        return timing.seconds if on_gpu else timing.cpu_seconds

    ratio = median(seconds(True) / seconds(False) for _ in range(repeats))
    yield Figure(f"added to a pass over {len(images)} views, {sum(fisheye)} of them fisheye", 100 * (ratio - 1), "%")


def _frames(count: int) -> tuple[list[np.ndarray], list[bool]]:
    drive = load_sample("drive")
    views = drive.views[:count]
    return [view.image() for view in views], [drive.lenses[view.camera].is_fisheye for view in views]


def _warm_up(model: Model, images: list[np.ndarray], **options: Any) -> None:
    """A GPU records its graphs in the second pass. A CPU needs only to have touched the weights."""
    if model.network.device.type == "cpu":
        model(images[:1])
    else:
        for _ in range(3):
            model(images, **options)
