"""One picture's dense geometry, as the network sees it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fisheye3r_ros.geometry.grids import Size, nearest, resized, spread_over

MIN_TRACKS = 8
MEASURED = 0.1  # relative deviation of a landmark's range
ROUGH = 0.3  # and one at which it still says something
RELIEF = 0.25  # a misfit that refutes a prediction, if a constant range would fit no worse


@dataclass(frozen=True, eq=False)
class Surface:
    size: Size  # of the picture that the grids span
    colours: np.ndarray
    predicted: np.ndarray  # inverse range: positive everywhere, and small in the sky
    inverse_range: np.ndarray  # the same, corrected
    valid: np.ndarray
    confident: np.ndarray
    misfit: float = np.inf  # typical gap in log range between the prediction and the tracks, once there are enough
    refuted: bool = False  # the tracks show another shape

    @property
    def typical(self) -> float:
        """The median inverse range."""
        return 1 / self.range_at(0.5)

    def range_at(self, quantile: float) -> float:
        return float(self._some_ranges[int(quantile * len(self._some_ranges))])

    @cached_property
    def _some_ranges(self) -> np.ndarray:
        valid = self.valid[::6, ::6]
        return np.sort(1 / self.inverse_range[::6, ::6][valid | ~valid.any()])

    def at(self, pixels: np.ndarray) -> np.ndarray:
        return nearest(self.inverse_range, pixels, self.size, 0)

    def scaled(self, factor: float) -> Surface:
        """The surface in a unit that makes all ranges `factor` times as large."""
        return replace(self, inverse_range=self.inverse_range / np.float32(factor))

    def pulled(self, pixels: np.ndarray, inverse_range: np.ndarray, deviation: np.ndarray) -> Surface:
        """The prediction bent smoothly on to those landmarks whose range the tracks have measured."""
        usable = (inverse_range > 0) & (nearest(self.valid, pixels, self.size, 0) > 0)
        measured = usable & (deviation < MEASURED)
        if measured.sum() < MIN_TRACKS:
            enough = usable.sum() >= MIN_TRACKS
            return self.scaled(np.median(self.at(pixels[usable]) / inverse_range[usable])) if enough else self
        known = usable & (deviation < ROUGH)
        logs, predicted = np.log(inverse_range[known]), np.log(nearest(self.predicted, pixels[known], self.size))
        gaps, trust = logs - predicted, 1 / (1 + (deviation[known] / MEASURED) ** 2)
        correction = _correction(np.log(self.predicted), self.size, pixels[known], gaps, trust)
        corrected = replace(self, inverse_range=self.predicted * np.exp(correction))
        logs, gaps = logs[measured[known]], gaps[measured[known]]
        if len(logs) < 4 * MIN_TRACKS:
            return corrected
        return replace(corrected, misfit=spread(gaps), refuted=spread(gaps) > max(RELIEF, 0.9 * spread(logs)))


def _correction(logs: np.ndarray, size: Size, pixels: np.ndarray, gaps: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """A grid through the landmarks' gaps from the predicted `logs`.

    Networks flatten a scene, and so err one way near and another far. Away from the landmarks, only that is corrected.
    """
    predicted = nearest(logs, pixels, size)
    halves = np.array_split(np.argsort(predicted), 2 if len(gaps) >= 4 * MIN_TRACKS else 1)
    knots, trend = np.array([[np.median(predicted[half]), np.median(gaps[half])] for half in halves]).T
    rest, field = gaps - np.interp(predicted, knots, trend), np.zeros((1, 1), np.float32)
    # Corners sit on silhouettes, where the network may have put them on the other side.
    for tolerance in (0.3, 0.12):
        weights = trust / (1 + ((rest - nearest(field, pixels, size)) / tolerance) ** 2)
        field = spread_over(pixels, rest, size, weights, fade=0.01)
    (low, high), slope = map(float, knots[[0, -1]]), float((trend[-1] - trend[0]) / (knots[-1] - knots[0] + 1e-6))
    return resized(field + float(trend[0]), logs.shape) + slope * (logs.clip(low, high) - low)


def spread(values: np.ndarray) -> float:
    """The median distance from the median."""
    return float(np.median(np.abs(values - np.median(values))))
