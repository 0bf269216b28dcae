import pickle

import numpy as np
import pandas as pd
import pytest
from decision_models import CHEAP, COSTLY, OPTIONS, Dictated, by_age, patients
from sklearn import config_context
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage.metrics import make_risk_scorer, two_stage_risk

TABLE, Y = patients(200)
WEIGHT = np.random.default_rng(0).integers(0, 4, len(Y))
MONEY = np.array([[10, 5000], [200, 0]])


def test_risk_equals_a_loop_over_the_rows():
    rng = np.random.default_rng(0)
    y, predicted, routes = rng.integers(3, size=(3, 50))
    matrix, weight, scan = rng.random((3, 3)), rng.random(50), rng.random(50)
    total = sum(
        weight[i] * (matrix[y[i], predicted[i]] + [0, 0.2, scan[i]][routes[i]]) for i in range(50)
    )
    shared = {"sample_weight": weight, "cost_matrix": matrix}
    risk = two_stage_risk(y, predicted, routes, {"blood": 0.2, "scan": scan}, **shared)
    assert risk == pytest.approx(total / weight.sum())
    reordered = {"scan": scan, "blood": 0.2}
    assert risk == two_stage_risk(
        y, predicted, routes, reordered, options=["blood", "scan"], **shared
    )


@pytest.mark.parametrize(
    "deferred", [[True, False], [1, 0], [1.0, 0.0], pd.array([True, False], dtype="boolean")]
)
@pytest.mark.parametrize("y", [["a", "b"], [7, -3], [True, False], pd.Categorical(["a", "b"])])
def test_forms_of_labels_and_decisions(y, deferred):
    assert two_stage_risk(y, [y[0], y[0]], deferred, 0.2) == pytest.approx(0.6)


def test_classes_of_the_cost_matrix():
    frame = pd.DataFrame([[200, 0], [0, 5000]], index=["well", "ill"], columns=["ill", "well"])
    assert two_stage_risk(["ill"], ["well"], [True], 320, cost_matrix=frame) == 5320
    assert two_stage_risk(["ill"], ["ill"], [False], 320, cost_matrix=frame) == 0
    arguments = ["ill"], ["ill"], [False], 320
    assert two_stage_risk(*arguments, cost_matrix=[[0, 1], [2, 3]], labels=["well", "ill"]) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_true": []}, "y_true must be a vector"),
        ({"y_pred": [0]}, "y_pred must have one value for each of the 2 rows"),
        ({"y_pred": ["0", "1"]}, "same type"),
        ({"deferred": True}, "deferred must have one value"),
        ({"deferred": [0.3, 0.9]}, "booleans or routes from 0 to 1, got 0.3"),
        ({"deferred": [0, 2]}, "a price for each option"),
        ({"c": {"a": 1, "b": 2}}, "does not say which one"),
        ({"c": {"a": 1}, "options": ["b"]}, "c prices the options"),
        ({"c": -1}, "must not be negative"),
        ({"c": np.nan}, "c contains NaN"),
        ({"c": [1, 2, 3]}, "c must have one value"),
        ({"sample_weight": [0, 0]}, "Every sample_weight is zero"),
        ({"cost_matrix": 1 - np.eye(3)}, "Name all its classes with labels"),
        ({"cost_matrix": MONEY, "labels": [0, 0]}, "each class of cost_matrix once"),
        ({"cost_matrix": MONEY, "labels": [0, 2]}, r"y_true holds \[1\]"),
        ({"y_true": pd.Series([0, 1]), "y_pred": pd.Series([0, 1], [1, 0])}, "different indexes"),
    ],
)
def test_risk_refuses(change, message):
    valid = {"y_true": [0, 1], "y_pred": [0, 1], "deferred": [True, False], "c": 0.1}
    with pytest.raises(ValueError, match=message):
        two_stage_risk(**valid | change)


def test_costs_of_the_wrong_type():
    with pytest.raises(TypeError, match=r"pass c\(X\)"):
        two_stage_risk([0], [0], [True], len)
    with pytest.raises(TypeError, match="price must be a number"):
        make_risk_scorer(None)
    with pytest.raises(ValueError, match="price must be a number >= 0"):
        make_risk_scorer({"scan": -1})


