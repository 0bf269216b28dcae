"""Budgets and recalls, with exploring, gaps, ties, repeated visits and several classes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from decision_models import CHEAP, COSTLY, Dictated, patients
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from sklearn_twostage import (
    BudgetedDeferral,
    GuaranteedLoss,
    GuaranteedRecall,
    MultiStageClassifier,
)

pytestmark = pytest.mark.slow

NEW, Y = patients(20_000, 1)
MODEL = Dictated(0.05, costly_features=COSTLY).fit(*patients(1000))
FROZEN = FrozenEstimator(MODEL)


def laboratory(group, rows):
    return NEW.iloc[rows][COSTLY]


def clinic(n_rows, seed, n_classes=2):
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    return np.outer(y, [1, 1.2, 2]) + rng.normal(size=(n_rows, 3)), y


def sequence(n_classes=2):
    stage = LinearDiscriminantAnalysis()
    model = MultiStageClassifier(0.02, costly_features=[1, 2], stage=stage, random_state=0)
    return FrozenEstimator(model.fit(*clinic(1500, 0, n_classes)))


@pytest.mark.parametrize(("unit", "budget"), [("share", 0.1), ("spend", 0.005)])
@pytest.mark.parametrize("explore", [0.02, 0.05])
def test_a_budget_covers_the_rows_that_explore(unit, budget, explore):
    model = BudgetedDeferral(FROZEN, budget, unit=unit).fit(patients(8000, 2)[0])
    done = model.acquire(NEW[CHEAP], laboratory, explore=explore, random_state=0)
    assert done.bought.mean() == pytest.approx(0.1, abs=0.008)
    with pytest.raises(ValueError, match="would break the budget"):
        model.acquire(NEW[CHEAP], laboratory, explore=0.2)


@pytest.mark.parametrize("gaps", [0.01, 0.03, 0.1, 0.3])
def test_a_budget_in_money_takes_any_share_of_gaps(gaps):
    table, y = clinic(4000, 1)
    table[:, 1:][np.random.default_rng(0).random((4000, 2)) < gaps] = np.nan
    model = BudgetedDeferral(sequence(), 0.015, unit="spend").fit(table, y)
    assert 0.02 * model.purchases(clinic(8000, 2)[0]).sum(axis=1).mean() == pytest.approx(
        0.015, rel=0.06
    )


@pytest.mark.parametrize(("unit", "budget"), [("share", 0.3), ("spend", 0.015)])
def test_a_budget_is_used_where_rows_have_three_levels(unit, budget):
    level = np.random.default_rng(0).integers(-1, 2, len(NEW)) / 2
    coarse = NEW.assign(age=0.0, pulse=level)
    model = BudgetedDeferral(FROZEN, budget, unit=unit).fit(coarse[:5000])
    assert model.defer(coarse[5000:]).mean() == pytest.approx(0.3, abs=0.015)
    alone = [model.next_purchase(coarse[CHEAP][k : k + 1])[0] for k in range(300)]
    assert pd.notna(alone).mean() == pytest.approx(0.3, abs=0.1)


@pytest.mark.parametrize("promise", ["recall", "budget"])
def test_a_promise_holds_with_repeated_visits(promise):
    broken, groups = 0, np.repeat(np.arange(200), 10)
    for seed in range(60):
        table, y = patients(200, 100 + seed)
        visits = table.iloc[groups] + np.random.default_rng(seed).normal(0, 0.01, (2000, 4))
        if promise == "recall":
            model = GuaranteedRecall(FROZEN, 0.85, confidence=0.95, random_state=0)
            answers = model.fit(visits, y[groups], groups=groups).predict(NEW)
            broken += np.mean(answers[Y == "well"] == "well") < 0.85
        else:
            model = BudgetedDeferral(FROZEN, 0.2, confidence=0.95, random_state=0)
            broken += model.fit(visits, groups=groups).defer(NEW).mean() > 0.2
    assert broken <= 6  # 3 are allowed on average, and over 6 once in 30 runs


def test_several_classes_count_as_a_case():
    model = GuaranteedRecall(sequence(3), 0.97, pos_label=[1, 2], random_state=0)
    model.fit(*clinic(4000, 1, 3))
    table, y = clinic(10_000, 2, 3)
    answers = model.predict(table)
    assert np.mean(answers[y > 0] > 0) == pytest.approx(0.97, abs=0.01)
    assert np.mean(answers[y == 2] == 2) > 0.8
    with pytest.raises(ValueError, match="names every class"):
        model.set_params(pos_label=[0, 1, 2]).fit(table, y)


@pytest.mark.parametrize("nested", [False, True])
def test_a_recall_leaves_a_frozen_model_as_it_is(nested):
    frozen = sequence()
    before = pickle.dumps(frozen.estimator), frozen.estimator.get_params()
    GuaranteedRecall(make_pipeline(frozen) if nested else frozen, 0.98).fit(*clinic(1500, 1))
    assert (pickle.dumps(frozen.estimator), frozen.estimator.get_params()) == before


def test_exploring_takes_no_purchase_that_a_loss_rests_on():
    model, (table, y) = sequence(), clinic(2000, 1)
    thrifty = GuaranteedLoss(model, 0.2).fit(table, y)
    spend = 0.02 * thrifty.purchases(table).sum(axis=1).mean()
    both = BudgetedDeferral(FrozenEstimator(thrifty), 1.1 * spend, unit="spend").fit(table)
    with pytest.raises(ValueError, match="that the loss rests on"):
        both.start(table[:, :1], explore=0.1)


def test_a_budget_without_room_for_exploring_asks_for_a_refit_first():
    budget = BudgetedDeferral(FROZEN, 0.005).fit(NEW)
    with pytest.raises(ValueError, match=r"no room for exploring\. Fit it anew, and raise"):
        budget.start(NEW[CHEAP], explore=0.01)


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_rows_that_share_a_whole_number_are_no_copies(confidence):
    table, y = clinic(3000, 1)
    table[:, 0] = (20 * table[:, 0]).round()  # such as an age, or a count of tokens
    stage = LinearDiscriminantAnalysis()
    model = MultiStageClassifier(0.002, costly_features=[1, 2], stage=stage, random_state=0)
    frozen = FrozenEstimator(model.fit(table[:1000], y[:1000]))
    limited = BudgetedDeferral(frozen, 0.001, unit="spend", confidence=confidence, random_state=0)
    spend = 0.002 * limited.fit(table[1000:]).purchases(table[1000:]).sum(axis=1).mean()
    assert (0.85 if confidence else 0.97) < spend / 0.001 <= 1
    if confidence is None:
        careful = GuaranteedRecall(frozen, 0.96, random_state=0)
        answers = careful.fit(table[1000:], y[1000:]).predict(table[1000:])
        assert 0.96 <= answers[y[1000:] == 1].mean() < 0.965
