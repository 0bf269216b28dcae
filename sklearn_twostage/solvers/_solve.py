"""Check the arguments, shrink the problem, and hand it to a solver."""

import warnings
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from .._data.arrays import as_class_indices, as_cost_matrix, as_finite, as_floats
from .._typing import Floats, Ints, Matrix, Seed
from ._cvxpy import solve_cvxpy
from ._limits import check_limits
from ._newton import solve_newton
from ._problem import Bounds, Problem, Start, inner
from ._shrink import drop_idle_directions, drop_idle_rows
from ._solution import HingeSolution
from ._subgradient import solve_subgradient


def solve_hinge(
    X: Matrix,
    y: ArrayLike,
    *,
    alpha: float,
    sample_weight: ArrayLike | None = None,
    solver: str = "newton",
    tol: float = 1e-3,
    max_iter: int | None = None,
    cost_matrix: ArrayLike | None = None,
    warm_start: HingeSolution | None = None,
    random_state: Seed = None,
) -> HingeSolution:
    """Fit a linear sum-to-zero hinge classifier, the SVM of Lee, Lin and Wahba.

    Minimises the weighted mean of ``h(X @ coef, y)`` plus ``alpha / 2 * sum(coef ** 2)``, where
    ``h(t, y) = sum_k cost_matrix[y, k] * max(t_k + 1 / (K - 1), 0)`` and each row of ``coef`` sums
    to zero. No intercept is added: append a constant column to get one.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The features. A large array in double precision is never copied as a whole.
    y : array-like of shape (n_samples,)
        Classes, as integers from 0 to ``K - 1``.
    alpha : float
        Strength of the penalty, above zero.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights, of which only the proportions matter.
    solver : {"newton", "cvxpy", "subgradient"}, default="newton"
        ``"newton"`` is the fastest up to a few thousand columns, ``"subgradient"`` is for wide or
        sparse data, and ``"cvxpy"`` is a slow reference.
    tol : float, default=1e-3
        Stop once the objective is proved to be within this share of the optimum.
        ``"subgradient"`` also stops when its progress falls below this share.
    max_iter : int, default=None
        Most Newton steps (by default 1,000), interior-point iterations (200) or epochs (1,000, or
        more on small tables).
    cost_matrix : array-like of shape (K, K), default=None
        Non-negative cost of each ``[true, predicted]`` pair. By default every error costs 1 and
        ``K`` is ``max(y) + 1``.
    warm_start : HingeSolution, default=None
        An earlier result for the same columns and classes; rows, weights and `alpha` may differ.
        If it already meets `tol`, it is returned with ``n_iter=0``.
    random_state : int, RandomState instance or None, default=None
        Orders the rows for ``"subgradient"``. The other solvers are deterministic.

    Returns
    -------
    HingeSolution
        With ``coef`` of shape (n_features, K), ``objective``, ``gap`` and ``n_iter``.

    Warns
    -----
    ConvergenceWarning
        If the solver stops early. The result is then its best iterate, with that iterate's gap.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn_twostage.solvers import solve_hinge
    >>> X, y = make_blobs(centers=[[0, 5], [4, -3], [-4, -3]], random_state=0)
    >>> solution = solve_hinge(X, y, alpha=0.01)
    >>> print(f"objective {solution.objective:.2f}, gap {solution.gap:.2f}")
    objective 0.02, gap 0.00
    >>> float(((X @ solution.coef).argmax(axis=1) == y).mean())
    1.0
    """
    _check_settings(alpha, tol, max_iter, random_state)
    X = _as_matrix(X)
    n_rows, n_columns = X.shape
    costs = None if cost_matrix is None else as_cost_matrix(cost_matrix)
    labels = as_class_indices(y, n_rows, None if costs is None else len(costs))
    n_classes = int(labels.max()) + 1 if costs is None else len(costs)
    if n_classes < 2:
        raise ValueError("y holds only class 0. Pass a cost_matrix to say how many classes exist.")
    check_limits(solver, n_rows, n_columns, n_classes, sparse=sparse.issparse(X))
    _check_warm_start(warm_start, (n_columns, n_classes))
    shares = _as_shares(sample_weight, n_rows)
    if costs is None:
        costs = 1 - np.eye(n_classes)

    X, rows = drop_idle_rows(X, shares)
    X, basis = drop_idle_directions(X, rotate=solver == "newton")
    problem = Problem(X, labels[rows], shares[rows], costs, float(alpha))
    bounds = Bounds(problem)
    start = None
    if warm_start is not None:
        start = _resume(problem, warm_start, n_rows, rows, basis)
        bounds.offer_coef(start.coef, start.excess)
        bounds.offer_multipliers(start.multipliers)

    n_iter, converged = _run(solver, bounds, start, float(tol), max_iter, random_state)
    if not converged:
        warnings.warn(
            f"solver={solver!r} stopped after {n_iter} iterations with a relative duality gap of "
            f"{bounds.gap:.2g}, above tol={float(tol):g}. Scale the columns, or raise max_iter, "
            "alpha or tol.",
            ConvergenceWarning,
            stacklevel=2,
        )

    coef = problem.from_blocks(bounds.coef)
    multipliers = np.full((len(problem.weights), n_rows), np.nan)
    multipliers[:, rows] = bounds.multipliers
    return HingeSolution(
        coef if basis is None else basis @ coef, bounds.upper, bounds.gap, n_iter, multipliers
    )


