"""The scans of active keyframes.

Work is put off until they are asked for, so a recording gets its dense depth once, from the final poses.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fisheye3r_ros.geometry.grids import resized
from fisheye3r_ros.geometry.transforms import length
from fisheye3r_ros.mapping.dense import confirmed
from fisheye3r_ros.mapping.graph import Graph
from fisheye3r_ros.mapping.scan import Scan
from fisheye3r_ros.mapping.stereo import sharpened
from fisheye3r_ros.mapping.tracks import Shot
from fisheye3r_ros.mapping.view import View, cells_of, looked_up

# Partners are sought on either side at two baselines: these shares of the range at these quantiles of the picture.
BASELINES = ((0.04, 0.5), (0.15, 0.85))
RIG_BASELINE = 0.01  # in median ranges; a camera closer than this shows no parallax
RIG_PARTNERS = 2
SUCCESSORS = 3  # keyframes
SOME_OVERLAP, STEREO_OVERLAP = 0.1, 0.6  # shares of a picture

Key = tuple[Shot, str]


class Scanner:
    def __init__(self, graph: Graph, refine: bool) -> None:
        self._graph, self._refine = graph, refine
        # Both are relative to the surface's median, so they survive a change of the map's unit.
        self._nearness: dict[Key, np.ndarray] = {}
        self._ranges: dict[Key, tuple[np.ndarray, bool]] = {}

    def copy(self) -> Scanner:
        twin = Scanner(self._graph, self._refine)
        twin._nearness, twin._ranges = dict(self._nearness), dict(self._ranges)
        return twin

    def forget(self, shot: Shot, cameras: Iterable[str]) -> None:
        for camera in cameras:
            self._nearness.pop((shot, camera), None)
            self._ranges.pop((shot, camera), None)

    def retire(self, shots: Sequence[Shot]) -> None:
        """Let go of these keyframes, once those that come next have had the use of them as partners."""
        staying = [shot for shot in self._graph.keyframes if shot.surfaces and shot not in shots]
        for shot in staying[:SUCCESSORS] if any(shot.surfaces for shot in shots) else ():
            self.scans(shot)
        for shot in shots:
            self.forget(shot, shot.surfaces)

    def cameras(self, shot: Shot) -> list[str]:
        """Those of which a keyframe has a scan."""
        estimate = self._graph.estimate
        return [camera for camera in shot.surfaces if camera in estimate.mounts and shot.instant in estimate.poses]

    def scans(self, shot: Shot) -> list[Scan]:
        return [self._scan(shot, camera) for camera in self.cameras(shot)]

    def view(self, shot: Shot, camera: str) -> View:
        estimate = self._graph.estimate
        return View(shot.surfaces[camera], estimate.lenses[camera], estimate.map_from_camera(camera, shot.instant))

    def sides(self, shot: Shot, camera: str) -> tuple[list[Shot], list[Shot]]:
        """The same camera's keyframes before and after, nearest first, that are far enough off to show parallax."""
        line = [other for other in self._graph.keyframes if camera in other.surfaces]
        poses, here = self._graph.estimate.poses, line.index(shot)
        places = np.array([poses[other.instant] for other in line])[:, :3] @ self._graph.estimate.mounts[camera][:, 3]
        distances = length(places - places[here])
        baselines = [share * shot.surfaces[camera].range_at(quantile) for share, quantile in BASELINES]

        def partners(side: list[int]) -> list[Shot]:
            apart = [i for i in side if distances[i] > baselines[0]]
            further = next((i for i in apart[1:] if distances[i] > baselines[1]), None)
            return [line[i] for i in apart[:1] + (apart[1:][-1:] if further is None else [further])]

        return partners(list(range(here - 1, -1, -1))), partners(list(range(here + 1, len(line))))

    def _partners(self, shot: Shot, camera: str) -> list[Key]:
        """Other keyframes of the camera, and the rig's other cameras if they are a stereo pair or all there is."""
        before, after = self.sides(shot, camera)
        overlaps = {other: self._overlap(shot, camera, other) for other in self.cameras(shot) if other != camera}
        least = STEREO_OVERLAP if before or after else SOME_OVERLAP
        beside = sorted((other for other in overlaps if overlaps[other] > least), key=lambda other: -overlaps[other])
        earlier_or_later = before[:1] + after[:1] + before[1:] + after[1:]
        keys = [(shot, other) for other in beside[:RIG_PARTNERS]] + [(other, camera) for other in earlier_or_later]
        return keys[:4]

    def _overlap(self, shot: Shot, camera: str, other: str) -> float:
        """The share of a picture that another camera sees with parallax."""
        ours, theirs = self.view(shot, camera), self.view(shot, other)
        if length(ours.map_from_camera[:3, 3] - theirs.map_from_camera[:3, 3]) * ours.surface.typical < RIG_BASELINE:
            return 0
        points = ours.points_in(theirs, resized(ours.surface.inverse_range, (16, 16)))
        seen = looked_up(theirs.surface.valid.view(np.uint8), cells_of(points, theirs.lens, theirs.surface.valid.shape))
        valid = resized(ours.surface.valid.view(np.uint8), (16, 16))
        return float((seen & valid).sum() / max(valid.sum(), 1))

    def _sharp(self, shot: Shot, camera: str) -> View:
        view = self.view(shot, camera)
        if not self._refine:
            return view
        if (shot, camera) not in self._nearness:
            nearness = sharpened(view, [self.view(*partner) for partner in self._partners(shot, camera)])
            self._nearness[shot, camera] = (nearness / view.surface.typical).astype(np.float16)
        nearness = self._nearness[shot, camera].astype(np.float32) * view.surface.typical
        return replace(view, surface=replace(view.surface, inverse_range=nearness))

    def _scan(self, shot: Shot, camera: str) -> Scan:
        surface, estimate = shot.surfaces[camera], self._graph.estimate
        if (shot, camera) not in self._ranges:
            partners = self._partners(shot, camera)
            moved = any(other is not shot for other, _ in partners)
            ranges = confirmed(self._sharp(shot, camera), [self._sharp(*partner) for partner in partners], moved)
            self._ranges[shot, camera] = (ranges * surface.typical).astype(np.float16), moved
        ranges, moved = self._ranges[shot, camera]
        lens, mount = estimate.lenses[camera], estimate.mount_at(camera, shot.instant)
        ranges = self._graph.rig.cameras[camera].masked(ranges.astype(np.float32) / surface.typical)
        return Scan(camera, shot.stamps[camera], lens, mount, ranges, surface.colours, moved)
