"""Runs each row in a process of its own, so that none inherits another's memory, caches or compiled code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace
from multiprocessing import get_context
from pkgutil import resolve_name

from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.jobs.bench.rows import ROWS, Figure
from fisheye3r_ros.models.registry import BACKBONE_HELP, BACKBONES


@dataclass(frozen=True)
class Result:
    row: str
    backbone: str
    hardware: str = ""
    precision: str = ""
    figures: list[Figure] = field(default_factory=list)
    failure: str = ""


def run_rows(names: Sequence[str], config: ModelConfig, repeats: int) -> Iterator[Result]:
    """A row that fails says why, and the others still run."""
    if unknown := [name for name in names if name not in ROWS]:
        raise Fisheye3RError(f"There is no row '{unknown[0]}'. Choose from: {', '.join(ROWS)}.")
    if config.backbone != "auto" and config.backbone not in BACKBONES:
        raise Fisheye3RError(f"unknown backbone '{config.backbone}'; use {BACKBONE_HELP}")
    if config.weights and config.backbone == "auto":
        raise Fisheye3RError("Say with --backbone whose weights those are.")
    for name in names:
        for backbone in ROWS[name].backbones if config.backbone == "auto" else [config.backbone]:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                try:
                    yield process.submit(run_row, name, replace(config, backbone=backbone), repeats).result()
                except Fisheye3RError as error:
                    yield Result(name, backbone, failure=str(error))
                except BrokenProcessPool:
                    yield Result(name, backbone, failure="its process was killed, most likely for want of memory")


def run_row(name: str, config: ModelConfig, repeats: int) -> Result:
    import torch

    from fisheye3r_ros.jobs.bench.measure import hardware, peak_bytes
    from fisheye3r_ros.models.precision import choose_device, choose_precision

    device = choose_device(config.device)
    precision = str(choose_precision(config.precision, device)).removeprefix("torch.")
    if device.index is not None:
        torch.cuda.set_device(device)
    figures = list(resolve_name(ROWS[name].function)(config, repeats))
    if device.type == "cuda":
        figures.append(Figure("peak GPU memory", peak_bytes(device) / 1e9, "GB"))
    figures.append(Figure("peak memory", peak_bytes(torch.device("cpu")) / 1e9, "GB"))
    return Result(name, config.backbone, hardware(device), precision, figures)
