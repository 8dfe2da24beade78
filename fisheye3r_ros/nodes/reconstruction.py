"""The `fisheye3r` node: image topics in, TF and point clouds out."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from contextlib import closing

import rclpy
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from fisheye3r_ros.config import Config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.topics import name_cameras
from fisheye3r_ros.nodes.lifecycle import ManagedNode
from fisheye3r_ros.nodes.parameters import check_changes, declare_settings, read_settings
from fisheye3r_ros.nodes.process import run
from fisheye3r_ros.nodes.session import Session

# Seconds that DDS may take to find the robot's TF publishers. Before then, the map could get the wrong child.
DISCOVERY = 3.0


def configured_cameras(config: Config) -> dict[str, str]:
    if not config.input.image_topics:
        raise Fisheye3RError(
            "Set the parameter image_topics, as in: --ros-args -p image_topics:=/left/image_raw,/right/image_raw"
        )
    return name_cameras(config.input.image_topics)


class ReconstructionNode(ManagedNode[Session]):
    """For a single-threaded executor. A node that is not `live` is fed at its own pace, on simulated time."""

    def __init__(
        self, choose_cameras: Callable[[Config], dict[str, str]] = configured_cameras, live: bool = True
    ) -> None:
        super().__init__(
            "fisheye3r",
            parameter_overrides=[] if live else [Parameter("use_sim_time", value=True)],
            automatically_declare_parameters_from_overrides=True,
        )
        self._choose_cameras, self._live = choose_cameras, live
        self._listen_from = time.monotonic() + (DISCOVERY if live else 0)  # the model loads meanwhile
        declare_settings(self)
        self.add_on_set_parameters_callback(lambda changes: check_changes(changes, configured=bool(self.session)))
        self._offer("reset", Session.reset)
        self._offer("save_map", Session.save)
        self._offer("load_tokens", Session.load_tokens)

    def make_session(self) -> Session:
        config = read_settings(self, Config)
        return Session(self, config, self._choose_cameras(config), self._live, self._listen_from)

    def _offer(self, name: str, action: Callable[[Session], rclpy.Future]) -> None:
        async def serve(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            if self.session is None:
                return Trigger.Response(success=False, message="The node is not configured.")
            return await action(self.session)

        # In a group of its own, so that mapping goes on while it awaits the network's thread.
        self.create_service(Trigger, f"~/{name}", serve, callback_group=MutuallyExclusiveCallbackGroup())


def spin() -> None:
    with closing(ReconstructionNode()) as node:
        if read_settings(node, Config).node.autostart:
            node.start()
        rclpy.spin(node)


def main() -> int:
    return run(spin)


if __name__ == "__main__":
    sys.exit(main())
