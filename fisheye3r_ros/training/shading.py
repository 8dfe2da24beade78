"""The colour of what a ray meets: textures, sun and sky light with shadows, lamps, haze and clouds."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fisheye3r_ros.training import raycast
from fisheye3r_ros.training.scenes import Scene, layout, textures

LIGHTS = 6  # the sun, then five directions that stand for the sky or for a room's diffuse light
SHADOW_SIZE = 24 * raycast.TILE


class Lighting(NamedTuple):
    """Each field has the scenes as its first axis."""

    axes: Tensor  # (LIGHTS, 3, 3): each shadow map's x and y, then the direction towards its light
    radius: Tensor  # metres that the shadow maps cover around the origin
    sun: Tensor  # linear RGB, like the next three
    ambient: Tensor
    horizon: Tensor
    zenith: Tensor
    lamps: Tensor  # (3, 4): position and power
    weather: Tensor  # cloud cover, haze per metre, cloud texture, light from below


def light(scene: Scene) -> Lighting:
    """One scene's weather and lamps, without the first axis."""
    rng, indoors = np.random.default_rng(scene.seed), math.isfinite(scene.ceiling)
    bearing = rng.uniform(0, 7) + np.append(rng.uniform(0, 7), np.arange(LIGHTS - 1) * 2 * np.pi / (LIGHTS - 1))
    elevation = np.append(rng.uniform(0.3, 1.3), rng.uniform(0.7, 1.35, LIGHTS - 1))
    towards = np.stack([np.cos(bearing) * np.cos(elevation), np.sin(bearing) * np.cos(elevation), np.sin(elevation)], 1)
    across = np.stack([-np.sin(bearing), np.cos(bearing), 0 * bearing], 1)
    warmth, sunny = np.exp(rng.uniform(0, 0.2) * np.array([1, 0, -1.5])), rng.random() < 0.55
    sun = rng.uniform(0.15, 0.75) ** 2 if indoors or not sunny else rng.uniform(1, 3)
    lamps = rng.uniform(
        [*scene.zone[:2], 1.2, 0], [*scene.zone[2:], min(scene.ceiling, 5) - 0.3, 2.5 * indoors], (3, 4)
    )
    blue = rng.uniform(0.5, 1) if sunny else rng.uniform(0, 0.3)
    glare = rng.uniform(0.7, 2.2)
    fields = (
        np.stack([across, np.cross(towards, across), towards], 1),
        math.hypot(*scene.zone[2:]) + 1 if indoors else 42,
        sun * warmth,
        rng.uniform(0.3, 0.7) * warmth if indoors else rng.uniform(0.45, 0.9) / warmth,
        glare * (1 - blue * np.array([0.4, 0.25, 0.05])),
        glare * (1 - blue * np.array([0.88, 0.7, 0.25])),
        lamps,
        [
            rng.uniform(-0.3, 0.25),
            0.003 * rng.random() ** 6,
            textures.FIRST["cloud"] + rng.integers(textures.VARIANTS),
            rng.uniform(0.55, 1) if indoors else rng.uniform(0.25, 0.5),
        ],
    )
    return Lighting(*(torch.tensor(np.asarray(field), dtype=torch.float32) for field in fields))


def _texture(atlas: Tensor, index: Tensor, u: Tensor, v: Tensor, footprint: Tensor) -> raycast.Vector:
    """Bilinear sRGB from the mipmap that suits `footprint`, in repeats of the texture."""
    level = (footprint * textures.SIZE).clamp(1, textures.SIZE).log2().round().int()
    size = textures.SIZE >> level
    start = index.int() * atlas.shape[1] + (textures.SIZE**2 - size * size) // 3 * 4
    x, y = u * size - 0.5, v * size - 0.5
    left, top = x.floor(), y.floor()
    corners = []
    for down, row_weight in ((0, 1 - y + top), (1, y - top)):
        for right, weight in ((0, 1 - x + left), (1, x - left)):
            texel = start + ((top.int() + down) & (size - 1)) * size + ((left.int() + right) & (size - 1))
            corners.append((atlas.flatten()[texel], weight * row_weight / 255))
    channels = [[(texel >> shift & 255) * weight for texel, weight in corners] for shift in (0, 8, 16)]
    return tuple(a + b + c + d for a, b, c, d in channels)


