"""How good tokens are on the held-out clips, in figures and in a picture."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from matplotlib.figure import Figure

from fisheye3r_ros.formats.files import atomically
from fisheye3r_ros.geometry.grids import bilinear, to_grid
from fisheye3r_ros.geometry.transforms import invert, length, transform
from fisheye3r_ros.mapping.cameras import Picture
from fisheye3r_ros.mapping.descriptors import Described, recognise
from fisheye3r_ros.models.backbone import Backbone
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.tokens import Tokens
from fisheye3r_ros.training.distillation.clips import Clip, Keyframe
from fisheye3r_ros.training.distillation.lessons import Lesson, answer, distorted
from fisheye3r_ros.training.distillation.teacher import Teacher, unmasked

GAIN = 0.98  # of the point error, which better tokens must get under
TRACK_SLACK = 1.05  # tracks are few, so this much of a rise is noise


@dataclass(frozen=True)
class Score:
    """Of the views that read tokens."""

    points: float  # see `point_errors`; the mean
    rays: float  # degrees, the mean
    tracks: float  # pixels between a feature and the reprojection of its match; the median, or NaN without any

    def beats(self, other: Score) -> bool:
        """The tracks keep watch on a teacher that is itself wrong."""
        return self.points < GAIN * other.points and not self.tracks > TRACK_SLACK * other.tracks


class _Answer(NamedTuple):
    poses: np.ndarray
    rays: np.ndarray
    depth: np.ndarray


class _Matches(NamedTuple):
    first: int
    second: int
    pixels: np.ndarray
    found: np.ndarray


def point_errors(points: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The distances of one view's (N, 3) points from the true ones, as shares of their range, at the median scale."""
    scale = np.median(length(true) / length(points))
    return length(scale * points - true) / length(true)


class Examiner:
    """Real fisheye clips are shown as they are, and perspective ones through a lens that is the same every time."""

    def __init__(self, network: Backbone, teacher: Teacher, clips: Sequence[Clip], kind: Kind) -> None:
        self._network, self._teacher, self._clips, self._kind = network, teacher, clips, kind

    def score(self, tokens: Tokens | None, progress: Callable[[float], None]) -> Score:
        points, rays, tracks = [], [], [np.empty(0)]
        for index, clip in enumerate(self._clips):
            progress(index / len(self._clips))
            lesson = self._lesson(index)
            ours, target = self._answer(tokens, lesson), lesson.target
            for view in _judged(lesson):
                cosines = (ours.rays[view] * target.rays[view]).sum(-1)[target.imaged[view]]
                rays.append(np.degrees(np.arccos(cosines.clip(-1, 1))).mean())
                points.append(np.nanmean(_error_map(ours, lesson, view)))
            tracks += [_reprojection(ours, clip, matches) for matches in _matches(clip) if lesson.kinds[matches.first]]
        return Score(_or_nan(np.mean, points), _or_nan(np.mean, rays), _or_nan(np.median, np.concatenate(tracks)))

    def draw(self, before: Tokens | None, after: Tokens, target_name: str, path: Path) -> None:
        """One row for each of a few views: the input, the three range images, and the two point errors."""
        titles = ["Input", target_name, "Before", "After", "Point error before", "Point error after"]
        rows = range(len(self._clips))[:: -(-len(self._clips) // 3)]
        figure = Figure(figsize=(15, 2.6 * len(rows) + 0.3), layout="constrained")
        grid = figure.subplots(len(rows), len(titles), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
        for axes, index in zip(grid, rows, strict=True):
            lesson = self._lesson(index)
            for view in _judged(lesson)[:1]:
                answers = [self._answer(tokens, lesson) for tokens in (before, after)]
                valid, lens = lesson.target.valid[view], self._clips[index].frames[view].source.lens
                shape = {"extent": (0, lens.width, lens.height, 0), "interpolation": "nearest"}
                axes[0].imshow(lesson.images[view])
                for panel, depth in zip(axes[1:], [lesson.target.depth, *(x.depth for x in answers)], strict=False):
                    relative = np.where(valid, np.log(depth[view] / np.median(depth[view][valid])), np.nan)
                    panel.imshow(relative, "turbo_r", vmin=-1.5, vmax=1.5, **shape)
                for panel, ours in zip(axes[4:], answers, strict=True):
                    errors = panel.imshow(_error_map(ours, lesson, view), "magma", vmin=0, vmax=1, **shape)
                figure.colorbar(errors, ax=axes[-1], label="Share of the range")
        for panel, title in zip(grid[0], titles, strict=True):
            panel.set_title(title)
        with atomically(path) as partial:
            figure.savefig(partial, dpi=90)

    def _lesson(self, index: int) -> Lesson:
        clip = self._clips[index]
        lesson = Lesson.of(clip, self._teacher(clip))
        return lesson if clip.wide else distorted(lesson, np.random.default_rng(index), self._network, self._kind)

    @torch.no_grad()
    def _answer(self, tokens: Tokens | None, lesson: Lesson) -> _Answer:
        return _Answer(*(field[0].cpu().numpy() for field in answer(self._network, tokens, lesson)[:3]))


def _judged(lesson: Lesson) -> list[int]:
    return [view for view, kind in enumerate(lesson.kinds) if kind and lesson.target.valid[view].any()]


def _error_map(ours: _Answer, lesson: Lesson, view: int) -> np.ndarray:
    valid = lesson.target.valid[view]
    errors = np.full(valid.shape, np.nan)
    errors[valid] = point_errors(*((x.rays[view] * x.depth[view, ..., None])[valid] for x in (ours, lesson.target)))
    return errors


def _matches(clip: Clip) -> Iterator[_Matches]:
    """Between each camera's successive frames. They owe nothing to any network."""
    last: dict[str, int] = {}
    described = [Described.of(_picture(frame)) for frame in clip.frames]
    for second, frame in enumerate(clip.frames):
        if (first := last.get(frame.source.name)) is not None:
            pixels, found = recognise(described[first], described[second])
            moved = length(found - pixels) > 1  # the others are on the vehicle, or the rim of the image circle
            if moved.any():
                yield _Matches(first, second, pixels[moved], found[moved])
        last[frame.source.name] = second


def _picture(frame: Keyframe) -> Picture:
    rgb = frame.image()
    footprint = frame.source.footprint * unmasked(frame.source, frame.source.footprint.shape)
    return Picture(rgb, cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), footprint)


def _reprojection(ours: _Answer, clip: Clip, matches: _Matches) -> np.ndarray:
    """The predicted points, moved by the predicted motion and seen through the camera's own lens."""
    first, second, pixels, found = matches
    lens, grid = clip.frames[first].source.lens, ours.rays[first] * ours.depth[first, ..., None]
    points = bilinear(grid, to_grid(pixels, (lens.width, lens.height), grid.shape))
    moved = transform(invert(ours.poses[second]) @ ours.poses[first], points)
    return np.nan_to_num(length(lens.project(moved) - found), nan=lens.width)


def _or_nan(summary: Callable[..., np.floating], values: Sequence[float] | np.ndarray) -> float:
    return float(summary(values)) if len(values) else np.nan
