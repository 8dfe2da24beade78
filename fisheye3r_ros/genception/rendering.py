"""Clips of our procedural scenes with every label. Each has a scene of its own, lit without shadows to save time."""

from __future__ import annotations

import math
from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor

from fisheye3r_ros.genception.clips import Clip
from fisheye3r_ros.genception.figures import PARTS, SHIRTS, Figure, walking_figure
from fisheye3r_ros.geometry.lens import Pinhole
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, compose, invert
from fisheye3r_ros.training import raycast, shading
from fisheye3r_ros.training.scenes import Scene, layout, make_scene, textures

KINDS = ("room", "corridor", "hall", "street", "park")
TILE = 8
ATTEMPTS = 32
IN_VIEW = 0.015  # the share of the pixels that a figure must cover for its joints to be labels


def render_clip(seed: int, frames: int, height: int, width: int) -> Clip:
    """The same seed always gives the same clip."""
    rng = np.random.default_rng(seed)
    scene = make_scene(KINDS[seed % len(KINDS)], seed)
    half_field, aspect = math.radians(rng.uniform(55, 100) / 2), rng.uniform(1.25, 1.8)
    fx, fy = width / 2 / math.tan(half_field), height / 2 / math.tan(half_field) * aspect
    lens = Pinhole(width, height, fx, fy, (width - 1) / 2, (height - 1) / 2)
    # A shorter clip is filled up with its last frame, as those of a mapper are.
    distinct = frames if rng.random() < 0.6 else int(rng.integers(1, frames))
    poses, shirts = _path(rng, scene, distinct), rng.permutation(list(SHIRTS))
    figures = _figures(rng, scene, poses, half_field, shirts[: rng.choice([0, 0, 1, 1, 2])].tolist())
    labels = _look(scene, figures, lens, poses) | {"poses": poses}
    if figures and (labels["instances"] == 1).mean() > IN_VIEW:
        seen = invert(poses)[:, None]
        labels["keypoints"] = (seen[..., :3, :3] @ figures[0].joints[..., None] + seen[..., :3, 3:])[..., 0]
    phrases = [f"the person in {shirt}." for shirt in shirts[: max(len(figures), rng.integers(1, 3))]]
    shown = np.arange(frames).clip(max=distinct - 1)
    return Clip(
        **{name: label[shown] for name, label in labels.items()},
        intrinsics=np.array([fx, fy, lens.cx, lens.cy]),
        phrases=np.array(phrases) if figures else None,
    )


def _path(rng: Generator, scene: Scene, frames: int) -> np.ndarray:
    """Of a camera on a robot or in a hand: mostly level and looking ahead, but also tilted, or looking sideways."""
    indoors, time = math.isfinite(scene.ceiling), np.arange(frames)
    low, high = (0.5, 1.7) if indoors else (1, 2)
    starts = rng.uniform([*scene.zone[:2], low], [*scene.zone[2:], high], (ATTEMPTS, 1, 3))
    ahead = rng.uniform(scene.zone[:2], scene.zone[2:], (ATTEMPTS, 1, 2)) - starts[..., :2]
    bearing = np.arctan2(ahead[..., 1], ahead[..., 0]) + rng.normal(0, 0.02) * time
    aside = 0 if rng.random() < 0.7 else rng.uniform(-1.8, 1.8)
    step = np.exp(rng.uniform(*np.log((0.03, 0.3) if indoors else (0.15, 1.2))))
    places = starts + step * np.stack([np.cos(bearing), np.sin(bearing), 0 * bearing], -1).cumsum(1)
    chosen = scene.is_free(places, 0.8).sum(1).argmax()
    tilt = rng.normal(0.04, 0.08) if rng.random() < 0.8 else rng.uniform(-0.5, 0.6)
    angles = np.stack([bearing[chosen] + aside, tilt + 0 * time, rng.normal(0, 0.03) + 0 * time], -1)
    angles += rng.normal(0, rng.choice([0.003, 0.015]), angles.shape).cumsum(0)
    angles[:, 0] += rng.normal(0, 0.04) * time
    return compose(Rotation.from_euler("ZYX", angles).as_matrix(), places[chosen]) @ BODY_FROM_OPTICAL


