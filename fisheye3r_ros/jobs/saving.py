"""Writes everything that a mapper knows into an output folder."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.images import write_image
from fisheye3r_ros.formats.output_folder import REPORT, replacing
from fisheye3r_ros.formats.ply import write_ply
from fisheye3r_ros.formats.topics import file_name
from fisheye3r_ros.formats.tum import write_tum
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.jobs.preview import View, render_preview
from fisheye3r_ros.mapping.results import CameraSummary, DepthImage, Placement, Segment

if TYPE_CHECKING:
    from fisheye3r_ros.mapping.mapper import Mapper
    from fisheye3r_ros.models.prediction import Predictor

_PREVIEW_CAMERAS = 6


def save_map(
    mapper: Mapper,
    model: Predictor,
    folder: Path,
    *,
    seconds: float,
    warnings: Iterable[str] = (),
    save_depth: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Finish the map, write it, and return its report. The mapper may go on afterwards."""
    started = time.perf_counter()
    with replacing(folder, overwrite) as root:
        segments = mapper.finish()
        if not segments and (folder / REPORT).exists():
            raise Fisheye3RError(f"No frame could be placed, so the earlier map in {folder} was kept.")
        segments = segments or [Segment([], Cloud())]
        places = [root, *(root / "segments" / str(index) for index in range(1, len(segments)))]
        shown = [_Shortlist() for _ in segments]
        for depth in mapper.depth_images():
            shown[depth.segment].offer(depth)
            if save_depth:
                file = _camera_path(places[depth.segment], "depth", depth.camera)
                file.mkdir(exist_ok=True)
                np.save(file / f"{depth.stamp}.npy", depth.range.astype(np.float32))
        for segment, place, shortlist in zip(segments, places, shown, strict=True):
            _write_segment(segment, place, shortlist.views(), mapper.metric)
        common = {
            "metric": mapper.metric,
            "scale_source": mapper.scale_source,
            "backbone": model.name,
            "tokens": model.tokens,
            "device": model.device,
            "warnings": list(dict.fromkeys([*warnings, *model.warnings, *mapper.warnings])),
            "seconds": round(seconds + time.perf_counter() - started, 2),
            "segments": len(segments),
        }
        reports = [_describe(segment, mapper.summary()) | common for segment in segments]
        for report, place in zip(reports, places, strict=True):
            (place / REPORT).write_text(json.dumps(report, indent=2) + "\n")
    return reports[0]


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


def _write_segment(segment: Segment, place: Path, views: Sequence[View], metric: bool) -> None:
    place.mkdir(parents=True, exist_ok=True)
    write_ply(place / "cloud.ply", segment.cloud)
    trajectories = {}
    for camera, placements in _by_camera(segment).items():
        trajectories[camera] = np.array([placement.map_from_camera for placement in placements])
        file = _camera_path(place, "trajectory", camera, ".tum")
        write_tum(file, [placement.stamp for placement in placements], trajectories[camera])
    title = f"{len(segment.cloud):,} points from {len(segment.placements):,} frames"
    write_image(place / "preview.png", render_preview(title, segment.cloud, trajectories, views, metric))


def _camera_path(place: Path, kind: str, camera: str, suffix: str = "") -> Path:
    (place / kind).mkdir(parents=True, exist_ok=True)
    return place / kind / (file_name(camera) + suffix)


def _by_camera(segment: Segment) -> dict[str, list[Placement]]:
    placements = defaultdict(list)
    for placement in segment.placements:
        placements[placement.camera].append(placement)
    return placements


def _describe(segment: Segment, summaries: dict[str, CameraSummary]) -> dict[str, Any]:
    placements = _by_camera(segment)
    cameras = {
        camera: {
            "fisheye": None if summary.fisheye is None else bool(summary.fisheye),
            "frames": summary.frames,
            "placed": len(placements[camera]),
            "lens": summary.lens and {"model": summary.lens.model, **asdict(summary.lens)},
            "calibrated": summary.calibrated,
        }
        for camera, summary in summaries.items()
    }
    return {"version": 1, "cameras": cameras, "points": len(segment.cloud)}
