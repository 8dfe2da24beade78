"""Reading published checkpoints, unchanged, straight into a network's device and precision."""

from __future__ import annotations

import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.models.hub import Source
from fisheye3r_ros.models.precision import Network, storage_dtype

Renames = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]

# Pages of a mapped file count as our memory until it is closed, so it is opened afresh for each of this many parts.
_PARTS = 32


class Checkpoint:
    """A safetensors or .pt file, seen under our names for its tensors.

    `renames` are regular expressions and their replacements, applied in order. An empty result drops the tensor,
    equal results are aliases of one tensor, and results that end in #0, #1, ... are the equal parts of one.
    """

    def __init__(self, source: Source, renames: Renames = ()) -> None:
        self.source = source
        self._names: dict[str, str] = {}  # from ours to the file's
        self._shapes: dict[str, tuple[int, ...]] = {}
        with self._open() as (shapes, _):
            for theirs, shape in shapes.items():
                name = theirs
                for pattern, replacement in renames:
                    name = re.sub(pattern, replacement, name)
                if name:
                    self._names[name], self._shapes[name] = theirs, shape

    def __contains__(self, name: str) -> bool:
        return name in self._shapes

    def width(self, name: str) -> int:
        """The last dimension of a tensor."""
        if not self._shapes.get(name):
            raise self._mismatch(missing=[name])
        return self._shapes[name][-1]

    def narrowing(self, name: str, published_width: int) -> int:
        """By what factor the network is narrower than the published one. Narrow ones make quick tests possible."""
        return min(max(1, published_width // self.width(name)), 16)

    def build(self, make: Callable[[], Network], device: torch.device | str, dtype: torch.dtype) -> Network:
        """Construct a network without memory, then give it these weights, frozen, a part of the file at a time."""
        with torch.device("meta"):
            network = make()
        self._verify({name: tuple(tensor.shape) for name, tensor in network.state_dict().items()})
        state = {
            name: torch.empty(
                tensor.shape, dtype=storage_dtype(network.get_submodule(name.rpartition(".")[0]), dtype), device=device
            )
            for name, tensor in network.state_dict().items()
        }
        budget = sum(tensor.numel() for tensor in state.values()) / _PARTS
        pending = list(self._names)
        while pending:
            with self._open() as (_, read):
                done = 0
                while pending and done < budget:
                    name = pending.pop()
                    whole, _, part = name.partition("#")
                    shape = self._shapes[name]
                    target = state[whole].view(-1, *shape)[int(part or 0)]
                    done += target.copy_(read(self._names[name])).numel()
        network.load_state_dict(state, assign=True)
        return network.requires_grad_(False).eval()

    def _verify(self, wanted: dict[str, tuple[int, ...]]) -> None:
        found: dict[str, tuple[int, ...]] = {}
        for name, shape in self._shapes.items():
            whole = name.partition("#")[0]
            found[whole] = (found[whole][0] + shape[0], *shape[1:]) if whole in found else shape

        def squeezed(shape: tuple[int, ...]) -> list[int]:  # a 1x1 convolution is a linear layer
            return [side for side in shape if side != 1]

        problems = {
            "missing": [name for name in wanted if name not in found],
            "unexpected": [self._names.get(name, name) for name in found if name not in wanted],
            "misshapen": [
                f"{self._names.get(name, name)} {list(shape)}"
                for name, shape in found.items()
                if squeezed(shape) != squeezed(wanted.get(name, shape))
            ],
        }
        if any(problems.values()):
            raise self._mismatch(**problems)

    def _mismatch(self, **problems: list[str]) -> Fisheye3RError:
        lists = (
            f"{kind} tensors {', '.join(names[:5])}" + (f" and {len(names) - 5} more" if len(names) > 5 else "")
            for kind, names in problems.items()
            if names
        )
        return Fisheye3RError(f"{self.source.path} is not a checkpoint of this backbone: {'; '.join(lists)}")

    @contextmanager
    def _open(self) -> Iterator[tuple[dict[str, tuple[int, ...]], Callable[[str], Tensor]]]:
        """The shape of every tensor, and a function that reads one."""
        path = self.source.path
        try:
            with path.open("rb") as file:
                is_zip = file.read(4) == b"PK\x03\x04"
            if is_zip:
                state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
                state = state.get("model", state)  # as training scripts save it
                yield {name: tuple(tensor.shape) for name, tensor in state.items()}, state.__getitem__
                state.clear()
            else:
                with safe_open(path, "pt") as opened:
                    names = opened.keys()
                    yield {name: tuple(opened.get_slice(name).get_shape()) for name in names}, opened.get_tensor
        except (OSError, SafetensorError, pickle.UnpicklingError, RuntimeError, AttributeError) as error:
            cause = str(error).partition("\n")[0][:120]
            raise Fisheye3RError(
                f"cannot read {path} ({cause}): it must be a whole safetensors file, or a .pt file of plain tensors"
            ) from error
