"""Writes everything that a mapper knows into an output folder, and reads the saved map back."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.calibration_writer import write_calibration
from fisheye3r_ros.formats.images import write_image
from fisheye3r_ros.formats.output_folder import CALIBRATION, REPORT, check_output, replacing
from fisheye3r_ros.formats.ply import write_ply
from fisheye3r_ros.formats.saved_map import SAVED_MAP, open_saved_map, saved_map_file, write_saved_map
from fisheye3r_ros.formats.topics import file_name
from fisheye3r_ros.formats.trajectory import Trajectory
from fisheye3r_ros.formats.tum import write_tum
from fisheye3r_ros.frames import Frame
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.lens import as_plumb_bob, describe_lens
from fisheye3r_ros.jobs.exports import chosen_exports, write_exports
from fisheye3r_ros.jobs.preview import View, render_preview
from fisheye3r_ros.mapping.results import CameraSummary, DepthImage, Segment

if TYPE_CHECKING:
    from fisheye3r_ros.mapping.mapper import Mapper
    from fisheye3r_ros.models.prediction import Predictor

_PREVIEW_CAMERAS = 6


def load_map(mapper: Mapper, path: Path) -> None:
    """Give a new mapper a saved map, or that of an output folder, to localise in and to extend."""
    with open_saved_map(path.expanduser()) as saved:
        mapper.restore(saved.read)


def extends(folder: Path, loaded: str) -> bool:
    """Whether the setting `load_map` names a map that saving into `folder` would replace."""
    return bool(loaded) and saved_map_file(Path(loaded).expanduser()).resolve() == (folder / SAVED_MAP).resolve()


def save_map(
    mapper: Mapper,
    model: Predictor,
    folder: Path,
    *,
    seconds: float,
    warnings: Iterable[str] = (),
    exports: Iterable[str] = (),
    frames: Callable[[int, int], Iterable[Frame]] | None = None,
    notes: Mapping[str, Any] | None = None,
    save_depth: bool = False,
    overwrite: bool = False,
    keep_earlier: bool = False,
) -> dict[str, Any]:
    """Finish the map, write it, and return its report, with `notes` in it. The mapper may go on afterwards.

    `frames` reads the input again from one stamp to another, for the exports that hold images.
    """
    started, exports = time.perf_counter(), chosen_exports(exports)
    check_output(folder, overwrite, exports)
    segments = mapper.finish() or [Segment([], Cloud())]
    if not segments[0].placements and (folder / REPORT).exists():
        raise Fisheye3RError(f"No frame could be placed, so the earlier map in {folder} was kept.")
    cameras = {name: _in_a_familiar_model(camera) for name, camera in mapper.summary().items()}
    warnings = [*warnings, *model.warnings, *mapper.warnings]
    lenses = {name: camera.lens for name, camera in cameras.items() if camera.lens}
    with replacing(folder, overwrite, keep_earlier) as root:
        write_saved_map(root / SAVED_MAP, mapper.records())
        mounts = {name: camera.mount for name, camera in cameras.items() if camera.mount is not None}
        write_calibration(root / CALIBRATION, lenses, mounts, metric=mapper.metric)
        places = [root, *(root / "segments" / str(index) for index in range(1, len(segments)))]
        shown = [_Shortlist() for _ in segments]
        for depth in mapper.depth_images(keyframes_only=not save_depth):
            shown[depth.segment].offer(depth)
            if save_depth:
                _write_depth(depth, places[depth.segment])
        reports = []
        for segment, place, shortlist in zip(segments, places, shown, strict=True):
            trajectories = _trajectories(segment)
            _write_segment(segment, trajectories, place, shortlist.views())
            placed = segment.placements
            images = frames(placed[0].stamp, placed[-1].stamp) if frames and placed else ()
            left_out = write_exports(exports, place, segment, trajectories, lenses, images)
            reports.append(_describe(segment, trajectories, cameras, [*warnings, *left_out]))
        common = {
            "backbone": model.name,
            "tokens": model.tokens,
            "device": model.device,
            "seconds": round(seconds + time.perf_counter() - started, 2),
            "segments": len(segments),
            **(notes or {}),
        }
        for report, place in zip(reports, places, strict=True):
            (place / REPORT).write_text(json.dumps(report | common, indent=2) + "\n")
    return reports[0] | common


class _Shortlist:
    """Picks the preview's inputs from a stream of any length: a few keyframes of each camera, evenly spread."""

    def __init__(self) -> None:
        self._kept: dict[str, list[DepthImage]] = defaultdict(list)
        self._seen: dict[str, int] = defaultdict(int)
        self._stride: dict[str, int] = defaultdict(lambda: 1)

    def offer(self, depth: DepthImage) -> None:
        if depth.image is None:
            return
        kept = self._kept[depth.camera]
        if self._seen[depth.camera] % self._stride[depth.camera] == 0:
            kept.append(depth)
        self._seen[depth.camera] += 1
        if len(kept) > 12:
            del kept[1::2]
            self._stride[depth.camera] *= 2

    def views(self) -> list[View]:
        cameras = list(self._kept.values())[:_PREVIEW_CAMERAS]
        fractions = (0.1, 0.5, 0.9) if len(cameras) == 1 else (0.3,)
        chosen = [kept[index] for kept in cameras for index in sorted({int(f * len(kept)) for f in fractions})]
        return [(depth.camera, depth.image, depth.range) for depth in chosen if depth.image is not None]


