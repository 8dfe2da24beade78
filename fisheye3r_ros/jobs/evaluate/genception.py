"""`fisheye3r eval --backbone genception`, from the labelled input to each switch's files."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from fisheye3r_ros.config import Distillation
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.files import files_in
from fisheye3r_ros.genception import load, require
from fisheye3r_ros.genception.card import Card
from fisheye3r_ros.genception.clips import Clip, clip_files
from fisheye3r_ros.jobs.evaluate.plan import SWITCHES, TRAINING, Plan
from fisheye3r_ros.jobs.evaluate.report import Result, bars
from fisheye3r_ros.jobs.evaluate.windows import View, of_type, read_windows
from fisheye3r_ros.models.preprocess import resample

logger = logging.getLogger(__name__)


def evaluate(plan: Plan, config: Distillation) -> Iterator[tuple[str, Result]]:
    """Each switch's result, once its files are written. `config.distill` names the clips that they may train on."""
    require()
    from fisheye3r_ros.genception import scores, switches

    if plan.rivals:
        raise Fisheye3RError("genception has no calibration tokens to compare.")
    files = clip_files(map(Path, config.distill.inputs))
    pipeline = load(config.model.weights, config.model.device, config.model.precision)
    clips = [clip for path in plan.inputs for clip in _clips(path, config, pipeline.card, plan.windows)]
    if not clips:
        raise Fisheye3RError("The input has no perspective camera, and genception is scored only on those.")
    at_hand = {name for clip in clips for name, label in vars(clip).items() if label is not None}
    names = [
        name for name in plan.names if plan.admits(name, SWITCHES[name], at_hand | ({TRAINING} if files else set()))
    ]
    about = {
        "backbone": config.model.backbone,
        "weights": pipeline.source,
        "device": str(pipeline.device),
        "precision": str(pipeline.dtype).removeprefix("torch."),
        "inputs": {"paths": list(map(str, plan.inputs)), "clips": len(clips)},
        "training": {"inputs": config.distill.inputs, "steps": config.distill.steps} if files else None,
    }
    plan.out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".training-", dir=plan.out) as scratch:
        trial = switches.Trial(scores.Exam.of(pipeline, clips), files, config.distill.steps, Path(scratch))
        for name in names:
            logger.info("Running %s", name)
            rows = getattr(switches, name)(trial)
            figures = list(dict.fromkeys(key for row in rows for key in row))[1:]
            result = Result(rows, bars(rows, "Method", "Method", figures or ["No labels"]))
            result.write(plan.out / name, {"experiment": name, **about})
            yield name, result


def _clips(path: Path, config: Distillation, card: Card, count: int) -> list[Clip]:
    """A folder's clips, or a labelled recording's windows, camera by camera."""
    if files := files_in(path, (".npz",)):
        return list(map(Clip.read, files))
    windows = of_type(read_windows(path, config, card.frames, count), fisheye=False)
    return [_clip(own.views[: card.frames], card) for window in windows for own in window.by_camera()]


def _clip(views: list[View], card: Card) -> Clip:
    lens, unknown = views[0].lens.resized(card.width, card.height), np.full((1, 1), np.nan)
    ranges = [unknown if view.depth is None else view.depth for view in views]
    ranges = [cv2.resize(grid, (card.width, card.height), interpolation=cv2.INTER_NEAREST_EXACT) for grid in ranges]
    poses = [view.pose for view in views if view.pose is not None]
    return Clip(
        rgb=np.array([resample(view.image, card.height, card.width) for view in views]),
        intrinsics=np.array([lens.fx, lens.fy, lens.cx, lens.cy]),
        depth=np.array(ranges) * lens.rays()[..., 2] if np.isfinite(ranges).any() else None,
        poses=np.array(poses) if len(poses) == len(views) else None,
    )
