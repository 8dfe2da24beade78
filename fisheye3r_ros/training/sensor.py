"""What a real camera does to light: exposure, glare, vignetting, colour, blur, noise and compression."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fisheye3r_ros.models.compact import cell_centres


def _uniform(like: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return like.new_empty(len(like), channels, 1, 1).uniform_(low, high)


def coverage(lenses: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """(views, 1, rows, columns), from 0 to 1: where the lens forms an image, and where the vehicle hides the scene."""
    _, _, cx, cy, _, _, circle, half_width, half_height, body, _ = lenses[:, None, None, None].unbind(-1)
    x, y = cell_centres(rows, columns, lenses.device).unbind(-1)
    softness = 0.01 + 0.08 * (circle * 997 % 1) ** 2
    imaged = ((circle - torch.hypot(x - cx, y - cy)) / softness + 0.5).clamp(0, 1)
    outline = half_height * (1 - 0.45 * body + (body * 991 % 1 - 0.3) * 0.6 * (x / half_width - 9 * cx) ** 2)
    return imaged * ((x.abs() < half_width) & (y.abs() < half_height)), ((y - outline) * 100).clamp(0, 1) * (body > 0)


def _blur(images: Tensor) -> Tensor:
    """A Gaussian for each image, round or drawn out by motion; some images are sharpened by it instead."""
    offsets = torch.arange(-3.0, 4, device=images.device)
    angle, across = _uniform(images, 0, 3.2), 0.3 + 0.6 * _uniform(images, 0, 1) ** 3
    along = across + 2 * _uniform(images, 0, 1) ** 8
    x, y = offsets, offsets[:, None]
    exponent = ((x * angle.cos() + y * angle.sin()) / along) ** 2 + ((y * angle.cos() - x * angle.sin()) / across) ** 2
    kernels = (-0.5 * exponent).flatten(1).softmax(1).view(-1, 1, 7, 7)
    padded = F.pad(images, (3, 3, 3, 3), mode="replicate").transpose(0, 1).contiguous()
    blurred = F.conv2d(padded, kernels, groups=len(images)).transpose(0, 1)
    return images.lerp(blurred, torch.where(_uniform(images, 0, 1) < 0.25, -0.7, 1.0))


def _compress(images: Tensor) -> Tensor:
    """Round the cosine transform of each block, as JPEG does; blocks of 7 divide every input size."""
    index = torch.arange(7.0, device=images.device)
    basis = F.normalize(torch.cos(torch.pi / 7 * index[:, None] * (index + 0.5)), dim=1)
    step = (1e-4 + 0.05 * _uniform(images, 0, 1) ** 6) * (1 + 0.4 * (index[:, None] + index)).view(1, 49, 1, 1)
    planes, transform = F.pixel_unshuffle(images[:, :, None], 7), torch.kron(basis, basis)
    spectrum = (transform @ planes.flatten(3) / step.transpose(1, 2)).round() * step.transpose(1, 2)
    return F.pixel_shuffle((transform.T @ spectrum).view_as(planes), 7)[:, :, 0]


def _flare(light: Tensor) -> Tensor:
    """The veil around a bright light in or just above some images, in units of their mean brightness."""
    x, y = cell_centres(*light.shape[2:], light.device).unbind(-1)
    squared = (x - _uniform(light, -0.8, 0.8)) ** 2 + (y - _uniform(light, -0.8, -0.2)) ** 2
    return (_uniform(light, 0, 1) < 0.08) * _uniform(light, 1, 6) / (1 + squared / _uniform(light, 0.003, 0.04))


def develop(light: Tensor, lenses: Tensor) -> Tensor:
    """From linear (views, 3, H, W) to RGB in [0, 1]."""
    rows, columns = light.shape[2:]
    imaged, vehicle = coverage(lenses, rows, columns)
    haze = F.interpolate(F.avg_pool2d(light, 14), (rows, columns), mode="bilinear")
    level = haze.mean(1, keepdim=True).add(1e-3).log().mean((2, 3), keepdim=True).exp()
    paintwork = level * _uniform(light, 0, 1.3) ** 3 + 0.2 * _uniform(light, 0, 1) * light.flip(2)
    light = light.lerp(haze, 0.2 * _uniform(light, 0, 1) ** 3).lerp(paintwork, vehicle) + level * _flare(light)
    gain = (
        0.22 / level * (_uniform(light, -0.6, 0.5) + _uniform(light, -0.4, 0.4) + _uniform(light, -0.12, 0.12, 3)).exp()
    )
    vignette = 1 - 0.8 * _uniform(light, 0, 1) ** 2 * cell_centres(rows, columns, light.device).square().sum(-1)
    light = light * gain * (vignette * imaged)
    images = light.clamp(0, 1).lerp(1 - torch.exp(-1.3 * light), _uniform(light, 0, 1)).clamp_min(0)
    raw = _uniform(light, 0, 1) < 0.12  # a tracking camera: nearly linear, so dim and harsh, and mostly grey
    images = images ** (1 / _uniform(light, 1, 1.6).where(raw, _uniform(light, 1.7, 2.5)))
    images = images.lerp(images * images * (3 - 2 * images), _uniform(light, 0, 0.7))
    saturation = _uniform(light, 0.5, 1.3) * (_uniform(light, 0, 1) > 0.1 + 0.5 * raw)
    images = _blur(images + 0.04 * _uniform(light, 0, 1) ** 4 * torch.randn_like(images))
    images = images.mean(1, keepdim=True).lerp(images, saturation)
    return _compress(images + 0.012 * _uniform(light, 0, 1) ** 2 * torch.randn_like(images[:, :1])).clamp(0, 1)
