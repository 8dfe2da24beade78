"""The adjustment on made-up landmarks all round a rig, so that some rays are past 90 degrees."""

from dataclasses import replace

import numpy as np
import pytest

from fisheye3r_ros.geometry import lens_unknowns
from fisheye3r_ros.geometry.bundle import Beliefs, Bundle
from fisheye3r_ros.geometry.lens import KannalaBrandt
from fisheye3r_ros.geometry.ray_errors import Observations, Unknowns
from fisheye3r_ros.geometry.solver import minimise
from fisheye3r_ros.geometry.transforms import from_step, invert, length, to_step, transform

LENSES = tuple(KannalaBrandt(640, 640, f, f, 320, 320, (0.02, 0, 0, 0)) for f in (160, 150))
MOUNTS = from_step(np.array([[0.0, 0, 0, 0, 0, 0], [0.5, 0, 0, 0, 1.2, 0]]))
LENS_ERROR = np.array([0.05, 0.001, 1.5, 1.5, 0.025, 0.005, 0.001, 0.00025])
POSES, CORNERS = 6, 150


def make_scene(seed, noise):
    rng = np.random.default_rng(seed)
    poses = from_step(np.cumsum(rng.normal(0, (0.3, 0.3, 0.3, 0.1, 0.1, 0.1), (POSES, 6)), 0))
    angles = rng.uniform(0, 2 * np.pi, 2 * CORNERS)
    corners = 320 + 290 * np.sqrt(rng.random((2 * CORNERS, 1))) * np.c_[np.cos(angles), np.sin(angles)]
    inverse_ranges, pairs, landmarks, pixels = rng.uniform(0.05, 0.4, 2 * CORNERS), [], [], []
    for host in (0, 1):
        own = host * CORNERS + np.arange(CORNERS)
        points = transform(poses[host] @ MOUNTS[host], LENSES[host].unproject(corners[own]) / inverse_ranges[own, None])
        for pose, camera in np.ndindex(POSES, 2):
            seen = LENSES[camera].project(transform(invert(poses[pose] @ MOUNTS[camera]), points))
            inside = length(seen - 320) < 300
            if (pose, camera) != (host, host):
                pairs.append((host, host, pose, camera))
                landmarks.append(own[inside])
                pixels.append(seen[inside] + rng.normal(0, noise, (inside.sum(), 2)))
    counts, hosts = np.array(list(map(len, landmarks))), np.repeat([0, 1], CORNERS)
    seen = Observations(np.array(pairs), counts, np.concatenate(landmarks), np.concatenate(pixels), corners, hosts)
    return rng, seen, Unknowns(poses, MOUNTS, LENSES, inverse_ranges)


def disturbed(rng, truth, amount):
    """A wrong start, and beliefs that free everything but the first pose and mount."""
    steps = amount * rng.normal(0, 0.03, (POSES + 2, 6))
    steps[[0, POSES]] = 0
    lenses = tuple(lens_unknowns.moved(lens, amount * LENS_ERROR) for lens in LENSES)
    poses, mounts = truth.poses @ from_step(steps[:POSES]), MOUNTS @ from_step(steps[POSES:])
    start = Unknowns(poses, mounts, lenses, truth.inverse_ranges * np.exp(amount * rng.normal(0, 0.2, 2 * CORNERS)))
    mount = {1: (mounts[1], np.ones(6))}
    return start, Beliefs(
        start.inverse_ranges, np.full(2 * CORNERS, 30.0), range(1, POSES), mount, dict(enumerate(lenses))
    )


@pytest.mark.parametrize("seed", range(3))
def test_poses_rig_and_lenses_are_recovered_despite_wrong_matches(seed):
    rng, seen, truth = make_scene(seed, noise=0.2)
    wrong = rng.random(len(seen.pixels)) < 0.15
    seen = replace(seen, pixels=seen.pixels + wrong[:, None] * rng.normal(0, 20, seen.pixels.shape))
    assert (LENSES[0].unproject(seen.corners[:CORNERS])[:, 2] < 0).any()
    state, beliefs = disturbed(rng, truth, 1)
    for tolerance in (8, 1):
        state = minimise(Bundle(seen, beliefs, state, tolerance), state, 20)

    errors = to_step(invert(np.r_[truth.poses, MOUNTS]) @ np.r_[state.poses, state.mounts])
    assert np.degrees(length(errors[:, 3:])).max() < 0.1
    assert length(errors[:, :3]).max() < 0.05
    np.testing.assert_allclose([lens.fx for lens in state.lenses], [160, 150], rtol=0.01)


def test_the_gradient_is_that_of_the_cost():
    rng, seen, truth = make_scene(0, noise=0.5)
    state, beliefs = disturbed(rng, truth, 0.02)
    lags = from_step(rng.normal(0, 0.001, (len(seen.pairs), 2, 6)))
    strides = [(i, i + 1, 1.01 * length(truth.poses[i + 1, :3, 3] - truth.poses[i, :3, 3]), 0.003) for i in range(3)]
    bundle = Bundle(replace(seen, lags=lags), replace(beliefs, strides=strides), state)
    equations = bundle.linearise(state)
    gradient, split = np.r_[equations.shared_gradient, equations.scalar_gradient], len(equations.shared)
    scales = np.r_[np.diag(equations.shared), equations.scalars] ** -0.5
    for index in [*range(split), split, split + CORNERS]:
        step = 0.01 * scales * (np.arange(len(scales)) == index)
        ahead, behind = (bundle.cost(bundle.moved(state, *np.split(sign * step, [split]))) for sign in (1, -1))
        assert (ahead - behind) / 0.04 == pytest.approx(gradient[index] * scales[index], abs=0.1, rel=0.02)
