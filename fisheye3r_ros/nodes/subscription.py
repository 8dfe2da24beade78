"""Subscriptions that take their type and QoS from the publishers, so that they cannot silently mismatch them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks  # its own module has another name in each distribution
from rclpy.validate_topic_name import validate_topic_name

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.messages import TF_MESSAGE, VIDEO_TYPES

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# Each static broadcaster latches one message, and all of them count.
TF_STATIC = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
TF = QoSProfile(depth=100)
VIDEO_QUEUE = 300  # a lost packet spoils the frames up to the next keyframe


def resolve_topic(node: Node, topic: str) -> str:
    try:
        validate_topic_name(topic)
    except InvalidTopicNameException as error:
        raise Fisheye3RError(f"'{topic}' is not a topic. {str(error).splitlines()[0].rstrip(':')}.") from None
    return str(node.resolve_topic_name(topic))


def message_class(name: str) -> type:
    """Of a name such as sensor_msgs/msg/Image. The video types are in packages that a robot may lack."""
    package, _, kind = name.split("/")
    return getattr(import_module(f"{package}.msg"), kind)


class _Offer(NamedTuple):
    topic: str
    type: str
    reliable: bool
    latched: bool


class MatchedSubscription:
    """Listens to the first of `topics` on which one of `types` is published. Call `refresh` now and then."""

    def __init__(
        self,
        node: Node,
        topics: Sequence[str],
        types: Sequence[str],
        callback: Callable[[Any], None],
        best_effort: bool = False,
        depth: int = 5,
    ) -> None:
        self._node, self._topics, self._types, self._callback = node, topics, types, callback
        self._best_effort, self._depth = best_effort, depth
        self._offer: _Offer | None = None
        self._subscription: Any = None
        self.problem = ""

    @property
    def topic(self) -> str:
        return self._offer.topic if self._offer else self._topics[0]

    def expect(self) -> None:
        """Subscribe before any publisher is found, so as not to miss its first messages."""
        self._subscribe(_Offer(self._topics[0], self._types[0], reliable=True, latched=False))

    def refresh(self) -> None:
        offer = self._best_offer()
        if offer is None or (offer == self._offer and self._subscription):
            return
        try:
            self._subscribe(offer)
        except ImportError:
            self.problem = f"{offer.topic} is a {offer.type}. Install the ROS package {offer.type.split('/')[0]}."

    def stop(self) -> None:
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def _subscribe(self, offer: _Offer) -> None:
        self.stop()
        qos = QoSProfile(
            depth=VIDEO_QUEUE if offer.type in VIDEO_TYPES else self._depth,
            # Large images are often lost best-effort, so take reliability wherever it is offered.
            reliability=ReliabilityPolicy.RELIABLE if offer.reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if offer.latched else DurabilityPolicy.VOLATILE,
        )
        self._subscription = _subscribe(self._node, offer.type, offer.topic, self._callback, qos)
        self._offer = offer

    def _best_offer(self) -> _Offer | None:
        self.problem = f"Nothing publishes {self._topics[0]}."
        for topic in self._topics:
            publishers = self._node.get_publishers_info_by_topic(topic)
            if usable := [publisher for publisher in publishers if publisher.topic_type in self._types]:
                self.problem = ""
                reliable = all(p.qos_profile.reliability == ReliabilityPolicy.RELIABLE for p in usable)
                latched = all(p.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for p in usable)
                return _Offer(topic, usable[0].topic_type, reliable and not self._best_effort, latched)
            if publishers:
                self.problem = f"{topic} is a {publishers[0].topic_type}, not a {' or '.join(self._types)}."
        return None


class TfSubscription:
    """Gives `callback` the links of each message, and whether they are static."""

    def __init__(self, node: Node, callback: Callable[[Sequence[Any], bool], None]) -> None:
        subscribe_static_tf(node, lambda tf: callback(tf.transforms, True))
        topic = node.resolve_topic_name("/tf")
        moving = MatchedSubscription(node, [topic], [TF_MESSAGE], lambda tf: callback(tf.transforms, False), depth=100)
        moving.expect()
        self.refresh = moving.refresh


def subscribe_static_tf(node: Node, callback: Callable[[Any], None]) -> None:
    """A bag player or a bridge may not latch /tf_static, and only a volatile subscription hears it then."""
    for qos in (TF_STATIC, TF):
        _subscribe(node, TF_MESSAGE, "/tf_static", callback, qos)


def _subscribe(node: Node, kind: str, topic: str, callback: Callable[[Any], None], qos: QoSProfile) -> Any:
    # rclpy would warn that a publisher of another QoS will never be heard, which is not so here.
    quiet = SubscriptionEventCallbacks(use_default_callbacks=False)
    return node.create_subscription(message_class(kind), topic, callback, qos, event_callbacks=quiet)
