"""The `fisheye3r_distill` node: recordings in, calibration tokens out, and over to a running reconstruction node."""

from __future__ import annotations

import sys
import threading
import traceback
from concurrent.futures import Future
from contextlib import closing
from functools import partial

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from std_srvs.srv import Trigger

from fisheye3r_ros.config import Distillation, DistillConfig, NodeConfig, settings
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.jobs.distill.outcome import Progress
from fisheye3r_ros.jobs.distill.workplace import opened
from fisheye3r_ros.nodes.diagnostics import ERROR, OK, WARN, status
from fisheye3r_ros.nodes.handover import Handover
from fisheye3r_ros.nodes.messages import header
from fisheye3r_ros.nodes.parameters import declare_settings, read_settings
from fisheye3r_ros.nodes.process import log, run
from fisheye3r_ros.nodes.worker import Worker

Verdict = tuple[str, bytes, str]  # a state, a level and a message
OWN_SETTINGS = [
    name for name in settings(Distillation) if hasattr(DistillConfig, name) or not hasattr(NodeConfig, name)
]


class _CancelledError(Exception):
    pass


class DistillNode(Node):
    """Its parameters are read anew at each start, so one node can serve many runs."""

    def __init__(self) -> None:
        super().__init__("fisheye3r_distill", automatically_declare_parameters_from_overrides=True)
        declare_settings(self, Distillation, OWN_SETTINGS)
        config = read_settings(self, Distillation)
        self._worker, self._cancel = Worker(self, "distill"), threading.Event()
        self._verdict: Verdict = ("idle", OK, "Waiting for ~/start.")
        self._progress = Progress("Starting", 0)  # replaced whole, by the worker
        self._publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.create_service(Trigger, "~/start", self._serve_start)
        self.create_service(Trigger, "~/cancel", self._serve_cancel)
        self.create_timer(1.0, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME))
        if config.distill.autostart and config.distill.inputs:
            self._start(config)

    def close(self) -> None:
        self._cancel.set()
        self._worker.close()
        self.destroy_node()

    def _start(self, config: Distillation) -> None:
        handover = Handover(self, config.distill.hand_to, self._check_cancel) if config.distill.hand_to else None
        self._cancel.clear()
        self._verdict, self._progress = ("running", OK, ""), Progress("Starting", 0)
        self._worker.start(partial(self._distill, config, handover), partial(self._ended, handover))

    def _serve_start(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        if self._worker.busy:
            return Trigger.Response(success=False, message="A run is under way. Cancel it first, or let it end.")
        try:
            config = read_settings(self, Distillation)
            with opened(config):  # so that the caller hears of a wrong path
                self._start(config)
        except (Fisheye3RError, OSError) as error:
            return Trigger.Response(success=False, message=str(error))
        return Trigger.Response(success=True, message="Started. /diagnostics has the progress.")

    def _serve_cancel(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        if not self._worker.busy:
            return Trigger.Response(success=False, message="No run is under way.")
        self._cancel.set()
        return Trigger.Response(success=True, message="Stopping after the step in hand.")

    def _distill(self, config: Distillation, handover: Handover | None) -> Verdict:
        """Runs on the worker's thread."""
        with opened(config) as inputs:
            from fisheye3r_ros.jobs.distill.run import distill

            outcome = distill(config, inputs, self._on_progress, handover.tokens_in_use if handover else None)
        assert outcome, "only the first of torchrun's processes has one"
        for line in outcome.lines():
            self.get_logger().info(line)
        wrote = f"Wrote {outcome.path}."
        if outcome.objection:
            return "done", WARN, f"{wrote} {outcome.objection}" + " They were not handed on." * bool(handover)
        if handover and not outcome.compared:
            return "done", WARN, f"{wrote} It was not handed on, since it could not be compared with the tokens in use."
        if handover and (problem := handover.give(outcome.path)):
            return "done", WARN, f"{wrote} The tokens were not handed on: {problem}"
        return "done", OK, wrote + f" {config.distill.hand_to} now uses it." * bool(handover)

    def _check_cancel(self) -> None:
        if self._cancel.is_set():
            raise _CancelledError

    def _on_progress(self, progress: Progress) -> None:
        self._progress = progress
        self._check_cancel()

    def _ended(self, handover: Handover | None, future: Future[Verdict]) -> None:
        error = future.exception()
        if error is None:
            self._verdict = future.result()
        elif isinstance(error, _CancelledError):
            self._verdict = "cancelled", OK, "Cancelled. ~/start goes on from there."
        elif isinstance(error, Fisheye3RError | OSError):
            self._verdict = "failed", ERROR, str(error)
        else:
            self.get_logger().error("".join(traceback.format_exception(error)))
            self._verdict = "failed", ERROR, f"Unexpected {error!r}. The log has the traceback."
        if handover:
            handover.close()
        log(self.get_logger(), self._verdict[2], warning=self._verdict[1] != OK)
        self._report()

    def _report(self) -> None:
        (state, level, message), progress = self._verdict, self._progress
        if state == "running":
            message = str(progress)
            self.get_logger().info(message, throttle_duration_sec=15)
        values = {name: f"{value:.6g}" if isinstance(value, float) else value for name, value in vars(progress).items()}
        entry = status(self, "distillation", level, message, state=state, **values)
        self._publisher.publish(DiagnosticArray(header=header("", self.get_clock().now().nanoseconds), status=[entry]))


def spin() -> None:
    with closing(DistillNode()) as node:
        rclpy.spin(node)


def main() -> int:
    return run(spin)


if __name__ == "__main__":
    sys.exit(main())
