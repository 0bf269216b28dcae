"""The Newton system: one block for each class, coupled by the sum-to-zero constraint.

NumPy and SciPy may each bring a BLAS with its own threads, and alternating between the two can be
a hundred times slower than either. So SciPy is used only for routines that stay on one thread.
"""

from contextlib import suppress

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from .._typing import Bools, Floats, Ints, Matrix
from ._problem import Problem, inner

# Rows of X that are gathered at a time.
_CHUNK_ROWS = 1024
# A sparse product beats BLAS on densified chunks only below this share of non-zeros.
_SPARSE_DENSITY = 0.05
# Added to the diagonal, relative to it, to outweigh rounding errors.
_DAMPING = 1e-13
# LAPACK inverts a triangle of this size without threads.
_SMALL_TRIANGLE = 64


class Hessian:
    """The blocks ``alpha * I + sum(weight * x x') / width``, summed over the terms on the kink.

    Few terms enter or leave the kink in one step, so the sums are updated rather than rebuilt.
    """

    def __init__(self, problem: Problem) -> None:
        n_columns = problem.X.shape[1]
        self.problem = problem
        self.on_kink = np.zeros(problem.weights.shape, dtype=bool)
        self.grams = np.zeros((problem.n_blocks, n_columns, n_columns))
        self.n_removed = np.zeros(problem.n_blocks, dtype=int)

    def update(self, on_kink: Bools) -> None:
        """Sum over the terms in `on_kink` from now on."""
        n_blocks = len(self.grams)
        new, old, weights = (
            terms.reshape(n_blocks, -1) for terms in (on_kink, self.on_kink, self.problem.weights)
        )
        entering, leaving = new > old, new < old
        for block, gram in enumerate(self.grams):
            added, removed = entering[block].nonzero()[0], leaving[block].nonzero()[0]
            self.n_removed[block] += len(removed)
            # Rebuilding costs no more than the removals so far, and clears their rounding errors.
            if self.n_removed[block] > np.count_nonzero(new[block]):
                gram[:], self.n_removed[block] = 0, 0
                added, removed = new[block].nonzero()[0], removed[:0]
            self._accumulate(np.add, gram, weights[block], added)
            self._accumulate(np.subtract, gram, weights[block], removed)
        self.on_kink = on_kink

    def _accumulate(self, operation: np.ufunc, gram: Floats, weights: Floats, terms: Ints) -> None:
        X = self.problem.X
        for start in range(0, len(terms), _CHUNK_ROWS):
            chunk = terms[start : start + _CHUNK_ROWS]
            # With two classes, one block may hold both terms of a row.
            operation(gram, _gram(X, chunk % X.shape[0], weights[chunk]), out=gram)

    def curvature(self, direction: Floats, width: float) -> float:
        """Return the second derivative along `direction`."""
        bend = inner(direction, _apply(self.grams, direction)) / width
        return bend + self.problem.alpha * inner(direction, direction)

    def direction(self, gradient: Floats, width: float) -> Floats:
        """Return the Newton step, whose blocks sum to zero if there are several."""
        # The same damping in every block keeps their inverses on comparable scales.
        largest = np.abs(self.grams.diagonal(axis1=1, axis2=2)).max(axis=0)
        ridge = self.problem.alpha * width + _DAMPING * largest
        if len(self.grams) == 1:
            return -width * _solve(self.grams[0], ridge, gradient[0])[None]
        inverses = np.empty_like(self.grams)
        for gram, inverse in zip(self.grams, inverses, strict=True):
            root = _invert_triangle(_cholesky(gram, ridge))
            np.matmul(root.T, root, out=inverse)
        # Block k steps by -inverse_k (gradient_k - shift); one shift makes the steps cancel.
        shift = _solve(inverses.sum(axis=0), 0.0, _apply(inverses, gradient).sum(axis=0))
        step = _apply(inverses, gradient - shift)
        return -width * (step - step.mean(axis=0))


def _gram(X: Matrix, rows: Ints, weights: Floats) -> Floats:
    """Return the weighted sum of ``x x'`` over some rows."""
    if sparse.issparse(X):
        block = X[rows]
        block.data *= np.sqrt(weights).repeat(np.diff(block.indptr))
        if block.nnz < _SPARSE_DENSITY * len(rows) * X.shape[1]:
            return (block.T @ block).toarray()
        block = block.toarray()
    else:
        # take is twice as fast as indexing, but would copy all of X in any other layout.
        block = X.take(rows, axis=0) if X.flags.c_contiguous else X[rows]
        block *= np.sqrt(weights)[:, None]
    return block.T @ block


def _apply(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[:, :, None])[:, :, 0]


def _solve(matrix: Floats, ridge: Floats | float, vector: Floats) -> Floats:
    upper = _cholesky(matrix, ridge).T
    return blas.dtrsv(upper, blas.dtrsv(upper, vector, trans=1))


def _invert_triangle(lower: Floats) -> Floats:
    """Overwrite a lower triangular matrix with its inverse, and return it."""
    if len(lower) <= _SMALL_TRIANGLE:
        lower[:] = lapack.dtrtri(lower.T)[0].T
        return lower
    half = len(lower) // 2
    top, bottom = _invert_triangle(lower[:half, :half]), _invert_triangle(lower[half:, half:])
    lower[half:, :half] = -(bottom @ lower[half:, :half] @ top)
    return lower


def _cholesky(matrix: Floats, ridge: Floats | float) -> Floats:
    """Factor ``matrix + diag(ridge)``, damping it further if rounding has made it indefinite."""
    diagonal = np.abs(matrix.diagonal()) + ridge
    damped = matrix.copy()
    for damping in [0.0, 1e-13, 1e-10, 1e-7, 1e-4]:
        damped.flat[:: len(matrix) + 1] = diagonal * (1 + damping)
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(damped.T)
    return np.diag(np.sqrt(diagonal))
