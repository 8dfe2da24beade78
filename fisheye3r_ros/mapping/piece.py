"""One segment of the map while it grows: when to adjust what, and what to let go of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.geometry.transforms import invert, length, to_step
from fisheye3r_ros.mapping.fusion import Fusion
from fisheye3r_ros.mapping.graph import RECENT, Graph
from fisheye3r_ros.mapping.results import DepthImage, Placement, Segment
from fisheye3r_ros.mapping.tracks import TRACK_LIFE, Shot

ACTIVE = 96  # keyframes that can still move; older ones leave only their poses and voxels
WIDE = 32  # keyframes in an adjustment that also frees the calibration
STILL = 0.01  # radians of parallax and turn


class Piece:
    def __init__(self, graph: Graph, config: MappingConfig, keep_depth: bool) -> None:
        self.graph, self.fusion = graph, Fusion(graph, config)
        self._config, self._keep_depth = config, keep_depth
        self._count, self._next_wide = 1, 0  # keyframes that showed something new
        self._resting_since = graph.keyframes[0].instant
        self._pinned = False  # points have retired, so the map can no longer be turned or scaled as a whole
        self._levelled = False
        self._placements: list[Placement] = []  # of retired instants
        self._depth_images: list[DepthImage] = []
        self._unsettled: list[tuple[Shot, list[Placement]]] = []  # the other instants, as of `finish`

    def refine(self, new: Sequence[Shot], recalibrated: bool) -> None:
        """Correct the new keyframes. Whenever the map has grown by half, correct the calibration too."""
        graph = self.graph
        for shot in new:
            self._take_stock(shot)
        wide = recalibrated or self._count >= self._next_wide
        if self._config.refine:
            wide = self._correct(new, wide)
        else:
            wide |= graph.rig.mount_cameras(graph.estimate, graph.keyframes, refine=False)
        if wide:
            self._next_wide = self._count + min(self._count // 2 + 1, WIDE - RECENT)
            self._after_wide_adjustment(redo_depth=self._count <= RECENT)
        graph.release_pictures()
        self._retire()

    def late_placements(self) -> list[Placement]:
        """Poses for the frames that have had none so far."""
        late = []
        for shot in self.graph.shots:
            if waiting := (shot.stamps.keys() & self.graph.estimate.mounts.keys()) - shot.announced:
                late += [placement for placement in self.graph.placements(shot) if placement.camera in waiting]
                shot.announced |= waiting
        return late

    def polish(self) -> None:
        """Adjust all that can still move."""
        if self._config.refine:
            held = TRACK_LIFE if self._pinned else 0  # these tie the rest to what has retired
            for _ in range(2):
                self.graph.adjust(len(self.graph.keyframes) - held, 10, calibrate=True)
            self.graph.pull_surfaces(self.graph.keyframes)
        self._after_wide_adjustment(redo_depth=True)

    def close(self) -> None:
        """Nothing more will join: keep only the result."""
        self.polish()
        self._settle(self.graph.shots)
        self.graph.shots = []

    def finish(self) -> Segment:
        self._unsettled = [(shot, self.graph.placements(shot)) for shot in self.graph.shots]
        placements = self._placements + [placement for _, placed in self._unsettled for placement in placed]
        return Segment(placements, self.fusion.cloud())

    def depth_images(self, segment: int) -> Iterator[DepthImage]:
        yield from (replace(image, segment=segment) for image in self._depth_images)
        for shot, placements in self._unsettled:
            if self._keep_depth or shot.surfaces:
                yield from self.fusion.depth_images(shot, placements, segment)

    def _take_stock(self, shot: Shot) -> None:
        """Count a keyframe that has moved on. One that has not takes the place of the others at that spot.

        A robot may stand for minutes before it drives, and that must neither age the map nor fix unconfirmed depth.
        """
        poses = self.graph.estimate.poses
        resting = [other for other in self.graph.keyframes if self._resting_since <= other.instant < shot.instant]
        if not resting or not shot.surfaces:
            return
        step = to_step(invert(poses[resting[0].instant]) @ poses[shot.instant])
        if length(step[:3]) * max(surface.typical for surface in shot.surfaces.values()) + length(step[3:]) > STILL:
            self._count, self._resting_since = self._count + 1, shot.instant
            return
        for other in resting:
            self.fusion.forget(other, shot.surfaces.keys())
            other.surfaces = {camera: old for camera, old in other.surfaces.items() if camera not in shot.surfaces}

    def _correct(self, new: Sequence[Shot], wide: bool) -> bool:
        """Adjust on the tracks, link the cameras, and adjust again. Returns whether that reached beyond the new."""
        graph = self.graph
        graph.adjust(len(new) + (WIDE if wide else 1), 6 if wide else 2, calibrate=wide)
        graph.pull_surfaces(new)
        relink = wide and self._count <= WIDE and graph.drop_false_links()
        if graph.rig.mount_cameras(graph.estimate, graph.keyframes, refine=True):
            graph.adjust(WIDE, 8, calibrate=True)
            wide = relink = True
        if relink:
            new = [shot for shot in graph.keyframes if shot.pictures]
            graph.pull_surfaces(new)
        wide |= not self._pinned and graph.make_metric(new[-1])
        graph.link(new)
        graph.adjust(WIDE if wide else len(new) + RECENT, 6 if wide else 3, calibrate=wide)
        graph.pull_surfaces(graph.keyframes[-WIDE:] if wide else new)
        return wide

    def _after_wide_adjustment(self, redo_depth: bool) -> None:
        graph = self.graph
        measured = sum(any(np.isfinite(s.misfit) for s in shot.surfaces.values()) for shot in graph.keyframes)
        if measured > RECENT:
            graph.rig.trust_lenses(graph.estimate)
        if self._count > WIDE or self._pinned:
            graph.rig.settle(graph.estimate)
        elif measured or not self._levelled or graph.rig.has_base:  # a camera that stands still must not sway
            graph.level()
            self._levelled = True
        self.fusion.moved(redo_depth)

    def _retire(self) -> None:
        """Old keyframes go in batches, since each merge into the voxel map copies it."""
        keyframes = self.graph.keyframes
        if len(keyframes) > ACTIVE:
            first_kept = keyframes[-(ACTIVE - 8)].instant
            self._settle([shot for shot in self.graph.shots if shot.instant < first_kept])
            self.graph.forget_before(first_kept)

    def _settle(self, shots: Sequence[Shot]) -> None:
        for shot in shots:
            self._pinned |= bool(shot.surfaces)
            placements = self.graph.placements(shot)
            self._placements += placements
            if self._keep_depth:
                self._depth_images += self.fusion.depth_images(shot, placements, 0)
        self.fusion.retire(shots)
