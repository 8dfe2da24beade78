"""Warps, losses and optimiser steps, on narrow stand-ins for the large backbones."""

import gc
import math
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from distill_support import configured, distilled, short_drive
from stand_ins import NETWORKS, assert_identical, noise, stand_in, write_stand_in
from torch.optim.optimizer import register_optimizer_step_pre_hook

from fisheye3r_ros.config import DistillConfig
from fisheye3r_ros.formats.images import write_image
from fisheye3r_ros.geometry.lens import Equirectangular, KannalaBrandt, Pinhole, pixel_grid
from fisheye3r_ros.geometry.transforms import from_step, length, normalised
from fisheye3r_ros.jobs.distill import run
from fisheye3r_ros.jobs.distill.footage import read_footage
from fisheye3r_ros.jobs.distill.workplace import opened
from fisheye3r_ros.models.backbone import Output
from fisheye3r_ros.models.loading import as_predictor
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.precision import choose_precision
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.tokens import Tokens, layer_name
from fisheye3r_ros.samples import load_sample
from fisheye3r_ros.training.distillation import camera_types, losses
from fisheye3r_ros.training.distillation.lessons import Lesson, answer, distorted
from fisheye3r_ros.training.distillation.teacher import Target, Teacher
from fisheye3r_ros.training.distillation.trainer import Trainer

PINHOLE = Pinhole(112, 84, 70, 70, 58, 40)


def compass_lesson(views=3, lens=PINHOLE, shape=(24, 32)):
    """Each pixel's colour is its ray, and the scene is a bumpy ball."""
    rays, everywhere = np.float32([lens.rays(*shape)] * views), np.ones((views, *shape), bool)
    poses = from_step(0.2 * np.random.default_rng(0).normal(size=(views, 6)) * np.arange(views)[:, None])
    target = Target(np.float32(poses), rays, 2 + rays[..., 0] ** 2, everywhere, ~everywhere, everywhere)
    where = np.array([pixel_grid(*shape, lens.width, lens.height)] * views)
    image = (127.5 + 127 * lens.rays()).round().astype(np.uint8)
    return Lesson([image] * views, [lens] * views, [Kind.of(lens.is_fisheye, lens)] * views, where, target)


def small(network):
    network.input_size = lambda aspect: (42, 56)
    return network


class Colours:
    """In place of a network: it reads each pixel's ray off its colour."""

    device, padding, output_stride, takes_hints = torch.device("cpu"), 0, 2, False
    autocast, adapted_blocks = torch.no_grad, dict

    def input_size(self, aspect):
        return 224, 280

    def __call__(self, images, kinds, hints):
        rays = torch.nn.functional.avg_pool2d(images[0], 2).permute(0, 2, 3, 1)[None] - 0.5
        return Output(torch.eye(4).expand(1, len(images[0]), 4, 4), rays, *[torch.ones(rays.shape[:-1])] * 3)


@pytest.mark.parametrize("kind", [Kind.FISHEYE, Kind.PANORAMA])
@pytest.mark.parametrize("seed", range(4))
def test_the_inverse_warp_brings_each_pixel_home(kind, seed):
    lesson = distorted(compass_lesson(), np.random.default_rng(seed), Colours(), kind)
    assert kind in lesson.kinds
    for shown, sign in ((lesson, 1), (lesson.mirrored(), -1)):
        errors = length(answer(Colours(), None, shown).rays[0].numpy() * (sign, 1, 1) - shown.target.rays)
        assert np.percentile(errors[:, 2:-2, 2:-2][shown.target.valid[:, 2:-2, 2:-2]], 99) < 0.02


def test_a_mirrored_lesson_holds_the_mirrored_world():
    def points(target):
        local = target.rays * target.depth[..., None]
        return np.einsum("vij,vhwj->vhwi", target.poses[:, :3, :3], local) + target.poses[:, None, None, :3, 3]

    lesson = compass_lesson()
    np.testing.assert_allclose(
        points(lesson.mirrored().target), points(lesson.target)[:, :, ::-1] * (-1, 1, 1), atol=1e-6
    )


def own_loss(name, output, truth):
    if name != "vggt":
        return losses.LOSSES[name](output, truth)
    estimate = torch.tensor([[0, 0, 0, 0, 0, 0, 1, 1, 1.0]] * 3)
    return losses.vggt_losses(output, truth, [estimate], torch.tensor([True, False, True]))


@pytest.mark.parametrize("name", ["compact", "mapanything", "vggt", "pi3"])
def test_pixels_that_a_warp_leaves_empty_count_in_no_loss(name):
    lesson = compass_lesson()
    for view in range(3):
        lesson = lesson.through(view, KannalaBrandt(56, 56, 60, 60, 30, 25), Kind.FISHEYE)
    truth = losses.Truth.of(lesson.target, "cpu")
    assert 0.2 < truth.imaged.float().mean() < 0.8
    torch.manual_seed(0)
    grids = [torch.rand_like(x).add(1).requires_grad_() for x in (truth.rays, *[truth.depth] * 3)]
    total = sum(own_loss(name, Output(truth.poses, *grids), truth).values())
    for gradient in torch.autograd.grad(total, grids, materialize_grads=True):
        assert gradient.isfinite().all()
        assert not gradient[~truth.imaged].any()
    assert torch.autograd.grad(sum(own_loss(name, Output(truth.poses, *grids), truth).values()), grids[1])[0].any()


