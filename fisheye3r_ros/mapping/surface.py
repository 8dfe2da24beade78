"""One picture's dense geometry, as the network sees it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fisheye3r_ros.geometry.grids import Size, nearest, resized, spread_over

MIN_TRACKS = 8


@dataclass(frozen=True, eq=False)
class Surface:
    size: Size  # of the picture that the grids span
    colours: np.ndarray
    inverse_range: np.ndarray  # positive everywhere, and small in the sky
    valid: np.ndarray

    @property
    def typical(self) -> float:
        """The median inverse range."""
        some = self.inverse_range[::4, ::4][self.valid[::4, ::4]]
        return float(np.median(some if len(some) else self.inverse_range))

    def at(self, pixels: np.ndarray) -> np.ndarray:
        return nearest(self.inverse_range, pixels, self.size, 0)

    def scaled(self, factor: float) -> Surface:
        """The surface in a unit that makes all ranges `factor` times as large."""
        return replace(self, inverse_range=self.inverse_range / np.float32(factor))

    def pulled(self, pixels: np.ndarray, inverse_range: np.ndarray, deviation: np.ndarray) -> Surface:
        """The surface bent smoothly on to those landmarks whose range the tracks have measured."""
        usable = (inverse_range > 0) & (nearest(self.valid, pixels, self.size, 0) > 0)
        measured = usable & (deviation < 0.1)
        chosen = measured if measured.sum() >= MIN_TRACKS else usable
        if chosen.sum() < MIN_TRACKS:
            return self
        gaps = np.log(inverse_range[chosen] / self.at(pixels[chosen]))
        shift = np.median(gaps)
        if chosen is not measured:
            return self.scaled(np.exp(-shift))
        # Corners sit on silhouettes, where the network may have put them on the other side.
        field = np.full((1, 1), shift, np.float32)
        for tolerance in (0.3, 0.12):
            weights = 1 / (1 + ((gaps - nearest(field, pixels[chosen], self.size)) / tolerance) ** 2)
            field = spread_over(pixels[chosen], gaps, self.size, weights)
        return replace(self, inverse_range=self.inverse_range * np.exp(resized(field, self.valid.shape)))