@raycast.fused
def surface(
    primitives: Tensor, hits: Tensor, origins: Tensor, directions: Tensor, atlas: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Range, normal, linear albedo, and gloss with glow, of each ray's hit. Components come first."""
    table = raycast.rows_of(primitives, hits)
    distance = raycast.distance_to(table, origins, directions)
    origin, direction = raycast.into_unit_cube(table, origins, directions)
    point = tuple((o + distance * d).clamp(-1, 1) for o, d in zip(origin, direction, strict=True))
    shape, half = table[..., layout.SHAPE].unbind(-1), table[..., layout.HALF].unbind(-1)
    gaps = [(1 - p.abs()) * h for p, h in zip(point, half, strict=True)]
    gap = gaps[0].minimum(gaps[1]).minimum(gaps[2])
    curved = raycast.dot(shape, tuple(p * p for p in point)) > 0.995
    unit = tuple(
        torch.where(curved, w * p, p.sign() * (g == gap)) + table[..., layout.SOFT] * p**3 * h / half[0].maximum(h)
        for w, p, g, h in zip(shape, point, gaps, half, strict=True)
    )
    matrix = table[..., layout.TO_UNIT].unbind(-1)
    normal = torch.stack([raycast.dot(matrix[axis::3], unit) for axis in range(3)])
    normal = normal / normal.square().sum(0).sqrt().clamp_min(1e-12)

    facing = [torch.where(curved, (w * p).abs() / h, -g) for w, p, g, h in zip(shape, point, gaps, half, strict=True)]
    on_top, on_end = facing[2] >= facing[0].maximum(facing[1]), facing[0] > facing[1].maximum(facing[2])
    metres = [(p + 1) * h for p, h in zip(point, half, strict=True)]
    period = table[..., layout.PERIOD].unbind(-1)
    u, u_period = metres[1].where(on_end, metres[0]), period[1].where(on_end, period[0])
    v, v_period = metres[1].where(on_top, -metres[2]), period[1].where(on_top, period[2])
    pixel = (directions[:, :, 1:2] - directions[:, :, :1]).norm(dim=-1)
    footprint = distance * pixel * (normal * directions.movedim(-1, 0)).sum(0).abs().clamp_min(0.02).rsqrt()
    index = table[..., layout.TEXTURE]
    colour = _texture(atlas, index, u / u_period, v / v_period, footprint * (u_period * v_period).rsqrt())
    dirt = _texture(atlas, textures.FIRST["cloud"] + index % textures.VARIANTS, u / 7, v / 7, footprint / 7)[0]
    stain, contrast = 1 + table[..., layout.DIRT] * (dirt - 0.5), table[..., layout.CONTRAST]
    mean = atlas[index.long(), -1]
    albedo = [
        (tint * stain * (contrast * c + (1 - contrast) * (mean >> shift & 255) / 255)).clamp_min(0.02) ** 2.2
        for tint, c, shift in zip(table[..., layout.TINT].unbind(-1), colour, (0, 8, 16), strict=True)
    ]
    return distance, normal, torch.stack(albedo), torch.stack([table[..., layout.GLOSS], table[..., layout.GLOW]])


def _sunlit(shadows: Tensor, axes: Tensor, radius: Tensor, points: Tensor, normal: Tensor) -> Tensor:
    """(LIGHTS, ...): how much of each light reaches each point, from four texels of its shadow map."""
    texel = 2 * radius / SHADOW_SIZE
    lifted = (points + 1.2 * texel * normal).unbind()
    x, y, height = (raycast.dot(axes[:, row].unbind(1), lifted) for row in range(3))
    x, y = ((value / texel + SHADOW_SIZE / 2 - 0.5) for value in (x, y))
    maps = torch.arange(len(shadows) * LIGHTS, device=x.device).view(-1, LIGHTS).T[..., None, None] * SHADOW_SIZE**2
    lit = torch.zeros_like(x)
    for column in (x.floor(), x.floor() + 1):
        for row in (y.floor(), y.floor() + 1):
            index = (row.clamp(0, SHADOW_SIZE - 1) * SHADOW_SIZE + column.clamp(0, SHADOW_SIZE - 1)).long()
            clear = height + 0.3 * texel > shadows.flatten()[maps + index]
            lit = lit + clear * (1 - (x - column).abs()) * (1 - (y - row).abs())
    return lit.where((x.minimum(y) > 0) & (x.maximum(y) < SHADOW_SIZE - 1), 0.85)


@raycast.fused
def radiance(
    found: tuple[Tensor, ...], origins: Tensor, directions: Tensor, lighting: Lighting, shadows: Tensor, atlas: Tensor
) -> Tensor:
    """Linear RGB of each ray, from what `surface` found."""
    distance, normal, albedo, (gloss, glow) = found
    # Short axes go first, so that the innermost loop is over rays, which vector instructions suit.
    axes, radius, sun, ambient, horizon, zenith, lamps, weather = (f.movedim(0, -1)[..., None, None] for f in lighting)
    cover, haze, clouds, bounce = weather
    directions = directions.movedim(-1, 0)
    points = origins.movedim(-1, 0) + distance * directions
    lit = _sunlit(shadows, axes, radius, points, normal)
    cosines = (axes[:, 2] * normal).sum(1)
    weights = (cosines[1:] + 0.15).clamp_min(0)
    openness = ((lit[1:] * weights).sum(0) + 0.15) / (weights.sum(0) + 0.15)
    diffuse = (0.25 + 0.75 * openness) * (bounce + (1 - bounce) * (0.5 + 0.5 * normal[2]))

    cosine = (normal * directions).sum(0)
    mirrored = directions - 2 * cosine * normal
    offsets = lamps[:, :3] - points
    squared = offsets.square().sum(1)
    power, towards = lamps[:, 3] / (squared + 1.5), offsets * squared.rsqrt()[:, None]
    lamplight = (power * (towards * normal).sum(1).clamp_min(0)).sum(0) * (0.3 + 0.7 * openness)
    direct = lit[0] * cosines[0].clamp_min(0)
    glint = (power * _highlight((towards * mirrored).sum(1))).sum(0)
    glint = glint + direct * sun[1] * _highlight((axes[0, 2] * mirrored).sum(0))
    sheen = (0.04 + 0.5 * (1 - cosine.abs()) ** 4) * diffuse * (0.6 + 0.4 * (6 * mirrored[2]).tanh())
    colour = albedo * (ambient * diffuse + sun * direct + (lamplight + glow)) + gloss * (0.6 * glint + sheen)
    colour = colour.lerp(0.7 * horizon, 1 - torch.exp(-haze * distance))

    up = directions[2].clamp_min(0)
    u, v = 0.15 * directions[:2] / (up + 0.15)
    cloud = _texture(atlas, clouds, u, v, torch.zeros_like(u))[0]
    sky = horizon.lerp(zenith, up.sqrt()).lerp(horizon[2] * (1.6 - cloud), (5 * (cloud - 0.5 + cover)).clamp(0, 1))
    return sky.where(distance >= raycast.FAR, colour).movedim(0, -1)


def _highlight(cosine: Tensor) -> Tensor:
    return (cosine.clamp_min(0.1) ** 8) ** 4  # lower cosines would give denormal numbers, which are slow
