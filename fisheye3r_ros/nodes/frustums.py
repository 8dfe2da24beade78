"""Markers that outline what each camera sees: a pyramid for a pinhole, a dome for a fisheye."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from geometry_msgs.msg import Point
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.nodes.messages import header, vector_message

SIZE = 0.4  # map units
WIDEST = np.radians(110)  # off the axis; a lens model goes on into the dark corners of a circular image


def frustum_markers(cameras: Sequence[str], lenses: Mapping[str, Lens], frames: Mapping[str, str]) -> MarkerArray:
    """They are locked to the optical frames, so a viewer moves them with TF."""
    markers = []
    for name, lens in lenses.items():
        red, green, blue = colorsys.hsv_to_rgb(0.83 * cameras.index(name) / max(len(cameras) - 1, 1), 0.7, 1.0)
        marker = Marker(header=header(frames[name], 0), ns=name, type=Marker.LINE_LIST, frame_locked=True)
        marker.scale.x, marker.color = SIZE / 40, ColorRGBA(r=red, g=green, b=blue, a=1.0)
        marker.points = [vector_message(point, Point) for point in SIZE * _outline(lens).reshape(-1, 3)]
        markers.append(marker)
    return MarkerArray(markers=markers)


def _outline(lens: Lens) -> np.ndarray:
    """(N, 2, 3) ends of lines: round the rim of the field of view, and from the camera to four points on it."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]) * [lens.width, lens.height] - 0.5
    border = np.concatenate([np.linspace(a, b, 8, endpoint=False) for a, b in pairwise(corners)])
    rays = lens.unproject(np.linspace([lens.cx, lens.cy], border, 64))
    seen = np.logical_and.accumulate(rays[..., 2] > np.cos(WIDEST))
    rim = rays[seen.sum(0) - 1, np.arange(len(border))]
    lines = [np.stack([rim, np.roll(rim, 1, axis=0)], 1), np.stack([0 * rim[::8], rim[::8]], 1)]
    if not lens.is_fisheye:
        return np.concatenate([line / np.where(line.any(-1), line[..., 2], 1)[..., None] for line in lines])
    ribs = [rays[seen[:, spoke], spoke][::-1][::8] for spoke in range(4, len(border), 8)]
    ribs = [np.vstack([rib, [0, 0, 1]]) for rib in ribs]
    return np.concatenate([*lines, *(np.stack([rib[:-1], rib[1:]], 1) for rib in ribs)])
