"""Features whose inner products are a kernel: exact on small data, low-rank above that."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from .._data.checks import check_choice, check_number
from .._storage.codec import stored
from .._typing import Floats, Matrix

#: The landmarks' kernel matrix is diagonalised, which takes half a minute at this size.
MAX_COMPONENTS = 5_000
#: The most memory that kernel features may take in training, in GiB.
MAX_KERNEL_GIB = 5
#: Rows are mapped in blocks of this many kernel values, unless that leaves too few rows.
_IN_CACHE, _LEAST_ROWS = 2**16, 512


@stored("kernel")
@dataclass(frozen=True)
class Kernel:
    """A kernel and its settings, named as in ``sklearn.kernel_approximation.Nystroem``."""

    function: str | Callable[..., Any] = "rbf"
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1.0
    n_components: int = 300

    def check(self, *, also: tuple[str, ...] = ()) -> None:
        if not callable(self.function):
            check_choice(self.function, "kernel", [*also, *kernel_metrics()])
        check_number(self.gamma, "gamma", above=0, also=[None])
        check_number(self.degree, "degree", at_least=0)
        check_number(self.coef0, "coef0")
        check_number(self.n_components, "n_components", integer=True, at_least=1)

    @property
    def is_linear(self) -> bool:
        return self.function == "linear"

    @property
    def needs_non_negative(self) -> bool:
        return self.function in ("chi2", "additive_chi2")

    def check_memory(self, n_rows: int) -> None:
        """Refuse features that can't be held, before any is computed."""
        rank = 0 if self.is_linear else min(self.n_components, n_rows)
        needed = 8 * rank * (2 * n_rows + 4 * rank)  # two stages' features, and the square matrices
        if rank > MAX_COMPONENTS or needed > MAX_KERNEL_GIB * 2**30:
            raise ValueError(
                f"A kernel matrix of {n_rows:,} rows by {rank:,} components needs about "
                f"{needed / 2**30:,.0f} GiB of memory to train on; the limits are "
                f"{MAX_KERNEL_GIB} GiB and {MAX_COMPONENTS:,} components. Lower n_components, or "
                'use kernel="linear".'
            )


def squared_distances(A: Matrix, B: Matrix) -> Floats:
    """Like ``euclidean_distances``, without the checks that dominate on a single row."""
    if sparse.issparse(A):
        distances = -2 * safe_sparse_dot(A, B.T, dense_output=True)
        distances += row_norms(A, squared=True)[:, None]
        distances += row_norms(B, squared=True)
    else:  # the norms ride along as two more columns, which spares three passes over the result
        left, right = np.ones((len(A), A.shape[1] + 2)), np.ones((A.shape[1] + 2, len(B)))
        left[:, 2:], left[:, 0] = A, np.einsum("ij,ij->i", A, A)
        right[2:], right[1] = -2 * B.T, np.einsum("ij,ij->i", B, B)
        distances = left @ right
    return np.maximum(distances, 0, out=distances)


def matern(A: Matrix, B: Matrix, precision: str = "float64") -> Floats:
    """Return the Matern 3/2 kernel, which follows kinks and steps better than the Gaussian.

    In single precision the exponential is several times quicker. The distances stay double, so a
    row gets the same values alone as in a batch.
    """
    distances = squared_distances(A, B).astype(precision, copy=False)
    np.sqrt(distances, out=distances)
    kernel = np.negative(distances)
    np.exp(kernel, out=kernel)
    distances += 1
    kernel *= distances
    return kernel


def fingerprints(features: Matrix, seed: int) -> Floats:
    """Return a number for each row, which equal rows share and others almost surely don't."""
    projection = features @ np.random.default_rng(seed).standard_normal(features.shape[1])
    return (projection / (np.abs(projection).max(initial=0) or 1)).round(11)


def choose_landmarks(features: Matrix, n_landmarks: int, seed: int) -> Matrix:
    """Return distinct rows: all of them, in an order of their own, if they are few enough."""
    # Twenty candidates for each landmark leave enough distinct ones unless most rows are copies.
    pool = features[np.random.default_rng(seed).permutation(features.shape[0])[: 20 * n_landmarks]]
    _, distinct = np.unique(fingerprints(pool, seed), return_index=True)
    return pool[distinct if len(distinct) <= n_landmarks else np.sort(distinct)[:n_landmarks]]


def total_variance(features: Matrix, weight: Floats) -> float:
    share = weight / weight.sum()
    mean = features.T @ share
    return float(share @ row_norms(features, squared=True) - mean @ mean)


@stored("kernel_map")
class KernelMap:
    """The Nystroem map onto landmark rows.

    Unlike scikit-learn's, it never spends a landmark on a repeated row, so weights and
    repetitions give the same features, and it drops directions that hold only rounding error.
    """

    #: Of the Gaussian kernel's exponential, as in ``matern``.
    precision = "float64"

    def __init__(self, kernel: Kernel, seed: int) -> None:
        self.kernel = kernel
        self.seed = seed

    def fit(self, features: Matrix, weight: Floats) -> "KernelMap":
        self.landmarks = choose_landmarks(features, self.kernel.n_components, self.seed)
        self.gamma = self.kernel.gamma or 1 / max(total_variance(features, weight), 1e-12)
        self.takes_matrices = _takes_matrices(self.kernel.function, self.landmarks)
        values, vectors = np.linalg.eigh(self._against_landmarks(self.landmarks))
        values = np.abs(values)  # some kernels, such as "sigmoid", are indefinite
        kept = values > 1e-10 * values.max()
        self.basis = vectors[:, kept] / np.sqrt(values[kept])
        return self

    def transform(self, features: Matrix) -> Floats:
        step = max(_IN_CACHE // len(self.basis), _LEAST_ROWS)
        mapped = np.empty((features.shape[0], self.basis.shape[1]))
        for rows in (slice(start, start + step) for start in range(0, len(mapped), step)):
            mapped[rows] = self._against_landmarks(features[rows]) @ self.basis
        return mapped

    def projected(self, directions: Floats, precision: str) -> "KernelMap":
        """Return the map whose features are those of this one times a matrix."""
        other = copy(self)
        other.basis, other.precision = self.basis @ directions, precision
        return other

    def _against_landmarks(self, features: Matrix) -> Floats:
        kernel = self.kernel
        if kernel.function == "rbf":
            distances = squared_distances(features, self.landmarks)
            distances *= -self.gamma
            distances = distances.astype(self.precision, copy=False)
            return np.exp(distances, out=distances).astype(float, copy=False)
        if callable(kernel.function) and self.takes_matrices:
            matrix = kernel.function(features, self.landmarks)
        else:
            settings = {"gamma": self.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
            matrix = pairwise_kernels(
                features,
                self.landmarks,
                metric=kernel.function,
                filter_params=True,
                **({} if callable(kernel.function) else settings),
            )
        matrix = matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix, dtype=float)
        if not np.isfinite(matrix).all():
            raise ValueError("kernel gave NaN or infinity. Check it, and gamma, degree and coef0.")
        return matrix


def _takes_matrices(function: str | Callable[..., Any], rows: Matrix) -> bool:
    """Tell a kernel of two matrices, as ``SVC`` takes, from one of two rows."""
    if not callable(function):
        return False
    # Neither size is the width, or a product of rows such as ``a @ b`` would fit by accident.
    n, m = [size for size in (2, 3, 4) if size != rows.shape[1]][:2]
    try:
        return np.shape(function(rows[[0] * n], rows[[0] * m])) == (n, m)
    except Exception:  # a kernel of rows may refuse matrices in any way
        return False
