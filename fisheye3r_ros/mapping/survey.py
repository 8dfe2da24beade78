"""All keyframes that have depth, active or shelved, behind one interface."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.transforms import length
from fisheye3r_ros.geometry.voxels import fused
from fisheye3r_ros.mapping.carving import Witness, surviving
from fisheye3r_ros.mapping.graph import Graph
from fisheye3r_ros.mapping.scan import DEPTH, Scan, from_record
from fisheye3r_ros.mapping.scanner import Scanner

SPOT = 0.15  # in median ranges; of the retired keyframes that face one way in such a cube, the newest stands for all
WITNESS_RANKS = np.unique(np.geomspace(1, 96, 24).round().astype(int)) - 1  # the nearest keyframes, then ever fewer
OUTDATED = 10**10  # ns; what a view that much older saw through may have been put there since
KEPT_WITNESSES = 160  # keyframes
SAMPLE = 16  # keyframes that give the median range
UNKNOWN_CAMERA = 255  # the index of a loaded map's camera that this rig lacks


class Survey:
    """Made anew for each request, since it holds the poses of its moment. Keyframes go by their ids."""

    def __init__(self, graph: Graph, scanner: Scanner, witnesses: dict[int, list[Witness]], live: bool) -> None:
        self._graph, self._scanner, self._witnesses, self._live = graph, scanner, witnesses, live
        self.active = {shot.instant: shot for shot in graph.keyframes if scanner.cameras(shot)}

    @cached_property
    def poses(self) -> dict[int, np.ndarray]:
        """map_from_rig as similarities, oldest first."""
        graph = self._graph
        poses = {keyframe: pose for keyframe, pose in graph.retired().items() if (keyframe, DEPTH) in graph.shelf}
        return dict(sorted((poses | {keyframe: graph.estimate.poses[keyframe] for keyframe in self.active}).items()))

    @cached_property
    def median_range(self) -> float:
        """Of the whole map; or live of its newest part, and in steps, so that voxels do not shift all the time."""
        if not self._live:
            return self._median_range(list(self.poses)[:: 1 + len(self.poses) // SAMPLE])
        return float(2 ** (round(4 * np.log2(self._median_range(list(self.active or self.poses)[-SAMPLE:]))) / 4))

    def scale(self, keyframe: int) -> float:
        """Map units in one unit of the keyframe's scans."""
        return 1.0 if keyframe in self.active else float(length(self.poses[keyframe][:3, 0]))

    def scans(self, keyframe: int) -> list[Scan]:
        if shot := self.active.get(keyframe):
            return self._scanner.scans(shot)
        scans = from_record(self._graph.shelf[keyframe, DEPTH])
        return scans if keyframe < 0 else [replace(s, ranges=self.masked(s.camera, s.ranges)) for s in scans]

    def masked(self, camera: str, ranges: np.ndarray) -> np.ndarray:
        """Less what the camera's masks hide today, since the body may have been found only later."""
        cameras = self._graph.rig.cameras
        return cameras[camera].masked(ranges) if camera in cameras else ranges

    def points(self, keyframe: int, scans: Sequence[Scan], voxel_size: float) -> tuple[Cloud, np.ndarray]:
        """Those of a keyframe's scans in its rig's frame, and the sizes of the cells that they came from."""
        clouds, cell_sizes, names = [], [], list(self._graph.rig.cameras)
        for scan in scans:
            index = names.index(scan.camera) if scan.camera in names else UNKNOWN_CAMERA
            cloud = fused(scan.cloud(index), voxel_size / self.scale(keyframe))
            clouds.append(cloud.moved(scan.rig_from_camera))
            cell_sizes.append(length(cloud.points) * scan.cell_angle)
        return Cloud.joined(clouds), np.concatenate(cell_sizes)

    def surviving(self, keyframe: int, points: np.ndarray, cell_sizes: np.ndarray) -> np.ndarray:
        """The indices of a keyframe's points that the views around it neither see through nor show better."""
        near = self.nearest(keyframe, WITNESS_RANKS[-1] + 1)
        own, stamp = self.poses[keyframe], next(self.views([keyframe]))[0].stamp
        views = (
            (witness, np.linalg.solve(pose, own), other > keyframe or abs(witness.stamp - stamp) < OUTDATED)
            for other in (near[rank] for rank in WITNESS_RANKS if rank < len(near))
            for witness, pose in self.views([other])
            if witness.checked
        )
        return surviving(points, cell_sizes, views)

    def views(self, keyframes: Sequence[int]) -> Iterator[tuple[Witness, np.ndarray]]:
        """Their witnesses, each with its map_from_camera."""
        for keyframe in keyframes:
            found = self._witnesses.pop(keyframe, None) or [Witness.of(scan) for scan in self.scans(keyframe)]
            self._witnesses[keyframe] = found
            if len(self._witnesses) > KEPT_WITNESSES:
                del self._witnesses[next(iter(self._witnesses))]
            yield from ((witness, self.poses[keyframe] @ witness.rig_from_camera) for witness in found)

    def nearest(self, keyframe: int, count: int) -> list[int]:
        """Keyframes by their distance from this one, without the retired ones that a newer one stands for."""
        ids, places = self._distinct
        return ids[places.query(self.poses[keyframe][:3, 3], np.arange(min(count, len(ids))) + 1)[1]].tolist()

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, KDTree]:
        ids, poses = np.array(list(self.poses))[::-1], np.array(list(self.poses.values()))[::-1]
        axes = poses[:, :3, [0, 2]].reshape(-1, 6) / length(poses[:, :3, 0])[:, None]
        spots = np.rint(np.c_[poses[:, :3, 3] / (SPOT * self.median_range), 1.2 * axes]).astype(int)
        chosen = np.isin(ids, list(self.active))
        chosen[np.unique(spots, axis=0, return_index=True)[1]] = True
        return ids[chosen], KDTree(poses[chosen, :3, 3])

    def _median_range(self, keyframes: Sequence[int]) -> float:
        ranges = []
        for keyframe in keyframes:
            if shot := self.active.get(keyframe):
                ranges += [surface.range_at(0.5) for surface in shot.surfaces.values()]
            else:
                known = (length(witness.points) for witness, _ in self.views([keyframe]))
                ranges += [float(np.median(some)) * self.scale(keyframe) for some in known if len(some)]
        return float(np.median(ranges or 1))
