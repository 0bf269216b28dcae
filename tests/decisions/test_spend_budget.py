"""Budgets in money, budgets around every kind of model, and budgets on weighted rows."""

import numpy as np
import pandas as pd
import pytest
from decision_models import CHEAP, COSTLY, OPTIONS, Dictated, patients
from scipy import sparse, stats
from scipy.optimize import linprog
from sklearn.base import is_classifier, is_regressor
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_twostage import BudgetedDeferral, ModelRouter, MultiStageClassifier, TwoStageRegressor
from sklearn_twostage._rules.threshold import lower_tail

TABLE, Y = patients(1000)
NEW, Y_NEW = patients(4000, seed=1)
PRICES = {"blood": 0.01, "scan": 0.05}


def gains(cheap):
    return stats.norm.cdf(cheap[:, :2]) * [0.1, 0.3]


MODEL = Dictated(PRICES, gain=gains, costly_features=OPTIONS).fit(TABLE, Y)


def limited(model, budget, X=TABLE, *, sample_weight=None, unit="spend", **params):
    wrapper = BudgetedDeferral(FrozenEstimator(model), budget, unit=unit, random_state=0, **params)
    return wrapper.fit(X, sample_weight=sample_weight)


def spend(model, table):
    """Return the bills for a table that holds every result."""
    return model.start(table, bought=model.purchases(table)).spend


@pytest.mark.parametrize("budget", [0.002, 0.015])
def test_the_money_goes_where_a_linear_programme_sends_it(budget):
    bought, prices = limited(MODEL, budget, TABLE[CHEAP]).purchases(TABLE), [0.01, 0.05]
    spent, net = (bought @ prices).sum(), gains(TABLE.to_numpy()) - prices
    assert 1001 * budget - 0.1 < spent <= 1001 * budget - 0.05 + 1e-9
    limits = sparse.vstack([sparse.kron(sparse.eye(1000), [1, 1]), np.tile(prices, (1, 1000))])
    best = linprog(-net.ravel(), limits, np.r_[np.ones(1000), spent])
    assert (bought * net).sum() == pytest.approx(-best.fun)


def test_the_two_ends():
    assert not limited(MODEL, 0).defer(NEW).any()
    loose = limited(MODEL, 0.049)
    assert loose.threshold_ == 1
    np.testing.assert_array_equal(loose.route_proba(NEW), MODEL.route_proba(NEW))


def test_ties_use_the_budget_and_decide_each_row_alone():
    alike = Dictated(PRICES, gain=lambda cheap: gains(0 * cheap), costly_features=OPTIONS)
    model = limited(alike.fit(TABLE, Y), 0.02)
    routes = model.route(TABLE)
    assert np.bincount(routes).tolist() == [0, 751, 249]
    assert [model.route(TABLE[i : i + 1])[0] for i in range(20)] == routes[:20].tolist()


def test_the_budget_is_in_the_prices_that_score_charges():
    def by_age(cheap):
        return 1 + cheap.age**2

    model = Dictated(0.01, price=by_age, costly_features=COSTLY).fit(TABLE, Y)
    assert spend(limited(model, 0.3), NEW).mean() == pytest.approx(0.3, rel=0.1)
    # A promise can't cover bills above any that it saw.
    young = TABLE[TABLE.age.abs() < 1]
    deferred = limited(model, 5, young, confidence=0.9).defer(NEW)
    np.testing.assert_array_equal(deferred, model.defer(NEW) & (by_age(NEW) <= by_age(young).max()))


@pytest.mark.parametrize("low", [0.0, 0.3])
def test_the_tail_bound_holds_for_any_two_bills(low):
    totals, high = np.arange(50), np.arange(51)
    chances = stats.binom.pmf(high, 50, (0.4 - low) / (1 - low))
    exact = (low * (50 - high) + high <= totals[:, None]) @ chances
    bound = lower_tail(totals, 50, 0.4, all_or_nothing=False)
    assert (exact <= bound + 1e-12).all()
    assert bound[10] < 0.01


@pytest.mark.slow
def test_the_promise_over_200_calibrations():
    model = Dictated(PRICES, gain=gains).fit(
        TABLE[CHEAP].to_numpy(), Y, Z=dict(TABLE[COSTLY].items())
    )
    samples = np.random.default_rng(0).normal(size=(200, 300, 2))
    factors = [limited(model, 0.015, X, confidence=0.8).threshold_ for X in samples]
    net = gains(NEW.to_numpy()) - np.multiply.outer(np.array(factors), [[0.01, 0.05]])
    means = np.where(net.max(axis=2) < 0, 0, np.where(net.argmax(axis=2), 0.05, 0.01)).mean(axis=1)
    assert np.mean(means > 0.015) <= 0.2
    assert means.mean() > 0.012


@pytest.fixture(scope="module")
def sequence():
    model = MultiStageClassifier(
        {"blood": 0.01, "scan": 0.02},
        costly_features=COSTLY,
        shared_costs={("blood", "scan"): 0.005},
        stage=LinearDiscriminantAnalysis(),
        random_state=0,
    )
    return model.fit(*patients(1000, seed=2))


