"""The three steps from nothing to a trained model. Each goes on where it was stopped, alone or under `torchrun`."""

from __future__ import annotations

import hashlib
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.files import atomically
from fisheye3r_ros.genception.clips import clip_files
from fisheye3r_ros.genception.lessons import Course, make_examples, pack, unpack
from fisheye3r_ros.genception.small import new_model
from fisheye3r_ros.genception.storage import load_pipeline, save_pipeline
from fisheye3r_ros.genception.tasks import TASKS, named_tasks
from fisheye3r_ros.genception.training import fine_tune, revised
from fisheye3r_ros.models.precision import choose_device, choose_precision
from fisheye3r_ros.training.distillation.optimisation import Budget
from fisheye3r_ros.training.distillation.processes import joined, rank, wait_for_all

logger = logging.getLogger(__name__)


def start_small(clips: Sequence[Path], out: Path, steps: int, device: str) -> None:
    files = clip_files(clips)
    with joined(device) as own, _workplace(out, files, "vae") as folder:
        target = choose_device(own)
        pipeline = new_model(files, Budget(steps), folder / "checkpoint.pt", target, choose_precision("auto", target))
        if rank() == 0:
            save_pipeline(pipeline, out)


def train(
    clips: Sequence[Path],
    weights: str,
    out: Path,
    tasks: Sequence[str],
    *,
    steps: int,
    batch: int,
    pace: float = 1,
    read_only: bool = True,
    compiled: bool = False,
    device: str = "auto",
) -> None:
    """One task makes a specialist, and several a generalist. `batch` is each process's clips in a step."""
    files, names = clip_files(clips), named_tasks(tasks)
    with joined(device) as own, _workplace(out, files, weights, names, read_only) as folder:
        pipeline = load_pipeline(weights, own, "float32")
        if rank() == 0 and not (folder / "latents.pt").exists():
            logger.info("Encoding %d clips", len(files))
            with atomically(folder / "latents.pt") as partial:
                torch.save(pack(make_examples(pipeline, files, names)), partial)
        wait_for_all()
        examples = unpack(torch.load(folder / "latents.pt", weights_only=True, mmap=True))
        if lacking := [name for name in names if name not in examples and (name in tasks or not examples)]:
            raise Fisheye3RError(f"The task {lacking[0]} needs clips with {TASKS[lacking[0]].label}, and none has it.")
        logger.info("Examples: %s", ", ".join(f"{name} {len(own)}" for name, own in examples.items()))

        pipeline = revised(pipeline, examples, read_only=read_only)
        pipeline.dtype = choose_precision("auto", pipeline.device)
        for block in pipeline.network.wan.blocks if compiled else ():
            block.compile(dynamic=False)
        fine_tune(Course(pipeline, examples, batch), Budget(steps), folder / "checkpoint.pt", pace)
        if rank() == 0:
            save_pipeline(pipeline, out)


@contextmanager
def _workplace(out: Path, files: Sequence[Path], *settings: object) -> Iterator[Path]:
    """A folder beside `out` that lasts until the run succeeds. A run on other clips or settings has another."""
    if out.exists():
        raise Fisheye3RError(f"{out} exists. Choose another file, or delete it.")
    key = repr(([(file.name, file.stat().st_mtime_ns) for file in files], settings))
    folder = out.with_name(f"{out.name}.training-{hashlib.sha256(key.encode()).hexdigest()[:8]}")
    folder.mkdir(parents=True, exist_ok=True)
    yield folder
    wait_for_all()
    if rank() == 0:
        shutil.rmtree(folder)
        logger.info("Wrote %s", out)