@pytest.mark.parametrize("name", ["compact", "mapanything", "vggt", "pi3"])
def test_each_loss_is_least_at_the_truth_and_treats_scale_as_its_authors_do(name):
    truth = losses.Truth.of(compass_lesson().target, "cpu")
    unit = losses.Scene.of(truth, truth.valid).unit if name == "vggt" else 1

    def terms(scale=1.0, bend=0.0):
        poses, sure = truth.poses.clone(), torch.ones_like(truth.depth)
        poses[:, :3, 3] *= scale / unit
        depth = scale / unit * truth.depth * (1 + bend * truth.rays[..., 1])
        found = own_loss(name, Output(poses, truth.rays, depth, sure, 30 * sure), truth)
        return {term: float(value) for term, value in found.items() if (name, term) != ("vggt", "cameras")}

    assert max(terms().values()) < 0.02
    assert sum(terms(bend=0.5).values()) > 0.1
    moved = {term for term, value in terms(scale=2).items() if abs(value - terms()[term]) > 1e-3}
    assert moved == {"vggt": {"depth", "points"}, "pi3": set()}.get(name, {"metric"})


def test_overshoot_ignores_scale_and_what_is_too_near():
    truth = losses.Truth.of(compass_lesson().target, "cpu")

    def overshoot(factor, views=(True, False, False)):
        depth = 7 * truth.depth
        depth[0, :6] *= factor  # a quarter of the first view
        return float(losses.overshoot(Output(None, None, depth, None, None), truth, torch.tensor(views)))

    assert overshoot(np.e) == pytest.approx(0.25, abs=1e-5)
    assert overshoot(0.5) == pytest.approx(0, abs=1e-5)
    assert overshoot(np.e, (False, True, True)) == pytest.approx(0, abs=1e-5)


def test_masked_pixels_are_in_no_target_and_lessons_are_padded_as_the_rig_is(tmp_path):
    mask = np.full((100, 100, 3), 255, np.uint8)
    mask[:, :30] = 0
    (tmp_path / "masks").mkdir()
    write_image(tmp_path / "masks" / "left.png", mask)
    config = configured([short_drive(tmp_path / "in", 2)], tmp_path / "tokens", masks=str(tmp_path / "masks"))
    model = Model(small(stand_in("mapanything")))
    with opened(config) as inputs:
        ((recording, _),) = inputs.values()
        clips = read_footage(recording, None, model, config, tmp_path / "frame", 100, lambda done: None).wide
    clip = next(clip for clip in clips if {frame.source.name for frame in clip.frames} == {"front", "left"})
    target = Teacher(model, tmp_path)(clip)
    counted = target.valid | target.void | target.imaged
    edge = math.ceil(0.3 * counted.shape[2])
    for frame, cells in zip(clip.frames, counted, strict=True):
        assert cells[:, :edge].any() == (frame.source.name != "left")
        assert cells[:, edge:].mean() > 0.7

    aspects = []
    model.network.input_size = lambda aspect: aspects.append(aspect) or (42, 56)
    answer(model.network, None, Lesson.of(clip, target))
    model([view.image() for view in load_sample("drive").views[:3]])
    assert aspects[0] == pytest.approx(aspects[1])


@pytest.mark.parametrize("configuration", NETWORKS)
@pytest.mark.parametrize("scheme", ["ssl", "sl", "sl+"])
@pytest.mark.slow
def test_one_step_reaches_every_token_and_moves_no_weight(configuration, scheme, tmp_path, monkeypatch):
    models, gradients, choose = [], [], run.choose_model

    def load(config):
        models.append(choose(config))
        small(models[0].network)
        return models[0]

    monkeypatch.setattr(run, "choose_model", load)
    monkeypatch.setattr(camera_types, "PHOTOGRAPHS", 8)
    weights, name = write_stand_in(configuration, tmp_path / "model.safetensors"), configuration.removesuffix("_v1")
    options = {"backbone": name, "weights": str(weights), "scheme": scheme, "steps": 1, "precision": "float32"}
    with register_optimizer_step_pre_hook(
        lambda optimiser, *_: gradients.append([x.grad for x in optimiser.param_groups[0]["params"]])
    ):
        outcome = distilled([short_drive(tmp_path / "in", 9)], tmp_path / "tokens", **options)

    network, tokens = models[0].network, Tokens.read(outcome.path)
    assert len(gradients[0]) == len(network.adapted_blocks())
    for gradient in gradients[0]:
        assert gradient.isfinite().all()
        assert (gradient.abs().amax(-1) > 0).all()
    untouched = Model(small(stand_in(configuration)))
    torch.testing.assert_close(network.state_dict(), untouched.network.state_dict(), rtol=0, atol=0)
    models[0].use_tokens(tokens, "new")
    images = noise(*[(42, 56)] * 3)
    assert_identical(models[0](images, fisheye=[False] * 3), untouched(images))
    assert f"--weights {weights}" in outcome.lines()[-2]


