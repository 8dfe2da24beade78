"""Random lenses, rigs and motions: what the training scenes are seen through."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor

from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL
from fisheye3r_ros.models.compact import cell_centres
from fisheye3r_ros.training.scenes import Scene

ATTEMPTS = 24
LOWEST = 0.04  # metres from the ground to a camera
AT_WORKTOP = 0.35  # of the sequences in a scene that has one


class RandomLens(NamedTuple):
    """Lengths are in half diagonals of the network's input."""

    fx: float
    fy: float
    cx: float
    cy: float
    bend: float  # 1 is a pinhole, 0.5 stereographic, 0 equidistant, -0.4 about equisolid and -1 about orthographic
    distortion: float
    circle: float  # the radius of the image circle
    half_width: float  # these two are less than the input's where the image is letterboxed
    half_height: float
    body: float  # how much of the vehicle shows, 0 to 1
    is_fisheye: float


def random_lens(rng: Generator, aspect: float, fisheye: bool, on_vehicle: bool = False) -> RandomLens:
    width, height = aspect / math.hypot(aspect, 1), 1 / math.hypot(aspect, 1)
    if rng.random() < 0.15:
        own_aspect = rng.choice([1, 1, 4 / 3, 1.6, 16 / 9, 2.2])
        width, height = min(width, height * own_aspect), min(height, width / own_aspect)
    long, short, corner = max(width, height), min(width, height), math.hypot(width, height)
    circle, distortion = 9.0, 0.0
    if fisheye:
        bend = float(rng.choice([rng.uniform(-0.6, 0.55), rng.normal(0, 0.2), rng.uniform(-1, 0.7)]))
        kind = rng.random()
        if kind < 0.3:  # an action camera, or the middle of a wider image
            edge, field = long, rng.uniform(85, 140)
            bend = rng.uniform(0, 0.6) if rng.random() < 0.4 else bend
        elif kind < 0.5:  # full frame
            edge, field = corner, rng.uniform(140, 215)
        else:  # circular, whole or cut off at the sides
            circle = edge = rng.uniform(0.95 * short, max(1.18 * long, 0.5 * (long + corner)))
            if rng.random() < 0.3:  # cut off at two sides only
                circle = edge = rng.uniform(short, long)
            field = np.clip(rng.normal(185, 22), 125, 225) if rng.random() < 0.8 else rng.uniform(100, 160)
        angle = math.radians(field / 2)
        bend = min(bend, 1.05 / angle)
        radii = np.linspace(0, 4, 200)
        focal = edge / float(np.interp(angle, _off_axis(torch.from_numpy(radii), torch.tensor(bend)).numpy(), radii))
    else:
        field = np.clip(rng.normal(68, 12), 35, 120) if rng.random() < 0.65 else rng.uniform(35, 122)
        if on_vehicle and rng.random() < 0.4:
            field = rng.uniform(90, 125) if rng.random() < 0.6 else rng.uniform(28, 55)
        field = max(field, rng.uniform(70, 105)) if long > 2.2 * short else field
        bend, focal = 1, long / math.tan(math.radians(field / 2))
        distortion = rng.normal(0.01, 0.03) * (focal / corner) ** 2 * (rng.random() < 0.4)
        if rng.random() < 0.1:  # a hood or a port: the trunk must learn that darkness has no range
            circle = rng.uniform(0.95 * short, corner)
    cx, cy = rng.normal(0, rng.choice([0.01, 0.01, 0.04, 0.1]), 2) * (width, height)
    body = rng.uniform(0.3, 1) * (on_vehicle and rng.random() < (0.4 if fisheye else 0.15))
    stretch = math.exp(rng.uniform(-0.04, 0.04))
    return RandomLens(focal, focal * stretch, cx, cy, bend, distortion, circle, width, height, body, fisheye)


def _off_axis(radius: Tensor, bend: Tensor) -> Tensor:
    opening = bend.clamp_min(1e-3)
    return (torch.atan(opening * radius) / opening + 0.25 * bend.clamp_max(0) ** 2 * radius**3).clamp_max(3)


def lens_rays(lenses: Tensor, rows: int, columns: int) -> Tensor:
    """Unit rays (..., rows, columns, 3) of (..., fields of RandomLens)."""
    fx, fy, cx, cy, bend, distortion = lenses[..., None, None, :6].unbind(-1)
    u, v = cell_centres(rows, columns, lenses.device).unbind(-1)
    x, y = (u[:1] - cx) / fx, (v[:, :1] - cy) / fy
    radius = (x * x + (y * y + 1e-12)).sqrt()
    angle = _off_axis(radius * (1 + distortion * radius * radius), bend)
    gain = angle.sin() / radius
    return torch.stack([gain * x, gain * y, angle.cos()], -1)


