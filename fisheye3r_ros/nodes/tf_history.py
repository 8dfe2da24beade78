"""The robot's TF tree, with the recent past of its moving links."""

from __future__ import annotations

from bisect import bisect_left, insort
from typing import Any

import numpy as np
from tf2_msgs.msg import TFMessage

from fisheye3r_ros.formats.messages import stamp_of
from fisheye3r_ros.formats.tf_tree import TransformTree, pose_of
from fisheye3r_ros.geometry.transforms import from_step, invert, to_step
from fisheye3r_ros.mapping.synchronizer import REWIND

SAMPLES = 2000  # per link: ten seconds at 200 Hz


class TfHistory:
    def __init__(self) -> None:
        self.tree = TransformTree()  # its moving links stay as they were first heard
        self._parents: set[str] = set()
        # A robot sends many joints at a high rate, so they stay messages until one is looked up.
        self._moving: dict[str, list[Any]] = {}

    def add(self, link: Any, static: bool) -> None:
        parent, child = link.header.frame_id.lstrip("/"), link.child_frame_id.lstrip("/")
        if static or child not in self._moving or self.tree.parent(child) != parent:
            self.tree.add(TFMessage(transforms=[link]), static)
            self._moving.pop(child, None)
        if self.tree.parent(child) != parent:  # the tree refused it
            return
        self._parents.add(parent)
        if not static:
            samples = self._moving.setdefault(child, [])
            if samples and stamp_of(samples[-1]) - stamp_of(link) > REWIND:
                samples.clear()
            insort(samples, link, key=stamp_of)
            del samples[:-SAMPLES]

    def holds(self, frame: str) -> bool:
        return frame in self._parents or self.tree.parent(frame) is not None

    def newest(self, frame: str) -> int | None:
        """The latest stamp that all moving links above `frame` have reached, or None if none of them moves."""
        stamps = []
        while parent := self.tree.parent(frame):
            stamps += [stamp_of(sample) for sample in self._moving.get(frame, [])[-1:]]
            frame = parent
        return min(stamps, default=None)

    def root_from(self, frame: str, stamp: int) -> np.ndarray | None:
        """Where `frame` was in the root of its tree, or None if a link is not known for that time."""
        pose = np.eye(4)
        while parent := self.tree.parent(frame):
            step = (
                _interpolate(self._moving[frame], stamp) if frame in self._moving else self.tree.lookup(parent, frame)
            )
            if step is None:
                return None
            pose, frame = step @ pose, parent
        return pose


def _interpolate(samples: list[Any], stamp: int) -> np.ndarray | None:
    if not stamp_of(samples[0]) <= stamp <= stamp_of(samples[-1]):
        return None
    index = bisect_left(samples, stamp, key=stamp_of)
    if stamp_of(samples[index]) == stamp:
        return pose_of(samples[index])
    before, after = samples[index - 1 : index + 1]
    start, end = pose_of(before), pose_of(after)
    if start is None or end is None:
        return None
    fraction = (stamp - stamp_of(before)) / (stamp_of(after) - stamp_of(before))
    return start @ from_step(fraction * to_step(invert(start) @ end))
