"""The back end: what happens to a window of keyframes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile

import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.errors import Fisheye3RError, OutOfMemoryError
from fisheye3r_ros.mapping.atlas import Atlas
from fisheye3r_ros.mapping.cameras import Camera
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.graph import Graph
from fisheye3r_ros.mapping.landmarks import Fix
from fisheye3r_ros.mapping.piece import Piece
from fisheye3r_ros.mapping.places import Keepsake
from fisheye3r_ros.mapping.proposal import Proposal, UnsoundPredictionError, propose
from fisheye3r_ros.mapping.relocation import locate
from fisheye3r_ros.mapping.rig import Rig
from fisheye3r_ros.mapping.tracks import Shot
from fisheye3r_ros.models.clip_predictor import ClipPredictor, Layers
from fisheye3r_ros.models.prediction import Predictor

PATIENCE = 4  # keyframes in a row that fit nowhere, after which they begin a segment of their own
MAX_WARNINGS = 50


class Backend:
    def __init__(self, model: Predictor, cameras: Mapping[str, Camera], config: MappingConfig) -> None:
        if isinstance(model, ClipPredictor) and len(cameras) > 1 and not config.refine:
            raise Fisheye3RError(f"{model.name} sees each camera alone: refine, which joins them, or map one camera.")
        self.atlas = Atlas(Rig(cameras), config)
        self.first_calibration = Estimate()  # stands in until a segment grows
        self.window = config.window
        self.warnings: list[str] = []
        self.newest = 0  # the last instant taken in
        self.moved = False  # by the last window
        self.layers: dict[str, tuple[int, Layers]] = {}  # of each camera's newest keyframe, after its stamp
        self._strays: list[Shot] = []  # from the first keyframe that fitted nowhere
        self._model, self._rig, self._config = model, self.atlas.rig, config

    @property
    def estimate(self) -> Estimate:
        return self.atlas.growing.graph.estimate if self.atlas.growing else self.first_calibration

    def extend(self, shots: Sequence[Shot], hurried: bool = False, seen: int | None = None) -> list[Shot]:
        """Take a window in, and return the keyframes that joined the map. It is `hurried` if frames keep coming."""
        self.newest, self.moved = shots[-1].instant, False
        if self._rig.base_is_new and (piece := self.atlas.growing) and piece.graph.retired():
            # What is on the shelf is in the rig's old frame, so a new segment begins, and meets the old at once.
            self.first_calibration, self.atlas.growing = Estimate(dict(self.estimate.lenses)), None
            piece.close(hurried)
        proposal = self._propose([shot for shot in shots if shot.keyframe], seen or self.window)
        recalibrated = self._rig.learn(self.estimate, proposal)
        new, piece = [], self.atlas.growing
        if not piece:
            shots = list(dropwhile(lambda shot: not self._can_begin(shot), shots))
            if not shots:
                return []
            new, shots = [shots[0]], shots[1:]
            self.atlas.begin(piece := self._piece_from(new[0]), hurried)
        new += self._place(piece.graph, shots, proposal)
        if new:
            self._grow(piece, new, recalibrated)
        return self.start_over(proposal, PATIENCE if self._config.refine else 2, hurried) or new

    def start_over(self, proposal: Proposal, patience: int, hurried: bool = False) -> list[Shot]:
        """Begin a new segment, once that many keyframes have fitted nowhere and some of them fit each other."""
        new: list[Shot] = []
        while sum(shot.keyframe for shot in self._strays) >= patience:
            (first, *rest), self._strays = self._strays, []
            piece = self._piece_from(first) if self._can_begin(first) else None
            if piece and (joined := self._place(piece.graph, rest, proposal)):
                self.atlas.begin(piece, hurried)
                self._grow(piece, new := [first, *joined], recalibrated=True)
            else:
                self._strays = rest
        return new

    def _grow(self, piece: Piece, new: Sequence[Shot], recalibrated: bool) -> None:
        piece.refine(new, recalibrated)
        self.moved |= self.atlas.revisit(piece, new)
        piece.let_go()

    def _propose(self, keyframes: Sequence[Shot], seen: int) -> Proposal:
        """The network's view of the window. After a delay there are too many keyframes, and it sees an even choice."""
        count, piece = min(len(keyframes), self.window - 1, seen), self.atlas.growing
        chosen = [keyframes[i] for i in np.linspace(len(keyframes) - 1, 0, count).round().astype(int)[::-1]]
        shared = [shot for shot in piece.graph.keyframes if shot.surfaces][-1:] if piece else []
        if not chosen:
            return Proposal({})
        if shared and seen == 1 and not isinstance(self._model, ClipPredictor):
            shared = [self._with_one_picture(shared[0])]
        try:
            proposal = propose(self._model, self._rig.cameras, self._rig.known_lenses(), shared + chosen)
        except UnsoundPredictionError as error:
            self.warn(f"A window gave no points: {error}.")
            return Proposal({})
        except OutOfMemoryError:
            if count == 1:
                raise
            self.window = count // 2 + 1
            self.warn(f"The device ran out of memory, so the window shrinks to {self.window} keyframes.")
            return self._propose(keyframes, seen)
        agree = True
        if shared:
            proposal, agree = proposal.joined(shared[0])
        for shot in chosen:
            views = proposal.views[shot.instant]
            shot.surfaces = {camera: view.surface for camera, view in views.items()}
            self.layers |= {camera: (shot.stamps[camera], view.layers) for camera, view in views.items()}
            shot.keepsakes = {
                camera: Keepsake.of(shot.pictures[camera], view.features) for camera, view in views.items()
            }
        if not agree:  # a pass that sees the shared keyframe differently cannot say where the others are from there
            del proposal.views[shared[0].instant]
        return proposal

    def _with_one_picture(self, shot: Shot) -> Shot:
        """That is enough to join two passes, and the others would be half of a hurried one's work."""
        usable = [camera for camera in self.estimate.mounts if camera in shot.surfaces and camera in shot.pictures]
        return replace(shot, pictures={usable[0]: shot.pictures[usable[0]]}) if usable else shot

    def _place(self, graph: Graph, shots: Sequence[Shot], proposal: Proposal) -> list[Shot]:
        new = []
        for shot in shots:
            graph.estimate.note_delays(shot)
            if fix := self._locate(graph, shot, proposal) if shot.keyframe else None:
                for stray in self._strays:
                    stray.pictures, stray.surfaces, stray.keepsakes = {}, {}, {}
                graph.shots += self._strays
                self._strays = []
                graph.add(shot, fix)
                new.append(shot)
            elif shot.keyframe or self._strays:
                self._strays.append(shot)
            else:
                graph.shots.append(shot)
        return new

    def _locate(self, graph: Graph, shot: Shot, proposal: Proposal) -> Fix | None:
        poses = graph.estimate.poses
        start = max((instant for instant in proposal.views if instant in poses), default=max(poses))
        motion = proposal.motion(start, shot.instant, graph.estimate.mounts)
        proposed = None if motion is None else poses[start] @ motion
        if self._config.refine or not shot.surfaces:
            return locate(graph.estimate, graph.keyframes, shot, proposed, after_a_gap=bool(self._strays))
        return None if proposed is None else Fix(proposed, [], {})

    def _can_begin(self, shot: Shot) -> bool:
        return bool(shot.surfaces.keys() & self.estimate.mounts.keys())

    def _piece_from(self, shot: Shot) -> Piece:
        piece = self.atlas.empty_piece(self.estimate)
        piece.graph.add(shot, Fix(np.eye(4), [], {}))
        return piece

    def warn(self, line: str) -> None:
        if line not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(line)
