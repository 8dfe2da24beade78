"""Each task: what it asks of a labelled clip, and how far an answer is from that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.ndimage import distance_transform_edt

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.genception import codecs, prompts, raymap
from fisheye3r_ros.genception.card import Card
from fisheye3r_ros.genception.clips import Clip
from fisheye3r_ros.geometry.grids import nearest
from fisheye3r_ros.geometry.metrics import abs_rel, degrees_between
from fisheye3r_ros.geometry.transforms import invert, length, stretched, to_step

Videos = dict[str, np.ndarray]  # by prompt
Errors = dict[str, float]
IN_2D, IN_3D = "keypoints2d", "keypoints3d"  # the sparse heads


@dataclass(frozen=True)
class Task:
    label: str  # the field of a clip that it needs
    share: float  # of a generalist's lessons
    videos: Callable[[Clip, Card], Videos] | None = None  # none for the sparse task
    errors: Callable[[Videos, Clip, Card], Errors] | None = None

    def suits(self, clip: Clip) -> bool:
        return getattr(clip, self.label) is not None


def _depth(clip: Clip, _card: Card) -> Videos:
    depth = clip["depth"].astype(np.float32) / clip.unit
    if (unknown := ~(depth > 0)).any():  # a video has no holes, so they take the nearest depth
        depth = depth[tuple(distance_transform_edt(unknown, (1e3, 1, 1), return_distances=False, return_indices=True))]
    return {prompts.DEPTH: codecs.encode_depth(np.nan_to_num(depth))}


def _depth_errors(videos: Videos, clip: Clip, _card: Card) -> Errors:
    """After one scale for the clip, where the truth is within the codec's reach.

    What it calls sky gives the mapper no depth, and lowers the cover. The last figure takes that for far away.
    """
    depth, true = codecs.decode_depth(videos[prompts.DEPTH]), clip["depth"].astype(np.float32) / clip.unit
    true = np.where((true > 0) & (true < codecs.FARTHEST), true, np.nan)
    return {
        "AbsRel": abs_rel(np.where(depth < codecs.SKY, depth, np.nan), true)[0],
        "Cover": _mean((depth < codecs.SKY)[np.isfinite(true)]),
        "AbsRel, all pixels": abs_rel(depth, true)[0],
    }


def _normals(clip: Clip, _card: Card) -> Videos:
    return {prompts.NORMALS: codecs.encode_directions(clip["normals"])}


def _normal_errors(videos: Videos, clip: Clip, _card: Card) -> Errors:
    true = clip["normals"].astype(np.float32)
    angles = degrees_between(codecs.decode_directions(videos[prompts.NORMALS]), true)
    return {"Normals (deg)": _mean(angles[length(true) > 0.5])}


def _raymap(clip: Clip, _card: Card, swapped: bool) -> Videos:
    video = raymap.encode_raymap(stretched(clip["poses"], 1 / clip.unit), clip.lens.rays(), swapped)
    return {prompts.SWAPPED if swapped else prompts.RAYMAP: video}


def _raymap_errors(videos: Videos, clip: Clip, _card: Card, swapped: bool) -> Errors:
    (video,) = videos.values()
    return pose_errors(raymap.decode_poses(video, clip.lens.rays(), swapped), clip)


def pose_errors(poses: np.ndarray, clip: Clip) -> Errors:
    """Of the steps from frame to frame. Lengths are in per cent of the median depth."""
    ours, true = (invert(x[:-1]) @ x[1:] for x in (poses, stretched(clip["poses"], 1 / clip.unit)))
    gaps = to_step(invert(true) @ ours)
    return {"Turn (deg)": _mean(np.degrees(length(gaps[:, 3:]))), "Step (%)": 100 * _mean(length(gaps[:, :3]))}


def _foreground(clip: Clip, _card: Card) -> Videos:
    return {prompts.FOREGROUND: codecs.encode_mask(clip["instances"] > 0)}


def _referring(clip: Clip, _card: Card) -> Videos:
    return {str(phrase): codecs.encode_mask(clip["instances"] == i + 1) for i, phrase in enumerate(clip["phrases"])}


def _overlap(videos: Videos, clip: Clip, card: Card, truth: Callable[[Clip, Card], Videos]) -> Errors:
    """Over all of a clip's prompts, so that to mark what a phrase does not refer to counts against it."""
    ours, true = (codecs.decode_mask(np.array(list(x.values()))) for x in (videos, truth(clip, card)))
    return {"IoU": _mean((ours & true)[ours | true]) if true.any() else np.nan}


