"""One network pass over a window, checked, and joined to the map by the keyframe that they share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry.grids import averaged_down, resized, shrunk
from fisheye3r_ros.geometry.lens import Lens, fit_lens
from fisheye3r_ros.geometry.transforms import invert, length, stretched
from fisheye3r_ros.mapping.cameras import Camera, Picture
from fisheye3r_ros.mapping.surface import Surface, spread
from fisheye3r_ros.mapping.tracks import Shot
from fisheye3r_ros.models.clip_predictor import ClipPredictor, Layers
from fisheye3r_ros.models.prediction import Predictor

SURFACE_AREA = 66_000  # cells
VOTES = 8  # keyframes on which a camera's type is decided
SKY = 0.02  # inverse range, relative to the scene's
DOUBTFUL = 0.2  # share of a picture
ROUGHEST = 0.6  # see `_roughness`; white noise scores above 1
LENS_MISFIT = np.radians(8)
JOIN_MISFIT = 0.25  # typical gap in log range between two passes over one picture


class UnsoundPredictionError(Fisheye3RError):
    """The network's output is not the geometry of any scene."""


@dataclass(frozen=True)
class ViewGuess:
    surface: Surface
    pose: np.ndarray  # of the camera, in the window's own frame
    lens: Lens
    features: np.ndarray
    layers: Layers = field(default_factory=dict)


