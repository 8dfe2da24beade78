"""Keyframes as records of plain arrays, for the shelf and for saved maps. Lengths are in each keyframe's own unit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fisheye3r_ros.geometry.transforms import invert, stretched
from fisheye3r_ros.mapping.graph import Graph
from fisheye3r_ros.mapping.pairing import sight_of
from fisheye3r_ros.mapping.places import Place, Sight, as_record, from_record
from fisheye3r_ros.mapping.results import Placement
from fisheye3r_ros.mapping.tracks import Shot

FRAMES, PLACE = "frames", "place/"  # the last is followed by a camera's name

Record = dict[str, np.ndarray]


def place_records(graph: Graph, shot: Shot) -> dict[str, Record]:
    estimate = graph.estimate
    return {
        camera: as_record(
            shot.keepsakes[camera], estimate.lenses[camera], estimate.mount_at(camera, shot.instant), s.inverse_range
        )
        for camera, s in shot.surfaces.items()
        if camera in estimate.mounts
    }


def recall(graph: Graph, place: Place) -> Sight | None:
    """A keyframe's picture, from memory or from the shelf."""
    (keyframe, camera), estimate = place, graph.estimate
    if (keyframe, PLACE + camera) not in graph.shelf:
        shot = next((shot for shot in graph.shots if shot.instant == keyframe), None)
        return sight_of(estimate, shot, camera) if shot and camera in estimate.mounts else None
    sight = from_record(place, graph.shelf[keyframe, PLACE + camera], graph.route.stops[keyframe].scale)
    if keyframe in estimate.poses and camera in estimate.mounts:  # its calibration may have been refined since
        return replace(sight, lens=estimate.lenses[camera], mount=estimate.mount_at(camera, keyframe))
    return sight


def frame_records(graph: Graph, shots: Sequence[Shot]) -> Iterator[tuple[int, Record]]:
    """For each keyframe of `shots`, where the frames from it up to the next were taken."""
    groups: dict[int, list[Placement]] = {}
    for shot in shots:
        if shot.instant in graph.estimate.poses:
            group = groups.setdefault(shot.instant, [])
        group += graph.placements(shot)
    stops = graph.route.stops
    for keyframe, group in groups.items():
        poses = invert(stops[keyframe].pose) @ np.reshape([p.map_from_camera for p in group], (-1, 4, 4))
        cameras, stamps = np.array([p.camera for p in group], str), np.array([p.stamp for p in group], np.int64)
        yield (
            keyframe,
            {"cameras": cameras, "stamps": stamps, "poses": stretched(poses, 1 / (stops[keyframe].scale or 1))},
        )


def shelved_placements(graph: Graph) -> Iterator[Placement]:
    """Those of a loaded map belong to another recording, and are left out."""
    for keyframe, stop in graph.route.stops.items():
        if keyframe >= 0 and (keyframe, FRAMES) in graph.shelf:
            record = graph.shelf[keyframe, FRAMES]
            poses = stop.pose @ stretched(record["poses"], stop.scale)
            yield from map(Placement, record["cameras"].tolist(), record["stamps"].tolist(), poses)
