"""The policy that chooses row by row, where each class is told by other columns."""

import pickle
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from sklearn_twostage import (
    BudgetedDeferral,
    GuaranteedLoss,
    GuaranteedRecall,
    MultiStageClassifier,
    inspection,
    metrics,
)

TESTS = [f"t{k}" for k in range(14)]
PRICES = dict(zip(TESTS, np.linspace(0.015, 0.025, len(TESTS)), strict=True))
PRICE = np.array(list(PRICES.values()))


def faults(n, seed, blur=0.0):
    """Each of eight faults fixes three neighbouring readings, which are otherwise skewed noise."""
    rng = np.random.default_rng(seed)
    y, readings = rng.integers(8, size=n), rng.beta(2, 2, (n, len(TESTS)))
    for bit in range(3):
        readings[np.arange(n), y + bit] = (y >> bit & 1) + rng.uniform(-0.15, 0.15, n)
    readings += blur * rng.normal(size=readings.shape)
    return pd.DataFrame(np.exp(2 * readings), columns=TESTS).assign(age=rng.random(n)), y


TRAIN, NEW, OTHER = faults(600, 0), faults(600, 1), faults(600, 2)
X, Y = NEW


def laboratory(group, rows):
    return X[group].iloc[rows]


def is_row_by_row(model):
    return set(map(len, model.stages_)) == {0, len(TESTS)}


