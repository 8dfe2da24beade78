"""A scene as a table of primitives, and the builder that lays one out. Metres, z up, the ground at z = 0."""

import colorsys
import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.training.scenes.textures import FIRST, VARIANTS

Triple = tuple[float, float, float]
Area = tuple[float, float, float, float]  # least x, least y, greatest x, greatest y

# Every primitive is the cube |p| <= 1 cut by the quadric sum(shape * p * p) <= 1, then scaled, turned and moved.
BOX: Triple = (1e-4, 1e-4, 1e-4)
ROUNDED: Triple = (0.5, 0.5, 0.5)
CYLINDER: Triple = (1, 1, 1e-4)
WHEEL: Triple = (1, 1e-4, 1)
ELLIPSOID: Triple = (1, 1, 1)

MAX_PRIMITIVES = 2048  # a plain scene keeps half as many
# Columns of the table. TO_UNIT is the 3x3 matrix from world offsets to the unit cube; the rest follow `Material`.
CENTRE, TO_UNIT, HALF, SHAPE = slice(0, 3), slice(3, 12), slice(12, 15), slice(15, 18)
TINT, PERIOD = slice(18, 21), slice(21, 24)
TEXTURE, CONTRAST, DIRT, GLOSS, GLOW, SOFT, HOLES, SHADOW = range(24, 32)


class Material(NamedTuple):
    tint: Triple
    period: Triple  # metres per repeat of the texture along each axis; 0 stretches one repeat over the primitive
    texture: int
    contrast: float = 1
    dirt: float = 0.15
    gloss: float = 0.1
    glow: float = 0
    soft: float = 0  # 1 shades a box as if it were a cushion
    holes: float = 0  # 1 riddles the surface with gaps, as in a tree's crown
    shadow: float = 1


@dataclass(frozen=True)
class Scene:
    primitives: NDArray[np.float32]  # (MAX_PRIMITIVES, 32), the most conspicuous first
    obstacles: NDArray[np.float64]  # (n, 5): an Area and the height of what stands on it
    zone: Area  # where cameras may be
    ceiling: float  # infinite outdoors
    seed: int
    worktops: NDArray[np.float64]  # (n, 6): x, y, z, yaw, width and depth of surfaces with room at their -y side

    def is_free(self, points: NDArray[np.float64], margin: float) -> NDArray[np.bool_]:
        """Whether each of the (..., 3) points lies in the zone and `margin` clear of every obstacle."""
        xy, boxes = points[..., None, :2], self.obstacles
        over = ((xy > boxes[:, :2] - margin) & (xy < boxes[:, 2:4] + margin)).all(-1)
        blocked = (over & (points[..., 2:] < boxes[:, 4] + margin)).any(-1)
        inside = ((points[..., :2] > self.zone[:2]) & (points[..., :2] < self.zone[2:])).all(-1)
        return np.asarray(inside & ~blocked & (points[..., 2] < self.ceiling - margin))

    def ground_path(self, count: int, length: float, margin: float = 1.0) -> NDArray[np.float64]:
        """(count, 4, 4) poses on the ground, x forward and z up, along `length` metres of a free, winding path."""
        rng, along = np.random.default_rng(self.seed), np.linspace(0, 1, count)
        for attempt in range(4000):
            sway = 0.6 * 0.999**attempt * np.sin(2 * np.pi * (along + rng.random()))
            heading = rng.integers(4) * np.pi / 2 + sway
            steps = np.stack([np.cos(heading), np.sin(heading)], axis=1) * length / count
            poses = np.tile(np.eye(4), (count, 1, 1))
            poses[:, :2, 3] = rng.uniform(self.zone[:2], self.zone[2:]) + steps.cumsum(0)
            if self.is_free(poses[:, :3, 3], margin).all():
                poses[:, :3, :3] = Rotation.from_euler("z", heading[:, None]).as_matrix()
                return poses
        raise Fisheye3RError(f"scene {self.seed} has no free path of {length:g} m: shorten it or take another seed")


