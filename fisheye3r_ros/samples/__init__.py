"""Two short recordings with their true lenses and poses. NOTICE.md gives their sources and licences."""

from __future__ import annotations

from pathlib import Path

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.scene import Scene, read_scene

SAMPLES = ("walk", "drive")


def load_sample(name: str) -> Scene:
    """`walk` is one real fisheye. `drive` is a rendered rig: `left` and `right` fisheyes and a `front` pinhole."""
    if name not in SAMPLES:
        raise Fisheye3RError(f"There is no sample '{name}'. Choose from: {', '.join(SAMPLES)}.")
    return read_scene(Path(__file__).parent / name)
