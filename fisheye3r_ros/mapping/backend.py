"""The back end: what happens to a window of keyframes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import dropwhile

import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.mapping.cameras import Camera
from fisheye3r_ros.mapping.estimate import Estimate, Fix
from fisheye3r_ros.mapping.graph import Graph
from fisheye3r_ros.mapping.piece import Piece
from fisheye3r_ros.mapping.proposal import Proposal, UnsoundPredictionError, propose
from fisheye3r_ros.mapping.rig import Rig
from fisheye3r_ros.mapping.tracks import Shot
from fisheye3r_ros.models.prediction import Predictor

PATIENCE = 4  # keyframes in a row that fit nowhere, after which they begin a segment of their own
MAX_WARNINGS = 50


class Backend:
    def __init__(
        self, model: Predictor, cameras: Mapping[str, Camera], config: MappingConfig, keep_depth: bool
    ) -> None:
        self.pieces: list[Piece] = []  # the last one grows
        self.warnings: list[str] = []
        self.newest = 0  # the last instant taken in
        self._strays: list[Shot] = []  # from the first keyframe that fitted nowhere
        self._model, self._rig, self._config, self._keep_depth = model, Rig(cameras), config, keep_depth
        self._before_any_map = Estimate()

    @property
    def estimate(self) -> Estimate:
        return self.pieces[-1].graph.estimate if self.pieces else self._before_any_map

    def extend(self, shots: Sequence[Shot]) -> list[Shot]:
        """Take a window in, and return the keyframes that joined the map."""
        self.newest = shots[-1].instant
        proposal = self._propose([shot for shot in shots if shot.keyframe])
        recalibrated = self._rig.learn(self.estimate, proposal)
        new = []
        if not self.pieces:
            shots = list(dropwhile(lambda shot: not self._can_begin(shot), shots))
            if not shots:
                return []
            new, shots = [shots[0]], shots[1:]
            self.pieces.append(self._piece_from(new[0]))
        new += self._place(self.pieces[-1].graph, shots, proposal)
        if new:
            self.pieces[-1].refine(new, recalibrated)
        return self.start_over(proposal, PATIENCE if self._config.refine else 2) or new

    def start_over(self, proposal: Proposal, patience: int) -> list[Shot]:
        """Begin a new segment, once that many keyframes have fitted nowhere and some of them fit each other."""
        new: list[Shot] = []
        while sum(shot.keyframe for shot in self._strays) >= patience:
            (first, *rest), self._strays = self._strays, []
            piece = self._piece_from(first) if self._can_begin(first) else None
            if piece and (joined := self._place(piece.graph, rest, proposal)):
                self.warn(f"Tracking was lost; a new segment begins at {first.instant / 1e9:.3f} s.")
                self.pieces[-1].close()
                self.pieces.append(piece)
                new = [first, *joined]
                piece.refine(new, recalibrated=True)
            else:
                self._strays = rest
        return new

    def _propose(self, keyframes: Sequence[Shot]) -> Proposal:
        """The network's view of the window. After a delay there are too many keyframes, and it sees an even choice."""
        count = min(len(keyframes), self._config.window - 1)
        chosen = [keyframes[i] for i in np.linspace(len(keyframes) - 1, 0, count).round().astype(int)[::-1]]
        shared = [shot for shot in self.pieces[-1].graph.keyframes if shot.surfaces][-1:] if self.pieces else []
        if not chosen:
            return Proposal({})
        try:
            proposal = propose(self._model, self._rig.cameras, self._rig.known_lenses(), shared + chosen)
        except UnsoundPredictionError as error:
            self.warn(f"A window gave no points: {error}.")
            return Proposal({})
        agree = True
        if shared:
            proposal, agree = proposal.joined(shared[0])
        for shot in chosen:
            shot.surfaces = {camera: view.surface for camera, view in proposal.views[shot.instant].items()}
        if not agree:  # a pass that sees the shared keyframe differently cannot say where the others are from there
            del proposal.views[shared[0].instant]
        return proposal

    def _place(self, graph: Graph, shots: Sequence[Shot], proposal: Proposal) -> list[Shot]:
        new = []
        for shot in shots:
            if fix := self._locate(graph, shot, proposal) if shot.keyframe else None:
                for stray in self._strays:
                    stray.pictures, stray.surfaces = {}, {}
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
            return graph.locate(shot, proposed)
        return None if proposed is None else Fix(proposed, [], {})

    def _can_begin(self, shot: Shot) -> bool:
        return bool(shot.surfaces.keys() & self.estimate.mounts.keys())

    def _piece_from(self, shot: Shot) -> Piece:
        return Piece(Graph(self._rig, self.estimate, shot), self._config, self._keep_depth)

    def warn(self, line: str) -> None:
        if line not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(line)
