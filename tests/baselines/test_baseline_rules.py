"""Each baseline against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from scipy.stats import kstest
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_twostage._data.row_hash import row_uniforms
from sklearn_twostage.baselines import ConfidenceCascade, LearningToDefer
from sklearn_twostage.oracles import FiniteTask, GaussianTask, SlantedSigmoidTask
from sklearn_twostage.solvers import _softmax

X, Z, y = GaussianTask([[0, 0, 0], [1.5, 1, 2]], n_cheap=2).sample(400, random_state=0)
TABLE, CV = np.hstack([X, Z]), KFold(4)
BAYES = {"first_stage": GaussianNB(), "second_stage": GaussianNB(), "cv": CV}


@pytest.mark.parametrize("c", [0, 0.05, 0.2, 0.9])
def test_the_tuned_threshold_is_the_best_out_of_fold(c):
    first = cross_val_predict(GaussianNB(), X, y, cv=CV, method="predict_proba")
    second = cross_val_predict(GaussianNB(), TABLE, y, cv=CV)

    def risk(threshold):
        return np.where(
            first.max(axis=1) < threshold, c + (second != y), first.argmax(1) != y
        ).mean()

    model = ConfidenceCascade(c, **BAYES).fit(X, Z, y)
    assert risk(model.threshold_) == pytest.approx(min(map(risk, [*first.max(axis=1), 2])))
    confidence = GaussianNB().fit(X, y).predict_proba(X).max(axis=1)
    assert_array_equal(model.defer(X), confidence < model.threshold_)


def test_the_threshold_from_cost_is_accuracy_minus_cost():
    accuracy = np.mean(cross_val_predict(GaussianNB(), TABLE, y, cv=CV) == y)
    model = ConfidenceCascade(0.07, rule="cost", n_jobs=1, **BAYES).fit(X, Z, y)
    assert model.threshold_ == pytest.approx(accuracy - 0.07)


def test_a_frozen_stage_is_judged_on_the_tested_rows_only():
    first, second = GaussianNB().fit(X[:300], y[:300]), GaussianNB().fit(TABLE[:300], y[:300])
    frozen = {"first_stage": FrozenEstimator(first), "second_stage": FrozenEstimator(second)}
    held_out = ConfidenceCascade(**frozen).fit(X[300:], Z[300:], y[300:])
    split = ConfidenceCascade(
        first_stage=GaussianNB(),
        second_stage=FrozenEstimator(second),
        cv=[(np.arange(300), np.arange(300, 400))],
    )
    assert split.fit(X, Z, y).threshold_ == pytest.approx(held_out.threshold_)


def test_default_stages_are_logistic_regressions():
    X, Z, y = SlantedSigmoidTask(3).sample(600, random_state=0)
    model = ConfidenceCascade(random_state=0).fit(X, Z, y)
    for option, table in enumerate([X, np.hstack([X, Z])]):
        features = np.column_stack([StandardScaler().fit_transform(table), np.ones(600)])
        reference = LogisticRegression(fit_intercept=False, tol=1e-9).fit(features, y)
        proba = model.stage_proba(X, Z, option=option)
        assert_allclose(proba, reference.predict_proba(features), atol=1e-3)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_soft_targets_are_reproduced(container):
    mass = np.random.RandomState(0).dirichlet(np.ones(12)).reshape(4, 3)
    coef = _softmax.fit_softmax(container(np.eye(4)), mass, 1e-9)
    assert_allclose(softmax(coef, axis=1), mass / mass.sum(axis=1, keepdims=True), atol=1e-4)


def test_a_fit_that_stops_early_warns(monkeypatch):
    monkeypatch.setattr(_softmax, "MAX_ITER", 1)
    with pytest.warns(ConvergenceWarning, match="Raise alpha"):
        LearningToDefer().fit(X, Z, y)


def test_soft_deferral_defers_with_probability_one_minus_confidence():
    model = ConfidenceCascade(rule="soft", random_state=0).fit(X, Z, y)
    rows = np.random.RandomState(0).normal(0.7, 1, (40_000, 2))
    doubt, deferred = 1 - model.stage_proba(rows).max(axis=1), model.defer(rows)
    for band in np.array_split(np.argsort(doubt), 4):
        assert deferred[band].mean() == pytest.approx(doubt[band].mean(), abs=0.015)
    assert (model.set_params(random_state=1).fit(X, Z, y).defer(rows) != deferred).any()


def test_the_coins_are_uniform_even_on_a_grid():
    grid = np.indices((60, 60)).reshape(2, -1).T
    coins = row_uniforms(grid, seed=0)
    assert len(np.unique(coins)) == len(grid)
    assert kstest(coins, "uniform").pvalue > 0.01


def test_the_coins_do_not_depend_on_the_container():
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    table = np.array([[0, 1.1], [np.nan, -0.0], [3, 1e300], [0, 0]])
    with_none = np.where(np.isnan(table), None, table)
    for other in [sparse.csr_matrix(table), pd.DataFrame(table), pl.DataFrame(table), with_none]:
        assert_array_equal(row_uniforms(other, 1), row_uniforms(table, 1))
    words = pd.DataFrame({"word": ["a", "b", None, "a"]})
    coins = row_uniforms(words, 1)
    assert_array_equal(row_uniforms(words.astype("category"), 1), coins)
    assert coins[0] == coins[3] != coins[1]


@pytest.mark.parametrize("costs", [None, [[0, 1, 4], [2, 0, 1], [6, 3, 0]]])
@pytest.mark.parametrize("seed", range(3))
def test_learning_to_defer_is_consistent(seed, costs):
    task = FiniteTask(np.random.RandomState(seed).dirichlet([0.6] * 45).reshape(5, 3, 3))
    X, Z, y, weight = task.support()
    tree = make_pipeline(DecisionTreeClassifier())
    expert = tree.fit(np.hstack([X, Z]), y, decisiontreeclassifier__sample_weight=weight)
    c = 0.12 if costs is None else 0.3
    model = LearningToDefer(
        c,
        kernel="rbf",
        gamma=10,
        alpha=1e-8,
        cost_matrix=costs,
        second_stage=FrozenEstimator(expert),
    ).fit(X, Z, y, sample_weight=weight)
    assert task.evaluate(model, c, cost_matrix=costs).excess < 1e-6
