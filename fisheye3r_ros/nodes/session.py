"""All that a configured node has: cameras, a model, a map, and the topics that they feed."""

from __future__ import annotations

import gc
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from fisheye3r_ros.config import Config, ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.shots import Shot
from fisheye3r_ros.jobs.exports import chosen_exports
from fisheye3r_ros.jobs.saving import load_map
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.mapping.tracker import KEYFRAME_INTERVAL
from fisheye3r_ros.models.clip_predictor import ClipPredictor
from fisheye3r_ros.models.prediction import Predictor
from fisheye3r_ros.nodes.attachment import Attachment
from fisheye3r_ros.nodes.diagnostics import Diagnostics
from fisheye3r_ros.nodes.keeper import Keeper
from fisheye3r_ros.nodes.map_topics import MapTopics
from fisheye3r_ros.nodes.odometry import OdometryInput
from fisheye3r_ros.nodes.pace import PERIOD
from fisheye3r_ros.nodes.parameters import read_settings
from fisheye3r_ros.nodes.pipeline import Pipeline
from fisheye3r_ros.nodes.poses import PoseOutput
from fisheye3r_ros.nodes.process import explain, keep_a_core_for_tracking
from fisheye3r_ros.nodes.rig import Rig
from fisheye3r_ros.nodes.subscription import TfSubscription


def _load_model(config: ModelConfig) -> Predictor:
    from fisheye3r_ros.jobs.choose_model import load_predictor  # torch takes seconds, so parameters are checked first
    from fisheye3r_ros.models.virtual_views import VirtualViews

    predictor = load_predictor(config)
    if isinstance(predictor, VirtualViews):
        predictor.model.compile(wait=False)
    return predictor


def _answered(success: bool, message: str) -> rclpy.Future:
    done = rclpy.Future()
    done.set_result(Trigger.Response(success=success, message=message))
    return done


