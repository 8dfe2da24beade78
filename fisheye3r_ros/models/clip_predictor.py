"""What the mapper asks of a backbone that takes video, and so sees one camera at a time. Imports no torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

if TYPE_CHECKING:
    from fisheye3r_ros.geometry.lens import Lens
    from fisheye3r_ros.models.prediction import Prediction

# Further uint8 pictures of one image, by name, at the image's size. Each costs a pass, and so waits until it is called.
Layers = Mapping[str, Callable[[], np.ndarray]]


@runtime_checkable
class ClipPredictor(Protocol):
    """A `Predictor` whose cameras each come out in a frame and a unit of their own."""

    layers: tuple[str, ...]

    def in_clips(
        self,
        cameras: Sequence[str],
        images: Sequence[np.ndarray],
        *,
        fisheye: Sequence[bool] | None = None,
        lenses: Sequence[Lens | None] | None = None,
    ) -> tuple[Prediction, list[Layers]]:
        """As `Predictor.__call__`, given each image's camera. A camera's images are in the order of time."""
