"""The life of a node's process: start ROS, turn expected failures into one line, and stop cleanly."""

from __future__ import annotations

import ctypes
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import cv2
import rclpy
from rclpy.logging import get_logger
from rclpy.signals import SignalHandlerOptions
from threadpoolctl import threadpool_limits

from fisheye3r_ros.errors import Fisheye3RError

SWITCH_INTERVAL = 0.0005  # seconds; Python's own is ten times that


class _RosLog(logging.Handler):
    """Passes on what the library says of its downloads and choices."""

    def emit(self, record: logging.LogRecord) -> None:
        log(get_logger("fisheye3r"), record.getMessage(), warning=record.levelno > logging.INFO)


def log(logger: Any, line: str, warning: bool) -> None:
    if warning:  # rclpy allows each line of code only one severity
        logger.warning(line)
    else:
        logger.info(line)


def explain(logger: Any, error: BaseException) -> str:
    """One line for a failure. A robot runs unattended, so even a bug costs only the job that met it."""
    if isinstance(error, Fisheye3RError):
        return str(error)
    logger.error("".join(traceback.format_exception(error)), throttle_duration_sec=10)
    return f"Unexpected {error!r}. The log has the traceback."


def release_memory() -> None:
    """glibc keeps what each thread has freed, so the process would stay at the sum of all its peaks."""
    with suppress(AttributeError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


@cache
def keep_a_core_for_tracking() -> None:
    """Each library would take all cores for itself. Call it before torch is imported, whose BLAS must stay as it is."""
    # Tracking gives up the interpreter hundreds of times an instant, and may wait this long to get it back each time.
    sys.setswitchinterval(SWITCH_INTERVAL)
    threadpool_limits(1, "blas")
    import torch

    spare = max(torch.get_num_threads() - 1, 1)
    torch.set_num_threads(spare)
    cv2.setNumThreads(spare)


def run(job: Callable[[], None]) -> int:
    """Run `job` until it ends or a signal stops it, and give the exit status."""
    stopping = False

    def stop(*_: object) -> None:
        nonlocal stopping
        if not stopping:  # under `ros2 launch` a Ctrl-C comes twice, and the second must not break the clean-up
            stopping = True
            raise KeyboardInterrupt

    library = logging.getLogger("fisheye3r_ros")
    library.setLevel(logging.INFO)
    library.addHandler(_RosLog())
    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    try:
        _start_ros()
        job()
    except Fisheye3RError as error:
        get_logger("fisheye3r").error(str(error))
        return 1
    except BaseException:
        if not stopping:  # inside rclpy's C++, an interrupt can come out as another exception
            raise
    finally:
        rclpy.try_shutdown()
    return 0


def _start_ros() -> None:
    try:
        # rclpy's own handlers would shut the context down under the feet of the worker threads.
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:  # most often a parameter file that is missing or not laid out as ROS wants
        raise Fisheye3RError(f"ROS did not start: {' '.join(str(error).split())}") from None


def local_domain() -> dict[str, str]:
    """The environment for ROS processes that hear only each other: on this machine, in a domain of their own."""
    humble = os.environ.get("ROS_DISTRO") == "humble"
    local = {"ROS_LOCALHOST_ONLY": "1"} if humble else {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    return {**local, "ROS_STATIC_PEERS": "", "ROS_DISCOVERY_SERVER": "", "ROS_DOMAIN_ID": str(50 + os.getpid() % 50)}
