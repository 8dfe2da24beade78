"""Pictures of a coloured cloud and its trajectories, from a viewpoint chosen to show them well."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np
from scipy.spatial import cKDTree

from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.lens import Pinhole
from fisheye3r_ros.geometry.transforms import compose, length, transform

BACKGROUND = (24, 27, 33)
_PATH_COLOURS = ((255, 140, 20), (40, 200, 255), (255, 80, 170), (150, 240, 70), (255, 235, 60), (180, 140, 255))
_OVERSAMPLING = 2
_MAX_POINTS = 600_000
_ALIKE = 6  # points that are taken to have the same spacing
_NEAR, _FAR = 0.9, 50  # the eye's distance in diameters of the map; from afar there is no perspective


def path_colour(index: int) -> tuple[int, int, int]:
    return _PATH_COLOURS[index % len(_PATH_COLOURS)]


@dataclass(frozen=True, eq=False)
class _Viewpoint:
    lens: Pinhole
    view_from_map: np.ndarray

    def see(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pixels, and distances along the axis."""
        local = transform(self.view_from_map.astype(points.dtype), points)
        return self.lens.project(local), local[:, 2]


class CloudView:
    """A cloud whose z axis is up, and the (N, 4, 4) poses of each camera in it."""

    def __init__(self, cloud: Cloud, trajectories: Sequence[np.ndarray]) -> None:
        self._trajectories = trajectories
        self._route = max(trajectories, key=len)
        cloud = cloud.thinned(_MAX_POINTS)
        self._cloud = cloud = cloud[cloud.points[:, 2] < _ceiling(cloud, self._route[:, :3, 3])]
        self._spacing = _spacing(cloud.points)
        # Frame what lies near the route: distant points are few, and would shrink everything else.
        self._sample = cloud.thinned(8000).points
        sample = cloud.thinned(2500).points
        distance = cKDTree(self._route[:, :3, 3]).query(sample)[0]
        self._subject = np.concatenate([sample[distance <= np.percentile(distance, 75)], self._route[:, :3, 3]])
        self._bounds = self._subject.min(0), self._subject.max(0)

    def oblique(self, width: int, height: int) -> np.ndarray:
        """From where most of the route and its surroundings show, looking the cameras' way if possible."""
        ahead = np.concatenate([poses[:, :3, 2] for poses in self._trajectories]).mean(0)
        heading = np.arctan2(ahead[1], ahead[0])

        def merit(angles: tuple[float, float]) -> float:
            turn, elevation = angles
            viewpoint = self._frame(heading + turn, elevation, _NEAR, width // 12, height // 12)
            # Surfaces look their best from near the direction in which they were seen.
            return self._on_show(viewpoint) * np.exp(6 * length(ahead) * np.cos(turn) * np.cos(elevation))

        turn, elevation = max(product(np.radians(np.arange(-165, 180, 30)), np.radians([18, 28, 40, 55])), key=merit)
        return self._draw(self._frame(heading + turn, elevation, _NEAR, width, height))

    def plan(self, width: int, height: int) -> tuple[np.ndarray, float]:
        """From straight above, along the longer side of the picture, and the map units that one pixel spans."""
        flat = self._subject[:, :2]
        turns = np.radians(np.arange(-90, 90, 5))
        spans = [np.ptp(flat @ [[np.cos(t), np.sin(t)], [np.sin(t), -np.cos(t)]], axis=0) for t in turns]
        azimuth = turns[np.argmin([max(span / (height, width)) for span in spans])]
        viewpoint = self._frame(azimuth, np.pi / 2, _FAR, width, height)
        return self._draw(viewpoint), np.median(viewpoint.see(self._subject)[1]) / viewpoint.lens.fx

    def _frame(self, azimuth: float, elevation: float, distance: float, width: int, height: int) -> _Viewpoint:
        """Looks towards `azimuth` from `distance` diameters away, zoomed so that the subject fills the picture."""
        forward = np.append(np.array([np.cos(azimuth), np.sin(azimuth)]) * np.cos(elevation), -np.sin(elevation))
        right = np.array([np.sin(azimuth), -np.cos(azimuth), 0])
        rotation = np.array([right, np.cross(forward, right), forward])
        low, high = self._bounds
        eye = (low + high) / 2 - forward * distance * (length(high - low) + 1e-6)
        view_from_map = compose(rotation, -rotation @ eye)
        local = transform(view_from_map, self._subject)
        plane = local[:, :2] / local[:, 2:]
        low, high = np.percentile(plane, [0.2, 99.8], axis=0)
        route = plane[-len(self._route) :]
        low, high = np.minimum(low, route.min(0)), np.maximum(high, route.max(0))
        focal = 0.94 * min((width, height) / (high - low + 1e-6))
        cx, cy = np.array([width, height]) / 2 - focal * (low + high) / 2
        return _Viewpoint(Pinhole(width, height, focal, focal, cx, cy), view_from_map)

    def _on_show(self, viewpoint: _Viewpoint) -> float:
        """How many pixels the map fills, marked down for each part of the route that it hides."""
        nearest = np.full((viewpoint.lens.height, viewpoint.lens.width), np.inf, np.float32)
        pixels, depth = viewpoint.see(self._sample)
        inside = viewpoint.lens.contains(pixels)
        np.minimum.at(nearest, _cells(pixels[inside], nearest), depth[inside])
        return np.isfinite(nearest).sum() * (0.2 + _unhidden(*viewpoint.see(self._route[:, :3, 3]), nearest).mean())

    def _draw(self, viewpoint: _Viewpoint) -> np.ndarray:
        size = viewpoint.lens.width, viewpoint.lens.height
        viewpoint = replace(viewpoint, lens=viewpoint.lens.resized(size[0] * _OVERSAMPLING, size[1] * _OVERSAMPLING))
        picture, nearest = _splat(self._cloud, self._spacing, viewpoint)
        behind = picture.copy()
        for index, poses in enumerate(self._trajectories):
            pixels, depth = viewpoint.see(poses[:, :3, 3])
            line, colour = np.nan_to_num(pixels).round().astype(np.int32), path_colour(index)
            cv2.polylines(behind, [line], False, colour, 4, cv2.LINE_AA)
            # Where something stands in front of the route, it only shines through.
            shown = _unhidden(pixels, depth, nearest)
            steps = list(np.stack([line[:-1], line[1:]], 1)[shown[:-1] | shown[1:]])
            for layer in (picture, behind):
                cv2.polylines(layer, steps, False, colour, 6, cv2.LINE_AA)
                cv2.circle(layer, line[-1].tolist(), 10, colour, -1, cv2.LINE_AA)
        return cv2.resize(cv2.addWeighted(picture, 0.65, behind, 0.35, 0), size, interpolation=cv2.INTER_AREA)


def _cells(pixels: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns."""
    columns, rows = (
        np.fmin(np.fmax(pixels[:, axis] + 0.5, 0), grid.shape[1 - axis] - 1).astype(int) for axis in range(2)
    )
    return rows, columns


def _unhidden(pixels: np.ndarray, depth: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    return nearest[_cells(pixels, nearest)] > 0.99 * depth


def _ceiling(cloud: Cloud, route: np.ndarray) -> float:
    """The height at which to cut away a roof that covers most of the route. Infinite under the open sky."""
    points = cloud.thinned(50_000).points
    headroom = points[:, 2] - np.median(route[:, 2])
    distance = cKDTree(route[:, :2]).query(points[:, :2])[0]
    overhead = (points[:, 2] > route[:, 2].max()) & (distance < 0.4 * headroom)
    if overhead.mean() < 0.01:
        return np.inf
    return np.median(route[:, 2]) + 0.75 * np.percentile(headroom[overhead], 25)


def _spacing(points: np.ndarray) -> np.ndarray:
    """The gap that each point has to fill. A stray point gets no more than the sparser surfaces."""
    tree, gaps = cKDTree(points, balanced_tree=False, compact_nodes=False), np.empty(len(points))
    # In the tree's own order neighbours follow each other, so one of them can speak for several.
    some = tree.query(points[tree.indices[::_ALIKE]], k=[min(5, len(points))], eps=1)[0][:, 0]
    gaps[tree.indices] = some.repeat(_ALIKE)[: len(points)]
    return np.minimum(gaps, np.percentile(gaps, 85))


def _splat(cloud: Cloud, spacing: np.ndarray, viewpoint: _Viewpoint) -> tuple[np.ndarray, np.ndarray]:
    """Colour and depth of discs. The z-buffer holds each point's rank by depth, so eroding it grows the nearest."""
    lens = viewpoint.lens
    pixels, depth = viewpoint.see(cloud.points)
    seen = np.flatnonzero(lens.contains(pixels))
    seen = seen[np.argsort(depth[seen])]
    radii = np.clip(0.7 * lens.fx * spacing[seen] / depth[seen], 1, 7).round().astype(int)
    nearest: np.ndarray = np.full((lens.height, lens.width), len(seen), np.float32)
    rows, columns = _cells(pixels.take(seen, 0), nearest)
    for radius in range(radii.max(initial=0), 0, -1):  # discs grow by a pixel at a time, the largest first
        ranks = np.flatnonzero(radii == radius)
        np.minimum.at(nearest.ravel(), rows[ranks] * lens.width + columns[ranks], ranks.astype(np.float32))
        shape = cv2.MORPH_CROSS if radius % 3 else cv2.MORPH_RECT
        nearest = cv2.erode(nearest, cv2.getStructuringElement(shape, (3, 3)))
    rank, empty = nearest.astype(np.intp), nearest == len(seen)
    palette = np.vstack([_brightened(cloud.colours.take(seen, 0)), np.array([BACKGROUND], np.uint8)])
    picture = cv2.cvtColor(palette[None], cv2.COLOR_RGB2RGBA)[0].take(rank, 0)  # four bytes are gathered at once
    # Darken what lies just behind an edge, which shows shape where the colours do not.
    z = np.append(depth[seen], depth[seen[-1]] if len(seen) else 0).astype(np.float32).take(rank)
    gain = float(255 / 150 * lens.fx / np.median(depth))
    shade = 255 - cv2.min(cv2.addWeighted(z, gain, cv2.blur(z, (13, 13)), -gain, 0, dtype=cv2.CV_8U), 115)
    shade[empty], z[empty] = 255, np.inf
    return cv2.multiply(cv2.cvtColor(picture, cv2.COLOR_RGBA2RGB), cv2.merge([shade] * 3), scale=1 / 255), z


def _brightened(colours: np.ndarray) -> np.ndarray:
    """Lifts a dim scene off the dark background."""
    level = np.clip(colours.mean() / 255 if len(colours) else 0.5, 0.1, 0.5)
    return (255 * np.linspace(0, 1, 256) ** (np.log(0.5) / np.log(level))).astype(np.uint8)[colours]