def _rig(rng: Generator, count: int, reach: float, tilt: float, driven: bool) -> tuple[np.ndarray, Rotation]:
    """The positions and orientations of cameras on a body of radius `reach`."""
    kind = rng.random()
    if count == 1:
        yaw = np.array([0 if kind < 0.55 or not driven else rng.choice([2, 6, int(rng.integers(8))]) * np.pi / 4])
    elif kind < 0.25 and count == 2:  # stereo
        yaw = np.zeros(2)
    elif kind < 0.55:  # all round
        yaw = 2 * np.pi * (np.arange(count) / count + (count == 2) * rng.choice([0, 0.25]))
    else:  # a fan, such as left, front and right
        yaw = (np.arange(count) - (count - 1) / 2) * min(rng.choice([rng.uniform(0.4, 1.6), np.pi / 2]), 6.3 / count)
    positions = np.stack([np.cos(yaw), np.sin(yaw) * rng.uniform(0.5, 1), rng.normal(0, 0.1, count)], 1) * reach
    if not yaw.any():
        positions = np.outer(np.arange(count), [0, rng.choice([-0.5, 0.5]) * reach, 0])
    angles = np.stack([yaw, np.full(count, tilt), 0 * yaw], 1) + rng.normal(0, rng.choice([0.005, 0.06]), (count, 3))
    if count > 1 and rng.random() < 0.1:  # pinhole views cut out of one fisheye image
        positions, angles[:, :2] = 0 * positions, rng.choice([-1, 1], (count, 2)) * rng.uniform((0.4, 0), (0.9, 0.75))
    if rng.random() < 0.03:  # mounted on its side or upside down
        angles[:, 2] += rng.integers(1, 4) * np.pi / 2
    order = rng.permutation(count)
    return positions[order], Rotation.from_euler("ZYX", angles[order])


def _paths(rng: Generator, scene: Scene, instants: int, driven: bool) -> tuple[np.ndarray, np.ndarray]:
    """Candidate motions of a body: positions, and yaw, pitch and roll, each (ATTEMPTS, instants, 3)."""
    indoors, shape = math.isfinite(scene.ceiling), (ATTEMPTS, 1)
    low, high = ((0.15, 1.7) if indoors else (0.6, 2.4)) if driven else (0.9, 1.9 if rng.random() < 0.9 else 4)
    if driven and rng.random() < (0.3 if indoors else 0.05):  # a floor robot
        low, high = 0.05, 0.3
    start = rng.uniform([*scene.zone[:2], low], [*scene.zone[2:], high], (*shape, 3))
    target = rng.uniform([*scene.zone[:2], 0.3], [*scene.zone[2:], 1.6], (*shape, 3))
    if indoors and len(scene.obstacles) and rng.random() < 0.65:  # people point cameras at things
        things = scene.obstacles[rng.integers(len(scene.obstacles), size=shape)]
        target = np.stack([things[..., 0:4:2].mean(-1), things[..., 1:4:2].mean(-1), target[..., 2] * 0.5 + 0.3], -1)
    step = np.exp(rng.uniform(*np.log((0.04, 0.8) if indoors else (0.25, 3.5)))) * (rng.random() > 0.06)
    steps = step * np.linspace(1, 0.15, ATTEMPTS)[:, None] * rng.uniform(0.7, 1.3, instants)
    time = np.arange(instants)
    bearing = np.arctan2(*(target - start)[..., 1::-1].transpose(2, 0, 1))
    turn = rng.normal(0, rng.choice([0.01, 0.05, 0.2]), instants).cumsum() / 2 + rng.normal(0, 0.12) * time * (
        rng.random() < 0.4
    )
    if driven and rng.random() < (0.3 if indoors else 0.8):
        bearing = np.pi * np.round(bearing / np.pi) + rng.normal(0, 0.04)
    heading = bearing + turn + (rng.uniform(0, 7) if rng.random() < (0.07 if driven else 0.65) else 0)
    climb = np.broadcast_to(rng.normal(0, 0.003 if driven else 0.15, instants), heading.shape)
    positions = start + (np.stack([np.cos(heading), np.sin(heading), climb], -1) * steps[..., None]).cumsum(1)
    angles = np.stack([bearing + turn, 0 * heading, 0 * heading], -1)
    if not driven:
        view = target - (positions if rng.random() < 0.4 else start) + 0 * positions
        angles[..., 0] = np.arctan2(view[..., 1], view[..., 0]) + turn
        angles[..., 1] = np.arctan2(-view[..., 2], np.hypot(view[..., 0], view[..., 1]) + 0.2)
    shake = 0.005 if driven else rng.uniform(0.01, 0.08)
    return positions, angles + rng.normal(0, shake, (instants, 3)).cumsum(0) * (1, 0.7, 0.6)


