"""An experiment's table and picture, and their files."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fisheye3r_ros.formats.files import atomically

FORMAT_VERSION = 1

Row = Mapping[str, str | float]  # floats are figures, and a row leaves out those that it lacks


@dataclass(frozen=True)
class Result:
    rows: Sequence[Row]
    picture: Figure

    def table(self) -> str:
        """Markdown, padded so that a terminal shows it well too."""
        columns = max(map(list, self.rows), key=len)
        columns += dict.fromkeys(name for row in self.rows for name in row if name not in columns)
        lines = [[_cell(name) for name in columns], *([_cell(row.get(name)) for name in columns] for row in self.rows)]
        widths = [max(3, *map(len, cells)) for cells in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)

    def write(self, stem: Path, about: Mapping[str, Any]) -> None:
        rows = [{name: x for name, x in row.items() if isinstance(x, str) or math.isfinite(x)} for row in self.rows]
        with atomically(stem.with_suffix(".png")) as partial:
            self.picture.savefig(partial, dpi=80)
        document = json.dumps({"version": FORMAT_VERSION, **about, "rows": rows}, indent=1)
        for suffix, text in ((".md", self.table()), (".json", document)):
            with atomically(stem.with_suffix(suffix)) as partial:
                partial.write_text(text + "\n", "utf-8", "replace")


def _cell(value: str | float | None) -> str:
    if isinstance(value, float):
        return f"{value:.{3 if abs(value) < 10 else 1}f}"
    return "" if value is None else " ".join(str(value).split()).replace("|", r"\|")


def plain(text: object) -> str:
    """A label that Matplotlib will not take for a formula."""
    return str(text).encode(errors="replace").decode().replace("$", r"\$")


def panels(titles: Sequence[str], height: float = 3.2, **options: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(3.1 * len(titles) + 1, height), layout="constrained")
    axes = figure.subplots(1, len(titles), squeeze=False, **options)[0]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(plain(title))
    return figure, axes


def bars(rows: Sequence[Row], group: str, series: str, figures: Sequence[str]) -> Figure:
    """A panel for each figure that a row has, with a bar for each row."""
    groups, names = (list(dict.fromkeys(row[key] for row in rows)) for key in (group, series))
    shown = [name for name in figures if any(name in row for row in rows)] or list(figures)
    figure, axes = panels(shown, 1.6 + 0.12 * len(groups) * (len(names) + 1), sharey=True)
    for panel, shows in zip(axes, shown, strict=True):
        handles = []
        for place, name in enumerate(names):
            own = [row for row in rows if row[series] == name]
            heights = [groups.index(row[group]) + 0.8 * ((place + 0.5) / len(names) - 0.5) for row in own]
            handles.append(panel.barh(heights, [row.get(shows, np.nan) for row in own], 0.8 / len(names)))
    axes[0].set_yticks(range(len(groups)), list(map(plain, groups)))
    axes[0].invert_yaxis()
    figure.legend(handles, list(map(plain, names)), loc="outside lower center", ncols=4, frameon=False)
    return figure
