"""Each backbone's own training loss, for one clip. Every function gives named terms, already weighted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fisheye3r_ros.models import pi3
from fisheye3r_ros.models.backbone import Backbone, Output
from fisheye3r_ros.models.compact import Compact
from fisheye3r_ros.models.heads import rotate, rotation_from_quaternion
from fisheye3r_ros.models.tokens import Tokens
from fisheye3r_ros.models.vggt import Vggt
from fisheye3r_ros.training.batches import Batch
from fisheye3r_ros.training.distillation.lessons import Lesson, answer
from fisheye3r_ros.training.distillation.teacher import Target
from fisheye3r_ros.training.losses import norm, output_losses, pairwise

RAY_TRUST = 3  # a real lens's rays are exact, and the rest of the target is an estimate

Terms = dict[str, Tensor]


class Truth(NamedTuple):
    """A `Target` on the network's device."""

    poses: Tensor
    rays: Tensor
    depth: Tensor
    valid: Tensor
    void: Tensor
    imaged: Tensor

    @staticmethod
    def of(target: Target, device: torch.device) -> Truth:
        return Truth(*(torch.from_numpy(np.ascontiguousarray(field)).to(device) for field in target))


class Scene(NamedTuple):
    """Views in the first one's frame. Lengths are in `unit`, the mean distance of the valid points from it."""

    rotations: Tensor
    positions: Tensor
    local: Tensor
    points: Tensor
    unit: Tensor

    @staticmethod
    def of(views: Output | Truth, valid: Tensor, normalise: bool = True) -> Scene:
        rotations, positions = (pairs[0] for pairs in pairwise(views.poses[:, :3, :3], views.poses[:, :3, 3]))
        local = views.rays * views.depth[..., None]
        points = rotate(rotations[:, None, None], local) + positions[:, None, None]
        unit = _mean(norm(points)[valid]).clamp_min(1e-6) if normalise else points.new_ones(())
        return Scene(rotations, positions / unit, local / unit, points / unit, unit)


def lesson_losses(network: Backbone, tokens: Tokens, lesson: Lesson) -> Terms:
    truth = Truth.of(lesson.target, network.device)
    wide = torch.tensor([bool(kind) for kind in lesson.kinds], device=network.device)
    if not isinstance(network, Vggt):
        output = _only_scene(answer(network, tokens, lesson))
        terms = LOSSES[network.name](output, truth)
        if lesson.real and isinstance(network, Compact):
            terms |= {"rays": RAY_TRUST * terms["rays"], "overshoot": 3 * overshoot(output, truth, wide)}
        return terms
    rounds: list[Tensor] = []
    with network.camera_head.register_forward_hook(lambda _, __, estimates: rounds.extend(estimates)):
        output = _only_scene(answer(network, tokens, lesson))
    return vggt_losses(output, truth, [estimate[0] for estimate in rounds], wide)


def compact_losses(output: Output, truth: Truth) -> Terms:
    """Its loss takes every pixel for labelled, so those that are not get the target's own values."""
    known = output._replace(
        rays=output.rays.where(truth.imaged[..., None], truth.rays),
        depth=output.depth.where(truth.valid, truth.depth),
        confidence=output.confidence.where(truth.valid, 1),
        valid_logit=torch.where(truth.valid, 30.0, -30.0),
    )
    unused = torch.empty(0)
    batch = Batch(unused, unused, *(x[None] for x in (truth.poses, truth.rays, truth.depth, truth.valid, truth.imaged)))
    return output_losses(known.apply(lambda x: x[None]), batch) | {"valid": 0.4 * _mask_loss(output, truth)}


def overshoot(output: Output, truth: Truth, views: Tensor) -> Tensor:
    """How far log range lies beyond the target's, at the scale of each view's middle errors.

    A point that is too near is off by less than its range, and one too far by any multiple. In doubt, nearer is better.
    """
    beyond = []
    for depth, true, valid in zip(output.depth[views], truth.depth[views], truth.valid[views], strict=True):
        errors = (depth[valid] / true[valid]).log().sort().values
        tail = int(0.35 * len(errors))
        beyond.append(_mean((errors - _mean(errors[tail : len(errors) - tail])).relu()))
    return torch.stack(beyond).mean()


