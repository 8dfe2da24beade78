import subprocess
import sys

import numpy as np
import pytest
import torch

import fisheye3r_ros
from fisheye3r_ros.models.backbone import Output
from fisheye3r_ros.models.heads import rotate
from fisheye3r_ros.training.batches import Diet, mirrored, stream
from fisheye3r_ros.training.loop import Run, optimise
from fisheye3r_ros.training.losses import output_losses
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


def test_the_labels_of_all_views_put_one_level_floor_below_the_first(batch):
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
def test_the_three_commands_give_a_model_that_loads(tmp_path):
    assert "not found" in retrain("tokens", "--out", tmp_path).stderr
    for step in (("backbone", "--minutes", 0.01), ("tokens", "--minutes", 0.01), ("classifier", "--views", 12)):
        result = retrain(*step, "--out", tmp_path, "--device", "cpu")
        assert result.returncode == 0, result.stderr
    model = fisheye3r_ros.load("compact", tmp_path / "compact.safetensors", tmp_path / "tokens.safetensors")
    image = np.random.default_rng(0).integers(0, 255, (90, 120, 3), np.uint8)
    assert np.isfinite(model([image, image], fisheye=[True, False]).poses).all()
    assert model.fisheye_probability([image])[0] != 0.5
