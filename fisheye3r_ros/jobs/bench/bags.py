"""`fisheye3r map` on bags, in a new process each time, so start-up counts."""

from __future__ import annotations

import json
import resource
from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.formats.bag_writing import Entry, new, new_header, write_mcap_bag
from fisheye3r_ros.formats.output_folder import REPORT
from fisheye3r_ros.jobs.bench.corridor import Corridor, as_jpeg
from fisheye3r_ros.jobs.bench.recordings import FULL_HD, VGA, check_placed
from fisheye3r_ros.jobs.bench.rows import Figure
from fisheye3r_ros.jobs.bench.start import COMMAND, run_python

SIZES = [Corridor(1, size, instants=40) for size in (VGA, FULL_HD, (3840, 2160))]
LENGTHS = [Corridor(1, VGA, instants, rate=5) for instants in (60, 600)]


def sizes(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    for corridor, raw in product(SIZES, (False, True)):
        name = f"{corridor.instants} {'raw' if raw else 'JPEG'} frames of {corridor.size[0]}x{corridor.size[1]}"
        yield Figure(f"{name}, CPU time", _cpu_seconds(corridor, raw, config, repeats), "s")


def lengths(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    for corridor in LENGTHS:
        yield Figure(f"{corridor.instants} frames, CPU time", _cpu_seconds(corridor, False, config, repeats), "s")
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        yield Figure(f"{corridor.instants} frames, the command's peak memory", peak / 1e9, "GB")


def _cpu_seconds(corridor: Corridor, raw: bool, config: ModelConfig, repeats: int) -> float:
    with TemporaryDirectory() as folder:
        bag, out, settings = (Path(folder) / name for name in ("bag", "map", "settings.yaml"))
        write_mcap_bag(bag, _messages(corridor, raw), latched=())
        settings.write_text(json.dumps(asdict(config)))

        def run() -> float:
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            run_python(COMMAND, "map", str(bag), "--out", str(out), "--config", str(settings), "--overwrite")
            check_placed(json.loads((out / REPORT).read_text()))
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

        return median(run() for _ in range(repeats))


def _messages(corridor: Corridor, raw: bool) -> Iterator[Entry]:
    width, height = corridor.size
    for camera, stamp, image in corridor.frames():
        header, topic = new_header(stamp, camera), f"/{camera}/image_raw"
        if raw:
            yield topic, stamp, new("sensor_msgs/Image", header, height, width, "rgb8", 0, 3 * width, image.ravel())
        else:
            yield f"{topic}/compressed", stamp, new("sensor_msgs/CompressedImage", header, "jpeg", as_jpeg(image))