def trainer_of(network, folder, **settings):
    tokens = Tokens.initial(network)
    return Trainer(network, tokens, DistillConfig(**{"steps": 100} | settings), folder / "checkpoint.pt")


def fisheye_lesson(views, side, cells):
    lens = KannalaBrandt(side, side, 0.35 * side, 0.35 * side, side / 2, side / 2)
    lesson = compass_lesson(views, lens, (cells, cells))
    return replace(lesson, kinds=[*lesson.kinds[1:], Kind.PERSPECTIVE], hinted=True)


@pytest.mark.parametrize("configuration", NETWORKS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_recomputing_activations_leaves_the_gradient_as_it_is(configuration, dtype, tmp_path):
    network, lesson = small(stand_in(configuration, dtype=dtype)), fisheye_lesson(2, 56, 14)
    plain = Tokens.initial(network)
    sum(losses.lesson_losses(network, plain, lesson).values()).backward()
    trainer = trainer_of(network, tmp_path)
    trainer.step([lesson])
    expected = torch.stack([plain.tensors[name].grad.norm() for name in network.adapted_blocks()])
    assert expected.min() > 0
    assert trainer.standing.norms == [pytest.approx(float(expected.norm()), rel=1e-3)]


def test_a_gradient_that_is_not_finite_or_is_an_outlier_drops_its_batch(tmp_path):
    lesson = fisheye_lesson(2, 56, 14)
    trainer = trainer_of(small(stand_in("mapanything")), tmp_path)
    first = trainer.tokens.digest()
    trainer.step([replace(lesson, target=lesson.target._replace(poses=np.nan * lesson.target.poses))])
    assert (trainer.standing.dropped, trainer.tokens.digest()) == (1, first)
    trainer.step([lesson])
    second, (usual,) = trainer.tokens.digest(), trainer.standing.norms
    assert (trainer.standing.dropped, second != first) == (1, True)
    trainer.standing.norms = [usual / 100] * 20
    trainer.step([lesson])
    assert (trainer.standing.dropped, trainer.tokens.digest()) == (2, second)


def test_panoramas_read_their_own_tokens_or_else_go_through_views_round_the_sphere(tmp_path):
    model, ball = Model(small(stand_in("mapanything"))), Equirectangular.whole_sphere(112, 56)
    predict = partial(as_predictor(model), noise((56, 112)), fisheye=[True])
    fisheye, other = (Tokens.initial(model.network, seed=seed) for seed in (0, 1))
    panorama = {layer_name(Kind.PANORAMA, name): other.tensors[name] for name in model.network.adapted_blocks()}
    both = replace(fisheye, tensors=fisheye.tensors | panorama)
    both.write(tmp_path / "both")

    model.use_tokens(fisheye, "fisheye")
    as_fisheye, lifted = predict(), predict(lenses=[ball])
    np.testing.assert_allclose(lifted.rays[0], normalised(ball.rays(*lifted.depth[0].shape)), atol=1e-6)
    assert lifted.valid[0].mean() > 0.99
    model.use_tokens(other, "other")
    expected = model(noise((56, 112)), fisheye=[True], lenses=[None])
    model.use_tokens(Tokens.read(tmp_path / "both"), "both")
    assert_identical(predict(), as_fisheye)
    model.network.takes_hints = False
    assert_identical(predict(lenses=[ball]), expected)


@pytest.mark.cuda
@pytest.mark.parametrize("configuration", ["mapanything", "vggt", "pi3"])
def test_a_full_size_backbone_trains_within_24_gigabytes(configuration, tmp_path, capsys):
    gc.collect()
    held_by_other_tests = torch.cuda.memory_allocated()
    network = stand_in(configuration, 1, "cuda", choose_precision("auto", torch.device("cuda")))
    network.input_size = lambda aspect: (518, 518)
    trainer, lesson = trainer_of(network, tmp_path), fisheye_lesson(4, 518, 264)
    torch.cuda.reset_peak_memory_stats()
    trainer.step([lesson])
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(3):
        trainer.step([lesson])
    torch.cuda.synchronize()
    seconds, peak = (time.perf_counter() - start) / 3, (torch.cuda.max_memory_allocated() - held_by_other_tests) / 1e9
    with capsys.disabled():
        print(
            f"\n{configuration}, 4 views of 518: {peak:.1f} GB at the peak, {seconds:.2f} s a step, {trainer.standing}"
        )
    assert trainer.standing.dropped < trainer.standing.step
    assert min(trainer.standing.norms) > 0
    assert peak < 22
