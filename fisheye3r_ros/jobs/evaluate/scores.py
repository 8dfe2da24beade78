"""The ways in which a model can be shown a window, and the figures of its answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fisheye3r_ros.geometry import metrics
from fisheye3r_ros.geometry.grids import resized
from fisheye3r_ros.geometry.lens import Equirectangular
from fisheye3r_ros.geometry.transforms import transform
from fisheye3r_ros.jobs.evaluate.windows import View, Window
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.prediction import Prediction
from fisheye3r_ros.models.tokens import Tokens
from fisheye3r_ros.models.virtual_views import through_views
from fisheye3r_ros.training.distillation.teacher import on_grid

POSE, DEPTH, CHAMFER, FIELD = "Pose AUC@30", "AbsRel", "Chamfer", "FoV AUC@10"
RAYS, COVERED = "Ray error", "Covered"
PAPER = POSE, DEPTH, CHAMFER, FIELD
CLOUD_POINTS = 20_000  # of a window. Chamfer distance depends on the density, so this is part of its definition

Figures = dict[str, float]


@dataclass(frozen=True)
class Method:
    """It is told each view's type, but only `undistorts` is told the lenses."""

    name: str
    tokens: Tokens | None = None
    undistorts: bool = False

    def __call__(self, model: Model, views: Sequence[View]) -> Prediction:
        """Range is NaN where there is no answer at all. What the network merely doubts is scored."""
        if model.token_set is not self.tokens:
            model.use_tokens(self.tokens, self.name)
        images, fisheye = [view.image for view in views], [view.fisheye for view in views]
        if not (self.undistorts and any(fisheye)):
            panoramas = [view.lens if isinstance(view.lens, Equirectangular) else None for view in views]
            return model(images, fisheye=fisheye, lenses=panoramas)
        lenses = [view.lens if view.fisheye else None for view in views]
        seen, _ = through_views(model, images, np.array(fisheye), lenses, [None] * len(views))
        grids = zip(seen.depth, seen.valid, fisheye, strict=True)
        return replace(seen, depth=[np.where(valid | (not cut), depth, np.nan) for depth, valid, cut in grids])


UNADAPTED, UNDISTORTED = Method("Unadapted"), Method("Undistort first", undistorts=True)


def scored(
    model: Model, method: Method, windows: Iterable[Window], judged: Callable[[View], bool] = lambda view: True
) -> Figures:
    """The means over windows. All views are shown, and only the `judged` ones count."""
    return averaged([figures(window, method(model, window.views), judged) for window in windows])


def averaged(rows: Sequence[Figures]) -> Figures:
    """Each figure over the rows that have it."""
    names = [name for name in (*PAPER, RAYS, COVERED) if any(name in row for row in rows)]
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}


def figures(window: Window, prediction: Prediction, judged: Callable[[View], bool] = lambda view: True) -> Figures:
    """Those that the window's labels allow."""
    views = {index: view for index, view in enumerate(window.views) if judged(view)}
    result = averaged([_of_view(view, prediction.rays[i], prediction.depth[i]) for i, view in views.items()])
    posed = {index: view.pose for index, view in views.items() if view.pose is not None}
    if len(posed) > 1:
        errors = metrics.pair_errors(prediction.poses[list(posed)], np.array([*posed.values()]), window.least_baseline)
        result[POSE] = metrics.pose_auc(errors)
    if pair := clouds(window, prediction, judged):
        result[CHAMFER] = metrics.chamfer(*pair)
    return result


def _of_view(view: View, rays: np.ndarray, depth: np.ndarray) -> Figures:
    true_rays, result = view.lens.rays(*depth.shape), {}
    imaged = (on_grid(view.imaged, depth.shape) > 0) & np.isfinite(true_rays).all(-1)
    if imaged.any():
        result[RAYS] = metrics.degrees_between(rays, true_rays)[imaged].mean()
        fields, true_fields = (metrics.field_of_view(grid, imaged) for grid in (rays, true_rays))
        if (known := np.isfinite(true_fields)).any():
            result[FIELD] = metrics.field_auc(fields[known], true_fields[known])
    if view.depth is not None and (known := np.isfinite(view.depth)).any():
        depth = resized(depth, known.shape)
        result[COVERED] = np.isfinite(depth[known]).mean()
        if result[COVERED]:
            result[DEPTH] = metrics.abs_rel(depth, view.depth)[0]
    return result


def clouds(
    window: Window, prediction: Prediction, judged: Callable[[View], bool]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The predicted points, aligned, and the true ones, of the same pixels whatever the prediction."""
    ranged = {i: view for i, view in enumerate(window.views) if judged(view) and view.depth is not None}
    # Without poses, the first view's points are a cloud of their own.
    ranged = {i: view for i, view in ranged.items() if view.pose is not None} or dict(list(ranged.items())[:1])
    ours, theirs, rng = [np.empty((0, 3))], [np.empty((0, 3))], np.random.default_rng(0)
    for index, view in ranged.items():
        assert view.depth is not None
        rows, columns = rng.permutation(np.argwhere(np.isfinite(view.depth)))[: CLOUD_POINTS // len(ranged)].T
        pixels = (np.column_stack([columns, rows]) + 0.5) * (view.lens.width, view.lens.height) / view.depth.shape[::-1]
        local = view.lens.unproject(pixels - 0.5) * view.depth[rows, columns, None]
        theirs.append(local if view.pose is None else transform(view.pose, local))
        ours.append(resized(prediction.points[index], view.depth.shape)[rows, columns])
    points, true = np.concatenate(ours), np.concatenate(theirs)
    known = np.isfinite(true).all(-1)
    if np.isfinite(points[known]).all(-1).sum() < 3:
        return None
    return metrics.aligned(points[known], true[known]), true[known]
