"""What every kind of input comes down to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from fisheye3r_ros.geometry.lens import Lens


@dataclass(frozen=True)
class Shot:
    """A frame that is not decoded yet."""

    camera: str
    stamp: int
    decode: Callable[[], np.ndarray]


@dataclass
class Recording:
    cameras: dict[str, str]  # each camera's topic or folder
    count: int  # of shots
    shots: Callable[[], Iterator[Shot]]  # in the order of recording
    lenses: dict[str, Lens] = field(default_factory=dict)
    mounts: dict[str, np.ndarray] = field(default_factory=dict)  # base_from_camera
    warnings: list[str] = field(default_factory=list)  # may grow while the shots are read