@pytest.mark.parametrize("budget", [0.005, 0.015])
def test_a_sequence_pays_its_fees_from_the_budget(sequence, budget):
    model = limited(sequence, budget)
    assert spend(sequence, TABLE).mean() > 0.02
    assert 1001 * budget - 0.07 < spend(model, TABLE).sum() <= 1001 * budget - 0.035 + 1e-9
    done = model.acquire(NEW[CHEAP], lambda group, rows: NEW[group].iloc[rows])
    assert done.spend.mean() == pytest.approx(budget, rel=0.12)
    assert 1 - model.score(NEW, Y_NEW) == pytest.approx(
        np.mean((done.predictions != Y_NEW) + done.spend)
    )
    assert is_classifier(model)
    assert not hasattr(model, "defer")


def test_a_sequence_needs_results_to_know_its_spend(sequence):
    assert (
        limited(sequence, 0.2, TABLE[CHEAP], unit="share").purchases(TABLE).any(axis=1).sum() == 199
    )
    for cheap in (TABLE[CHEAP], TABLE.assign(blood=np.nan, scan=np.nan)):
        with pytest.raises(ValueError, match="lack costly cells"):
            limited(sequence, 0.015, cheap)
    gaps = TABLE.copy()
    gaps.iloc[:30, 2:] = np.nan
    with pytest.warns(UserWarning, match="spending the most"):
        assert limited(sequence, 0.015, gaps).threshold_ >= limited(sequence, 0.015).threshold_


@pytest.mark.slow
def test_a_regressor_in_a_pipeline():
    stage, y = LinearRegression(), TABLE.pulse + TABLE.blood * (2 + TABLE.age.clip(-2, 2))
    inner = TwoStageRegressor(
        0.5, costly_features=[2, 3], first_stage=stage, second_stage=stage, cv=2
    )
    pipeline = make_pipeline(StandardScaler(), inner)
    model = BudgetedDeferral(pipeline, 0.1, unit="spend", confidence=0.6, random_state=0)
    assert is_regressor(model)
    assert not hasattr(model, "predict_proba")
    done = model.fit(TABLE, y).acquire(NEW[CHEAP], lambda group, rows: NEW[COSTLY].iloc[rows])
    assert done.spend.mean() == pytest.approx(0.1, abs=0.025)
    np.testing.assert_allclose(done.predictions, model.predict(NEW))
    assert model.expected_gain(NEW)[~done.bought[:, 0]].max() <= 0.5 * model.threshold_ + 1e-6
    assert model.expected_gain(NEW)[done.bought[:, 0]].min() >= 0.5 * model.threshold_ - 1e-6


def test_a_router_always_calls_a_model():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"length": rng.random(1500), "confidence": rng.random(1500)})
    wrong = rng.random((2, 1500))
    losses = pd.DataFrame({"small": wrong[0] > log.confidence, "large": wrong[1] < 0.05})
    router = ModelRouter({"small": 0.01, "large": 0.2}, costly_features={"small": ["confidence"]})
    model = BudgetedDeferral(router, 0.06, unit="spend", cv=2, random_state=0)
    model.fit(log[:500], losses[:500])
    assert spend(model.estimator_, log).mean() > 0.12
    assert spend(model, log[500:]).mean() == pytest.approx(0.06, abs=0.012)
    assert model.purchases(log).any(axis=1).all()
    assert (limited(model.estimator_, 0.01, log).predict(log) == "small").all()
    with pytest.raises(ValueError, match=r"No policy keeps a budget of 0.005.* cost 0.01 a row"):
        limited(model.estimator_, 0.005, log)
    with pytest.raises(ValueError, match='unit="spend"'):
        limited(model.estimator_, 0.5, log, unit="share")


@pytest.mark.filterwarnings("ignore:.*too few to keep")
def test_heavy_weights():
    model = Dictated(0, gain=lambda cheap: stats.norm.cdf(cheap[:, 0]))
    model.fit(TABLE[CHEAP].to_numpy(), TABLE[COSTLY], Y)

    def shares(**params):  # the oldest 3% weigh 8, which makes them 20% of the population
        for X in np.random.default_rng(0).normal(size=(150, 60, 2)):
            weight = np.where(stats.norm.sf(X[:, 0]) < 0.03, 8, 1)
            threshold = limited(
                model, 0.3, X, sample_weight=weight, unit="share", **params
            ).threshold_
            rate = max(1 - stats.logistic.ppf(threshold) / 10, 0)
            yield (rate + 7 * min(rate, 0.03)) / 1.21

    assert np.mean(list(shares())) == pytest.approx(0.3, abs=0.03)
    assert np.mean(np.array(list(shares(confidence=0.9, max_weight=8))) > 0.3) <= 0.1
    with pytest.warns(UserWarning, match="no row can have a sample_weight above"):
        next(shares(confidence=0.9))


def test_weights_and_groups_reach_a_pipeline_inside_a_search():
    weight, groups = np.arange(1000) % 2, np.arange(1000) // 50
    pipeline = make_pipeline(FunctionTransformer(), Dictated(0.01, costly_features=COSTLY))
    model = BudgetedDeferral(
        GridSearchCV(pipeline, {}, cv=GroupKFold(2)), 0.2, cv=2, random_state=0
    )
    model.fit(TABLE, Y, sample_weight=weight, groups=groups)
    assert model.estimator_.best_estimator_[-1].n_rows_ == 500
    assert model.defer(NEW).mean() == pytest.approx(0.2, abs=0.04)