class Session:
    """The methods behind the services return a future whose result is the Trigger response."""

    def __init__(
        self, node: LifecycleNode, config: Config, topics: dict[str, str], live: bool, listen_from: float
    ) -> None:
        self.config, self.topics = config, topics
        self._node, self._live, self._listen_from = node, live, listen_from
        self._active = False
        chosen_exports(config.node.export)
        self.rig = Rig(node, topics, config, self._on_instants, self._on_rewind, live)
        self._attachment = attachment = Attachment(config.node)
        self._tf = TfSubscription(node, self._on_tf)
        self.poses = PoseOutput(node, config.node, attachment)
        self.odometry = OdometryInput(node, config.input.odometry, attachment.history, self._on_odometry)
        if live:
            keep_a_core_for_tracking()
        self._model, self._tokens_setting = _load_model(config.model), config.model.tokens
        layers = self._model.layers if isinstance(self._model, ClipPredictor) else ()
        self.map_topics = MapTopics(node, config.node, list(topics), attachment, layers)
        window = config.mapping.window
        self.pipeline = Pipeline(node, self._new_mapper(), self.poses, self.map_topics, window, lossless=not live)
        self._keeper = Keeper(node, self._model)
        self._diagnostics = Diagnostics(node, config, self._model, self.rig, self.odometry, self.pipeline, self.poses)
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may stand still
        node.create_timer(0.25, self._poll, clock=steady)
        node.create_timer(1 / config.node.tf_rate, self.poses.repeat_tf, clock=steady)
        node.create_timer(1.0, self.report, clock=steady)
        gc.freeze()  # searching torch's objects for garbage would stop every thread for a tenth of a second

    def activate(self) -> None:
        self._active = True
        self.poses.resend()
        self.map_topics.outdate()

    def deactivate(self) -> None:
        self._active = False
        self.drain()
        self.rig.stop()

    def close(self) -> None:
        self._autosave(stopping=True)
        self.pipeline.close()
        gc.unfreeze()

    def report(self) -> None:
        self.poses.publish_path()
        self._diagnostics.publish(self._active)

    def drain(self) -> None:
        """No more frames are coming, so map those that wait for others or for odometry."""
        self._on_instants(self.rig.synchronizer.flush(), wait=False)
        self.pipeline.drain()

    def reset(self) -> rclpy.Future:
        try:
            self._begin_again()
        except Fisheye3RError as error:  # the loaded map has gone
            return _answered(False, str(error))
        self.rig.synchronizer.flush()
        return _answered(True, "A new map begins with the next image.")

    def save(self, warnings: Sequence[str] = ()) -> rclpy.Future:
        if not self.pipeline.run.has_map:
            return _answered(False, "Nothing has been mapped, so nothing was saved.")
        done = rclpy.Future()
        job = partial(self._keeper.save, self.pipeline.run, [*self.rig.settings.warnings, *warnings])
        self.pipeline.request(job, partial(self._answer, done))
        return done

    def load_tokens(self) -> rclpy.Future:
        def swapped(outcome: Future[str]) -> None:
            if outcome.exception():  # the parameter is how others learn which tokens are in use
                self._node.set_parameters([Parameter("tokens", value=self._tokens_setting)])
            self._answer(done, outcome)

        done = rclpy.Future()
        self.pipeline.request(self._swap_tokens, swapped)
        return done

    def _new_mapper(self) -> Mapper:
        interval = PERIOD if self._live else KEYFRAME_INTERVAL
        mapper = Mapper(self._model, list(self.topics), self.config.mapping, interval)
        if self.config.input.load_map:
            load_map(mapper, Path(self.config.input.load_map))
        for camera, mask in self.rig.settings.masks.items():
            mapper.calibrate(camera, mask=mask)
        return mapper

    def _begin_again(self) -> None:
        self.pipeline.restart(self._new_mapper())
        self.odometry.forget()
        self.poses.restart()

    def _poll(self) -> None:
        self._tf.refresh()
        if self._active and time.monotonic() >= self._listen_from:
            self.odometry.refresh()
            self.rig.refresh()
            if self._live and self.rig.silent:
                self.drain()
        self.pipeline.advance()

    def _on_tf(self, links: Sequence[Any], static: bool) -> None:
        self._attachment.hear(links, static)
        self.poses.renew_tf()
        self._release()

    def _on_odometry(self, link: Any) -> None:
        self.poses.relay(link)
        self._release()

    def _on_instants(self, instants: list[list[Shot]], wait: bool = True) -> None:
        self._attachment.frames = frames = self.rig.frames()
        mounts = self.rig.calibrate(self.pipeline.run.mapper, self._attachment.history.tree)
        self.odometry.hold(instants, frames, mounts)
        self._release(wait)

    def _release(self, wait: bool = True) -> None:
        if moments := self.odometry.release(wait):
            self.pipeline.offer(moments)

    def _on_rewind(self) -> None:
        self._node.get_logger().warning("The images' clock jumped back, so a new map begins.")
        self._autosave(stopping=False)
        self._begin_again()

    def _autosave(self, stopping: bool) -> None:
        if self.pipeline.run.has_map:
            job = partial(self._keeper.rescue, self.pipeline.run, stopping)
            self.pipeline.put_away(job, partial(self._answer, rclpy.Future()))

    def _swap_tokens(self) -> str:
        """Runs on the network's thread, so between two windows."""
        from fisheye3r_ros.models.loading import find_tokens
        from fisheye3r_ros.models.virtual_views import VirtualViews

        if not isinstance(self._model, VirtualViews):
            raise Fisheye3RError(f"{self._model.name} takes no calibration tokens.")
        model, wanted = self._model.model, read_settings(self._node, Config).model.tokens
        model.use_tokens(*find_tokens(wanted, model.network))
        self._tokens_setting = wanted
        return f"The next window uses the tokens '{model.tokens or 'none'}'."

    def _answer(self, done: rclpy.Future, outcome: Future[str]) -> None:
        logger, error = self._node.get_logger(), outcome.exception()
        if error:
            logger.error(message := explain(logger, error))
        else:
            logger.info(message := outcome.result())
        done.set_result(Trigger.Response(success=not error, message=message))
