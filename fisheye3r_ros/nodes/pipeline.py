"""Runs the two halves of a Mapper side by side, and drops the frames that tracking has no time for."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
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
from fisheye3r_ros.nodes.pace import Pace
from fisheye3r_ros.nodes.poses import PoseOutput
from fisheye3r_ros.nodes.process import explain, release_memory
from fisheye3r_ros.nodes.worker import Worker

Result = TypeVar("Result")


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
    keyframes: list[int]
    seconds: float
    extension: Extension | None  # what it added, if it passed its checks
    path: list[Placement] | None  # all keyframes, if it has moved them


class Pipeline:
    """All methods are for the executor's thread. `advance` gives each free worker its most urgent job."""

    def __init__(
        self, node: Node, mapper: Mapper, poses: PoseOutput, topics: MapTopics, window: int, lossless: bool
    ) -> None:
        self._logger, self._poses, self.topics, self._lossless = node.get_logger(), poses, topics, lossless
        self._tracker, self._network = Worker(node, "tracking"), Worker(node, "network")
        self._saver = Worker(node, "saving")
        self._window, self._closing = window, False
        self.restart(mapper)

    def restart(self, mapper: Mapper) -> None:
        """Go on with another mapper. What the workers still do for the old one is thrown away."""
        self.run = Run(mapper)
        self._waiting: list[Moment] = []
        self._pace, self._tracked_until = Pace(self._window, len(mapper.summary())), 0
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
        return self._pace.behind(self.run.mapper.waiting_keyframes)

    def offer(self, moments: list[Moment]) -> None:
        """If tracking has no time for all, new instants take the place of those that still wait."""
        run, waiting = self.run, self._waiting + moments
        run.first, run.last = run.first or moments[0].stamp, moments[-1].stamp
        if self._lossless:
            self._waiting = waiting
        elif self._pace.admits(run.last, run.mapper.waiting_keyframes):
            self._waiting = waiting[-self._pace.worth_tracking([moment.stamp for moment in waiting]) :]
        run.dropped += len(waiting) - len(self._waiting)
        self._draining = False
        self.advance()

    def drain(self) -> None:
        """Also map the keyframes that are too few for a whole window."""
        if not self._draining:
            self._draining = self._window_may_be_due = True
            self.advance()

    def request(self, job: Callable[[], Result], then: Callable[[Future[Result]], None]) -> None:
        """Run a job that may change the map, between two windows."""
        self._network.start(job, partial(self._served, then))

    def put_away(self, job: Callable[[], Result], then: Callable[[Future[Result]], None]) -> None:
        """Run a job on a map that is about to be replaced. Only its last window holds the next map up."""
        mapper, tracking = self.run.mapper, self._tracker.futures

        def last_window() -> None:
            wait(tracking)
            _extend(mapper, flush=True, seen=None)

        self.request(last_window, lambda _: self._saver.start(job, then))

    def advance(self) -> None:
        if self._closing:
            return
        mapper, live = self.run.mapper, not self._lossless
        if self._waiting and not self._tracker.busy:
            count = 1 if live else len(self._waiting)  # a recording's windows must not depend on timing
            moments, self._waiting = self._waiting[:count], self._waiting[count:]
            self.run.instants += len(moments)
            then = partial(self._tracked, moments[-1].stamp, time.monotonic())
            self._start(self._tracker, partial(_track, mapper, moments, live), then)
        if self._network.busy:
            return
        if compose := self.topics.next_job(mapper):
            self._start(self._network, compose, self.topics.publish)
        elif self._window_may_be_due:
            self._window_may_be_due = False
            flush = (self._draining and not self._tracker.busy) or (live and self._pace.is_due(self._tracked_until))
            seen = self._pace.seen if live else None
            self._start(self._network, partial(_extend, mapper, flush, seen), self._extended)

    def close(self) -> None:
        """Finish the jobs in hand and serve the requests that wait."""
        self._closing = True
        for worker in (self._tracker, self._network, self._saver):
            worker.finish()
            worker.close()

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

    def _tracked(self, stamp: int, started: float, instants: list[list[Placement]]) -> None:
        self._window_may_be_due, self._tracked_until = True, stamp
        self._pace.note_instant(time.monotonic() - started)
        self.run.placed += sum(map(bool, instants))
        self._poses.publish([placement for placements in instants for placement in placements], self.run.mapper)

    def _extended(self, step: _Step | None) -> None:
        run = self.run
        run.attempts += 1
        if step is None:
            return
        self._window_may_be_due = True
        self._pace.note_window(step.keyframes, step.seconds)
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


def _track(mapper: Mapper, moments: list[Moment], hurried: bool) -> list[list[Placement]]:
    placements = []
    for shots, odometry in moments:
        frames = []
        for shot in shots:
            with suppress(Fisheye3RError):  # the camera reports it
                frames.append(Frame(shot.camera, shot.stamp, shot.decode()))
        if frames:
            # The odometry is that of the first frame's stamp, so it does not hold without that frame.
            intact = min(frame.stamp for frame in frames) == min(shot.stamp for shot in shots)
            placements.append(mapper.track(Instant(tuple(frames), odometry if intact else None), hurried))
    return placements


def _extend(mapper: Mapper, flush: bool, seen: int | None) -> _Step | None:
    if (window := mapper.next_window(flush=flush)) is None:
        return None
    started = time.monotonic()
    extension = mapper.extend(window, seen)
    release_memory()
    moved = extension is not None and extension.moved
    path = [placement for camera in mapper.summary() for placement in mapper.path(camera)] if moved else None
    return _Step([shot.instant for shot in window if shot.keyframe], time.monotonic() - started, extension, path)
