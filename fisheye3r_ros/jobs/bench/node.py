"""The real node on a rendered drive, over DDS. `nodes/stopwatch.py` does the timing, since it needs ROS."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.jobs.bench.rows import Figure
from fisheye3r_ros.training.drive import render_drive

DRIVE = "street-8103-50m-250-vga"  # its name in the cache, which must change when it does
FIGURES = {
    "first_pose_s": ("first pose", "s"),
    "tf_percent": ("instants with TF within a second", "%"),
    "latency_median_ms": ("latency, median", "ms"),
    "latency_p95_ms": ("latency, 95th percentile", "ms"),
    "clouds_per_s": ("clouds", "Hz"),
    "cloud_longest_gap_s": ("longest wait for a cloud", "s"),
    "maps_per_s": ("whole maps", "Hz"),
    "ate_percent": ("ATE", "%"),
    "cores": ("busy cores", ""),
    "peak_mb": ("the node's peak memory", "MB"),
    "save_s": ("saving", "s"),
}
RIGS = {
    "1 x VGA": "--cameras 1 camera_height:=1.5",
    "8 x VGA": "--cameras 8",
    "3 x VGA, 30 Hz": "--rate 30 --instants 250",
    "3 x 1920 wide, JPEG": "--width 1920 --compressed",
    "1 x 3840 wide": "--cameras 1 --width 3840 --instants 60 camera_height:=1.5",
    "3 x VGA, saving": "--save",
}


def three_cameras(config: ModelConfig, _repeats: int) -> Iterator[Figure]:
    yield from _timed(config, "raw", "")
    yield from _timed(config, "JPEG", "--compressed")


def other_rigs(config: ModelConfig, _repeats: int) -> Iterator[Figure]:
    for name, options in RIGS.items():
        yield from _timed(config, name, f"--instants 100 {options}")


def _timed(config: ModelConfig, name: str, options: str) -> Iterator[Figure]:
    if not find_spec("rclpy"):
        raise Fisheye3RError("This row needs ROS 2. Source your distribution's setup file.")
    settings = [f"{setting}:={json.dumps(value)}" for setting, value in asdict(config).items() if value]
    command = [sys.executable, "-m", "fisheye3r_ros.nodes.stopwatch", str(_drive()), *options.split(), *settings]
    environment = {"FASTRTPS_DEFAULT_PROFILES_FILE": str(_large_image_profile()), **os.environ}
    finished = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if finished.returncode:
        raise Fisheye3RError(" ".join(finished.stderr.splitlines()[-2:]))
    figures = json.loads(finished.stdout.splitlines()[-1])
    yield from (
        Figure(f"{name}: {text}", figures[key], unit) for key, (text, unit) in FIGURES.items() if key in figures
    )


def _large_image_profile() -> Path:
    """It is in a checkout, or installed under the same prefix as this file."""
    folders = (root / below for root in Path(__file__).parents for below in ("config", "share/fisheye3r_ros/config"))
    return next(folder / "fastdds.xml" for folder in folders if (folder / "fastdds.xml").exists())


def _drive() -> Path:
    """25 s at 2 m/s. Rendering takes minutes, so it is kept."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "fisheye3r"
    if not (cache / DRIVE).exists():
        print(f"Rendering a drive into {cache / DRIVE}, once. That takes some minutes.", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=cache) as scratch:
            folder, compiled = Path(scratch, DRIVE), bool(shutil.which("g++"))
            render_drive(
                folder,
                "street",
                8103,
                250,
                length=50,
                turn=70,
                samples=1,
                depth_every=250,
                size=(640, 480),
                compiled=compiled,
            )
            folder.rename(cache / DRIVE)
    return cache / DRIVE
