"""Levenberg-Marquardt for problems with a few shared unknowns and many independent scalar ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from scipy import sparse

State = TypeVar("State")

SCHUR_BLOCK = 2048  # scalars eliminated together; neighbours touch few shared unknowns, so a block is small and dense
CONVERGED = 1e-3  # share of the cost below which a step is not worth another


@dataclass(frozen=True)
class NormalEquations:
    """[[shared, coupling.T], [coupling, diag(scalars)]] @ step = -[shared_gradient, scalar_gradient]."""

    shared: np.ndarray
    shared_gradient: np.ndarray
    coupling: sparse.csr_matrix
    scalars: np.ndarray
    scalar_gradient: np.ndarray

    def solve(self, damping: float) -> tuple[np.ndarray, np.ndarray]:
        """The damped step in the shared unknowns and in the scalars, by the Schur complement."""
        inverse = 1 / (self.scalars * (1 + damping))
        reduced = self.shared + np.diag(damping * np.diag(self.shared) + 1e-9)
        for start in range(0, len(inverse), SCHUR_BLOCK):
            rows = slice(start, start + SCHUR_BLOCK)
            block = self.coupling[rows]
            touched = np.flatnonzero(np.bincount(block.indices))
            dense = block[:, touched].toarray() * np.sqrt(inverse[rows, None])
            reduced[np.ix_(touched, touched)] -= dense.T @ dense
        step = np.linalg.solve(reduced, self.coupling.T @ (inverse * self.scalar_gradient) - self.shared_gradient)
        return step, -inverse * (self.scalar_gradient + self.coupling @ step)


class Equations(Protocol):
    def solve(self, damping: float) -> tuple[np.ndarray, np.ndarray]: ...


class Problem(Protocol[State]):
    def cost(self, state: State) -> float: ...

    def linearise(self, state: State) -> Equations: ...

    def moved(self, state: State, shared: np.ndarray, scalars: np.ndarray) -> State: ...


def cauchy(squared: np.ndarray, tolerance: float) -> tuple[float, np.ndarray]:
    """The robust cost of squared errors, and the weights that make least squares descend it."""
    relative = squared / tolerance**2
    return tolerance**2 * float(np.log1p(relative).sum()), 1 / (1 + relative)


def minimise(problem: Problem[State], state: State, iterations: int) -> State:
    cost, damping = problem.cost(state), 1e-5
    for _ in range(iterations):
        equations = problem.linearise(state)
        while True:
            trial = problem.moved(state, *equations.solve(damping))
            gain = cost - problem.cost(trial)
            if gain > 0:
                break
            damping = max(damping * 30, 1e-4)
            if damping > 10:
                return state
        state, cost, damping = trial, cost - gain, damping / 10
        if gain < CONVERGED * cost:
            break
    return state
