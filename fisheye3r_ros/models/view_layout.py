"""Where to point a few pinhole views so that together they see a fisheye's field."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from fisheye3r_ros.geometry.lens import Equirectangular, KannalaBrandt, Lens, Pinhole
from fisheye3r_ros.geometry.transforms import compose

FIELDS_OF_VIEW = (70, 80, 90, 100)  # degrees across a view's longer side: what the backbones have seen in training
WIDEST_RAY = 100  # degrees off the axis; a lens model goes on beyond that, but the image circle does not
COVERAGE = 0.9  # of the fisheye's pixels
OVERLAP = 0.06  # of a view's side, kept at each edge for its neighbours to see too

# Each pattern is the views' steps to the right and down, with the most central first.
PATTERNS = (
    ((0, 0),),
    ((-1, 0), (1, 0)),
    ((0, -1), (0, 1)),
    ((0, 0), (-1, 0), (1, 0)),
    ((-1, 1), (1, 1), (-1, -1), (1, -1)),
    ((0, 0), (-1, 1), (1, 1), (-1, -1), (1, -1)),
    ((0, 1), (0, -1), (-1, 1), (1, 1), (-1, -1), (1, -1)),
)


@dataclass(frozen=True, eq=False)
class Layout:
    pinhole: Pinhole  # of every view
    fisheye_from_view: np.ndarray  # (views, 4, 4), pure turns


def plan_views(lens: Lens, width: int, height: int) -> Layout:
    """The fewest views of this size that cover the lens, and of those the ones that waste the least on nothing."""
    if isinstance(lens, Equirectangular):
        return _cube(round((width * height) ** 0.5))
    middle = np.array([(lens.width - 1) / 2, (lens.height - 1) / 2])
    steps = np.linspace(-1, 1, 129)[None, :, None] * np.diag(middle)[:, None]
    angles = np.degrees(np.arccos(lens.unproject(middle + steps)[..., 2].clip(-1, 1)))
    # Rounded, so that a lens that is still being refined keeps its layout.
    across, down = (2 * max(5, round(reach / 2)) for reach in np.nan_to_num(angles).max(1))
    return _plan(across, down, width, height)


@lru_cache(maxsize=8)
def _cube(side: int) -> Layout:
    """Six overlapping views round the sphere. They are square whatever was asked, since others would take twelve."""
    focal, middle = side / 2 / np.tan(np.radians(FIELDS_OF_VIEW[-1] / 2)), (side - 1) / 2
    turns = Rotation.from_euler("YX", [(0, 0), (90, 0), (180, 0), (-90, 0), (0, 90), (0, -90)], degrees=True)
    return Layout(Pinhole(side, side, focal, focal, middle, middle), compose(turns.as_matrix(), np.zeros(3)))


@lru_cache(maxsize=64)
def _plan(across: int, down: int, width: int, height: int) -> Layout:
    """For an ideal fisheye that reaches so many degrees from its axis. One of its pixels is one degree."""
    focal = np.degrees(1)
    ideal = KannalaBrandt(2 * across, 2 * down, focal, focal, across - 0.5, down - 0.5)
    rim = np.cos(np.radians(min(max(across, down) * (1.2 if max(across, down) < 80 else 1), WIDEST_RAY)))
    wanted = ideal.rays(20, 20).reshape(-1, 3)
    wanted = wanted[wanted[:, 2] > rim]

    best, best_score = None, (False, -np.inf)
    for pattern in map(np.array, PATTERNS):
        if best_score[0] and best is not None and len(pattern) > len(best.fisheye_from_view):
            break
        choices = [np.arange(15, 70, 5) if steps.any() else [0] for steps in pattern.T]
        angles = np.array(list(product(*choices)))[:, None] * pattern * (1, -1)  # (layouts, views, yaw and pitch)
        turns = Rotation.from_euler("YX", angles.reshape(-1, 2), degrees=True).as_matrix()
        turns = turns.reshape(*angles.shape[:2], 3, 3)
        local = wanted @ turns
        for field_of_view in FIELDS_OF_VIEW:
            focal = max(width, height) / 2 / np.tan(np.radians(field_of_view / 2))
            pinhole = Pinhole(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)
            half = np.array([width, height]) / 2 / focal * (1 - 2 * OVERLAP * (len(pattern) > 1))
            covered = (abs(local[..., :2]) < half * local[..., 2:]).all(-1).any(1).mean(-1)
            seen = pinhole.rays(8, 8).reshape(-1, 3) @ turns.swapaxes(-1, -2)
            filled = (ideal.contains(ideal.project(seen)) & (seen[..., 2] > rim)).mean((1, 2))
            scores = zip((covered >= COVERAGE).tolist(), (2 * covered + filled).tolist(), strict=True)
            index, score = max(enumerate(scores), key=lambda item: item[1])
            if score > best_score:
                best, best_score = Layout(pinhole, compose(turns[index], np.zeros(3))), score
    assert best is not None
    return best
