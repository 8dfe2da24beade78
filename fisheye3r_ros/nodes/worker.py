"""A thread for slow work, whose results come back on the executor's thread. Nothing else needs a lock."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from rclpy.node import Node

Result = TypeVar("Result")


class Worker:
    """Does its jobs one at a time, in the order in which they were given."""

    def __init__(self, node: Node, name: str) -> None:
        self._pool = ThreadPoolExecutor(1, name)
        self._finished = node.create_guard_condition(self._deliver)
        self._jobs: deque[tuple[Future[Any], Callable[[Future[Any]], None]]] = deque()

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def start(self, job: Callable[[], Result], then: Callable[[Future[Result]], None]) -> None:
        future = self._pool.submit(job)
        self._jobs.append((future, then))
        future.add_done_callback(lambda _: self._finished.trigger())

    @property
    def futures(self) -> list[Future[Any]]:
        return [future for future, _ in self._jobs]

    def finish(self) -> None:
        """Wait for the jobs in hand and deliver their results, with no executor."""
        while self._jobs:
            wait(self.futures)
            self._deliver()

    def close(self) -> None:
        """Wait for the jobs in hand: a process that exits under a running torch thread aborts."""
        self._pool.shutdown()

    def _deliver(self) -> None:
        while self._jobs and self._jobs[0][0].done():
            future, then = self._jobs.popleft()
            then(future)
