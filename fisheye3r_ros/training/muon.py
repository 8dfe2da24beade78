"""Muon (Jordan et al., 2024): momentum, orthogonalised. Unlike torch's, it treats matrices of one shape at once."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from fisheye3r_ros.models.precision import choose_precision


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of (n, rows, columns) matrices towards 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.to(choose_precision("auto", x.device))
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            momentum = (
                self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradients)).lerp_(gradients, 0.05)
            )
            rows, columns = matrices[0].shape
            updates = orthogonalise(gradients.lerp(momentum, 0.95)).contiguous()
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(matrices, updates.unbind(), alpha=-group["lr"] * max(1, rows / columns) ** 0.5)
