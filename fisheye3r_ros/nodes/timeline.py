"""Tells a jump of the clock from one stray stamp, and from one camera that has a clock of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection

from fisheye3r_ros.formats.shots import Shot
from fisheye3r_ros.mapping.synchronizer import REWIND

LEAP = 10 * 10**9  # a stamp this far from the other cameras' is on another clock
KEPT = 30  # frames of each camera that wait for the others to jump too


class Timeline:
    """A jump back ends the map, and a jump ahead outdates all other frames. So one counts only once it is borne out:
    by the camera's next frame, and by every other camera that is still `sending`.
    """

    def __init__(
        self,
        on_shot: Callable[[Shot], None],
        on_rewind: Callable[[], None],
        sending: Callable[[], Collection[str]],
    ) -> None:
        self._on_shot, self._on_rewind, self._sending = on_shot, on_rewind, sending
        self._latest: dict[str, int] = {}
        self._astray: dict[str, deque[Shot]] = {}

    def add(self, shot: Shot) -> int:
        """Returns how many of the camera's earlier frames this one has shown to be strays."""
        if self._fits(shot):
            strays = self._astray.pop(shot.camera, ())
            self._pass_on(shot)
            return len(strays)
        held = self._astray.setdefault(shot.camera, deque(maxlen=KEPT))
        strays = held.copy() if held and not self._follows(held[-1], shot) else ()
        if strays:
            held.clear()
        held.append(shot)
        self.settle()
        return len(strays)

    def is_astray(self, camera: str) -> bool:
        return len(self._astray.get(camera, ())) == KEPT

    def settle(self) -> None:
        """Take up the new clock if all cameras are on it. Call it now and then, since a camera may fall silent."""
        confirmed = {camera for camera, held in self._astray.items() if len(held) > 1}
        if not confirmed or not confirmed.issuperset(self._sending()):
            return
        start = min(self._astray[camera][0].stamp for camera in confirmed)
        shots = [shot for held in self._astray.values() for shot in held if shot.stamp >= start]
        if start < max(self._latest.values()):
            self._on_rewind()
        self._latest, self._astray = {}, {}
        for shot in sorted(shots, key=lambda shot: shot.stamp):
            self.add(shot)

    def _fits(self, shot: Shot) -> bool:
        now = max(self._latest.values(), default=shot.stamp)
        return abs(shot.stamp - now) <= LEAP and shot.stamp >= self._latest.get(shot.camera, 0) - REWIND

    def _follows(self, earlier: Shot, shot: Shot) -> bool:
        """Whether two frames that are off the clock are on the same other one."""
        off = abs(shot.stamp - max(self._latest.values()))
        return -REWIND <= shot.stamp - earlier.stamp < off

    def _pass_on(self, shot: Shot) -> None:
        self._latest[shot.camera] = max(shot.stamp, self._latest.get(shot.camera, 0))
        self._on_shot(shot)
