"""Tokens trained afresh with other numbers K of them in a layer, and from other layers L0 on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from fisheye3r_ros.jobs.evaluate.bench import Bench
from fisheye3r_ros.jobs.evaluate.lenses import STRENGTHS, WRONG, calls, retaken
from fisheye3r_ros.jobs.evaluate.report import Result, Row, panels
from fisheye3r_ros.jobs.evaluate.school import TAUGHT
from fisheye3r_ros.jobs.evaluate.scores import CHAMFER, RAYS, UNADAPTED, Figures, Method, scored
from fisheye3r_ros.jobs.evaluate.windows import Window, of_type
from fisheye3r_ros.models.model import Model

COUNTS = 1, 4, 8, 16
QUARTERS = 1, 2, 3  # of the encoder's depth


@contextmanager
def split_at(model: Model, layer: int) -> Iterator[None]:
    """The model with another L0, and no tokens before or after."""
    encoder = model.network.encoder
    spec = encoder.spec
    model.use_tokens(None, None)
    encoder.spec = replace(spec, stem_depth=layer)
    try:
        yield
    finally:
        model.use_tokens(None, None)
        encoder.spec = spec


def _each_fisheye(bench: Bench) -> list[Window]:
    """Cameras apart, since the error of the poses between them would hide what the tokens change."""
    return [part for window in of_type(bench.windows, fisheye=True) for part in window.by_camera()]


def token_counts(bench: Bench) -> Result:
    assert bench.school
    methods = {0: UNADAPTED} | {count: Method(TAUGHT, bench.school.tokens(TAUGHT, count)) for count in COUNTS}
    return _curves("K", {count: scored(bench.model, method, _each_fisheye(bench)) for count, method in methods.items()})


def first_layers(bench: Bench) -> Result:
    assert bench.school
    model, scores = bench.model, {}
    bent = [window for windows in retaken(bench.windows, list(STRENGTHS.values())) for window in windows]
    bent = [replace(window, views=window.views[:1]) for window in bent]
    for layer in (quarter * model.network.encoder.spec.depth // 4 for quarter in QUARTERS):
        with split_at(model, layer):
            tokens = bench.school.tokens(TAUGHT)
            method = Method(TAUGHT, replace(tokens, tensors=tokens.tensors | bench.school.classifier()))
            scores[layer] = scored(model, method, _each_fisheye(bench))
            scores[layer][WRONG] = calls(model, bent)[1]
    return _curves("L0", scores)


def _curves(name: str, scores: dict[int, Figures]) -> Result:
    rows: list[Row] = [{name: value, **figures} for value, figures in scores.items()]
    shown = [figure for figure in (CHAMFER, RAYS, WRONG) if figure in rows[0]]
    picture, axes = panels(shown, 2.6, subplot_kw={"xlabel": name, "xticks": list(scores)})
    for panel, figure in zip(axes, shown, strict=True):
        panel.plot(list(scores), [row[figure] for row in rows], "o-")
        panel.axhline(0, color="grey", linewidth=0.5)
    return Result(rows, picture)
