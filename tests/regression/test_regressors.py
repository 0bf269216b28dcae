"""The regressors, against Gaussian tasks whose optimum has a closed form."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import d2_absolute_error_score, r2_score
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import estimator_checks_generator

from sklearn_twostage import MultiStageRegressor, TwoStageRegressor, cost_path
from sklearn_twostage._data.tables import StageInputs

NOISE = 0.5
SHARED = {"costly_features": [2], "random_state": 0}
LINEAR = {"first_stage": LinearRegression(), "second_stage": LinearRegression()}


def gaussian(n, seed):
    """Return the columns a, b and z, and y = a + |b| z + noise. Knowing z saves b squared."""
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(n, 3))
    return table, mean_of(table) + NOISE * rng.normal(size=n)


def mean_of(table):
    return table[:, 0] + np.abs(table[:, 1]) * table[:, 2]


def excess_risk(model, c):
    """Return the squared distance from the true mean plus the spend, over the least possible."""
    table = gaussian(5000, 9)[0]
    risk = (model.predict(table) - mean_of(table)) ** 2 + c * model.purchases(table)[:, 0]
    return risk.mean() - np.minimum(table[:, 1] ** 2, c).mean()


TRAIN, TEST = gaussian(1500, 0), gaussian(3000, 1)
FEW = TRAIN[0][:200], TRAIN[1][:200]


@pytest.fixture(scope="module")
def model():
    return TwoStageRegressor(0.5, **SHARED).fit(*TRAIN)


def test_the_squared_error_is_near_the_optimum(model):
    optimum = NOISE**2 + np.minimum(TEST[0][:, 1] ** 2, 0.5).mean()
    assert excess_risk(model, 0.5) < 0.1 * optimum  # always buying is 32% above it
    gain = TEST[0][:, 1] ** 2
    assert np.abs(model.expected_gain(TEST[0]) - gain).mean() < 0.3 * gain.mean()


def test_a_stage_knows_where_it_errs(model):
    rows = np.array([[0, 0.1], [0, 1.8]])
    expected = model.stages_[0](StageInputs([rows])).output[:, 1] * model.policy_.task.unit
    assert_allclose(np.sqrt(expected), np.hypot(NOISE, rows[:, 1]), atol=0.25)


def test_the_absolute_error_is_near_the_optimum():
    fitted = TwoStageRegressor(0.3, loss="absolute_error", **SHARED).fit(*TRAIN)
    table, y = TEST
    without, with_z = np.sqrt(2 / np.pi) * np.hypot(NOISE, [table[:, 1], 0 * y])
    risk = np.abs(y - fitted.predict(table)).mean() + 0.3 * fitted.defer(table).mean()
    assert risk < 1.07 * np.minimum(without, with_z + 0.3).mean()
    spend = 0.3 * fitted.defer(table).mean() / np.abs(y - np.median(y)).mean()
    net = d2_absolute_error_score(y, fitted.predict(table)) - spend
    assert fitted.score(table, y) == pytest.approx(net)


@pytest.mark.parametrize(("loss", "best"), [("squared_error", 1), ("absolute_error", np.log(2))])
def test_a_skewed_y_gets_its_mean_or_its_median(loss, best):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1000, 3))
    scale = np.exp(table[:, 0] / 2)
    fitted = TwoStageRegressor(9, loss=loss, **SHARED).fit(
        table, scale * rng.exponential(size=1000)
    )
    assert np.median(fitted.predict(table) / scale) == pytest.approx(best, rel=0.1)


def test_a_sequence_buys_each_group_where_it_pays():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(4000, 4)), columns=["x", "first", "second", "idle"])
    mean = table["x"] + table["first"] + (table["first"] > 0) * table["second"]
    y = mean + NOISE * rng.normal(size=4000)
    fitted = MultiStageRegressor(0.3, costly_features=["first", "second", "idle"], random_state=0)
    new = table[1200:]
    done = fitted.fit(table[:1200], y[:1200]).acquire(new[["x"]], lambda g, rows: new[g].iloc[rows])
    best = np.column_stack([new["x"] < np.inf, new["first"] > 0, new["x"] > np.inf])
    assert (done.bought == best).mean(axis=0).min() > 0.9
    risk = np.mean((done.predictions - mean[1200:]) ** 2 + done.spend)
    assert NOISE**2 + risk < 1.1 * (NOISE**2 + 0.3 + 0.3 / 2)


@pytest.mark.parametrize(
    ("kind", "loss", "power"),
    [(MultiStageRegressor, "squared_error", 2), (TwoStageRegressor, "absolute_error", 1)],
)
def test_the_unit_of_y_changes_no_decision(kind, loss, power):
    (table, y), new = FEW, TEST[0][:300]
    plain = kind(0.1 * power, loss=loss, **SHARED).fit(table, y)
    assert 0.1 < plain.purchases(new).mean() < 0.9
    unit = 3.7e-9 if power == 1 else 1234.5
    scaled = kind(0.1 * power * unit**power, loss=loss, **SHARED).fit(table, unit * (y + 40))
    assert_array_equal(scaled.purchases(new), plain.purchases(new))
    assert_allclose(scaled.predict(new) / unit - 40, plain.predict(new), atol=1e-9)


@pytest.mark.parametrize("tail", ["one typo", "gross errors"])
def test_heavy_tails_leave_the_policy_intact(tail):
    table, y = TRAIN[0][:800], TRAIN[1][:800].copy()
    if tail == "one typo":
        y[0] = 1e9
    else:
        y[:12] += 100 * np.random.default_rng(0).normal(size=12)
    fitted = MultiStageRegressor(0.5, **SHARED).fit(table, y)
    assert excess_risk(fitted, 0.5) < 0.18  # never buying gives 0.68


def test_codes_that_are_stored_as_numbers_get_an_effect_each():
    rng = np.random.default_rng(0)
    code, effects = rng.integers(60, size=1500), rng.normal(size=60)
    table = np.column_stack([98000 + code, rng.normal(size=(1500, 2))])
    mean = effects[code] + table[:, 1]
    fitted = TwoStageRegressor(**SHARED).fit(table[:900], mean[:900] + NOISE * rng.normal(size=900))
    # The mean of 15 rows is off by a variance of 0.017.
    assert np.mean((fitted.predict(table[900:]) - mean[900:]) ** 2) < 0.04
    assert abs(fitted.predict([[98030.5, 0, 0]])[0]) < 2


def test_score_is_r2_net_of_spend(model):
    table, y = TEST
    weight = np.arange(len(y)) % 3
    variance = np.cov(y, aweights=weight, bias=True)
    spend = 0.5 * np.average(model.defer(table), weights=weight) / variance
    net = r2_score(y, model.predict(table), sample_weight=weight) - spend
    assert model.score(table, y, sample_weight=weight) == pytest.approx(net)
    assert model.score(table[:5], np.ones(5)) == 0


def test_a_new_cost_and_a_path_decide_as_new_fits_do():
    template = TwoStageRegressor(0.01, **LINEAR, **SHARED)
    fitted, new = clone(template).fit(*TRAIN), TEST[0]
    refitted = clone(template).set_params(c=0.6).fit(*TRAIN)
    assert_array_equal(refitted.defer(new), fitted.expected_gain(new) > 0.6)
    assert_array_equal(refitted.defer(new), fitted.with_cost(0.6).defer(new))
    assert_array_equal(refitted.defer(new), cost_path(template, *TRAIN, cs=[0, 0.6])[1].defer(new))
    assert fitted.defer(new).mean() > refitted.defer(new).mean() > 0


def test_own_stages_see_the_real_y_and_their_predictions_are_kept():
    table = TRAIN[0]
    y = np.random.default_rng(0).poisson(np.exp(table[:, 0] / 2 + table[:, 2] / 2))
    frozen = FrozenEstimator(PoissonRegressor(alpha=0).fit(table[:, :2], y))
    fitted = TwoStageRegressor(0.3, first_stage=frozen, second_stage=PoissonRegressor(alpha=0))
    fitted.set_params(cv=KFold(2)).fit(table[:, :2], table[:, 2:], y)
    second, deferred = PoissonRegressor(alpha=0).fit(table, y), fitted.defer(table[:, :2])
    assert 0.1 < deferred.mean() < 0.9
    assert_allclose(fitted.stages_[1].coef_, second.coef_)
    expected = np.where(deferred, second.predict(table), frozen.predict(table[:, :2]))
    assert_allclose(fitted.predict(table[:, :2], table[deferred, 2:]), expected)


def test_several_options_and_rows_without_z():
    table, y = TRAIN[0], TRAIN[0].sum(axis=1)
    Z = {"useful": table[:, 2:].copy(), "idle": TEST[0][:1500, :1]}
    Z["useful"][::3] = np.nan
    fitted = TwoStageRegressor(0.1, random_state=0).fit(
        table[:300, :2], y[:300], Z={name: part[:300] for name, part in Z.items()}
    )
    assert (fitted.route(table[:, :2]) == 1).all()
    assert_allclose(fitted.expected_gain(table[:, :2]).mean(axis=0), [1, 0], atol=0.25)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("kind", [TwoStageRegressor, MultiStageRegressor])
def test_predictions_keep_the_sign_that_y_always_has(kind, sign):
    table, new = FEW[0], TEST[0][:500]
    y = sign * np.maximum(table[:, 0] + table[:, 2], 0)
    stages = LINEAR if kind is TwoStageRegressor else {}
    predicted = sign * kind(0, **stages, **SHARED).fit(table, y).predict(new)
    assert predicted.min() == 0
    if stages:
        assert_allclose(
            predicted, np.maximum(LinearRegression().fit(table, sign * y).predict(new), 0)
        )


def test_wide_sparse_columns():
    X = sparse.random(300, 3000, density=0.002, format="csr", random_state=0)
    Z = TRAIN[0][:300, :1]
    assert TwoStageRegressor(0.1, random_state=0).fit(X, Z, Z[:, 0]).score(X, Z, Z[:, 0]) > 0.8


@pytest.mark.parametrize("kind", [TwoStageRegressor, MultiStageRegressor])
def test_a_constant_y_buys_nothing(kind):
    fitted = kind(0, **SHARED).fit(FEW[0], np.full(200, 0.1))
    assert not fitted.purchases(FEW[0]).any()
    assert fitted.score(FEW[0], np.full(200, 0.1)) == 1


class NoAnswer(DummyRegressor):
    def predict(self, X):
        return np.full(len(X), np.nan)


@pytest.mark.parametrize(
    ("params", "y", "error", "message"),
    [
        ({"loss": "mse"}, FEW[1], ValueError, "loss must be one of"),
        ({"first_stage": LogisticRegression()}, FEW[1], TypeError, "must be a scikit-learn regr"),
        ({"second_stage": NoAnswer()}, FEW[1], ValueError, "one finite number for each row"),
        ({}, ["low", "high"] * 100, ValueError, "use a classifier for labels"),
        ({}, pd.Series([1.5, None] * 100, dtype="Float64"), ValueError, "y contains NaN"),
        ({}, [1.5, None] * 100, ValueError, "y contains NaN"),
        ({}, FEW[1] * 1e200, ValueError, "Scale it down"),
        ({}, FEW[1] * 1e-200, ValueError, "Scale it up"),
        ({}, FEW[0], ValueError, "1d array of numbers"),
    ],
)
def test_bad_input_is_named(params, y, error, message):
    with pytest.raises(error, match=message):
        TwoStageRegressor(**params, **SHARED).fit(FEW[0], y)


QUICK = {"costly_features": [-1], "cv": 2}
CHECKS = [
    *estimator_checks_generator(TwoStageRegressor(on_missing="first_stage", **QUICK)),
    # The other checks would only repeat what the two regressors share.
    *(
        (estimator, check)
        for estimator, check in estimator_checks_generator(
            MultiStageRegressor(on_missing="stop", **QUICK)
        )
        if re.search("regressors_int|equivalence|param|cloneable|fit2d", check.func.__name__)
    ),
]


@pytest.mark.parametrize(
    ("estimator", "check"), CHECKS, ids=lambda part: getattr(part, "func", type(part)).__name__
)
def test_scikit_learn_checks(estimator, check):
    check(clone(estimator))


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("kind", [TwoStageRegressor, MultiStageRegressor])
def test_the_default_price_follows_the_unit_of_y(kind, loss):
    table = np.random.default_rng(0).normal(size=(400, 3))
    y = table[:, 1] + (table[:, 0] > 0) * table[:, 2]
    model = kind(costly_features=[2], loss=loss, random_state=0)
    small, large = (clone(model).fit(table, unit * y) for unit in (1e-3, 1e5))
    bought = small.purchases(table)[:, 0]
    assert bought[table[:, 0] > 0.3].mean() > 0.8 > 0.3 > bought[table[:, 0] < -0.3].mean()
    assert_array_equal(large.purchases(table)[:, 0], bought)
    constant = y.var() if loss == "squared_error" else np.abs(y - np.median(y)).mean()
    errors = np.abs(small.predict(table) / 1e-3 - y) ** (1 + (loss == "squared_error"))
    expected = 1 - errors.mean() / constant - 0.05 * bought.mean()
    assert small.score(table, 1e-3 * y) == pytest.approx(expected)
