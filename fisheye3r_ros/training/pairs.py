"""Endless pairs of real views, a perspective one and then a fisheye's, that differ in nothing but the lens."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from fisheye3r_ros.models.compact import Compact
from fisheye3r_ros.training.batches import ASPECTS
from fisheye3r_ros.training.photographs import Size, crop_of, view_of

Example = tuple[Tensor, bool]  # a (3, H, W) image, and whether it is a fisheye's


def _pairs(
    pictures: Sequence[np.ndarray], take: Callable[[np.ndarray, Generator, Size, bool], Tensor]
) -> Iterator[Example]:
    for seed, picture in enumerate(cycle(pictures)):
        for fisheye in (False, True):
            rng = np.random.default_rng(seed)
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(seed)
                image = take(picture, rng, Compact.input_size(rng.choice(ASPECTS)), fisheye)
            yield image, fisheye


def of_panoramas(panoramas: Sequence[np.ndarray]) -> Iterator[Example]:
    """A third of the perspective views are wide-angle, so that breadth alone does not pass for a fisheye."""
    return _pairs(
        panoramas,
        lambda panorama, rng, size, fisheye: view_of(panorama, rng, size, fisheye, rng.random() < 1 / 3).image,
    )


def of_photographs(photographs: Sequence[np.ndarray]) -> Iterator[Example]:
    return _pairs(photographs, crop_of)
