"""Whether this installation works: one network pass over real fisheye frames whose poses are known."""

from __future__ import annotations

import resource
import sys
import time
from dataclasses import dataclass

import numpy as np
import torch

from fisheye3r_ros.geometry.transforms import invert, length, normalised, to_step
from fisheye3r_ros.models.loading import as_predictor
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.samples import load_sample

# Half of the pairs go backward, so that a network cannot pass by assuming that cameras move forward.
FRAMES = (8, 0, 16, 12, 4)
MAX_ROTATION_ERROR = 5.0  # degrees
MAX_DIRECTION_ERROR = 25.0


@dataclass(frozen=True)
class Check:
    rotation_error: float  # degrees, the median over all pairs of frames
    direction_error: float  # of the way from one frame to the other
    valid_share: float  # of the pixels
    seconds: float  # of one pass, after a first one
    peak_bytes: int  # on the GPU, or else of the process; weights included

    @property
    def passed(self) -> bool:
        accurate = self.rotation_error < MAX_ROTATION_ERROR and self.direction_error < MAX_DIRECTION_ERROR
        return accurate and self.valid_share > 0.25

    @property
    def errors(self) -> str:
        return (
            f"{self.rotation_error:.1f} degrees in rotation (limit {MAX_ROTATION_ERROR:.0f}), "
            f"{self.direction_error:.1f} in direction of travel (limit {MAX_DIRECTION_ERROR:.0f}), "
            f"points for {self.valid_share:.0%} of the pixels"
        )


def check_model(model: Model) -> Check:
    """Run the model as the mapper would, given the lens but no pose, and with no geometric correction afterwards."""
    sample = load_sample("walk")
    views = [sample.views[index] for index in FRAMES]
    images, lenses = [view.image() for view in views], [sample.lenses[view.camera] for view in views]
    predictor = as_predictor(model)
    for _ in range(2):
        start = time.perf_counter()
        prediction = predictor(images, fisheye=[True] * len(images), lenses=lenses)
        seconds = time.perf_counter() - start
    errors = pose_errors(prediction.poses, np.array([view.world_from_camera for view in views]))
    return Check(*errors, float(np.mean(prediction.valid)), seconds, _peak_bytes(model.network.device))


def pose_errors(estimated: np.ndarray, true: np.ndarray) -> tuple[float, float]:
    """The median errors in rotation and in direction over all pairs of poses, in degrees."""
    first, second = np.triu_indices(len(true), 1)
    ours, theirs = (invert(poses[first]) @ poses[second] for poses in (estimated, true))
    rotation = length(to_step(invert(theirs) @ ours)[:, 3:])
    direction = np.arccos((normalised(ours[:, :3, 3]) * normalised(theirs[:, :3, 3])).sum(-1).clip(-1, 1))
    return float(np.degrees(np.median(rotation))), float(np.degrees(np.median(direction)))


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
