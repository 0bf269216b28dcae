import pickle

import numpy as np
import pandas as pd
import pytest
from decision_models import CHEAP, COSTLY, OPTIONS, Dictated, patients
from scipy import stats
from scipy.special import expit
from sklearn.base import is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

from sklearn_twostage import (
    BudgetedDeferral,
    GuaranteedRecall,
    MultiStageClassifier,
    TwoStageClassifier,
    TwoStageRegressor,
)
from sklearn_twostage.inspection import compare_policies

PRIOR, SHIFTS, PRICE = 0.1, np.array([1.0, 1.5]), 0.05


def cases(n, seed, prior=PRIOR, shifts=SHIFTS):
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(n) < prior)
    return np.outer(y, shifts) + rng.normal(size=(n, len(shifts))), y


class Exact(Dictated):
    """Its stages give the true log-odds of ``cases``, and its own router never buys."""

    def margin(self, view, costs):
        return -1 - costs

    def logits(self, stage, inputs):
        seen, shifts = np.hstack(inputs.blocks), SHIFTS[: stage + 1]
        odds = np.log(PRIOR / (1 - PRIOR)) + seen @ shifts - shifts @ shifts / 2
        return np.column_stack([0 * odds, odds])


X, Y = cases(3000, 0)
EVEN = stats.qmc.Halton(3, seed=0).random(20000)  # so that new rows add next to no noise
Y_NEW = 1 * (EVEN[:, 0] < PRIOR)
NEW = np.outer(Y_NEW, SHIFTS) + stats.norm.ppf(EVEN[:, 1:])
MODEL = Exact(PRICE, costly_features=[1]).fit(X, Y)


def careful(model, min_recall, X=X, y=Y, *, sample_weight=None, **params):
    wrapper = GuaranteedRecall(FrozenEstimator(model), min_recall, random_state=0, **params)
    return wrapper.fit(X, y, sample_weight=sample_weight)


def least_risk(recall):
    """Return the least risk of any policy with that recall, by the dual of the closed form."""
    x = np.linspace(-7, 8, 1501)[:, None]
    healthy, ill = (1 - PRIOR) * stats.norm.pdf(x), PRIOR * stats.norm.pdf(x, SHIFTS[0])
    extra = np.geomspace(0.1, 300, 300)
    cut = np.log(healthy / ((1 + extra) * ill)) / SHIFTS[1] + SHIFTS[1] / 2
    tested = healthy * stats.norm.sf(cut) + (1 + extra) * ill * stats.norm.cdf(cut, SHIFTS[1])
    best = np.minimum(np.minimum(healthy, (1 + extra) * ill), tested + PRICE * (healthy + ill))
    risks = 0.01 * best.sum(axis=0) - extra * PRIOR * (1 - recall)
    return risks.max()


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_it_is_as_cheap_as_any_policy_of_that_recall(confidence):
    model = careful(MODEL, 0.9, confidence=confidence)
    recall = recall_score(Y_NEW, model.predict(NEW))
    assert recall == pytest.approx(0.92 if confidence else 0.9, abs=0.03)
    assert 1 - model.score(NEW, Y_NEW) == pytest.approx(least_risk(recall), rel=0.02)
    chance = model.predict_proba(NEW)[:, 1]
    np.testing.assert_array_equal(model.predict(NEW), chance > 1 / (2 + model.miss_cost_))
    np.testing.assert_allclose(chance, expit(model.decision_function(NEW)))


@pytest.mark.slow
def test_the_promise_over_200_calibrations():
    # A budget fixes the purchases, which makes a calibration quick. The benchmark moves them too.
    fixed = BudgetedDeferral(FrozenEstimator(MODEL), 1).fit(X)
    recalls = []
    for seed in range(200):
        model = careful(fixed, 0.8, *cases(150, seed, prior=0.5), confidence=0.8)
        odds = np.log((1 - PRIOR) / PRIOR / (1 + model.miss_cost_))
        recalls.append(stats.norm.sf(odds / SHIFTS[0] + SHIFTS[0] / 2, SHIFTS[0]))
    assert 0.08 < np.mean(np.array(recalls) < 0.8) <= 0.2


def test_the_rows_that_test_the_promise_have_no_say_in_the_purchases():
    rows = np.r_[np.flatnonzero(Y == 0)[:500], np.flatnonzero(Y)[:59]]
    other = X[rows] - 2 * Y[rows, None]
    one, two = (careful(MODEL, 0.95, table, Y[rows], confidence=0.95) for table in (X[rows], other))
    np.testing.assert_array_equal(one.defer_proba(NEW), two.defer_proba(NEW))
    assert one.defer(NEW).any()
    assert one.miss_cost_ < two.miss_cost_
    with pytest.raises(ValueError, match=r"at least 59 calibration rows .* there are 58"):
        careful(MODEL, 0.95, X[rows[:-1]], Y[rows[:-1]], confidence=0.95)


