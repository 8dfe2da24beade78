"""The poses of a rig's views, from soft matches and the regressed poses of a level world.

A small trunk regresses tilt and one camera's motion well, and the heading of a camera that looks elsewhere badly. One
match says little about that heading, but all the instants of a rigid rig vote for the same one.
"""

from __future__ import annotations

import numpy as np

from fisheye3r_ros.geometry.transforms import compose, from_step, invert, length, nearest_rotation, normalised
from fisheye3r_ros.models.matching import Matches

FEWEST_VIEWS = 4  # two instants of two cameras
TURNS = from_step(np.radians(np.arange(0, 360, 3))[:, None] * np.eye(6)[4])  # about the vertical
SPREAD = 0.12  # radians by which a right match misses
REACH = 0.08  # of the scene's typical range: how far from a rig's middle its cameras usually sit, looking outwards
MATCH_VOTE = 10  # against 1 each for the regressed heading and the regressed motion
FEW = 20  # matches, at which they have half their vote
OUTWARDS = 0.7  # how far that is believed over the regressed position, for a camera that looks well aside


def rig_poses(regressed: np.ndarray, matches: Matches) -> np.ndarray:
    """Better poses if the views are instants of a rig, with its cameras in one order each time; or else the same."""
    cameras = _camera_count(matches.overlap)
    if cameras == 1 or not len(matches.views):
        return regressed
    tracks, camera = regressed.reshape(-1, cameras, 4, 4), matches.views % cameras
    overlap = matches.overlap.reshape(-1, cameras, len(tracks), cameras).mean((0, 2))
    placed = np.arange(cameras) == overlap.diagonal().argmax()  # the camera that is easiest to follow
    body = _facing_its_way(tracks[:, placed], matches, placed[camera].all(1))
    mounts = (invert(body) @ tracks).mean(0)
    mounts[:, :3, :3] = nearest_rotation(mounts[:, :3, :3])
    mounts[placed] = np.eye(4)
    unit = float(np.median(length(matches.points)))
    while not placed.all():
        new = np.where(placed, -1, overlap[placed].max(0)).argmax()
        choices = np.repeat(mounts[None], len(TURNS), 0)
        choices[:, new] = _turned(mounts[new], body[0, 0], REACH * unit)
        poses = (body @ choices[:, None]).reshape(len(TURNS), -1, 4, 4)
        own, other = camera == new, placed[camera]
        votes = _agreement(poses, matches, own.all(1)) + _agreement(poses, matches, own.any(1) & other.any(1))
        motion = _same_motion(poses[:, new::cameras], tracks[:, new], 0.01 * unit)
        mounts, placed[new] = choices[(MATCH_VOTE * votes + motion + TURNS[:, 0, 0]).argmax()], True
    poses = _about_first((body @ mounts).reshape(-1, 4, 4), regressed[0])
    before, after = _agreement(np.array([regressed, poses]), matches, np.ones(len(camera), bool))
    return poses if after > before else regressed


def _camera_count(overlap: np.ndarray) -> int:
    """A view has most in common with the same camera's next one, and in a slow rig with later ones too."""
    counts = [count for count in range(1, len(overlap) // 2 + 1) if len(overlap) % count == 0]
    shared = np.array([overlap.diagonal(count).mean() for count in counts])
    return counts[(shared >= 0.9 * shared.max()).argmax()]


def _facing_its_way(track: np.ndarray, matches: Matches, own: np.ndarray) -> np.ndarray:
    """One camera's (instants, 1, 4, 4) poses, all turned on the spot by the angle that its own matches vote for."""
    choices = compose(TURNS[:, None, None, :3, :3] @ track[..., :3, :3], track[..., :3, 3])
    poses = choices[:, :, 0].repeat(len(matches.overlap) // len(track), 1)
    return choices[(MATCH_VOTE * _agreement(poses, matches, own) + TURNS[:, 0, 0]).argmax()]


def _turned(mount: np.ndarray, body: np.ndarray, reach: float) -> np.ndarray:
    """The mount at each heading. The more it looks aside, the less its regressed position counts."""
    regressed = body @ mount
    poses = TURNS @ regressed
    aside = (poses[:, :3, 2] - body[:3, 2]) * (1, 0, 1)
    trust = 1 - OUTWARDS * length(aside)[:, None].clip(max=1)
    poses[:, :3, 3] = body[:3, 3] + trust * (regressed[:3, 3] - body[:3, 3]) + (1 - trust) * reach * aside
    return invert(body) @ poses


def _agreement(poses: np.ndarray, matches: Matches, used: np.ndarray) -> np.ndarray:
    """For each row of poses, about the share of these matches that it explains."""
    pairs, pair = np.unique(matches.views[used], axis=0, return_inverse=True)
    motion = (invert(poses[:, pairs[:, 1]]) @ poses[:, pairs[:, 0]])[:, pair.ravel(), :3].astype(np.float32)
    seen = np.einsum("hnij,nj->hni", motion[..., :3], matches.points[used]) + motion[..., 3]
    near = np.exp((np.einsum("hni,ni->hn", normalised(seen), matches.rays[used]) - 1) / SPREAD**2)
    return near @ matches.confidence[used] / (matches.confidence[used].sum() + FEW)


def _same_motion(tracks: np.ndarray, regressed: np.ndarray, least: float) -> np.ndarray:
    """The cosine between the steps of each track and the regressed one, each seen from its own camera."""
    ours, theirs = ((invert(x[..., :-1, :, :]) @ x[..., 1:, :, :])[..., :3, 3] for x in (tracks, regressed))
    return (ours * theirs).sum((1, 2)) / (np.sqrt((ours**2).sum((1, 2)) * (theirs**2).sum()) + least**2)


def _about_first(poses: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Turned about the vertical and moved, so that the first view has that one's heading and place again."""
    turn = (first[:3, :3] @ poses[0, :3, :3].T)[::2, ::2]
    poses = from_step(np.arctan2(turn[0, 1] - turn[1, 0], turn.trace()) * np.eye(6)[4]) @ poses
    poses[:, :3, 3] += first[:3, 3] - poses[0, :3, 3]
    return poses