def _paths_at_worktop(rng: Generator, scene: Scene, instants: int) -> tuple[np.ndarray, np.ndarray]:
    """As `_paths`, for a head or a wrist 0.2 to 0.8 m above a table's edge."""
    *centre, yaw, width, depth = rng.choice(scene.worktops)
    low, high = (-0.3 * width, -depth / 2 - 0.35, 0.2), (0.3 * width, -depth / 2 + 0.1, 0.8)
    step = np.exp(rng.uniform(*np.log((0.01, 0.15))))
    moves = step * (rng.normal(0, 0.6, (ATTEMPTS, 1, 3)) + rng.normal(0, 0.4, (instants, 3))) * (1, 0.5, 0.3)
    local = rng.uniform(low, high, (ATTEMPTS, 1, 3)) + moves.cumsum(1)
    local[..., 2] = local[..., 2].clip(0.15)
    gaze = rng.normal((yaw + np.pi / 2, rng.uniform(0.1, 0.85), 0), (0.45, 0.1, 0.06))
    angles = gaze + rng.normal(0, rng.uniform(0.01, 0.12), (instants, 3)).cumsum(0) * (1, 0.5, 0.3)
    return centre + local @ Rotation.from_euler("z", yaw).as_matrix().T, np.broadcast_to(angles, local.shape)


def _lenses(rng: Generator, mounts: Rotation, aspect: float, fisheye_share: float, on_vehicle: bool) -> np.ndarray:
    def lens(share: float) -> RandomLens:
        return random_lens(rng, aspect, rng.random() < share, on_vehicle)

    if len(mounts) > 2 and 0 < fisheye_share < 1 and rng.random() < 0.5:  # a pinhole ahead, and fisheyes around
        lenses = np.array([lens(1)] * len(mounts))
        lenses[mounts.as_matrix()[:, 0, 0].argmax()] = lens(0)
        return lenses
    common, alike = lens(fisheye_share), rng.choice([0.5, 1])
    return np.array([common if rng.random() < alike else lens(fisheye_share) for _ in range(len(mounts))])


def random_sequence(
    rng: Generator, scene: Scene, views: int, aspect: float, fisheye_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Poses (views, 4, 4) and lenses (views, fields) of a moving rig, instant by instant."""
    indoors, near = math.isfinite(scene.ceiling), len(scene.worktops) > 0 and rng.random() < AT_WORKTOP
    driven = not near and rng.random() < (0.5 if indoors else 0.75)
    cameras = min(views, rng.choice([1, 1, 1, 2, 3, 3, 3, 4, 6] if driven else [1, 1, 1, 1, 1, 1, 2, 3]))
    if driven and views >= 9 and rng.random() < 0.5:  # a few instants of a rig, as the mapper's windows hold
        cameras = rng.choice([3, 3, 4]) if views >= 12 else 3
    reach = rng.uniform(0.03, 0.15) if not driven else rng.uniform(0.05, 0.4 if indoors else 1.3)
    tilt = rng.choice([rng.normal(0.02, 0.05), rng.normal(0.05, 0.12), rng.uniform(-0.3, 0.7)], p=[0.5, 0.3, 0.2])
    offsets, mounts = _rig(rng, cameras, reach, 0 if near else tilt, driven)
    instant, camera = np.divmod(np.arange(views) if rng.random() < 0.85 else rng.permutation(views), cameras)

    instants = math.ceil(views / cameras)
    positions, angles = _paths_at_worktop(rng, scene, instants) if near else _paths(rng, scene, instants, driven)
    bodies = Rotation.from_euler("ZYX", angles[:, instant].reshape(-1, 3)).as_matrix().reshape(ATTEMPTS, views, 3, 3)
    centres = positions[:, instant] + (bodies @ offsets[camera, :, None])[..., 0]
    best = (scene.is_free(centres, 0.1 if near else 0.2) & (centres[..., 2] > LOWEST)).sum(1).argmax()
    poses = np.tile(np.eye(4), (views, 1, 1))
    poses[:, :3, :3] = bodies[best] @ (mounts * Rotation.from_matrix(BODY_FROM_OPTICAL[:3, :3])).as_matrix()[camera]
    poses[:, :3, 3] = centres[best]
    poses[:, 2, 3] = poses[:, 2, 3].clip(LOWEST, scene.ceiling - 0.1)
    return poses, _lenses(rng, mounts, aspect, fisheye_share, driven and not indoors)[camera]
