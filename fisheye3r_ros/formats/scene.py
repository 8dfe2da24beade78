"""Recordings with their truth: a `scene.json` beside `images/<camera>/` and `depth/<camera>/`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fisheye3r_ros.formats.calibration import make_lens
from fisheye3r_ros.formats.images import depth_from_png, read_image
from fisheye3r_ros.formats.shots import Recording, Shot
from fisheye3r_ros.geometry.lens import Lens


@dataclass(frozen=True, eq=False)
class View:
    camera: str
    index: int  # equal for the views of one instant
    file: Path
    world_from_camera: np.ndarray | None
    depth_file: Path | None

    @property
    def stamp(self) -> int:
        """Scenes play at 5 Hz, from 1000 s on."""
        return 1000 * 10**9 + self.index * 200_000_000

    def image(self) -> np.ndarray:
        return read_image(self.file)

    def depth(self) -> np.ndarray | None:
        """Range along the ray in metres, NaN where unknown, on a grid over the whole image."""
        if self.depth_file is None:
            return None
        return depth_from_png(np.fromfile(self.depth_file, np.uint8), 1000, str(self.depth_file))


@dataclass(frozen=True, eq=False)
class Scene:
    name: str
    credit: str
    metric: bool
    lenses: dict[str, Lens]
    mounts: dict[str, np.ndarray]  # base_from_camera
    views: list[View]  # oldest first

    def recording(self, calibrated: bool) -> Recording:
        """What the cameras delivered, with none of the truth but perhaps the lenses and the rig."""
        shots = [Shot(view.camera, view.stamp, view.image) for view in self.views]
        cameras = {view.camera: str(view.file.parent) for view in self.views}
        lenses, mounts = (self.lenses, self.mounts) if calibrated else ({}, {})
        return Recording(cameras, len(shots), lambda _: iter(shots), lenses, mounts)


def read_scene(folder: Path) -> Scene:
    scene = json.loads((folder / "scene.json").read_bytes())
    cameras = scene["cameras"].items()
    views = [
        View(
            frame["camera"],
            frame["index"],
            folder / frame["file"],
            np.array(frame["camera_to_world"]) if frame.get("camera_to_world") else None,
            folder / frame["depth"] if frame.get("depth") else None,
        )
        for frame in scene["frames"]
    ]
    return Scene(
        scene.get("name", folder.name),
        scene.get("credit", ""),
        scene.get("metric", True),
        {name: _lens(camera) for name, camera in cameras if camera.get("params")},
        {name: np.array(camera["camera_to_rig"]) for name, camera in cameras if "camera_to_rig" in camera},
        sorted(views, key=lambda view: view.index),
    )


def _lens(camera: dict[str, Any]) -> Lens:
    terms = camera["params"]
    intrinsics, distortion = [terms[k] for k in ("fx", "fy", "cx", "cy")], [terms.get(f"k{i}", 0) for i in (1, 2, 3, 4)]
    return make_lens(camera["model"], (camera["width"], camera["height"]), intrinsics, distortion)
