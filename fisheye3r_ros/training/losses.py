"""The losses of `compact`. Each function gives named terms, already weighted."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fisheye3r_ros.models.backbone import Output
from fisheye3r_ros.models.block import Block
from fisheye3r_ros.models.compact import STRIDE, WIDTH, Compact, typical_range
from fisheye3r_ros.models.encoder import PATCH
from fisheye3r_ros.models.heads import rotate
from fisheye3r_ros.models.matching import at_patches, match_logits
from fisheye3r_ros.training.batches import Batch

MATCHING_LAYERS = (3, 5)
MATCHING_QUERIES = 192


def _mean(values: Tensor, weights: Tensor, dim: tuple[int, ...] | None = None) -> Tensor:
    keep = dim is not None
    return (values * weights).sum(dim, keepdim=keep) / (weights.sum(dim, keepdim=keep) + 1e-3)


def norm(vectors: Tensor) -> Tensor:
    """With a gradient at zero."""
    return (vectors.square().sum(-1) + 1e-8).sqrt()


def range_losses(output: Output, batch: Batch) -> dict[str, Tensor]:
    """Errors of log range: within each view, between the views of a sequence, and from metres."""
    valid = batch.valid.float()
    error = output.depth.log() - batch.depth.log()
    area, offset = valid.mean((2, 3), keepdim=True), _mean(error, valid, (2, 3))
    shape_error = (error - offset).abs()
    slopes = []
    for step in (1, 3, 9):
        coarse, known = error[..., ::step, ::step], valid[..., ::step, ::step]
        slopes += [_mean(coarse.diff(dim=dim).abs(), _both(known, dim)) for dim in (2, 3)]
    doubt = output.confidence * shape_error.detach() - 0.3 * output.confidence.log()
    return {
        "range": _mean(shape_error, valid),
        "slope": 0.4 * torch.stack(slopes).sum(),
        "joint": 0.5 * _mean((offset - _mean(offset, area, (1,))).abs(), area),
        "metric": 0.15 * _mean(offset.abs(), area),
        "confidence": 0.1 * _mean(doubt, valid),
        "valid": 0.4 * F.binary_cross_entropy_with_logits(output.valid_logit, valid, (area > 0).float()),
    }


def overshoot_losses(output: Output, batch: Batch) -> dict[str, Tensor]:
    """How far log range lies beyond the truth, at the scale of each view's middle errors.

    A point that is too near is off by less than its range, and one too far by any multiple. In doubt, nearer is better.
    """
    error, valid = (output.depth.log() - batch.depth.log())[..., ::2, ::2], batch.valid[..., ::2, ::2].float()
    middle = _mean(error, valid, (2, 3))
    for _ in range(2):  # Weiszfeld's steps towards the median
        middle = _mean(error, valid / ((error - middle).abs().detach() + 0.03), (2, 3))
    return {"overshoot": _mean((error - middle).relu(), valid)}


def _both(known: Tensor, dim: int) -> Tensor:
    pairs = known.shape[dim] - 1
    return known.narrow(dim, 0, pairs) * known.narrow(dim, 1, pairs)


def ray_losses(output: Output, batch: Batch) -> dict[str, Tensor]:
    return {"rays": 2 * _mean(norm(output.rays - batch.rays), batch.imaged + 0.02)}


def pairwise(rotations: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Every view in the frame of every other."""
    inverse = rotations.mT.unsqueeze(-3)
    return inverse @ rotations.unsqueeze(-4), rotate(inverse, positions.unsqueeze(-3) - positions.unsqueeze(-2))


def pose_losses(output: Output, batch: Batch) -> dict[str, Tensor]:
    """Translations are compared in units of each side's typical range."""
    unit = typical_range(output.depth.log(), output.valid_logit.sigmoid()).detach()
    ours = output.poses[..., :3, :3], output.poses[..., :3, 3] / unit
    truth = batch.poses[..., :3, :3], batch.poses[..., :3, 3] / typical_range(batch.depth.log(), batch.valid)
    (turn, shift), (true_turn, true_shift) = pairwise(*ours), pairwise(*truth)
    # The logarithm keeps views that nothing ties together from drowning out those that can be placed well.
    return {
        "attitude": 0.15 * norm((ours[0] - truth[0]).flatten(-2)).mean(),
        "position": 0.1 * norm(ours[1] - truth[1]).log1p().mean(),
        "turn": 0.1 * (norm((turn - true_turn).flatten(-2)) / 0.15).log1p().mean(),
        "shift": 0.25 * (norm(shift - true_shift) / (0.05 + 0.5 * norm(true_shift))).log1p().mean(),
    }


