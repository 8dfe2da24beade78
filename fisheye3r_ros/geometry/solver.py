"""Levenberg-Marquardt for problems with a few shared unknowns and many independent scalar ones."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

State = TypeVar("State")

SCHUR_BLOCK = 512  # scalars eliminated together; neighbours touch few shared unknowns, so a block is small and dense
GROUPS = 512  # of terms that are summed at a time, which bounds memory
CONVERGED = 1e-3  # share of the cost below which a step is not worth another


Block = tuple[slice, np.ndarray, np.ndarray]  # some scalars, the shared unknowns that they touch, and their coupling


class Sparsity:
    """Which unknowns each term touches. That is the same in every iteration, so sums are scattered by one index.

    Terms come in groups. A group has a row of `columns` among `size` shared unknowns, where -1 is none, and a term has
    one of `count` scalars.
    """

    def __init__(self, columns: np.ndarray, size: int, groups: np.ndarray, scalars: np.ndarray, count: int) -> None:
        self._columns, self._width = columns + 1, size + 1  # column 0 takes what is not wanted
        blocks, rows = np.divmod(scalars, SCHUR_BLOCK)
        cells = self._columns.T.take(groups, -1)
        cells += blocks * self._width
        touched = np.zeros((-(-count // SCHUR_BLOCK), self._width), bool)
        touched.ravel()[cells], touched[:, 0] = True, True
        self._touched, self._count = [np.flatnonzero(row[1:]) for row in touched], count
        self._places = ((touched.cumsum() - 1) * SCHUR_BLOCK).take(cells)
        self._places += rows
        self._ends = touched.sum(1).cumsum().tolist()

    def summed(self, chains: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the gradient of all shared unknowns.

        Each group's `sums` are those of a few unknowns of its own, with the gradient as the last column, and its
        (columns, own) chain says how these move with the shared ones.
        """
        matrix, gradient = np.zeros(self._width**2), np.zeros(self._width)
        for first in range(0, len(chains), GROUPS):
            chain, own, columns = (values[first : first + GROUPS] for values in (chains, sums, self._columns))
            half, cells = chain @ own, columns[:, :, None] * self._width + columns[:, None]
            matrix += _scattered(cells.ravel(), half[..., :-1] @ chain.swapaxes(1, 2), len(matrix))
            gradient += _scattered(columns.ravel(), half[..., -1], len(gradient))
        return matrix.reshape(self._width, -1)[1:, 1:], gradient[1:]

    def blocks(self, coupling: np.ndarray) -> list[Block]:
        """From the (columns, terms) products of the derivatives by a shared unknown and by the scalar."""
        dense = _scattered(self._places.ravel(), coupling, self._ends[-1] * SCHUR_BLOCK).reshape(-1, SCHUR_BLOCK)
        return [
            (slice(first, first + SCHUR_BLOCK), touched, dense[end - len(touched) : end, : self._count - first])
            for first, touched, end in zip(range(0, self._count, SCHUR_BLOCK), self._touched, self._ends, strict=True)
        ]


def _scattered(places: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(places, values.ravel(), size).astype(float, copy=False)  # with no values, it counts integers


@dataclass(frozen=True)
class NormalEquations:
    """[[shared, coupling], [coupling.T, diag(scalars)]] @ step = -[shared_gradient, scalar_gradient]."""

    shared: np.ndarray
    shared_gradient: np.ndarray
    coupling: list[Block]
    scalars: np.ndarray
    scalar_gradient: np.ndarray

    def solve(self, damping: float) -> tuple[np.ndarray, np.ndarray]:
        """The damped step in the shared unknowns and in the scalars, by the Schur complement."""
        (matrix, gradient), share = self._eliminated, 1 / (1 + damping)
        reduced = self.shared - share * matrix
        reduced[np.diag_indices_from(reduced)] += damping * np.diag(self.shared) + 1e-9
        step = np.linalg.solve(reduced, share * gradient - self.shared_gradient)
        pull = np.concatenate([step[touched] @ dense for _, touched, dense in self.coupling])
        return step, -share * (self.scalar_gradient + pull) / self.scalars

    @cached_property
    def _eliminated(self) -> tuple[np.ndarray, np.ndarray]:
        """What the scalars take from the shared matrix and gradient. Damping only scales it."""
        matrix, gradient, root = np.zeros(self.shared.shape), np.zeros(len(self.shared)), self.scalars**-0.5
        for rows, touched, dense in self.coupling:
            scaled = dense * root[rows]
            matrix.ravel()[touched[:, None] * len(matrix) + touched] += scaled @ scaled.T
            gradient[touched] += scaled @ (root[rows] * self.scalar_gradient[rows])
        return matrix, gradient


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
        del equations  # or two sets of them would be in memory
        state, cost, damping = trial, cost - gain, damping / 10
        if gain < CONVERGED * cost:
            break
    return state
