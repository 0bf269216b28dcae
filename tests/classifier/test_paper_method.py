"""A linear or named kernel, the surrogate router and a numeric alpha."""

import tracemalloc

import numpy as np
import pytest
from classifier_tasks import COST, PAPER, excess_risk, model, sample, three_classes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.preprocessing import FunctionTransformer, scale
from sklearn.svm import LinearSVC

from sklearn_twostage._hinge.router import FLOOR

RAW = {"first_stage": FunctionTransformer(), "second_stage": FunctionTransformer()}


def svm_scores(gram, y, alpha, weight=None):
    """Solve the two-class block with liblinear. Scores (-t, t) double the penalty."""
    values, vectors = np.linalg.eigh(gram)
    features = (vectors * np.sqrt(values.clip(0)))[:, values > 1e-10]
    C = 1 / (2 * alpha * (len(y) if weight is None else weight.sum()))
    svm = LinearSVC(loss="hinge", C=C, dual=True, tol=1e-7, max_iter=10**6, random_state=0)
    if weight is not None:
        svm.fit(features.repeat(weight, axis=0), y.repeat(weight))
        return svm.decision_function(features)
    return svm.fit(features, y).decision_function(features)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "laplacian", "cosine", "chi2"])
def test_separate_stages_are_exact_kernel_svms(kernel):
    X, Z, y = sample(80)
    settings = {"gamma": 0.4, "degree": 2, "coef0": 0.5}
    fitted = model(
        kernel=kernel, router="surrogate", alpha=0.02, max_rounds=0, tol=1e-7, **settings
    ).fit(X, Z, y)
    scores = fitted.hinge_scores(X, Z)
    for stage, columns in enumerate([scale(X), scale(np.hstack([X, Z]))]):
        if kernel == "chi2":
            columns -= columns.min(axis=0)
        gram = pairwise_kernels(columns, metric=kernel, filter_params=True, **settings)
        assert_allclose(scores[:, stage, 1], svm_scores(gram, y, 0.02), atol=5e-3)
    assert fitted.kernel_ == [kernel, kernel]
    assert_array_equal(fitted.alpha_, [0.02, 0.02])
    assert (fitted.router_, fitted.n_rounds_) == ("surrogate", 0)


def test_weights_count_rows_in_the_hinge_block():
    X, Z, y = sample(80)
    weight = np.random.default_rng(0).integers(0, 4, size=80)
    fitted = model(router="surrogate", alpha=0.02, max_rounds=0, tol=1e-7, **RAW)
    scores = fitted.fit(X, Z, y, sample_weight=weight).hinge_scores(X, Z)
    assert_allclose(scores[:, 0, 1], svm_scores(X @ X.T, y, 0.02, weight), atol=5e-3)


@pytest.mark.parametrize("task", [sample, three_classes])
def test_history_falls_to_the_penalised_hinge_c_risk(task):
    X, Z, y = task(400)
    fitted = model(**PAPER, **RAW).fit(X, Z, y)
    history, n_classes = fitted.objective_history_, len(fitted.classes_)
    assert len(history) == fitted.n_rounds_ + 1 > 1
    assert (np.diff(history) < 0).all()

    scores = fitted.hinge_scores(X, Z)
    wrong = np.arange(n_classes) != y[:, None]
    hinge = (np.maximum(scores + 1 / (n_classes - 1), 0) * wrong[:, None]).sum(axis=2)
    soft = (1 - FLOOR) * fitted.defer_proba(X) + FLOOR / 2
    risk = (1 - soft) * hinge[:, 0] + soft * (hinge[:, 1] + COST * n_classes / (n_classes - 1))
    expected = risk.mean()
    for stage, columns in enumerate([[X], [X, Z]]):
        design = np.column_stack([*columns, np.ones(len(y))])
        coef = np.linalg.lstsq(design, scores[:, stage], rcond=None)[0]
        expected += PAPER["alpha"] / 2 * (coef**2).sum()
    # What remains is the router's own penalty, whose coefficients are not public.
    assert 0 < history[-1] - expected < 0.05 * expected


def test_max_rounds_cuts_the_same_descent_short():
    data = three_classes(300)
    whole = model(**PAPER, tol=1e-5).fit(*data).objective_history_
    short = model(**PAPER, tol=1e-5, max_rounds=1).fit(*data).objective_history_
    assert len(whole) > 2
    assert_allclose(short, whole[:2])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("task", [sample, three_classes])
