"""Rendered clips, the losses, whole trainings and the switches of `eval`."""

import json
import logging
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from fisheye3r_ros import cli, genception, samples
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.genception import prompts, recipes
from fisheye3r_ros.genception.__main__ import app
from fisheye3r_ros.genception.clips import Clip, clip_files
from fisheye3r_ros.genception.lessons import Course, make_examples
from fisheye3r_ros.genception.scores import Exam
from fisheye3r_ros.genception.switches import Trial, accuracy
from fisheye3r_ros.genception.tasks import TASKS
from fisheye3r_ros.genception.training import Student, fine_tune, revised
from fisheye3r_ros.geometry.metrics import degrees_between
from fisheye3r_ros.training.distillation.optimisation import Budget


def run(typer_app, *arguments):
    result = CliRunner().invoke(typer_app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def rendered(folder, count, first):
    run(app, "render", "--out", folder, "--clips", count, "--first", first)
    return folder


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return rendered(tmp_path_factory.mktemp("clips"), 8, 0)


@pytest.fixture(scope="module")
def small():
    return genception.load("small", "cpu", "float32")


@pytest.fixture(scope="module")
def examples(small, clips):
    return make_examples(small, clip_files([clips]), list(TASKS))


def weights_of(file):
    return torch.cat([x.flatten() for x in genception.load(file, "cpu", "float32").network.parameters()])


def test_a_clips_labels_agree_with_each_other(clips):
    bodies = 0
    for clip in map(Clip.read, clip_files([clips])):
        rays = clip.lens.rays()
        points = rays / rays[..., 2:] * np.nan_to_num(clip.depth[0].astype(float), posinf=np.nan)[..., None]
        slopes = np.cross(points[2:, 1:-1] - points[:-2, 1:-1], points[1:-1, 2:] - points[1:-1, :-2])
        assert np.nanmedian(degrees_between(slopes, clip.normals[0, 1:-1, 1:-1])) < 20
        motion = np.linalg.inv(clip.poses[4]) @ clip.poses[0]
        moved = points @ motion[:3, :3].T + motion[:3, 3]
        pixels = clip.lens.project(moved)
        seen = clip.lens.contains(pixels)
        column, row = pixels[seen].round().astype(int).T
        assert np.median(abs(clip.depth[4, row, column] / moved[seen, 2] - 1)) < 0.05
        assert ((clip.surface[..., 0] > 0) == (clip.instances > 0)).all()
        if clip.keypoints is not None and (torso := (clip.surface[0, ..., 0] == 1) & (clip.instances[0] == 1)).any():
            assert np.linalg.norm(points[torso] - clip.keypoints[0, 3], axis=1).max() < 0.75
            bodies += 1
    assert bodies >= 2


def test_the_loss_is_l2_on_latents_for_dense_tasks_and_on_coordinates_for_sparse_ones(small, examples):
    assert examples.keys() == TASKS.keys()
    dense, sparse = examples["depth"][0], examples["keypoints"][0]
    on_latents = (small.predict(dense.latents[None].float(), prompts.DEPTH) - dense.target).square().mean()
    answers = small.read_tokens(sparse.latents[None].float(), prompts.KEYPOINTS)
    on_coordinates = sum(np.nanmean((answers[name] - x.numpy()) ** 2) for name, x in sparse.keypoints.items())
    lesson = Course(small, {"depth": [dense], "keypoints": [sparse]}, 8, even=True)[0]
    share = lesson.target[:, 0, 0, 0, 0].isnan().float().mean()
    assert 0 < share < 1
    expected = (1 - share) * on_latents + share * on_coordinates
    assert Student(small.network, torch.float32)(lesson).item() == pytest.approx(float(expected), rel=1e-4)


def test_new_heads_learn_and_a_batch_with_a_wild_gradient_is_dropped(small, examples, tmp_path):
    own = {"keypoints": examples["keypoints"][:1]}
    model = revised(small, own, fresh_heads=True)

    def loss():
        return Student(model.network, torch.float32)(Course(model, own, 1)[0]).item()

    class Spoilt(Course):
        def __getitem__(self, index):
            lesson = super().__getitem__(index)
            factor = 1e4 if index == 15 else 1
            return lesson._replace(keypoints={name: factor * x for name, x in lesson.keypoints.items()})

    before = loss()
    assert fine_tune(Spoilt(model, own, 1), Budget(25), tmp_path / "checkpoint.pt", pace=0.3).dropped == 1
    assert loss() < before / 5


def test_a_stopped_training_goes_on_to_the_same_weights(clips, tmp_path, monkeypatch, caplog):
    def train(name):
        recipes.train([clips], "small", tmp_path / name, ["depth"], steps=3, batch=2, device="cpu")

    def stop(record):
        if record.getMessage().startswith("Step 1:"):
            raise KeyboardInterrupt
        return True

    caplog.set_level(logging.INFO, "fisheye3r_ros")
    train("whole")
    with monkeypatch.context() as patch:
        patch.setattr(logging.getLogger("fisheye3r_ros.genception.training"), "filters", [stop])
        with pytest.raises(KeyboardInterrupt):
            train("resumed")
    train("resumed")
    assert "Resuming after step 1" in caplog.text
    assert torch.equal(weights_of(tmp_path / "whole"), weights_of(tmp_path / "resumed"))
    assert not torch.equal(weights_of(tmp_path / "whole"), weights_of("small"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "whole"]
    with pytest.raises(Fisheye3RError, match="whole exists"):
        train("whole")


def test_a_task_that_cannot_be_learnt_is_refused(clips, tmp_path):
    replace(Clip.read(clip_files([clips])[0]), normals=None).write(tmp_path / "clip.npz")
    for task, message in (("normals", "needs clips with normals"), ("flow", "no task 'flow'. Choose from: depth")):
        with pytest.raises(Fisheye3RError, match=message):
            recipes.train([tmp_path], "small", tmp_path / "out", ["depth", task], steps=1, batch=1)


@pytest.mark.slow
def test_the_small_model_halves_a_constants_error_and_the_prompt_picks_the_task(small, tmp_path):
    unseen = map(Clip.read, clip_files([rendered(tmp_path, 60, 900_000)]))
    model, blind, misled, _, constant = accuracy(Trial(Exam.of(small, unseen), [], 0, tmp_path))
    assert model["depth: AbsRel"] < constant["depth: AbsRel"] / 2
    assert model["depth: Cover"] > 0.93
    for error in ("depth: AbsRel", "normals: Normals (deg)", "heatmaps: 2D (pixels)"):
        assert model[error] < 0.8 * min(blind[error], misled[error])
    for score in ("foreground: IoU", "referring: IoU"):
        assert model[score] > 2 * max(blind[score], misled[score])
    assert model["tokens: 2D (pixels)"] < 0.8 * blind["tokens: 2D (pixels)"]


@pytest.mark.slow
def test_two_processes_train_a_new_model(clips, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    run(app, "start", clips, "--out", tmp_path / "new", "--steps", 12, "--device", "cpu")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    options = ["--weights", tmp_path / "new", "--out", tmp_path / "two", "--steps=20", "--batch=2", "--device=cpu"]
    command = [*torchrun, f"--master-port={port}", "-m", "fisheye3r_ros.genception", "train", clips, *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stderr.count("Wrote") == 1
    new, two = (genception.load(tmp_path / name, "cpu", "float32") for name in ("new", "two"))
    lesson = Course(two, make_examples(two, clip_files([clips]), ["depth"]), 8)[0]
    assert Student(two.network, torch.float32)(lesson) < 0.8 * Student(new.network, torch.float32)(lesson)
    made, shipped = (model.prompts[prompts.DEPTH] for model in (two, genception.load("small")))
    assert torch.cosine_similarity(made.flatten(), shipped.flatten(), 0) > 0.999


@pytest.mark.slow
def test_every_switch_of_eval_gives_its_table(clips, tmp_path):
    options = "--backbone", "genception", "--weights", "small", "--device", "cpu", "--precision", "float32"
    unseen, out = rendered(tmp_path / "unseen", 5, 900_000), tmp_path / "out"
    run(cli.app, "eval", unseen, "--out", out, *options, "--experiments", "all", "--train", clips, "--steps", 2)
    tables = {file.stem: json.loads(file.read_text())["rows"] for file in out.glob("*.json")}
    assert {name: len(rows) for name, rows in tables.items()} == {
        "accuracy": 5,
        "ceiling": 2,
        "layout": 4,
        "heatmaps": 3,
        "steps": 4,
        "decoder": 3,
        "readonly": 5,
    }
    assert 0.01 > tables["ceiling"][0]["depth: AbsRel"] < tables["ceiling"][1]["depth: AbsRel"]
    assert tables["ceiling"][1]["depth: AbsRel"] < tables["accuracy"][0]["depth: AbsRel"]
    none, read_only, _, read, _ = (row["AbsRel"] for row in tables["readonly"])
    assert none == read_only != read
    assert len({row["AbsRel"] for row in tables["steps"]}) == 4
    assert all("3D (%)" in row for row in tables["heatmaps"][1:])
    assert np.all(np.diff([row["Weights (millions)"] for row in tables["decoder"][:2]]) < -30)

    drive = samples.__path__[0] + "/drive"
    run(cli.app, "eval", drive, "--out", tmp_path / "drive", *options)
    model, *_, constant = json.loads((tmp_path / "drive" / "accuracy.json").read_text())["rows"]
    assert model["depth: AbsRel"] < constant["depth: AbsRel"]
    with pytest.raises(Fisheye3RError, match="heatmaps needs keypoints and input to learn from"):
        run(cli.app, "eval", drive, "--out", tmp_path / "drive", *options, "--experiments", "heatmaps")
