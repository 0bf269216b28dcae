"""Make a problem smaller without changing its optimum."""

import numpy as np
from scipy import sparse

from .._typing import Floats, Ints, Matrix

# Entries of X that may always be copied: 32 MB.
_SMALL = 2**22
# Up to this many columns a Newton system is too cheap to be worth shrinking.
_NARROW = 100


def drop_idle_rows(X: Matrix, shares: Floats) -> tuple[Matrix, Ints | slice]:
    """Leave out the rows of zero weight, unless that would copy much of a large matrix."""
    kept = np.count_nonzero(shares) / len(shares)
    if kept == 1 or (kept > 1 / 3 and kept * X.size > _SMALL):
        return X, slice(None)
    rows = shares.nonzero()[0]
    return X[rows], rows


def drop_idle_directions(X: Matrix, *, rotate: bool) -> tuple[Matrix, Matrix | None]:
    """Return ``X @ basis`` and an orthonormal basis that spans the rows, or `X` and None.

    The optimum lies in the span of the rows, and such a basis preserves the penalty. A sparse
    matrix loses its empty columns, if they are many; a wide dense one is rotated, if `rotate`.
    """
    n_rows, n_columns = X.shape
    if sparse.issparse(X):
        used = np.zeros(n_columns, dtype=bool)
        used[X.indices] = True
        columns = used.nonzero()[0]
        if 0 < len(columns) <= n_columns / 2:
            starts = np.arange(len(columns) + 1)
            shape = (n_columns, len(columns))
            return X[:, columns], sparse.csc_array((np.ones(len(columns)), columns, starts), shape)
    elif rotate and n_columns > max(n_rows, _NARROW):
        basis, triangle = np.linalg.qr(X.T)
        return np.ascontiguousarray(triangle.T), basis
    return X, None
