"""CUDA graphs: a stack of layers that keeps getting the same shapes is launched as one, without Python in between."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

logger = logging.getLogger(__name__)

# A graph holds on to its inputs and outputs. Calls too large for this keep the GPU busy without one.
MAX_BYTES = 2**29
MAX_GRAPHS = 32
MAX_SIGHTINGS = 256

# Takes a function and its arguments. Gives what runs it again on the same memory, and where its results then lie.
Recorder = Callable[[Callable[..., Any], tuple, dict], tuple[Callable[[], None], Any]]


class _Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], None]
    outputs: Any


class Graphs:
    """Records the calls that a second pass repeats. Whatever they read but their arguments must stay where it is."""

    def __init__(self, recorder: Callable[[], Recorder]) -> None:
        self._make_recorder = recorder
        self._failed = False
        self.clear()

    def __len__(self) -> int:
        return len(self._graphs)

    def clear(self) -> None:
        self._graphs: dict[Hashable, _Graph] = {}
        self._record: Recorder | None = None
        self._earlier: set[Hashable] = set()
        self._now: set[Hashable] = set()
        self._room = MAX_BYTES

    def begin_pass(self) -> None:
        if len(self._earlier) > MAX_SIGHTINGS:
            self._earlier.clear()
        self._earlier, self._now = self._earlier | self._now, set()

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        key = (function, *kwargs, *map(_described, tree_leaves((args, kwargs))))
        if graph := self._graphs.get(key):
            for place, value in zip(graph.inputs, _tensors((args, kwargs)), strict=True):
                place.copy_(value)
            graph.replay()
            return _copied(graph.outputs)  # the next replay of any graph may write over them

        result = function(*args, **kwargs)
        self._now.add(key)
        size = sum(tensor.nbytes for tensor in _tensors((args, kwargs, result)))
        if key in self._earlier and size <= self._room and len(self) < MAX_GRAPHS and not self._failed:
            try:
                self._record = self._record or self._make_recorder()
                inputs = _copied((args, kwargs))
                self._graphs[key] = _Graph(_tensors(inputs), *self._record(function, *inputs))
                self._room -= size
            except RuntimeError as error:
                logger.warning("Going on without CUDA graphs: %s", str(error).partition("\n")[0])
                self._failed = True
                self.clear()
        return result


class CudaRecorder:
    """Its graphs share their scratch memory, so they must run one at a time."""

    def __init__(self, device: torch.device) -> None:
        self._stream, self._pool = _side_stream(device), torch.cuda.graph_pool_handle()

    def __call__(self, function: Callable[..., Any], args: tuple, kwargs: dict) -> tuple[Callable[[], None], Any]:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self._stream.device)
        with torch.cuda.stream(self._stream):
            function(*args, **kwargs)  # libraries set themselves up for each stream, which cannot be recorded
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                outputs = function(*args, **kwargs)
        return graph.replay, outputs


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # only one, since cuBLAS keeps a workspace for each


def _described(leaf: Any) -> Hashable:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype, leaf.tobytes()
    return frozenset(leaf) if isinstance(leaf, set) else leaf


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _copied(tree: Any) -> Any:
    return tree_map_only(Tensor, torch.clone, tree)