def test_few_cases_without_a_promise():
    with pytest.warns(UserWarning, match="at least 19 calibration rows"):
        model = careful(MODEL, 0.95, X[:100], Y[:100])
    assert recall_score(Y[:100], model.predict(X[:100])) == 1
    assert recall_score(Y, careful(MODEL, 1).predict(X)) == 1


def test_a_model_that_finds_enough_is_left_alone():
    model = careful(MODEL, 0.8, pos_label=0)
    assert model.miss_cost_ == 0
    np.testing.assert_array_equal(model.predict(NEW), MODEL.predict(NEW))
    np.testing.assert_array_equal(model.defer_proba(NEW), MODEL.defer_proba(NEW))


def test_weights():
    weight, new_weight = (np.where(table[:, 0] < 0, 3, 1) for table in (X, NEW))
    found = careful(MODEL, 0.9, sample_weight=weight).predict(X)
    assert recall_score(Y, found, sample_weight=weight) == pytest.approx(0.9, abs=0.01)
    with pytest.warns(UserWarning, match="Set max_weight"):
        careful(MODEL, 0.9, sample_weight=weight, confidence=0.9)
    found = careful(MODEL, 0.9, sample_weight=weight, confidence=0.9, max_weight=3).predict(NEW)
    assert 0.9 < recall_score(Y_NEW, found, sample_weight=new_weight) < 0.98


def test_each_row_gets_the_option_that_helps_it():
    (table, y), (new, _) = patients(2000), patients(1000, seed=1)

    class ByAge(Dictated):
        def margin(self, view, costs):
            return -1 - costs

        def logits(self, stage, inputs):
            if not stage:
                return np.outer(inputs.blocks[0].pulse, [1, 0])
            (age, pulse), (result,) = (np.asarray(block).T for block in inputs.blocks)
            helps = (age > 0) == (stage == 2)
            return np.outer(np.where(helps, 5 * (pulse + 1.5 * result), pulse), [1, 0])

    model = ByAge(0.05, costly_features=OPTIONS).fit(table, y)
    routes = careful(model, 0.98, table, y, pos_label="ill").route(new)
    assert np.mean(routes > 0) > 0.5
    assert np.mean((routes == 1 + (new.age > 0))[routes > 0]) > 0.9


def by_row(cheap):
    return (1 - np.eye(2)) * np.where(cheap[:, 0] > 0, 12, 10)[:, None, None]


@pytest.mark.slow
@pytest.mark.parametrize("cost_matrix", [10 * (1 - np.eye(2)), by_row])
def test_a_sequence_takes_up_tests_that_did_not_pay(cost_matrix):
    (table, y), (new, y_new) = (cases(n, n, 0.05, [0.5, 1.3, 1.3]) for n in (2400, 6000))
    alone = MultiStageClassifier(
        1.0,
        costly_features=[1, 2],
        cost_matrix=cost_matrix,
        stage=LinearDiscriminantAnalysis(),
        cv=2,
        random_state=0,
    )
    model = GuaranteedRecall(alone, 0.85, cv=2, random_state=0).fit(table, y)
    done = model.acquire(new[:, :1], lambda group, rows: new[rows, 1 + model.groups_.index(group)])
    # Two standard errors, on the 60 cases of one fold.
    assert recall_score(y_new, done.predictions) == pytest.approx(0.85, abs=0.1)
    assert 0.1 < done.bought.all(axis=1).mean() < done.bought.any(axis=1).mean()
    np.testing.assert_array_equal(done.predictions, pickle.loads(pickle.dumps(model)).predict(new))
    stakes = by_row(new)[:, 0, 1] if callable(cost_matrix) else 10
    risk = np.mean(stakes * (done.predictions != y_new) + done.spend)
    assert 1 - model.score(new, y_new) == pytest.approx(risk)
    assert not hasattr(model, "defer")
    assert alone.fit(table, y).purchases(new).mean() < 0.02


def test_a_frozen_sequence_without_stages_says_so():
    stage = LinearDiscriminantAnalysis()
    alone = MultiStageClassifier(0.05, costly_features=[1], stage=stage, random_state=0)
    alone.fit(*cases(1000, 0, shifts=[1, 0]))
    with pytest.warns(UserWarning, match="no stage for any costly group"):
        assert recall_score(Y, careful(alone, 0.9).predict(X)) == pytest.approx(0.9, abs=0.01)


