"""A subscription that takes its type and QoS from the publishers, so that it cannot silently mismatch them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# Each static broadcaster latches one message, and all of them count.
TF_STATIC = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
TF = QoSProfile(depth=100)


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
        types: Mapping[str, type],
        callback: Callable[[Any], None],
        best_effort: bool = False,
    ) -> None:
        self._node, self._topics, self._types, self._callback = node, topics, types, callback
        self._best_effort = best_effort
        self._offer: _Offer | None = None
        self._subscription: Any = None
        self.problem = ""

    @property
    def topic(self) -> str:
        return self._offer.topic if self._offer else self._topics[0]

    def refresh(self) -> None:
        offer = self._best_offer()
        if offer is None or offer == self._offer:
            return
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        qos = QoSProfile(
            depth=5,
            # Large images are often lost best-effort, so take reliability wherever it is offered.
            reliability=ReliabilityPolicy.RELIABLE if offer.reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if offer.latched else DurabilityPolicy.VOLATILE,
        )
        self._subscription = self._node.create_subscription(self._types[offer.type], offer.topic, self._callback, qos)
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
