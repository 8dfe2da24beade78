"""How long a new process takes to be of use."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.jobs.bench.rows import Figure

COMMAND = "from fisheye3r_ros.cli import main; main()"
LOAD = "import os, sys, fisheye3r_ros; fisheye3r_ros.load(*sys.argv[1:]); os._exit(0)"


def run_python(*program: str) -> None:
    finished = subprocess.run([sys.executable, "-c", *program], capture_output=True, text=True, check=False)
    if finished.returncode:
        raise Fisheye3RError(finished.stderr.strip().rpartition("\n")[2])


def start_up(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    def seconds(*program: str) -> float:
        start = time.perf_counter()
        run_python(*program)
        return time.perf_counter() - start

    settings = config.backbone, config.weights, config.tokens, config.device, config.precision
    for name, program in {"fisheye3r --help": (COMMAND, "--help"), "import and load": (LOAD, *settings)}.items():
        seconds(*program)  # which brings the files into the system's cache
        yield Figure(name, median(seconds(*program) for _ in range(repeats)), "s")
