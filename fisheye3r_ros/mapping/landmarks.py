"""What is known of the corners' ranges, and what one located instant adds to that."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fisheye3r_ros.geometry.consensus import weighted_median
from fisheye3r_ros.mapping.tracks import Corners, Matches

GUESS_SPREAD = 0.6  # deviation of a guessed inverse range, relative to it


@dataclass(frozen=True, eq=False)
class Landmarks:
    """The inverse ranges of one host's corners."""

    inverse_range: np.ndarray
    information: np.ndarray  # inverse variances, from matches alone
    guess: np.ndarray  # the network's or the neighbours'; its shape counts, its scale does not
    spread: float = GUESS_SPREAD

    @staticmethod
    def guessed(inverse_range: np.ndarray) -> Landmarks:
        return Landmarks(inverse_range, np.zeros(len(inverse_range)), inverse_range)

    @cached_property
    def prior(self) -> tuple[np.ndarray, np.ndarray]:
        """The guess at the scale of the estimate, and its weak information."""
        weights = np.minimum(self.information * self.inverse_range**2, 100) + 1e-3
        scale = weighted_median(self.inverse_range / (self.guess + 1e-9), weights)
        mean = self.guess * (scale or 1)
        return mean, (self.spread * (mean + 0.3 * mean.mean() + 1e-6)) ** -2


@dataclass(frozen=True)
class Fix:
    """An instant's pose, with the matches that bear it out and what they teach about their landmarks."""

    pose: np.ndarray
    inliers: list[Matches]
    landmarks: dict[Corners, Landmarks]

    @property
    def support(self) -> int:
        return sum(map(len, self.inliers))


def best_fix(fixes: Iterable[Fix | None]) -> Fix | None:
    return max(filter(None, fixes), key=lambda fix: fix.support, default=None)
