"""A stochastic subgradient method with memory and averaging."""

import numpy as np
from scipy import sparse

from sklearn_twostage._typing import Floats, Ints, Matrix
from sklearn_twostage.solvers._problem import Bounds, Problem, inner

P = dict(g0=1.0, safe=1.0, damp=0.5, bias=1.0, rows=32, maxb=128, verbose=0, grow=0.3, minep=20, mins=32)


def solve_subgradient(bounds, tol, max_iter, rng):
    problem = bounds.problem
    n_rows, n_columns = problem.X.shape
    n_batches = max(1, min(n_rows // P["rows"], problem.X.size // n_columns, P["maxb"]))
    column_steps, row_steps = _step_sizes(problem.X, n_batches, rng)
    balance = P["g0"] * float((problem.weights / row_steps).mean()) / problem.offset

    coef = bounds.coef
    forces = problem.weights * bounds.multipliers
    pull = problem.pull(forces)
    history = [bounds.upper]
    epoch = 0
    while epoch < max_iter:
        old_coef, old_forces = coef, forces.copy()
        coef_sum, forces_sum = problem.zeros(), np.zeros_like(forces)
        n_epochs = min(max(1, int(P["grow"] * epoch), P["mins"] // n_batches), max_iter - epoch)
        steps = column_steps / balance
        decay = 1 / (1 + problem.alpha * steps)
        for _ in range(n_epochs):
            for rows in np.array_split(rng.permutation(n_rows), n_batches):
                batch = problem.take(rows)
                old = forces[:, rows]
                new = (old + balance * row_steps[rows] * batch.excess(coef)).clip(0, batch.weights)
                forces[:, rows] = new
                change = batch.pull(new - old)
                pull += change
                coef = decay * (coef - steps * (pull + n_batches * change))
                coef_sum += coef
            forces_sum += forces
        epoch += n_epochs
        mean = coef_sum / (n_epochs * n_batches)
        o = bounds.offer_coef(mean, problem.excess(mean))
        bounds.offer_multipliers(np.divide(forces_sum / n_epochs, problem.weights, out=forces_sum, where=problem.weights > 0))
        history.append(o)
        if P["verbose"]: print(epoch, f"{o:.6g} gap {bounds.gap:.2g} bal {balance:.2g}")
        if bounds.within(tol) or (len(history) > 5 and max(history[-4:]) <= (1 + tol) * bounds.upper):
            return epoch, True
        moved = inner(coef - old_coef, (coef - old_coef) / column_steps)
        turned = n_batches * inner(forces - old_forces, (forces - old_forces) / row_steps)
        if moved > 0 and turned > 0:
            balance *= (P["bias"] * np.sqrt(turned / moved) / balance) ** P["damp"]
    return epoch, False


def _step_sizes(X, n_batches, rng):
    n_rows, n_columns = X.shape
    batches = np.array_split(rng.permutation(n_rows), n_batches)
    squares, counts = np.zeros(n_columns), np.zeros(n_columns)
    for rows in batches:
        block = X[rows]
        squares += (block * block).sum(axis=0)
        counts += (block != 0).sum(axis=0)
    squares[squares == 0] = 1
    column_steps = 1 / (squares * (1 / n_batches + 1 / np.maximum(counts, 1)))
    norms = np.empty(n_rows)
    for rows in batches:
        block = X[rows]
        norms[rows] = (block * block) @ column_steps
    row_steps = 1 / np.where(norms > 0, norms, 1e-12)
    largest = 1.0
    for rows in batches[:3]:
        block = X[rows]
        vector = rng.standard_normal(len(rows))
        for _ in range(15):
            vector = row_steps[rows] * (block @ (column_steps * (vector @ block)))
            norm = np.linalg.norm(vector) or 1.0
            vector /= norm
        largest = max(largest, norm)
    return column_steps / (P["safe"] * n_batches * largest), row_steps
