"""The experiments that see the input's fisheye frames, and their labels, through other lenses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fisheye3r_ros.geometry.grids import nearest
from fisheye3r_ros.geometry.lens import Fisheye624, KannalaBrandt, Lens, Omni
from fisheye3r_ros.jobs.evaluate.bench import Bench, UnfitInputError
from fisheye3r_ros.jobs.evaluate.report import Result, Row, bars, panels
from fisheye3r_ros.jobs.evaluate.school import TAUGHT, WARPS_ONLY
from fisheye3r_ros.jobs.evaluate.scores import CHAMFER, RAYS, UNADAPTED, Method, scored
from fisheye3r_ros.jobs.evaluate.windows import View, Window, of_type
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.training.distillation.lessons import rephotograph

SIDE = 448
SHOWN = 0.9  # of a new lens's picture, which a frame must hold to be seen through it
GAIN, CALLED, WRONG = "Gain, %", "Called fisheye, %", "Wrong, %"


def _reaching(kind: type[Lens], terms: Sequence[float], degrees: float, radius: float, size: tuple[int, int]) -> Lens:
    """A centred lens that puts a ray so many degrees off its axis at this radius."""
    angle, (width, height) = np.radians(degrees), size
    focal = radius / kind(1, 1, 1, 1, 0, 0, tuple(terms)).project(np.array([np.sin(angle), 0, np.cos(angle)]))[0]
    return kind(width, height, float(focal), float(focal), (width - 1) / 2, (height - 1) / 2, tuple(terms))


def _hemisphere(kind: type[Lens], *terms: float) -> Lens:
    return _reaching(kind, terms, 89.9, SIDE / 2, (SIDE, SIDE))  # an orthographic lens folds back at 90


def squeezing(percent: int, field: float) -> Lens:
    """A 4:3 lens of this diagonal field, whose corners are so much closer to the middle than a pinhole's."""
    share, cosine = percent / 100, np.cos(np.radians(field / 2))
    return _reaching(Omni, [cosine * share / (1 - share - cosine)], field / 2, SIDE * 5 / 8, (SIDE, SIDE * 3 // 4))


# The last two are the series of 2 sin(t / 2) and of sin(t).
LENSES = {
    "Kannala-Brandt, out of range": _hemisphere(KannalaBrandt, 0.2, -0.05),
    "Fisheye624": _hemisphere(Fisheye624, -0.03, 0.1, -0.07, 0.012, 1e-3, -4e-4, 2e-3, -1e-3, 2e-3, -5e-4, -2e-3, 5e-4),
    "Mei": _hemisphere(Omni, 2.2, 0.02, 1.6),
    "Equidistant": _hemisphere(KannalaBrandt),
    "Stereographic": _hemisphere(Omni, 1),
    "Equiangular": _hemisphere(KannalaBrandt, -1 / 24, 1 / 1920, -1 / 322560),
    "Orthographic": _hemisphere(KannalaBrandt, -1 / 6, 1 / 120, -1 / 5040, 1 / 362880),
}
FIELDS = {0: 120, 10: 120, 20: 120, 25: 120, 35: 120, 45: 120, 60: 145, 75: 160}  # for each strength of distortion
STRENGTHS = {percent: squeezing(percent, field) for percent, field in FIELDS.items()}


@lru_cache(maxsize=4)
def _sources(lens: Lens, source: Lens) -> tuple[np.ndarray, np.ndarray]:
    """The pixels of `lens` that look forward, and where those lie in the source."""
    rays = lens.rays()
    ahead = rays[..., 2] > 0
    return ahead, np.where(ahead[..., None], source.project(rays), np.nan)


def through(view: View, lens: Lens) -> View | None:
    """The view as this lens would have taken it, unless too much of that is missing. Range needs no conversion."""
    (ahead, pixels), size = _sources(lens, view.lens), (view.lens.width, view.lens.height)
    imaged = nearest(view.imaged, pixels, size, outside=0).astype(np.uint8)
    if imaged.sum() < SHOWN * ahead.sum():
        return None
    image = rephotograph(view.image, view.lens, lens) * ahead[..., None]
    depth = None if view.depth is None else nearest(view.depth, pixels, size)
    return View(view.camera, image, lens, lens.is_fisheye, imaged, view.pose, depth)


def retaken(windows: Sequence[Window], lenses: Sequence[Lens]) -> list[list[Window]]:
    """For each lens, one window for each fisheye camera that is wide enough for all of them."""
    own = [part for window in of_type(windows, fisheye=True) for part in window.by_camera()]
    own.sort(key=lambda window: repr(window.views[0].lens))  # for the cache
    seen = [[[through(view, lens) for view in window.views] for window in own] for lens in lenses]
    whole = [index for index in range(len(own)) if all(all(views[index]) for views in seen)]
    if not whole:
        raise UnfitInputError("a fisheye camera that sees about 180 degrees, across and down")
    return [[replace(own[index], views=list(filter(None, views[index]))) for index in whole] for views in seen]


def lenses(bench: Bench) -> Result:
    trained = [Method(name, bench.school.tokens(name)) for name in (WARPS_ONLY, TAUGHT)] if bench.school else []
    methods = [UNADAPTED, *trained, *bench.rivals, bench.given]
    ranged = [window for window in bench.windows if any(view.depth is not None for view in window.views)]
    rows: list[Row] = []
    gains: list[list[float]] = []
    for name, windows in zip(LENSES, retaken(ranged, list(LENSES.values())), strict=True):
        scores = [scored(bench.model, method, windows) for method in methods]
        gains.append([100 * (1 - x.get(CHAMFER, np.nan) / scores[0].get(CHAMFER, np.nan)) for x in scores])
        rows += [
            {"Lens": name, "Method": method.name, **score, GAIN: gain}
            for method, score, gain in zip(methods, scores, gains[-1], strict=True)
        ]
    picture = bars(rows, "Lens", "Method", [CHAMFER, RAYS])
    means = zip(methods[1:], np.mean(gains, axis=0)[1:].tolist(), strict=True)
    return Result([*rows, *({"Lens": "Mean", "Method": method.name, GAIN: gain} for method, gain in means)], picture)


def calls(model: Model, windows: Sequence[Window]) -> tuple[float, float]:
    """The percentages of views that the classifier in use calls fisheye, and that it gets wrong."""
    views = [view for window in windows for view in window.views]
    called = np.array([model.fisheye_probability([view.image])[0] > 0.5 for view in views])
    return 100 * float(called.mean()), 100 * float((called != [view.fisheye for view in views]).mean())


def classifier(bench: Bench) -> Result:
    """Each lens is scored under both calls, so the cost of the wrong one is the gap between them."""
    rows: list[Row] = []
    for percent, windows in zip(STRENGTHS, retaken(bench.windows, list(STRENGTHS.values())), strict=True):
        forced = [replace(window, views=[replace(view, fisheye=True) for view in window.views]) for window in windows]
        scores = {
            "as perspective": scored(bench.model, UNADAPTED, windows),
            "as fisheye": scored(bench.model, bench.given, forced),
        }
        called, wrong = calls(bench.model, windows)
        kind = "fisheye" if STRENGTHS[percent].is_fisheye else "perspective"
        both = {f"{name} {call}": x[name] for name in (RAYS, CHAMFER) for call, x in scores.items() if name in x}
        rows.append({"Distortion, %": percent, "Type": kind, CALLED: called, WRONG: wrong, **both})

    shown = [CALLED, RAYS, CHAMFER][: 2 + (f"{CHAMFER} as fisheye" in rows[0])]
    figure, axes = panels(shown, subplot_kw={"xlabel": "Distortion, %"})
    for panel, title in zip(axes, shown, strict=True):
        for name in (name for name in rows[0] if name.startswith(title)):
            panel.plot(list(STRENGTHS), [row[name] for row in rows], "o-", label=name.removeprefix(title))
        panel.axhline(0, color="grey", linewidth=0.5)
    axes[-1].legend(frameon=False)
    return Result(rows, figure)
