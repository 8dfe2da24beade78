"""The pose topics: /tf, ~/odometry and ~/path."""

from __future__ import annotations

from bisect import insort
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped, Twist
from nav_msgs.msg import Odometry, Path
from rclpy.lifecycle import LifecycleNode
from tf2_msgs.msg import TFMessage

from fisheye3r_ros.config import NodeConfig
from fisheye3r_ros.formats.messages import stamp_of
from fisheye3r_ros.geometry.transforms import invert, to_step
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.mapping.results import Placement
from fisheye3r_ros.nodes.attachment import Attachment
from fisheye3r_ros.nodes.messages import header, pose_message, vector_message
from fisheye3r_ros.nodes.subscription import LATCHED, TF

PATH_POSES = 1000  # a longer path is sampled more sparsely


class PoseOutput:
    def __init__(self, node: LifecycleNode, config: NodeConfig, attachment: Attachment) -> None:
        self.attachment, self._config, self._clock = attachment, config, node.get_clock()
        self._tf = node.create_lifecycle_publisher(TFMessage, "/tf", TF) if config.publish_tf else None
        self._odometry = node.create_lifecycle_publisher(Odometry, "~/odometry", 100)
        self._path = node.create_lifecycle_publisher(Path, "~/path", LATCHED)
        self._segment = 0
        self._trail: list[PoseStamped] = []
        self._trail_changed = False
        self._spacing = 0  # nanoseconds between the trail's poses
        self._latest: tuple[int, np.ndarray] | None = None  # the body's stamp and pose
        self._twist, self._jumped = Twist(), False
        self.body = ""  # the frame that ~/odometry and ~/path follow

    @property
    def map_frame(self) -> str:
        return self.attachment.map_frame

    @property
    def tf_is_heard(self) -> bool:
        return self._tf is None or self._tf.get_subscription_count() > 1  # we are one

    def restart(self) -> None:
        self.attachment.restart()
        self._forget_trail()

    def resend(self) -> None:
        self._trail_changed = bool(self._trail)

    def publish(self, placements: Sequence[Placement], mapper: Mapper) -> None:
        placements = [placement for placement in placements if np.isfinite(placement.map_from_camera).all()]
        if not placements:
            return
        poses = self._body_poses(placements, mapper)
        if self._tf:
            self._send(self.attachment.place(placements))
        for stamp in sorted(poses):
            self._follow(stamp, poses[stamp])

    def move_path(self, keyframes: Sequence[Placement], mapper: Mapper) -> None:
        """The map has moved, so the path becomes that of its keyframes."""
        poses = sorted(self._body_poses(keyframes, mapper).items())
        self._trail, self._spacing, self._jumped = [], 0, True
        for stamp, pose in poses[:: -(len(poses) // PATH_POSES + 1)][::-1]:
            self._extend_trail(PoseStamped(header=header(self.map_frame, stamp), pose=pose_message(pose)))

    def relay(self, odometry: Any) -> None:
        if self._tf:
            self._send(self.attachment.relay(odometry))

    def repeat_tf(self) -> None:
        if self._tf:
            self._send(self.attachment.place([]) + self.attachment.repeat(self._clock.now().nanoseconds))

    def renew_tf(self) -> None:
        """For when odometry has come: simulated time may run faster than the timer that calls `repeat_tf`."""
        if self._tf:
            self._send(self.attachment.repeat(0, only_expiring=True))

    def publish_path(self) -> None:
        if self._trail_changed and self._path.get_subscription_count():
            self._trail_changed = False
            self._path.publish(
                Path(header=header(self.map_frame, self._latest[0] if self._latest else 0), poses=self._trail)
            )

    def _body_poses(self, placements: Sequence[Placement], mapper: Mapper) -> dict[int, np.ndarray]:
        """map_from_body by stamp. Another body or origin begins another path."""
        self.attachment.metric = mapper.metric
        body, mounts = self._choose_body()
        if (mapper.segment, body) != (self._segment, self.body):
            self._segment, self.body = mapper.segment, body
            self._forget_trail()
        return {p.stamp: p.map_from_camera @ invert(mounts[p.camera]) for p in placements if p.camera in mounts}

    def _send(self, links: list[Any]) -> None:
        if links and self._tf:
            self._tf.publish(TFMessage(transforms=links))

    def _forget_trail(self) -> None:
        self._trail_changed |= bool(self._trail)
        self._trail, self._spacing, self._latest = [], 0, None

    def _choose_body(self) -> tuple[str, Mapping[str, np.ndarray]]:
        """The frame that odometry follows, and body_from_camera for the cameras that are fixed to it."""
        frames, tree, wanted = self.attachment.frames, self.attachment.history.tree, self._config.base_frame
        base, mounts = tree.mounts(frames)
        if base is None or not self.attachment.metric:
            first = next(iter(frames))
            return frames[first] if self.attachment.metric else self.attachment.child(first), {first: np.eye(4)}
        if tree.root(wanted, static_only=True) == base and (wanted_from_base := tree.lookup(wanted, base)) is not None:
            return wanted, {camera: wanted_from_base @ mount for camera, mount in mounts.items()}
        return base, mounts

    def _extend_trail(self, pose: PoseStamped) -> None:
        trail = self._trail
        insort(trail, pose, key=stamp_of)
        if len(trail) > 2 and stamp_of(trail[-2]) - stamp_of(trail[-3]) < self._spacing:
            del trail[-2]
        if len(trail) > PATH_POSES:
            del trail[1:-1:2]
            self._spacing = (stamp_of(trail[-1]) - stamp_of(trail[0])) // len(trail)
        self._trail_changed = True

    def _follow(self, stamp: int, map_from_body: np.ndarray) -> None:
        pose = PoseStamped(header=header(self.map_frame, stamp), pose=pose_message(map_from_body))
        self._extend_trail(pose)
        if self._latest and stamp <= self._latest[0]:  # placed late; filters want rising stamps
            return
        if self._latest is None:
            self._twist = Twist()
        elif not self._jumped:  # a move of the map is no motion, so the last velocity stands
            earlier, map_from_earlier = self._latest
            velocity = -to_step(invert(map_from_body) @ map_from_earlier) / ((stamp - earlier) / 1e9)
            self._twist = Twist(linear=vector_message(velocity[:3]), angular=vector_message(velocity[3:]))
        odometry = Odometry(header=pose.header, child_frame_id=self.body)
        odometry.pose.pose, odometry.twist.twist = pose.pose, self._twist
        self._odometry.publish(odometry)
        self._latest, self._jumped = (stamp, map_from_body), False
