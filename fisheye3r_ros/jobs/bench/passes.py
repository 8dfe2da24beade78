"""Single passes of a network, from images in the CPU's memory to a `Prediction` there."""

from __future__ import annotations

from collections.abc import Iterator

from fisheye3r_ros.config import MappingConfig, ModelConfig
from fisheye3r_ros.jobs.bench.measure import timed
from fisheye3r_ros.jobs.bench.rows import Figure
from fisheye3r_ros.models.loading import load_backbone
from fisheye3r_ros.samples import load_sample


def default_window(config: ModelConfig, repeats: int) -> Iterator[Figure]:
    model, drive = load_backbone(config), load_sample("drive")
    images = [view.image() for view in drive.views[: MappingConfig().window * len(drive.lenses)]]
    yield from timed(lambda: model(images), repeats, lambda: model(images[:1])).figures(f"{len(images)} views")
