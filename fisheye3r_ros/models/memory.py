"""What a stream's last images were encoded to, so that none is encoded twice."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from fisheye3r_ros.models.encoder import PATCH, Finished, Stem
from fisheye3r_ros.models.preprocess import Placement

MAX_GLANCES = 32
Key = tuple[tuple[tuple[int, ...], bytes], Placement]


@dataclass
class _Encoded:
    stem: Tensor
    finished: Finished = field(default_factory=dict)


def identity(image: np.ndarray) -> tuple[tuple[int, ...], bytes]:
    """By content, since callers copy images and reuse their buffers."""
    return image.shape, hashlib.sha256(np.ascontiguousarray(image).data).digest()


class Memory:
    """Holds the views of the last pass, and those only glanced at, for a type or a signature, just before or since."""

    def __init__(self, encode: Callable[[Sequence[np.ndarray], Sequence[Placement]], Stem]) -> None:
        self._encode = encode
        self._passed: dict[Key, _Encoded] = {}
        self._glanced: dict[Key, _Encoded] = {}  # since the last pass, oldest first

    def __len__(self) -> int:
        return len(self._passed | self._glanced)

    def clear(self) -> None:
        self._passed, self._glanced = {}, {}

    def stem(self, images: Sequence[np.ndarray], placements: Sequence[Placement], glance: bool) -> Stem:
        keys = list(zip(map(identity, images), placements, strict=True))
        known = {key: entry for key in keys if (entry := self._glanced.get(key) or self._passed.get(key))}
        if not glance:  # before encoding, to make room
            self._passed, self._glanced = self._glanced, {}
        if new := {key: image for key, image in zip(keys, images, strict=True) if key not in known}:
            stems = self._encode(list(new.values()), [placement for _, placement in new]).tokens[0]
            known |= {key: _Encoded(stem) for key, stem in zip(new, stems, strict=True)}
        tokens = torch.stack([known[key].stem for key in keys])
        for key, row in zip(keys, tokens, strict=True):
            known[key].stem = row  # which frees the batch that it came from

        if glance:
            earlier = [item for item in self._glanced.items() if item[0] not in known]
            self._glanced = dict([*earlier, *known.items()][-MAX_GLANCES:])
        else:
            self._passed |= known
        height, width = placements[0].canvas
        return Stem(tokens[None], (height // PATCH, width // PATCH), [known[key].finished for key in keys])
