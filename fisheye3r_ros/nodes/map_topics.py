"""The topics that show the map. All are costly, so each is computed only while it has a subscriber."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nav_msgs.msg import OccupancyGrid
from rclpy.lifecycle import LifecycleNode
from rclpy.publisher import PublisherEventCallbacks
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import Header
from visualization_msgs.msg import MarkerArray

from fisheye3r_ros.config import NodeConfig
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.mapping.results import Extension
from fisheye3r_ros.nodes.attachment import Attachment
from fisheye3r_ros.nodes.frustums import frustum_markers
from fisheye3r_ros.nodes.messages import camera_info_message, cloud_message, grid_message, header, image_message
from fisheye3r_ros.nodes.rectified import rectify
from fisheye3r_ros.nodes.subscription import LATCHED

Post = list[tuple[Any, Any]]  # messages, each after its publisher
# A topic of the whole map waits this many times what it cost, so that a large map leaves time for mapping.
# No longer: the cost is mostly that of the keyframes since, and would grow from one message to the next.
REST = 2


@dataclass(frozen=True)
class _Labels:
    """What the executor's thread knows and the messages need."""

    map_frame: str
    stamp: int
    frames: dict[str, str]  # of the cameras, under the map

    @property
    def map(self) -> Header:
        return header(self.map_frame, self.stamp)


@dataclass
class _Feed:
    publishers: Sequence[Any]
    compose: Callable[[Mapper, _Labels], Post]
    period: float = 0.0
    due: float = 0.0
    current: set[Any] = field(default_factory=set)  # the publishers that have latched the present state

    @property
    def owed(self) -> set[Any]:
        """One that had no subscriber is left behind, and catches up when it gets one."""
        return {p for p in self.publishers if p not in self.current and p.get_subscription_count()}


class MapTopics:
    """All are reliable, since a large best-effort message hardly ever arrives whole."""

    def __init__(
        self,
        node: LifecycleNode,
        config: NodeConfig,
        cameras: Sequence[str],
        attachment: Attachment,
        layers: Sequence[str],
    ) -> None:
        def latched(kind: type, topic: str, **options: Any) -> Any:
            # This QoS suits every subscriber, and rclpy would poll each publisher for mismatches at every callback.
            quiet = PublisherEventCallbacks(use_default_callbacks=False)
            return node.create_lifecycle_publisher(kind, f"~/{topic}", LATCHED, event_callbacks=quiet, **options)

        self._config, self._attachment = config, attachment
        self.stamp = 0  # of the newest window
        overridable = {"qos_overriding_options": QoSOverridingOptions.with_default_policies()}
        self.points = node.create_lifecycle_publisher(PointCloud2, "~/points", 2, **overridable)
        self.map = latched(PointCloud2, "map", **overridable)
        self._grid = latched(OccupancyGrid, "grid")
        self._markers = latched(MarkerArray, "cameras")
        self._lenses = {name: latched(CameraInfo, f"{name}/camera_info") for name in cameras}
        kinds = {"camera_info": CameraInfo, "image_rect": Image, "image_rect_color": Image}
        self._depth = {name: [latched(k, f"{name}/depth/{topic}") for topic, k in kinds.items()] for name in cameras}
        self._layers = {(name, layer): latched(Image, f"{name}/{layer}") for name in cameras for layer in layers}
        self._feeds = [
            _Feed([publisher for group in self._depth.values() for publisher in group], self._compose_depth),
            _Feed(list(self._layers.values()), self._compose_layers),
            _Feed([*self._lenses.values(), self._markers], self._compose_lenses, period=1.0),
            _Feed([self.map], self._compose_map, config.map_period),
            _Feed([self._grid], self._compose_grid, config.map_period),
        ]

    @property
    def owed(self) -> bool:
        """Whether a subscriber has yet to get the present state."""
        return any(feed.owed for feed in self._feeds)

    def restart(self) -> None:
        if self.stamp:  # what is latched must not outlive the map that it shows
            self.map.publish(cloud_message(Cloud(), self._labels().map))
        self.stamp = 0
        self.outdate()

    def outdate(self) -> None:
        for feed in self._feeds:
            feed.current.clear()

    def extend(self, extension: Extension) -> None:
        self.stamp = extension.stamp
        self.outdate()
        if self.points.get_subscription_count():
            self.points.publish(cloud_message(extension.cloud.thinned(self._config.map_points), self._labels().map))

    def next_job(self, mapper: Mapper) -> Callable[[], Post] | None:
        """Work for the network's thread, if any is due. Its result is for `publish`."""
        for feed in self._feeds:
            if time.monotonic() >= feed.due and (owed := feed.owed):
                feed.current |= owed
                return partial(_compose, feed, mapper, self._labels())
        return None

    def publish(self, post: Post) -> None:
        for publisher, message in post:
            publisher.publish(message)

    def _labels(self) -> _Labels:
        attachment = self._attachment
        frames = {camera: attachment.optical_frame(camera) for camera in attachment.frames}
        return _Labels(attachment.map_frame, self.stamp, frames)

    def _compose_map(self, mapper: Mapper, labels: _Labels) -> Post:
        cloud = mapper.cloud(self._config.map_points)
        return [(self.map, cloud_message(cloud, labels.map))] if len(cloud) else []

    def _compose_grid(self, mapper: Mapper, labels: _Labels) -> Post:
        grid = mapper.grid()
        return [(self._grid, grid_message(grid, labels.map))] if grid else []

    def _compose_lenses(self, mapper: Mapper, labels: _Labels) -> Post:
        cameras = mapper.summary()
        lenses = {name: camera.lens for name, camera in cameras.items() if camera.lens and name in labels.frames}
        post = [
            (
                self._lenses[name],
                camera_info_message(lens, header(labels.frames[name], labels.stamp)),
            )
            for name, lens in lenses.items()
        ]
        if lenses and self._markers.get_subscription_count():
            post.append((self._markers, frustum_markers(list(cameras), lenses, labels.frames)))
        return post

    def _compose_layers(self, mapper: Mapper, labels: _Labels) -> Post:
        return [
            (publisher, image_message(picture(), header(labels.frames[camera], stamp)))
            for camera, (stamp, layers) in mapper.newest_layers().items()
            for name, picture in layers.items()
            if camera in labels.frames and (publisher := self._layers[camera, name]).get_subscription_count()
        ]

    def _compose_depth(self, mapper: Mapper, labels: _Labels) -> Post:
        post: Post = []
        cameras = mapper.summary()
        for depth in mapper.newest_depth():
            lens, publishers = cameras[depth.camera].lens, self._depth[depth.camera]
            if lens and depth.camera in labels.frames and any(p.get_subscription_count() for p in publishers):
                head, view = header(labels.frames[depth.camera], depth.stamp), rectify(depth, lens)
                messages = [camera_info_message(view.lens, head), image_message(view.depth, head)]
                messages += [] if view.image is None else [image_message(view.image, head)]
                post += zip(publishers, messages, strict=False)
        return post


def _compose(feed: _Feed, mapper: Mapper, labels: _Labels) -> Post:
    started = time.monotonic()
    post = feed.compose(mapper, labels)
    if feed.period and post:
        feed.due = started + max(feed.period, (1 + REST) * (time.monotonic() - started))
    return post