def test_a_stage_predicts_its_argmax_with_probabilities_from_a_temperature(task, kernel):
    fitted = model(kernel=kernel, n_components=40, **PAPER).fit(*task(300))
    X, Z, _ = task(500, seed=1)
    scores, deferred = fitted.hinge_scores(X, Z), fitted.defer(X)
    assert 0 < deferred.mean() < 1
    assert_allclose(scores.sum(axis=2), 0, atol=1e-9)
    answering = scores[np.arange(len(X)), deferred.astype(int)]
    assert_array_equal(fitted.predict(X, Z), answering.argmax(axis=1))
    for stage in (0, 1):
        logits = np.log(fitted.stage_proba(X, Z, option=stage))
        logits -= logits.mean(axis=1, keepdims=True)
        slope = np.vdot(logits, scores[:, stage]) / np.vdot(scores[:, stage], scores[:, stage])
        assert slope > 0
        assert_allclose(logits, slope * scores[:, stage], atol=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_method_comes_close_to_the_best_policy(kernel):
    fitted = model(kernel=kernel, n_components=50, router="surrogate").fit(*sample(1500))
    assert excess_risk(fitted) < 0.02


def test_joint_rounds_specialise_a_stage_that_cannot_fit_every_row():
    # Z decides the rows with x1 > 0; there X points the wrong way, and misleads a separate stage.
    X, Z, _ = sample(1600)
    y = np.where(X[:, 1] > 0, Z[:, 0] - 3 * X[:, 0] > 0, X[:, 0] > 0)
    joint, separate = (
        model(**PAPER, max_rounds=rounds).fit(X[:600], Z[:600], y[:600]) for rounds in (10, 0)
    )
    held_out = X[600:], Z[600:], y[600:]
    assert joint.score(*held_out) > separate.score(*held_out) + 0.02


def test_three_solvers_reach_the_same_model():
    data, (X, Z, _) = three_classes(150), three_classes(500, seed=1)
    newton, *others = (
        model(router="surrogate", alpha=0.02, solver=solver, max_rounds=2).fit(*data)
        for solver in ("newton", "cvxpy", "subgradient")
    )
    for other, tolerance in zip(others, (3e-3, 2e-2), strict=True):
        assert other.solver_ == [other.solver] * 2
        assert other.objective_history_[-1] == pytest.approx(
            newton.objective_history_[-1], rel=tolerance
        )
        assert np.mean(other.predict(X, Z) == newton.predict(X, Z)) > 0.95


@pytest.mark.parametrize("router", ["surrogate", "gain"])
@pytest.mark.parametrize("solver", ["newton", "subgradient"])
def test_a_solver_that_stops_early_warns_and_still_predicts(solver, router):
    X, Z, y = sample(200)
    with pytest.warns(ConvergenceWarning, match=f"{solver}.*max_iter"):
        fitted = model(router=router, alpha=1e-3, solver=solver, max_iter=1, tol=1e-6).fit(X, Z, y)
    assert np.isfinite(fitted.predict_proba(X, Z)).all()


@pytest.mark.parametrize(
    "params",
    [{"solver": "subgradient", "router": "surrogate"}, {"kernel": "auto"}],
    ids=["paper", "defaults"],
)
def test_wide_sparse_data_is_never_made_dense(params):
    n_rows, width = 1000, 20_000
    X, Z, y = sample(n_rows)
    rng = np.random.default_rng(0)
    cells = np.arange(n_rows).repeat(3), rng.integers(width, size=3 * n_rows)
    noise = sparse.csr_matrix((rng.random(3 * n_rows) / 10, cells), shape=(n_rows, width))
    X = sparse.hstack([X, noise], format="csr")
    fitted = model(alpha=0.01, tol=0.02, max_rounds=1, **params)
    tracemalloc.start()
    try:
        predicted = fitted.fit(X, Z, y).predict(X, Z)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < n_rows * width * 8 / 5
    assert (fitted.kernel_, fitted.solver_) == (["linear"] * 2, ["subgradient"] * 2)
    assert np.mean(predicted == y) > 0.8


def gaussian_of_rows(a, b):
    assert a.ndim == 1
    return np.exp(-0.5 * np.sum((a - b) ** 2))


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (gaussian_of_rows, {"kernel": "rbf", "gamma": 0.5}),
        (RBF(1.0), {"kernel": "rbf", "gamma": 0.5}),
        (lambda A, B: A @ B.T, {"kernel": "linear"}),
        # The second stage has three columns, so this also multiplies a 2 x 3 by a 3 x 3 matrix.
        (np.dot, {"kernel": "linear"}),
    ],
    ids=["rows", "matrices", "either", "dot"],
)
def test_a_callable_kernel_matches_the_named_one(function, named):
    X, Z, y = sample(40)
    settings = {"router": "surrogate", "alpha": 0.02, "tol": 1e-7, "max_rounds": 0}
    ours = model(kernel=function, **settings).fit(X, Z, y).hinge_scores(X + 0.1, Z)
    theirs = model(**named, **settings).fit(X, Z, y).hinge_scores(X + 0.1, Z)
    assert_allclose(ours, theirs, atol=5e-3)


