"""Pictures of a coloured cloud and its trajectories, from a viewpoint chosen to show them well."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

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


def path_colour(index: int) -> tuple[int, int, int]:
    return _PATH_COLOURS[index % len(_PATH_COLOURS)]


@dataclass(frozen=True, eq=False)
class _Viewpoint:
    lens: Pinhole
    view_from_map: np.ndarray

    def see(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pixels, and distances along the axis."""
        local = transform(self.view_from_map, points)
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
        sample = cloud.thinned(5000).points
        distance = cKDTree(self._route[:, :3, 3]).query(sample)[0]
        self._subject = np.concatenate([sample[distance <= np.percentile(distance, 85)], self._route[:, :3, 3]])

    def oblique(self, width: int, height: int) -> np.ndarray:
        """From above and behind the first camera, where the most surface shows."""
        ahead = self._route[: max(len(self._route) // 4, 1), :3, 2].mean(0)
        heading = np.arctan2(ahead[1], ahead[0])
        azimuths = heading + np.radians([-20, 20, -40, 40, -60, 60])
        best = max(
            azimuths, key=lambda azimuth: self._coverage(self._frame(azimuth, 35, 1.6, width // 16, height // 16))
        )
        return self._draw(best, 35, 1.6, width, height)

    def plan(self, width: int, height: int) -> tuple[np.ndarray, float]:
        """From straight above, along the longer side of the picture, and the map units that one pixel spans."""
        flat = self._subject[:, :2]
        turns = np.radians(np.arange(-90, 90, 5))
        spans = [np.ptp(flat @ [[np.cos(t), np.sin(t)], [np.sin(t), -np.cos(t)]], axis=0) for t in turns]
        azimuth = turns[np.argmin([max(span / (height, width)) for span in spans])]
        viewpoint = self._frame(azimuth, 90, 50, width, height)
        return self._draw(azimuth, 90, 50, width, height), np.median(
            viewpoint.see(self._subject)[1]
        ) / viewpoint.lens.fx

    def _frame(self, azimuth: float, elevation: float, distance: float, width: int, height: int) -> _Viewpoint:
        """Looks towards `azimuth` from `distance` diameters away, zoomed so that the subject fills the picture."""
        down = np.radians(elevation)
        forward = np.array([np.cos(azimuth) * np.cos(down), np.sin(azimuth) * np.cos(down), -np.sin(down)])
        right = np.array([np.sin(azimuth), -np.cos(azimuth), 0])
        rotation = np.array([right, np.cross(forward, right), forward])
        low, high = self._subject.min(0), self._subject.max(0)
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

    def _coverage(self, viewpoint: _Viewpoint) -> int:
        return len(np.unique(viewpoint.see(self._subject)[0].round(), axis=0))

    def _draw(self, azimuth: float, elevation: float, distance: float, width: int, height: int) -> np.ndarray:
        viewpoint = self._frame(azimuth, elevation, distance, width * _OVERSAMPLING, height * _OVERSAMPLING)
        picture = _splat(self._cloud, self._spacing, viewpoint)
        lines = [viewpoint.see(poses[:, :3, 3])[0].round().astype(np.int32) for poses in self._trajectories]
        for line in lines:
            cv2.polylines(picture, [line], False, BACKGROUND, 9, cv2.LINE_AA)
        for index, line in enumerate(lines):
            cv2.polylines(picture, [line], False, path_colour(index), 5, cv2.LINE_AA)
            cv2.circle(picture, line[-1].tolist(), 9, path_colour(index), -1, cv2.LINE_AA)
        return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)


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
    gaps = cKDTree(points, balanced_tree=False).query(points, k=[min(5, len(points))], eps=0.5)[0][:, 0]
    return np.minimum(gaps, np.percentile(gaps, 90))


def _splat(cloud: Cloud, spacing: np.ndarray, viewpoint: _Viewpoint) -> np.ndarray:
    """Discs in a z-buffer. It holds each point's rank by depth, so that eroding it grows the nearest points."""
    lens = viewpoint.lens
    pixels, depth = viewpoint.see(cloud.points)
    seen = np.flatnonzero(lens.contains(pixels))
    seen = seen[np.argsort(depth[seen])]
    u, v = np.floor(pixels[seen] + 0.5).astype(int).T
    radii = np.clip(0.7 * lens.fx * spacing[seen] / depth[seen], 1, 9).round().astype(int)
    nearest = np.full((lens.height, lens.width), len(seen), np.float32)
    for radius in np.unique(radii):
        ranks, layer = np.flatnonzero(radii == radius)[::-1], np.full_like(nearest, len(seen))
        layer[v[ranks], u[ranks]] = ranks
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
        np.minimum(nearest, cv2.erode(layer, disc), out=nearest)
    rank = nearest.astype(np.int32)
    picture = np.vstack([_brightened(cloud.colours[seen]), [BACKGROUND]]).astype(np.uint8)[rank]
    # Darken what lies just behind an edge, which shows shape where the colours do not.
    far = depth[seen[-1]] if len(seen) else 0
    z = np.append(depth[seen], far).astype(np.float32)[rank]
    step = (z - cv2.blur(z, (13, 13))) * lens.fx / np.median(depth)
    shade = np.where(rank < len(seen), 1 - np.clip(step / 150, 0, 0.45), 1).astype(np.float32)
    return (picture * shade[..., None]).astype(np.uint8)


def _brightened(colours: np.ndarray) -> np.ndarray:
    """Lifts a dim scene off the dark background."""
    level = np.clip(colours.mean() / 255 if len(colours) else 0.5, 0.1, 0.5)
    return 255 * (colours / 255) ** (np.log(0.5) / np.log(level))
