"""What the user says of single cameras: calibration files, masks, clock offsets and lens models."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np

from fisheye3r_ros.config import MAX_CAMERAS, InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.calibration import UNKNOWN, model_name
from fisheye3r_ros.formats.calibration_files import Calibration, read_calibration
from fisheye3r_ros.formats.files import IMAGE_SUFFIXES, files_in
from fisheye3r_ros.formats.images import read_mask
from fisheye3r_ros.formats.shots import Recording
from fisheye3r_ros.formats.topics import plain_name


@dataclass(frozen=True)
class CameraSettings:
    calibration: Calibration
    masks: dict[str, np.ndarray]  # true where the image is to be used
    offsets: dict[str, int]  # nanoseconds to add to the stamps, for every camera
    models: dict[str, str]  # what its CameraInfo really holds, or '', for every camera
    warnings: list[str]

    @property
    def delays(self) -> dict[str, int]:
        """The offsets of cameras that have no clock and start at zero, moved so that no stamp is negative."""
        return {camera: offset - min(0, *self.offsets.values()) for camera, offset in self.offsets.items()}

    def applied(self, recording: Recording) -> Recording:
        """The recording, with the user's masks, and the user's calibration in place of its own."""
        recording.lenses |= self.calibration.lenses
        recording.mounts = self.calibration.mounts or recording.mounts
        recording.masks, recording.offsets = self.masks, self.offsets
        recording.warnings += self.warnings
        if self.calibration.lenses and (left_out := [c for c in recording.cameras if c not in recording.lenses]):
            recording.warnings.append(f"The calibration has no lens for {', '.join(left_out)}.")
        return recording


def read_camera_settings(
    config: InputConfig, cameras: Mapping[str, str], unused: Collection[str] = ()
) -> CameraSettings:
    """`cameras` come with their topics. `unused` are the input's other cameras, of which the settings may speak too."""
    if len(cameras) > MAX_CAMERAS:
        raise Fisheye3RError(f"{len(cameras)} cameras are too many. Choose at most {MAX_CAMERAS}.")
    offsets = _by_camera("time_offsets", config.time_offsets, cameras, unused)
    models = _by_camera("lens_models", config.lens_models, cameras, unused)
    masks, warnings = _masks(Path(config.masks).expanduser(), cameras, unused) if config.masks else ({}, [])
    return CameraSettings(
        read_calibration(Path(config.calibration).expanduser(), cameras) if config.calibration else Calibration({}, {}),
        masks,
        {camera: _nanoseconds(offsets.get(camera, "0")) for camera in cameras},
        {camera: _model(models[camera]) if camera in models else "" for camera in cameras},
        warnings,
    )


def _by_camera(
    setting: str, entries: Sequence[str], cameras: Mapping[str, str], unused: Collection[str]
) -> dict[str, str]:
    names = {plain_name(name): name for name in unused} | {
        plain_name(key): c for c in cameras for key in (cameras[c], c)
    }
    values: dict[str, str] = {}
    for entry in entries:
        name, _, value = map(str.strip, entry.rpartition("="))
        if plain_name(name) not in names or not name or not value:
            raise Fisheye3RError(f"{setting}: '{entry}' is not CAMERA=VALUE for one of {', '.join(cameras)}.")
        if values.setdefault(names[plain_name(name)], value) != value:
            raise Fisheye3RError(f"{setting} has two values for {name}.")
    return values


def _nanoseconds(seconds: str) -> int:
    try:
        if abs(number := Decimal(seconds.replace("\N{MINUS SIGN}", "-"))) < 4e9:
            return int(number.scaleb(9))
    except ArithmeticError:
        pass
    raise Fisheye3RError(f"time_offsets: '{seconds}' is not a number of seconds, such as -0.15.")


def _model(name: str) -> str:
    return UNKNOWN if name.lower() == UNKNOWN else model_name(name)


def _masks(folder: Path, cameras: Collection[str], unused: Collection[str]) -> tuple[dict[str, np.ndarray], list[str]]:
    if not folder.exists():
        raise Fisheye3RError(f"masks: {folder} does not exist.")
    files = {plain_name(file.stem): file for file in files_in(folder, IMAGE_SUFFIXES)}
    if folder.is_file() and len(cameras) == 1:
        files = dict.fromkeys(map(plain_name, cameras), folder)
    strays = ", ".join(file.name for name, file in files.items() if name not in map(plain_name, [*cameras, *unused]))
    expected = ", ".join(f"{camera}.png" for camera in cameras)
    masks = {camera: read_mask(files[plain_name(camera)]) for camera in cameras if plain_name(camera) in files}
    if not masks and (strays or not files):
        raise Fisheye3RError(f"masks: {folder} holds {strays or 'no images'}, and none of {expected}.")
    return masks, [f"The masks {strays} are not used, since they are none of {expected}."] if strays else []
