import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

import fisheye3r_ros
from fisheye3r_ros.models.backbone import Output
from fisheye3r_ros.models.heads import rotate
from fisheye3r_ros.training import batches
from fisheye3r_ros.training.batches import Diet, mirrored, photographs, stream
from fisheye3r_ros.training.loop import Run, optimise
from fisheye3r_ros.training.losses import match_losses, output_losses, overshoot_losses
from fisheye3r_ros.training.muon import Muon

CPU = torch.device("cpu")
SMALL = Diet(lengths=(3,), fisheye_shares=(0.5,), scenes=1, views=3, batches=1, samples=1)


@pytest.fixture(scope="module")
def batch():
    return next(stream(SMALL, CPU, first_draw=5))


def world_points(batch):
    poses = batch.poses[:, :, None, None]
    return rotate(poses[..., :3, :3], batch.rays * batch.depth[..., None]) + poses[..., :3, 3]


def perfect(batch, scale=1.0):
    poses = batch.poses.clone()
    poses[..., :3, 3] *= scale
    return Output(poses, batch.rays, scale * batch.depth, torch.ones_like(batch.depth), 60.0 * batch.valid - 30)


def test_the_labels_of_all_views_put_one_level_floor_below_the_first(monkeypatch):
    monkeypatch.setattr(batches, "KIND_SHARES", {"hall": 1})  # where nothing hides the floor
    batch = next(stream(SMALL, CPU, first_draw=5))
    assert batch.poses[0, 0, :3, 3].abs().max() == 0
    floors = [
        heights[valid].quantile(0.97)
        for heights, valid in zip(world_points(batch)[0, ..., 1], batch.valid[0], strict=True)
    ]
    assert 0.1 < min(floors) < max(floors) < min(floors) + 0.05


def test_mirroring_mirrors_the_world(batch):
    other = mirrored(batch)
    torch.testing.assert_close(world_points(other), world_points(batch).flip(-2) * torch.tensor([-1, 1, 1]))
    torch.testing.assert_close(other.poses.det(), torch.ones(1, 3))


@pytest.mark.parametrize("scale", [1, 2])
def test_only_the_metric_loss_minds_the_scale(batch, scale):
    terms = output_losses(perfect(batch, scale), batch)
    assert terms.pop("metric") == pytest.approx(0.15 * np.log(scale), abs=1e-3)
    assert max(terms.values()) < 1e-3


def test_wrong_poses_are_penalised(batch):
    terms = output_losses(perfect(batch)._replace(poses=batch.poses.roll(1, 1)), batch)
    assert min(terms["turn"], terms["shift"]) > 0.003


def test_only_range_that_is_too_far_overshoots(batch):
    def overshoot(factor):
        depth = batch.depth.clone()
        depth[..., ::8, :] *= factor
        return overshoot_losses(perfect(batch, 3)._replace(depth=3 * depth), batch)["overshoot"]

    assert overshoot(2) == pytest.approx(np.log(2) / 4, rel=0.2)
    assert overshoot(0.5) < 0.25 * overshoot(2)


def test_a_patch_must_be_found_where_its_point_is(batch):
    twice = batch._make(field[:, [0, 0]] for field in batch)
    own = normalize(torch.randn(*batch.grid, 64, generator=torch.Generator().manual_seed(0)), dim=-1)

    def surprise(other):
        torch.manual_seed(0)
        return match_losses(perfect(twice)._replace(descriptors=torch.stack([own, other])[None]), twice)["match"]

    assert surprise(own) < surprise(own.roll(1, 1)) < surprise(own.roll(5, 1))


def test_a_photograph_teaches_rays_and_gravity_but_no_range():
    panorama = np.zeros((64, 128, 3), np.uint8)
    panorama[:32] = 255
    torch.manual_seed(0)
    real = next(photographs([panorama], 4, seed=0))
    brightness, downwards = real.images.mean(2)[..., ::2, ::2], world_points(real)[..., 1]
    assert brightness[real.imaged & (downwards < -0.1)].mean() > 3 * brightness[real.imaged & (downwards > 0.1)].mean()
    guess = perfect(real)._replace(depth=1 + torch.rand_like(real.depth), valid_logit=torch.ones_like(real.depth))
    assert max(output_losses(guess, real).values()) < 1e-3


def test_muon_steps_along_the_orthogonalised_gradient():
    matrix = torch.zeros(3, 4, requires_grad=True)
    matrix.grad = torch.eye(3, 4) * torch.tensor([[10], [-1], [0.2]])
    Muon([matrix], lr=1, weight_decay=0).step()
    torch.testing.assert_close(matrix.detach(), torch.eye(3, 4) * torch.tensor([[-1], [1], [-1]]), atol=0.35, rtol=0)


def test_a_finished_run_is_restored_and_not_repeated(tmp_path):
    def train():
        value, calls = torch.zeros(1, requires_grad=True), []

        def losses(_):
            calls.append(None)
            return {"distance": (value - 1).square().sum()}

        optimiser = torch.optim.Adam([value], 0.1)
        optimise(Run(tmp_path, 0.2, CPU), "test", [optimiser], lambda _: iter(int, 1), losses, lambda: None)
        return value.item(), len(calls)

    (trained, steps), (restored, more_steps) = train(), train()
    assert steps > 0
    assert (restored, more_steps) == (trained, 0)


def retrain(*arguments):
    command = [sys.executable, "-m", "fisheye3r_ros.training", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_the_commands_give_a_model_that_loads(tmp_path):
    assert "not found" in retrain("tokens", "--out", tmp_path).stderr
    briefly = "--minutes", 0.01
    steps = ("backbone", *briefly), ("tokens", *briefly), ("stock", "--scenes", 1), ("together", *briefly)
    for step in (*steps, ("classifier", "--views", 12)):
        result = retrain(*step, "--out", tmp_path, "--device", "cpu")
        assert result.returncode == 0, result.stderr
    model = fisheye3r_ros.load("compact", tmp_path / "compact.safetensors", tmp_path / "tokens.safetensors")
    image = np.random.default_rng(0).integers(0, 255, (90, 120, 3), np.uint8)
    assert np.isfinite(model([image, image], fisheye=[True, False]).poses).all()
    assert model.fisheye_probability([image])[0] != 0.5
