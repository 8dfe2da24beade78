"""A labelled clip of one perspective camera, and its file. Any of the labels may be missing."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.files import atomically, files_in
from fisheye3r_ros.geometry.lens import Pinhole

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Clip:
    rgb: np.ndarray  # (frames, height, width, 3) uint8
    intrinsics: np.ndarray | None = None  # fx, fy, cx, cy
    depth: np.ndarray | None = None  # (frames, height, width) along the optical axis, infinite in the sky
    normals: np.ndarray | None = None  # (frames, height, width, 3) in optical axes, facing the camera, or zero
    poses: np.ndarray | None = None  # (frames, 4, 4) camera to world, in the unit of the depth
    instances: np.ndarray | None = None  # (frames, height, width) of the foreground from 1, and 0 elsewhere
    phrases: np.ndarray | None = None  # phrase i refers to instance i + 1, which need not be there
    surface: np.ndarray | None = None  # (frames, height, width, 3) body part, u and v
    keypoints: np.ndarray | None = None  # (frames, joints, 3) of one body in the camera's frame, NaN where unknown

    def __getitem__(self, label: str) -> np.ndarray:
        """A label that is known to be there."""
        return vars(self)[label]

    @cached_property
    def unit(self) -> float:
        """The median depth, by which all lengths are divided."""
        depth = np.ones(1) if self.depth is None else self.depth.astype(np.float32)
        known = depth[np.isfinite(depth) & (depth > 0)]
        return float(np.median(known)) if len(known) else 1.0

    @property
    def lens(self) -> Pinhole:
        return Pinhole(self.rgb.shape[2], self.rgb.shape[1], *self["intrinsics"].tolist())

    def turned_round(self) -> Clip:
        """Mirrored and backwards, with the labels that have no left and right and no direction of travel."""
        grids = {name: getattr(self, name) for name in ("rgb", "depth", "normals", "instances")}
        turned = {name: grid[::-1, :, ::-1] for name, grid in grids.items() if grid is not None}
        if "normals" in turned:
            turned["normals"] = turned["normals"] * np.array([-1, 1, 1], np.float32)
        return Clip(**turned)

    def write(self, file: Path) -> None:
        arrays = {entry.name: value for entry in fields(self) if (value := getattr(self, entry.name)) is not None}
        with atomically(file) as partial:
            np.savez(partial, version=FORMAT_VERSION, **arrays)

    @staticmethod
    def read(file: Path) -> Clip:
        try:
            with np.load(file) as archive:
                arrays = dict(archive)
        except (ValueError, BadZipFile, EOFError, TypeError) as error:
            raise Fisheye3RError(f"{file} is no clip: it is not a NumPy archive of plain arrays") from error
        if arrays.pop("version", FORMAT_VERSION) > FORMAT_VERSION:
            raise Fisheye3RError(f"{file} was written by a later release: upgrade fisheye3r_ros")
        if fault := _fault(arrays):
            raise Fisheye3RError(f"{file} is no clip: {fault}")
        return Clip(**arrays)


def clip_files(paths: Iterable[Path]) -> list[Path]:
    files = []
    for path in paths:
        if not (found := files_in(path.expanduser(), (".npz",))):
            raise Fisheye3RError(
                f"{path} holds no clips (.npz files). Make some: python -m fisheye3r_ros.genception render --out DIR"
            )
        files += found
    return files


def _fault(arrays: dict[str, np.ndarray]) -> str | None:
    rgb = arrays.get("rgb")
    if rgb is None or rgb.dtype != np.uint8 or rgb.shape[3:] != (3,):
        return "it needs rgb, as (frames, height, width, 3) uint8"
    grid, joints = rgb.shape[:3], arrays.get("keypoints", rgb).shape[1:2]
    shapes = dict.fromkeys(("rgb", "normals", "surface"), rgb.shape) | dict.fromkeys(("depth", "instances"), grid)
    shapes |= {"intrinsics": (4,), "poses": (grid[0], 4, 4), "keypoints": (grid[0], *joints, 3)}
    shapes["phrases"] = (arrays.get("phrases", rgb).size,)
    for name, array in arrays.items():
        if name not in shapes:
            return f"it has '{name}', and a clip's arrays are {', '.join(shapes)}"
        if array.shape != shapes[name]:
            return f"{name} is {array.shape}, not {shapes[name]}"
    for name, need in (("poses", "intrinsics"), ("keypoints", "intrinsics"), ("phrases", "instances")):
        if name in arrays and need not in arrays:
            return f"it has {name} and no {need}"
    return None
