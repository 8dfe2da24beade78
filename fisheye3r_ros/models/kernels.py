"""The two operations that take nearly all of a pass, each in the form that is fastest on the device."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# On x86, torch leaves float32 products to MKL, which runs at half speed on AMD's processors. oneDNN does not.
_X86 = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
_ONEDNN_TYPES = (torch.float32,) * _X86 + (torch.bfloat16,) * (_X86 and torch.cpu._is_avx512_bf16_supported())
_QUERIES_AT_ONCE = 512  # so that their scores stay in a CPU's cache


def linear(layer: nn.Linear, x: Tensor, gelu: bool = False) -> Tensor:
    """What the layer gives. In inference on a CPU, the bias and the GELU are part of the product."""
    if x.is_cpu and not torch.is_grad_enabled() and not torch.compiler.is_dynamo_compiling():
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        if dtype in _ONEDNN_TYPES:
            operands = x.to(dtype), layer.weight.to(dtype), layer.bias.to(dtype)
            return torch.ops.mkldnn._linear_pointwise(*operands, "gelu" if gelu else "none", [], "none")
    return F.gelu(layer(x)) if gelu else layer(x)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """Attention over tensors of shape (sequences, tokens, heads, channels)."""
    if mask is None and q.is_cpu and (q.dtype == torch.bfloat16 or torch.is_autocast_enabled("cpu")):
        # The fused kernel makes poor use of a CPU's bfloat16 units, and plain products take half its time.
        q = q * q.shape[-1] ** -0.5
        if q.shape[1] <= _QUERIES_AT_ONCE and len(q) < q.shape[2]:
            sequences = zip(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), strict=True)
            return torch.stack([_by_products(*heads).transpose(0, 1) for heads in sequences])
        return torch.stack([_by_products(*head) for head in zip(q.unbind(2), k.unbind(2), v.unbind(2), strict=True)], 2)
    return F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), mask).transpose(1, 2)


def _by_products(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    parts = max(1, round(q.shape[1] / _QUERIES_AT_ONCE))  # even ones, since each pays for repacking the keys
    return joined([(rows @ k.mT).softmax(-1) @ v for rows in q.chunk(parts, 1)], 1)


def keep_scratch_memory() -> None:
    """glibc hands freed memory back, only to fault it in at the next layer, until it has freed a block this large.

    Faults were a sixth of a pass of `compact`.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


def joined(parts: list[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat` without its copy of a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
