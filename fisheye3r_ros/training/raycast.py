"""Which primitive each ray meets first.

Rays come in tiles of neighbours. Each tile keeps the few primitives that it can touch, so a ray is tested against
dozens and not against the whole scene. All of it is elementwise work and reductions, which `torch.compile` fuses.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from fisheye3r_ros.training.scenes.layout import CENTRE, HALF, HOLES, SHADOW, SHAPE, TO_UNIT

TILE = 14
CANDIDATES = 32  # of a tile, on a GPU
CPU_PAIRS = 256  # of a tile and a candidate, tested at a time
FAR = 1e4
Vector = tuple[Tensor, ...]  # x, y and z apart, so that no intermediate result has a trailing axis of three


Bundle = tuple[Tensor, Tensor]  # the mean of each tile's vectors, and how far from it they reach
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
COMPILING = ContextVar("compiling", default=False)
# Left to itself the compiler would not use vector instructions in a loop that gathers.
_OPTIONS = {"max_fusion_size": 256, "cpp.enable_tiling_heuristics": False}


@contextmanager
def compiled_on_cpu() -> Iterator[None]:
    """Render several times faster, for training. It needs a C++ compiler, which runs for each number of scenes."""
    token = COMPILING.set(True)
    try:
        yield
    finally:
        COMPILING.reset(token)


def fused(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function for tensors on a GPU. On a CPU it runs as written, unless within `compiled_on_cpu`."""
    compiled = cache(lambda: torch.compile(function, dynamic=False, fullgraph=True, options={**_OPTIONS}))

    @wraps(function)
    def dispatch(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        on_gpu = any(isinstance(argument, Tensor) and argument.is_cuda for argument in args)
        return (compiled() if on_gpu or COMPILING.get() else function)(*args, **kwargs)

    return dispatch


def _zigzag(x: Tensor) -> Tensor:
    return 4 * (x - x.floor() - 0.5).abs() - 1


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


def _slabs(origin: Vector, direction: Vector, extents: Sequence[Tensor | float]) -> tuple[Tensor, Tensor]:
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
    lace = 1.6 * _zigzag(2.1 * x + 0.4 * _zigzag(2.7 * y)) * _zigzag(2.4 * z + 0.4 * _zigzag(1.8 * x + 1.4 * y))
    solid = primitives[..., HOLES] * (lace + 1.1 - room) < 0.62
    return torch.where((enter < leave) & (enter > 1e-3) & solid, enter, FAR)


@fused
def _bundle(vectors: Tensor) -> Bundle:
    mean = vectors.mean(2, keepdim=True)
    return mean, (vectors - mean).square().sum(-1).amax(-1, keepdim=True).sqrt()


@fused
def touches(columns: Tensor, origins: Bundle, directions: Bundle, least_shadow: Tensor) -> Tensor:
    """(scenes, tiles, primitives): whether a tile may see a primitive, by its mean ray against a swollen box."""
    (origin, width), (direction, spread) = origins, directions
    table = columns.mT[:, None]
    half = table[..., HALF].unbind(-1)
    start, heading = into_unit_cube(table, origin, direction)
    farthest = tuple((s.abs() + 1) * h for s, h in zip(start, half, strict=True))
    margin = width + spread * dot(farthest, farthest).sqrt()
    enter, leave = _slabs(start, heading, tuple(1 + margin / h for h in half))
    return (enter < leave) & (leave > 0) & (table[..., SHADOW] >= least_shadow)


@fused
def nearest(candidates: Tensor, origins: Tensor, directions: Tensor) -> Tensor:
    """(scenes, tiles, rays) indices into the last axis of (scenes, tiles, columns, candidates)."""
    return distance_to(candidates.mT[:, :, None], origins[:, :, :, None], directions[:, :, :, None]).argmin(-1)


def rows_of(primitives: Tensor, indices: Tensor) -> Tensor:
    """The primitives that (scenes, tiles, n) indices name."""
    return primitives[torch.arange(len(indices), device=indices.device)[:, None, None], indices]


@fused
def _by_column(primitives: Tensor, indices: Tensor) -> Tensor:
    """Neighbouring GPU threads test neighbouring candidates, so those must be neighbours in memory."""
    return rows_of(primitives, indices).mT.contiguous()


@fused
def _distance_of_pairs(primitives: Tensor, origins: Tensor, directions: Tensor, pairs: Tensor) -> Tensor:
    scene, tile, index = pairs
    return distance_to(primitives[scene, index, None], origins[scene, tile], directions[scene, tile])


def _nearest_of_all(primitives: Tensor, origins: Tensor, directions: Tensor, touched: Tensor) -> Tensor:
    """Each tile is tested against all that it touches, and pays for no more."""
    scenes, tiles, rays, _ = origins.shape
    # Positive floats sort as their bits do, so one minimum finds the distance and, in the low bits, whose it is.
    best = torch.full((scenes * tiles, rays), 0x7F800000 << 32)  # infinity
    found = touched.nonzero().T
    for start in range(0, found.shape[1], CPU_PAIRS):
        pairs = found[:, torch.arange(start, start + CPU_PAIRS).clamp_max(found.shape[1] - 1)].contiguous()
        bits = _distance_of_pairs(primitives, origins, directions, pairs).view(torch.int32)
        keys = bits.long().bitwise_left_shift_(32).add_(pairs[2, :, None])
        best.scatter_reduce_(0, (pairs[0] * tiles + pairs[1])[:, None].expand_as(keys), keys, "amin")
    return (best & 0xFFFFFFFF).view(scenes, tiles, rays)


def _nearest_of_few(primitives: Tensor, origins: Tensor, directions: Tensor, touched: Tensor) -> Tensor:
    """A GPU wants one shape, and drops the least conspicuous of a crowded tile."""
    counts, total = touched.cumsum(-1, dtype=torch.int16), primitives.shape[1]
    ranks = torch.arange(1, CANDIDATES + 1, device=counts.device, dtype=counts.dtype).expand(*counts.shape[:2], -1)
    indices = torch.searchsorted(counts, ranks.contiguous())
    indices = indices.where(indices < total, indices[..., :1] % total)  # spare places repeat the first candidate
    return indices.gather(-1, nearest(_by_column(primitives, indices), origins, directions))


def first_hits(primitives: Tensor, origins: Tensor, directions: Tensor, shadows_only: bool = False) -> Tensor:
    """For (scenes, tiles, rays, 3) rays, the index of the primitive that each meets first, if it meets any."""
    least_shadow = primitives.new_full((), float(shadows_only))
    touched = touches(primitives.mT.contiguous(), _bundle(origins), _bundle(directions), least_shadow)
    return (_nearest_of_few if primitives.is_cuda else _nearest_of_all)(primitives, origins, directions, touched)
