"""The `fisheye3r` node: image topics in, TF and point clouds out."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rclpy
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from fisheye3r_ros.config import Config, ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.shots import Shot
from fisheye3r_ros.formats.topics import name_cameras
from fisheye3r_ros.jobs.saving import save_map
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.nodes.clouds import CloudOutput
from fisheye3r_ros.nodes.diagnostics import Diagnostics
from fisheye3r_ros.nodes.parameters import declare_settings, read_settings
from fisheye3r_ros.nodes.pipeline import Pipeline
from fisheye3r_ros.nodes.poses import PoseOutput
from fisheye3r_ros.nodes.process import run
from fisheye3r_ros.nodes.rig import Rig

if TYPE_CHECKING:
    from fisheye3r_ros.models.virtual_views import VirtualViews

# Seconds that DDS may take to find the robot's TF publishers. Before then, the map could get the wrong child.
DISCOVERY = 3.0


def configured_cameras(config: Config) -> dict[str, str]:
    if not config.input.image_topics:
        raise Fisheye3RError(
            "Set the parameter image_topics, as in: --ros-args -p image_topics:=/left/image_raw,/right/image_raw"
        )
    return name_cameras(config.input.image_topics)


def _load_model(config: ModelConfig) -> VirtualViews:
    from fisheye3r_ros.jobs.choose_model import load_predictor  # torch takes seconds, so parameters are checked first

    return load_predictor(config)


class ReconstructionNode(Node):
    """For a single-threaded executor. A node that is not `live` is fed at its own pace, on simulated time."""

    def __init__(
        self, choose_cameras: Callable[[Config], dict[str, str]] = configured_cameras, live: bool = True
    ) -> None:
        super().__init__(
            "fisheye3r",
            parameter_overrides=[] if live else [Parameter("use_sim_time", value=True)],
            automatically_declare_parameters_from_overrides=True,
        )
        declare_settings(self)
        self.config = read_settings(self, Config)
        self._live = live
        self.topics = choose_cameras(self.config)
        self.rig = Rig(self, self.topics, self.config, self._on_instants, self._on_rewind, live)
        self._listen_from = time.monotonic() + (DISCOVERY if live else 0)  # the model loads meanwhile
        self.poses, self.clouds = PoseOutput(self, self.config.node), CloudOutput(self)
        self._model, self._tokens_setting = _load_model(self.config.model), self.config.model.tokens
        self.pipeline = Pipeline(self, self.config.node, self._new_mapper(), self.poses, self.clouds)
        attachment = self.poses.attachment if self.config.node.publish_tf else None
        self.diagnostics = Diagnostics(self, self.rig, self._model, self.pipeline, attachment, live)

        self.create_service(Trigger, "~/reset", self._serve_reset)
        # In groups of their own, so that mapping goes on while these await the network's thread.
        for name, serve in (("~/save_map", self._serve_save), ("~/load_tokens", self._serve_load)):
            self.create_service(Trigger, name, serve, callback_group=MutuallyExclusiveCallbackGroup())
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may stand still
        self.create_timer(0.25, self._poll, clock=steady)
        self.create_timer(1 / self.config.node.tf_rate, self.poses.repeat_tf, clock=steady)
        self.create_timer(1.0, self.report, clock=steady)

    def report(self) -> None:
        self.poses.publish_path()
        self.diagnostics.publish()

    def drain(self) -> None:
        """No more frames are coming, so map those that wait for others."""
        instants = self.rig.synchronizer.flush()
        self._calibrate()
        self.pipeline.drain(instants)

    def reset(self) -> None:
        self.poses.restart()
        self.pipeline.restart(self._new_mapper())

    def save(self, warnings: Sequence[str] = ()) -> rclpy.Future:
        """Write the map into `output_dir`. The future's result is a Trigger response."""
        done = rclpy.Future()
        if self.pipeline.windows:
            self.pipeline.request(partial(self._write, self.pipeline.mapper, warnings), partial(self._answer, done))
        else:
            done.set_result(Trigger.Response(success=False, message="Nothing has been mapped, so nothing was saved."))
        return done

    def close(self) -> None:
        self.pipeline.close()
        self.destroy_node()

    def _new_mapper(self) -> Mapper:
        self._started = time.monotonic()
        self._saved: tuple[Path, Mapper] | None = None
        return Mapper(self._model, list(self.topics), self.config.mapping)

    def _poll(self) -> None:
        if time.monotonic() < self._listen_from:
            return
        for camera in self.rig.cameras:
            camera.refresh()
        if self._live and self.rig.silent:
            self.drain()
        self.pipeline.advance()

    def _calibrate(self) -> None:
        self.poses.attachment.frames = self.rig.frames()
        self.rig.calibrate(self.pipeline.mapper, self.poses.attachment.history.tree)

    def _on_instants(self, instants: list[list[Shot]]) -> None:
        self._calibrate()
        self.pipeline.offer(instants)

    def _on_rewind(self) -> None:
        self.get_logger().warning("The images' clock jumped back, so a new map begins.")
        self.reset()

    def _serve_reset(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self.rig.synchronizer.flush()
        self.reset()
        return Trigger.Response(success=True, message="A new map begins with the next image.")

    async def _serve_save(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        return await self.save()

    async def _serve_load(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        done = rclpy.Future()
        self.pipeline.request(self._swap_tokens, partial(self._answer, done))
        response = await done
        if not response.success:  # the parameter is how others learn which tokens are in use
            self.set_parameters([Parameter("tokens", value=self._tokens_setting)])
        return response

    def _swap_tokens(self) -> str:
        """Runs on the network's thread, so between two windows."""
        from fisheye3r_ros.models.loading import find_tokens

        model, wanted = self._model.model, read_settings(self, Config).model.tokens
        model.use_tokens(*find_tokens(wanted, model.network))
        self._tokens_setting = wanted
        return f"The next window uses the tokens '{model.tokens or 'none'}'."

    def _write(self, mapper: Mapper, warnings: Sequence[str]) -> str:
        """Runs on the network's thread."""
        wanted = read_settings(self, Config).node
        folder = Path(wanted.output_dir).expanduser().absolute()
        seconds = time.monotonic() - self._started
        overwrite = wanted.overwrite or self._saved == (folder, mapper)  # a map may replace its own earlier state
        report = save_map(mapper, self._model, folder, seconds=seconds, warnings=warnings, overwrite=overwrite)
        self._saved = (folder, mapper)
        return f"Saved {report['points']:,} points in {folder}."

    def _answer(self, done: rclpy.Future, outcome: Future[Any]) -> None:
        if error := outcome.exception():
            done.set_result(Trigger.Response(success=False, message=self.pipeline.explain(error)))
        else:
            self.get_logger().info(outcome.result())
            done.set_result(Trigger.Response(success=True, message=outcome.result()))


def spin() -> None:
    with closing(ReconstructionNode()) as node:
        rclpy.spin(node)


def main() -> int:
    return run(spin)


if __name__ == "__main__":
    sys.exit(main())
