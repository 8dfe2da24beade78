"""Gives new tokens to a running reconstruction node, through its parameter `tokens` and its ~/load_tokens."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from fisheye3r_ros.errors import Fisheye3RError

DISCOVERY = 10.0  # seconds
PATIENCE = 300.0  # for an answer, which waits for the window in hand


class Handover:
    """Made and closed on the executor's thread. Its other methods block, so they are for another one."""

    def __init__(self, node: Node, target: str, check_cancel: Callable[[], None]) -> None:
        self._node, self._target, self._check_cancel = node, target.rstrip("/"), check_cancel
        self._compared_with: str | None = None
        services = {"get_parameters": GetParameters, "set_parameters": SetParameters, "load_tokens": Trigger}
        try:
            self._clients = {name: node.create_client(x, f"{self._target}/{name}") for name, x in services.items()}
        except Exception:  # rclpy has several kinds for a bad name, with nothing else in common
            raise Fisheye3RError(f"hand_to must be a node's name, such as /fisheye3r, not '{target}'.") from None

    def tokens_in_use(self) -> str:
        """The other node's setting."""
        values = self._call("get_parameters", names=["tokens"]).values
        if not values:
            raise Fisheye3RError(f"{self._target} has no parameter 'tokens', so it is no reconstruction node.")
        self._compared_with = str(values[0].string_value)
        return self._compared_with

    def give(self, path: Path) -> str:
        """Why it could not be done, or nothing."""
        compared_with = self._compared_with
        try:
            if self.tokens_in_use() != compared_with:
                return f"they were not compared with those that {self._target} has now."
            self._call("set_parameters", parameters=[Parameter("tokens", value=str(path)).to_parameter_msg()])
            response = self._call("load_tokens")
        except Fisheye3RError as error:
            return str(error)
        return "" if response.success else str(response.message)

    def close(self) -> None:
        for client in self._clients.values():
            self._node.destroy_client(client)

    def _call(self, service: str, **request: Any) -> Any:
        client = self._clients[service]
        self._await(client.service_is_ready, DISCOVERY, service)
        future = client.call_async(client.srv_type.Request(**request))
        self._await(future.done, PATIENCE, service)
        return future.result()

    def _await(self, condition: Callable[[], bool], seconds: float, service: str) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            self._check_cancel()
            if time.monotonic() > deadline:
                raise Fisheye3RError(f"{self._target}/{service} does not answer. Is that node running?")
            time.sleep(0.05)