@pytest.mark.parametrize(
    ("params", "price"),
    [
        ({"costly_features": COSTLY}, 0.3),
        ({"costly_features": COSTLY}, lambda cheap: cheap.sum(axis=1).abs()),
        ({"costly_features": COSTLY, "cost_matrix": MONEY, "c": 700}, 320),
        ({"costly_features": OPTIONS, "gain": by_age}, {"scan": 0.3, "blood": 0.1}),
    ],
)
def test_scorer_is_score_minus_one(params, price):
    model = Dictated(price=price, **params).fit(TABLE, Y)
    assert 0 < model.defer(TABLE).mean() < 1
    score = make_risk_scorer(price)(model, TABLE, Y, sample_weight=WEIGHT)
    assert score == pytest.approx(model.score(TABLE, Y, sample_weight=WEIGHT) - 1)


def test_scorer_without_costly_features_is_minus_the_error():
    with pytest.warns(UserWarning, match="No costly features"):
        model = Dictated().fit(TABLE, Y)
    assert make_risk_scorer(1)(model, TABLE, Y) == -np.mean(model.predict(TABLE) != Y)


@pytest.mark.parametrize("matrix", [MONEY, pd.DataFrame(MONEY, ["ill", "well"], ["ill", "well"])])
def test_scorer_with_its_own_cost_matrix(matrix):
    model = Dictated(costly_features=COSTLY).fit(TABLE, Y)
    errors = MONEY[1 * (Y == "well"), 1 * (model.predict(TABLE) == "well")]
    scorer = pickle.loads(pickle.dumps(make_risk_scorer(320, cost_matrix=matrix)))
    assert scorer(model, TABLE, Y) == pytest.approx(-np.mean(errors + 320 * model.defer(TABLE)))
    assert repr(scorer).startswith("make_risk_scorer(320, cost_matrix=")


def test_scorer_drives_a_search_over_a_pipeline_and_scores_it():
    pipeline = make_pipeline(StandardScaler(), Dictated(costly_features=[2, 3]))
    scorer = make_risk_scorer(0.9)
    search = GridSearchCV(pipeline, {"dictated__c": [0.01, 0.6]}, scoring=scorer, cv=2).fit(
        TABLE, Y
    )
    assert search.best_params_ == {"dictated__c": 0.6}
    assert scorer(FrozenEstimator(search), TABLE, Y) == -np.mean(search.predict(TABLE) != Y)
    assert repr(scorer) == "make_risk_scorer(0.9)"


def test_weights_reach_one_of_several_scorers():
    model, scoring = Dictated(costly_features=COSTLY), {"risk": make_risk_scorer(0.1)}
    search = GridSearchCV(model, {"c": [0.1]}, scoring=scoring, refit=False, cv=2)
    search.fit(TABLE, Y, sample_weight=WEIGHT)
    assert -1 < search.cv_results_["mean_test_risk"][0] < 0


def test_scorer_receives_routed_z_and_weights():
    X, Z, folds = TABLE[CHEAP], TABLE[COSTLY], KFold(2)
    expected = [
        Dictated(price=0.1)
        .fit(X.iloc[train], Z.iloc[train], Y[train], sample_weight=WEIGHT[train])
        .score(X.iloc[test], Z.iloc[test], Y[test], sample_weight=WEIGHT[test])
        for train, test in folds.split(X)
    ]
    with config_context(enable_metadata_routing=True):
        model, scorer = Dictated().set_fit_request(sample_weight=True), make_risk_scorer(0.1)
        shared = {"scoring": scorer, "cv": folds, "params": {"Z": Z, "sample_weight": WEIGHT}}
        with pytest.raises(UnsetMetadataPassedError):
            cross_val_score(model, X, Y, **shared)
        scorer.set_score_request(sample_weight=True)
        np.testing.assert_allclose(cross_val_score(model, X, Y, **shared) + 1, expected)
        with pytest.raises(TypeError, match="only Z and sample_weight"):
            scorer.set_score_request(groups=True)
