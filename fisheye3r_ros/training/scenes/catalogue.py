"""Real furniture, things, plants, vehicles and people, which `fit_furniture` has turned into primitives."""

import math
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fisheye3r_ros.training.scenes import furniture as f
from fisheye3r_ros.training.scenes.layout import ELLIPSOID, Layout, Material, Triple

FILE = Path(__file__).parents[1] / "assets" / "furniture.npz"


class Model(NamedTuple):
    """It stands on the origin with its back to +y."""

    group: str
    size: Triple
    parts: list[list[Triple]]  # centre, size, turn, shape and colour


@cache
def models() -> dict[str, list[Model]]:
    found = defaultdict(list)
    with np.load(FILE) as stored:
        parts = np.split(stored["parts"].reshape(-1, 5, 3), stored["counts"].cumsum()[:-1])
        for group, size, rows in zip(stored["groups"].tolist(), stored["sizes"].tolist(), parts, strict=True):
            found[group].append(Model(group, size, rows.tolist()))
    return dict(found)


def pick(s: Layout, group: str) -> Model:
    return s.choice(models()[group])


def _finish(s: Layout, group: str, colour: Triple, repaint: bool) -> Material:
    if group == "plant" and colour[1] > max(colour[0], colour[2]):
        return f.leaves(s, 0.8, s.uniform(0.7, 1.1))
    if group == "vehicle":
        coloured = repaint and max(colour) > 0.4
        return s.paint(s.colour(s.choice([0.1, 1])) if coloured else colour, gloss=1, soft=0.5)
    if group == "person":
        return s.material("fabric", colour, s.spread(0.3, 1), soft=1, gloss=0)
    if repaint:
        return s.choice([f.veneer, f.veneer, f.cloth, f.printed if group == "small" else f.timber])(s)
    return s.material(s.choice(["wood", "grain"]), colour, contrast=s.random(), gloss=s.uniform(0, 0.6), soft=0.3)


def draw(s: Layout, model: Model) -> None:
    """The model on the current origin, in its own colours or in new ones."""
    finishes: dict[tuple[int, ...], Material] = {}
    repaint = s.chance(0.4)
    for (x, y, z), size, turn, shape, colour in model.parts:
        key = tuple(round(8 * channel) for channel in colour)
        if key not in finishes:
            finishes[key] = _finish(s, model.group, colour, repaint)
        s.add((x, y, z - size[2] / 2), size, finishes[key], ELLIPSOID if finishes[key].holes else shape, turn)


def stand(s: Layout, model: Model, against_wall: bool = False) -> None:
    """Draw the model if there is room for it. A vehicle is turned to lie along x."""
    width, depth, _ = model.size
    with s.at(0, -(depth / 2 + 0.03) * against_wall, yaw=(model.group == "vehicle" and depth > width) * math.pi / 2):
        if s.claim(*model.size):
            draw(s, model)
