"""Which primitive each ray meets first.

Rays come in tiles of neighbours. Each tile keeps the few primitives that it can touch, so a ray is tested against
dozens and not against the whole scene. All of it is elementwise work and reductions, which `torch.compile` fuses.
"""

import torch
from torch import Tensor

from fisheye3r_ros.training.scenes.layout import CENTRE, HALF, HOLES, SHADOW, SHAPE, TO_UNIT

TILE = 14
CANDIDATES = 48
FAR = 1e4
Vector = tuple[Tensor, ...]  # x, y and z apart, so that no intermediate result has a trailing axis of three


def dot(a: Vector, b: Vector) -> Tensor:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def to_tiles(image: Tensor) -> Tensor:
    """(scenes, views, H, W, C) to (scenes, tiles, TILE * TILE, C)."""
    tiles = image.unflatten(3, (-1, TILE)).unflatten(2, (-1, TILE)).transpose(3, 4)
    return tiles.reshape(len(image), -1, TILE * TILE, image.shape[-1])


def from_tiles(tiles: Tensor, height: int, width: int) -> Tensor:
    image = tiles.reshape(len(tiles), -1, height // TILE, width // TILE, TILE, TILE, tiles.shape[-1])
    return image.transpose(3, 4).reshape(len(tiles), -1, height, width, tiles.shape[-1])


def into_unit_cube(primitives: Tensor, origins: Tensor, directions: Tensor) -> tuple[Vector, Vector]:
    matrix = primitives[..., TO_UNIT].unbind(-1)
    offset = tuple(o - c for o, c in zip(origins.unbind(-1), primitives[..., CENTRE].unbind(-1), strict=True))
    rows = matrix[:3], matrix[3:6], matrix[6:]
    return tuple(dot(row, offset) for row in rows), tuple(dot(row, directions.unbind(-1)) for row in rows)


def _slabs(origin: Vector, direction: Vector, extents: Vector | tuple[float, ...]) -> tuple[Tensor, Tensor]:
    enters, leaves = [], []
    for o, d, extent in zip(origin, direction, extents, strict=True):
        inverse = 1 / torch.where(d.abs() < 1e-12, 1e-12, d)
        middle, reach = -o * inverse, extent * inverse.abs()
        enters.append(middle - reach)
        leaves.append(middle + reach)
    return enters[0].maximum(enters[1]).maximum(enters[2]), leaves[0].minimum(leaves[1]).minimum(leaves[2])


def distance_to(primitives: Tensor, origins: Tensor, directions: Tensor) -> Tensor:
    """The distance along each ray to its primitive, or FAR. The arguments broadcast."""
    origin, direction = into_unit_cube(primitives, origins, directions)
    enter, leave = _slabs(origin, direction, (1.0, 1.0, 1.0))
    # The quadric is solved about the ray's closest approach, which keeps thin, distant things exact in float32.
    shape = primitives[..., SHAPE].unbind(-1)
    weighted = tuple(w * d for w, d in zip(shape, direction, strict=True))
    inverse = 1 / dot(weighted, direction)
    middle = -dot(weighted, origin) * inverse
    closest = tuple(o + middle * d for o, d in zip(origin, direction, strict=True))
    room = 1 - dot(shape, tuple(c * c for c in closest))
    reach = (room * inverse).clamp_min(0).sqrt()
    enter, leave = enter.maximum(middle - reach), leave.minimum(middle + reach)
    # Foliage has gaps, more of them towards its outline.
    x, y, z = (o + enter * d for o, d in zip(origin, direction, strict=True))
    lace = torch.sin(13 * x + 2 * torch.sin(17 * y)) * torch.sin(15 * z + 2 * torch.sin(11 * x + 9 * y))
    solid = primitives[..., HOLES] * (lace + 1.1 - room) < 0.62
    return torch.where((enter < leave) & (enter > 1e-3) & solid, enter, FAR)


def touches(primitives: Tensor, origins: Tensor, directions: Tensor, least_shadow: Tensor) -> Tensor:
    """(scenes, tiles, primitives): whether a tile may see a primitive, by its mean ray against a swollen box."""
    origin, direction = origins.mean(2, keepdim=True), directions.mean(2, keepdim=True)
    width = (origins - origin).norm(dim=-1).amax(-1, keepdim=True)
    spread = (directions - direction).norm(dim=-1).amax(-1, keepdim=True)
    table = primitives[:, None]
    half = table[..., HALF].unbind(-1)
    start, heading = into_unit_cube(table, origin, direction)
    farthest = tuple((s.abs() + 1) * h for s, h in zip(start, half, strict=True))
    margin = width + spread * dot(farthest, farthest).sqrt()
    enter, leave = _slabs(start, heading, tuple(1 + margin / h for h in half))
    return (enter < leave) & (leave > 0) & (table[..., SHADOW] >= least_shadow)


def nearest(candidates: Tensor, origins: Tensor, directions: Tensor) -> Tensor:
    """(scenes, tiles, rays) indices into (scenes, tiles, candidates, columns)."""
    return distance_to(candidates[:, :, None], origins[:, :, :, None], directions[:, :, :, None]).argmin(-1)


def first_hits(primitives: Tensor, origins: Tensor, directions: Tensor, shadows_only: bool = False) -> Tensor:
    """For (scenes, tiles, rays, 3) rays, the index of the primitive that each meets first, if it meets any."""
    least_shadow = primitives.new_full((), float(shadows_only))
    counts = touches(primitives, origins, directions, least_shadow).cumsum(-1, dtype=torch.int16)
    # A GPU wants one shape, and drops the least conspicuous of a crowded tile; a CPU takes as many as there are.
    kept = CANDIDATES if primitives.is_cuda else max(1, int(counts.max()))
    ranks = torch.arange(1, kept + 1, device=counts.device, dtype=counts.dtype).expand(*counts.shape[:2], -1)
    indices = torch.searchsorted(counts, ranks.contiguous())
    indices = indices.where(indices < primitives.shape[1], 0)  # spare places hold the first primitive, the ground
    scenes = torch.arange(len(primitives), device=counts.device)[:, None, None]
    return indices.gather(-1, nearest(primitives[..., : HOLES + 1][scenes, indices], origins, directions))