def test_one_class_of_three():
    y = np.where(Y, "rare", np.where(X[:, 0] > 1, "high", "low"))
    alone = Dictated(0.01, costly_features=[1]).fit(X, y)
    model = careful(alone, 0.9, X, y, pos_label="rare")
    predicted, chances = model.predict(X), model.predict_proba(X)
    assert np.mean(predicted[y == "rare"] == "rare") == pytest.approx(0.9, abs=0.01)
    best = model.classes_[(chances * [1, 1, 1 + model.miss_cost_]).argmax(axis=1)]
    assert np.sum(predicted != best) <= 1  # the row at the threshold may round either way
    assert (model.defer(X) != alone.defer(X)).any()


@pytest.mark.parametrize(("confidence", "n_trained"), [(None, 3000), (0.9, 2000)])
def test_around_a_pipeline(confidence, n_trained):
    table, new = (pd.DataFrame(100 * cells, columns=["x", "z"]) for cells in (X, NEW[:5000]))
    inner = TwoStageClassifier(
        PRICE, costly_features=[1], kernel="linear", alpha=0.01, max_rounds=0
    )
    pipeline = make_pipeline(StandardScaler(), inner)
    model = GuaranteedRecall(pipeline, 0.9, confidence=confidence, random_state=0).fit(table, Y)
    assert model.estimator_[0].n_samples_seen_ == n_trained
    assert is_classifier(model)
    done = model.acquire(new[["x"]], lambda group, rows: new.z.iloc[rows])
    np.testing.assert_array_equal(done.predictions, model.predict(new))
    np.testing.assert_array_equal(model.next_purchase(new[["x"]]) == "Z", model.defer(new))
    assert recall_score(Y_NEW[:5000], done.predictions) == pytest.approx(0.91, abs=0.05)
    risk = compare_policies(model, new, Y_NEW[:5000]).policies["model"].risk
    assert risk == pytest.approx(1 - model.score(new, Y_NEW[:5000]))


def test_with_a_budget():
    (table, y), (new, _) = patients(1000), patients(1000, seed=1)
    alone = Dictated(0.01, costly_features=COSTLY).fit(table, y)
    limited = BudgetedDeferral(FrozenEstimator(alone), 0.2).fit(table[CHEAP])
    both = careful(limited, 0.95, table, y)
    np.testing.assert_array_equal(both.defer(new), limited.defer(new))
    assert recall_score(y, both.predict(table), pos_label="well") == pytest.approx(0.95, abs=0.005)
    with pytest.warns(UserWarning, match="recall no longer holds"):
        BudgetedDeferral(FrozenEstimator(both), 0.1).fit(table)


def test_cases_that_lack_a_result():
    model, gaps = careful(MODEL, 0.9), X.copy()
    bought = np.flatnonzero(model.defer(X) & (Y == 1) & (X[:, 0] < 1))
    gaps[bought[:3], 1] = np.nan
    with pytest.warns(UserWarning, match=r"3 of the .* lack costly cells"):
        careful(MODEL, 0.9, gaps)
    gaps[Y == 1, 1] = np.nan
    with pytest.raises(ValueError, match="calibrate on rows for which everything"):
        careful(MODEL, 0.9, gaps)
    with pytest.raises(ValueError, match=r"All calibration rows lack \['Z'\]"):
        careful(Exact(PRICE).fit(X[:, :1], X[:, 1:], Y), 0.9, X[:, :1])


@pytest.mark.parametrize(
    ("params", "y", "error", "message"),
    [
        ({"min_recall": 95}, Y, ValueError, "min_recall must be"),
        ({"min_recall": 1, "confidence": 0.9}, Y, ValueError, "No number of rows"),
        ({"pos_label": "1"}, Y, ValueError, "not one of the classes"),
        ({"max_weight": 0.5}, Y, ValueError, "max_weight is 0.5"),
        ({}, 0 * Y, ValueError, "No calibration row has the class"),
        ({"estimator": Dictated(costly_features=[1])}, Y + (X[:, 0] > 1), ValueError, "pos_label"),
        ({"estimator": TwoStageRegressor()}, Y, TypeError, "no classifier"),
        (
            {"estimator": FrozenEstimator(careful(MODEL, 0.1, pos_label=0))},
            Y,
            ValueError,
            "already",
        ),
    ],
)
def test_a_failed_fit_leaves_nothing(params, y, error, message):
    model = GuaranteedRecall(FrozenEstimator(MODEL), 0.9).set_params(**params)
    with pytest.raises(error, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    "name",
    [
        "check_estimator_cloneable",
        "check_estimators_unfitted",
        "check_estimators_overwrite_params",
        "check_classifier_not_supporting_multiclass",
        "check_fit_idempotent",
        "check_n_features_in_after_fitting",
    ],
)
def test_scikit_learn_conventions(name):
    inner = Dictated(0.01, costly_features=[-1])
    checks = estimator_checks_generator(GuaranteedRecall(inner, 0.5, cv=2, random_state=0))
    estimator, check = next(pair for pair in checks if pair[1].func.__name__ == name)
    check(estimator)
