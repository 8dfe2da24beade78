"""Attention in which only the queries of fisheye views read the calibration tokens."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fisheye3r_ros.geometry.lens import Equirectangular, Lens
from fisheye3r_ros.models.kernels import attend, joined

# (scenes, views) bool, or each view's `Kind`. An array gives mask-free attention. A tensor, of bools only, gives the
# paper's masked form, whose shapes do not depend on its values, as torch.compile needs for batches that change.
Fisheye = np.ndarray | Tensor
Runs = tuple[tuple[int, int], ...]  # the length and the kind of each run of like views, or of their tokens
KeysAndValues = Mapping[int, tuple[Tensor, Tensor]]  # of the tokens of each kind that has some


class Kind(IntEnum):
    """Which tokens a view reads."""

    PERSPECTIVE = 0
    FISHEYE = 1
    PANORAMA = 2

    @staticmethod
    def of(fisheye: bool, lens: Lens | None) -> Kind:
        return Kind.PANORAMA if fisheye and isinstance(lens, Equirectangular) else Kind(bool(fisheye))


def _append(x: Tensor, tokens: Tensor) -> Tensor:
    return torch.cat([x, tokens.to(x.dtype).expand(len(x), -1, -1, -1)], dim=1)


def _read_by(kind: int, k: Tensor, v: Tensor, tokens: KeysAndValues) -> tuple[Tensor, Tensor]:
    return (_append(k, tokens[kind][0]), _append(v, tokens[kind][1])) if kind in tokens else (k, v)


@dataclass(frozen=True)
class ByView:
    """Perspective views attend over their plain keys and fisheye views over longer ones, so no mask is needed.

    Runs are slices, which cost no copy and no table of indices on the device.
    """

    runs: Runs

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, tokens: KeysAndValues) -> Tensor:
        lengths, kinds = zip(*self.runs, strict=True)
        parts = zip(kinds, q.split(lengths), k.split(lengths), v.split(lengths), strict=True)
        return joined([attend(q, *_read_by(kind, k, v, tokens)) for kind, q, k, v in parts])


@dataclass(frozen=True)
class ByQuery:
    """The same where sequences are scenes, whose queries are of several kinds."""

    scenes: tuple[Runs, ...]

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, tokens: KeysAndValues) -> Tensor:
        def scene(runs: Runs, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            lengths, kinds = zip(*runs, strict=True)
            parts = list(q.split(lengths, 1))
            for kind in dict.fromkeys(kinds):  # in one call, since each reads all the keys
                own = [index for index, other in enumerate(kinds) if other == kind]
                attended = attend(joined([parts[index] for index in own], 1), *_read_by(kind, k, v, tokens))
                for index, part in zip(own, attended.split([lengths[index] for index in own], 1), strict=True):
                    parts[index] = part
            return joined(parts, 1)

        return joined(list(map(scene, self.scenes, q.split(1), k.split(1), v.split(1))))


@dataclass(frozen=True)
class Masked:
    reads: Tensor  # (sequences, queries or 1) bool

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, tokens: KeysAndValues) -> Tensor:
        token_keys, token_values = tokens[Kind.FISHEYE.value]
        keys, values = _append(k, token_keys), _append(v, token_values)
        is_image = torch.arange(keys.shape[1], device=k.device) < k.shape[1]
        return attend(q, keys, values, self.reads[:, None, :, None] | is_image)


Readers = ByView | ByQuery | Masked


def runs_of(kinds: np.ndarray, each: int = 1) -> Runs:
    return tuple((each * len(list(run)), int(kind)) for kind, run in groupby(kinds.tolist()))


def frame_readers(fisheye: Fisheye | None) -> Readers | None:
    """Who reads the tokens in layers whose sequences are single views. None stands for nobody."""
    if isinstance(fisheye, Tensor):
        return Masked(fisheye.reshape(-1, 1))
    if fisheye is None or not fisheye.any():
        return None
    return ByView(runs_of(fisheye.ravel()))


def global_readers(fisheye: Fisheye | None, per_view: int, shared: int = 0) -> Readers | None:
    """The same for layers whose sequences are scenes: `per_view` tokens of each view, then `shared` ones of none."""
    if isinstance(fisheye, Tensor):
        return Masked(F.pad(fisheye[:, :, None].expand(-1, -1, per_view).flatten(1), (0, shared)))
    if fisheye is None or not fisheye.any():
        return None
    return ByQuery(tuple(runs_of(scene, per_view) + ((shared, 0),) * bool(shared) for scene in fisheye))
