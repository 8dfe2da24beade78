"""Pairs instants with the robot's odometry, which may arrive a little after their images."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from rclpy.node import Node

from fisheye3r_ros.formats.messages import ODOMETRY
from fisheye3r_ros.formats.odometry import Odometry, odometry_link
from fisheye3r_ros.formats.shots import Shot
from fisheye3r_ros.formats.tf_history import TfHistory
from fisheye3r_ros.nodes.camera import PATIENCE
from fisheye3r_ros.nodes.subscription import MatchedSubscription, resolve_topic

# In the images' own time, so that a replay pairs them in the same way.
WAIT = 500_000_000  # that an instant waits for odometry
STOPPED = 2_000_000_000  # after which odometry is no longer waited for


class Moment(NamedTuple):
    """An instant that is not decoded yet."""

    shots: list[Shot]
    odometry: np.ndarray | None  # odom_from_base

    @property
    def stamp(self) -> int:
        return _stamp(self.shots)


def _stamp(shots: list[Shot]) -> int:
    return min(shot.stamp for shot in shots)


class OdometryInput:
    """`setting` is a topic, 'none', or empty for TF. `on_link` gets each of the topic's poses as a transform."""

    def __init__(self, node: Node, setting: str, history: TfHistory, on_link: Callable[[Any], None]) -> None:
        self.used = 0  # instants that got odometry
        self.topic = resolve_topic(node, setting) if setting not in ("", "none") else ""
        self._enabled, self._on_link = setting == "", on_link  # TF never stands in for a topic that is silent
        self._frames: dict[str, str] = {}
        self._mounts: dict[str, np.ndarray] = {}
        self._poses = Odometry(self._frames, self._mounts)
        self._poses.transforms = history
        self._held: deque[list[Shot]] = deque()
        self._missed_since: int | None = None
        self._is_missed = False
        self._heard = math.inf
        self._subscription = None
        if self.topic:
            self._subscription = MatchedSubscription(node, [self.topic], [ODOMETRY], self._on_pose, depth=100)
            self._subscription.expect()

    @property
    def source(self) -> str:
        """Empty if there is no odometry, and none was asked for."""
        route = self._poses.route
        return self.topic or (f"TF, {route[0]} to {route[1]}" if route else "TF" if self._poses.unlinked else "")

    @property
    def problem(self) -> str:
        if self._subscription and time.monotonic() - self._heard > PATIENCE:
            return self._subscription.problem or f"No messages arrive on {self.topic}."
        if self._poses.unlinked:
            return f"It is not used, since static TF does not join {self._poses.unlinked} to the cameras."
        if self._is_missed:
            return "There is none at the images' stamps. Check that it runs, and that both use the same clock."
        return ""

    def refresh(self) -> None:
        self._heard = min(self._heard, time.monotonic())
        if self._subscription:
            self._subscription.refresh()

    def hold(self, instants: list[list[Shot]], frames: Mapping[str, str], mounts: Mapping[str, np.ndarray]) -> None:
        if not instants:
            return
        self._held += instants
        self._frames |= dict.fromkeys(mounts, "") | dict(frames)  # a calibration also mounts cameras not yet heard
        self._mounts.clear()
        self._mounts |= mounts
        self._poses.route = None  # the robot's tree may have grown

    def release(self, wait: bool) -> list[Moment]:
        """The instants whose odometry has come, or is not worth the wait."""
        moments = []
        while self._held and not (wait and self._awaits(_stamp(self._held[0]))):
            shots = self._held.popleft()
            moments.append(Moment(shots, self._at(_stamp(shots))))
        return moments

    def forget(self) -> None:
        self._held.clear()
        self._missed_since = None

    def _awaits(self, stamp: int) -> bool:
        behind = self._enabled and self._poses.awaits(stamp) and not self._poses.awaits(stamp - STOPPED)
        return behind and _stamp(self._held[-1]) - stamp <= WAIT

    def _at(self, stamp: int) -> np.ndarray | None:
        pose = self._poses.at(stamp) if self._enabled else None
        self.used += pose is not None
        self._missed_since = (self._missed_since or stamp) if pose is None else None
        self._is_missed = stamp - (self._missed_since or stamp) > STOPPED
        return pose

    def _on_pose(self, message: Any) -> None:
        self._enabled, self._heard = True, time.monotonic()
        self._poses.add_pose(message)
        self._on_link(odometry_link(message))
