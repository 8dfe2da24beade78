"""Moving between scattered pixels and grids that span an image edge to edge. Sizes are (width, height)."""

from __future__ import annotations

import cv2
import numpy as np

Size = tuple[int, int]


def shrunk(size: Size, area: int) -> Size:
    """The size of the same shape that has at most about `area` pixels."""
    factor = min(1.0, (area / (size[0] * size[1])) ** 0.5)
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def resized(grid: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(grid, (shape[1], shape[0]))


def averaged_down(image: np.ndarray, size: Size) -> np.ndarray:
    """Each pixel is the mean of those that it covers. OpenCV halves an image far faster than it does the rest."""
    while all(side >= 2 * wanted and side % 2 == 0 for side, wanted in zip(image.shape[1::-1], size, strict=True)):
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def to_grid(pixels: np.ndarray, size: Size, shape: tuple[int, ...]) -> np.ndarray:
    """Image pixels in the coordinates of a grid of that `shape`."""
    return (pixels + 0.5) * np.array([shape[1] / size[0], shape[0] / size[1]], pixels.dtype) - 0.5


def nearest(grid: np.ndarray, pixels: np.ndarray, size: Size, outside: float = np.nan) -> np.ndarray:
    """The grid's values at (..., 2) pixels, unblended."""
    rows, columns = grid.shape
    cells = np.fmin(np.fmax(np.rint(to_grid(pixels, size, grid.shape)), -1), 1e6).astype(int)
    column, row = cells[..., 0], cells[..., 1]
    inside = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
    return np.where(inside, grid[row * inside, column * inside], outside)


def bilinear(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The values of an image at (N, 2) or (N, M, 2) of its own pixels."""
    where = pixels.astype(np.float32, copy=False).reshape(len(pixels), -1, 2)
    values = cv2.remap(image, where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return values.reshape(pixels.shape[:-1] + image.shape[2:])


def spread_over(
    pixels: np.ndarray, values: np.ndarray, size: Size, weights: np.ndarray | float = 1.0, fade: float = 0
) -> np.ndarray:
    """A smooth coarse grid through scattered values: their mean nearby, or further off where there are none.

    With `fade`, it sinks to zero where there is less than that much weight to a cell.
    """
    columns, rows = shrunk(size, 1200)
    cells = np.rint(to_grid(pixels, size, (rows, columns))).astype(int).clip(0, (columns - 1, rows - 1))
    index, weights = cells[:, 1] * columns + cells[:, 0], np.broadcast_to(weights, len(values))
    totals = [np.bincount(index, part, rows * columns) for part in (values * weights, weights)]
    sums = np.array(totals, np.float32).T.reshape(rows, columns, 2)
    smooth = cv2.GaussianBlur(sums, (0, 0), 1.5) + 0.05 * cv2.GaussianBlur(sums, (0, 0), 5) + 1e-3 * sums.mean((0, 1))
    return smooth[..., 0] / (smooth[..., 1] + fade)
