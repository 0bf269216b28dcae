"""The problem that all solvers share, and its dual.

Each pair of a row and a class is a *term* with a ``weight``, the row's share of the sample weight
times ``cost_matrix[y, k]``, and an ``excess``, the class's score plus ``1 / (K - 1)``::

    primal(coef)        = sum(weights * max(excess, 0)) + alpha / 2 * |coef|^2
    dual(multipliers)   = sum(weights * multipliers) / (K - 1) - |pull|^2 / (2 * alpha)

Multipliers lie in [0, 1], and ``pull`` is the gradient of ``sum(weights * multipliers * excess)``
within the coefficients that sum to zero. Every dual value is a lower bound on every primal one.

A term's *force* is its weight times its multiplier.

Arrays over terms have shape (n_terms_a_row, n_rows) and coefficients (n_blocks, n_columns), so
that the entries of one class are contiguous.
"""

import copy
from typing import NamedTuple

import numpy as np

from .._typing import Floats, Ints, Matrix


class Problem:
    """The terms of a problem, with one block of coefficients for each class.

    Two classes have one block, the scores being ``(-s, s)``. If being right costs nothing they
    also have just one term a row, that of the wrong class.
    """

    def __init__(
        self, X: Matrix, y: Ints, shares: Floats, cost_matrix: Floats, alpha: float
    ) -> None:
        n_classes = len(cost_matrix)
        self.X = X
        self.offset = 1 / (n_classes - 1)
        self.n_blocks = 1 if n_classes == 2 else n_classes
        self.alpha = 2 * alpha if n_classes == 2 else alpha  # |(-w, w)|^2 = 2 |w|^2
        self.signs: Floats | None = None
        costs = cost_matrix.T
        if n_classes == 2 and not cost_matrix.diagonal().any():
            costs = cost_matrix.sum(axis=1)[None]
            self.signs = 1.0 - 2.0 * y[None]
        elif n_classes == 2:
            self.signs = np.broadcast_to([[-1.0], [1.0]], (2, len(y)))
        self.weights: Floats = costs.take(y, axis=1)
        self.weights *= shares

    def take(self, rows: Ints) -> "Problem":
        """Return the terms of some rows, with their weights unchanged."""
        part = copy.copy(self)
        part.X, part.weights = self.X[rows], self.weights[:, rows]
        part.signs = None if self.signs is None else self.signs[:, rows]
        return part

    def zeros(self) -> Floats:
        """Return coefficients that are all zero."""
        return np.zeros((self.n_blocks, self.X.shape[1]))

    def centre(self, coef: Floats) -> Floats:
        """Return the nearest coefficients whose scores sum to zero."""
        return coef if self.n_blocks == 1 else coef - coef.mean(axis=0)

    def scores(self, coef: Floats) -> Floats:
        """Return the score of each term."""
        if self.signs is None:
            return np.ascontiguousarray(coef @ self.X.T)
        return self.signs * (self.X @ coef[0])

    def excess(self, coef: Floats) -> Floats:
        """Return the argument of each term's hinge."""
        excess = self.scores(coef)
        excess += self.offset
        return excess

    def pull(self, forces: Floats) -> Floats:
        """Return the gradient of ``sum(forces * scores(coef))``, centred over the classes."""
        if self.signs is None:
            return self.centre(forces @ self.X)
        return ((forces * self.signs) @ self.X).sum(axis=0, keepdims=True)

    def primal(self, coef: Floats, excess: Floats) -> float:
        """Return the objective at `coef`, given its `excess`."""
        return inner(self.weights, np.maximum(excess, 0)) + self.alpha / 2 * inner(coef, coef)

    def dual(self, forces: Floats, pull: Floats) -> float:
        """Return the lower bound from `forces`, given their `pull`."""
        linear = self.offset * float(forces.sum())
        quadratic = inner(pull, pull) / self.alpha
        # Multipliers stay feasible when shrunk: take the best factor in [0, 1].
        return linear - quadratic / 2 if quadratic <= linear else linear**2 / quadratic / 2

    def to_blocks(self, coef: Floats) -> Floats:
        """Turn coefficients of shape (n_columns, n_classes) into blocks."""
        return (coef - coef.mean(axis=1, keepdims=True)).T[-self.n_blocks :].copy()

    def from_blocks(self, coef: Floats) -> Floats:
        """Turn blocks into coefficients of shape (n_columns, n_classes)."""
        return np.column_stack([-coef[0], coef[0]]) if self.n_blocks == 1 else coef.T.copy()


class Start(NamedTuple):
    """The point from which a solver sets out. The solver may overwrite `excess`."""

    coef: Floats
    excess: Floats
    multipliers: Floats


class Bounds:
    """The best coefficients and multipliers seen so far, which enclose the optimum."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.coef = problem.zeros()
        self.upper = problem.offset * float(problem.weights.sum())
        self.multipliers: Floats = np.broadcast_to(0.0, problem.weights.shape)
        self.lower = 0.0

    def offer_coef(self, coef: Floats, excess: Floats) -> float:
        """Keep `coef`, without copying, if it is the best so far. Return its objective."""
        objective = self.problem.primal(coef, excess)
        if objective < self.upper:
            self.coef, self.upper = coef, objective
        return objective

    def offer_multipliers(self, multipliers: Floats) -> Floats:
        """Keep `multipliers`, without copying, if they are the best so far. Return their pull."""
        forces = self.problem.weights * multipliers
        pull = self.problem.pull(forces)
        bound = self.problem.dual(forces, pull)
        if bound > self.lower:
            self.multipliers, self.lower = multipliers, bound
        return pull

    @property
    def gap(self) -> float:
        """The distance between the bounds, as a share of the upper one."""
        return max(1 - self.lower / self.upper, 0.0) if self.upper else 0.0

    def within(self, tol: float) -> bool:
        """Tell whether the objective is proved to be at most ``1 + tol`` times the optimum."""
        return self.upper <= (1 + tol) * self.lower


def inner(a: Floats, b: Floats) -> float:
    """Return the sum of the elementwise product."""
    return float(np.vdot(a, b))
