"""The solvers against a CVXPY model that shares no code with them, and against closed forms."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem

from sklearn_twostage.solvers import HingeSolution, solve_hinge

SOLVERS = ["newton", "cvxpy", "subgradient"]
ACCURACY = {"newton": 1e-3, "cvxpy": 1e-6, "subgradient": 0.02}


def make_problem(n_classes, n_rows=80, n_columns=4, kernel=False, noise=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    scores = X @ rng.normal(size=(n_columns, n_classes))
    y = (scores + noise * rng.normal(size=scores.shape)).argmax(axis=1)
    y[-1] = n_classes - 1
    if kernel:
        X = Nystroem(gamma=0.1, n_components=20, random_state=0).fit_transform(X)
    weights = rng.random(n_rows) * (rng.random(n_rows) < 0.8)
    return np.column_stack([X, np.ones(n_rows)]), y, weights


def term_weights(y, n_classes, sample_weight=None, cost_matrix=None):
    shares = np.ones(len(y)) if sample_weight is None else sample_weight
    costs = 1 - np.eye(n_classes) if cost_matrix is None else np.asarray(cost_matrix)
    return costs[y] * shares[:, None] / shares.sum()


def objective(coef, X, y, alpha, **weighting):
    n_classes = coef.shape[1]
    hinges = np.maximum(X @ coef + 1 / (n_classes - 1), 0)
    return (term_weights(y, n_classes, **weighting) * hinges).sum() + alpha / 2 * (coef**2).sum()


def optimum(X, y, n_classes, alpha, **weighting):
    coef = cp.Variable((X.shape[1], n_classes))
    hinges = cp.pos(X @ coef + 1 / (n_classes - 1))
    loss = cp.sum(cp.multiply(term_weights(y, n_classes, **weighting), hinges))
    goal = cp.Minimize(len(y) * (loss + alpha / 2 * cp.sum_squares(coef)))
    cp.Problem(goal, [cp.sum(coef, axis=1) == 0]).solve(cp.CLARABEL, canon_backend="SCIPY")
    return objective(coef.value - coef.value.mean(axis=1, keepdims=True), X, y, alpha, **weighting)


def assert_solves(solution, accuracy, X, y, alpha, **weighting):
    """Check the constraint, the objective, its distance from the optimum, and the gap."""
    best = optimum(X, y, solution.coef.shape[1], alpha, **weighting)
    assert_allclose(solution.coef.sum(axis=1), 0, atol=1e-10)
    assert_allclose(solution.objective, objective(solution.coef, X, y, alpha, **weighting), 1e-7)
    assert solution.objective <= best * (1 + accuracy)
    assert solution.objective * (1 - solution.gap) <= best * (1 + 1e-9)


@pytest.mark.parametrize("alpha", [1e-7, 1e-4, 0.1, 100])
@pytest.mark.parametrize(("kernel", "weighted"), [(False, True), (True, False)])
@pytest.mark.parametrize("n_classes", [2, 3, 10])
def test_newton_is_within_tol(n_classes, kernel, weighted, alpha):
    X, y, weights = make_problem(n_classes, kernel=kernel)
    weights = weights if weighted else None
    solution = solve_hinge(X, y, alpha=alpha, sample_weight=weights)
    assert solution.gap <= 1e-3
    assert_solves(solution, 1e-3, X, y, alpha, sample_weight=weights)


@pytest.mark.parametrize("alpha", [1e-7, 1e-3, 100])
@pytest.mark.parametrize("n_classes", [2, 3, 10])
@pytest.mark.parametrize("solver", ["cvxpy", "subgradient"])
def test_other_solvers_reach_the_optimum(solver, n_classes, alpha):
    X, y, weights = make_problem(n_classes, n_rows=200)
    solution = solve_hinge(X, y, alpha=alpha, sample_weight=weights, solver=solver, random_state=0)
    assert_solves(solution, ACCURACY[solver], X, y, alpha, sample_weight=weights)


@pytest.mark.parametrize(("n_classes", "n_columns"), [(2, 4), (4, 4), (3, 70)])
def test_newton_reaches_a_tight_tolerance(n_classes, n_columns):
    X, y, _ = make_problem(n_classes, n_columns=n_columns)
    solution = solve_hinge(X, y, alpha=1e-3, tol=1e-10)
    assert solution.gap <= 1e-10
    assert_solves(solution, 1e-10, X, y, 1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "costs",
    [
        [[0, 1], [5, 0]],
        [[0.5, 1], [3, 0.2]],
        [[0, 0], [1, 0]],
        [[0, 1, 4], [0, 0, 0], [2, 1, 0.5]],
        [[0, 1, 0], [1, 0, 0], [1, 1, 0]],
    ],
)
def test_cost_matrix(solver, costs):
    X, y, _ = make_problem(len(costs))
    solution = solve_hinge(X, y, alpha=0.05, cost_matrix=costs, solver=solver, random_state=0)
    assert_solves(solution, ACCURACY[solver], X, y, 0.05, cost_matrix=costs)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_lone_class_gets_its_vertex_code(solver, n_classes):
    costs = 1 - np.eye(n_classes)
    solution = solve_hinge(
        np.ones((5, 1)), [0] * 5, alpha=0.1, cost_matrix=costs, solver=solver, random_state=0
    )
    assert_allclose(solution.coef[0], [1] + [-1 / (n_classes - 1)] * (n_classes - 1), rtol=0.01)


@pytest.mark.parametrize("solver", SOLVERS)
def test_nothing_to_learn(solver):
    free = solve_hinge([[1.0]], [0], alpha=1, cost_matrix=np.zeros((3, 3)), solver=solver)
    assert (free.objective, free.gap, free.n_iter) == (0, 0, 0)
    assert_array_equal(free.coef, np.zeros((1, 3)))
    for X in [np.zeros((3, 2)), sparse.csr_array((3, 2))]:
        blank = solve_hinge(X, [0, 1, 2], alpha=1, solver=solver, random_state=0)
        assert blank.objective == pytest.approx(1)
        assert_allclose(blank.coef, 0, atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "kind", ["collinear", "separable", "imbalanced", "tiny weights", "scales", "wide"]
)
def test_newton_on_awkward_tables(kind, n_classes):
    X, y, weights = make_problem(n_classes, noise=0 if kind == "separable" else 1)
    alpha = 1e-6
    if kind == "collinear":
        X = np.column_stack([X, X, X.sum(axis=1), np.zeros(len(X))])
    elif kind == "imbalanced":
        y = np.where(np.arange(len(y)) % 10 == 9, y[::-1], 0)
        y[0] = n_classes - 1
    elif kind == "tiny weights":
        weights = weights**40
    elif kind == "wide":
        X, y, weights = make_problem(n_classes, n_rows=20, n_columns=120)
        alpha = 0.1
    given = X
    if kind == "scales":
        given, X = X * [1e8, 1, 1, 1e-8, 1], X * [1e3, 1, 1, 1e-8, 1]
    solution = solve_hinge(given, y, alpha=alpha, sample_weight=weights)
    # A column of scale 1e3 is already all but unpenalised, and CVXPY can still solve that.
    assert_allclose(
        objective(solution.coef, given, y, alpha, sample_weight=weights),
        optimum(X, y, n_classes, alpha, sample_weight=weights),
        rtol=1e-3,
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("n_columns", "density"), [(6, 0.5), (60, 0.03), (400, 0.002)])
def test_sparse_tables(solver, n_classes, n_columns, density):
    X = sparse.random(100, n_columns, density, format="csr", random_state=0)
    _, y, weights = make_problem(n_classes, n_rows=100)
    solution = solve_hinge(X, y, alpha=0.01, sample_weight=weights, solver=solver, random_state=0)
    assert_solves(solution, ACCURACY[solver], X, y, 0.01, sample_weight=weights)


@pytest.mark.parametrize("solver", SOLVERS)
def test_stopping_early_warns_and_keeps_an_honest_gap(solver):
    X, y, _ = make_problem(3)
    with pytest.warns(ConvergenceWarning, match=f"'{solver}' stopped after 2 iterations"):
        solution = solve_hinge(X, y, alpha=1e-3, solver=solver, max_iter=2, random_state=0)
    assert solution.n_iter == 2
    assert solution.gap > 1e-3
    assert solution.objective <= 1 + 1e-12  # The objective at zero.
    assert_solves(solution, np.inf, X, y, 1e-3)


def test_newton_gives_up_on_a_gap_below_rounding():
    X, y, _ = make_problem(3)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        solution = solve_hinge(1e6 * X, y, alpha=1e-18)
    assert solution.n_iter < 500
    assert_allclose(solution.objective, optimum(X, y, 3, 1e-12), rtol=1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("n_classes", "n_columns"), [(2, 4), (3, 4), (2, 120)])
def test_a_solved_warm_start_returns_at_once(solver, n_classes, n_columns):
    X, y, weights = make_problem(n_classes, n_columns=n_columns)
    first = solve_hinge(X, y, alpha=0.01, sample_weight=weights)
    again = solve_hinge(X, y, alpha=0.01, sample_weight=weights, solver=solver, warm_start=first)
    assert again.n_iter == 0
    assert_allclose(again.coef, first.coef, atol=1e-12)


@pytest.mark.parametrize("solver", ["newton", "subgradient"])
@pytest.mark.parametrize("change", ["weights", "alpha", "rows", "order", "by hand"])
def test_warm_start_from_another_problem(solver, change):
    X, y, weights = make_problem(3)
    first = solve_hinge(X, y, alpha=10 if change == "alpha" else 0.01, sample_weight=weights)
    if change == "weights":
        weights = weights[::-1]
    elif change in ["rows", "order"]:
        rows = slice(20, None) if change == "rows" else slice(None, None, -1)
        X, y, weights = X[rows], y[rows], weights[rows]
    elif change == "by hand":
        first = HingeSolution(np.arange(15.0).reshape(5, 3), objective=0, gap=0, n_iter=0)
    before = first.coef.copy()
    solution = solve_hinge(
        X, y, alpha=0.01, sample_weight=weights, solver=solver, warm_start=first, random_state=0
    )
    assert_solves(solution, ACCURACY[solver], X, y, 0.01, sample_weight=weights)
    assert_array_equal(first.coef, before)


def test_warm_start_saves_steps():
    X, y, weights = make_problem(3, n_rows=1000, kernel=True)
    first = solve_hinge(X, y, alpha=1e-4, sample_weight=weights)
    settings = {"alpha": 1e-4, "sample_weight": weights**1.1}
    warm = solve_hinge(X, y, warm_start=first, **settings)
    assert 0 < warm.n_iter < solve_hinge(X, y, **settings).n_iter


@pytest.mark.parametrize("alpha", [1e-5, 1e-2, 1])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_columns", [3, 15, 23, 31])
def test_integer_weights_equal_repeated_rows(n_columns, n_classes, alpha):
    rng = np.random.default_rng(n_columns)
    X, y = rng.random((15, n_columns)), rng.integers(n_classes, size=15)
    counts = rng.integers(5, size=15)
    rows = rng.permutation(np.repeat(np.arange(15), counts))
    settings = {"alpha": alpha, "cost_matrix": 1 - np.eye(n_classes)}
    weighted = repeated = None
    # As in training: all rows, a fold, then a router's weights, each started from the last.
    for extra in [np.ones(15), np.arange(15) % 3 > 0, rng.random(15) ** 4]:
        weighted = solve_hinge(X, y, sample_weight=counts * extra, warm_start=weighted, **settings)
        repeated = solve_hinge(
            X[rows], y[rows], sample_weight=extra[rows], warm_start=repeated, **settings
        )
        assert weighted.n_iter == repeated.n_iter
        assert_allclose(weighted.coef, repeated.coef, rtol=1e-8, atol=1e-9)


def test_subgradient_is_seeded():
    X, y, _ = make_problem(2, n_rows=300)
    first, same, other = (
        solve_hinge(X, y, alpha=0.01, solver="subgradient", random_state=seed).coef
        for seed in [0, np.random.RandomState(0), 1]
    )
    assert_array_equal(first, same)
    assert not np.array_equal(first, other)
