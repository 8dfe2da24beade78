"""A backbone with its calibration tokens, behind the NumPy interface that `fisheye3r_ros.load` returns."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial

import cv2
import numpy as np
import torch
from torch import Tensor

from fisheye3r_ros.errors import Fisheye3RError, OutOfMemoryError
from fisheye3r_ros.geometry.lens import Lens, fit_lens
from fisheye3r_ros.models.accelerator import Accelerator
from fisheye3r_ros.models.backbone import Backbone, Hints
from fisheye3r_ros.models.encoder import PATCH, Stem
from fisheye3r_ros.models.kernels import keep_scratch_memory
from fisheye3r_ros.models.matching import soft_matches
from fisheye3r_ros.models.memory import Memory
from fisheye3r_ros.models.prediction import Prediction
from fisheye3r_ros.models.preprocess import Placement, as_rgb, mean_aspect, per_image
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.rig_poses import FEWEST_VIEWS, rig_poses
from fisheye3r_ros.models.tokens import Tokens, put_on
from fisheye3r_ros.models.transfer import download, place_on


class Model:
    """A `Predictor`. Without tokens it has no classifier, and takes images for perspective unless told otherwise."""

    def __init__(self, network: Backbone) -> None:
        self.network = network
        self.name = network.name
        self.device = str(network.device)
        self.precision = str(network.dtype).removeprefix("torch.")
        self.tokens: str | None = None
        self.warnings: list[str] = []
        self.token_set: Tokens | None = None
        self.remembers = False  # whether the images of one call are spared the encoder in the next
        self.memory = Memory(partial(_encode, network))
        self.accelerator = Accelerator(network)
        self._tokens_read: object = None  # by what is remembered and recorded
        self._lock = threading.Lock()
        keep_scratch_memory()

    @property
    def kinds(self) -> list[Kind]:
        """The kinds of view that it has tokens for."""
        return self.token_set.kinds if self.token_set else []

    def use_tokens(self, tokens: Tokens | None, label: str | None) -> None:
        put_on(self.network, tokens)
        self.token_set, self.tokens = tokens, label

    def compile(self, wait: bool = True) -> None:
        """On a GPU, fuse each layer's small operations, which changes the rounding. Calls are served meanwhile."""
        if self.network.device.type == "cuda":
            self.accelerator.compile(self.precision, wait)

    def __call__(
        self,
        images: Sequence[np.ndarray],
        *,
        resize: bool = True,
        fisheye: Sequence[bool] | None = None,
        lenses: Sequence[Lens | None] | None = None,
        poses: Sequence[np.ndarray | None] | None = None,
        dense: Sequence[bool] | None = None,
        depths: Sequence[np.ndarray | None] | None = None,
    ) -> Prediction:
        """See `Predictor`. `depths` is one more hint: range in metres over the whole image, 0 or NaN if unknown."""
        images = as_rgb(images)
        count = len(images)
        lenses, poses = per_image(lenses, count, "lenses"), per_image(poses, count, "poses")
        depths = per_image(depths, count, "depths")
        placements = self._placements(images, resize)
        wanted = [index for index, flag in enumerate(per_image(dense, count, "dense")) if flag or dense is None] or [0]
        with self._running(count):
            stem = replace(self._stem(images, placements), dense=wanted if len(wanted) < count else None)
            hints = as_hints(placements, lenses, depths, poses) if self.network.takes_hints else None
            if fisheye is None:
                is_fisheye = self._probability(stem) > 0.5
            else:
                is_fisheye = np.array(per_image(fisheye, count, "fisheye"), dtype=bool)
            output = self.network.decode(stem, np.array([list(map(Kind.of, is_fisheye, lenses))]), hints)
            finite = (output.depth + output.confidence + output.rays.sum(-1)).isfinite()
            valid = (output.valid_logit > 0) & (output.depth > 0) & finite
            results = output.poses, stem.signatures, output.rays, output.depth, output.confidence, valid
            world_from_camera, signatures, *grids = download([result[0] for result in results])
            matches = soft_matches(output) if output.descriptors is not None and count >= FEWEST_VIEWS else None
        given = range(count) if len(grids[0]) == count else wanted
        rays, depth, confidence, valids = (_cropped(grid, given, placements) for grid in grids)
        for index in given if self.network.widest_ray < np.pi else ():
            if is_fisheye[index]:
                valids[index] &= _within(self.network.widest_ray, lenses[index], rays[index], valids[index])
        world_from_camera = world_from_camera.astype(float)
        if not np.isfinite(world_from_camera).all():
            raise Fisheye3RError(f"{self.name} overflowed in {self.precision}: check the weights, or use float32")
        if matches:
            world_from_camera = rig_poses(world_from_camera, matches)
        return Prediction(world_from_camera, rays, depth, confidence, valids, is_fisheye, list(signatures.copy()))

    def fisheye_probability(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Images are judged at their own shapes, so that an answer does not depend on the other images."""
        images = as_rgb(images)
        probability = np.zeros(len(images))
        if self.token_set is not None:
            for shape in {image.shape for image in images}:
                indices = [index for index, image in enumerate(images) if image.shape == shape]
                alike = [images[index] for index in indices]
                with self._running(len(alike)):
                    probability[indices] = self._probability(self._glance(alike))
        return probability

    def signature(self, image: np.ndarray) -> np.ndarray:
        images = as_rgb([image])
        with self._running(1):
            return self._glance(images).signatures[0, 0].cpu().numpy()

    def _placements(self, images: list[np.ndarray], resize: bool) -> list[Placement]:
        shapes = [image.shape[:2] for image in images]
        if resize:
            canvas = self.network.input_size(mean_aspect(images))
        else:
            canvas = shapes[0]
            if len(set(shapes)) > 1 or canvas[0] % PATCH or canvas[1] % PATCH:
                raise Fisheye3RError(
                    f"resize=False needs one image size with sides that are multiples of {PATCH}, not {set(shapes)}"
                )
        return [Placement.fit(shape, canvas, self.network.output_stride) for shape in shapes]

    def _stem(self, images: list[np.ndarray], placements: list[Placement], glance: bool = False) -> Stem:
        if self.remembers:
            return self.memory.stem(images, placements, glance)
        return _encode(self.network, images, placements)

    def _glance(self, images: list[np.ndarray]) -> Stem:
        return self._stem(images, self._placements(images, resize=True), glance=True)

    def _probability(self, stem: Stem) -> np.ndarray:
        if self.token_set is None:
            return np.zeros(stem.tokens.shape[1])
        return self.token_set.fisheye_logit(stem)[0].sigmoid().cpu().numpy()

    @contextmanager
    def _running(self, views: int) -> Iterator[None]:
        try:
            with self._lock:
                self._notice_other_tokens()
                # Not inference mode: the position tables cached here must serve a later training pass too.
                with torch.no_grad(), self.network.autocast(), self.accelerator.installed():
                    yield
        except torch.OutOfMemoryError as error:
            self._forget()
            raise OutOfMemoryError(
                f"{self.name} ran out of memory on {self.device} with {views} views: lower the window size, "
                "or use the backbone 'compact'"
            ) from error

    def _notice_other_tokens(self) -> None:
        """By looking at a layer, since training puts tokens on behind our back, and changes them in place."""
        block = self.network.trunk[0]
        if block.projected is not self._tokens_read or (block.tokens and not block.projected):
            self._tokens_read = block.projected
            self._forget()

    def _forget(self) -> None:
        self.memory.clear()
        self.accelerator.forget()


def _encode(network: Backbone, images: Sequence[np.ndarray], placements: Sequence[Placement]) -> Stem:
    return network.encoder.stem(as_input(network, images, placements))


def _cropped(grids: np.ndarray, given: Sequence[int], placements: list[Placement]) -> list[np.ndarray]:
    """Each image's part of its grid, or an empty one."""
    found = dict(zip(given, grids, strict=True))
    return [at.crop(found[index]) if index in found else grids[0, :0, :0] for index, at in enumerate(placements)]


def _within(angle: float, lens: Lens | None, rays: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The pixels that look less than `angle` off the axis.

    A network that cannot look further still answers for the others, so an unknown lens is continued from its middle.
    """
    rows, columns = valid.shape
    lens = lens or fit_lens(rays, columns, rows, valid & (rays[..., 2] > np.cos(0.7 * angle)), terms=0)
    with np.errstate(all="ignore"):
        return _rays(lens, Placement((rows, columns), rows, columns))[..., 2] > np.cos(angle)


def as_input(network: Backbone, images: Sequence[np.ndarray], placements: Sequence[Placement]) -> Tensor:
    """One scene, as `Backbone.forward` takes it."""
    device, views = network.device, zip(images, placements, strict=True)
    if device.type != "cpu":
        return torch.stack([place_on(device, image, at, network.padding) for image, at in views])[None] / 255
    placed = np.stack([at.place(image, network.padding) for image, at in views])
    return torch.from_numpy(placed).permute(0, 3, 1, 2)[None] / 255


def as_hints(
    placements: list[Placement],
    lenses: Sequence[Lens | None],
    depths: Sequence[np.ndarray | None],
    poses: Sequence[np.ndarray | None],
) -> Hints:
    def ranges(depth: np.ndarray, at: Placement) -> np.ndarray:
        known = np.nan_to_num(np.asarray(depth, np.float32), posinf=0, neginf=0).clip(min=0)
        return at.pad(cv2.resize(known, (at.width, at.height), interpolation=cv2.INTER_NEAREST_EXACT), 0)

    return Hints(
        rays=[None if lens is None else _rays(lens, at) for lens, at in zip(lenses, placements, strict=True)],
        depth=[None if depth is None else ranges(depth, at) for depth, at in zip(depths, placements, strict=True)],
        poses=poses,
        metric=[True] * len(placements),
    )


@lru_cache(maxsize=16)
def _rays(lens: Lens, at: Placement) -> np.ndarray:
    """One array for all of a camera's views, which is therefore encoded once."""
    return at.pad(np.nan_to_num(lens.rays(at.height, at.width)).astype(np.float32))
