"""Runs the two halves of a Mapper side by side, and drops the frames that tracking has no time for."""

from __future__ import annotations

import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from rclpy.node import Node

from fisheye3r_ros.config import NodeConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.shots import Shot
from fisheye3r_ros.frames import Frame, Instant
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.mapping.results import Extension, Placement
from fisheye3r_ros.nodes.clouds import CloudOutput
from fisheye3r_ros.nodes.poses import PoseOutput
from fisheye3r_ros.nodes.worker import Worker

Result = TypeVar("Result")


class Pipeline:
    """All methods are for the executor's thread. `advance` gives each free worker its most urgent job."""

    def __init__(self, node: Node, config: NodeConfig, mapper: Mapper, poses: PoseOutput, clouds: CloudOutput) -> None:
        self._logger, self._config, self._poses, self._clouds = node.get_logger(), config, poses, clouds
        self._tracker, self._network = Worker(node, "tracking"), Worker(node, "network")
        self._requests: deque[tuple[Callable[[], Any], Callable[[Future[Any]], None]]] = deque()
        self._map_sent = 0.0
        self._map_is_stale = False
        self.restart(mapper)

    def restart(self, mapper: Mapper) -> None:
        """Go on with an empty mapper. What the workers still do for the old one is thrown away."""
        self.mapper = mapper
        self.dropped = 0  # instants
        self.windows = 0
        self.attempts = 0  # to extend the map, whether or not a window was due
        self.failure = ""  # why the mapper last raised, until it next extends the map
        self.failures: set[str] = set()
        self._waiting: list[list[Shot]] = []
        self._window_may_be_due = self._draining = False
        self._map_is_stale |= self._map_sent > 0
        self._stamp = 0

    @property
    def idle(self) -> bool:
        """Whether all that was offered has been mapped as far as it can be."""
        return not (self._waiting or self._tracker.busy or self._window_may_be_due or self._network.busy)

    @property
    def published(self) -> bool:
        return self.idle and not self._map_is_stale

    def offer(self, instants: list[list[Shot]]) -> None:
        """New instants take the place of those that still wait."""
        self.dropped += len(self._waiting)
        self._waiting, self._draining = instants, False
        self.advance()

    def drain(self, instants: list[list[Shot]]) -> None:
        """Map these last instants, and the keyframes that are too few for a whole window."""
        if instants or not self._draining:
            self._waiting += instants
            self._draining = self._window_may_be_due = True
            self.advance()

    def request(self, job: Callable[[], Result], then: Callable[[Future[Result]], None]) -> None:
        """Run a job that may change the map, between two windows."""
        self._requests.append((job, then))
        self.advance()

    def advance(self) -> None:
        if self._waiting and not self._tracker.busy:
            instants, self._waiting = self._waiting, []
            self._start(self._tracker, partial(_track, self.mapper, instants), self._tracked)
        if self._network.busy:
            return
        if self._requests:
            job, then = self._requests.popleft()
            self._network.start(job, partial(self._served, then))
        elif self._map_is_stale and time.monotonic() - self._map_sent >= self._config.map_period:
            self._map_is_stale = False
            self._start(self._network, partial(_thinned_map, self.mapper, self._config.map_points), self._fused)
        elif self._window_may_be_due:
            self._window_may_be_due = False
            flush = self._draining and not self._tracker.busy
            self._start(self._network, partial(_extend, self.mapper, flush), self._extended)

    def explain(self, error: BaseException) -> str:
        """One line for a job's failure. A robot runs unattended, so even a bug costs only the job that met it."""
        if isinstance(error, Fisheye3RError):
            return str(error)
        self._logger.error("".join(traceback.format_exception(error)), throttle_duration_sec=10)
        return f"Unexpected {error!r}. The log has the traceback."

    def close(self) -> None:
        self._tracker.close()
        self._network.close()

    def _start(self, worker: Worker, job: Callable[[], Result], then: Callable[[Result], None]) -> None:
        mapper = self.mapper

        def deliver(future: Future[Result]) -> None:
            if error := future.exception():
                self.failure = self.explain(error)
                self.failures.add(self.failure)
            elif mapper is self.mapper:
                then(future.result())
            self.advance()

        worker.start(job, deliver)

    def _tracked(self, placements: list[Placement]) -> None:
        self._window_may_be_due = True
        self._poses.publish(placements, self.mapper)

    def _extended(self, outcome: tuple[bool, Extension | None]) -> None:
        had_window, extension = outcome
        self.attempts += 1
        self._window_may_be_due |= had_window
        if extension:
            self.windows += 1
            self.failure, self._stamp, self._map_is_stale = "", extension.stamp, True
            self._poses.publish(extension.late, self.mapper)
            points = extension.cloud.thinned(self._config.map_points)
            self._clouds.publish_points(points, self._poses.map_frame, extension.stamp)

    def _fused(self, cloud: Cloud) -> None:
        self._clouds.publish_map(cloud, self._poses.map_frame, self._stamp)
        self._map_sent = time.monotonic()

    def _served(self, then: Callable[[Future[Any]], None], future: Future[Any]) -> None:
        self._map_is_stale = True
        then(future)
        self.advance()


def _track(mapper: Mapper, instants: list[list[Shot]]) -> list[Placement]:
    placements = []
    for shots in instants:
        frames = []
        for shot in shots:
            with suppress(Fisheye3RError):  # the camera reports it
                frames.append(Frame(shot.camera, shot.stamp, shot.decode()))
        if frames:
            placements += mapper.track(Instant(tuple(frames)))
    return placements


def _extend(mapper: Mapper, flush: bool) -> tuple[bool, Extension | None]:
    """Whether a window was due, and what it added if it passed its checks."""
    window = mapper.next_window(flush=flush)
    return (False, None) if window is None else (True, mapper.extend(window))


def _thinned_map(mapper: Mapper, count: int) -> Cloud:
    return mapper.cloud().thinned(count)
