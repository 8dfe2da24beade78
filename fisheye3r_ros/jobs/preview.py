"""The map, its trajectories, and some inputs with their depth, in one picture."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL
from fisheye3r_ros.jobs.cloud_view import BACKGROUND, CloudView, path_colour

WIDTH = 1600
_MAP_HEIGHT, _PLAN_WIDTH, _ROW_HEIGHT, _GAP, _VIEWS_IN_A_ROW = 700, 480, 260, 6, 3
_FRAME_COLOUR, _TEXT_COLOUR = (12, 13, 16), (232, 234, 238)

View = tuple[str, np.ndarray, "np.ndarray | None"]  # label, RGB image, range on any grid over that image


def render_preview(
    title: str, cloud: Cloud, trajectories: Mapping[str, np.ndarray], views: Sequence[View], metric: bool = False
) -> np.ndarray:
    """An RGB picture. `trajectories` holds each camera's (N, 4, 4) poses, in a map whose z axis is up."""
    rows = [_map_row(title, cloud, {name: poses for name, poses in trajectories.items() if len(poses)}, metric)]
    ranges = np.concatenate([[], *(depth[depth > 0] for _, _, depth in views if depth is not None)])
    limits = np.log(np.percentile(ranges, [2, 98])) if len(ranges) else np.zeros(2)
    rows += [_view_row(views[i : i + _VIEWS_IN_A_ROW], limits) for i in range(0, len(views), _VIEWS_IN_A_ROW)]
    return np.vstack([_framed(row, bottom=_GAP) for row in rows])[:-_GAP]


def _map_row(title: str, cloud: Cloud, trajectories: Mapping[str, np.ndarray], metric: bool) -> np.ndarray:
    if not len(cloud):
        return _labelled(np.full((_ROW_HEIGHT, WIDTH, 3), BACKGROUND, np.uint8), f"{title}: nothing to show")
    # A loaded map has no trajectories, and is seen from its origin.
    view = CloudView(cloud, list(trajectories.values()) or [BODY_FROM_OPTICAL[None]])
    oblique = _labelled(view.oblique(WIDTH - _PLAN_WIDTH - _GAP, _MAP_HEIGHT), title)
    for index, name in enumerate(trajectories):
        _write(oblique, name, 12, _MAP_HEIGHT - 14 - 22 * (len(trajectories) - 1 - index), path_colour(index))
    plan, pixel_size = view.plan(_PLAN_WIDTH, _MAP_HEIGHT)
    if metric:
        _scale_bar(plan, pixel_size)
    return np.hstack([_framed(oblique, right=_GAP), _labelled(plan, "from above")])


def _scale_bar(plan: np.ndarray, pixel_size: float) -> None:
    decade = 10 ** np.floor(np.log10(150 * pixel_size))
    metres = max(step * decade for step in (1, 2, 5) if step * decade <= 151 * pixel_size)
    end, y = 14 + round(metres / pixel_size), _MAP_HEIGHT - 18
    cv2.line(plan, (14, y), (end, y), _TEXT_COLOUR, 2)
    _write(plan, f"{metres:g} m", end + 8, y + 5)


def _view_row(views: Sequence[View], limits: np.ndarray) -> np.ndarray:
    """Each image beside its depth, all at one height."""
    aspects = [image.shape[1] / image.shape[0] for _, image, _ in views]
    height = max(min(_ROW_HEIGHT, int((WIDTH - _GAP * (len(views) - 1)) / (2 * sum(aspects)))), 1)
    tiles = []
    for (label, image, depth), aspect in zip(views, aspects, strict=True):
        size = max(int(aspect * height), 1), height
        photo = _labelled(cv2.resize(image, size, interpolation=cv2.INTER_AREA), label)
        tiles += [photo, _framed(cv2.resize(_depth_colours(depth, limits), size), right=_GAP)]
    row = np.hstack(tiles)[:, :-_GAP]
    spare = WIDTH - row.shape[1]
    return _framed(row, left=spare // 2, right=spare - spare // 2)


def _depth_colours(depth: np.ndarray | None, limits: np.ndarray) -> np.ndarray:
    """Red is near and blue is far, on one logarithmic scale for all views."""
    depth = np.zeros((2, 2)) if depth is None else depth
    known = depth > 0
    level = (np.log(np.where(known, depth, 1)) - limits[0]) / (limits[1] - limits[0] + 1e-6)
    colours = cv2.applyColorMap((240 - 220 * np.clip(level, 0, 1)).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
    return np.where(known[..., None], colours, BACKGROUND).astype(np.uint8)


def _framed(picture: np.ndarray, left: int = 0, right: int = 0, bottom: int = 0) -> np.ndarray:
    return cv2.copyMakeBorder(picture, 0, bottom, left, right, cv2.BORDER_CONSTANT, value=_FRAME_COLOUR)


def _labelled(picture: np.ndarray, text: str) -> np.ndarray:
    _write(picture, text, 12, 24)
    return picture


def _write(picture: np.ndarray, text: str, x: int, y: int, colour: tuple[int, int, int] = _TEXT_COLOUR) -> None:
    text = text.encode(errors="replace").decode()
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.55, 1)
    picture[max(y - 16, 0) : y + 6, x - 5 : x + width + 5] //= 3
    cv2.putText(picture, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.55, colour, 1, cv2.LINE_AA)