def _in_a_familiar_model(camera: CameraSummary) -> CameraSummary:
    """Every lens is estimated as a fisheye, but most tools want a perspective one as plumb_bob."""
    return replace(camera, lens=as_plumb_bob(camera.lens)) if camera.lens and not camera.calibrated else camera


def _trajectories(segment: Segment) -> dict[str, Trajectory]:
    by_camera = defaultdict(list)
    for placement in segment.placements:
        by_camera[placement.camera].append(placement)
    return {
        camera: Trajectory([p.stamp for p in placements], np.array([p.map_from_camera for p in placements]))
        for camera, placements in by_camera.items()
    }


def _write_depth(depth: DepthImage, place: Path) -> None:
    (folder := place / "depth" / file_name(depth.camera)).mkdir(parents=True, exist_ok=True)
    np.save(folder / f"{depth.stamp}.npy", depth.range.astype(np.float32))


def _write_segment(segment: Segment, trajectories: dict[str, Trajectory], place: Path, views: Sequence[View]) -> None:
    (place / "trajectory").mkdir(parents=True, exist_ok=True)
    write_ply(place / "cloud.ply", segment.cloud)
    for camera, trajectory in trajectories.items():
        write_tum(place / "trajectory" / f"{file_name(camera)}.tum", trajectory.stamps, trajectory.poses)
    title = f"{len(segment.cloud):,} points from {len(segment.placements):,} frames"
    poses = {camera: trajectory.poses for camera, trajectory in trajectories.items()}
    write_image(place / "preview.png", render_preview(title, segment.cloud, poses, views, segment.metric))


def _describe(
    segment: Segment, trajectories: dict[str, Trajectory], summaries: dict[str, CameraSummary], warnings: list[str]
) -> dict[str, Any]:
    cameras = {
        camera: {
            "fisheye": None if summary.fisheye is None else bool(summary.fisheye),
            "frames": summary.frames,
            "placed": len(trajectories[camera].stamps) if camera in trajectories else 0,
            "lens": summary.lens and describe_lens(summary.lens),
            "calibrated": summary.calibrated,
        }
        for camera, summary in summaries.items()
    }
    return {
        "version": 1,
        "cameras": cameras,
        "points": len(segment.cloud),
        "metric": segment.metric,
        "scale_source": segment.scale_source,
        "loops": segment.loops,
        "warnings": list(dict.fromkeys(warnings)),
    }
