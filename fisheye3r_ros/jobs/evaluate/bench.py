"""What every experiment is given."""

from __future__ import annotations

from dataclasses import dataclass

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.jobs.evaluate.school import School
from fisheye3r_ros.jobs.evaluate.scores import Method
from fisheye3r_ros.jobs.evaluate.windows import Window
from fisheye3r_ros.models.model import Model


class UnfitInputError(Fisheye3RError):
    """Its text is what the experiment needs."""


@dataclass(frozen=True)
class Bench:
    model: Model
    inputs: dict[str, list[Window]]
    given: Method  # the tokens that `map` would use, or else its virtual views
    rivals: list[Method]  # other token files
    school: School | None  # if there is input to train on

    @property
    def windows(self) -> list[Window]:
        return [window for windows in self.inputs.values() for window in windows]
