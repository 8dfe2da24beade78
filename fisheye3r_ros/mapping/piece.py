"""One segment of the map while it grows: when to adjust what, and what to let go of."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.geometry.transforms import invert
from fisheye3r_ros.mapping import storage
from fisheye3r_ros.mapping.calibrating import drop_false_lenses, drop_false_links, link_strangers, start_afresh
from fisheye3r_ros.mapping.estimate import DOUBT
from fisheye3r_ros.mapping.fusion import Fusion
from fisheye3r_ros.mapping.graph import RECENT, Graph
from fisheye3r_ros.mapping.levelling import level
from fisheye3r_ros.mapping.places import PlaceIndex
from fisheye3r_ros.mapping.results import Placement, Segment
from fisheye3r_ros.mapping.route import parallax
from fisheye3r_ros.mapping.scale import make_metric, measure_strides, turning_shows_scale
from fisheye3r_ros.mapping.tracks import TRACK_LIFE, Shot

WIDE = 32  # keyframes in an adjustment that also frees the calibration
ACTIVE = 96  # keyframes whose depth is in memory
ACTIVE_PICTURES = 288  # and their pictures, which a large rig reaches first
ADJUSTABLE = 480  # pictures of keyframes whose tracks are; older ones move only with the pose graph
UNSETTLED = 200  # instants between keyframes that keep their tracks
BATCH = 8  # keyframes that retire together
STILL = 0.01  # radians of parallax and turn


class Piece:
    def __init__(self, graph: Graph, config: MappingConfig, index: PlaceIndex) -> None:
        self.graph, self.fusion = graph, Fusion(graph, config)
        self.origin = 0  # the number of the segment whose frame it has
        self.loops = 0
        self.pinned = False  # the frame is in use, so the map is no longer turned as a whole
        self._config, self._index = config, index
        self._count, self._next_wide = 1, 0  # keyframes that showed something new
        self._resting_since: int | None = None
        self._levelled = False

    def refine(self, new: Sequence[Shot], recalibrated: bool) -> None:
        """Correct the new keyframes. Whenever the map has grown by half, correct the calibration too."""
        graph = self.graph
        for shot in new:
            self._take_stock(shot)
        graph.estimate.on_wheels = graph.metric and bool(graph.rig.given_mounts)
        wide = recalibrated or self._count >= self._next_wide
        if self._config.refine:
            wide = self._correct(new, wide)
        else:
            wide |= graph.rig.mount_cameras(graph.estimate, graph.keyframes, refine=False)
        if wide:
            self._next_wide = self._count + min(self._count // 2 + 1, WIDE - RECENT)
            self._after_wide_adjustment(redo_depth=self._count <= RECENT)
        self.fusion.observe(new)

    def let_go(self) -> None:
        """Keep memory bounded: pictures go first, then depth, then tracks."""
        graph, keyframes = self.graph, self.graph.keyframes
        graph.release_pictures()
        between = [shot for shot in graph.shots if not shot.settled and shot.instant not in graph.estimate.poses]
        graph.settle(between[:-UNSETTLED])
        cameras = len(graph.rig.cameras)
        room = min(ACTIVE, max(WIDE + BATCH, ACTIVE_PICTURES // cameras))
        if len(active := [shot for shot in keyframes if shot.surfaces]) > room:
            self._retire(active[: BATCH - room])
        if len(keyframes) > (most := max(room + BATCH, ADJUSTABLE // cameras)):
            self._forget_before(keyframes[BATCH - most].instant)

    def late_placements(self) -> list[Placement]:
        """Poses for the frames that have had none so far."""
        late = []
        for shot in self.graph.shots:
            if waiting := (shot.stamps.keys() & self.graph.estimate.mounts.keys()) - shot.announced:
                late += [placement for placement in self.graph.placements(shot) if placement.camera in waiting]
                shot.announced |= waiting
        return late

    def polish(self) -> None:
        """The last adjustment: all keyframes that still have tracks together, and then the whole route."""
        graph, keyframes = self.graph, self.graph.keyframes
        if self._config.refine:
            if self._mount_cameras():  # the other lenses are better known than at the last try
                self._correct([shot for shot in keyframes if shot.pictures], wide=True)
            if self._count <= WIDE:
                start_afresh(graph)
            held = TRACK_LIFE if len(graph.estimate.poses) > len(keyframes) else 0  # they tie the rest to older ones
            for doubt in (DOUBT, DOUBT**2, DOUBT**3):
                graph.adjust(len(keyframes) - held, 10, calibrate=True, doubt=doubt)
            if any(tie.motion is not None for tie in graph.route.ties):
                graph.move(graph.route.relaxed(graph.scale_is_held))
            graph.pull_surfaces(keyframes)
        self._after_wide_adjustment(redo_depth=True)

    def close(self, hurried: bool) -> None:
        """Nothing more will join: leave all to the shelf. A robot that waits for poses has no time to polish."""
        if not hurried:
            self.polish()
        self._forget_before(math.inf)
        self.fusion.moved(True)

    def placements(self) -> list[Placement]:
        """Of every frame, oldest first. Where a resumed run has placed one again, the later word counts."""
        graph = self.graph
        placed = [*storage.shelved_placements(graph), *(p for shot in graph.shots for p in graph.placements(shot))]
        return sorted({(p.camera, p.stamp): p for p in placed}.values(), key=lambda placement: placement.stamp)

    def finish(self) -> Segment:
        cloud, source = self.fusion.whole_cloud(), self.graph.scale_source
        return Segment(self.placements(), cloud, source, self.loops, lambda: self.fusion.grid(whole=True))

    def _take_stock(self, shot: Shot) -> None:
        """Count a keyframe that has moved on. One that has not takes the place of the others at that spot.

        A robot may stand for minutes before it drives, and that must neither age the map nor fix unconfirmed depth.
        """
        poses, self._resting_since = self.graph.estimate.poses, self._resting_since or shot.instant
        resting = [other for other in self.graph.keyframes if self._resting_since <= other.instant < shot.instant]
        if not resting or not shot.reach:
            return
        if parallax(invert(poses[resting[0].instant]) @ poses[shot.instant], shot.reach) > STILL:
            self._count, self._resting_since = self._count + 1, shot.instant
            return
        for other in resting:
            self.fusion.forget(other, shot.surfaces.keys())
            other.drop_views(shot.surfaces.keys())

    def _correct(self, new: Sequence[Shot], wide: bool) -> bool:
        """Adjust on the tracks, link the cameras, and adjust again. Returns whether that reached beyond the new."""
        graph, young = self.graph, self._count <= WIDE
        doubt = DOUBT if wide and self._count > RECENT else 1
        # Ranges come first: while they are only guessed, a focal length would make up for the guesses' wrong scale.
        graph.adjust(len(new) + 1, 2)
        if wide:
            graph.adjust(len(new) + WIDE, 6, calibrate=True, doubt=doubt)
        graph.pull_surfaces(new)
        relink = wide and young and (drop_false_lenses(graph) or drop_false_links(graph))
        if self._mount_cameras():
            wide = relink = True
        if relink:
            new = [shot for shot in graph.keyframes if shot.pictures]
            graph.pull_surfaces(new)
        measure_strides(graph, len(new), self._config.camera_height)
        if not graph.metric or (wide and young and not self.pinned and graph.scale_source != "rig"):
            wide |= make_metric(graph, graph.keyframes[-WIDE:], self._config.camera_height)
        graph.link(new)
        if wide and young and link_strangers(graph):
            graph.pull_surfaces(graph.keyframes)
            graph.link([shot for shot in graph.keyframes if shot.pictures])
        graph.adjust(WIDE if wide else len(new) + RECENT, 6 if wide else 3, wide, doubt)
        graph.pull_surfaces(graph.keyframes[-WIDE:] if wide else new)
        return wide

    def _mount_cameras(self) -> bool:
        graph = self.graph
        if not graph.rig.mount_cameras(graph.estimate, graph.keyframes, refine=True):
            return False
        for _ in range(2):
            graph.estimate.adjust([matches for shot in graph.keyframes[-WIDE:] for matches in shot.matches], (), 3)
        graph.adjust(WIDE, 8, calibrate=True)
        return True

    def _after_wide_adjustment(self, redo_depth: bool) -> None:
        graph = self.graph
        measured = sum(any(np.isfinite(s.misfit) for s in shot.surfaces.values()) for shot in graph.keyframes)
        if self._config.refine and not graph.metric and turning_shows_scale(graph.estimate, graph.rig, graph.keyframes):
            graph.scale_source, graph.scale_is_held = "rig", True
        if measured > RECENT:
            graph.rig.trust_lenses(graph.estimate)
        if self._count > WIDE:
            graph.rig.settle(graph.estimate)
        elif not self.pinned and (measured or not self._levelled or graph.rig.has_base):  # a still camera must not sway
            level(graph)
            self._levelled = True
        self.fusion.moved(redo_depth)

    def _retire(self, shots: Sequence[Shot]) -> None:
        stops = self.graph.route.stops
        self.fusion.retire(shots)
        for shot in shots:
            for camera, record in storage.place_records(self.graph, shot).items():
                self.graph.shelf[shot.instant, storage.PLACE + camera] = record
                self._index.add((shot.instant, camera), shot.keepsakes[camera].signature)
            stops[shot.instant].scale, stops[shot.instant].reach = 1.0, shot.reach or stops[shot.instant].reach
            shot.drop_views(shot.surfaces.keys())

    def _forget_before(self, instant: float) -> None:
        graph, stops = self.graph, self.graph.route.stops
        self._retire([shot for shot in graph.keyframes if shot.instant < instant and not stops[shot.instant].scale])
        for keyframe, record in storage.frame_records(graph, [shot for shot in graph.shots if shot.instant < instant]):
            graph.shelf[keyframe, storage.FRAMES] = record
        graph.forget_before(instant)
