"""Input forms, refusals, failures and memory."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_twostage.solvers import HingeSolution, solve_hinge
from sklearn_twostage.solvers._hessian import _cholesky
from sklearn_twostage.solvers._limits import SOLVERS, check_limits

X = np.random.default_rng(0).integers(-3, 4, size=(30, 3)).astype(float)
y = np.arange(30) % 3


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def with_duplicate_entries(array):
    table = sparse.csr_matrix(array)
    parts = (table.data.repeat(2) / 2, table.indices.repeat(2), 2 * table.indptr)
    return sparse.csr_matrix(tuple(map(read_only, parts)), shape=table.shape)


def traced(function, *args, **kwargs):
    tracemalloc.start()
    try:
        return function(*args, **kwargs), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.float32,
        np.int8,
        np.asfortranarray,
        read_only,
        lambda array: array.repeat(2, axis=1)[:, ::2],
        sparse.csc_matrix,
        lambda array: sparse.coo_array(array.astype(int)),
        with_duplicate_entries,
    ],
)
def test_table_forms(solver, convert):
    settings = {"alpha": 0.1, "solver": solver, "random_state": 0}
    solution = solve_hinge(convert(X), read_only(y), **settings)
    assert_allclose(solution.coef, solve_hinge(X, y, **settings).coef, atol=1e-8)


@pytest.mark.parametrize("scale", [1e-320, 1e308])
def test_only_the_proportions_of_weights_matter(scale):
    solution = solve_hinge(X, y, alpha=0.1, sample_weight=read_only(np.full(30, scale)))
    assert_array_equal(solution.coef, solve_hinge(X, y, alpha=0.1).coef)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"X": X[:, 0]}, ValueError, "X must be a matrix"),
        ({"X": X[:, :0]}, ValueError, "at least one row and column"),
        ({"X": X + np.nan}, ValueError, "X contains NaN"),
        ({"X": X * 1e200}, ValueError, "huge values"),
        ({"X": sparse.csr_array(X + np.inf)}, ValueError, "X contains NaN, infinity"),
        ({"X": X.astype(str)}, TypeError, "X must be .* real numbers"),
        ({"X": X.astype(str).astype(object)}, TypeError, "X must be .* real numbers"),
        ({"X": X * 1j}, TypeError, "X must be .* real numbers"),
        ({"X": np.ma.masked_equal(X, 0)}, ValueError, "X contains NaN"),
        ({"y": y[1:]}, ValueError, "y must have shape"),
        ({"y": y - 1}, ValueError, "from 0 to K - 1"),
        ({"y": 0 * y}, ValueError, "only class 0"),
        ({"y": y * 10**6}, ValueError, "at most 1,000 classes"),
        ({"cost_matrix": 1 - np.eye(2)}, ValueError, "from 0 to 1"),
        ({"cost_matrix": np.ones((3, 4))}, ValueError, "cost_matrix must be square"),
        ({"alpha": 0}, ValueError, "alpha must be finite and above zero"),
        ({"alpha": "auto"}, TypeError, "alpha must be a number"),
        ({"tol": np.nan}, ValueError, "tol must be finite"),
        ({"max_iter": 0}, ValueError, "max_iter must lie between 1"),
        ({"max_iter": 1.5}, TypeError, "max_iter must be an integer"),
        ({"random_state": "seed"}, TypeError, "random_state must be"),
        ({"solver": "lbfgs"}, ValueError, "solver must be one of"),
        ({"sample_weight": np.ones(29)}, ValueError, "sample_weight must have shape"),
        ({"sample_weight": y - 1}, ValueError, "sample_weight must be non-negative"),
        ({"sample_weight": 0 * y}, ValueError, "at least one weight above zero"),
        ({"sample_weight": y + np.nan}, ValueError, "sample_weight contains NaN"),
        ({"warm_start": True}, TypeError, "warm_start must be a result"),
        ({"warm_start": HingeSolution(np.zeros((3, 2)), 1, 1, 0)}, ValueError, "3 classes"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        solve_hinge(**{"X": X, "y": y, "alpha": 0.1} | change)


@pytest.mark.parametrize(
    ("solver", "taken", "refused", "remedy"),
    [
        ("newton", (10**5, 10_000, 2), (10**5, 10_001, 2), "solver='subgradient'"),
        ("newton", (10**5, 1_900, 26), (10**5, 2_000, 26), "smaller n_components"),
        ("newton", (100, 10**6, 3), (10**5, 10**6, 3), "solver='subgradient'"),
        ("newton", (10**7, 50, 2), (10**7, 50, 3), "sample of the rows"),
        ("cvxpy", (20_000, 50, 10), (20_001, 50, 10), "solver='newton'"),
        ("subgradient", (10**5, 2**20, 20), (10**5, 2**20, 30), "fewer columns"),
        ("subgradient", (10**4, 10, 1000), (10**4, 10, 1001), "Merge rare classes"),
    ],
)
def test_limits(solver, taken, refused, remedy):
    check_limits(solver, *taken)
    with pytest.raises(ValueError, match=remedy):
        check_limits(solver, *refused)


def test_newton_refuses_a_wide_sparse_table():
    with pytest.raises(ValueError, match="solver='subgradient'"):
        solve_hinge(sparse.eye(30, 100_000), y, alpha=0.1)


@pytest.mark.parametrize("raises", [True, False])
def test_cvxpy_failure_is_explained(monkeypatch, raises):
    def solve(self, **settings):
        if raises:
            raise cp.SolverError("Solver 'CLARABEL' failed.")

    monkeypatch.setattr(cp.Problem, "solve", solve)
    with pytest.raises(RuntimeError, match=r"solver='cvxpy' failed.*solver='newton'"):
        solve_hinge(X, y, alpha=0.1, solver="cvxpy")


@pytest.mark.parametrize(("coupling", "factored"), [(1 + 1e-11, 1), (2, 0)])
def test_an_indefinite_hessian_is_damped_or_replaced_by_its_diagonal(coupling, factored):
    factor = _cholesky(np.array([[1.0, coupling], [coupling, 1.0]]), 0.0)
    assert_allclose(factor @ factor.T, [[1, factored], [factored, 1]], atol=1e-9)


@pytest.mark.parametrize("idle_share", [0, 0.2])
def test_newton_does_not_copy_a_large_table(idle_share):
    rng = np.random.default_rng(0)
    table = rng.random((110_000, 51)) - 0.5
    labels = table[:, 0] + rng.random(len(table)) > 0.5
    weights = rng.random(len(table)) >= idle_share
    solution, peak = traced(solve_hinge, table, labels, alpha=1e-5, sample_weight=weights)
    assert peak < 0.4 * table.nbytes
    direct = solve_hinge(table[weights], labels[weights], alpha=1e-5)
    assert_allclose(solution.coef, direct.coef, atol=1e-8)


def test_subgradient_does_not_densify():
    rng = np.random.default_rng(0)
    n_rows, n_columns = 10_000, 20_000
    words = rng.integers(n_columns, size=10 * n_rows)
    table = sparse.csr_array((np.ones(len(words)), words, 10 * np.arange(n_rows + 1)))
    labels = table @ rng.normal(size=table.shape[1]) > 0
    solution, peak = traced(
        solve_hinge, table, labels, alpha=1e-3, solver="subgradient", random_state=0
    )
    assert solution.gap < 0.02
    assert peak < 0.01 * 8 * n_rows * n_columns
