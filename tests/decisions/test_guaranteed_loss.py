"""A loss to keep, against a closed form, brute force and simulation."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from decision_models import COSTLY, Dictated, patients
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage import (
    BudgetedDeferral,
    GuaranteedLoss,
    GuaranteedRecall,
    ModelRouter,
    MultiStageClassifier,
    TwoStageClassifier,
    TwoStageRegressor,
)
from sklearn_twostage._rules.loss import upper_bound

POPULATION, TRUTH = patients(20_000, 1)
MODEL = Dictated(costly_features=COSTLY).fit(*patients(1000))
FROZEN = FrozenEstimator(MODEL)


def error(model):
    return np.mean(model.predict(POPULATION) != TRUTH)


def sample(n_rows, seed):
    rows = np.random.default_rng(seed).choice(len(TRUTH), n_rows, replace=False)
    return POPULATION.iloc[rows], TRUTH[rows]


@pytest.mark.parametrize("max_loss", [0.24, 0.29])
def test_it_buys_as_little_as_the_best_threshold(max_loss):
    model = GuaranteedLoss(FROZEN, max_loss).fit(POPULATION, TRUTH)
    never, always = (Dictated(c, costly_features=COSTLY).fit(*patients(1000)) for c in (0.9, 0))
    before, after = (1.0 * (m.predict(POPULATION) != TRUTH) for m in (never, always))
    order = np.argsort(-MODEL.defer_proba(POPULATION))
    errors = before.mean() + np.cumsum((after - before)[order]) / len(order)
    assert error(model) <= max_loss
    assert model.defer(POPULATION).mean() <= np.argmax(errors <= max_loss) / len(order) + 0.02


@pytest.mark.slow
@pytest.mark.parametrize("confidence", [None, 0.9])
def test_over_200_calibrations_the_target_is_kept_as_promised(confidence):
    errors = np.array(
        [
            error(GuaranteedLoss(FROZEN, 0.28, confidence=confidence).fit(*sample(1500, seed)))
            for seed in range(200)
        ]
    )
    if confidence is None:
        assert errors.mean() == pytest.approx(0.28, abs=0.004)
    else:
        assert 0.01 < np.mean(errors > 0.28) <= 0.1


@pytest.mark.parametrize("draw", [stats.bernoulli(0.1), stats.beta(0.3, 2), stats.beta(20, 20)])
def test_the_bound_covers_the_mean(draw):
    bounds = np.array([upper_bound(draw.rvs(200, random_state=s), 0.9) for s in range(400)])
    assert np.mean(bounds < draw.mean()) <= 0.1
    assert bounds.mean() < draw.mean() + 0.05


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_a_target_out_of_reach_names_the_best_that_can_be_met(confidence):
    model = GuaranteedLoss(FROZEN, 0.01, confidence=confidence, random_state=0)
    with pytest.raises(ValueError, match="can't be met") as caught:
        model.fit(*sample(2000, 0))
    best = float(re.search(r"keep is max_loss=([\d.]*\d)", str(caught.value))[1])
    model.set_params(max_loss=best).fit(*sample(2000, 0))
    with pytest.raises(ValueError, match="can't be met"):
        model.set_params(max_loss=best - 0.001).fit(*sample(2000, 0))


@pytest.mark.parametrize("named", [False, True])
def test_repeated_visits_are_no_new_evidence(named):
    table, y = sample(500, 0)
    visits, groups = table.iloc[np.repeat(np.arange(500), 8)], np.repeat(np.arange(500), 8)
    visits = visits + named * np.random.default_rng(0).normal(0, 1e-6, visits.shape)
    model = GuaranteedLoss(FROZEN, 0.29, confidence=0.95, random_state=0)
    once = model.fit(table, y).defer(POPULATION).mean()
    model.fit(visits, y[groups], groups=groups if named else None)
    assert model.defer(POPULATION).mean() == pytest.approx(once, abs=0.05)


def test_one_outsize_group_does_not_cost_the_other_rows():
    (table, y), groups = sample(2000, 0), np.maximum(np.arange(2000), 30)
    model = GuaranteedLoss(FROZEN, 0.28, confidence=0.9, random_state=0)
    alone = model.fit(table, y).defer(POPULATION).mean()
    share = model.fit(table, y, groups=groups).defer(POPULATION).mean()
    assert share == pytest.approx(alone, abs=0.05)


def test_weights_say_whose_loss_counts():
    weight = np.where(np.abs(POPULATION.pulse) < 0.5, 3.0, 1.0)
    model = GuaranteedLoss(FROZEN, 0.3).fit(POPULATION, TRUTH, sample_weight=weight)
    assert 0.29 < np.average(model.predict(POPULATION) != TRUTH, weights=weight) <= 0.3


def test_a_selective_log_stands_for_all_rows():
    chance = np.where(np.abs(POPULATION.pulse) < 0.5, 0.9, 0.2)
    log = POPULATION.copy()
    log.loc[np.random.default_rng(0).random(len(log)) > chance, COSTLY] = np.nan
    model = GuaranteedLoss(FROZEN, 0.26).fit(log, TRUTH, propensity=chance)
    assert error(model) == pytest.approx(0.26, abs=0.012)


@pytest.mark.slow
def test_a_sequence_takes_up_groups_that_did_not_pay_at_its_own_prices():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=9000)
    table = np.outer(y, [1, 1.2, 3]) + rng.normal(size=(9000, 3))
    dear = MultiStageClassifier(0.6, costly_features=[1, 2], stage=LinearDiscriminantAnalysis())
    model = GuaranteedLoss(dear, 0.1, random_state=0).fit(table[:3000], y[:3000])
    model = pickle.loads(pickle.dumps(model))
    done = model.acquire(table[3000:, :1], lambda group, rows: table[3000:][rows, group])
    assert np.mean(done.predictions != y[3000:]) == pytest.approx(0.1, abs=0.015)
    assert_array_equal(done.spend, 0.6 * done.bought.sum(axis=1))
    assert done.bought.sum(axis=1).mean() < 0.9


@pytest.mark.slow
def test_a_regressor_in_a_pipeline():
    y = POPULATION.age + POPULATION.blood * (POPULATION.age > 0)
    stages = {"first_stage": LinearRegression(), "second_stage": None}
    inner = TwoStageRegressor(5, costly_features=[2], **stages)
    model = GuaranteedLoss(make_pipeline(StandardScaler(), inner), 0.3, random_state=0)
    model.fit(POPULATION[:1500], y[:1500])
    assert np.mean((model.predict(POPULATION) - y) ** 2) == pytest.approx(0.3, abs=0.06)
    assert model.defer(POPULATION).mean() < 0.35


@pytest.mark.slow
def test_a_router_reaches_a_share_of_the_large_models_quality():
    rng = np.random.default_rng(0)
    sure = rng.uniform(0.3, 1, 12_000)
    log = pd.DataFrame({"sure": sure, "large": rng.random(12_000)})
    losses = pd.DataFrame({"small": rng.random(12_000) > sure, "large": rng.random(12_000) < 0.05})
    outputs = {"small": ["sure"], "large": ["large"]}
    router = ModelRouter({"small": 0.05, "large": 1.0}, costly_features=outputs)
    model = GuaranteedLoss(router, 0.15, random_state=0).fit(log[:4000], 1.0 * losses[:4000])
    large = model.predict(log) == "large"
    assert np.where(large, losses.large, losses.small).mean() == pytest.approx(0.15, abs=0.015)
    # The best cascade sends on the rows below 0.68, which are 55%.
    assert large.mean() < 0.6


def test_a_dict_as_y_is_refused():
    table, y = sample(100, 0)
    with pytest.raises(TypeError, match=r"y is a dict.*DataFrame\(y\)"):
        GuaranteedLoss(ModelRouter(0.1), 0.25).fit(table, {"small": y, "large": y})


def test_rules_that_would_undo_it_are_refused():
    table, y = sample(2000, 0)
    kept = FrozenEstimator(GuaranteedLoss(FROZEN, 0.25).fit(table, y))
    for model in (BudgetedDeferral(kept, 0.05), GuaranteedRecall(kept, 0.9)):
        with pytest.raises(ValueError, match="Keep one of the two"):
            model.fit(table, y)
    with pytest.raises(ValueError, match="keeps a budget"):
        GuaranteedLoss(BudgetedDeferral(FROZEN, 0.5), 0.3).fit(table, y)


@pytest.mark.slow
@pytest.mark.parametrize("confidence", [None, 0.9])
def test_prices_and_fees_may_be_in_another_unit_than_the_loss(confidence):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=6000)
    table = np.outer(y, [1, 1.2, 3]) + rng.normal(size=(6000, 3))
    terms = {"costly_features": [1, 2], "shared_costs": {(1, 2): 30}, "max_spend": 55}
    dollars = MultiStageClassifier(20, stage=LinearDiscriminantAnalysis(), **terms)
    model = GuaranteedLoss(dollars, 0.15, confidence=confidence, random_state=0)
    model.fit(table[:3000], y[:3000])
    done = model.acquire(table[3000:, :1], lambda group, rows: table[3000:][rows, group])
    assert 0.11 < np.mean(done.predictions != y[3000:]) < 0.17
    assert set(done.spend) == {0, 50}


def queries(n_rows, seed):
    rng = np.random.default_rng(seed)
    sure = rng.uniform(0.3, 1, n_rows)
    wrong = {"small": rng.random(n_rows) > sure, "large": rng.random(n_rows) < 0.05}
    return pd.DataFrame({"sure": sure}), 1.0 * pd.DataFrame(wrong)


ROUTER = ModelRouter({"small": 0.01, "large": 0.2}, costly_features={"small": ["sure"]})


@pytest.mark.slow
def test_a_router_calibrates_on_a_log_in_which_mostly_doubtful_answers_are_graded():
    router = FrozenEstimator(clone(ROUTER).set_params(random_state=0).fit(*queries(1500, 0)))
    log, losses = queries(8000, 1)
    is_graded = np.random.default_rng(2).random(8000) < np.where(log.sure < 0.7, 0.9, 0.3)
    graded = losses.mul(np.where(is_graded, 1, np.nan), axis=0)
    large = GuaranteedLoss(router, 0.2).fit(log, graded).predict(log) == "large"
    assert np.where(large, 0.05, 1 - log.sure).mean() == pytest.approx(0.2, abs=0.02)
    with pytest.raises(ValueError, match="queries of every kind"):
        GuaranteedLoss(router, 0.2).fit(log, losses.where(log.sure < 0.7))


@pytest.mark.slow
def test_no_model_is_fitted_twice(monkeypatch):
    fits, fit = [], ModelRouter.fit

    def counting(self, X, y):
        fits.append((self.c.factor, tuple(X.index)))
        return fit(self, X, y)

    monkeypatch.setattr(ModelRouter, "fit", counting)
    GuaranteedLoss(ROUTER, 0.15, cv=2, random_state=0).fit(*queries(600, 0))
    assert len(set(fits)) == len(fits) > 3


@pytest.mark.slow
def test_a_single_purchase_may_be_priced_in_another_unit_too():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=6000)
    table = np.outer(y, [1, 3]) + rng.normal(size=(6000, 2))
    dollars = TwoStageClassifier(20, costly_features=[1], kernel="linear")
    model = GuaranteedLoss(dollars, 0.15, cv=2, random_state=0).fit(table[:2000], y[:2000])
    done = model.acquire(table[2000:, :1], lambda group, rows: table[2000:][rows, 1])
    assert np.mean(done.predictions != y[2000:]) == pytest.approx(0.15, abs=0.03)
    assert set(done.spend) == {0, 20}
