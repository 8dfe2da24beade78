"""The camera-type classifier of `compact`: logistic regression on the class token of real and rendered views."""

import math
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from fisheye3r_ros.formats.images import read_image
from fisheye3r_ros.models.compact import Compact, cell_centres, frozen_encoder
from fisheye3r_ros.models.precision import autocast, choose_precision
from fisheye3r_ros.models.preprocess import resample
from fisheye3r_ros.models.tokens import Tokens
from fisheye3r_ros.training import sensor
from fisheye3r_ros.training.batches import ASPECTS, Diet, stream
from fisheye3r_ros.training.cameras import lens_rays, random_lens

ASSETS = Path(__file__).parent / "assets"
RENDERINGS = Diet(lengths=(1,), fisheye_shares=(0.5,), scenes=1, views=6, batches=1, samples=1)
FIRST_DRAW = 2 * 10**9
Example = tuple[Tensor, bool]  # a (3, H, W) image, and whether it is a fisheye's


def view_of(panorama: np.ndarray, rng: Generator, fisheye: bool) -> Tensor:
    """What a random camera would have seen from where an RGB equirectangular panorama was taken."""
    height, width = Compact.input_size(rng.choice(ASPECTS))
    lens = pinhole = random_lens(rng, width / height, fisheye=False)._replace(circle=9)
    if fisheye:
        lens = random_lens(rng, width / height, fisheye=True)
    # A narrow view of a small panorama is soft. Both types lose the same detail, or softness would give the type away.
    detail = min(1, 1.3 * len(panorama) / math.pi / (pinhole.fx * math.hypot(height, width) / 2))
    rows, columns = round(height * detail), round(width * detail)
    lenses = torch.tensor([lens], dtype=torch.float32)
    turn = Rotation.from_euler("YXZ", [rng.uniform(0, 7), rng.normal(-0.1, 0.25), rng.normal(0, 0.08)])
    x, y, z = np.moveaxis(lens_rays(lenses, 2 * rows, 2 * columns)[0].numpy() @ turn.as_matrix().T, -1, 0)
    longitude, latitude = np.arctan2(x * rng.choice([-1, 1]), z), np.arcsin(y.clip(-1, 1))
    u, v = (np.float32(len(panorama) * (angle / np.pi + 0.5) - 0.5) for angle in (longitude, latitude))
    seen = cv2.remap(panorama, np.asarray(u), np.asarray(v), cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
    return _develop(resample(resample(seen, rows, columns), height, width), lenses)


def crop_of(photograph: np.ndarray, rng: Generator, fisheye: bool) -> Tensor:
    """Part of a sharp RGB photograph, bent or left straight by one and the same resampling."""
    height, width = Compact.input_size(rng.choice(ASPECTS))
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
    return _develop(resample(seen, height, width), torch.tensor([lens], dtype=torch.float32))


def _develop(image: np.ndarray, lenses: Tensor) -> Tensor:
    light = (torch.from_numpy(image).permute(2, 0, 1)[None].contiguous() / 255) ** 2.2
    return sensor.develop(light, lenses)[0]


def real_views(folder: str, look: Callable[[np.ndarray, Generator, bool], Tensor]) -> Iterator[Example]:
    rng = np.random.default_rng(0)
    for source in cycle(read_image(path) for path in sorted((ASSETS / folder).glob("*.jpg"))):
        for fisheye in (False, True):
            yield look(source, rng, fisheye), fisheye


def renderings() -> Iterator[Example]:
    for batch in islice(stream(RENDERINGS, torch.device("cpu"), FIRST_DRAW), 0, None, 2):  # no mirror images
        for image, fisheye, imaged in zip(batch.images[:, 0], batch.fisheye[:, 0], batch.imaged[:, 0], strict=True):
            has_dark_corners = imaged.sum() < imaged.any(0).sum() * imaged.any(1).sum()
            if fisheye or not has_dark_corners:  # in the real world they are a fair sign of a fisheye
                yield image, bool(fisheye)


def class_tokens(examples: Iterator[Example], count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    dtype = choose_precision("auto", device)
    encoder, features, labels = frozen_encoder(device, dtype), [], []
    for image, fisheye in islice(examples, count):
        with autocast(device, dtype):
            features.append(encoder.stem(image[None, None].to(device)).class_token[0, 0].float().cpu().clone())
        labels.append(float(fisheye))
    return torch.stack(features), torch.tensor(labels)


def fit(features: Tensor, labels: Tensor, decay: float = 0.001) -> tuple[Tensor, Tensor]:
    """The weight and bias of a logistic regression. Features are standardised for the fit only."""
    mean, deviation = features.mean(0), features.std(0)
    standard = (features - mean) / deviation
    weight, bias = torch.zeros_like(mean, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = F.binary_cross_entropy_with_logits(standard @ weight + bias, labels) + decay * weight.square().sum()
        value.backward()
        return value.detach()

    optimiser.step(loss)
    folded = weight.detach() / deviation
    return folded, bias.detach() - folded @ mean


def train_classifier(path: Path, views: int, device: torch.device) -> None:
    """Replace the classifier in a token file."""
    torch.manual_seed(0)
    tokens = Tokens.read(path)
    sources = (real_views("panoramas", view_of), 2), (real_views("photographs", crop_of), 4), (renderings(), 4)
    parts = [class_tokens(examples, views // one_in, device) for examples, one_in in sources]
    features, labels = (torch.cat(part) for part in zip(*parts, strict=True))
    tokens.tensors["classifier.weight"], tokens.tensors["classifier.bias"] = fit(features, labels)
    tokens.write(path)
