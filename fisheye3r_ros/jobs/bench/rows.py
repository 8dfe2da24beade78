"""What can be timed. Imports nothing heavy, so that the help text can list it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

LARGE = ("mapanything", "vggt", "pi3")


class Figure(NamedTuple):
    name: str
    value: float
    unit: str


@dataclass(frozen=True)
class Row:
    function: str  # module and name of a generator of `Figure`s, which takes a `ModelConfig` and a number of repeats
    description: str
    backbones: tuple[str, ...] = ("compact",)  # those that it is run with, unless one is asked for


ROWS = {
    "pass": Row("fisheye3r_ros.jobs.bench.passes:default_window", "One network pass over a rig's default window."),
    "start": Row("fisheye3r_ros.jobs.bench.start:start_up", "A new process: the help text, and loading a backbone."),
    "window": Row("fisheye3r_ros.jobs.bench.passes:square_windows", "8 and 24 views of 518 x 518. For a GPU.", LARGE),
    "stream": Row("fisheye3r_ros.jobs.bench.stream:with_tokens", "Three cameras through the mapper.", LARGE),
    "virtual": Row("fisheye3r_ros.jobs.bench.stream:with_virtual_views", "The same without tokens.", LARGE[:1]),
    "tokens": Row(
        "fisheye3r_ros.jobs.bench.passes:token_cost", "What calibration tokens add to a pass.", ("compact", *LARGE)
    ),
    "node": Row("fisheye3r_ros.jobs.bench.node:three_cameras", "The node, with three VGA cameras at 10 Hz. Needs ROS."),
    "node-rigs": Row("fisheye3r_ros.jobs.bench.node:other_rigs", "The same with 1 to 8 cameras, up to 4K, and saving."),
    "map": Row("fisheye3r_ros.jobs.bench.recordings:samples", "Mapping the two samples, with no calibration."),
    "video": Row("fisheye3r_ros.jobs.bench.recordings:video", "Mapping three 1080p cameras at 30 Hz."),
    "rigs": Row("fisheye3r_ros.jobs.bench.recordings:rigs", "Mapping 1, 2, 4 and 8 cameras."),
    "sizes": Row("fisheye3r_ros.jobs.bench.bags:sizes", "The map command on bags of VGA to 4K, raw and JPEG."),
    "lengths": Row("fisheye3r_ros.jobs.bench.bags:lengths", "The map command on a bag and one ten times as long."),
    "saving": Row("fisheye3r_ros.jobs.bench.large_maps:saving", "Fusing and writing 2 and 20 million points."),
    "loops": Row("fisheye3r_ros.jobs.bench.large_maps:loops", "Loops among 1,000 and 10,000 keyframes."),
    "distill": Row("fisheye3r_ros.jobs.bench.distilling:steps", "Distillation steps on 2 and 8 views."),
}
DEFAULT_ROWS = ("start", "pass")
