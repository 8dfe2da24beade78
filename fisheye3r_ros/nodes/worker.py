"""A thread for slow work, whose results come back on the executor's thread. Nothing else needs a lock."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from rclpy.node import Node

Result = TypeVar("Result")


class Worker:
    """Does one job at a time."""

    def __init__(self, node: Node, name: str) -> None:
        self._pool = ThreadPoolExecutor(1, name)
        self._finished = node.create_guard_condition(self._deliver)
        self._job: tuple[Future[Any], Callable[[Future[Any]], None]] | None = None

    @property
    def busy(self) -> bool:
        return self._job is not None

    def start(self, job: Callable[[], Result], then: Callable[[Future[Result]], None]) -> None:
        future = self._pool.submit(job)
        self._job = (future, then)
        future.add_done_callback(lambda _: self._finished.trigger())

    def finish(self) -> None:
        """Wait for the job in hand and deliver its result, with no executor."""
        if self._job:
            wait([self._job[0]])
            self._deliver()

    def close(self) -> None:
        """Wait for the job in hand: a process that exits under a running torch thread aborts."""
        self._pool.shutdown()

    def _deliver(self) -> None:
        if self._job and self._job[0].done():
            (future, then), self._job = self._job, None
            then(future)
