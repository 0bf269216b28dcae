"""What ``score`` charges, how the outputs agree, and several costly options."""

import copy
from functools import cache

import numpy as np
import pytest
from input_cases import TABLE, N, X, Y, Z, assert_same, fitted_linear, linear
from numpy.testing import assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import accuracy_score

from sklearn_twostage import MissingCostlyFeaturesError

pd = pytest.importorskip("pandas")

WEIGHT = np.arange(N) % 4
MATRIX = np.array([[0, 1], [4, 0]])


def by_flag(cheap):
    return np.where(cheap["flag"] == 1, 0.02, 0.2)


@pytest.mark.parametrize(
    ("price", "each"), [(None, 0.1), (0, 0), (0.3, 0.3), (by_flag, by_flag(X))]
)
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["equal", "weighted"])
def test_score_is_accuracy_minus_the_spend(price, each, weight):
    model = copy.copy(fitted_linear()).set_params(price=price)
    accuracy = accuracy_score(Y, model.predict(X, Z), sample_weight=weight)
    spend = np.average(each * model.defer(X), weights=weight)
    assert model.score(X, Z, Y, sample_weight=weight) == pytest.approx(accuracy - spend)


def test_deferred_row_is_charged_even_if_its_z_never_came():
    model = copy.copy(fitted_linear()).set_params(on_missing="first_stage")
    accuracy = np.mean(model.stage_proba(X).argmax(axis=1) == Y)
    with pytest.warns(UserWarning, match=f"{model.defer(X).sum()} row.*metrics.estimate_risk"):
        assert model.score(X, Y) == pytest.approx(accuracy - 0.1 * model.defer(X).mean())


def test_class_not_seen_in_fit_is_an_error():
    model = fitted_linear()
    with pytest.warns(UserWarning, match="match none of the classes"):
        assert model.score(X, Z, Y + 2) == pytest.approx(-0.1 * model.defer(X).mean())


def test_plain_score_is_quiet_after_c_is_set():
    model = linear(0.3).set_params(c=0.1).fit(X, Z, Y)
    assert model.score(X, Z, Y) == fitted_linear().score(X, Z, Y)


def test_cost_function_gets_the_cheap_columns_and_rules_out_dear_rows():
    def cost(cheap):
        assert list(cheap) == list(X)
        return 5.0 * (cheap["flag"] == 1) + 0.01

    model = linear(cost, costly_features=list(Z)).fit(TABLE, Y)
    assert_array_equal(X["flag"][model.defer(TABLE)].dropna().unique(), [0])


@cache
def with_matrix():
    return linear(0.2, cost_matrix=MATRIX).fit(X, Z, Y)


def test_score_with_a_cost_matrix_is_in_its_units():
    model = with_matrix()
    cost = MATRIX[Y, model.predict(X, Z)] + 0.2 * model.defer(X)
    assert model.score(X, Z, Y) == pytest.approx(1 - cost.mean())
    with pytest.raises(ValueError, match=r"classes \[2\].*cost_matrix has no row"):
        model.score(X, Z, Y + 1)


def test_cost_matrix_predicts_the_least_expected_cost():
    proba = with_matrix().predict_proba(X, Z)
    assert_array_equal(with_matrix().predict(X, Z), (proba @ MATRIX).argmin(axis=1))
    assert (with_matrix().predict(X, Z) != proba.argmax(axis=1)).any()


@pytest.mark.parametrize(
    ("c", "matrix"),
    [
        (0.2 * 37, MATRIX * 37 + np.array([[5], [-9]])),
        (0.2, pd.DataFrame(MATRIX).iloc[::-1, ::-1]),
    ],
    ids=["other units", "labelled"],
)
def test_same_costs_in_another_form_change_nothing(c, matrix):
    model = linear(c, cost_matrix=matrix).fit(X, Z, Y)
    assert_array_equal(model.defer_proba(X), with_matrix().defer_proba(X))
    assert_array_equal(model.predict(X, Z), with_matrix().predict(X, Z))


@pytest.mark.parametrize(
    ("router", "y"),
    [("surrogate", Y), ("gain", Y + (X["size"] > 30).to_numpy())],
    ids=["2 classes", "3 classes"],
)
def test_outputs_agree_and_come_from_the_stage_that_answers(router, y):
    model = linear(router=router).fit(X, Z, y)
    buy, proba = model.defer(X), model.predict_proba(X, Z)
    assert 0 < buy.sum() < N
    assert_array_equal(buy, model.defer_proba(X) >= 0.5, strict=True)
    assert_same(proba[buy], model.stage_proba(X, Z, option=1)[buy])
    assert_same(proba[~buy], model.stage_proba(X)[~buy])
    assert_array_equal(model.predict(X, Z), proba.argmax(axis=1))
    scores = model.decision_function(X, Z)
    if y.max() == 1:
        assert_same(expit(scores), proba[:, 1])
    else:
        assert_same(softmax(scores, axis=1), proba)