def _run(
    solver: str, bounds: Bounds, start: Start | None, tol: float, max_iter: int | None, seed: Seed
) -> tuple[int, bool]:
    if bounds.within(tol):
        return 0, True
    if solver == "newton":
        return solve_newton(bounds, start, tol, max_iter)
    if solver == "cvxpy":
        return solve_cvxpy(bounds, tol, max_iter)
    rng = seed if isinstance(seed, np.random.RandomState) else np.random.RandomState(seed)
    return solve_subgradient(bounds, start, tol, max_iter, rng)


def _resume(
    problem: Problem, earlier: HingeSolution, n_rows: int, rows: Ints | slice, basis: Matrix | None
) -> Start:
    """Carry an earlier solution over to the `rows` and `basis` of the shrunk problem."""
    coef = problem.to_blocks(earlier.coef if basis is None else basis.T @ earlier.coef)
    excess = problem.excess(coef)
    # Where none is known, guess a multiplier that is continuous at the kink: many terms sit there.
    multipliers = (0.5 + excess / problem.offset).clip(0, 1)
    if earlier._multipliers is not None and earlier._multipliers.shape == (len(excess), n_rows):
        known = earlier._multipliers[:, rows]
        np.copyto(multipliers, known, where=~np.isnan(known))
    return Start(coef, excess, multipliers)


def _check_settings(alpha: float, tol: float, max_iter: int | None, random_state: Seed) -> None:
    for name, value in [("alpha", alpha), ("tol", tol)]:
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{name} must be a number; got {value!r}.")
        if not 0 < float(value) < np.inf:
            raise ValueError(f"{name} must be finite and above zero; got {value!r}.")
    if max_iter is not None:
        _check_integer(max_iter, "max_iter", 1, np.inf, "an integer or None")
    if not (random_state is None or isinstance(random_state, np.random.RandomState)):
        _check_integer(random_state, "random_state", 0, 2**32 - 1, "an integer or a RandomState")


def _check_integer(value: int, name: str, low: int, high: float, expected: str) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be {expected}; got {value!r}.")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must lie between {low} and {high}; got {value!r}.")


def _check_warm_start(warm_start: HingeSolution | None, shape: tuple[int, int]) -> None:
    if warm_start is None:
        return
    if not isinstance(warm_start, HingeSolution):
        raise TypeError(
            f"warm_start must be a result of solve_hinge or None; got {type(warm_start).__name__}."
        )
    if as_finite(warm_start.coef, "warm_start.coef").shape != shape:
        raise ValueError(
            f"warm_start has coefficients of shape {warm_start.coef.shape}, but this problem has "
            f"{shape[0]} columns and {shape[1]} classes. Pass None to start afresh."
        )


def _as_matrix(X: Matrix) -> Matrix:
    """Return `X` as a finite CSR or dense matrix in double precision."""
    is_sparse = sparse.issparse(X)
    if not is_sparse:
        X = as_floats(X, "X")
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must be a matrix with at least one row and column; got {X.shape}.")
    if is_sparse:
        X = X.tocsr()
        X = sparse.csr_array((as_floats(X.data, "X"), X.indices, X.indptr), shape=X.shape)
    if not _sum_of_squares(X.data if is_sparse else X) < 1e150:
        raise ValueError("X contains NaN, infinity or huge values. Impute and scale it first.")
    return X


def _sum_of_squares(values: Floats) -> float:
    """Read every value once, without a temporary array."""
    if values.flags.c_contiguous or values.ndim == 1:
        return inner(values, values)
    return float(np.einsum("ij,ij->", values, values))


def _as_shares(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    """Return the weights, scaled to sum to one."""
    if sample_weight is None:
        return np.full(n_rows, 1 / n_rows)
    weights = as_finite(sample_weight, "sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},); got {weights.shape}.")
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError("sample_weight must be non-negative, with at least one weight above zero.")
    shares = weights / weights.max()
    shares /= shares.sum()
    return shares
