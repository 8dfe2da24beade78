"""What every backbone returns, and the surface that the mapper calls. Imports no torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    from fisheye3r_ros.geometry.lens import Lens


@dataclass(frozen=True)
class Prediction:
    """The geometry of S images. Each grid spans its whole image, edge to edge, at a resolution of its own."""

    poses: np.ndarray  # (S, 4, 4) camera to world, optical axes
    rays: list[np.ndarray]  # (h, w, 3) unit, in the camera's frame
    depth: list[np.ndarray]  # (h, w) range along the ray
    confidence: list[np.ndarray]  # (h, w) at least 1; higher is better
    valid: list[np.ndarray]  # (h, w) false for sky, and for ambiguous or inexpressible pixels
    is_fisheye: np.ndarray  # (S,) bool
    signatures: list[np.ndarray] = field(default_factory=list)  # see `Predictor.signature`

    @cached_property
    def points(self) -> list[np.ndarray]:
        """(h, w, 3) in the world. They mean something only where `valid` is true."""
        return [
            (rays * depth[..., None]) @ pose[:3, :3].T + pose[:3, 3]
            for pose, rays, depth in zip(self.poses.astype(np.float32), self.rays, self.depth, strict=True)
        ]

    def __getitem__(self, images: slice) -> Prediction:
        return Prediction(*(getattr(self, entry.name)[images] for entry in fields(self)))

    @staticmethod
    def joined(parts: Sequence[Prediction]) -> Prediction:
        """The images of several parts of one scene, in order."""
        poses, rays, depth, confidence, valid, is_fisheye, signatures = (
            [value for part in parts for value in getattr(part, entry.name)] for entry in fields(Prediction)
        )
        return Prediction(np.array(poses), rays, depth, confidence, valid, np.array(is_fisheye), signatures)


class Predictor(Protocol):
    """Images in, geometry out."""

    @property
    def name(self) -> str:
        """The backbone's name."""

    @property
    def tokens(self) -> str | None:
        """Which calibration tokens are in use, as a label for reports."""

    @property
    def device(self) -> str: ...

    @property
    def warnings(self) -> list[str]:
        """Lines for the log and the report. Calls may add to them."""

    def __call__(
        self,
        images: Sequence[np.ndarray],
        *,
        resize: bool = True,
        fisheye: Sequence[bool] | None = None,
        lenses: Sequence[Lens | None] | None = None,
        poses: Sequence[np.ndarray | None] | None = None,
        dense: Sequence[bool] | None = None,
    ) -> Prediction:
        """Reconstruct one scene from RGB uint8 images of any sizes.

        `fisheye` overrules the classifier. `lenses`, in each image's own pixels, and `poses`, metric and camera to any
        world, are hints: backbones that cannot use them ignore them. An image whose `dense` is false is wanted
        only for its pose and its signature, and its grids may come back empty.
        """

    def fisheye_probability(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """(S,) how likely each image is to come from a fisheye lens."""

    def signature(self, image: np.ndarray) -> np.ndarray:
        """Encoder features by which a place is recognised. Calibration tokens do not change them."""
