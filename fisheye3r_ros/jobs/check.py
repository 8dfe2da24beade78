"""Whether this installation works: the backbone on real frames with known poses, and on rendered ones with range."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.formats.scene import Scene, View
from fisheye3r_ros.geometry.grids import resized
from fisheye3r_ros.geometry.metrics import pair_errors
from fisheye3r_ros.jobs.bench.measure import peak_bytes
from fisheye3r_ros.jobs.instants import read_instants
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.models.loading import as_predictor
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.prediction import Prediction, Predictor
from fisheye3r_ros.samples import load_sample

# Half of the pairs go backward, so that a network cannot pass by assuming that cameras move forward.
FRAMES = (8, 0, 16, 12, 4)
MAX_ROTATION_ERROR = 5.0  # degrees
MAX_DIRECTION_ERROR = 25.0
MAX_RANGE_ERROR = 0.25


@dataclass(frozen=True)
class Check:
    rotation_error: float  # degrees, the median over all pairs of frames
    direction_error: float  # of the way from one frame to the other
    range_error: float  # relative, the median over pixels, up to each view's scale
    seconds: float  # of one pass over FRAMES, after a first pass
    peak_bytes: int  # on the GPU, or else of the process; weights included
    corrected: bool = False  # whether the poses are the mapper's, and not the network's own

    @property
    def passed(self) -> bool:
        posed = self.rotation_error < MAX_ROTATION_ERROR and self.direction_error < MAX_DIRECTION_ERROR
        return posed and self.range_error < MAX_RANGE_ERROR

    @property
    def errors(self) -> dict[str, str]:
        return {
            "Pose error": f"{self.rotation_error:.1f} degrees in rotation (limit {MAX_ROTATION_ERROR:.0f}) and "
            f"{self.direction_error:.1f} in direction (limit {MAX_DIRECTION_ERROR:.0f}), "
            f"{'after' if self.corrected else 'without'} geometric correction",
            "Range error": f"{self.range_error:.0%} (limit {MAX_RANGE_ERROR:.0%})",
        }


def check_model(model: Model) -> Check:
    """Run the model as the mapper would, given the lenses but no pose."""
    predictor, walk, drive = as_predictor(model), load_sample("walk"), load_sample("drive")
    ranged = [view for view in drive.views if view.depth_file]
    range_error = _range_error(_predict(predictor, drive, ranged), ranged)

    views = [walk.views[index] for index in FRAMES]
    start = time.perf_counter()
    poses = _predict(predictor, walk, views).poses
    seconds = time.perf_counter() - start
    # The poses of compact are too rough to judge it by, and the mapper does not depend on them.
    if corrected := model.name == "compact":
        views = walk.views[: len(FRAMES)]
        poses = _mapped_poses(predictor, replace(walk, views=views))
    true = np.array([view.world_from_camera for view in views])
    turn, way = np.median(pair_errors(poses, true), 0).tolist() if len(poses) == len(true) else (np.inf, np.inf)
    return Check(turn, way, range_error, seconds, peak_bytes(model.network.device), corrected)


def _predict(predictor: Predictor, scene: Scene, views: list[View]) -> Prediction:
    lenses = [scene.lenses[view.camera] for view in views]
    return predictor([view.image() for view in views], fisheye=[lens.is_fisheye for lens in lenses], lenses=lenses)


def _mapped_poses(predictor: Predictor, scene: Scene) -> np.ndarray:
    config = MappingConfig()
    mapper = Mapper(predictor, list(scene.lenses), config)
    for camera, lens in scene.lenses.items():
        mapper.calibrate(camera, lens)
    for instant in read_instants(scene.recording(calibrated=True), config.sync_tolerance):
        mapper.add(instant)
    return np.array([placed.map_from_camera for segment in mapper.finish()[:1] for placed in segment.placements])


def _range_error(prediction: Prediction, views: list[View]) -> float:
    """A pixel that should have a point and has none counts as wholly wrong."""
    errors = []
    for depth, valid, view in zip(prediction.depth, prediction.valid, views, strict=True):
        ratio = depth / resized(np.asarray(view.depth()), depth.shape)
        known = valid & np.isfinite(ratio)
        scale = np.median(ratio[known]) if known.any() else 1
        errors.append(np.where(known, abs(ratio / scale - 1), 1)[~np.isnan(ratio)])
    return float(np.median(np.concatenate(errors)))
