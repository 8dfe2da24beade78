"""`fisheye3r check`, and what `auto` does with its verdict."""

import logging
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from stand_ins import write_stand_in
from typer.testing import CliRunner

from fisheye3r_ros import load
from fisheye3r_ros.cli import app
from fisheye3r_ros.jobs import choose_model
from fisheye3r_ros.jobs.check import MAX_RANGE_ERROR, Check, check_model
from fisheye3r_ros.models.mapanything import MapAnything
from fisheye3r_ros.models.registry import BACKBONES


@pytest.fixture
def large_gpu(tmp_path, monkeypatch):
    """Makes `auto` try MapAnything on the CPU, with small random weights in place of the published ones."""
    weights = write_stand_in("mapanything_v1", tmp_path / "model.safetensors")
    monkeypatch.setitem(BACKBONES, "mapanything", replace(BACKBONES["mapanything"], weights=str(weights)))
    monkeypatch.setattr(MapAnything, "input_size", lambda *_: (42, 70))
    monkeypatch.setattr(choose_model, "_obstacle", lambda *_: None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return weights


@pytest.fixture
def run_check(monkeypatch):
    monkeypatch.setattr(logging.getLogger("fisheye3r_ros"), "handlers", [])  # the command sets its own
    return lambda *flags: CliRunner().invoke(app, ["check", "--device", "cpu", *flags])


def test_compact_passes(run_check):
    result = run_check()
    assert result.exit_code == 0, result.output
    for text in ("auto chooses compact", "Apache 2.0", "Device", "Precision", "Pose error", "Time", "Memory", "works"):
        assert text in result.output


def test_random_weights_fail(large_gpu, run_check):
    result = run_check("--backbone", "mapanything")
    assert "mapanything does not work here" in str(result.exception)


@pytest.mark.slow
def test_compact_with_a_broken_trunk_fails_whatever_the_mapper_makes_of_it():
    model = load("compact", device="cpu")
    model.network.embed.weight.zero_()
    result = check_model(model)
    assert result.range_error > MAX_RANGE_ERROR
    assert not result.passed


def test_auto_falls_back_and_says_why(large_gpu):
    model = load(device="cpu")
    assert model.name == "compact"
    assert "mapanything failed its check" in model.warnings[0]
    large_gpu.unlink()
    assert "not found" in load(device="cpu").warnings[0]


def test_auto_checks_only_on_first_use(large_gpu, monkeypatch):
    verdicts = [Check(1, 1, 0.1, 1, 1)]
    monkeypatch.setattr(choose_model, "check_model", lambda model: verdicts.pop())
    assert [load(device="cpu").name for _ in range(2)] == ["mapanything"] * 2
    assert not verdicts


@pytest.mark.parametrize(
    ("integrated", "free", "reason"), [(True, 60e9, "integrated"), (False, 3e9, "3.0 GB free"), (False, 20e9, None)]
)
def test_auto_wants_a_discrete_gpu_with_room(monkeypatch, integrated, free, reason):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(is_integrated=integrated))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 64e9))
    obstacle = choose_model._obstacle(torch.device("cuda"), torch.bfloat16)
    assert obstacle is None if reason is None else reason in obstacle


@pytest.mark.cuda
def test_a_real_gpu_answers_what_auto_asks():
    obstacle = choose_model._obstacle(torch.device("cuda"), torch.bfloat16)
    assert obstacle is None or "GPU" in obstacle


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch without CUDA")
def test_a_gpu_that_torch_cannot_use_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(choose_model, "NVIDIA_SIGNS", [tmp_path])
    assert "NVIDIA GPU that torch" in load("compact").warnings[0]
    assert not load("compact", device="cpu").warnings
