"""The classifier among scikit-learn's tools, and the life of its fitted state."""

import copy

import numpy as np
import pandas as pd
import pytest
from classifier_tasks import COST, PAPER, assert_same_model, model, one_table, sample, three_classes
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.validation import check_is_fitted

from sklearn_twostage import TwoStageClassifier, TwoStageClassifierCV
from sklearn_twostage.metrics import make_risk_scorer

TABLE, Y = one_table(300)
X, Z = TABLE[:, :2], TABLE[:, 2:]
FOLDS, GRID = KFold(2), {"c": [0.0, COST, 0.9]}


def in_table(**params):
    return model(costly_features=[2], **PAPER, **params)


@pytest.fixture(scope="module")
def grid_scores():
    """The mean held-out score of each candidate at the price, by a plain loop."""
    scores = np.zeros(3)
    for train, test in FOLDS.split(X):
        for k, c in enumerate(GRID["c"]):
            fitted = model(c, **PAPER).fit(X[train], Z[train], Y[train])
            right = fitted.predict(X[test], Z[test]) == Y[test]
            scores[k] += np.mean(right - COST * fitted.defer(X[test])) / 2
    return scores


def test_a_search_over_c_charges_the_price(grid_scores):
    search = GridSearchCV(in_table(price=COST), GRID, cv=FOLDS).fit(TABLE, Y)
    assert_allclose(search.cv_results_["mean_test_score"], grid_scores)
    assert search.best_params_ == {"c": COST}
    assert_array_equal(search.predict(TABLE), in_table().fit(TABLE, Y).predict(TABLE))


def test_a_search_routes_z_without_a_request(grid_scores):
    search = GridSearchCV(model(price=COST, **PAPER), GRID, cv=FOLDS)
    with config_context(enable_metadata_routing=True):
        search.fit(X, Y, Z=Z)
    assert_allclose(search.cv_results_["mean_test_score"], grid_scores)


def test_a_search_over_c_without_a_price_warns():
    with pytest.warns(UserWarning, match=r"smallest c wins.*price"):
        search = GridSearchCV(in_table(), GRID, cv=FOLDS).fit(TABLE, Y)
    assert search.best_params_ == {"c": 0.0}
    with pytest.warns(UserWarning, match="smallest c wins"):
        GridSearchCV(make_pipeline(in_table()), {"twostageclassifier__c": [0.0, 0.2]}, cv=2).fit(
            TABLE, Y
        )


def test_a_scorer_stands_in_for_the_price(grid_scores):
    search = GridSearchCV(in_table(), GRID, cv=FOLDS, scoring=make_risk_scorer(COST))
    assert_allclose(search.fit(TABLE, Y).cv_results_["mean_test_score"], grid_scores - 1)


def test_scoring_at_one_c_stays_quiet(grid_scores):
    estimator = in_table(c=0.5).set_params(c=COST)
    assert cross_val_score(estimator, TABLE, Y, cv=FOLDS).mean() == pytest.approx(grid_scores[1])
    search = GridSearchCV(estimator, {"max_rounds": [10]}, cv=FOLDS).fit(TABLE, Y)
    assert search.best_score_ == pytest.approx(grid_scores[1])
    assert estimator.fit(TABLE, Y).score(TABLE, Y) == pytest.approx(search.score(TABLE, Y))


@pytest.mark.parametrize("method", ["predict", "decision_function"])
def test_cross_val_predict_matches_a_loop(method):
    expected = [
        getattr(in_table().fit(TABLE[train], Y[train]), method)(TABLE[test])
        for train, test in FOLDS.split(TABLE)
    ]
    found = cross_val_predict(in_table(), TABLE, Y, cv=FOLDS, method=method)
    assert_allclose(found, np.concatenate(expected))


def test_a_pipeline_hands_named_columns_to_the_classifier():
    frame = pd.DataFrame(TABLE, columns=["a", "b", "z"])
    scaler = StandardScaler().set_output(transform="pandas")
    pipeline = make_pipeline(scaler, model(costly_features=["z"], **PAPER)).fit(frame, Y)
    scaled = StandardScaler().fit_transform(TABLE)
    alone = in_table().fit(scaled, Y)
    assert_allclose(pipeline.predict_proba(frame), alone.predict_proba(scaled), atol=1e-6)
    assert pipeline.score(frame, Y) == pytest.approx(alone.score(scaled, Y))


def test_a_clone_is_unfitted_and_refits_to_the_same_model():
    fitted = model(kernel="rbf", n_components=20).fit(X, Z, Y)
    twin = clone(fitted)
    assert vars(twin) == fitted.get_params()
    assert_same_model(twin.fit(X, Z, Y), fitted, X, Z)
    assert_same_model(copy.deepcopy(fitted), fitted, X, Z)


def test_c_is_the_only_positional_parameter():
    assert TwoStageClassifier(0.2).c == 0.2
    with pytest.raises(TypeError, match="positional"):
        TwoStageClassifier(0.2, 0.2)


def test_a_second_fit_leaves_nothing_of_the_first():
    cheap, costly, y = three_classes(100)
    frame = pd.DataFrame(np.hstack([cheap, costly]), columns=["a", "b", "z"])
    fresh = model(**PAPER)
    reused = model(costly_features=["z"], cost_matrix=1 - np.eye(3), alpha=0.01)
    reused.fit(frame, np.array(["u", "v", "w"])[y]).set_params(**fresh.get_params())
    assert vars(reused.fit(X, Z, Y)).keys() == vars(fresh.fit(X, Z, Y)).keys()
    assert not hasattr(reused, "expected_gain")
    assert_same_model(reused, fresh, X, Z)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize(
    "estimator",
    [model(**PAPER), TwoStageClassifierCV([COST], price=COST, kernel="linear", cv=2, **PAPER)],
    ids=["classifier", "cv"],
)
def test_a_fit_that_fails_or_is_interrupted_keeps_the_earlier_model(estimator, error):
    def stop(table):
        raise error

    estimator = clone(estimator).fit(X, Z, Y).set_params(second_stage=FunctionTransformer(stop))
    before, unfitted = estimator.predict_proba(X, Z), clone(estimator)
    for failing in estimator, unfitted:
        with pytest.raises(error):
            failing.fit(X, Z, 1 - Y)
    np.testing.assert_array_equal(estimator.predict_proba(X, Z), before)
    assert vars(unfitted).keys() == unfitted.get_params(deep=False).keys()
    with pytest.raises(NotFittedError):
        check_is_fitted(unfitted)


def test_a_seeded_fit_leaves_the_global_generator_alone():
    before = np.random.get_state()  # noqa: NPY002
    model(kernel="auto", cv=2).fit(*sample(60))
    after = np.random.get_state()  # noqa: NPY002
    assert_array_equal(before[1], after[1])
    assert before[2:] == after[2:]


@pytest.mark.parametrize(
    "bad",
    [
        {"kernel": "precomputed"},
        {"gamma": 0},
        {"degree": -1},
        {"coef0": "one"},
        {"n_components": 0},
        {"alpha": 0},
        {"alpha": "best"},
        {"solver": "lbfgs"},
        {"tol": 0},
        {"max_iter": 0},
        {"max_rounds": -1},
        {"router": "confidence"},
        {"n_jobs": 1.5},
        {"verbose": -1},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(bad))} must"):
        model(**bad).fit(X, Z, Y)
