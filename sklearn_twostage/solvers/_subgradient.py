"""A stochastic subgradient method with memory and averaging.

Plain stochastic subgradients need millions of steps at a small ``alpha`` and prove nothing. This
method remembers a subgradient for each term, as a ``force`` between 0 and the term's weight. A
step draws a batch, turns its forces towards the present subgradients, and moves the coefficients
along the sum of all forces, the batch's change being scaled up as if every batch had made it.
That is the stochastic primal-dual hybrid gradient method (Chambolle, Ehrhardt, Richtarik and
Schoenlieb, 2018). Coefficients and forces are averaged between checks, and the forces, being dual
variables, give a duality gap.
"""

from math import ceil

import numpy as np
from scipy import sparse

from .._typing import Floats, Ints, Matrix
from ._problem import Bounds, Problem, Start, inner

_MIN_BATCH_ROWS = 32
_MAX_BATCHES = 128
# Slicing a sparse matrix costs as much as multiplying by this many of its entries.
_MIN_SPARSE_ENTRIES = 10_000
# The default for max_iter allows both this many epochs and this many steps.
_MAX_EPOCHS = 1000
_MAX_STEPS = 50_000
# Between two checks lie at least this many steps, and this share of the epochs so far.
_MIN_STEPS = 32
_GROWTH = 0.25


def solve_subgradient(
    bounds: Bounds,
    start: Start | None,
    tol: float,
    max_iter: int | None,
    rng: np.random.RandomState,
) -> tuple[int, bool]:
    """Tighten `bounds`. Return the number of epochs, and whether `tol` or a plateau was reached."""
    problem = bounds.problem
    descent = _Descent(problem, start, rng)
    max_iter = max_iter or max(_MAX_EPOCHS, _MAX_STEPS // descent.n_batches)
    objectives, done = [], 0
    while done < max_iter:
        n_epochs = min(ceil(max(_MIN_STEPS / descent.n_batches, _GROWTH * done)), max_iter - done)
        coef, multipliers = descent.run(n_epochs)
        done += n_epochs
        objectives.append(bounds.offer_coef(coef, problem.excess(coef)))
        bounds.offer_multipliers(multipliers)
        if bounds.within(tol) or _on_plateau(objectives, bounds, tol):
            return done, True
    return done, False


def _on_plateau(objectives: list[float], bounds: Bounds, tol: float) -> bool:
    """Tell whether the last three checks, a third of the run, were all within `tol` of the best.

    The lower bound lags far behind at a small alpha. If the error falls like 1 / epochs, what is
    left of it is less than twice what those checks gained. An early plateau may only mean that
    the step sizes have not settled, so it counts only if the gap is small too.
    """
    settled = len(objectives) >= (6 if bounds.within(20 * tol) else 12)
    return settled and max(objectives[-3:]) <= (1 + tol) * bounds.upper


class _Descent:
    """The iterates and their step sizes."""

    def __init__(self, problem: Problem, start: Start | None, rng: np.random.RandomState) -> None:
        self.problem, self.rng = problem, rng
        n_rows, n_columns = problem.X.shape
        # A step touches every coefficient, so its batch should hold as many stored entries.
        most = min(n_rows // _MIN_BATCH_ROWS, problem.X.size // n_columns, _MAX_BATCHES)
        if sparse.issparse(problem.X):
            most = min(most, problem.X.size // _MIN_SPARSE_ENTRIES)
        self.n_batches = max(most, 1)
        self.column_steps, self.row_steps = _step_sizes(problem.X, self._batches(), rng)
        # Stability fixes only the product of both step sizes. At this ratio, an excess of one
        # offset turns a typical force all the way.
        self.balance = float((problem.weights / self.row_steps).mean()) / problem.offset
        self.coef = problem.zeros() if start is None else start.coef
        self.forces = problem.weights * (0.0 if start is None else start.multipliers)
        self.pull = problem.pull(self.forces)

    def _batches(self) -> list[Ints]:
        return np.array_split(self.rng.permutation(self.problem.X.shape[0]), self.n_batches)

    def run(self, n_epochs: int) -> tuple[Floats, Floats]:
        """Run some epochs, and return their mean coefficients and multipliers."""
        weights = self.problem.weights
        old_coef, old_forces = self.coef, self.forces.copy()
        coef_sum, forces_sum = self.problem.zeros(), np.zeros_like(weights)
        steps = self.column_steps / self.balance
        decay = 1 / (1 + self.problem.alpha * steps)
        for _ in range(n_epochs):
            for rows in self._batches():
                change = self._turn_forces(rows)
                self.pull += change
                self.coef = decay * (self.coef - steps * (self.pull + self.n_batches * change))
                coef_sum += self.coef
            forces_sum += self.forces
        self._rebalance(self.coef - old_coef, self.forces - old_forces)
        np.divide(forces_sum, n_epochs * weights, out=forces_sum, where=weights > 0)
        return self.problem.centre(coef_sum / (n_epochs * self.n_batches)), forces_sum

    def _turn_forces(self, rows: Ints) -> Floats:
        """Update the forces of a batch, and return the change of their pull."""
        batch, old = self.problem.take(rows), self.forces[:, rows]
        new = old + self.balance * self.row_steps[rows] * batch.excess(self.coef)
        self.forces[:, rows] = new.clip(0, batch.weights, out=new)
        return batch.pull(new - old)

    def _rebalance(self, coef_change: Floats, force_change: Floats) -> None:
        """Move the balance towards the one at which both sides travel equally far."""
        moved = inner(coef_change, coef_change / self.column_steps)
        turned = self.n_batches * inner(force_change, force_change / self.row_steps)
        ideal = np.sqrt(turned / moved) if moved else self.balance
        self.balance *= np.clip(np.sqrt(ideal / self.balance), 0.1, 10)


def _step_sizes(
    X: Matrix, batches: list[Ints], rng: np.random.RandomState
) -> tuple[Floats, Floats]:
    """Return a step size for each column and each row, as large as is stable."""
    squares, counts = np.zeros((2, X.shape[1]))
    for rows in batches:
        block = X[rows]
        squares += (block * block).sum(axis=0)
        counts += (block != 0).sum(axis=0)
    # A column's sum of squares within a batch that holds one of its entries.
    sizes = squares * (1 / len(batches) + 1 / np.maximum(counts, 1))
    column_steps = 1 / np.maximum(sizes, 1e-100)

    row_steps = np.empty(X.shape[0])
    for rows in batches:
        block = X[rows]
        row_steps[rows] = 1 / np.maximum((block * block) @ column_steps, 1e-12)

    # Power iteration for the largest eigenvalue of a scaled batch's Gram matrix.
    largest = 1.0
    for rows in batches[:3]:
        block, vector = X[rows], rng.standard_normal(len(rows))
        for _ in range(15):
            vector = row_steps[rows] * (block @ (column_steps * (vector @ block)))
            norm = float(np.linalg.norm(vector)) or 1.0
            vector /= norm
        largest = max(largest, norm)
    return column_steps / (len(batches) * largest), row_steps
