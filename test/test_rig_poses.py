import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from fisheye3r_ros.geometry.lens import KannalaBrandt
from fisheye3r_ros.geometry.metrics import degrees_between, pair_errors
from fisheye3r_ros.geometry.transforms import from_step, invert, normalised, transform
from fisheye3r_ros.models.backbone import Output
from fisheye3r_ros.models.matching import PER_PAIR, Matches, soft_matches
from fisheye3r_ros.models.rig_poses import rig_poses


def level(x, z, degrees):
    return from_step(np.array([x, 0, z, 0, np.radians(degrees), 0]))


def drive(mounts):
    return np.array([level(0.1 * step**2, step, 6 * step) @ mount for step in range(4) for mount in mounts])


def matches_of(poses, rng, wrong=0.3):
    """Between views of 140 degrees, of points about 10 m away."""
    world = normalised(rng.normal(0, (1, 0.3, 1), (150, 3))) * rng.uniform(7, 13, (150, 1))
    local = np.array([transform(pose, world) for pose in invert(poses)])
    seen = normalised(local)[..., 2] > np.cos(np.radians(70))
    shared = seen[:, None] & seen & ~np.eye(len(poses), dtype=bool)[..., None]
    host, target, point = np.nonzero(shared)
    rays = local[target, np.where(rng.random(len(point)) < wrong, rng.permutation(point), point)]
    rays = normalised(normalised(rays) + rng.normal(0, 0.05, rays.shape))
    overlap = shared.sum(-1) / seen.sum(-1).mean()
    return Matches(np.c_[host, target], local[host, point], rays, np.ones(len(host)), overlap)


@pytest.mark.parametrize("seed", range(4))
def test_matches_turn_a_rigs_cameras_the_right_way(seed):
    rng = np.random.default_rng(seed)
    true = drive([level(0, 0, 0), level(-0.8, -0.8, -90), level(0.8, -0.8, 90)])
    guess = drive([level(0, 0, 0), *(level(0, 0, rng.uniform(-180, 180)) for _ in range(2))])
    found = rig_poses(guess, matches_of(true, rng))
    assert pair_errors(found, true)[:, 0].max() < 10
    assert np.median(pair_errors(found, true)[:, 1]) < 15
    np.testing.assert_allclose(found[0], guess[0], atol=1e-9)


def test_one_cameras_poses_are_left_alone():
    true = np.array([level(0, step, 25 * step) for step in range(6)])
    assert rig_poses(true, matches_of(true, np.random.default_rng(0))) is true


def test_cameras_that_are_no_rig_keep_poses_that_fit_the_matches_better():
    true = np.array([level(0, step, turn) for step in range(3) for turn in (0, 100 + 30 * step)])
    assert rig_poses(true, matches_of(true, np.random.default_rng(0))) is true


def test_patches_are_found_by_their_descriptors_or_not_at_all():
    rays = torch.tensor(KannalaBrandt(70, 56, 40, 40, 34.5, 27.5).rays(), dtype=torch.float32)
    descriptors = normalize(torch.randn(2, 8, 10, 64, generator=torch.Generator().manual_seed(0)), dim=-1)
    ones = torch.ones(1, 3, 56, 70)
    views = torch.stack([descriptors[0], descriptors[0].flip(1), descriptors[1]])
    matches = soft_matches(Output(torch.empty(0), rays.expand(1, 3, -1, -1, -1), 2 * ones, ones, ones, views[None]))
    assert sorted(map(tuple, matches.views.tolist())) == [(0, 1)] * PER_PAIR + [(1, 0)] * PER_PAIR
    assert degrees_between(matches.points * (-1, 1, 1), matches.rays).max() < 0.1
    np.testing.assert_allclose(matches.overlap, [[0, 1, 0], [1, 0, 0], [0, 0, 0]], atol=0.02)
