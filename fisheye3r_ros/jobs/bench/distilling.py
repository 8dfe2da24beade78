"""Steps of token distillation, on short and on long clips."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from fisheye3r_ros.config import Distillation, DistillConfig, ModelConfig
from fisheye3r_ros.jobs.bench.rows import Figure
from fisheye3r_ros.jobs.distill.outcome import Progress
from fisheye3r_ros.jobs.distill.run import distill
from fisheye3r_ros.jobs.distill.workplace import Inputs
from fisheye3r_ros.samples import load_sample

VIEWS = 2, 8


class _EnoughError(Exception):
    """Ends a run before its scoring."""


def steps(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    for views in VIEWS:
        yield Figure(f"a step on {views} views, with its teacher, CPU time", _step_seconds(config, views, repeats), "s")


def _step_seconds(config: ModelConfig, views: int, repeats: int) -> float:
    ends = []

    def note(progress: Progress) -> None:
        if progress.step:
            ends.append(time.process_time())
        if len(ends) > repeats:
            raise _EnoughError

    with TemporaryDirectory() as folder, suppress(_EnoughError):
        options = DistillConfig(out=str(Path(folder) / "tokens.safetensors"), views=views, steps=repeats + 2)
        inputs: Inputs = {Path("walk"): (load_sample("walk").recording(calibrated=True), None)}
        distill(Distillation(model=config, distill=options), inputs, note)
    return median(np.diff(ends).tolist())
