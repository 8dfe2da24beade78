"""What a run reports, while it works and at its end. Imports no torch."""

from __future__ import annotations

import json
import math
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fisheye3r_ros.jobs.distill.scoring import Score


@dataclass(frozen=True)
class Progress:
    stage: str
    done: float  # the share of that stage
    step: int = 0
    loss: float = math.nan
    seconds_left: float = math.nan  # of training
    dropped: int = 0  # batches

    def __str__(self) -> str:
        detail = f", step {self.step}, loss {self.loss:.3f}, {self.seconds_left / 60:.1f} minutes left"
        return f"{self.stage}: {self.done:.0%}{detail * bool(self.step)}"


@dataclass(frozen=True)
class Outcome:
    path: Path
    picture: Path
    weights: str  # what must be given beside the tokens, if anything
    steps: int
    dropped: int
    clips: int  # held out
    labelled: bool
    synthetic: bool  # whether those clips were warped, for want of real fisheye frames
    compared: bool  # with the tokens that another program has in use
    rival: str | None  # the tokens of `before`
    before: Score
    after: Score

    @property
    def objection(self) -> str:
        """Why the new tokens should not take the place of the others, or nothing."""
        if not self.after.beats(self.before):
            return f"The new tokens are no better than '{self.rival or 'none'}'. Train longer, or keep those."
        if self.synthetic and self.rival:
            return f"Synthetic lenses do not show that the new tokens beat '{self.rival}' on real ones. Add fisheyes."
        return ""

    def lines(self) -> list[str]:
        against = "error against the labels" if self.labelled else "disagreement with the teacher"
        clips = f"{self.clips} held-out clip{'s' * (self.clips > 1)}{' through synthetic lenses' * self.synthetic}"
        rows = {
            f"Point {against}": [f"{score.points:.1%} of the range" for score in (self.before, self.after)],
            "Ray error against the lens": [f"{score.rays:.1f} degrees" for score in (self.before, self.after)],
            "Reprojection error of tracks": [
                "no tracks" if math.isnan(score.tracks) else f"{score.tracks:.1f} pixels"
                for score in (self.before, self.after)
            ],
        }
        given = {"tokens": str(self.path)} | ({"weights": self.weights} if self.weights else {})
        flags = [word for name, value in given.items() for word in (f"--{name}", value)]
        # ROS reads a parameter's value as YAML.
        quoted = {
            name: value if shlex.quote(value) == value else json.dumps(value, ensure_ascii=False)
            for name, value in given.items()
        }
        parameters = [word for name, value in quoted.items() for word in ("-p", f"{name}:={value}")]
        return [
            f"Made {self.steps} steps, of which {self.dropped} were dropped for their gradient.",
            f"On {clips}, with the tokens '{self.rival or 'none'}' and then with the new ones:",
            *(f"  {name}: {before}, then {after}" for name, (before, after) in rows.items()),
            *filter(None, [self.objection]),
            f"Wrote {self.path}. See {self.picture}",
            f"Use it with: fisheye3r map INPUT --out DIR {shlex.join(flags)}",
            f"or, for the node: --ros-args {shlex.join(parameters)}",
        ]
