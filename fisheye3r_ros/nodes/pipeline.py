"""Runs the two halves of a Mapper side by side, and drops the frames that tracking has no time for."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rclpy.node import Node

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.frames import Frame, Instant
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.mapping.results import Extension, Placement
from fisheye3r_ros.nodes.map_topics import MapTopics
from fisheye3r_ros.nodes.odometry import Moment
from fisheye3r_ros.nodes.poses import PoseOutput
from fisheye3r_ros.nodes.process import explain, release_memory
from fisheye3r_ros.nodes.worker import Worker

Result = TypeVar("Result")
SLACK = 4  # keyframes beyond a window that may wait for the network before frames are thinned out


@dataclass
class Run:
    """One map, from its first image to a reset."""

    mapper: Mapper
    started: float = field(default_factory=time.monotonic)
    first: int = 0  # the stamps of the first and the last instant that were offered
    last: int = 0
    instants: int = 0  # that were tracked
    placed: int = 0  # of those, the ones that got a pose at once
    dropped: int = 0
    windows: int = 0
    attempts: int = 0  # to extend the map, whether or not a window was due
    failure: str = ""  # why the mapper last raised, until it next extends the map
    failures: set[str] = field(default_factory=set)
    saved_in: Path | None = None
    saved_instants: int = 0

    @property
    def has_map(self) -> bool:
        """What is mapped while a loaded map is not recognised counts no windows."""
        return bool(self.windows or (self.instants and not self.mapper.localised))


class _Step(NamedTuple):
    had_window: bool
    extension: Extension | None  # what it added, if it passed its checks
    path: list[Placement] | None  # all keyframes, if it has moved them


class Pipeline:
    """All methods are for the executor's thread. `advance` gives each free worker its most urgent job."""

    def __init__(
        self, node: Node, mapper: Mapper, poses: PoseOutput, topics: MapTopics, window: int, lossless: bool
    ) -> None:
        self._logger, self._poses, self.topics, self._lossless = node.get_logger(), poses, topics, lossless
        self._tracker, self._network = Worker(node, "tracking"), Worker(node, "network")
        self._requests: deque[tuple[Callable[[], Any], Callable[[Future[Any]], None]]] = deque()
        self._window, self._closing = window, False
        self.restart(mapper)

    def restart(self, mapper: Mapper) -> None:
        """Go on with another mapper. What the workers still do for the old one is thrown away."""
        self.run = Run(mapper)
        self._waiting: list[Moment] = []
        self._admitted = 0
        self._window_may_be_due = self._draining = False
        self.topics.restart()

    @property
    def idle(self) -> bool:
        """Whether all that was offered has been mapped as far as it can be."""
        return not (self._waiting or self._tracker.busy or self._window_may_be_due or self._network.busy)

    @property
    def published(self) -> bool:
        return self.idle and not self.topics.owed

    @property
    def behind(self) -> int:
        """By how many keyframes the network does not keep up."""
        return max(self.run.mapper.waiting_keyframes - self._window - SLACK, 0)

    def offer(self, moments: list[Moment]) -> None:
        """New instants take the place of those that still wait."""
        self.run.first, self.run.last = self.run.first or moments[0].stamp, moments[-1].stamp
        if not self._lossless:
            if self.run.last - self._admitted < self._spacing():
                self.run.dropped += len(moments)
                return
            self._admitted = self.run.last
            self.run.dropped += len(self._waiting)
            self._waiting = []
        self._waiting += moments
        self._draining = False
        self.advance()

    def drain(self) -> None:
        """Also map the keyframes that are too few for a whole window."""
        if not self._draining:
            self._draining = self._window_may_be_due = True
            self.advance()

    def request(self, job: Callable[[], Result], then: Callable[[Future[Result]], None]) -> None:
        """Run a job that may change the map, between two windows."""
        self._requests.append((job, then))
        self.advance()

    def advance(self) -> None:
        if self._requests and not self._network.busy:
            job, then = self._requests.popleft()
            self._network.start(job, partial(self._served, then))
        if self._closing:
            return
        mapper = self.run.mapper
        if self._waiting and not self._tracker.busy:
            moments, self._waiting = self._waiting, []
            self.run.instants += len(moments)
            self._start(self._tracker, partial(_track, mapper, moments), self._tracked)
        if self._network.busy:
            return
        if compose := self.topics.next_job(mapper):
            self._start(self._network, compose, self.topics.publish)
        elif self._window_may_be_due:
            self._window_may_be_due = False
            flush = self._draining and not self._tracker.busy
            self._start(self._network, partial(_extend, mapper, flush), self._extended)

    def close(self) -> None:
        """Finish the jobs in hand and serve the requests that wait."""
        self._closing = True
        self._tracker.finish()
        self.advance()
        while self._network.busy:
            self._network.finish()
        self._tracker.close()
        self._network.close()

    def _spacing(self) -> float:
        """Nanoseconds between tracked instants. Doubling it with the backlog bounds memory, and frees the CPU."""
        return 50e6 * 2 ** (self.behind / 2) if self.behind else 0

    def _start(self, worker: Worker, job: Callable[[], Result], then: Callable[[Result], None]) -> None:
        run = self.run

        def deliver(future: Future[Result]) -> None:
            if error := future.exception():
                run.failure = explain(self._logger, error)
                run.failures.add(run.failure)
            elif run is self.run:
                then(future.result())
            self.advance()

        worker.start(job, deliver)

    def _tracked(self, instants: list[list[Placement]]) -> None:
        self._window_may_be_due = True
        self.run.placed += sum(map(bool, instants))
        self._poses.publish([placement for placements in instants for placement in placements], self.run.mapper)

    def _extended(self, step: _Step) -> None:
        run = self.run
        run.attempts += 1
        self._window_may_be_due |= step.had_window
        if step.extension is None:
            return
        run.windows, run.failure = run.windows + 1, ""
        if step.path:
            self._poses.move_path(step.path, run.mapper)
        self._poses.publish(step.extension.late, run.mapper)
        self.topics.extend(step.extension)

    def _served(self, then: Callable[[Future[Any]], None], future: Future[Any]) -> None:
        self.topics.outdate()
        then(future)
        self.advance()


def _track(mapper: Mapper, moments: list[Moment]) -> list[list[Placement]]:
    placements = []
    for shots, odometry in moments:
        frames = []
        for shot in shots:
            with suppress(Fisheye3RError):  # the camera reports it
                frames.append(Frame(shot.camera, shot.stamp, shot.decode()))
        if frames:
            # The odometry is that of the first frame's stamp, so it does not hold without that frame.
            intact = min(frame.stamp for frame in frames) == min(shot.stamp for shot in shots)
            placements.append(mapper.track(Instant(tuple(frames), odometry if intact else None)))
    return placements


def _extend(mapper: Mapper, flush: bool) -> _Step:
    window = mapper.next_window(flush=flush)
    extension = None if window is None else mapper.extend(window)
    if window:
        release_memory()
    moved = extension is not None and extension.moved
    path = [placement for camera in mapper.summary() for placement in mapper.path(camera)] if moved else None
    return _Step(window is not None, extension, path)
