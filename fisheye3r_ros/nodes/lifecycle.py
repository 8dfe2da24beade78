"""A lifecycle node whose work is a session, which `configure` makes and `cleanup` ends."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from lifecycle_msgs.srv import ChangeState
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn

from fisheye3r_ros.nodes.process import explain


class Managed(Protocol):
    def activate(self) -> None: ...
    def deactivate(self) -> None: ...
    def close(self) -> None: ...


AnySession = TypeVar("AnySession", bound=Managed)


class ManagedNode(LifecycleNode, Generic[AnySession]):
    """The topics and timers that a session creates on the node go when it does."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        self.session: AnySession | None = None
        self._permanent: set[Any] = set()
        (service,) = (service for service in self.services if service.srv_type is ChangeState)
        service.callback = partial(self._change_state, service.callback)

    def make_session(self) -> AnySession:
        raise NotImplementedError

    def start(self) -> AnySession:
        """Configure and activate, with no manager. A failure is raised, since nobody would try again."""
        session = self._open()
        self.trigger_configure()
        self.trigger_activate()
        return session

    def close(self) -> None:
        self._end()
        self.destroy_node()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            self._open()
        except Exception as error:  # rclpy would swallow it without a word
            self.get_logger().error(explain(self.get_logger(), error))
            self._destroy_entities()
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._open().activate()
        return super().on_activate(state)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._open().deactivate()
        return super().on_deactivate(state)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._end()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _open(self) -> AnySession:
        if self.session is None:
            self._permanent = set(self._entities())
            self.session = self.make_session()
        return self.session

    def _end(self) -> None:
        session, self.session = self.session, None
        if session:
            session.close()
            self._destroy_entities()

    def _entities(self) -> dict[Any, Any]:
        """Each with the method that destroys it. /clock is rclpy's, which subscribes whenever use_sim_time is set."""
        return {
            **dict.fromkeys(self.publishers, self.destroy_lifecycle_publisher),
            **dict.fromkeys((s for s in self.subscriptions if s.topic != "/clock"), self.destroy_subscription),
            **dict.fromkeys(self.timers, self.destroy_timer),
            **dict.fromkeys(self.guards, self.destroy_guard_condition),
        }

    def _destroy_entities(self) -> None:
        for entity, destroy in self._entities().items():
            if entity not in self._permanent:
                destroy(entity)

    def _change_state(self, change: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
        """rclpy raises on a transition that the present state lacks, and that would end the process."""
        try:
            return change(request, response)
        except RuntimeError:
            self.get_logger().warning(
                "The present state has no such transition. Under a lifecycle manager, set autostart to false."
            )
            return ChangeState.Response(success=False)