def _surface(clip: Clip, card: Card) -> Videos:
    return {prompts.SURFACE: codecs.encode_surface(clip["surface"], card.surface_parts)}


def _surface_errors(videos: Videos, clip: Clip, card: Card) -> Errors:
    ours, true = codecs.decode_surface(videos[prompts.SURFACE], card.surface_parts), clip["surface"]
    return {"Right part": _mean((ours[..., 0] == true[..., 0])[true[..., 0] > 0])}


def _heatmaps(clip: Clip, _card: Card) -> Videos:
    pixels = _pixels(clip)
    return {
        prompts.heatmap_prompt(first): codecs.encode_heatmaps(pixels[:, first : first + 3], *clip.rgb.shape[1:3])
        for first in range(0, pixels.shape[1], 3)
    }


def heatmap_pixels(videos: Videos, clip: Clip) -> np.ndarray:
    """A joint that was not found is put in the middle of the image."""
    pixels = np.concatenate(list(map(codecs.decode_heatmaps, videos.values())), 1)[:, : clip["keypoints"].shape[1]]
    return np.where(np.isfinite(pixels), pixels, _size(clip) / 2 - 0.5)


def lifted(pixels: np.ndarray, depth: np.ndarray, clip: Clip) -> np.ndarray:
    """Keypoints in 3D, from their pixels and a depth video."""
    rays, size = clip.lens.unproject(pixels), (clip.lens.width, clip.lens.height)
    depths = np.array([nearest(frame, where, size) for frame, where in zip(depth, pixels, strict=True)])
    return rays / rays[..., 2:] * depths[..., None]


def _heatmap_errors(videos: Videos, clip: Clip, _card: Card) -> Errors:
    return keypoint_errors({IN_2D: in_halves(heatmap_pixels(videos, clip), clip)}, clip)


def keypoint_targets(clip: Clip) -> dict[str, np.ndarray]:
    """In 2D from -1 to 1 across the image, and in 3D in the unit of the depth. NaN for joints out of view."""
    flat = in_halves(_pixels(clip), clip)
    return {IN_2D: flat, IN_3D: np.where(np.isfinite(flat[..., :1]), clip["keypoints"] / clip.unit, np.nan)}


def keypoint_errors(answers: dict[str, np.ndarray], clip: Clip) -> Errors:
    units = {IN_2D: ("2D (pixels)", _size(clip) / 2), IN_3D: ("3D (%)", np.array(100))}
    gaps = {name: answers[name] - true for name, true in keypoint_targets(clip).items() if name in answers}
    return {units[name][0]: _mean(length(gap * units[name][1])) for name, gap in gaps.items()}


def in_halves(pixels: np.ndarray, clip: Clip) -> np.ndarray:
    return 2 * (pixels + 0.5) / _size(clip) - 1


def _pixels(clip: Clip) -> np.ndarray:
    pixels = clip.lens.project(clip["keypoints"])
    return np.where(clip.lens.contains(pixels)[..., None], pixels, np.nan)


def _size(clip: Clip) -> np.ndarray:
    return np.array(clip.rgb.shape[2:0:-1])


def _mean(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean()) if known.size else np.nan


TASKS = {
    "depth": Task("depth", 0.5, _depth, _depth_errors),
    "normals": Task("normals", 0.1, _normals, _normal_errors),
    "raymap": Task("poses", 0.05, partial(_raymap, swapped=False), partial(_raymap_errors, swapped=False)),
    "swapped": Task("poses", 0.05, partial(_raymap, swapped=True), partial(_raymap_errors, swapped=True)),
    "foreground": Task("instances", 0.07, _foreground, partial(_overlap, truth=_foreground)),
    "referring": Task("phrases", 0.07, _referring, partial(_overlap, truth=_referring)),
    "surface": Task("surface", 0.04, _surface, _surface_errors),
    "heatmaps": Task("keypoints", 0.06, _heatmaps, _heatmap_errors),
    "keypoints": Task("keypoints", 0.06),
}


def named_tasks(names: Sequence[str]) -> list[str]:
    for name in names or [""]:
        if name not in (*TASKS, "all"):
            raise Fisheye3RError(f"There is no task '{name}'. Choose from: {', '.join(TASKS)}, all.")
    return list(TASKS if "all" in names else dict.fromkeys(names))
