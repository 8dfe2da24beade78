"""The experiments that score the input as it is."""

from __future__ import annotations

from operator import attrgetter

import numpy as np

from fisheye3r_ros.geometry.transforms import length
from fisheye3r_ros.jobs.evaluate.bench import Bench
from fisheye3r_ros.jobs.evaluate.report import Result, Row, bars, panels
from fisheye3r_ros.jobs.evaluate.school import SCHEMES
from fisheye3r_ros.jobs.evaluate.scores import PAPER, UNADAPTED, UNDISTORTED, Method, clouds, scored
from fisheye3r_ros.jobs.evaluate.windows import mixed, of_type


def accuracy(bench: Bench) -> Result:
    rows: list[Row] = []
    for name, windows in bench.inputs.items():
        methods = [UNADAPTED, bench.given, *bench.rivals] if of_type(windows, fisheye=True) else [UNADAPTED]
        rows += [{"Input": name, "Method": x.name, **scored(bench.model, x, windows)} for x in methods]
    return Result(rows, bars(rows, "Input", "Method", PAPER))


def schemes(bench: Bench) -> Result:
    trained = [Method(name, bench.school.tokens(name)) for name in SCHEMES] if bench.school else []
    methods = [UNADAPTED, UNDISTORTED, *trained, *bench.rivals, *[bench.given] * bool(bench.given.tokens)]
    parts = {
        "Fisheye": of_type(bench.windows, fisheye=True),
        "Mixed": mixed(bench.windows),
        "Perspective": of_type(bench.windows, fisheye=False),
    }
    rows: list[Row] = [
        {"Views": name, "Method": method.name, **scored(bench.model, method, windows)}
        for name, windows in parts.items()
        for method in methods
        if windows
    ]
    return Result(rows, bars(rows, "Views", "Method", PAPER))


def rig(bench: Bench) -> Result:
    """Only the fisheye views are scored, so that both rows of a method are of the same pairs and pixels."""
    windows, judged = mixed(bench.windows), attrgetter("fisheye")
    shown = {"Fisheyes alone": of_type(windows, fisheye=True), "With the perspective views": windows}
    rows: list[Row] = [
        {"Shown": name, "Method": method.name, **scored(bench.model, method, part, judged)}
        for method in (UNADAPTED, bench.given, *bench.rivals)
        for name, part in shown.items()
    ]
    pairs = {name: clouds(part[0], bench.given(bench.model, part[0].views), judged) for name, part in shown.items()}
    seen = {name: pair for name, pair in pairs.items() if pair}
    if not seen or (pose := windows[0].views[0].pose) is None:
        return Result(rows, bars(rows, "Shown", "Method", PAPER))

    drawn = {"Truth": next(iter(seen.values()))[1]} | {name: pair[0] for name, pair in seen.items()}
    figure, axes = panels(list(drawn), 3.4, sharex=True, sharey=True, subplot_kw={"aspect": "equal"})
    reach = np.percentile(length(drawn["Truth"] - pose[:3, 3]), 98)
    axes[0].set(xlim=(-reach, reach), ylim=(-reach, reach))
    for panel, points in zip(axes, drawn.values(), strict=True):
        right, down, ahead = ((points - pose[:3, 3]) @ pose[:3, :3]).T  # from above the first camera
        panel.scatter(right, ahead, 0.3, -down, linewidths=0)
    return Result(rows, figure)
