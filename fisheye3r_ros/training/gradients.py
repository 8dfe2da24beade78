"""The forward and backward pass of a training step, replayed as a CUDA graph where that is possible."""

from collections.abc import Callable

import torch
from torch import Tensor

from fisheye3r_ros.training.batches import Batch

Losses = Callable[[Batch], dict[str, Tensor]]


def accumulate(losses: Losses, batch: Batch) -> dict[str, Tensor]:
    """Add a batch's gradients to those of the parameters, and give its loss terms."""
    terms = losses(batch)
    torch.stack(list(terms.values())).sum().backward()
    return {name: term.detach() for name, term in terms.items()}


class Replayer:
    """`accumulate` on a GPU, where launching the kernels of so small a network takes longer than running them.

    Each shape of batch runs once as written, and is recorded. Gradients must be zeroed in place, never dropped, and
    the current stream must not be the default one.
    """

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._recorded: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Batch, dict[str, Tensor]]] = {}

    def __call__(self, losses: Losses, batch: Batch) -> dict[str, Tensor]:
        if batch.images.shape not in self._recorded:
            inputs, graph = Batch(*(field.clone() for field in batch)), torch.cuda.CUDAGraph()
            terms = accumulate(losses, inputs)
            torch.cuda.synchronize()
            graph.capture_begin(self._pool, capture_error_mode="relaxed")
            self._recorded[batch.images.shape] = graph, inputs, accumulate(losses, inputs)
            graph.capture_end()
            return terms
        graph, inputs, outputs = self._recorded[batch.images.shape]
        for target, field in zip(inputs, batch, strict=True):
            target.copy_(field)
        graph.replay()
        return {name: term.clone() for name, term in outputs.items()}
