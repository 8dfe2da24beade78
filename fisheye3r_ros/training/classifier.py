"""The camera-type classifier of `compact`: logistic regression on the class token of real and rendered views."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fisheye3r_ros.models.compact import frozen_encoder
from fisheye3r_ros.models.encoder import Stem
from fisheye3r_ros.models.precision import autocast, choose_precision
from fisheye3r_ros.models.tokens import Tokens
from fisheye3r_ros.training.batches import Batch
from fisheye3r_ros.training.pairs import Example

logger = logging.getLogger(__name__)

# Many fisheye views hold nothing straight to bend. At even odds, they draw the boundary in among ordinary pictures.
PERSPECTIVE_ODDS = 2.0


class Sample(NamedTuple):
    class_tokens: Tensor  # (views, width)
    fisheye: Tensor


def encoded(examples: Iterator[Example], count: int, device: torch.device) -> Sample:
    dtype = choose_precision("auto", device)
    encoder, features, labels = frozen_encoder(device, dtype), [], []
    for image, fisheye in islice(examples, count):
        with autocast(device, dtype):
            features.append(encoder.stem(image[None, None].to(device)).class_token[0, 0].float().cpu().clone())
        labels.append(fisheye)
    return Sample(torch.stack(features), torch.tensor(labels))


def _stocked(path: Path) -> Sample:
    """A stored batch, less perspective views with dark corners: in real ones those are a fair sign of a fisheye."""
    batch = Batch(*torch.load(path, weights_only=True, mmap=True))
    dark_corners = batch.imaged.sum((2, 3)) < batch.imaged.any(2).sum(2) * batch.imaged.any(3).sum(2)
    kept = batch.fisheye | ~dark_corners
    return Sample(Stem(batch.images, batch.grid).class_token[kept].float(), batch.fisheye[kept])


def _joined(samples: Sequence[Sample]) -> Sample:
    return Sample(*map(torch.cat, zip(*samples, strict=True)))


def fit(features: Tensor, labels: Tensor, shares: Tensor | None = None, decay: float = 0.001) -> tuple[Tensor, Tensor]:
    """The weight and bias of a logistic regression. Features are standardised for the fit only."""
    mean, deviation = features.mean(0), features.std(0)
    standard, shares = (features - mean) / deviation, None if shares is None else shares / shares.mean()
    weight, bias = torch.zeros_like(mean, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = F.binary_cross_entropy_with_logits(standard @ weight + bias, labels, shares)
        value = value + decay * weight.square().sum()
        value.backward()
        return value.detach()

    optimiser.step(loss)
    folded = weight.detach() / deviation
    return folded, bias.detach() - folded @ mean


def fit_evenly(samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
    """Each sample counts the same, whatever its size and its mix of types."""
    shares = [torch.where(fisheye, 1 / fisheye.sum(), PERSPECTIVE_ODDS / (~fisheye).sum()) for _, fisheye in samples]
    features, fisheye = _joined(samples)
    return fit(features, fisheye.float(), torch.cat(shares))


def train_classifier(
    path: Path, sources: Sequence[Iterator[Example]], views: int, stock: Path, device: torch.device
) -> None:
    """Replace the classifier in a token file by one fitted to so many new views, and to the stock if there is one."""
    tokens = Tokens.read(path)
    stocked = [_stocked(batch) for batch in sorted(stock.glob("*.pt"))]
    logger.info("Fitting to %d new views and %d from %s", views, sum(len(part.fisheye) for part in stocked), stock)
    samples = [encoded(examples, views // len(sources), device) for examples in sources]
    weight, bias = fit_evenly([*samples, _joined(stocked)] if stocked else samples)
    tokens.tensors["classifier.weight"], tokens.tensors["classifier.bias"] = weight, bias
    tokens.write(path)