def test_gain_router_defers_by_gain_minus_cost_and_can_be_repriced():
    model = linear(by_flag, router="gain", max_rounds=0).fit(X, Z, Y)
    gain = model.expected_gain(X)
    assert_array_equal(model.defer(X), gain > by_flag(X))
    assert np.diff(model.defer_proba(X)[np.argsort(gain - by_flag(X))]).min() > -1e-9
    middle = float(np.mean(gain))
    for cost in (middle, {"costly": middle}, lambda cheap: np.full(len(cheap), middle)):
        repriced = model.with_cost(cost)
        assert_array_equal(repriced.defer(X), gain > middle)
        assert_array_equal(repriced.hinge_scores(X, Z), model.hinge_scores(X, Z))
    assert model.c is by_flag


# Several options: the kind of case says whether the sign, the blood test or the scan tells.

RNG = np.random.default_rng(0)
CASES = pd.DataFrame(RNG.normal(size=(300, 3)), columns=["sign", "blood", "scan"])
KIND = np.arange(300) % 3
LABELS = CASES.to_numpy()[np.arange(300), KIND] > 0
CASES = CASES.where(KIND[:, None] == np.arange(3), 0).assign(kind=np.array(list("abc"))[KIND])
SIGNS = CASES[["sign", "kind"]]
OPTIONS = {"scan": ["scan"], "blood": ["blood"]}
RESULTS = {name: CASES[columns] for name, columns in OPTIONS.items()}
COSTS = {"blood": 0.02, "scan": 0.1}


@cache
def with_options(router="gain"):
    return linear(COSTS, costly_features=OPTIONS, router=router).fit(CASES, LABELS)


@pytest.mark.parametrize("router", ["surrogate", "gain"])
def test_each_row_is_routed_to_the_option_that_tells(router):
    model = with_options(router)
    routes = model.route(SIGNS)
    assert model.options_ == ["scan", "blood"]
    assert np.mean(routes == np.array([0, 2, 1])[KIND]) > 0.85
    assert_array_equal(model.defer(SIGNS), routes > 0)
    weights = model.route_proba(SIGNS)
    assert_array_equal(weights.argmax(axis=1), routes)
    best = weights[:, 1:].max(axis=1)
    assert_same(model.defer_proba(SIGNS), best / (best + weights[:, 0]))


def test_each_option_is_charged_its_own_price():
    model = with_options()
    spend = np.array([0, 0.1, 0.02])[model.route(CASES)].mean()
    accuracy = np.mean(model.predict(CASES) == LABELS)
    assert model.score(CASES, LABELS) == pytest.approx(accuracy - spend)


def test_separate_z_is_a_dict_by_option_name():
    expected = with_options().predict_proba(CASES)
    model = linear(COSTS, router="gain").fit(SIGNS, RESULTS, LABELS)
    routes, calls = model.route(SIGNS), []
    mixed = {
        "blood": RESULTS["blood"][routes == 2],
        "scan": lambda rows: calls.append(rows) or CASES["scan"].iloc[rows],
    }
    for fitted, given in [(model, RESULTS), (with_options(), RESULTS), (model, mixed)]:
        assert_same(fitted.predict_proba(SIGNS, given), expected)
    assert_array_equal(calls, [np.flatnonzero(routes == 1)])


def test_only_the_chosen_option_must_be_bought():
    model = with_options()
    with pytest.raises(MissingCostlyFeaturesError) as error:
        model.predict(SIGNS, {"blood": RESULTS["blood"]})
    assert_array_equal(error.value.rows, np.flatnonzero(model.route(SIGNS) == 1))
    with pytest.raises(TypeError, match=r"Z must be a dict .*\['scan', 'blood'\]"):
        model.predict(SIGNS, RESULTS["blood"])
    with pytest.raises(ValueError, match=r"Z names \['urine'\]"):
        model.predict(SIGNS, {"urine": RESULTS["blood"]})


def test_option_that_cannot_pay_is_named_and_never_chosen():
    with pytest.warns(UserWarning, match=r"Z\['scan'\] can never pay"):
        model = linear({"blood": 0.02, "scan": 1}, costly_features=OPTIONS).fit(CASES, LABELS)
    assert set(model.route(CASES)) == {0, 2}