def _figures(rng: Generator, scene: Scene, poses: np.ndarray, half_field: float, shirts: list[str]) -> list[Figure]:
    """Those that there is room for in front of the camera, the nearest first."""
    figures, bearing, nearest = [], math.atan2(poses[-1, 1, 2], poses[-1, 0, 2]), 1.6
    for shirt in shirts:
        angles = bearing + 0.7 * half_field * rng.uniform(-1, 1, ATTEMPTS)
        ranges = nearest + rng.uniform(0, 2, ATTEMPTS)
        feet = (
            poses[-1, :3, 3] * (1, 1, 0) + np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1) * ranges[:, None]
        )
        free = np.flatnonzero(scene.is_free(feet + np.array([0, 0, 0.5]), 0.2))
        if not len(free):
            break
        heading, nearest = angles[free[0]] + np.pi + rng.uniform(-0.9, 0.9), ranges[free[0]] + 0.5
        figures.append(walking_figure(rng, feet[free[0]], heading, shirt, len(poses)))
    return figures


def _look(scene: Scene, figures: list[Figure], lens: Pinhole, poses: np.ndarray) -> dict[str, np.ndarray]:
    """The figures move, so to the ray caster each frame is a scene."""
    frames, rays = len(poses), lens.rays()
    still = scene.primitives[scene.primitives[:, layout.SHADOW] >= 0]
    table = torch.from_numpy(np.concatenate([np.tile(still, (frames, 1, 1)), *(f.primitives for f in figures)], 1))
    grid = torch.tensor(rays @ poses[:, None, :3, :3].swapaxes(-1, -2), dtype=torch.float32)
    directions = grid.unflatten(2, (-1, TILE)).unflatten(1, (-1, TILE)).transpose(2, 3).reshape(frames, -1, TILE**2, 3)
    origins = torch.tensor(poses[:, None, None, :3, 3], dtype=torch.float32).expand_as(directions)

    def untiled(values: Tensor) -> np.ndarray:
        tiles = values.reshape(frames, lens.height // TILE, -1, TILE, TILE, *values.shape[3:])
        return tiles.transpose(2, 3).reshape(*grid.shape[:3], *values.shape[3:]).numpy()

    light, atlas = shading.light(scene), torch.from_numpy(textures.atlas())
    lighting = shading.Lighting(*(field.expand(frames, *field.shape) for field in light))
    hits = raycast.first_hits(table, origins, directions)
    found = shading.surface(table, hits, origins, directions, atlas)
    colour = untiled(shading.radiance(found, origins, directions, lighting, _no_shadows(frames), atlas))
    start, heading = raycast.into_unit_cube(raycast.rows_of(table, hits), origins, directions)
    x, y, z = (untiled(s + found[0] * h) for s, h in zip(start, heading, strict=True))

    distance = untiled(found[0])
    solid = distance < raycast.FAR
    instance, part = np.divmod(np.where(solid, untiled(hits) - len(still), -1), len(PARTS))
    normals = untiled(found[1].movedim(0, -1)) @ poses[:, None, :3, :3] * solid[..., None]
    surface = np.stack([part + 1, np.arctan2(y, x) / (2 * np.pi) + 0.5, (z.clip(-1, 1) + 1) / 2], -1)
    exposed = 1 - np.exp(-0.35 * colour / colour.mean())  # as a camera that sets its own exposure
    return {
        "rgb": np.rint(255 * exposed ** (1 / 2.2)).astype(np.uint8),
        "depth": np.where(solid, distance * rays[..., 2], np.inf).astype(np.float16),
        "normals": normals.astype(np.float16),
        "instances": (instance + 1).clip(min=0).astype(np.uint8),
        "surface": (surface * (instance >= 0)[..., None]).astype(np.float16),
    }


@cache
def _no_shadows(frames: int) -> Tensor:
    return torch.full((frames, shading.LIGHTS, shading.SHADOW_SIZE, shading.SHADOW_SIZE), -torch.inf)