def mapanything_losses(output: Output, truth: Truth) -> Terms:
    """Keetha et al., 2025, as for real data: no normal or gradient terms, and the worst 5% of local errors left out."""
    valid = truth.valid
    ours, true = Scene.of(output, valid), Scene.of(truth, valid)

    def robust(error: Tensor) -> Tensor:
        return 3 * ((error.square().sum(-1) / (1.5 * 0.05**2) + 1) ** 0.25 - 1)

    def squeezed(x: Tensor) -> Tensor:
        return x * (norm(x).log1p() / norm(x))[..., None]

    points, local, true_points, true_local = (
        squeezed(x[valid]) for x in (ours.points, ours.local, true.points, true.local)
    )
    (turns, shifts), (true_turns, true_shifts) = pairwise(*ours[:2]), pairwise(*true[:2])
    # The distance between two unit quaternions of the better sign, from the angle between their rotations.
    quaternion_gap = 2 * (_angle(turns, true_turns) / 4).sin()
    confidence = output.confidence[valid]
    return {
        "points": _mean(confidence * robust(points - true_points) - 0.2 * confidence.log()),
        "local": 0.1 * _trimmed(robust(local - true_local), 0.05),
        "range": 0.1 * _trimmed(robust((norm(local) - norm(true_local))[:, None]), 0.05),
        "rays": 0.1 * _mean(robust(output.rays - truth.rays)[truth.imaged]),
        "shift": 0.1 * robust(shifts - true_shifts).mean(),
        "turn": 0.1 * robust(quaternion_gap[..., None]).mean(),
        "metric": 0.1 * robust((ours.unit.log1p() - true.unit.log1p())[None]),
        "valid": 0.03 * _mask_loss(output, truth),
    }