@pytest.mark.parametrize("kernel", ["sigmoid", "additive_chi2"])
def test_indefinite_kernels_learn(kernel):
    fitted = model(kernel=kernel, n_components=30, **PAPER).fit(*sample(500))
    assert excess_risk(fitted) < 0.04


def test_the_default_gamma_is_one_over_the_number_of_standardised_columns():
    X, Z, y = sample(60)
    default, explicit = (
        model(kernel="rbf", gamma=gamma, max_rounds=0, **PAPER).fit(X, Z, y).hinge_scores(X, Z)
        for gamma in (None, 1 / 2)
    )
    assert_allclose(default[:, 0], explicit[:, 0], atol=1e-6)
    assert not np.allclose(default[:, 1], explicit[:, 1], atol=1e-2)


def test_a_kernel_on_sparse_columns_matches_their_dense_form():
    X, Z, y = sample(60)
    wide = FunctionTransformer(
        lambda T: sparse.hstack([sparse.csr_matrix(T), sparse.csr_matrix((len(T), 5000))])
    )
    dense, kept_sparse = (
        model(kernel="rbf", router="surrogate", alpha=0.02, tol=1e-7, max_rounds=0, **stages)
        .fit(X, Z, y)
        .hinge_scores(X, Z)
        for stages in (RAW, dict.fromkeys(RAW, wide))
    )
    assert_allclose(kept_sparse, dense, atol=5e-3)


def test_repeated_rows_spend_no_components():
    X, Z, y = sample(30)
    rows = np.tile(np.arange(30), 5)
    settings = {"router": "surrogate", "alpha": 0.02, "tol": 1e-7, "max_rounds": 0}
    fitted = model(kernel="rbf", gamma=3, n_components=30, **settings)
    scores = fitted.fit(X[rows], Z[rows], y[rows]).hinge_scores(X, Z)
    gram = pairwise_kernels(scale(X), metric="rbf", gamma=3)
    assert_allclose(scores[:, 0, 1], svm_scores(gram, y, 0.02), atol=5e-3)


def test_a_kernel_that_gives_nan_is_refused():
    with pytest.raises(ValueError, match="kernel gave NaN"):
        model(kernel=lambda A, B: np.full((len(A), len(B)), np.nan)).fit(*sample(30))


def never_called(A, B):
    pytest.fail("The kernel was computed before the refusal.")


def test_too_many_components_are_refused_before_the_kernel_is_computed():
    with pytest.raises(ValueError, match=r"30,000 components.*Lower n_components"):
        model(kernel=never_called, n_components=10**6).fit(*sample(30_000))


def test_a_problem_past_the_solvers_limit_is_refused_with_the_remedy():
    wide = sparse.eye(20, 30_000, format="csr")
    _, Z, y = sample(20)
    with pytest.raises(ValueError, match=r"solver='newton' takes at most.*solver='subgradient'"):
        model(solver="newton").fit(wide, Z, y)
    X, Z, _ = sample(5005)
    with pytest.raises(ValueError, match="at most 1,000 classes"):
        model(kernel="auto").fit(X, Z, np.arange(5005) // 5)


def test_a_linear_hinge_that_collapses_warns_and_the_remedy_works():
    rng = np.random.default_rng(0)
    y = rng.integers(9, size=450)
    X = np.column_stack([y // 3, y % 3]) + rng.normal(scale=0.15, size=(450, 2))
    Z = rng.normal(size=(450, 1))
    with pytest.warns(UserWarning, match=r'collapsed on these 9 classes.*kernel="rbf"'):
        collapsed = model(**PAPER, max_rounds=0).fit(X, Z, y)
    mended = model(kernel="rbf", n_components=30, max_rounds=0, **PAPER).fit(X, Z, y)
    assert collapsed.score(X, Z, y) < 0.7 < 0.9 < mended.score(X, Z, y)


def test_many_classes_that_a_linear_hinge_can_fit_do_not_warn():
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=300)
    X, Z = np.eye(5)[y] + rng.normal(scale=0.1, size=(300, 5)), rng.normal(size=(300, 1))
    assert model(**PAPER, max_rounds=0).fit(X, Z, y).score(X, Z, y) > 0.95
