"""The Newton system: one block for each class, coupled by the sum-to-zero constraint."""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from sklearn_twostage._typing import Bools, Floats, Ints, Matrix
from sklearn_twostage.solvers._problem import Problem

# Entries of X that are gathered at a time: few enough to stay in the cache.
_CHUNK_ENTRIES = 2**16
_MIN_CHUNK_ROWS = 1024


class Hessian:
    """The blocks ``alpha * I + sum(weight * x x') / width``, summed over the terms on the kink."""

    def __init__(self, problem: Problem) -> None:
        n_columns = problem.X.shape[1]
        self.problem = problem
        self.on_kink = np.zeros(problem.weights.shape, dtype=bool)
        self.grams = np.zeros((problem.n_blocks, n_columns, n_columns))

    def update(self, on_kink: Bools) -> None:
        """Sum over the terms in `on_kink` from now on."""
        X, weights = self.problem.X, self.problem.weights
        self.grams[:] = 0
        for term, mask in enumerate(on_kink):
            _add_gram(self.grams[term % len(self.grams)], X, weights[term], mask.nonzero()[0])
        self.on_kink = on_kink

    def direction(self, gradient: Floats, width: float) -> Floats:
        """Return the Newton step, whose blocks sum to zero if there are several."""
        ridge = self.problem.alpha * width
        if len(self.grams) == 1:
            return -width * _solve(self.grams[0], ridge, gradient[0])[None]
        inverses = np.array([_invert(gram, ridge) for gram in self.grams])
        # Block k steps by -inverse_k (gradient_k - shift); one shift makes the steps cancel.
        free = (inverses @ gradient[:, :, None]).sum(axis=0)[:, 0]
        shift = _solve(inverses.sum(axis=0), 0.0, free)
        step = (inverses @ (gradient - shift)[:, :, None])[:, :, 0]
        return -width * (step - step.mean(axis=0))


def _add_gram(gram: Floats, X: Matrix, weights: Floats, rows: Ints) -> None:
    size = max(_CHUNK_ENTRIES // X.shape[1], _MIN_CHUNK_ROWS)
    for start in range(0, len(rows), size):
        chunk = rows[start : start + size]
        block = X[chunk].toarray() if sparse.issparse(X) else X[chunk]
        block *= np.sqrt(weights[chunk])[:, None]
        gram += block.T @ block


def _cholesky(matrix: Floats, ridge: float) -> Floats:
    """Factor ``matrix + ridge * I``, damped just enough to be definite despite rounding."""
    for damping in [1e-14, 1e-11, 1e-8, 1e-5, 1e-2, 1e1]:
        damped = matrix.copy()
        damped.flat[:: len(matrix) + 1] = matrix.diagonal() * (1 + damping) + ridge
        factor, failed = lapack.dpotrf(damped.T, lower=True, overwrite_a=True)
        if not failed:
            return factor
    raise np.linalg.LinAlgError


def _solve(matrix: Floats, ridge: float, vector: Floats) -> Floats:
    return lapack.dpotrs(_cholesky(matrix, ridge), vector, lower=True)[0]


def _invert(matrix: Floats, ridge: float) -> Floats:
    root = lapack.dtrtri(_cholesky(matrix, ridge), lower=True, overwrite_c=True)[0]
    return root.T @ root