@dataclass(frozen=True)
class Proposal:
    views: dict[int, dict[str, ViewGuess]]  # by instant and camera
    apart: bool = False  # each camera came in a unit of its own

    def joined(self, shared: Shot) -> tuple[Proposal, bool]:
        """In the unit of the surfaces that `shared` already has, and whether the two passes agree on their shape."""
        gaps = {}
        for camera, view in self.views[shared.instant].items():
            if old := shared.surfaces.get(camera):
                unit = np.median((old.predicted / old.inverse_range)[::4, ::4])
                gaps[camera] = np.log(view.surface.predicted / old.predicted * unit)[view.surface.valid & old.valid][
                    ::7
                ]
        gap = np.concatenate([np.empty(0), *gaps.values()])
        if not len(gap):
            return self, False
        common = np.median(gap)
        own = {camera: np.median(x) for camera, x in gaps.items() if self.apart and len(x)}

        def scaled(camera: str, view: ViewGuess) -> ViewGuess:
            scale = float(np.exp(own.get(camera, common)))
            return replace(view, surface=view.surface.scaled(scale), pose=stretched(view.pose, scale))

        views = {instant: {name: scaled(name, x) for name, x in seen.items()} for instant, seen in self.views.items()}
        rest = np.concatenate([x - own.get(camera, common) for camera, x in gaps.items()])
        return replace(self, views=views), spread(rest) < JOIN_MISFIT

    def motion(self, start: int, end: int, mounts: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """The rig's pose at `end` seen from `start`, by the first mounted camera that the network saw at both."""
        before, after = self.views.get(start, {}), self.views.get(end, {})
        for camera, mount in mounts.items():
            if camera in before and camera in after:
                return mount @ invert(before[camera].pose) @ after[camera].pose @ invert(mount)
        return None


def propose(
    model: Predictor, cameras: Mapping[str, Camera], lenses: Mapping[str, Lens], shots: Sequence[Shot]
) -> Proposal:
    views = [(shot, name, shot.pictures[name]) for shot in shots for name in cameras if name in shot.pictures]
    fullest = max(shots, key=lambda shot: len(shot.pictures))
    _vote(model, [(cameras[name], picture) for shot, name, picture in views if not shot.surfaces])
    names, images = [name for _, name, _ in views], [picture.rgb for _, _, picture in views]
    fisheye, known = [bool(cameras[name].fisheye) for name in names], [lenses.get(name) for name in names]
    if isinstance(model, ClipPredictor):
        prediction, layers = model.in_clips(names, images, fisheye=fisheye, lenses=known)
    else:
        mounts = [cameras[name].given_mount if shot is fullest else None for shot, name, _ in views]
        prediction, layers = model(images, fisheye=fisheye, lenses=known, poses=mounts), [{}] * len(views)
    grids = zip(prediction.rays, prediction.depth, prediction.valid, strict=True)
    finite = (np.isfinite((rays @ np.ones(3, np.float32) + depth)[valid]).all() for rays, depth, valid in grids)
    if not (np.isfinite(prediction.poses).all() and all(finite)):
        raise UnsoundPredictionError("the network's output is not finite")

    proposal = Proposal({shot.instant: {} for shot in shots}, apart=isinstance(model, ClipPredictor))
    for i, (shot, name, picture) in enumerate(views):
        lit = resized(picture.footprint, prediction.valid[i].shape) > 0
        valid = lit & prediction.valid[i] & (prediction.depth[i] > 0)
        lens = _lens(prediction.rays[i], valid, picture, cameras[name])
        if (
            lens
            and _roughness(surface := _surface(prediction.depth[i], prediction.confidence[i], valid, picture))
            < ROUGHEST
        ):
            pose = prediction.poses[i].astype(float)
            proposal.views[shot.instant][name] = ViewGuess(surface, pose, lens, prediction.signatures[i], layers[i])
    showing_something = sum(bool(shot.tracks(name)) for shot, name, _ in views)
    if sum(map(len, proposal.views.values())) < showing_something / 3:
        raise UnsoundPredictionError("the network's rays fit no lens, or its depth is noise")
    return proposal


def _vote(model: Predictor, pictures: Sequence[tuple[Camera, Picture]]) -> None:
    undecided = [
        (camera, picture)
        for camera, picture in pictures
        if camera.declared_fisheye is None and not camera.lens and len(camera.votes) < VOTES
    ]
    if undecided:
        votes = model.fisheye_probability([picture.rgb for _, picture in undecided])
        for (camera, _), vote in zip(undecided, votes, strict=True):
            camera.votes.append(float(vote))


def _lens(rays: np.ndarray, valid: np.ndarray, picture: Picture, camera: Camera) -> Lens | None:
    """The lens that has these rays, if any has."""
    if camera.panorama:
        return camera.lens if valid.any() else None
    shape = (32, 32)
    rays, valid = resized(rays, shape), resized(valid.astype(np.float32), shape) > 0.99
    # A network knows a fisheye's field of view better than its curve, and most real curves are nearly equidistant.
    lens = fit_lens(rays, *picture.size, valid, fisheye=bool(camera.fisheye), terms=0)
    if valid.sum() < 20 or not 0.05 < lens.fx / lens.width < 20:
        return None
    misfit = np.median(np.nan_to_num(length(lens.rays(*shape) - rays)[valid], nan=np.pi))
    return lens if misfit < LENS_MISFIT else None


def _surface(depth: np.ndarray, confidence: np.ndarray, valid: np.ndarray, picture: Picture) -> Surface:
    size = shrunk(picture.size, SURFACE_AREA)
    nearness: np.ndarray = 1 / np.where(valid, depth, 1).astype(np.float32)
    nearness[~valid] = SKY * np.median(nearness[valid])
    nearness, colours = cv2.resize(nearness, size), averaged_down(picture.rgb, size)
    confident = confidence >= np.quantile(confidence[valid], DOUBTFUL)
    masks = (cv2.resize(mask.astype(np.float32), size) > 0.99 for mask in (valid, confident))
    return Surface(picture.size, colours, nearness, nearness, next(masks), next(masks))


def _roughness(surface: Surface) -> float:
    """How much log range bends from cell to cell of a coarse grid, relative to how much it varies at all."""
    logs = np.where(surface.valid, np.log(surface.inverse_range), np.nan)[::5, ::5]
    bends = np.abs(np.diff(logs, 2, axis=0)[:, 1:-1]) + np.abs(np.diff(logs, 2, axis=1)[1:-1])
    if not np.isfinite(bends).any():
        return np.inf
    return float(np.nanmedian(bends) / (np.nanstd(logs) + 1e-6))
