"""Where a robot's odometry says that its cameras' base was."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from fisheye3r_ros.formats.tf_history import TfHistory
from fisheye3r_ros.formats.tf_tree import TransformTree
from fisheye3r_ros.geometry.transforms import invert

LONGEST_GAP = 10**9  # nanoseconds between two poses that another is interpolated from
_BODIES = "base_link", "base_footprint"


def odometry_link(message: Any) -> Any:
    """An Odometry message, with the fields of a TransformStamped."""
    pose = message.pose.pose
    return SimpleNamespace(
        header=SimpleNamespace(stamp=message.header.stamp, frame_id=message.header.frame_id or "odom"),
        child_frame_id=message.child_frame_id or "base_link",
        transform=SimpleNamespace(translation=pose.position, rotation=pose.orientation),
    )


def odom_frame(tree: TransformTree, frame: str) -> str | None:
    """The frame above this one that stands still and does not jump (REP 105), if there is any.

    A joint that moves a camera on the robot is no odometry, and neither is a localiser's `map`.
    """
    chain = tree.ancestry(frame)
    moving = chain[chain.index(tree.root(frame, static_only=True)) + 1 :]
    named = [name for name in moving if "odom" in name.split("/")[-1].lower()]
    bodies = [index for index, name in enumerate(chain) if name.endswith(_BODIES)]
    above_body = (
        [name for name in chain[bodies[-1] + 1 :][:1] if name in moving and "map" not in name] if bodies else []
    )
    return next(iter(named + above_body), None)


class Odometry:
    """Fed with TF, or with an Odometry topic beside the static TF. `mounts` are base_from_camera."""

    def __init__(self, frames: Mapping[str, str], mounts: Mapping[str, np.ndarray]) -> None:
        self.transforms = TfHistory(LONGEST_GAP)
        self.route: tuple[str, str] | None = None  # the frames that the poses are in and of, once they are known
        self.unlinked: str | None = None  # a frame that moves, but whose place on the rig is unknown
        self._frames, self._mounts = frames, mounts
        self._own, self._own_link = TfHistory(LONGEST_GAP), ("", "")  # a topic's, which may contradict the tree
        self._followed_from_base = np.eye(4)

    def add_pose(self, message: Any, stamp: int | None = None) -> None:
        link = odometry_link(message)
        self._own.add(link, static=False, stamp=stamp)
        self._own_link = link.header.frame_id.lstrip("/"), link.child_frame_id.lstrip("/")

    def awaits(self, stamp: int) -> bool:
        """Whether there is odometry, and it has not reached this time yet."""
        route = self._find_route()
        return route is not None and (self._history.newest(route[1], route[0]) or 0) < stamp

    def at(self, stamp: int) -> np.ndarray | None:
        """odom_from_base. With no mounts, the base is the robot's own."""
        route = self._find_route()
        pose = self._history.lookup(*route, stamp) if route else None
        return None if pose is None else pose @ self._followed_from_base

    @property
    def _history(self) -> TfHistory:
        return self._own if any(self._own_link) else self.transforms

    def _find_route(self) -> tuple[str, str] | None:
        if self.route:
            return self.route
        tree = self.transforms.tree
        for odom, followed in self._candidates():
            fixed = (c for c in self._mounts if tree.root(self._frames[c], True) == tree.root(followed, True))
            if camera := next(fixed, None):
                self._followed_from_base = tree.lookup(followed, self._frames[camera]) @ invert(self._mounts[camera])
            elif self._mounts:
                self.unlinked = followed
                continue
            self.route, self.unlinked = (odom, followed), None
            break
        return self.route

    def _candidates(self) -> list[tuple[str, str]]:
        if any(self._own_link):
            return [self._own_link]
        tree, names = self.transforms.tree, self._mounts or self._frames
        frames = [tree.root(self._frames[camera], static_only=True) for camera in names]
        frames = [*frames, *_BODIES] if self._mounts else [*_BODIES, *frames]
        return [(odom, frame) for frame in frames if (odom := odom_frame(tree, frame))]
