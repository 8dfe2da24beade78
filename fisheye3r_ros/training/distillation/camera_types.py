"""The classifier that goes with distilled tokens. It is fitted after them, since nothing before L0 changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from fisheye3r_ros.models.backbone import Backbone
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.tokens import Tokens
from fisheye3r_ros.models.view_layout import plan_views
from fisheye3r_ros.models.view_warps import cut_views
from fisheye3r_ros.training import pairs
from fisheye3r_ros.training.classifier import fit
from fisheye3r_ros.training.distillation.clips import Clip, Keyframe
from fisheye3r_ros.training.distillation.lessons import placed
from fisheye3r_ros.training.photographs import read_panoramas, read_photographs

OWN_FRAMES = 48  # of each type
PHOTOGRAPHS = 432

Example = tuple[np.ndarray, bool]  # an image, and whether it is a fisheye's


def classifier_for(
    network: Backbone, known: Tokens | None, training: Sequence[Clip], held_out: Sequence[Clip]
) -> dict[str, Tensor]:
    """A known classifier stays, unless the input has both types and a new one makes fewer mistakes on each.

    A new one also learns from the bundled photographs, so that one type in the input cannot teach it to say only that.
    """
    own, unseen = _sampled(training), _sampled(held_out)
    if known and len({frame.source.kind for frame in own}) < 2:
        return known.classifier
    test = _features(network, map(_example, unseen or own))
    if known and not _mistakes(known.classifier, *test).any():
        return known.classifier
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        bundled = _bundled()
        features, labels = _features(network, [*islice(bundled, PHOTOGRAPHS), *map(_example, own), *_pinholes(own)])
        weight, bias = fit(features, labels)
        fitted = {"classifier.weight": weight.to(network.device), "classifier.bias": bias.to(network.device)}
        if not known:
            return fitted
        others = _features(network, islice(bundled, PHOTOGRAPHS // 4))
    gains = _mistakes(known.classifier, *test) - _mistakes(fitted, *test)
    losses = _mistakes(fitted, *others) - _mistakes(known.classifier, *others)
    return fitted if gains.min() >= 0 and gains.sum() > losses.clamp_min(0).sum() else known.classifier


def _sampled(clips: Sequence[Clip]) -> list[Keyframe]:
    frames = dict.fromkeys(frame for clip in clips for frame in clip.frames)
    types = ([frame for frame in frames if frame.source.kind == kind] for kind in (Kind.PERSPECTIVE, Kind.FISHEYE))
    return [alike[index] for alike in types for index in np.random.default_rng(0).permutation(len(alike))[:OWN_FRAMES]]


def _example(frame: Keyframe) -> Example:
    return frame.image(), bool(frame.source.kind)


def _pinholes(frames: Sequence[Keyframe]) -> Iterator[Example]:
    """The fisheyes' own scenes in perspective, so that the scenery does not give the type away."""
    for index, frame in enumerate(frame for frame in frames if frame.source.kind):
        views = cut_views(frame.image(), frame.source.lens, plan_views(frame.source.lens, 400, 300))
        yield views[index % len(views)], False


def _bundled() -> Iterator[Example]:
    sources = pairs.of_panoramas(read_panoramas()), pairs.of_photographs(read_photographs())
    for image, fisheye in chain.from_iterable(zip(*sources, strict=True)):
        yield image.mul(255).byte().permute(1, 2, 0).contiguous().numpy(), fisheye


def _features(network: Backbone, examples: Iterable[Example]) -> tuple[Tensor, Tensor]:
    features, labels = [], []
    for image, fisheye in examples:
        with network.autocast():
            features.append(network.encoder.stem(placed(network, [image])[0]).class_token[0, 0].float().cpu().clone())
        labels.append(float(fisheye))
    return torch.stack(features) if features else torch.empty(0, network.encoder.spec.block.width), torch.tensor(labels)


def _mistakes(classifier: dict[str, Tensor], features: Tensor, labels: Tensor) -> Tensor:
    """The share of perspective views that it gets wrong, and that of fisheye ones."""
    wrong = (features @ classifier["classifier.weight"].cpu() + classifier["classifier.bias"].cpu() > 0) != labels
    return torch.stack([wrong[labels == label].float().mean().nan_to_num() for label in (0, 1)])
