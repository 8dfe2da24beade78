"""The one transformer block of every encoder, trunk and head, with Fisheye3R's calibration tokens."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from math import gcd

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fisheye3r_ros.models.kernels import attend, linear
from fisheye3r_ros.models.readers import KeysAndValues, Kind, Readers
from fisheye3r_ros.models.rope import Rope


@dataclass(frozen=True)
class BlockSpec:
    width: int
    head_width: int = 64
    hidden: int = 0  # of the MLP; 0 stands for four times the width
    swiglu: bool = False
    layer_scale: bool = True
    qk_norm: bool = False
    eps: float = 1e-6

    def narrowed(self, factor: int) -> BlockSpec:
        width = self.width // factor
        return replace(self, width=width, head_width=gcd(width, self.head_width), hidden=self.hidden // factor)


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int, swiglu: bool) -> None:
        super().__init__()
        self.swiglu = swiglu
        self.fc1 = nn.Linear(width, 2 * hidden if swiglu else hidden)
        self.fc2 = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        x = linear(self.fc1, x, gelu=not self.swiglu)
        if self.swiglu:
            gate, value = x.chunk(2, dim=-1)
            x = F.silu(gate) * value
        return linear(self.fc2, x)


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.full((width,), 0.1))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma


class Attention(nn.Module):
    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.head_width = spec.head_width
        self.qkv = nn.Linear(spec.width, 3 * spec.width)
        self.q_norm = nn.LayerNorm(spec.head_width, eps=1e-5) if spec.qk_norm else nn.Identity()
        self.k_norm = nn.LayerNorm(spec.head_width, eps=1e-5) if spec.qk_norm else nn.Identity()
        self.proj = nn.Linear(spec.width, spec.width)

    def project(self, x: Tensor, rope: Rope | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each (..., heads, channels). No rope is the same as position zero."""
        q, k, v = linear(self.qkv, x).unflatten(-1, (3, -1, self.head_width)).unbind(-3)
        q, k = self.q_norm(q), self.k_norm(k)
        if rope is not None:
            q, k = rope(q), rope(k)
        return q.to(v.dtype), k.to(v.dtype), v


class Block(nn.Module):
    """A pre-norm block. Its calibration tokens have no outputs, so they amount to a few more keys and values."""

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.spec = spec
        self.norm1 = nn.LayerNorm(spec.width, eps=spec.eps)
        self.attn = Attention(spec)
        self.ls1 = LayerScale(spec.width) if spec.layer_scale else nn.Identity()
        self.norm2 = nn.LayerNorm(spec.width, eps=spec.eps)
        self.mlp = Mlp(spec.width, spec.hidden or 4 * spec.width, spec.swiglu)
        self.ls2 = LayerScale(spec.width) if spec.layer_scale else nn.Identity()
        # In plain dictionaries: tokens are neither among the backbone's parameters nor in its checkpoint.
        self.tokens: dict[int, Tensor] = {}
        self.projected: KeysAndValues = {}

    def set_tokens(self, tokens: Mapping[Kind, Tensor]) -> None:
        """Take (K, width) for each kind. Those that require a gradient are projected on every pass, others here."""
        self.tokens = {int(kind): x for kind, x in tokens.items()}
        with torch.no_grad():
            self.projected = {} if any(x.requires_grad for x in tokens.values()) else self._project_tokens()

    def _project_tokens(self) -> KeysAndValues:
        return {kind: self.attn.project(self.norm1(x))[1:] for kind, x in self.tokens.items()}

    def forward(self, x: Tensor, readers: Readers | None = None, rope: Rope | None = None) -> Tensor:
        """x is (sequences, tokens, width)."""
        q, k, v = self.before_attention(x, rope)
        if readers is None or not self.tokens:
            attended = attend(q, k, v)
        else:
            attended = readers(q, k, v, self.projected or self._project_tokens())
        del q, k, v  # before the MLP, where memory peaks
        return self.after_attention(x, attended.flatten(2))

    def before_attention(self, x: Tensor, rope: Rope | None) -> tuple[Tensor, Tensor, Tensor]:
        return self.attn.project(self.norm1(x), rope)

    def after_attention(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.ls1(linear(self.attn.proj, attended))
        return x + self.ls2(self.mlp(self.norm2(x)))


class Blocks(nn.ModuleList):
    def __init__(self, spec: BlockSpec, depth: int) -> None:
        super().__init__(Block(spec) for _ in range(depth))

    def forward(
        self,
        x: Tensor,
        rope: Rope | None = None,
        readers: Readers | None = None,
        start: int = 0,
        stop: int | None = None,
    ) -> Tensor:
        for block in islice(self, start, stop):
            x = block(x, readers, rope)
        return x
