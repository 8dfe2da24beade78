"""What the parity cases cannot show about the large backbones, on narrow configurations."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_ins import NETWORKS, adapted, assert_identical, noise, stand_in
from torch import nn

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry.lens import KannalaBrandt, Pinhole
from fisheye3r_ros.geometry.transforms import from_step
from fisheye3r_ros.models.block import Mlp
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.precision import choose_device, choose_precision
from fisheye3r_ros.models.preprocess import Placement
from fisheye3r_ros.models.tokens import Tokens

IMAGES = noise(*[(28, 42)] * 3)
every_configuration = pytest.mark.parametrize("configuration", NETWORKS)


@cache
def plain(configuration):
    return Model(stand_in(configuration))


def test_importing_the_package_does_not_import_torch():
    code = "import sys, fisheye3r_ros.models.prediction, fisheye3r_ros.models.registry; exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@every_configuration
def test_epsilons_and_gelu_are_the_official_ones(configuration):
    network = plain(configuration).network
    for name, module in network.named_modules():
        if isinstance(module, nn.LayerNorm):
            if configuration == "vggt":
                small = name.startswith("encoder.") or name.endswith("adaptive_norm")
            else:
                small = not name.endswith((".q_norm", ".k_norm"))
            assert module.eps == (1e-6 if small else 1e-5), name
        if isinstance(module, nn.GELU):
            assert module.approximate == "none", name
        if isinstance(module, Mlp):
            assert module.swiglu == (configuration == "mapanything"), name


def test_the_mlp_uses_the_erf_form_of_gelu():
    mlp = Mlp(1, 1, swiglu=False)
    mlp.load_state_dict({name: torch.full_like(x, name.endswith("weight")) for name, x in mlp.state_dict().items()})
    x = torch.linspace(-4, 4, 33)[:, None]
    for training in (True, False):  # which have kernels of their own
        with torch.set_grad_enabled(training):
            torch.testing.assert_close(mlp(x), x * (1 + torch.erf(x / 2**0.5)) / 2, rtol=0, atol=5e-6)


@every_configuration
def test_tokens_change_fisheye_frames_and_leave_perspective_sequences_bit_for_bit(configuration):
    model, tokens = adapted(configuration)
    layers = {"mapanything": 16, "mapanything_v1": 24, "vggt": 48, "pi3": 36}[configuration]
    expected = {f"encoder.{n}" for n in range(12, 24)} | {f"trunk.{n}" for n in range(layers)}
    assert {name for name, tensor in tokens.tensors.items() if len(tensor) == 8} == expected

    assert_identical(model(IMAGES, resize=False), plain(configuration)(IMAGES, resize=False))
    mixed = [run(IMAGES, resize=False, fisheye=[True, False, True]) for run in (model, plain(configuration))]
    assert not np.allclose(mixed[0].depth, mixed[1].depth, rtol=1e-5, atol=0)


def test_the_classifier_reads_the_class_token_after_layer_12():
    model, tokens = adapted("pi3")
    seen = []
    model.network.encoder.blocks[11].register_forward_hook(lambda _, __, output: seen.append(output[:, 0]))
    images = [np.full((28, 42, 3), level, np.uint8) for level in (0, 255)]
    model(images, resize=False)
    dark, bright = seen[0]
    weight = 6 * (bright - dark) / (bright - dark).square().sum()
    tokens.tensors["classifier.weight"][:], tokens.tensors["classifier.bias"][:] = weight, -3 - weight @ dark
    assert model(images, resize=False).is_fisheye.tolist() == [False, True]
    model.network.input_size = lambda aspect: (28, 42)
    np.testing.assert_allclose(model.fisheye_probability(images), 1 / (1 + np.exp([3, -3])), atol=1e-3)


@every_configuration
def test_scenes_of_a_batch_are_independent_and_every_token_gets_a_gradient(configuration):
    network = stand_in(configuration)
    tokens = Tokens.initial(network)
    tokens.attach(network)
    images, fisheye = torch.rand(2, 2, 3, 28, 28), np.array([[True, False], [False, True]])
    both = network(images, fisheye)
    with torch.no_grad():
        second = network(images[1:], torch.from_numpy(fisheye[1:]))
    torch.testing.assert_close(both.apply(lambda field: field[1:]), second, rtol=1e-4, atol=1e-5)
    (both.depth.mean() + both.poses.mean()).backward()
    assert all(tokens.tensors[name].grad.abs().sum() > 0 for name in network.adapted_blocks())


@every_configuration
def test_half_precision_stays_close_and_gives_float32_results(configuration):
    half, full = (adapted(configuration, dtype=dtype)[0] for dtype in (torch.bfloat16, torch.float32))
    hints = {"lenses": [Pinhole(42, 28, 30, 30, 20, 13)] * 3, "poses": from_step(np.eye(3, 6))}
    half, full = (model(IMAGES, resize=False, fisheye=[True, False, True], **hints) for model in (half, full))
    assert half.depth[0].dtype == np.float32
    np.testing.assert_allclose(half.depth, full.depth, rtol=0.03)
    np.testing.assert_allclose(half.poses, full.poses, atol=0.03)
    rotations = half.poses[:, :3, :3]
    np.testing.assert_allclose(rotations @ rotations.swapaxes(1, 2), [np.eye(3)] * 3, atol=1e-5)


@pytest.mark.parametrize(
    ("configuration", "sizes"),
    [
        ("mapanything", {1: (518, 518), 4 / 3: (392, 518), 16 / 9: (294, 518), 3 / 4: (518, 392)}),
        ("vggt", {1: (518, 518), 4 / 3: (392, 518), 16 / 9: (294, 518), 3 / 4: (518, 518)}),
        ("pi3", {1: (504, 504), 4 / 3: (434, 574), 16 / 9: (378, 672)}),
    ],
)
def test_input_sizes_are_those_of_training(configuration, sizes):
    assert {aspect: plain(configuration).network.input_size(aspect) for aspect in sizes} == sizes


def test_cameras_of_different_shapes_and_grey_ones_share_a_sequence():
    model = Model(stand_in("mapanything_v1"))
    model.network.input_size = lambda aspect: (56, 56)
    wide, tall, square = noise((100, 200), (300, 150), (20, 20))
    prediction = model([wide, tall, square[..., 0]], lenses=[Pinhole(200, 100, 90, 90, 99.5, 49.5), None, None])
    assert [points.shape for points in prediction.points] == [(28, 56, 3), (56, 28, 3), (56, 56, 3)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from([1, 2, 7, 14]))
def test_the_cropped_output_is_the_whole_image_and_no_padding(height, width, stride):
    placement = Placement.fit((height, width), (112, 154), stride)
    canvas = placement.place(np.full((height, width, 3), 200, np.uint8), padding=0)
    assert canvas.shape == (112, 154, 3)
    cropped = placement.crop(canvas[::stride, ::stride])
    assert cropped.size > 0
    assert (cropped == 200).all()
    assert cropped.size * stride**2 == (canvas == 200).sum()


def test_pi3_gives_no_point_past_90_degrees():
    lens = KannalaBrandt(42, 28, 10, 10, 20.5, 13.5)
    prediction = plain("pi3")(IMAGES[:1], resize=False, fisheye=[True], lenses=[lens])
    radius = np.hypot(*(np.indices((28, 42)) - [[[13.5]], [[20.5]]]))
    np.testing.assert_array_equal(prediction.valid[0], radius < 10 * np.pi / 2)


def test_pi3_finds_the_90_degree_circle_of_an_unknown_lens():
    model, true = Model(stand_in("pi3")), KannalaBrandt(42, 28, 10, 10, 20.5, 13.5).rays()
    saturated = torch.tensor(true).float()
    saturated[..., 2].clamp_(min=0.1)
    decode = model.network.decode
    model.network.decode = lambda *inputs: decode(*inputs)._replace(rays=saturated[None, None])
    np.testing.assert_array_equal(model(IMAGES[:1], resize=False, fisheye=[True]).valid[0], true[..., 2] > 0)


@pytest.mark.parametrize("configuration", ["vggt", "pi3"])
def test_without_a_sky_mask_the_least_confident_pixels_give_no_point(configuration):
    model = Model(stand_in(configuration))
    assert np.all(model(IMAGES, resize=False).valid)
    bias = model.network.depth_head.out.bias[1:] if configuration == "vggt" else model.network.conf_head.bias
    bias -= 10
    assert not np.any(model(IMAGES, resize=False).valid)


def test_mapanything_takes_poses_in_any_world_and_each_hint_counts():
    model = plain("mapanything")
    poses = from_step(np.array([[0, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0.3, 0], [0, 1, 2, 0.2, 0, 0]]))
    moved = from_step(np.array([4e5, 5e6, 7, 0.1, 0.5, 0.2])) @ poses
    base, posed = model(IMAGES, resize=False), model(IMAGES, resize=False, poses=poses)
    np.testing.assert_allclose(model(IMAGES, resize=False, poses=moved).points, posed.points, atol=1e-4)
    assert_identical(model(IMAGES, resize=False, poses=[None, *poses[1:]]), base)

    depth = np.where(np.eye(7), np.nan, 3.0)
    lens = KannalaBrandt(84, 56, 12, 12, 41.5, 27.5)  # whose corners have no ray
    others = [
        model(IMAGES, resize=False, **{name: [x, None, None]}) for name, x in [("depths", depth), ("lenses", lens)]
    ]
    for hinted in (posed, *others):
        assert np.isfinite(hinted.points).all()
        assert not np.allclose(hinted.points, base.points, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "at least one image"),
        ([IMAGES[0] / 255], {}, "float64"),
        (noise((30, 42)), {"resize": False}, "multiples of 14"),
        (IMAGES, {"resize": False, "fisheye": [True]}, "fisheye has 1 entries for 3 images"),
    ],
)
def test_bad_input_is_named(images, options, message):
    with pytest.raises(Fisheye3RError, match=message):
        plain("pi3")(images, **options)


def test_overflow_is_an_error_and_not_a_pose():
    model = Model(stand_in("pi3"))
    model.network.trunk[3].mlp.fc2.bias[0] = torch.inf
    with pytest.raises(Fisheye3RError, match="overflowed"):
        model(IMAGES, resize=False)


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_cpu_gets_bfloat16_only_if_it_has_the_instructions(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert choose_precision("auto", torch.device("cpu")) == expected


def test_unknown_devices_and_precisions_list_the_choices():
    with pytest.raises(Fisheye3RError, match=r"'cuda:99'.*use auto, cpu"):
        choose_device("cuda:99")
    with pytest.raises(Fisheye3RError, match=r"'fp16'.*float16"):
        choose_precision("fp16", torch.device("cpu"))
