"""What can be timed. Imports nothing heavy, so that the help text can list it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

LARGE = ("mapanything", "vggt", "pi3")


class Figure(NamedTuple):
    name: str
    value: float
    unit: str


@dataclass(frozen=True)
class Row:
    function: str  # module and name of a generator of `Figure`s, which takes a `ModelConfig` and a number of repeats
    description: str
    backbones: tuple[str, ...] = ("compact",)  # those that it is run with, unless one is asked for


ROWS = {
    "pass": Row("fisheye3r_ros.jobs.bench.passes:default_window", "One network pass over a rig's default window."),
}
DEFAULT_ROWS = ("pass",)
