"""The points of one segment. They stay with their keyframes, so the voxel map follows every adjustment.

Work is put off until points are asked for: a recording gets its dense depth once, from the final poses.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copy import copy

import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.transforms import length
from fisheye3r_ros.geometry.voxels import VoxelMap
from fisheye3r_ros.mapping.dense import View, confirmed, seen_from, sharpened
from fisheye3r_ros.mapping.graph import Graph
from fisheye3r_ros.mapping.results import DepthImage, Placement
from fisheye3r_ros.mapping.tracks import Shot

VOXEL_SHARE = 0.008  # of the scene's median range
BASELINES = (0.04, 0.12)  # at which partner views are sought on either side, in median ranges

Key = tuple[Shot, str]


class Fusion:
    def __init__(self, graph: Graph, config: MappingConfig) -> None:
        self._graph, self._config = graph, config
        self._views: dict[Key, View] = {}
        self._ranges: dict[Key, np.ndarray] = {}  # in units of the surface's median range, which adjustments change
        self._retired: VoxelMap | None = None
        self._voxels: VoxelMap | None = None
        self._fused: set[Key] = set()

    def moved(self, redo: bool) -> None:
        """Keyframes have moved. With `redo`, their depth is worked out again too."""
        self._voxels = None
        self._views.clear()
        if redo:
            self._ranges.clear()

    def cloud_of(self, shots: Sequence[Shot]) -> Cloud:
        voxels = self._empty()
        voxels.add(Cloud.joined([Cloud(), *map(self._points, self._keys(shots))]))
        return voxels.cloud()

    def cloud(self) -> Cloud:
        if self._voxels is None:
            self._voxels, self._fused = copy(self._retired) or self._empty(), set()
        waiting = [key for key in self._keys(self._graph.keyframes) if key not in self._fused]
        for start in range(0, len(waiting), 24):
            self._voxels.add(Cloud.joined(map(self._points, waiting[start : start + 24])))
        self._fused.update(waiting)
        return self._voxels.cloud()

    def retire(self, shots: Sequence[Shot]) -> None:
        """Fix these keyframes' points for good."""
        keys = self._keys(shots)
        if keys:
            self._retired = self._retired or self._empty()
            self._retired.add(Cloud.joined(map(self._points, keys)))
        if not self._fused.issuperset(keys):
            self._voxels = None
        for shot in shots:
            self.forget(shot, shot.surfaces)

    def forget(self, shot: Shot, cameras: Iterable[str]) -> None:
        """These views are gone. Voxels that they have filled stay until the next adjustment."""
        for key in ((shot, camera) for camera in cameras):
            self._views.pop(key, None)
            self._ranges.pop(key, None)
            self._fused.discard(key)

    def depth_images(self, shot: Shot, placements: Sequence[Placement], segment: int) -> Iterator[DepthImage]:
        """A keyframe's own depth, or that of the nearest keyframe seen from where the frame was taken."""
        for placement in placements:
            camera = placement.camera
            if sources := [other for other in self._graph.keyframes if camera in other.surfaces]:
                source = min(sources, key=lambda other: abs(other.instant - shot.instant))
                ranges, view = self._confirmed((source, camera)), self._plain((source, camera))
                if source is shot:
                    yield DepthImage(camera, placement.stamp, segment, ranges, view.surface.colours)
                else:
                    yield DepthImage(
                        camera, placement.stamp, segment, seen_from(view, ranges, placement.map_from_camera)
                    )

    def _keys(self, shots: Sequence[Shot]) -> list[Key]:
        estimate = self._graph.estimate
        placed = [shot for shot in shots if shot.instant in estimate.poses]
        return [(shot, camera) for shot in placed for camera in shot.surfaces if camera in estimate.mounts]

    def _empty(self) -> VoxelMap:
        nearness = np.median([surface.typical for shot in self._graph.keyframes for surface in shot.surfaces.values()])
        return VoxelMap(self._config.voxel_size or VOXEL_SHARE / float(nearness), self._config.max_voxels)

    def _plain(self, key: Key) -> View:
        (shot, camera), estimate = key, self._graph.estimate
        return View(shot.surfaces[camera], estimate.lenses[camera], estimate.map_from_camera(camera, shot.instant))

    def _partners(self, key: Key) -> list[Key]:
        """The same camera's keyframes, before and after, that are far enough off to show parallax."""
        shot, camera = key
        line = [other for other in self._graph.keyframes if camera in other.surfaces]
        places = np.array([self._graph.estimate.map_from_camera(camera, other.instant)[:3, 3] for other in line])
        here = line.index(shot)
        distances = length(places - places[here]) * shot.surfaces[camera].typical
        partners = []
        for side in (iter(range(here - 1, -1, -1)), iter(range(here + 1, len(line)))):
            found = (next((i for i in side if distances[i] > baseline), None) for baseline in BASELINES)
            partners += [(line[i], camera) for i in found if i is not None]
        return partners

    def _sharp(self, key: Key) -> View:
        if key not in self._views:
            partners = self._partners(key) if self._config.refine else []
            self._views[key] = sharpened(self._plain(key), [self._plain(partner) for partner in partners])
        return self._views[key]

    def _confirmed(self, key: Key) -> np.ndarray:
        unit = 1 / key[0].surfaces[key[1]].typical
        if key not in self._ranges:
            self._ranges[key] = confirmed(self._sharp(key), list(map(self._sharp, self._partners(key)))) / unit
        return self._ranges[key] * unit

    def _points(self, key: Key) -> Cloud:
        ranges, view = self._confirmed(key), self._plain(key)
        points = view.rays * ranges[..., None]
        keep = np.isfinite(points[..., 0])
        index = np.full(keep.sum(), list(self._graph.rig.cameras).index(key[1]), np.uint8)
        return Cloud(points[keep], view.surface.colours[keep], index).moved(view.map_from_camera)
