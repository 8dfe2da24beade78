"""A TF tree that keeps the latest value of each link."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, from_quaternion, invert


def pose_of(link: Any) -> np.ndarray | None:
    """parent_from_child of a TransformStamped, or None if its numbers are not a rigid motion."""
    return rigid_pose(link.transform.translation, link.transform.rotation)


def rigid_pose(t: Any, q: Any) -> np.ndarray | None:
    """The same of a message's vector and quaternion."""
    translation, rotation = np.array([t.x, t.y, t.z]), np.array([q.x, q.y, q.z, q.w])
    rigid = np.isfinite(translation).all() and abs(np.linalg.norm(rotation) - 1) < 0.01
    return from_quaternion(translation, rotation) if rigid else None


def upright(base: str | None, mounts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The mounts on a base whose z axis is up: a tree may as well hang from an optical frame or an IMU."""
    # REP 105 vouches for base_link and base_footprint, however the cameras are turned.
    if not mounts or "base_" in (base or "") or np.mean([-mount[2, 1] for mount in mounts.values()]) > 0.3:
        return mounts
    body_from_base = BODY_FROM_OPTICAL @ invert(next(iter(mounts.values())))
    return {camera: body_from_base @ mount for camera, mount in mounts.items()}


class _Link(NamedTuple):
    parent: str
    parent_from_child: np.ndarray
    static: bool


class TransformTree:
    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}  # by child

    def add(self, message: Any, static: bool) -> None:
        """Take the links of a TFMessage. As in tf2, one that is not a rigid motion or closes a loop is left out."""
        for link in message.transforms:
            parent, child = link.header.frame_id.lstrip("/"), link.child_frame_id.lstrip("/")
            pose = pose_of(link)
            if pose is not None and parent and child and child not in self.ancestry(parent):
                self._links[child] = _Link(parent, pose, static)

    def clear_dynamic(self) -> None:
        self._links = {child: link for child, link in self._links.items() if link.static}

    def parent(self, frame: str) -> str | None:
        return self._links[frame].parent if frame in self._links else None

    def root(self, frame: str, static_only: bool = False) -> str:
        return self.ancestry(frame, static_only)[-1]

    def lookup(self, target: str, source: str) -> np.ndarray | None:
        """target_from_source, or None if no links join them."""
        common = self.common_ancestor(target, source)
        return None if common is None else invert(self._climb(target, common)) @ self._climb(source, common)

    def common_ancestor(self, one: str, other: str) -> str | None:
        above_other = self.ancestry(other)
        return next((frame for frame in self.ancestry(one) if frame in above_other), None)

    def mounts(self, frames: Mapping[str, str]) -> tuple[str | None, dict[str, np.ndarray]]:
        """The rigid body that holds most of these cameras, and base_from_camera for each camera on it."""
        bases = {camera: self.root(frame, static_only=True) for camera, frame in frames.items()}
        linked = {base for camera, base in bases.items() if base != frames[camera]}
        if not linked:
            return None, {}
        base = Counter(base for base in bases.values() if base in linked).most_common(1)[0][0]
        return base, {camera: self._climb(frames[camera], base) for camera in frames if bases[camera] == base}

    def ancestry(self, frame: str, static_only: bool = False) -> list[str]:
        """`frame`, its parent, and so on up."""
        chain = [frame]
        while (link := self._links.get(chain[-1])) and (link.static or not static_only):
            chain.append(link.parent)
        return chain

    def _climb(self, frame: str, ancestor: str) -> np.ndarray:
        """ancestor_from_frame."""
        pose = np.eye(4)
        while frame != ancestor:
            frame, step, _ = self._links[frame]
            pose = step @ pose
        return pose
