"""All segments, and what joins them to themselves and to each other: places seen again, and odometry."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.geometry.transforms import invert, length, stretched, to_step
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.graph import RECENT, Graph
from fisheye3r_ros.mapping.linking import lacking
from fisheye3r_ros.mapping.loops import SAME_POSE, Sighting, is_borne_out, recognised, sighted
from fisheye3r_ros.mapping.piece import WIDE, Piece
from fisheye3r_ros.mapping.places import Place, PlaceIndex
from fisheye3r_ros.mapping.rig import Rig
from fisheye3r_ros.mapping.route import DRIFT, Tie, parallax
from fisheye3r_ros.mapping.shelf import Shelf
from fisheye3r_ros.mapping.storage import recall
from fisheye3r_ros.mapping.tracks import Shot
from fisheye3r_ros.mapping.wheels import map_from_odom

ALIKE = 0.3  # of two signatures
CANDIDATES = 2  # old pictures that are tried for a keyframe
SHORTLIST = 40
BRIDGE_SLACK = 0.03
SHIFTED = 0.01  # radians of parallax and turn, from which a correction shows in the cloud
WORST_DRIFT = (0.2, 0.08)  # in position and in heading, as shares of the way travelled and turned
LONGEST_BRIDGE = 120 * 10**9  # ns of blindness that odometry is trusted for


@dataclass(frozen=True, eq=False)
class _Bridgehead:
    """Where the home segment was when tracking was lost."""

    keyframe: int
    rig_from_odom: np.ndarray


class Atlas:
    def __init__(self, rig: Rig, config: MappingConfig) -> None:
        self.rig, self.shelf, self.index = rig, Shelf(), PlaceIndex()
        self.pieces: list[Piece] = []
        self.growing: Piece | None = None
        self.home: Piece | None = None  # the segment that the growing one has to join before its poses mean anything
        self._config = config
        self._bridgehead: _Bridgehead | None = None
        self._origins = 0
        self._losses: deque[tuple[int, int]] = deque(maxlen=20)  # the latest new segments, and when each began
        self._last_loop: int | None = None

    @property
    def shown(self) -> Piece | None:
        return self.home or self.growing

    @property
    def warnings(self) -> list[str]:
        apart = {piece.origin for piece in self.pieces.copy()}
        lines = [
            f"Tracking was lost; a new segment begins at {instant / 1e9:.3f} s."
            if origin in apart
            else f"Tracking was lost until {instant / 1e9:.3f} s. What followed has been joined to the map."
            for origin, instant in self._losses.copy()
        ]
        if self.growing and self.home and not self._bridgehead:
            lines.append("The loaded map is not recognised, so the newest frames are in a segment of their own.")
        return lines

    def empty_piece(self, calibration: Estimate) -> Piece:
        return Piece(Graph(self.rig, calibration, self.shelf), self._config, self.index)

    def add(self, piece: Piece) -> None:
        piece.origin, self._origins = self._origins, self._origins + 1
        self.pieces.append(piece)

    def begin(self, piece: Piece, hurried: bool) -> None:
        """From now on this one grows."""
        if old := self.growing:
            start = piece.graph.shots[0]
            self._losses.append((self._origins, start.instant))
            self._wait_for(self.home or old, start)
            old.close(hurried)
        self.add(piece)
        self.growing = piece

    def revisit(self, piece: Piece, new: Sequence[Shot]) -> bool:
        """Tie the growing segment's new keyframes to old ones. Returns whether the map has moved."""
        moved, seen = False, [shot for shot in new if shot.surfaces and shot.pictures]
        adrift = len(self.pieces) > 1 and len(piece.graph.route.stops) <= WIDE
        for shot in seen if self._config.close_loops and self._config.refine else ():
            if sighting := self._find(piece, shot, thorough=adrift or shot is seen[-1]):
                moved |= self._close(piece, sighting)
        return self._bridge(piece) or moved

    def owner(self, keyframe: int) -> Piece:
        return next(piece for piece in reversed(self.pieces) if keyframe in piece.graph.route.stops)

    def _wait_for(self, home: Piece, start: Shot) -> None:
        """Tracking was lost. The old frame is worth waiting for if odometry leads back to it, or if it was loaded."""
        graph, keyframes = home.graph, home.graph.keyframes[-WIDE:]
        if (frame := map_from_odom(graph, keyframes)) is not None:
            last = keyframes[-1].instant
            self._bridgehead = _Bridgehead(last, invert(graph.estimate.poses[last]) @ frame)
        if self._bridgehead and (start.odometry is None or start.instant - self._bridgehead.keyframe > LONGEST_BRIDGE):
            self._bridgehead = None
        self.home = home if self._bridgehead or min(graph.route.stops) < 0 else None

    def _find(self, piece: Piece, shot: Shot, thorough: bool) -> Sighting | None:
        """Look where the map expects an old picture, which is cheap; if `thorough`, also wherever drift may lead."""
        graph = piece.graph
        for rank, (camera, place) in zip(range(CANDIDATES), self._candidates(piece, shot), strict=False):
            owner = self.owner(place[0])
            if not (sight := recall(owner.graph, place)):
                continue
            expected = owner.graph.route.stops[place[0]].pose @ sight.mount
            if owner is piece and (sighting := sighted(graph.estimate, shot, sight, expected)):
                return sighting
            if thorough and (owner is not piece or (rank == 0 and graph.route.doubles_back(place[0], shot.instant))):
                sighting = recognised(graph.estimate, shot, camera, sight)
                if sighting and self._is_credible(piece, owner, sighting):
                    return sighting
        return None

    def _candidates(self, piece: Piece, shot: Shot) -> Iterator[tuple[str, Place]]:
        """Old pictures with the keyframe's camera that is like them, the likeliest first. Other segments come first."""
        graph, cameras = piece.graph, sorted(shot.keepsakes.keys() & piece.graph.estimate.mounts.keys())
        keyframes = [other for other in graph.keyframes if other.instant <= shot.instant]
        active = {(other.instant, name): k.signature for other in keyframes for name, k in other.keepsakes.items()}
        if not cameras:
            return
        likeness = self.index.likeness(np.array([active[shot.instant, name] for name in cameras]), [*active.values()])
        places, stops = self.index.places + list(active), graph.route.stops
        tracked_since = min([keyframes[-RECENT:][0].instant, *(matches.host.instant for matches in shot.matches)])
        neighbours = {keyframe for keyframe in graph.estimate.poses if keyframe >= tracked_since}
        scores = likeness.max(0)
        alike = [i for i in np.argsort(-scores)[: (len(neighbours) + SHORTLIST) * len(cameras)] if scores[i] > ALIKE]
        elsewhere = next((i for i in alike if places[i][0] not in stops), None)
        for i in sorted(alike, key=lambda i: i != elsewhere):
            if places[i][0] not in neighbours:
                yield cameras[likeness[:, i].argmax()], places[i]

    def _is_credible(self, piece: Piece, owner: Piece, sighting: Sighting) -> bool:
        """A place may look just like another, so drift must explain the gap, and other pictures must agree."""
        graph, keyframe = piece.graph, sighting.sight.keyframe
        if owner is piece:
            stop, (distance, angle) = graph.route.stops[keyframe], graph.route.way(keyframe, sighting.shot.instant)
            gap, turn = to_step(invert(stop.pose) @ sighting.old_rig), SAME_POSE + WORST_DRIFT[1] * angle
            if length(gap[3:]) > turn or length(gap[:3]) > WORST_DRIFT[0] * distance + turn * stop.reach:
                return False
        shots = [shot for shot in graph.keyframes if shot.pictures]
        shots.sort(key=lambda shot: abs(shot.instant - sighting.shot.instant))
        places = [(keyframe, camera) for camera in dict.fromkeys([sighting.sight.camera, *self.rig.cameras])]
        sights = [sight for place in places if (sight := recall(owner.graph, place))]
        return is_borne_out(graph.estimate, sighting, shots[:3], sights)

    def _close(self, piece: Piece, sighting: Sighting) -> bool:
        graph, old, new = piece.graph, sighting.sight.keyframe, sighting.shot.instant
        owner = self.owner(old)
        if graph.scale_is_held and owner.graph.metric:
            sighting = replace(sighting, ratio=1.0)
        motion = stretched(invert(sighting.old_rig) @ graph.estimate.poses[new], sighting.ratio)
        tie = Tie(old, new, sighting.slack, motion, sighting.ratio)
        if owner is not piece:
            self._merge(piece, owner, tie)
            return True

        stop, pose = graph.route.stops[old], graph.estimate.poses[new]
        gap = parallax(invert(stop.pose) @ sighting.old_rig, stop.reach) + abs(np.log(tie.ratio)) / 3
        large = gap > SAME_POSE + 3 * tie.slack
        lately = [shot.instant for shot in graph.keyframes[-WIDE:]]
        if large or old < lately[0]:  # a nearer one is just a look back, and a stretch driven again is one loop
            piece.loops += self._last_loop not in lately
            self._last_loop = new
        # The ratio is that of two rough depth maps, and is believed only where the scale has plainly drifted.
        closing, count = (tie, None) if large else (replace(tie, ratio=1.0), WIDE)
        graph.move(graph.route.relaxed(graph.scale_is_held, closing, count))
        if tracked := next((shot for shot in graph.shots if shot.instant == old), None):
            tracked.matches = tracked.matches + lacking(sighting.matches, tracked, sighting.sight.camera)
        graph.route.ties.append(Tie(old, new, max(tie.slack, DRIFT), None if tracked else motion))
        if moved := large or parallax(invert(pose) @ graph.estimate.poses[new], stop.reach) > SHIFTED:
            piece.fusion.moved(False)
        return moved

    def _merge(self, piece: Piece, other: Piece, tie: Tie) -> None:
        """The growing piece takes the other in. The older of the two keeps its frame, and a metric one its unit."""
        graph, ratio, motion = piece.graph, tie.ratio, np.eye(4) if tie.motion is None else tie.motion
        if (graph.metric, -piece.origin) > (other.graph.metric, -other.origin):
            other.graph.transform(np.eye(4), 1 / ratio)
            motion = stretched(motion, 1 / ratio)
        else:
            graph.transform(np.eye(4), ratio)
        other_from_own = other.graph.route.stops[tie.first].pose @ motion @ invert(graph.estimate.poses[tie.second])
        if other.origin < piece.origin:
            graph.transform(other_from_own)
        else:
            other.graph.transform(invert(other_from_own))
        graph.route.absorb(other.graph.route)
        graph.route.ties.append(Tie(tie.first, tie.second, max(tie.slack, DRIFT), motion))
        if not graph.metric:
            graph.scale_source = other.graph.scale_source
        piece.origin, piece.loops, piece.pinned = min(piece.origin, other.origin), piece.loops + other.loops, True
        piece.fusion.moved(False)
        self.pieces.remove(other)
        self._last_loop = tie.second
        if other is self.home:
            self.home = self._bridgehead = None

    def _bridge(self, piece: Piece) -> bool:
        """Join the growing segment to the one before it by the odometry between them."""
        head, graph = self._bridgehead, piece.graph
        keyframes = graph.keyframes[:WIDE]
        if not head or not self.home or (frame := map_from_odom(graph, keyframes[::-1])) is None:
            return False
        first = keyframes[0].instant
        motion = head.rig_from_odom @ invert(frame) @ graph.estimate.poses[first]
        self._merge(piece, self.home, Tie(head.keyframe, first, BRIDGE_SLACK, motion))
        return True
