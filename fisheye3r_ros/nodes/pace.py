"""How much is asked of a machine that may be too slow for its cameras. Times are the images' stamps, in nanoseconds."""

from __future__ import annotations

import math
from collections.abc import Sequence

PERIOD = 650_000_000  # from one window to the next, which leaves a slow one room within the second
HELD_PICTURES = 120  # of keyframes beyond a window, that may wait for the network before frames are thinned out
LEAST_SLACK = 4  # keyframes
BURST = 8  # instants that may wait to be tracked
SPARE = 0.25  # share of the time that tracking must leave free, to catch up with a burst


class Pace:
    """Poses come first and a fresh cloud second. Depth for every keyframe is what gives way."""

    def __init__(self, window: int, cameras: int) -> None:
        self.seen = 1  # of the next window's keyframes, how many the network has time for
        self._room = window + max(HELD_PICTURES // cameras, LEAST_SLACK)
        self._admitted = self._mapped = -math.inf
        self._tracking = 0.0  # the recent time for an instant

    def behind(self, waiting: int) -> int:
        """By how many of the `waiting` keyframes the network does not keep up."""
        return max(waiting - self._room, 0)

    def admits(self, stamp: int, waiting: int) -> bool:
        """Whether to track this instant. Doubling the spacing with the backlog bounds memory, and frees the CPU."""
        if (behind := self.behind(waiting)) and stamp - self._admitted < 50e6 * 2 ** (behind / 2):
            return False
        self._admitted = stamp
        return True

    def worth_tracking(self, stamps: Sequence[int]) -> int:
        """How many of the newest of these waiting instants. DDS may deliver in bursts, which are no overload."""
        has_time = stamps[-1] - stamps[0] > (len(stamps) - 1) * self._tracking / (1 - SPARE)
        return BURST if has_time else 1

    def note_instant(self, seconds: float) -> None:
        self._tracking += 0.1 * (1e9 * seconds - self._tracking)

    def is_due(self, tracked: int) -> bool:
        """Whether the next window should begin, full or not, now that this instant is tracked."""
        return tracked - self._mapped > PERIOD

    def note_window(self, keyframes: Sequence[int], seconds: float) -> None:
        """A window with these keyframes took so long."""
        if keyframes:
            self._mapped = keyframes[-1]
            self.seen = max(round(min(self.seen, len(keyframes)) * PERIOD / (1e9 * seconds + 1)), 1)