def vggt_losses(output: Output, truth: Truth, rounds: Sequence[Tensor], wide: Tensor) -> Terms:
    """Wang et al., 2025. Perspective views answer with the depth head and `wide` ones with the point head."""
    ours, true = Scene.of(output, truth.valid, normalise=False), Scene.of(truth, truth.valid)
    camera_from_world = true.rotations.mT
    translation = -rotate(camera_from_world, true.positions)
    edges = truth.rays[:, [0, -1], truth.rays.shape[2] // 2], truth.rays[:, truth.rays.shape[1] // 2, [0, -1]]
    fields = torch.stack([(pair[:, 0] * pair[:, 1]).sum(-1).clamp(-1, 1).acos() for pair in edges], -1)
    cameras = []
    for age, estimate in enumerate(reversed(rounds)):
        # The quaternion is held against the true one in the form of an angle, which needs no choice of sign.
        turn = (_angle(rotation_from_quaternion(estimate[:, 3:7]), camera_from_world) / 4).sin().mean() / 2
        field = _mean((estimate[:, 7:] - fields).abs()[~wide])
        cameras.append(0.6**age * ((estimate[:, :3] - translation).abs().mean() + turn + 0.5 * field))

    def regression(error: Tensor, views: Tensor) -> Tensor:
        chosen = truth.valid & views[:, None, None]
        error, confidence = error[chosen], output.confidence[chosen]
        return _trimmed(confidence * error - 0.2 * confidence.log(), 0.02) + _trimmed(error, 0.02)

    depth_error = (ours.local - true.local)[..., 2]
    narrow = truth.valid & ~wide[:, None, None]
    slopes = [_slope(depth_error[:, ::step, ::step], narrow[:, ::step, ::step]) for step in (1, 2, 4, 8)]
    return {
        "cameras": 5 * torch.stack(cameras).mean(),
        "depth": regression(depth_error.abs(), ~wide) + torch.stack(slopes).mean(),
        "points": regression(norm(ours.points - true.points), wide),
        "normals": _mean(1 - _normal_cosines(ours.points, true.points, truth.valid & wide[:, None, None])),
    }


def pi3_losses(output: Output, truth: Truth) -> Terms:
    """Wang et al., 2025. Its points lie ahead of the camera's plane, so rays near and past that are left out."""
    valid = truth.valid & (truth.rays[..., 2] > math.cos(math.radians(85)))
    ours, true = Scene.of(output, valid), Scene.of(truth, valid)
    z = true.local[..., 2]
    floor = 0.1 * (z * valid).sum((1, 2), keepdim=True) / valid.sum((1, 2), keepdim=True).clamp_min(1)
    weights = 1 / z.maximum(floor)[valid][:, None]
    local, true_local = ours.local[valid], true.local[valid]
    scale = _l1_scale(local.detach(), true_local, weights)
    error = (weights * (scale * local - true_local).abs()).mean(-1)

    others = ~torch.eye(len(valid), dtype=torch.bool, device=valid.device)
    (turns, shifts), (true_turns, true_shifts) = pairwise(*ours[:2]), pairwise(*true[:2])
    shift = F.huber_loss(scale * shifts[others], true_shifts[others], delta=0.1)
    logit = output.valid_logit[valid] + pi3.MIN_LOGIT
    return {
        "local": _mean(error),
        "normals": _mean(_normal_cosines(ours.local, true.local, valid).clamp(-0.9999, 0.9999).acos()),
        "cameras": 0.1 * (_angle(turns, true_turns)[others].mean() + 100 * shift),
        "confidence": 0.05 * _mean(F.binary_cross_entropy_with_logits(logit, (error < 0.02).float(), reduction="none")),
    }


LOSSES = {"compact": compact_losses, "mapanything": mapanything_losses, "pi3": pi3_losses}


def _only_scene(output: Output) -> Output:
    return output.apply(lambda x: x[0])


def _mask_loss(output: Output, truth: Truth) -> Tensor:
    errors = F.binary_cross_entropy_with_logits(output.valid_logit, truth.valid.float(), reduction="none")
    return _mean(errors[truth.valid | truth.void])


def _mean(values: Tensor) -> Tensor:
    """Zero for no values."""
    return values.sum() / max(values.numel(), 1)


def _trimmed(values: Tensor, share: float) -> Tensor:
    return _mean(values.topk(math.ceil(len(values) * (1 - share)), largest=False, sorted=False).values)


def _angle(a: Tensor, b: Tensor) -> Tensor:
    """Between rotations, in a form that has a gradient at zero and at half a turn."""
    return 2 * (norm((a - b).flatten(-2)) / 8**0.5).clamp(max=0.9999).asin()


def _slope(error: Tensor, valid: Tensor) -> Tensor:
    down, across = error.diff(dim=1)[valid[:, 1:] & valid[:, :-1]], error.diff(dim=2)[valid[..., 1:] & valid[..., :-1]]
    return _mean(down.abs()) + _mean(across.abs())


def _normal_cosines(ours: Tensor, true: Tensor, valid: Tensor) -> Tensor:
    whole = valid[:, :-1, :-1] & valid[:, 1:, :-1] & valid[:, :-1, 1:]
    a, b = (torch.linalg.cross(x.diff(dim=1)[:, :, :-1][whole], x.diff(dim=2)[:, :-1][whole]) for x in (ours, true))
    return (F.normalize(a, dim=-1, eps=1e-8) * F.normalize(b, dim=-1, eps=1e-8)).sum(-1)


def _l1_scale(ours: Tensor, true: Tensor, weights: Tensor) -> Tensor:
    """The s that minimises the sum of weights |s ours - true|: a weighted median of the ratios."""
    if not len(ours):
        return ours.new_ones(())
    ratios, order = (true / ours).nan_to_num().flatten().sort()
    shares = (weights * ours.abs()).flatten()[order].cumsum(0)
    return ratios[(shares < shares[-1] / 2).sum()].abs()
