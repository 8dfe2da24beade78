"""The depth and pose topics of a bag, as labels for its cameras."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from fisheye3r_ros.config import DistillConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.bag import Bag
from fisheye3r_ros.formats.bag_recording import static_tree
from fisheye3r_ros.formats.images import decode_depth, is_depth
from fisheye3r_ros.formats.labels import Labels
from fisheye3r_ros.formats.messages import COMPRESSED_IMAGE, IMAGE, ODOMETRY, VIDEO_TYPES, frame_id_of, stamp_of
from fisheye3r_ros.formats.tf_tree import rigid_pose
from fisheye3r_ros.formats.topics import optical_frames

POSE_TYPES = (
    ODOMETRY,
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
)


def bag_labels(bag: Bag, cameras: Mapping[str, str], config: DistillConfig, use_arrival_time: bool) -> Labels:
    """`cameras` are their image topics."""
    firsts = {
        topic: first
        for topic in bag.topics_of(IMAGE, COMPRESSED_IMAGE, *VIDEO_TYPES)
        for _, first in bag.opening(topic, 1)
    }
    frames = optical_frames({camera: frame_id_of(firsts[topic]) for camera, topic in cameras.items()})
    depth_topics, pose_topic = _depth_topics(bag, firsts, frames, config), _pose_topic(bag, config.pose_topic)
    mounts = _mounts(bag, pose_topic, frames)

    def stamped(topic: str) -> Iterator[tuple[int, Any]]:
        for _, recorded, message in bag.messages([topic]):
            yield recorded if use_arrival_time else stamp_of(message), message

    def poses(camera: str) -> Iterator[tuple[int, np.ndarray]]:
        for stamp, message in stamped(pose_topic):
            if (pose := _pose_in(message)) is not None:
                yield stamp, pose @ mounts[camera]

    def depths(camera: str) -> Iterator[tuple[int, Any]]:
        for stamp, message in stamped(depth_topics[camera]) if camera in depth_topics else ():
            yield stamp, partial(decode_depth, message)

    return Labels(poses, depths, config.depth_is_range)


def _depth_topics(bag: Bag, firsts: dict[str, Any], frames: dict[str, str], config: DistillConfig) -> dict[str, str]:
    """Only depth in a camera's own frame is registered to its pixels, unless the user vouches for another."""
    found = {topic: first.header.frame_id.lstrip("/") for topic, first in firsts.items() if is_depth(first)}
    listed = ", ".join(f"{topic} (in '{frame}')" for topic, frame in found.items()) or "none"
    chosen = {camera: topic for camera in frames for topic, frame in found.items() if frame == frames[camera]}
    for entry in config.depth_topics:
        camera, _, topic = map(str.strip, entry.partition("="))
        if camera not in frames or topic not in firsts:
            raise Fisheye3RError(
                f"'{entry}' is not CAMERA=TOPIC for {bag.path}. Cameras: {', '.join(frames)}. Depth topics: {listed}."
            )
        chosen[camera] = topic
    if not chosen:
        raise Fisheye3RError(
            f"{bag.path} has no depth in a camera's own frame. Its depth topics: {listed}. "
            "Set depth_topics to CAMERA=TOPIC if one is registered to the image. Distilling by ssl needs none."
        )
    return chosen


def _pose_topic(bag: Bag, wanted: str) -> str:
    found = bag.topics_of(*POSE_TYPES)
    chosen = [topic for topic in found if not wanted or topic.strip("/") == wanted.strip("/")]
    if len(chosen) != 1:
        raise Fisheye3RError(
            f"Set pose_topic to the true poses of {bag.path}; distilling by ssl needs none. "
            f"Its pose and odometry topics: {', '.join(found) or 'none'}."
        )
    return chosen[0]


def _mounts(bag: Bag, pose_topic: str, frames: dict[str, str]) -> dict[str, np.ndarray]:
    """Each camera in the frame that the poses follow: the one that they name, or else the root of the static tree."""
    tree, (_, first) = static_tree(bag), next(bag.opening(pose_topic, 1))
    body = getattr(first, "child_frame_id", "").lstrip("/") or tree.root(next(iter(frames.values())))
    mounts = {}
    for camera, frame in frames.items():
        if (mount := tree.lookup(body, frame)) is None:
            raise Fisheye3RError(f"{pose_topic} follows '{body}', which /tf_static does not join to '{frame}'.")
        mounts[camera] = mount
    return mounts


def _pose_in(message: Any) -> np.ndarray | None:
    if hasattr(message, "transform"):
        return rigid_pose(message.transform.translation, message.transform.rotation)
    pose = getattr(message.pose, "pose", message.pose)
    return rigid_pose(pose.position, pose.orientation)
