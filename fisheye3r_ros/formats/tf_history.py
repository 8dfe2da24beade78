"""A robot's TF tree, with the recent past of its moving links."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from types import SimpleNamespace
from typing import Any

import numpy as np

from fisheye3r_ros.formats.messages import stamp_of
from fisheye3r_ros.formats.tf_tree import TransformTree, pose_of
from fisheye3r_ros.geometry.transforms import from_step, invert, to_step

SAMPLES = 2000  # per link: ten seconds at 200 Hz
_RESTART = 10**9  # a link whose stamp steps back further has a new clock

Sample = tuple[int, Any]  # a stamp and a TransformStamped


def pose_between(before: tuple[int, np.ndarray], after: tuple[int, np.ndarray], stamp: int) -> np.ndarray:
    (earlier, start), (later, end) = before, after
    return start @ from_step((stamp - earlier) / (later - earlier) * to_step(invert(start) @ end))


class TfHistory:
    """Nothing is known of a link between two samples that are over `longest_gap` nanoseconds apart."""

    def __init__(self, longest_gap: float = math.inf) -> None:
        self.tree = TransformTree()  # its moving links stay as they were first heard
        self._longest_gap = longest_gap
        self._parents: set[str] = set()
        # A robot sends many joints at a high rate, so they stay messages until one is looked up.
        self._moving: dict[str, list[Sample]] = {}

    def add(self, link: Any, static: bool, stamp: int | None = None) -> None:
        """`stamp` overrules that of the link."""
        parent, child = link.header.frame_id.lstrip("/"), link.child_frame_id.lstrip("/")
        if static or child not in self._moving or self.tree.parent(child) != parent:
            self.tree.add(SimpleNamespace(transforms=[link]), static)
            self._moving.pop(child, None)
        if self.tree.parent(child) != parent:  # the tree refused it
            return
        self._parents.add(parent)
        if not static:
            stamp = stamp_of(link) if stamp is None else stamp
            samples = self._moving.setdefault(child, [])
            if samples and samples[-1][0] - stamp > _RESTART:
                samples.clear()
            insort(samples, (stamp, link), key=lambda sample: sample[0])
            del samples[:-SAMPLES]

    def holds(self, frame: str) -> bool:
        return frame in self._parents or self.tree.parent(frame) is not None

    def newest(self, frame: str, top: str | None = None) -> int | None:
        """The latest stamp that all moving links above `frame` have reached, or None if none of them moves."""
        stamps = [self._moving[child][-1][0] for child in self._below(top, frame) if child in self._moving]
        return min(stamps, default=None)

    def root_from(self, frame: str, stamp: int, top: str | None = None) -> np.ndarray | None:
        """Where `frame` was in the root of its tree, or in `top`. None if a link is not known for that time."""
        pose = np.eye(4)
        for child in self._below(top, frame):
            if child in self._moving:
                step = self._interpolate(self._moving[child], stamp)
            else:
                step = self.tree.lookup(self.tree.parent(child) or child, child)
            if step is None:
                return None
            pose = step @ pose
        return pose

    def lookup(self, target: str, source: str, stamp: int) -> np.ndarray | None:
        """target_from_source at that time, if it is known."""
        if (common := self.tree.common_ancestor(target, source)) is None:
            return None
        there, here = self.root_from(target, stamp, common), self.root_from(source, stamp, common)
        return None if there is None or here is None else invert(there) @ here

    def _below(self, top: str | None, frame: str) -> list[str]:
        chain = self.tree.ancestry(frame)
        return chain[: chain.index(top) if top in chain else -1]

    def _interpolate(self, samples: list[Sample], stamp: int) -> np.ndarray | None:
        if not samples[0][0] <= stamp <= samples[-1][0]:
            return None
        index = bisect_left(samples, stamp, key=lambda sample: sample[0])
        if samples[index][0] == stamp:
            return pose_of(samples[index][1])
        (earlier, before), (later, after) = samples[index - 1 : index + 1]
        start, end = pose_of(before), pose_of(after)
        if start is None or end is None or later - earlier > self._longest_gap:
            return None
        return pose_between((earlier, start), (later, end), stamp)
