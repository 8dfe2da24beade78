"""The dense map of one segment. Depth stays with its keyframe, in memory or on the shelf, so the map follows them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.transforms import length
from fisheye3r_ros.geometry.voxels import fused, fused_on_disk
from fisheye3r_ros.mapping.body_evidence import find_body
from fisheye3r_ros.mapping.carving import Witness
from fisheye3r_ros.mapping.depth_images import depth_images
from fisheye3r_ros.mapping.graph import Graph
from fisheye3r_ros.mapping.nearby import Nearby
from fisheye3r_ros.mapping.occupancy import OccupancyGrid, draw_grid
from fisheye3r_ros.mapping.results import DepthImage, Placement
from fisheye3r_ros.mapping.scan import DEPTH, to_record
from fisheye3r_ros.mapping.scanner import Scanner
from fisheye3r_ros.mapping.survey import Survey
from fisheye3r_ros.mapping.sweeps import REACH, sweep_of
from fisheye3r_ros.mapping.tracks import Shot

VOXEL_SHARE = 0.008  # of the scene's median range
LIVE_CELLS = 2048  # along a side of the live grid


class Fusion:
    _drafts: Scanner | None  # for `record`, until the map next changes

    def __init__(self, graph: Graph, config: MappingConfig) -> None:
        self._graph, self._config = graph, config
        self._observed: dict[str, int] = {}  # the end of each camera's last step that was searched for the body
        self._begin()

    def observe(self, shots: Sequence[Shot]) -> None:
        """New keyframes have been placed: look in them for the vehicle's own body."""
        self._drafts = None
        for shot in shots if self._config.refine else ():
            for name in self._scanner.cameras(shot):
                camera, (before, _) = self._graph.rig.cameras[name], self._scanner.sides(shot, name)
                # No stretch counts twice, or a long wait would turn one step's chance likenesses into a body.
                if before and before[0].instant >= self._observed.get(name, 0):
                    self._observed[name] = shot.instant
                    if find_body(camera, self._scanner.view(before[0], name), self._scanner.view(shot, name)):
                        self.moved(False)

    def moved(self, redo: bool) -> None:
        """Keyframes have moved. With `redo`, the depth of the active ones is worked out again too."""
        if redo:
            self._begin()
        self._drafts = None
        self._clouds.outdate()
        self._sweeps.outdate()
        for shot in self._graph.keyframes:
            self._witnesses.pop(shot.instant, None)

    def forget(self, shot: Shot, cameras: Iterable[str]) -> None:
        """These views are gone."""
        self._scanner.forget(shot, cameras)
        self._witnesses.pop(shot.instant, None)
        self._clouds.drop(shot.instant)
        self._sweeps.drop(shot.instant)

    def retire(self, shots: Sequence[Shot]) -> None:
        """Put these keyframes' depth on the shelf."""
        survey = self._survey(live=True)
        for shot in shots:
            if scans := self._scanner.scans(shot):
                self._graph.shelf[shot.instant, DEPTH] = to_record(scans)
        self._scanner.retire(shots)
        for shot in shots:
            self._clouds.check_unit(survey, shot.instant)
            self._sweeps.check_unit(survey, shot.instant)

    def record(self, shot: Shot) -> dict[str, np.ndarray] | None:
        """What retiring would store now. This leaves no trace in later results."""
        self._drafts = self._drafts or self._scanner.copy()
        scans = self._drafts.scans(shot)
        return to_record(scans) if scans else None

    def cloud_of(self, shots: Sequence[Shot]) -> Cloud:
        """All that some active keyframes show, passers-by included."""
        survey, poses = self._survey(live=True), self._graph.estimate.poses
        size, keyframes = self._voxel_size(survey), [shot.instant for shot in shots if shot.instant in survey.active]
        clouds = [survey.points(k, survey.scans(k), size)[0].moved(poses[k]) for k in keyframes]
        return fused(Cloud.joined([Cloud(), *clouds]), size)

    def cloud(self, points: int | None = None) -> Cloud:
        """The live map: at most `max_voxels` points, from the keyframes nearest to the newest, thinned to `points`."""
        survey, limit = self._survey(live=True), self._config.max_voxels
        if not survey.poses:
            return Cloud()
        clouds = self._clouds.parts(survey, limit)
        share = min(1, (points or limit) / max(min(limit, sum(map(len, clouds.values()))), 1))
        parts = [cloud[: int(share * len(cloud))].moved(survey.poses[k]) for k, cloud in clouds.items()]
        limit = int(share * limit)
        cloud = fused(Cloud.joined(parts), self._voxel_size(survey))
        if len(cloud) <= limit:
            return cloud
        return cloud[np.argpartition(length(cloud.points - survey.poses[max(survey.poses)][:3, 3]), limit)[:limit]]

    def whole_cloud(self) -> Cloud:
        """Every keyframe's points, backed by a file."""
        survey = self._survey(live=False)
        clouds = (self._carved(survey, keyframe).moved(pose) for keyframe, pose in survey.poses.items())
        return fused_on_disk(clouds, self._voxel_size(survey))

    def grid(self, whole: bool) -> OccupancyGrid | None:
        """Of the whole map, or of the part around the newest keyframe. None unless the map is metric."""
        survey, config = self._survey(live=not whole), self._config
        if not self._graph.metric or not survey.poses:
            return None
        if whole:
            places = np.array([pose[:2, 3] for pose in survey.poses.values()])
            sweeps = ((sweep_of(config, survey, keyframe), pose) for keyframe, pose in survey.poses.items())
            return draw_grid(sweeps, places.min(0) - REACH, places.max(0) + REACH, config.grid_resolution)
        here, half = survey.poses[max(survey.poses)][:2, 3], LIVE_CELLS * config.grid_resolution / 2
        near = [(sweep, survey.poses[k]) for k, sweep in self._sweeps.parts(survey, config.max_voxels).items()]
        return draw_grid(near, here - half, here + half, config.grid_resolution)

    def depth_images(self, placements: Iterable[Placement], segment: int) -> Iterator[DepthImage]:
        """Of any frames, in time order."""
        return depth_images(self._survey(live=False), placements, segment)

    def keyframe_depth(self, shots: Sequence[Shot], segment: int) -> list[DepthImage]:
        """The pictures of active keyframes, with their own depth."""
        scans = [scan for shot in shots for scan in self._scanner.scans(shot)]
        return [DepthImage(scan.camera, scan.stamp, segment, scan.ranges, scan.colours) for scan in scans]

    def _begin(self) -> None:
        self._scanner = Scanner(self._graph, self._config.refine)
        self._drafts = None
        self._witnesses: dict[int, list[Witness]] = {}
        self._clouds, self._sweeps = Nearby(self._shuffled), Nearby(partial(sweep_of, self._config))

    def _survey(self, live: bool) -> Survey:
        return Survey(self._graph, self._scanner, self._witnesses, live)

    def _voxel_size(self, survey: Survey) -> float:
        return self._config.voxel_size or VOXEL_SHARE * survey.median_range

    def _shuffled(self, survey: Survey, keyframe: int) -> Cloud:
        """So that its first points are an even sample."""
        cloud = self._carved(survey, keyframe)
        return cloud[np.random.default_rng(0).permutation(len(cloud))]

    def _carved(self, survey: Survey, keyframe: int) -> Cloud:
        cloud, cell_sizes = survey.points(keyframe, survey.scans(keyframe), self._voxel_size(survey))
        return cloud[survey.surviving(keyframe, cloud.points, cell_sizes)]
