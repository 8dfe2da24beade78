"""Groups the frames of several cameras into instants."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import Generic, TypeVar

Item = TypeVar("Item")

REWIND = 10**9  # a camera's clock that steps back further than this has been reset, as by a looping bag


class Synchronizer(Generic[Item]):
    """Gives out each frame once, with the nearest frames of the other cameras if they are within `tolerance`.

    An instant waits for a camera until the others are `patience` seconds past it, and not at all for one that has
    missed `give_up` seconds of instants. All times are the frames' own stamps, so a replay gives the same groups.
    """

    def __init__(
        self, cameras: Sequence[str], tolerance: float, patience: float = 0.5, give_up: float = math.inf
    ) -> None:
        self._cameras = tuple(cameras)
        self._tolerance, self._patience, self._give_up = tolerance * 1e9, (patience + tolerance) * 1e9, give_up * 1e9
        self.dropped: Counter[str] = Counter()  # frames that came out of order, or after their instant had left
        self.rewinds = 0
        self._restart()

    def _restart(self) -> None:
        self._waiting: dict[str, deque[tuple[int, Item]]] = {camera: deque() for camera in self._cameras}
        self._recent: dict[str, deque[int]] = {}  # the last few stamps of each camera that has been heard
        self._first: int | None = None
        self._released = -math.inf

    def add(self, camera: str, stamp: int, item: Item) -> list[list[Item]]:
        """The instants that this frame completes, oldest first, each in the order of the cameras."""
        if self.is_rewind(camera, stamp):
            self.rewinds += 1
            self._restart()
        elif camera in self._recent and stamp <= self._recent[camera][-1]:
            self.dropped[camera] += 1
            return []
        self._first = stamp if self._first is None else self._first
        self._recent.setdefault(camera, deque(maxlen=6)).append(stamp)
        if stamp > self._released:
            self._waiting[camera].append((stamp, item))
        else:
            self.dropped[camera] += 1
        return self._release(wait=True)

    def is_rewind(self, camera: str, stamp: int) -> bool:
        """Whether `add` would take this stamp for a new beginning, and forget all that waits."""
        return camera in self._recent and stamp < self._recent[camera][-1] - REWIND

    def flush(self) -> list[list[Item]]:
        """All instants that still wait."""
        return self._release(wait=False)

    def skew(self) -> dict[str, float]:
        """Seconds by which each camera's latest stamp trails the latest of all."""
        return {camera: (self._newest() - stamps[-1]) / 1e9 for camera, stamps in self._recent.items()}

    def _newest(self) -> int:
        return max(stamps[-1] for stamps in self._recent.values())

    def _release(self, wait: bool) -> list[list[Item]]:
        instants = []
        while heads := {camera: queue[0][0] for camera, queue in self._waiting.items() if queue}:
            oldest = min(heads.values())
            if wait and any(self._worth_waiting(camera, oldest) for camera in self._cameras if camera not in heads):
                break
            reach = min(self._reach(camera) for camera, stamp in heads.items() if stamp == oldest)
            instants.append([self._waiting[c].popleft()[1] for c, stamp in heads.items() if stamp - oldest <= reach])
            self._released = oldest
        return instants

    def _worth_waiting(self, camera: str, stamp: int) -> bool:
        heard = self._recent[camera][-1] if camera in self._recent else self._first or 0
        return self._newest() - stamp <= self._patience and self._released - heard <= self._give_up

    def _reach(self, camera: str) -> float:
        """Past half this camera's period, another's frame belongs with its next one, whatever the tolerance."""
        gaps = [later - earlier for earlier, later in pairwise(self._recent[camera])]
        return min(self._tolerance, median(gaps) / 2) if gaps else self._tolerance