@contextmanager
def needing(evidence):
    """Settle the contest with the graph, which is close on sharp readings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sklearn_twostage._training.row_by_row._EVIDENCE", evidence)
        patch.setattr("sklearn_twostage._training.row_by_row._HOPELESS", np.inf)
        yield


@pytest.fixture(scope="module")
def model():
    with needing(-np.inf):
        return MultiStageClassifier(PRICES, costly_features=TESTS, random_state=0).fit(*TRAIN)


@pytest.mark.slow
def test_held_out_risk_picks_the_better_kind_of_policy(model):
    train, test = faults(1200, 0, blur=0.15), faults(4000, 1, blur=0.15)
    chosen = clone(model).fit(*train)
    with needing(np.inf):
        graph = clone(model).fit(*train)
    assert is_row_by_row(chosen)
    assert chosen.score(*test) > graph.score(*test)
    sharp = train[0].t0 > train[0].t1
    assert not is_row_by_row(clone(model).fit(train[0], sharp))


def test_rows_take_many_paths_at_a_low_risk(model):
    bought = model.purchases(X)
    risk = np.mean(model.predict(X) != Y) + (bought @ PRICE).mean()
    assert is_row_by_row(model)
    assert len(np.unique(bought, axis=0)) > 40
    assert risk < PRICE[1:9].sum() * 0.8  # well under the bare price of the telling readings
    assert model.score(X, Y) == pytest.approx(1 - risk)


def test_serving_is_predicting_and_an_unbought_cell_never_matters(model):
    bought, done = model.purchases(X), model.acquire(X[["age"]], laboratory)
    assert_array_equal(done.bought, bought)
    assert_allclose(done.probabilities, model.predict_proba(X))
    garbled = X.assign(**X[TESTS].where(bought, -5.0))
    assert_allclose(model.predict_proba(garbled), done.probabilities)
    assert_allclose(model.predict_proba(X[7:8]), done.probabilities[7:8])


def test_results_in_hand_are_used_and_outages_gone_round(model):
    full = model.acquire(X, laboratory)
    assert full.spend.sum() == 0
    assert np.mean(full.predictions == Y) > 0.97
    first = TESTS[model.purchases(X).sum(axis=0).argmax()]
    done = model.acquire(X[["age"]], laboratory, unavailable=[first])
    assert not done.bought[:, TESTS.index(first)].any()
    assert np.mean(done.predictions == Y) > 0.85


def test_a_pickle_goes_on_where_it_stopped(model):
    run = model.start(X[["age"]][:50])
    for group, rows in run.order().items():
        run.receive(group, rows, laboratory(group, rows))
    restored, run = pickle.loads(pickle.dumps((model, run)))
    assert_allclose(restored.acquire(run, laboratory).probabilities, model.predict_proba(X[:50]))


def test_caps_fees_prerequisites_weights_and_stakes_by_row_hold(model):
    def stakes(cheap):
        return (0.5 + 2 * cheap["age"].to_numpy())[:, None, None] * (1 - np.eye(8))

    terms = {"requires": {"t7": ["t4"]}, "shared_costs": {("t3", "t4"): 0.002}, "max_spend": 0.11}
    weight = np.random.default_rng(0).uniform(0.5, 1.5, len(Y))
    with needing(-np.inf):
        own = clone(model).set_params(**terms, cost_matrix=stakes)
        own.fit(*TRAIN, sample_weight=weight)
    done = own.acquire(X[["age"]], laboratory)
    assert is_row_by_row(own)
    assert_allclose(done.spend, done.bought @ PRICE + 0.002 * done.bought[:, 3:5].any(axis=1))
    assert 0.1 < done.spend.max() <= 0.11 + 1e-9
    assert done.bought[:, 7].any()
    assert done.bought[done.bought[:, 7], 4].all()
    assert done.spend[X.age > 0.7].mean() > done.spend[X.age < 0.3].mean()


def test_a_budget_is_spent_to_the_last_row(model):
    limited = BudgetedDeferral(FrozenEstimator(model), 0.05, unit="spend").fit(X)
    assert 0.049 < (limited.purchases(X) @ PRICE).mean() <= 0.05
    assert_array_equal(limited.acquire(X[["age"]], laboratory).bought, limited.purchases(X))
    share = BudgetedDeferral(FrozenEstimator(model), 0.5).fit(X)
    assert share.purchases(X).any(axis=1).mean() == pytest.approx(0.5, abs=0.02)


def test_a_recall_is_kept_by_other_purchases(model):
    hardest = np.bincount(Y, model.predict(X) == Y) / np.bincount(Y)
    label = hardest.argmin()
    careful = GuaranteedRecall(FrozenEstimator(model), 0.98, pos_label=label).fit(X, Y)
    assert np.mean(careful.predict(X)[label == Y] == label) >= 0.98 > hardest[label]
    # Other rows are checked harder and likely cases less, so the total may go either way.
    assert (careful.purchases(X) != model.purchases(X)).any()
    assert careful.score(X, Y) > model.score(X, Y) - 0.03
    assert_array_equal(pickle.loads(pickle.dumps(careful)).predict(X), careful.predict(X))


def test_a_loss_is_kept_for_less(model):
    thrifty = GuaranteedLoss(FrozenEstimator(model), 0.2).fit(X[:300], Y[:300])
    assert 0.1 < np.mean(thrifty.predict(X[:300]) != Y[:300]) <= 0.2
    bought = thrifty.purchases(X)
    assert bought.sum() < model.purchases(X).sum()
    values = inspection.group_values(thrifty, X, Y)
    assert_allclose([values.groups[name].share_bought for name in TESTS], bought.mean(axis=0))


@pytest.mark.slow
def test_a_recall_is_calibrated_on_the_folds_own_models(model):
    careful = GuaranteedRecall(model, 0.97, pos_label=3, cv=2, random_state=0)
    with needing(-np.inf):
        careful.fit(*faults(1200, 3))
    table, y = faults(4000, 4)
    assert is_row_by_row(careful)
    assert np.mean(careful.predict(table)[y == 3] == 3) > 0.94


def test_reports_agree_with_the_model(model):
    table, y = X[:200], Y[:200]
    risk, bought = 1 - model.score(table, y), model.purchases(table)
    assert f"{risk:.3f}"[:-1] in str(inspection.compare_policies(model, table, y))
    assert metrics.estimate_risk(model, table, y).risk == pytest.approx(risk)
    chart = inspection.PurchaseFlowDisplay.from_estimator(model, table, y)
    assert chart.share @ chart.spend == pytest.approx((bought @ PRICE).mean())
    told = inspection.explain_purchases(model, table[:1])
    assert set(told.steps[-1].seen) == set(np.array(TESTS)[bought[0]])
    assert "Answer" in str(told)


def test_its_risk_is_estimated_from_a_log(model):
    served = model.acquire(X[["age"]], laboratory)
    risk = 1 - model.score(X, Y)
    assert metrics.estimate_risk(model, served.table, Y).risk == pytest.approx(risk)
    log = X.copy()
    log.loc[np.random.default_rng(0).random(len(X)) < 0.5, TESTS] = np.nan
    assert metrics.estimate_risk(model, log, Y).risk == pytest.approx(risk, abs=0.03)


def test_empty_results_count_in_the_estimate_from_a_log(model):
    table, y = faults(4000, 5)
    table[TESTS] = table[TESTS].mask(np.random.default_rng(0).random((4000, len(TESTS))) < 0.15)
    served = model.acquire(table[["age"]], lambda group, rows: table[group].iloc[rows])
    risk = np.mean(served.predictions != y) + served.spend.mean()
    bought = np.tile(np.random.default_rng(1).random((4000, 1)) < 0.4, len(TESTS))
    table[TESTS] = table[TESTS].where(bought)
    estimate = metrics.estimate_risk(model, table, y, bought=bought)
    assert estimate.risk == pytest.approx(risk, abs=0.012)


def test_a_monitor_sees_a_broken_reading(model):
    monitor, first = inspection.Monitor(model).fit(*OTHER), model.next_purchase(X[["age"]])[0]
    assert not monitor.check(model.acquire(X[["age"]], laboratory)).alarms
    broken = model.acquire(X[["age"]], lambda g, rows: laboratory(g, rows) / (1 + (g == first)))
    assert first in {alarm.subject for alarm in monitor.check(broken).alarms}
