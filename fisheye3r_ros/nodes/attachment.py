"""Which transforms to publish, so that the map joins the robot's TF tree and no frame gets a second parent."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fisheye3r_ros.config import NodeConfig
from fisheye3r_ros.formats.messages import stamp_of
from fisheye3r_ros.formats.tf_history import TfHistory
from fisheye3r_ros.formats.tf_tree import pose_of
from fisheye3r_ros.geometry.transforms import invert
from fisheye3r_ros.mapping.results import Placement
from fisheye3r_ros.nodes.messages import transform_message

TF_CACHE = 10 * 10**9  # what a tf2 buffer keeps by default


class _Correction(NamedTuple):
    """The latest pose in the map of a root, such as `odom`, under which a camera moves."""

    camera: str
    stamp: int
    map_from_root: np.ndarray


class Attachment:
    """Hears the robot's TF, and turns placements into TransformStamped messages."""

    def __init__(self, config: NodeConfig) -> None:
        self.history = TfHistory()
        self.frames: Mapping[str, str] = {}  # each camera's optical frame
        self.metric = False
        self._config = config
        self._rivals: dict[str, bool] = {}  # frames that another node puts under the map frame, and if statically
        self._sent: OrderedDict[tuple[str, int], Any] = OrderedDict()  # our recent transforms, by child and stamp
        self._sent_for_last_map: Mapping[tuple[str, int], Any] = {}
        self._unresolved: deque[Placement] = deque(maxlen=150)
        self._corrections: dict[str, _Correction] = {}
        self._valid_until: dict[str, int] = {}
        self._relayed: deque[tuple[str, int]] = deque(maxlen=1000)  # by child and stamp, until their echo
        self._given: set[str] = set()  # the frames that other nodes give a parent

    def hear(self, links: Iterable[Any], static: bool) -> None:
        for link in links:
            if link.header.frame_id.lstrip("/") != self._config.map_frame:
                self.history.add(link, static)
                if self._relayed and (key := (link.child_frame_id, stamp_of(link))) in self._relayed:
                    self._relayed.remove(key)
                else:
                    self._given.add(link.child_frame_id.lstrip("/"))
            elif static or not self._is_ours(link):
                self._rivals[link.child_frame_id.lstrip("/")] = static

    def restart(self) -> None:
        """Forget the map. A rival that still runs is heard again at once."""
        self._rivals = {frame: static for frame, static in self._rivals.items() if static}
        if self._sent:
            self._sent_for_last_map, self._sent = self._sent, OrderedDict()
        self._unresolved.clear()
        self._corrections.clear()
        self._valid_until.clear()

    @property
    def contested(self) -> str | None:
        """The root of a camera's tree, if another node already relates it to the map frame."""
        tree = self.history.tree
        roots = [tree.root(frame) for frame in self.frames.values()]
        return next((root for root in roots if root in self._rivals or root == tree.root(self._config.map_frame)), None)

    @property
    def map_frame(self) -> str:
        """Our map has its own origin, so it must not go by the name of another node's."""
        name = self._config.map_frame
        return f"fisheye3r_{name}" if self._config.publish_tf and self.contested else name

    def child(self, camera: str) -> str:
        """The frame that is placed in the map for this camera."""
        frame = self.frames[camera]
        return f"{camera}_unscaled" if self.history.holds(frame) and not self.metric else self.history.tree.root(frame)

    def optical_frame(self, camera: str) -> str:
        """The frame that a viewer can look up in the map for this camera."""
        return self.child(camera) if self._stands_in(camera) else self.frames[camera]

    def problem(self) -> str:
        """Why not every camera's own frame can be looked up in the map, if that is so."""
        name, odom = self._config.map_frame, self._config.odom_frame
        if root := self.contested:
            return (
                f"Another node already publishes {name} to {root}, so we publish no TF, and our output is in the "
                f"frame {self.map_frame}. Stop that node, or set map_frame to another name."
            )
        if stand_ins := [self.child(camera) for camera in self.frames if self._stands_in(camera)]:
            return (
                f"The map is not metric, so it is not attached to the robot's TF tree: look up {', '.join(stand_ins)} "
                "instead. Static TF between two cameras, odometry or camera_height makes it metric."
            )
        if strays := [frame for camera, frame in self.frames.items() if not self._may_attach(camera)]:
            return f"No TF is published for {', '.join(strays)} until odom_frame '{odom}' is the root of the tree."
        if self._unresolved and self._unresolved[-1].stamp - self._unresolved[0].stamp > 10**9:
            frame = self.frames[self._unresolved[0].camera]
            root = self.history.tree.root(frame)
            return f"TF has no {root} to {frame} at the images' stamps. Check that both use the same clock."
        return ""

    def place(self, placements: Iterable[Placement]) -> list[Any]:
        """Links at the images' stamps, also for earlier placements whose odometry has only now arrived."""
        candidates = [*self._unresolved, *placements]
        self._unresolved.clear()
        if self.contested:
            return []
        return [link for p in candidates if self._may_attach(p.camera) and (link := self._link(p))]

    def repeat(self, now: int, only_expiring: bool = False) -> list[Any]:
        """The latest corrections again, dated ahead so that the robot's present pose can be looked up."""
        links, tolerance = [], round(self._config.transform_tolerance * 1e9)
        for root, correction in () if self.contested else self._corrections.items():
            newest = self.history.newest(self.frames[correction.camera])
            if newest is None or root != self.child(correction.camera):
                continue
            if only_expiring and newest + tolerance // 2 <= self._valid_until.get(root, 0):
                continue
            # A bag played without use_sim_time is far from our clock, and a stamp of ours would flush tf2's buffers.
            present = max(now, newest) if abs(now - newest) < TF_CACHE else newest
            # tf2 keeps the first transform for a stamp. The odd nanosecond leaves round stamps free for coming images.
            stamp = self._valid_until[root] = present + tolerance + 1
            if link := self._once(root, stamp, correction.map_from_root):
                links.append(link)
        return links

    def relay(self, odometry: Any) -> list[Any]:
        """An Odometry topic's link, if no other node puts it on TF: `map` to `odom` would lead nowhere without it."""
        tree, odom, child = self.history.tree, odometry.header.frame_id.lstrip("/"), odometry.child_frame_id.lstrip("/")
        base, odom_from_child = tree.root(child, static_only=True), pose_of(odometry)
        holds_cameras = any(tree.root(frame, static_only=True) == base for frame in self.frames.values())
        if not holds_cameras or base in self._given or base in self._rivals or odom in ("", self._config.map_frame):
            return []
        if odom_from_child is None or (child_from_base := tree.lookup(child, base)) is None:
            return []
        self._relayed.append((base, stamp_of(odometry)))
        return [transform_message(odom, base, stamp_of(odometry), odom_from_child @ child_from_base)]

    def _stands_in(self, camera: str) -> bool:
        return self.child(camera) != self.history.tree.root(self.frames[camera])

    def _may_attach(self, camera: str) -> bool:
        return self._config.odom_frame in ("", self.child(camera)) or self._stands_in(camera)

    def _link(self, placement: Placement) -> Any | None:
        camera, stamp, child = placement.camera, placement.stamp, self.child(placement.camera)
        if self._stands_in(camera):
            return self._once(child, stamp, placement.map_from_camera)
        latest = self._corrections.get(child)
        is_latest = latest is None or stamp > latest.stamp
        root_from_camera = self.history.root_from(self.frames[camera], stamp)
        if root_from_camera is None:
            if is_latest:
                self._unresolved.append(placement)
            return None
        map_from_root = placement.map_from_camera @ invert(root_from_camera)
        if is_latest:
            self._corrections[child] = _Correction(camera, stamp, map_from_root)
        return self._once(child, stamp, map_from_root)

    def _once(self, child: str, stamp: int, map_from_child: np.ndarray) -> Any | None:
        """A link, unless that frame has one for that time already: tf2 complains of repeats."""
        if (child, stamp) in self._sent:
            return None
        link = transform_message(self._config.map_frame, child, stamp, map_from_child)
        self._sent[child, stamp] = link.transform
        if len(self._sent) > 10_000:
            self._sent.popitem(last=False)
        return link

    def _is_ours(self, link: Any) -> bool:
        """We hear our own /tf, and Humble does not say who sent a message."""
        key = (link.child_frame_id, stamp_of(link))
        return link.transform in (self._sent.get(key), self._sent_for_last_map.get(key))
