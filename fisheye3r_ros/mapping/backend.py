"""The back end: what happens to a window of keyframes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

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
        self.pieces: list[Piece] = []
        self.warnings: list[str] = []
        self.newest = 0  # the last instant taken in
        self.strays: list[Shot] = []  # from the first keyframe that fitted nowhere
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
        new = self._place(shots, proposal)
        if new:
            self.pieces[-1].refine(new, recalibrated)
        if sum(shot.keyframe for shot in self.strays) >= (PATIENCE if self._config.refine else 1):
            new = self.start_over(proposal) or new
        return new

    def start_over(self, proposal: Proposal) -> list[Shot]:
        """Begin a new segment with the keyframes that fitted nowhere."""
        strays, self.strays = self.strays, []
        start = next((i for i, shot in enumerate(strays) if self._can_begin(shot)), None)
        if start is None:
            return []
        self.pieces[-1].close()
        self._warn(f"Tracking was lost at {strays[0].instant / 1e9:.3f} s; a new segment begins there.")
        self._begin(strays[start])
        new = [strays[start], *self._place(strays[start + 1 :], proposal)]
        self.pieces[-1].refine(new, recalibrated=True)
        return new

    def _propose(self, keyframes: Sequence[Shot]) -> Proposal:
        """The network's view of the window. After a delay there are too many keyframes, and it sees an even choice."""
        count = min(len(keyframes), self._config.window - 1)
        chosen = [keyframes[i] for i in np.linspace(len(keyframes) - 1, 0, count).round().astype(int)[::-1]]
        shared = [shot for shot in self.pieces[-1].graph.keyframes if shot.surfaces][-1:] if self.pieces else []
        if not chosen:
            return Proposal({})
        try:
            proposal = propose(self._model, self._rig.cameras, shared + chosen)
        except UnsoundPredictionError as error:
            self._warn(f"A window gave no points: {error}.")
            return Proposal({})
        agree = True
        if shared:
            proposal, agree = proposal.joined(shared[0])
        for shot in chosen:
            shot.surfaces = {camera: view.surface for camera, view in proposal.views[shot.instant].items()}
        # A window that sees the shared keyframe differently cannot say where the others are from there.
        return proposal if agree else Proposal({shot.instant: proposal.views[shot.instant] for shot in chosen})

    def _place(self, shots: Sequence[Shot], proposal: Proposal) -> list[Shot]:
        new = []
        for shot in shots:
            if not self.pieces:
                if self._can_begin(shot):
                    self._begin(shot)
                    new.append(shot)
                continue
            graph = self.pieces[-1].graph
            if fix := self._locate(graph, shot, proposal) if shot.keyframe else None:
                for stray in self.strays:
                    stray.pictures, stray.surfaces = {}, {}
                graph.shots += self.strays
                self.strays = []
                graph.add(shot, fix)
                new.append(shot)
            elif shot.keyframe or self.strays:
                self.strays.append(shot)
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

    def _begin(self, shot: Shot) -> None:
        self.pieces.append(Piece(Graph(self._rig, self.estimate, shot), self._config, self._keep_depth))

    def _warn(self, line: str) -> None:
        if line not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(line)
