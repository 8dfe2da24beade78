"""The large backbones on a GPU, with random weights. Nothing is downloaded."""

import gc

import numpy as np
import pytest
import torch
from stand_ins import NETWORKS, adapted, assert_close, assert_identical, noise, random_tokens, stand_in, write_stand_in

from fisheye3r_ros import load
from fisheye3r_ros.geometry.lens import KannalaBrandt, Pinhole
from fisheye3r_ros.geometry.transforms import from_step
from fisheye3r_ros.jobs.choose_model import GIGABYTES_PER_BYTE
from fisheye3r_ros.models.loading import as_predictor
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.precision import choose_precision
from fisheye3r_ros.models.preprocess import Placement
from fisheye3r_ros.models.tokens import Tokens
from fisheye3r_ros.models.transfer import download, place_on

pytestmark = pytest.mark.cuda

DEVICE, NARROW, SIDE = "cuda", 1, 518
FISHEYE = KannalaBrandt(SIDE, SIDE, 0.3 * SIDE, 0.3 * SIDE, SIDE / 2, SIDE / 2)
PINHOLE = Pinhole(SIDE, SIDE, 0.7 * SIDE, 0.7 * SIDE, SIDE / 2, SIDE / 2)


def full_size(configuration):
    model = Model(stand_in(configuration, NARROW, DEVICE, choose_precision("auto", torch.device(DEVICE))))
    torch.cuda.reset_peak_memory_stats()
    return model


def rig(count):
    """Left, right and front cameras in turn."""
    fisheye = [index % 3 < 2 for index in range(count)]
    poses = from_step(np.random.default_rng(0).normal(size=(count, 6)))
    return {"fisheye": fisheye, "lenses": [FISHEYE if flag else PINHOLE for flag in fisheye], "poses": poses}


@pytest.fixture
def peak_gigabytes(request, capsys):
    gc.collect()
    held_by_other_tests = torch.cuda.memory_allocated()

    def report():
        peak = (torch.cuda.max_memory_allocated() - held_by_other_tests) / 1e9
        with capsys.disabled():
            print(f"\n{request.node.name}: {peak:.1f} GB at the peak")
        return peak

    return report


@pytest.mark.parametrize("configuration", NETWORKS)
def test_full_size_on_eight_mixed_views(configuration, peak_gigabytes, tmp_path):
    model, images = full_size(configuration), noise(*[(SIDE, SIDE)] * 8)
    unadapted = model(images, resize=False)
    without_tokens = model(images, resize=False, **rig(8))
    Tokens.initial(model.network).write(tmp_path / "tokens")
    model.use_tokens(Tokens.read(tmp_path / "tokens", DEVICE), "test")

    assert_identical(model(images, resize=False), unadapted)
    mixed = model(images, resize=False, **rig(8))
    assert np.shape(mixed.points) == (8, SIDE, SIDE, 3)
    assert np.isfinite(mixed.points).all()
    assert np.min(mixed.confidence) >= 1
    assert not np.array_equal(mixed.depth, without_tokens.depth)
    np.testing.assert_allclose(np.linalg.det(mixed.poses), 1, atol=1e-4)
    assert peak_gigabytes() < 5 * model.network.dtype.itemsize


def test_what_auto_asks_of_a_gpu_holds_a_window_of_virtual_views(peak_gigabytes):
    model = full_size("mapanything")
    prediction = as_predictor(model)(noise(*[(SIDE, SIDE)] * 12), resize=False, **rig(12))
    assert all(np.isfinite(points).all() for points in prediction.points)
    assert peak_gigabytes() < GIGABYTES_PER_BYTE * model.network.dtype.itemsize


@pytest.mark.parametrize("configuration", NETWORKS)
def test_loading_on_to_the_gpu_agrees_with_the_cpu(configuration, tmp_path):
    name, images = configuration.removesuffix("_v1"), noise(*[(56, 70)] * 3)
    weights = write_stand_in(configuration, tmp_path / "model.safetensors", narrow=8)
    Tokens.initial(load(name, weights, device="cpu").network).write(tmp_path / "tokens")

    def run(device, precision):
        return load(name, weights, tmp_path / "tokens", device, precision)(images, resize=False, **rig(3))

    expected = run("cpu", "float32")
    for precision in ("float32", "auto"):
        ours = run(DEVICE, precision)
        np.testing.assert_allclose(ours.depth, expected.depth, rtol=0.05)
        np.testing.assert_allclose(ours.poses, expected.poses, atol=0.05)


@pytest.mark.parametrize("configuration", NETWORKS)
def test_graphs_replay_what_the_layers_give_and_follow_the_tokens(configuration):
    model, plain = (adapted(configuration, narrow=4, device=DEVICE, dtype=torch.bfloat16)[0] for _ in range(2))
    plain.accelerator.graphs = None
    images = noise(*[(56, 70)] * 9)
    for seed in range(2):
        for each in (model, plain):
            each.use_tokens(random_tokens(each, seed), "test")
        for start in range(5):
            assert_identical(*(each(images[start : start + 4], resize=False, **rig(4)) for each in (model, plain)))
        assert len(model.accelerator.graphs) >= 3


@pytest.mark.parametrize("configuration", ["mapanything", "vggt", "pi3"])
def test_compiled_layers_take_over_and_agree(configuration):
    pytest.importorskip("triton")
    model = adapted(configuration, narrow=4, device=DEVICE, dtype=torch.bfloat16)[0]
    images = noise(*[(56, 70)] * 4)
    model.compile(wait=False)
    before = model(images, resize=False, **rig(4))
    model.compile()
    assert model.accelerator.ready
    for _ in range(3):
        assert_close(model(images, resize=False, **rig(4)), before, tolerance=0.05)
    assert len(model.accelerator.graphs) >= 3


@pytest.mark.parametrize("configuration", ["mapanything", "vggt"])
def test_the_host_waits_for_nothing_before_the_results(configuration, monkeypatch):
    model, images = adapted(configuration, narrow=4, device=DEVICE)[0], noise(*[(300, 400)] * 3)
    model(images, **rig(3))
    model.accelerator.forget()  # since recording does wait

    def at_the_end(tensors):
        torch.cuda.set_sync_debug_mode("default")
        return download(tensors)

    monkeypatch.setattr("fisheye3r_ros.models.model.download", at_the_end)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert np.isfinite(model(images, **rig(3)).points).all()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_gpu_resizes_as_the_cpu_does():
    (image,) = noise((1080, 1920))
    placement = Placement.fit(image.shape, (392, 518), 1)
    placed = place_on(torch.device(DEVICE), image, placement, 255).permute(1, 2, 0).cpu()
    np.testing.assert_allclose(placed, placement.place(image, 255), atol=1)
