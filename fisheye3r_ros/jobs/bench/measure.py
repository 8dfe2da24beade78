"""Clocks and memory gauges that are right on a GPU too."""

from __future__ import annotations

import platform
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from fisheye3r_ros.jobs.bench.rows import Figure


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all this process's threads

    def figures(self, name: str) -> list[Figure]:
        return [Figure(name, self.seconds, "s"), Figure(f"{name}, CPU time", self.cpu_seconds, "s")]


def timed(work: Callable[[], object], repeats: int = 1, warm_up: Callable[[], object] | None = None) -> Timing:
    """The median of the repeats, with the GPU's queue empty at both ends of each."""

    def now() -> Timing:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return Timing(time.perf_counter(), time.process_time())

    if warm_up:
        warm_up()
    spans = []
    for _ in range(repeats):
        start = now()
        work()
        spans.append([after - before for before, after in zip(start, now(), strict=True)])
    return Timing(*map(statistics.median, zip(*spans, strict=True)))


def peak_bytes(device: torch.device) -> int:
    """The most that tensors have held of a GPU, or that the process has held of the CPU's memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def hardware(device: torch.device) -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    parts = [torch.cuda.get_device_name(device)] if device.type == "cuda" else []
    parts.append(f"{named[1] if named else platform.machine()} with {torch.get_num_threads()} of its threads")
    return ", ".join([*parts, f"torch {torch.__version__}", f"Python {platform.python_version()}"])
