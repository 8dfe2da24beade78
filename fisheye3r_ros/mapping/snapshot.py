"""A whole atlas as named byte strings, and back. Users keep these, so a change of them is a new format version.

`index` is JSON, `signatures` and `segments/N` are NumPy archives, and `records/N` are those of the shelf.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fisheye3r_ros.geometry.lens import describe_lens, described_lens
from fisheye3r_ros.mapping import storage
from fisheye3r_ros.mapping.atlas import Atlas
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.graph import RECENT, Graph
from fisheye3r_ros.mapping.piece import Piece
from fisheye3r_ros.mapping.places import signature_of
from fisheye3r_ros.mapping.route import Route, Stop, Tie
from fisheye3r_ros.mapping.scan import DEPTH
from fisheye3r_ros.mapping.shelf import Key, packed, unpacked
from fisheye3r_ros.models.prediction import Predictor


@dataclass(frozen=True, eq=False)
class Run:
    """Where a recording is taken up again: a few keyframes back, so that the new ones recognise the old."""

    instant: int
    frames_before: dict[str, int]
    calibration: Estimate
    reach: float

    @staticmethod
    def of(graph: Graph) -> Run:
        shot = graph.keyframes[-RECENT:][0]
        return Run(shot.instant, shot.frames_before, graph.estimate, graph.route.stops[shot.instant].reach)

    @staticmethod
    def described(facts: dict[str, Any]) -> Run:
        lenses = {name: described_lens(lens) for name, lens in facts["lenses"].items()}
        mounts = {name: np.array(mount) for name, mount in facts["mounts"].items()}
        return Run(facts["instant"], facts["frames_before"], Estimate(lenses, mounts), facts["reach"])

    def describe(self) -> dict[str, Any]:
        return {
            "instant": self.instant,
            "frames_before": self.frames_before,
            "reach": self.reach,
            "lenses": {name: describe_lens(lens) for name, lens in self.calibration.lenses.items()},
            "mounts": {name: mount.tolist() for name, mount in self.calibration.mounts.items()},
        }


def records(atlas: Atlas, encoder: str, resumed: Run | None) -> Iterator[tuple[str, bytes]]:
    keys: list[Key] = []
    for key, record in _keyframe_records(atlas):
        yield f"records/{len(keys)}", record
        keys.append(key)
    signatures = dict(zip(atlas.index.places, atlas.index.signatures, strict=True))
    for shot in atlas.growing.graph.keyframes if atlas.growing else ():
        signatures |= {(shot.instant, camera): keepsake.signature for camera, keepsake in shot.keepsakes.items()}
    yield "signatures", packed({"signatures": np.array([*signatures.values()], np.float16)})
    pieces = sorted(atlas.pieces, key=lambda piece: (piece is not atlas.home, -len(piece.graph.route.stops)))
    for number, piece in enumerate(pieces):
        yield f"segments/{number}", packed(_route_arrays(piece.graph.route))
    run = Run.of(atlas.growing.graph) if atlas.growing else resumed
    index = {
        "encoder": encoder,
        "records": keys,
        "places": list(signatures),
        "segments": [{"scale_source": piece.graph.scale_source, "loops": piece.loops} for piece in pieces],
        "run": run and run.describe(),
    }
    yield "index", json.dumps(index).encode()


def restore(atlas: Atlas, model: Predictor, read: Callable[[str], bytes], resume: bool) -> Run | None:
    index = json.loads(read("index"))
    routes = [unpacked(read(f"segments/{number}")) for number in range(len(index["segments"]))]
    keyframes = [keyframe for arrays in routes for keyframe in arrays["keyframes"].tolist()]
    # The instants to come may be the very same, and must not take the old keyframes' numbers.
    renamed = {old: old + (old >= 0) if resume else i - len(keyframes) for i, old in enumerate(keyframes)}
    for number, (keyframe, kind) in enumerate(index["records"]):
        atlas.shelf.write((renamed[keyframe], kind), read(f"records/{number}"))
    for arrays, facts in zip(routes, index["segments"], strict=True):
        atlas.add(piece := atlas.empty_piece(Estimate()))
        piece.graph.route.absorb(_route_from(arrays, renamed))
        piece.graph.scale_source, piece.loops = facts["scale_source"], facts["loops"]
    for (keyframe, camera), saved in zip(index["places"], unpacked(read("signatures"))["signatures"], strict=True):
        place = renamed[keyframe], camera
        # Another backbone's signatures mean nothing to this one.
        sight = index["encoder"] != model.name and storage.recall(atlas.owner(place[0]).graph, place)
        atlas.index.add(place, signature_of(model.signature(sight.picture.rgb)) if sight else saved)
    atlas.home = next((piece for piece in atlas.pieces if min(piece.graph.route.stops) < 0), None)
    run = Run.described(index["run"]) if index["run"] else None
    atlas.rig.remembered = run.calibration.lenses if run else {}
    return run


def _keyframe_records(atlas: Atlas) -> Iterator[tuple[Key, bytes]]:
    yield from ((key, atlas.shelf.read(key)) for key in atlas.shelf)
    if atlas.growing:
        yield from ((key, packed(record)) for key, record in _unshelved(atlas.growing))


def _unshelved(piece: Piece) -> Iterator[tuple[Key, storage.Record]]:
    graph = piece.graph
    for shot in graph.keyframes:
        if shot.surfaces and (depth := piece.fusion.record(shot)):
            yield (shot.instant, DEPTH), depth
        for camera, record in storage.place_records(graph, shot).items():
            yield (shot.instant, storage.PLACE + camera), record
    for keyframe, record in storage.frame_records(graph, graph.shots):
        yield (keyframe, storage.FRAMES), record


def _route_arrays(route: Route) -> storage.Record:
    stops = route.stops.values()
    return {
        "keyframes": np.array(list(route.stops), np.int64),
        "poses": np.array([stop.pose for stop in stops]),
        "reaches": np.array([stop.reach for stop in stops]),
        "scales": np.array([stop.scale or 1 for stop in stops], float),
        "ties": np.array([(tie.first, tie.second) for tie in route.ties], np.int64).reshape(-1, 2),
        "slacks": np.array([tie.slack for tie in route.ties], float),
    }


def _route_from(arrays: Mapping[str, np.ndarray], renamed: dict[int, int]) -> Route:
    route = Route()
    stops = map(Stop, arrays["poses"].reshape(-1, 4, 4), arrays["reaches"].tolist(), arrays["scales"].tolist())
    route.stops = {renamed[old]: stop for old, stop in zip(arrays["keyframes"].tolist(), stops, strict=True)}
    ties = zip(arrays["ties"].tolist(), arrays["slacks"].tolist(), strict=True)
    route.ties = [Tie(renamed[first], renamed[second], slack) for (first, second), slack in ties]
    return route