def _whereabouts(batch: Batch, chosen: Tensor) -> Tensor:
    """(scenes, views, chosen, patches): shares of each chosen patch's point, which sum to 1 in views that see it."""
    rays, depth, valid = (at_patches(x, batch.grid) for x in batch[3:6])
    turns, origins = batch.poses[:, :, None, :3, :3], batch.poses[:, :, None, :3, 3]
    points = (rotate(turns, rays * depth[..., None]) + origins).flatten(1, 2)[:, None, chosen]
    local = rotate(turns.mT, points - origins)
    spacing = norm(rays.unflatten(2, batch.grid).diff(dim=3)).mean((2, 3))[..., None, None]
    exponent = (F.normalize(local, dim=-1) @ rays.mT - 1) * (4 / spacing**2)
    affinity = exponent.clamp_min(-30).exp() * valid[:, :, None]  # denormal numbers are slow
    peak, nearest = affinity.max(-1)
    extremes = (s * F.max_pool2d((s * batch.depth).where(batch.valid, -1e4), PATCH // STRIDE) for s in (1, -1))
    farthest, closest = (extreme.flatten(2).gather(2, nearest) for extreme in extremes)
    seen = (peak > 0.25) & (norm(local) < 1.07 * farthest) & (norm(local) > 0.93 * closest)
    return affinity * (seen / (affinity.sum(-1) + 1e-9))[..., None]


def match_losses(output: Output, batch: Batch) -> dict[str, Tensor]:
    """Each of some patches must find its place in each other view, or else say that it has none."""
    descriptors, views, patches = output.descriptors, batch.depth.shape[1], math.prod(batch.grid)
    if descriptors is None or views == 1:
        return {}
    chosen = torch.randint(views * patches, (MATCHING_QUERIES // 4 * views,), device=descriptors.device)
    logits = match_logits(descriptors.flatten(1, 3)[:, None].index_select(2, chosen), descriptors.flatten(2, 3))
    surprise = F.softplus(logits.logsumexp(-1)) - (logits * _whereabouts(batch, chosen)).sum(-1)
    elsewhere = torch.arange(views, device=chosen.device)[:, None] != chosen // patches
    return {
        "match": 0.25 * _mean(surprise, at_patches(batch.valid, batch.grid).flatten(1)[:, None, chosen] & elsewhere)
    }


def output_losses(output: Output, batch: Batch) -> dict[str, Tensor]:
    return range_losses(output, batch) | ray_losses(output, batch) | pose_losses(output, batch)


class Scaffold(nn.Module):
    """Two losses inside the trunk that teach it early to relate views. Its weights are not shipped.

    Each patch must tell where it lies in the world, and two heads of some global layers must attend to the patches
    of other views that show the same place.
    """

    def __init__(self) -> None:
        super().__init__()
        self.locate = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3))

    def forward(self, network: Compact, layers: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        rays, depth, valid = (at_patches(x, batch.grid).unflatten(2, batch.grid) for x in batch[3:6])
        footprint = (depth * norm(rays.diff(dim=2)).mean((2, 3), keepdim=True)).flatten(1)
        poses = batch.poses[:, :, None, None]
        points = (rotate(poses[..., :3, :3], rays * depth[..., None]) + poses[..., :3, 3]).flatten(1, 3)
        valid = valid.flatten(1)
        near = points / typical_range(batch.depth.log(), batch.valid)
        near = near * (norm(near).log1p() / norm(near))[..., None]
        located = self.locate(layers[-1][:, :, 1:].flatten(1, 2))
        losses = {"located": 0.3 * _mean(norm(located - near), valid)}
        if (views := depth.shape[1]) == 1:
            return losses

        chosen = torch.randint(points.shape[1], (MATCHING_QUERIES,), device=points.device)
        view = torch.arange(points.shape[1], device=points.device) // (points.shape[1] // views)
        elsewhere = view[chosen, None] != view
        gaps = (points[:, chosen, None] - points[:, None]).square().sum(-1) / footprint[:, chosen, None].square()
        affinity = torch.exp(-2 * gaps) * (elsewhere & valid[:, None])
        matched = (affinity.amax(-1) > 0.2) & valid[:, chosen]
        affinity = affinity / (affinity.sum(-1, keepdim=True) + 1e-9)
        for index in MATCHING_LAYERS:
            block = network.trunk[index]
            assert isinstance(block, Block)
            q, k, _ = block.attn.project(block.norm1(layers[index - 1][:, :, 1:].flatten(1, 2)))
            logits = torch.einsum("bqhc,bkhc->bhqk", q[:, :, :2].index_select(1, chosen) / 8, k[:, :, :2])
            surprise = -(logits.float().log_softmax(-1).mean(1) * affinity).sum(-1)
            losses[f"match{index}"] = 0.02 * _mean(surprise, matched)
        return losses
