"""Walking figures of six primitives, whose parts and joints are known."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fisheye3r_ros.geometry.transforms import length, normalised
from fisheye3r_ros.training.scenes.layout import ELLIPSOID, Layout, Material

JOINTS = ("head", "left hand", "right hand", "pelvis", "left foot", "right foot")
PARTS = ("torso", "head", "left arm", "right arm", "left leg", "right leg")
SHIRTS = {"red": (0.9, 0.15, 0.12), "green": (0.15, 0.75, 0.2), "blue": (0.15, 0.3, 0.95), "yellow": (0.95, 0.85, 0.1)}
_LIMB = (0.9, 0.9, 0.35)
_RADII = np.array([[0.15, 0.23], [0.12, 0.11], [0.07, 0.07], [0.07, 0.07], [0.1, 0.1], [0.1, 0.1]])


@dataclass(frozen=True)
class Figure:
    primitives: np.ndarray  # (frames, PARTS, columns of a scene's table)
    joints: np.ndarray  # (frames, JOINTS, 3) in the world


def walking_figure(rng: Generator, foot: np.ndarray, heading: float, shirt: str, frames: int) -> Figure:
    forward, up = np.array([np.cos(heading), np.sin(heading), 0]), np.array([0, 0, 1.0])
    left, tall, time = np.cross(up, forward), rng.uniform(0.9, 1.08), np.arange(frames)[:, None]
    pace = rng.uniform(0, 0.08)
    pelvis = foot + pace * time * forward + 0.9 * tall * up
    neck, swing = pelvis + 0.58 * tall * up, 0.4 * np.sin(rng.uniform(0, 7) + 5 * pace * time)

    def limb(root: np.ndarray, reach: float, ahead: np.ndarray, aside: float) -> tuple[np.ndarray, np.ndarray]:
        hanging = np.sin(aside) * left - np.cos(aside) * up
        return root, root + reach * tall * (np.sin(ahead) * forward + np.cos(ahead) * hanging)

    arms = [limb(neck + 0.24 * s * left - 0.06 * up, 0.68, -s * swing, s * 2.5 * rng.random() ** 2) for s in (1, -1)]
    legs = [limb(pelvis + 0.11 * s * left, 0.9, s * swing, s * rng.uniform(0, 0.3)) for s in (1, -1)]
    ends = np.array([(pelvis - 0.05 * up, neck), (neck, neck + 0.28 * up), *arms, *legs]).transpose(1, 2, 0, 3)

    span, centres = ends[1] - ends[0], ends.mean(0)  # (frames, PARTS, 3)
    across = normalised(np.cross(span, forward))
    axes = np.stack([np.cross(across, normalised(span)), across, normalised(span)], -2)
    half = np.concatenate([np.broadcast_to(_RADII, (frames, *_RADII.shape)), length(span)[..., None] / 2], -1)
    shapes = _LIMB, ELLIPSOID, *[_LIMB] * 4
    finish = np.array([(*shape, *m[0], *m[1], *m[2:]) for shape, m in zip(shapes, _clothes(rng, shirt), strict=True)])
    columns = centres, (axes / half[..., None]).reshape(frames, -1, 9), half, np.tile(finish, (frames, 1, 1))
    joints = np.stack([centres[:, 1], arms[0][1], arms[1][1], pelvis, legs[0][1], legs[1][1]], 1)
    return Figure(np.concatenate(columns, -1).astype(np.float32), joints)


def _clothes(rng: Generator, shirt: str) -> list[Material]:
    layout, shade = Layout(int(rng.integers(2**31))), rng.uniform(0.4, 1)
    top, skin = layout.paint(SHIRTS[shirt]), layout.paint((shade, 0.76 * shade, 0.64 * shade))
    return [top, skin, top, top, *[layout.paint(layout.colour())] * 2]
