"""Real pictures through random lenses: views of panoramas, whose rays and gravity are known, and bent photographs."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.images import read_image
from fisheye3r_ros.models.compact import cell_centres
from fisheye3r_ros.models.preprocess import resample
from fisheye3r_ros.training import sensor
from fisheye3r_ros.training.cameras import RandomLens, lens_rays, random_lens

ASSETS = Path(__file__).parent / "assets"
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
MAX_ROWS = MAX_SIDE = 640  # of a panorama and of a photograph: views of larger ones would alias
WIDE_FIELDS = (85, 125)  # degrees across

Size = tuple[int, int]  # height and width


class View(NamedTuple):
    image: Tensor  # (3, H, W), RGB in [0, 1]
    lens: RandomLens
    level_from_camera: np.ndarray  # (3, 3), into a frame with y down: row 1 is gravity as the camera sees it


def _pictures(bundled: str, more: Path | None) -> list[Path]:
    """Those in the folder `more` replace bundled ones of the same name."""
    paths: dict[str, Path] = {}
    for folder in filter(None, (ASSETS / bundled, more)):
        found = {path.stem: path for path in sorted(folder.glob("*")) if path.suffix.lower() in SUFFIXES}
        if not found:
            raise Fisheye3RError(f"{folder} holds no pictures ({', '.join(SUFFIXES)})")
        paths |= found
    return list(paths.values())


def read_panoramas(more: Path | None = None) -> list[np.ndarray]:
    """The bundled panoramas and those in a folder. All must be level."""
    panoramas = []
    for path in _pictures("panoramas", more):
        image = read_image(path)
        rows, columns = image.shape[:2]
        if abs(columns - 2 * rows) > 2:
            raise Fisheye3RError(f"{path} is {columns} x {rows}; a full panorama is twice as wide as it is high")
        rows = min(rows, MAX_ROWS)
        panoramas.append(resample(image, rows, 2 * rows))
    return panoramas


def read_photographs(more: Path | None = None) -> list[np.ndarray]:
    """The bundled photographs and those in a folder. All must be perspective."""
    photographs = []
    for image in map(read_image, _pictures("photographs", more)):
        scale = min(1, MAX_SIDE / max(image.shape))
        photographs.append(resample(image, *(math.ceil(scale * side) for side in image.shape[:2])))
    return photographs


def random_attitude(rng: Generator) -> np.ndarray:
    """A `level_from_camera`: mostly near level, as on a vehicle, or else looking down or up."""
    pitch = rng.choice([rng.normal(-0.02, 0.07), rng.normal(-0.1, 0.22), rng.uniform(-0.8, 0.4)], p=[0.4, 0.4, 0.2])
    roll = rng.normal(0, rng.choice([0.01, 0.05, 0.15]))
    return Rotation.from_euler("YXZ", [rng.uniform(0, 2 * math.pi), pitch, roll]).as_matrix()


def look(panorama: np.ndarray, lens: RandomLens, level_from_camera: np.ndarray, size: Size) -> np.ndarray:
    """What a camera would have seen from where an equirectangular panorama was taken."""
    rays = lens_rays(torch.tensor(lens, dtype=torch.float32), 2 * size[0], 2 * size[1])
    x, y, z = (rays @ torch.tensor(level_from_camera.T, dtype=torch.float32)).unbind(-1)
    per_radian = len(panorama) / math.pi
    u = (torch.atan2(x, z) + math.pi) * per_radian - 0.5
    v = ((y.clamp(-1, 1).asin() + math.pi / 2) * per_radian - 0.5).clamp(1, len(panorama) - 2)  # poles do not wrap
    return resample(cv2.remap(panorama, u.numpy(), v.numpy(), cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP), *size)


def view_of(panorama: np.ndarray, rng: Generator, size: Size, fisheye: bool, wide: bool = False) -> View:
    """A random camera's picture of a panorama or of its mirror image, with its labels.

    From equal states of `rng`, both types of camera look the same way. With `wide`, the perspective one is wide-angle.
    """
    height, width = size
    attitude, mirror = random_attitude(rng), np.diag([rng.choice([-1, 1]), 1, 1])
    pinhole = random_lens(rng, width / height, fisheye=False)._replace(circle=9)
    if wide:
        focal = max(pinhole.half_width, pinhole.half_height) / math.tan(math.radians(rng.uniform(*WIDE_FIELDS) / 2))
        pinhole = pinhole._replace(fx=focal, fy=focal, distortion=0)
    lens = random_lens(rng, width / height, fisheye=True) if fisheye else pinhole
    seen = look(panorama, lens, mirror @ attitude, size)
    # A narrow view of a small panorama is soft. Both types lose the same detail, or softness would give the type away.
    detail = min(1, 1.3 * len(panorama) / math.pi / (pinhole.fx * math.hypot(height, width) / 2))
    seen = resample(resample(seen, round(height * detail), round(width * detail)), height, width)
    return View(_develop(seen, lens), lens, attitude)


def crop_of(photograph: np.ndarray, rng: Generator, size: Size, fisheye: bool) -> Tensor:
    """Part of a sharp photograph, bent or left straight by one and the same resampling."""
    height, width = size
    lens = random_lens(rng, width / height, fisheye=False)._replace(circle=9)
    plane = cell_centres(2 * height, 2 * width, torch.device("cpu")).numpy()
    corner_angle = rng.uniform(0.9, 1.3) if fisheye else 1e-3
    radius = np.linalg.norm(plane, axis=-1, keepdims=True)
    plane = plane / radius * np.tan(corner_angle * radius) / np.tan(corner_angle)
    room, reach = np.array(photograph.shape[1::-1]) / 2, plane[-1, -1]
    scale = (room / reach).min() * rng.uniform(0.6, 1)
    pixels = room - 0.5 + rng.uniform(-1, 1, 2) * (room - scale * reach) + scale * plane * (rng.choice([-1, 1]), 1)
    u, v = np.moveaxis(pixels.astype(np.float32), -1, 0)
    seen = cv2.remap(photograph, u, v, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return _develop(resample(seen, height, width), lens)


def _develop(image: np.ndarray, lens: RandomLens) -> Tensor:
    light = (torch.from_numpy(image).permute(2, 0, 1)[None].contiguous() / 255) ** 2.2
    return sensor.develop(light, torch.tensor([lens], dtype=torch.float32))[0]