class Layout(random.Random):
    """A source of chance that collects primitives, each placed in the frame set by `at`."""

    def __init__(self, seed: int, detailed: bool = False) -> None:
        super().__init__(seed)
        self.detailed = detailed  # with models from the catalogue, and more of everything
        self._worktops: list[tuple[float, ...]] = []
        self._seed = seed
        self._rows: list[tuple[float, ...]] = []
        self._obstacles: list[tuple[float, ...]] = []
        self._frame = (0.0, 0.0, 0.0, 0.0)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def spread(self, low: float, high: float) -> float:
        """A log-uniform number."""
        return low * math.pow(high / low, self.random())

    def colour(self, saturation: float = 0.8, darkest: float = 0.12) -> Triple:
        hue = self.gauss(0.09, 0.04) if self.chance(0.5) else self.random()
        return colorsys.hsv_to_rgb(hue % 1, saturation * self.random() ** 2, self.uniform(darkest, 1))

    def material(self, family: str, tint: Triple | None = None, period: float = 1, **finish: float) -> Material:
        texture = FIRST[family] + int(VARIANTS * self.random())
        return Material(tint or self.colour(), (period, period, period), texture, **finish)

    def paint(self, tint: Triple | None = None, **finish: float) -> Material:
        return self.material("grain", tint, contrast=0.3 * self.random() ** 2, **finish)

    def _to_world(self, x: float, y: float, z: float, yaw: float) -> tuple[float, float, float, float]:
        x0, y0, z0, turn = self._frame
        cos, sin = math.cos(turn), math.sin(turn)
        return x0 + cos * x - sin * y, y0 + sin * x + cos * y, z0 + z, turn + yaw

    @contextmanager
    def at(self, x: float, y: float, z: float = 0, yaw: float = 0) -> Iterator[None]:
        outer, self._frame = self._frame, self._to_world(x, y, z, yaw)
        yield
        self._frame = outer

    def add(
        self, foot: Triple, size: Triple, material: Material, shape: Triple = BOX, turn: Triple = (0, 0, 0)
    ) -> None:
        """Stand a primitive on `foot`, then turn it about its centre by yaw, pitch and roll."""
        pose = self._to_world(foot[0], foot[1], foot[2] + size[2] / 2, turn[0])
        self._rows.append((*pose, turn[1], turn[2], *size, *shape, *material[0], *material[1], *material[2:]))

    def claim(self, width: float, depth: float, height: float, force: bool = False) -> bool:
        """Reserve the ground around the current origin, unless something stands there."""
        x, y, z, yaw = self._frame
        cos, sin = abs(math.cos(yaw)) / 2, abs(math.sin(yaw)) / 2
        dx, dy = cos * width + sin * depth, sin * width + cos * depth
        x0, y0, x1, y1 = x - dx, y - dy, x + dx, y + dy
        if not force and any(x0 < o[2] and x1 > o[0] and y0 < o[3] and y1 > o[1] for o in self._obstacles):
            return False
        self._obstacles.append((x0, y0, x1, y1, z + height))
        return True

    def worktop(self, width: float, depth: float, height: float) -> None:
        """Offer cameras a surface around the current origin, and keep furniture away from its -y side."""
        self._worktops.append((*self._to_world(0, 0, height, 0), width, depth))
        with self.at(0, -depth / 2 - 0.35):
            self.claim(width, 0.7, -9, force=True)

    def scene(self, zone: Area, ceiling: float = math.inf) -> Scene:
        rows = np.array(self._rows)
        size = np.sort(rows[:, 6:9], axis=1)
        distance = np.linalg.norm(rows[:, :2] - np.add(zone[:2], zone[2:]) / 2, axis=1)
        kept = MAX_PRIMITIVES if self.detailed else MAX_PRIMITIVES // 2
        rows = rows[np.argsort(-np.sqrt(size[:, 1] * size[:, 2]) / (distance + 6))[:kept]]
        half = rows[:, 6:9] / 2
        to_unit = Rotation.from_euler("ZYX", rows[:, 3:6]).inv().as_matrix() / half[:, :, None]
        table = np.concatenate([rows[:, :3], to_unit.reshape(-1, 9), half, rows[:, 9:]], axis=1)
        table[:, PERIOD] = np.where(table[:, PERIOD] > 0, table[:, PERIOD], 2 * half)
        padding = np.repeat(table[-1:], MAX_PRIMITIVES - len(table), axis=0)
        padding[:, SHADOW] = -1  # never drawn
        primitives = np.concatenate([table, padding]).astype(np.float32)
        obstacles, worktops = np.reshape(self._obstacles, (-1, 5)), np.reshape(self._worktops, (-1, 6))
        return Scene(primitives, obstacles, zone, ceiling, self._seed, worktops)
