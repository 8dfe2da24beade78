"""Attention in which only the queries of fisheye views read the calibration tokens."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fisheye3r_ros.geometry.lens import Equirectangular, Lens

# (scenes, views) bool, or each view's `Kind`. An array gives mask-free attention. A tensor, of bools only, gives the
# paper's masked form, whose shapes do not depend on its values, as torch.compile needs for batches that change.
Fisheye = np.ndarray | Tensor
Selection = slice | Tensor
ALL = slice(None)
KeysAndValues = Mapping[int, tuple[Tensor, Tensor]]  # of the tokens of each kind that has some


class Kind(IntEnum):
    """Which tokens a view reads."""

    PERSPECTIVE = 0
    FISHEYE = 1
    PANORAMA = 2

    @staticmethod
    def of(fisheye: bool, lens: Lens | None) -> Kind:
        return Kind.PANORAMA if fisheye and isinstance(lens, Equirectangular) else Kind(bool(fisheye))


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """Attention over tensors of shape (sequences, tokens, heads, channels)."""
    if mask is None and q.is_cpu and (q.dtype == torch.bfloat16 or torch.is_autocast_enabled("cpu")):
        # The fused kernel makes poor use of a CPU's bfloat16 units, and plain products take half its time.
        heads = zip((q * q.shape[-1] ** -0.5).unbind(2), k.unbind(2), v.unbind(2), strict=True)
        return torch.stack(
            [torch.cat([(rows @ k.mT).softmax(-1) @ v for rows in q.split(512, 1)], 1) for q, k, v in heads], 2
        )
    return F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), mask).transpose(1, 2)


def _append(x: Tensor, tokens: Tensor) -> Tensor:
    return torch.cat([x, tokens.to(x.dtype).expand(len(x), -1, -1, -1)], dim=1)


@dataclass(frozen=True)
class Split:
    """Perspective queries attend over the plain keys and fisheye queries over the longer ones, so no mask is needed."""

    parts: tuple[tuple[Selection, Selection, int], ...]  # sequences, queries within them, the kind of those

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, tokens: KeysAndValues) -> Tensor:
        def part(rows: Selection, queries: Selection, kind: int) -> Tensor:
            keys, values = k[rows], v[rows]
            if kind in tokens:
                keys, values = _append(keys, tokens[kind][0]), _append(values, tokens[kind][1])
            return attend(q[rows, queries], keys, values)

        if len(self.parts) == 1:
            return part(*self.parts[0])
        out = torch.empty_like(v)
        for rows, queries, kind in self.parts:
            out[rows, queries] = part(rows, queries, kind)
        return out


@dataclass(frozen=True)
class Masked:
    reads: Tensor  # (sequences, queries or 1) bool

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, tokens: KeysAndValues) -> Tensor:
        token_keys, token_values = tokens[Kind.FISHEYE.value]
        keys, values = _append(k, token_keys), _append(v, token_values)
        is_image = torch.arange(keys.shape[1], device=k.device) < k.shape[1]
        return attend(q, keys, values, self.reads[:, None, :, None] | is_image)


Readers = Split | Masked


def partition(kinds: np.ndarray, device: torch.device) -> list[tuple[Selection, int]]:
    """Where a row of flags or kinds has each of its values."""
    if (kinds == kinds[0]).all():
        return [(ALL, int(kinds[0]))]
    indices = {int(value): torch.from_numpy(np.flatnonzero(kinds == value)) for value in np.unique(kinds)}
    return [(index.to(device, non_blocking=True), value) for value, index in indices.items()]


def frame_readers(fisheye: Fisheye | None, device: torch.device) -> Readers | None:
    """Who reads the tokens in layers whose sequences are single views. None stands for nobody."""
    if isinstance(fisheye, Tensor):
        return Masked(fisheye.reshape(-1, 1))
    if fisheye is None or not fisheye.any():
        return None
    return Split(tuple((rows, ALL, reads) for rows, reads in partition(fisheye.ravel(), device)))


def global_readers(fisheye: Fisheye | None, device: torch.device, per_view: int, shared: int = 0) -> Readers | None:
    """The same for layers whose sequences are scenes: `per_view` tokens of each view, then `shared` ones of none."""
    if isinstance(fisheye, Tensor):
        return Masked(F.pad(fisheye[:, :, None].expand(-1, -1, per_view).flatten(1), (0, shared)))
    if fisheye is None or not fisheye.any():
        return None
    scenes = np.pad(fisheye.repeat(per_view, axis=1), ((0, 0), (0, shared)))
    return Split(
        tuple(
            (slice(row, row + 1), queries, reads)
            for row, scene in enumerate(scenes)
            for queries, reads in partition(scene, device)
        )
    )
