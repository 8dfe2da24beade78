"""Every keyframe that a segment has ever had, and how they hang together. Of old ones, no more stays in memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from fisheye3r_ros.geometry.pose_graph import Edges, PoseGraph, Similarities
from fisheye3r_ros.geometry.solver import minimise
from fisheye3r_ros.geometry.transforms import invert, length, stretched, to_step

DRIFT = 0.002  # radians that tracking errs by over one radian of parallax and turn; it grows with the root
SCALE_DRIFT = 3  # times that, in log scale
WELL_TRACKED = 200  # matches; a step with fewer errs by more
DETOUR = 0.5

Moves = dict[int, tuple[np.ndarray, float]]  # a keyframe's new pose, and the factor on the lengths around it


@dataclass(slots=True, eq=False)
class Stop:
    """A keyframe. Those of a loaded map have negative numbers and hold their place; others go by their instants."""

    pose: np.ndarray  # map_from_rig
    reach: float  # the typical range of its scene
    scale: float = 0.0  # map units per unit of its records on the shelf; zero while it has none

    @property
    def map_from_record(self) -> np.ndarray:
        return self.pose * (self.scale, self.scale, self.scale, 1)


@dataclass(frozen=True, slots=True, eq=False)
class Tie:
    first: int
    second: int
    slack: float  # the deviation of their relative pose, in radians of turn and of parallax
    motion: np.ndarray | None = None  # the second seen from the first, where no tracks hold that up
    ratio: float = 1.0  # what the lengths around the second must grow by


class Route:
    def __init__(self) -> None:
        self.stops: dict[int, Stop] = {}  # the newest last
        self.ties: list[Tie] = []

    def add(self, keyframe: int, pose: np.ndarray, reach: float | None, support: int) -> None:
        before = next(reversed(self.stops), None)
        self.stops[keyframe] = Stop(pose, reach or (1.0 if before is None else self.stops[before].reach))
        if before is not None:
            moved = parallax(invert(self.stops[before].pose) @ pose, self.stops[keyframe].reach)
            self.ties.append(
                Tie(before, keyframe, DRIFT * float(np.sqrt((moved + 0.003) * max(1, WELL_TRACKED / max(support, 10)))))
            )

    def follow(self, poses: Mapping[int, np.ndarray]) -> None:
        for keyframe, pose in poses.items():
            self.stops[keyframe].pose = pose

    def move(self, moves: Moves) -> None:
        for keyframe, (pose, factor) in moves.items():
            stop = self.stops[keyframe]
            stop.pose, stop.reach, stop.scale = pose, stop.reach * factor, stop.scale * factor
        for index, tie in enumerate(self.ties):
            if tie.motion is not None and tie.first in moves:
                self.ties[index] = replace(tie, motion=stretched(tie.motion, moves[tie.first][1]))

    def absorb(self, other: Route) -> None:
        self.stops, self.ties = other.stops | self.stops, other.ties + self.ties

    def way(self, start: int, end: int) -> tuple[float, float]:
        """Along the shortest chains of ties between two stops: the distance, and the radians of parallax and turn."""
        numbers, ends, motions = self._chain(self.ties)
        costs = length(motions[:, :3, 3]) + 1e-9, np.array([(tie.slack / DRIFT) ** 2 for tie in self.ties])
        graphs = (sparse.coo_matrix((cost, ends.T), (len(numbers),) * 2) for cost in costs)
        distance, angle = (dijkstra(graph, directed=False, indices=numbers[start])[numbers[end]] for graph in graphs)
        return distance, angle

    def doubles_back(self, start: int, end: int) -> bool:
        """Whether two stops are plainly closer than the way between them is long. If not, they close no loop."""
        first, last = self.stops[start], self.stops[end]
        direct = parallax(invert(first.pose) @ last.pose, max(first.reach, last.reach))
        return direct < DETOUR * self.way(start, end)[1]

    def relaxed(self, rigid: bool, closing: Tie | None = None, count: int | None = None) -> Moves:
        """Where the newest `count` stops, or all, best satisfy the ties and the one that is `closing` a loop."""
        anchor = min(self.stops)
        free = {keyframe for keyframe in list(self.stops)[-(count or 0) :] if keyframe > anchor and keyframe >= 0}
        ties = [tie for tie in self.ties if tie.first in free or tie.second in free] + ([closing] if closing else [])
        if not free:
            return {}
        numbers, ends, motions = self._chain(ties)
        stops = [self.stops[keyframe] for keyframe in numbers]
        spans = np.array([stop.reach for stop in stops])[ends[:, 0]] + length(motions[:, :3, 3])
        deviations = np.array([tie.slack for tie in ties])[:, None] * np.repeat([1, SCALE_DRIFT], [6, 1])
        deviations[:, :3] *= spans[:, None]
        edges = Edges(ends, motions, np.log([1 if rigid else tie.ratio for tie in ties]), deviations)
        unknowns = np.outer([keyframe in free for keyframe in numbers], [True] * 6 + [not rigid])
        start = Similarities(np.array([stop.pose for stop in stops]), np.zeros(len(stops)))
        best = minimise(PoseGraph(edges, unknowns), start, 10)
        return {key: (best.poses[i], float(np.exp(best.log_scales[i]))) for key, i in numbers.items() if key in free}

    def _chain(self, ties: list[Tie]) -> tuple[dict[int, int], np.ndarray, np.ndarray]:
        """Numbers for the stops that the ties name, the ties' ends by those numbers, and their motions."""
        keyframes, ends = np.unique([(tie.first, tie.second) for tie in ties], return_inverse=True)
        poses, ends = np.array([self.stops[keyframe].pose for keyframe in keyframes.tolist()]), ends.reshape(-1, 2)
        motions = invert(poses[ends[:, 0]]) @ poses[ends[:, 1]]
        for index, tie in enumerate(ties):
            if tie.motion is not None:
                motions[index] = tie.motion
        return {keyframe: i for i, keyframe in enumerate(keyframes.tolist())}, ends, motions


def parallax(motion: np.ndarray, reach: float) -> float:
    """The radians by which a motion shifts the view of a scene at that range."""
    step = to_step(motion)
    return float(length(step[:3]) / reach + length(step[3:]))
