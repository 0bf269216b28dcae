"""The default's learners, each against scikit-learn or a known function."""

import pickle

import numpy as np
import pandas as pd
import pytest
from classifier_tasks import model, one_table, three_classes
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from sklearn_twostage import TwoStageClassifier
from sklearn_twostage._stages.blend.additive import fit_path
from sklearn_twostage._stages.blend.boosting import fit_boosted
from sklearn_twostage._stages.blend.change_points import find_change_points
from sklearn_twostage._stages.blend.jobs import blend_jobs
from sklearn_twostage._stages.blend.objective import Objective, truth_of
from sklearn_twostage._stages.crossfit import Targets
from sklearn_twostage._stages.forest import Forest, extra_trees
from sklearn_twostage._storage.codec import encode
from sklearn_twostage.losses import stage_hinge
from sklearn_twostage.oracles import SlantedSigmoidTask


def targets(y, n_classes=None, cv=KFold(3), weight=None):  # noqa: B008
    classes = None if n_classes is None else np.arange(n_classes)
    return Targets(y, classes, np.ones(len(y)) if weight is None else weight, list(cv.split(y)))


def boosted(X, known):
    return fit_boosted(X, known, find_change_points(X, truth_of(known), 0), 0)


@pytest.mark.parametrize("n_classes", [None, 2, 5])
def test_flat_trees_predict_what_scikit_learns_do(n_classes):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(300, 4)), rng.uniform(1, 2, 300)
    y = rng.normal(size=300) if n_classes is None else rng.choice([0, 1, 3][:n_classes], 300)
    kind, random = (
        ExtraTreeClassifier if n_classes == 5 else ExtraTreeRegressor,
        np.random.RandomState(1),
    )
    trees = [kind(random_state=random, min_samples_leaf=2).fit(X, y, weight) for _ in range(3)]
    forest = extra_trees(X, y, weight, 3, 1, n_classes=n_classes, min_samples_leaf=2)
    on_the_cuts = np.repeat(trees[0].tree_.threshold[:, None], 4, axis=1)
    new = np.vstack([rng.normal(size=(12_000, 4)), on_the_cuts])
    expected = np.zeros((len(new), 5 if n_classes == 5 else 1))
    if n_classes == 5:
        expected[:, [0, 1, 3]] = np.mean([tree.predict_proba(new) for tree in trees], axis=0)
    else:
        expected[:, 0] = np.mean([tree.predict(new) for tree in trees], axis=0)
    assert_allclose(forest(new), expected, atol=1e-6)
    assert_allclose(forest(new[:1]), expected[:1], atol=1e-6)
    assert len(pickle.dumps(encode(forest))) < len(pickle.dumps(trees)) / 4


@pytest.mark.parametrize(("column", "n_unused"), [(1, 0), (2**16, 2**15)], ids=["narrow", "wide"])
def test_a_tree_compares_as_floats_do(column, n_unused):
    """The second split is the one under test. A wide forest has no room to pack its columns."""
    tiny, huge = np.finfo(np.float32).smallest_subnormal, np.finfo(np.float32).max
    cells = np.float32([-np.inf, -huge, -1, -tiny, -0.0, 0.0, tiny, 1, huge, np.inf, np.nan])
    table = np.ones((len(cells), column + 1))
    table[:, column] = cells
    for cut in cells[:-1]:
        nodes = [(1, 0, 0, 0), (0, 0, np.inf, 7), (1, column, cut, 0)]
        nodes += [(0, 0, np.inf, 0), (0, 0, np.inf, 1), *[(0, 0, np.inf, 7)] * n_unused]
        steps, columns, cuts, values = np.transpose(nodes)
        arrays = steps.astype(int), columns.astype(int), np.float32(cuts), values[:, None]
        assert_allclose(Forest(np.array([0]), *arrays, depth=3)(table)[:, 0], cells > cut)


@pytest.mark.parametrize("n_classes", [2, 8])
def test_boosting_is_as_good_as_scikit_learns(n_classes):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(2600, 4)), rng.random(2600) < 0.3, np.zeros(2600)]
    signal = X[:, 0] * (1 - 2 * X[:, 4]) + (X[:, 1] > 0.5) + 0.3 * rng.normal(size=2600)
    y = np.digitize(signal, np.quantile(signal, np.linspace(0, 1, n_classes + 1)[1:-1]))
    _, ours = boosted(X[:600], targets(y[:600], n_classes))
    theirs = HistGradientBoostingClassifier(max_iter=30, max_leaf_nodes=8).fit(X[:600], y[:600])
    assert log_loss(y[600:], ours(X[600:])) < 1.05 * log_loss(
        y[600:], theirs.predict_proba(X[600:])
    )


def test_change_points_are_found_to_the_row_and_trends_are_not_change_points():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(3000, 2)), rng.integers(4, size=3000)]
    y = rng.random(3000) < expit(X[:, 0] + 8 * (X[:, 1] > 0.3) - 4)
    by_class = np.argsort(y)  # which must not order the equal values of the last column
    change_points = find_change_points(X[by_class], 1.0 * y[by_class, None], 0)
    assert change_points.column.tolist() == [1]
    assert change_points.cut[0] == pytest.approx(0.3, abs=0.005)


@pytest.mark.parametrize("width", [5, 1001])
def test_the_additive_path_ends_on_a_ridge_regression(width):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(90, 5)), np.zeros((90, width - 5))]
    X -= X.mean(axis=0)
    y, weight = 7 + 100 * (X[:, 0] + rng.normal(size=90)), np.tile([0.5, 1.5], 45)
    coef, intercept = fit_path(X, Objective(targets(y, weight=weight)))
    fits = [Ridge(alpha).fit(X[:, :5], y, weight) for alpha in 100 * 0.2 ** np.arange(7)]
    errors = [
        np.abs(X @ coef[0, -1] + intercept[0, -1] - fit.predict(X[:, :5])).max() for fit in fits
    ]
    assert min(errors[1:]) < 0.1 * y.std()


@pytest.mark.parametrize("n_classes", [None, 3])
def test_no_learner_sees_the_y_of_the_rows_that_it_is_tested_on(n_classes):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(450, 3)), rng.integers(3, size=450)
    for (job,) in blend_jobs(X, targets(y, n_classes), 0):
        rows, output = map(np.concatenate, zip(*job().held_out, strict=True))
        guess = output[:, 0] if n_classes is None else output @ np.arange(3)
        assert np.corrcoef(guess, y[rows])[0, 1] < 0.12


def test_every_learner_fits_numbers_and_learns_from_the_latest_rows_of_a_series():
    X = np.c_[np.linspace(0, 1, 300), np.random.default_rng(0).normal(size=300)]
    y = 50 + 10 * X[:, 0] + X[:, 1]
    for (job,) in blend_jobs(X, targets(y, cv=TimeSeriesSplit(3)), 0):
        assert np.abs(job().model(X[-50:])[:, 0] - y[-50:]).mean() < 0.6


def test_on_many_rows_the_folds_models_answer_together():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(20_000, 2)).astype(float)
    known = targets(1 * (rng.random(20_000) < 0.2 + 0.6 * X[:, 0] * X[:, 1]), 2)
    assert len(Objective(known).sets) == 3
    assert_allclose(boosted(X, known)[1](np.array([[1.0, 1], [0, 1]]))[:, 1], [0.8, 0.2], atol=0.02)


def test_the_default_is_near_the_bayes_risk_on_the_papers_task():
    task = SlantedSigmoidTask(n_classes=3)
    fitted = TwoStageClassifier(0.05, random_state=0).fit(*task.sample(3000, random_state=0))
    assert task.risk(fitted, 0.05, n_points=2**12) - task.bayes_risk(0.05) < 0.005


def test_without_heads_the_hinge_scores_minimise_the_expected_hinge():
    X, Z, y = three_classes(100)
    costs = np.array([[0, 1, 4], [1, 0, 1], [2, 1, 0]])
    fitted = model(kernel="auto", cost_matrix=costs, cv=2).fit(X, Z, y)
    scores, proba = fitted.hinge_scores(X, Z)[:, 1], fitted.stage_proba(X, Z, option=1)
    expected = sum(proba[:, k] * stage_hinge(scores, np.full(100, k), costs) for k in range(3))
    assert_allclose(expected, 3 / 2 * (proba @ costs).min(axis=1))
    assert_allclose(scores.sum(axis=1), 0, atol=1e-12)
    assert (fitted.n_rounds_, fitted.n_iter_, fitted.alpha_.tolist()) == (0, 1, [0, 0])


def test_naming_a_solver_puts_hinge_heads_on_the_blend():
    table, y = one_table(100)
    fitted = model(kernel="auto", solver="newton", costly_features=[2], cv=2).fit(table, y)
    assert (fitted.kernel_, fitted.solver_) == (["blend"] * 2, ["newton"] * 2)
    assert fitted.score(*one_table(500, seed=1)) > 0.85


def test_the_default_names_the_kernel_settings_that_it_ignores():
    table, y = one_table(60)
    fitted = model(kernel="auto", costly_features=[2], cv=2, gamma=2.0)
    with pytest.warns(UserWarning, match="ignores degree and gamma"):
        fitted.set_params(degree=2).fit(table, y)
    assert fitted.set_params(degree=3).fit(table[:40], y[:40]).kernel_ == ["rbf"] * 2


def test_too_many_classes_are_refused_without_naming_a_solver():
    table, _ = one_table(5005)
    with pytest.raises(ValueError, match=r"^y holds 1,001 distinct values, but at most 1,000"):
        model(kernel="auto", costly_features=[2]).fit(table, np.arange(5005) // 5)


def test_sparse_one_hot_codes_give_the_linear_model_that_dense_ones_give():
    rng = np.random.default_rng(0)
    codes = rng.integers(90, size=(400, 5))
    X, Z = pd.DataFrame(np.char.add("v", codes.astype(str))), rng.normal(size=(400, 1))
    y = (codes[:, 0] % 2) + Z[:, 0] > 0.5
    thin, full = (
        model(solver=solver, alpha=0.01, router="surrogate", max_rounds=0).fit(X, Z, y)
        for solver in ("auto", "newton")
    )
    assert_array_equal(thin.solver_, ["subgradient"] * 2)
    assert_allclose(thin.hinge_scores(X, Z), full.hinge_scores(X, Z), atol=0.1)
