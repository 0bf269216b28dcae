"""Fits on a selective log should answer as fits on complete data do."""

import pickle

import numpy as np
import pandas as pd
import pytest
from logged_data import PRICE, QUICK, STAGES, TASK, log, quick, sequence, two_tests
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_twostage as ts
from sklearn_twostage import baselines
from sklearn_twostage.metrics import estimate_risk

TABLE, Y, CHANCE = log(1500)
NEW, Y_NEW, _ = log(6000, lambda x, y: 1, seed=1)
BEST = TASK.bayes_model(PRICE)
BEST_RISK = np.mean(BEST.predict(NEW[:, :1], NEW[:, 1:]) != Y_NEW)
BEST_RISK += PRICE * BEST.defer(NEW[:, :1]).mean()
SHARED = {"c": PRICE, "costly_features": [1], "random_state": 0}


def excess(model):
    """Return the model's risk as a multiple of the least possible."""
    return (1 - model.score(NEW, Y_NEW)) / BEST_RISK


def second_stage_error(model):
    exact = TASK.posterior(NEW[:, :1], NEW[:, 1:])
    return np.abs(model.stage_proba(NEW, option=1) - exact).mean()


def test_the_default_repairs_selection_on_the_outcome():
    model = ts.TwoStageClassifier(**SHARED).fit(TABLE, Y)
    assert excess(model) < 1.06
    assert model.stage_proba(NEW)[:, 1].mean() == pytest.approx(0.25, abs=0.02)
    assert model.objective_history_[-1] == pytest.approx(BEST_RISK, abs=0.025)


def test_known_chances_come_before_estimated_ones():
    assert second_stage_error(quick().fit(TABLE, Y, propensity=CHANCE)) < 0.025
    with pytest.warns(UserWarning, match="seems worse"):
        assert second_stage_error(quick().fit(TABLE, Y, propensity=0.3)) > 0.1


@pytest.mark.parametrize(
    "rule",
    [lambda x, y: expit(x - 1), lambda x, y: expit(y * (2 + x) - 1.5 - x / 2)],
    ids=["column", "column and outcome"],
)
def test_other_rules_of_selection(rule):
    assert excess(quick().fit(*log(1500, rule)[:2])) < 1.06


def test_a_fair_sample_and_complete_rows_are_taken_as_they_are():
    for share in 0.4, 1:
        table, y, _ = log(600, lambda x, y, share=share: share)
        model, bought = quick().fit(table, y), ~np.isnan(table[:, 1])
        plain = STAGES["second_stage"].fit(table[bought], y[bought])
        assert_allclose(model.stages_[1].coef_, plain.coef_)


@pytest.mark.parametrize("elsewhere", [None, np.nan], ids=["known for all", "only where bought"])
def test_known_chances_that_follow_only_the_columns_need_no_weights(elsewhere):
    table, y, chance = log(600, lambda x, y: expit(x / 2))
    bought = ~np.isnan(table[:, 1])
    model = quick().fit(table, y, propensity=np.where(bought, chance, elsewhere or chance))
    assert_allclose(
        model.stages_[1].coef_, STAGES["second_stage"].fit(table[bought], y[bought]).coef_
    )


@pytest.mark.filterwarnings("ignore:The new model seems worse")  # of the fit that buys noise
def test_uneven_chances_are_no_evidence_for_noise():
    buys = []
    for seed in range(6):
        table, y, chance = log(800, lambda x, y: np.where(y == 1, 1, 0.05), seed)
        table[:, 1] = 0 * table[:, 1] + np.random.default_rng(seed + 99).normal(size=len(y))
        buys.append(quick().fit(table, y, propensity=chance).defer(NEW).mean() > 0.05)
    assert sum(buys) <= 1  # the router's test lets noise pass about once in ten times


@pytest.mark.parametrize(
    "model",
    [
        ts.TwoStageClassifier(kernel="linear", alpha=0.001, cv=2, **SHARED),
        ts.TwoStageClassifier(kernel="linear", alpha=0.001, router="surrogate", cv=2, **SHARED),
        baselines.ConfidenceCascade(cv=2, **SHARED, **STAGES),
        baselines.CrossEntropyTwoStage(kernel="linear", **SHARED),
        baselines.LearningToDefer(kernel="linear", cv=2, **SHARED),
    ],
    ids=["hinge", "surrogate", "cascade", "cross-entropy", "learning to defer"],
)
def test_other_classifiers_repair_their_second_stage(model):
    # Among the tested rows the odds of class 1 are 5 times too high: it would answer it for 35%.
    model.fit(TABLE, Y, propensity=CHANCE)
    assert model.stage_proba(NEW, option=1).argmax(axis=1).mean() == pytest.approx(0.21, abs=0.04)


def test_the_networks_repair_their_second_stage():
    pytest.importorskip("torch")
    from sklearn_twostage.neural import TwoStageMLPClassifier

    model = TwoStageMLPClassifier(max_iter=10, **SHARED).fit(TABLE, Y, propensity=CHANCE)
    assert model.stage_proba(NEW, option=1)[:, 1].mean() == pytest.approx(0.25, abs=0.05)


def test_a_stage_without_weights_is_named_and_still_calibrated():
    with pytest.warns(UserWarning, match="takes no sample_weight.*selective buying"):
        model = quick(second_stage=LinearDiscriminantAnalysis()).fit(TABLE, Y)
    assert second_stage_error(model) < 0.04


def test_a_regressor_recovers_the_true_line():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1500, 2))
    y = table @ [1, 1] + rng.normal(size=1500)
    table[rng.random(1500) > np.where(y > 1, 0.9, 0.2), 1] = np.nan
    stages = {"first_stage": LinearRegression(), "second_stage": LinearRegression()}
    model = ts.TwoStageRegressor(0.1, costly_features=[1], **stages, **QUICK).fit(table, y)
    line = model.stages_[1]
    assert_allclose([*line.coef_, line.intercept_], [1, 1, 0], atol=0.12)  # 0.4 if uncorrected


def test_three_classes_keep_their_shares():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 1200, p=[0.6, 0.3, 0.1])
    table = np.outer(y, [0.5, 1]) + rng.normal(size=(1200, 2))
    logged = table.copy()
    logged[rng.random(1200) > np.array([0.15, 0.5, 0.9])[y], 1] = np.nan
    shares = quick().fit(logged, y).stage_proba(table, option=1).mean(axis=0)
    assert_allclose(shares, [0.6, 0.3, 0.1], atol=0.04)


def test_a_sequence_in_which_each_test_led_to_the_next():
    (table, y), new = two_tests(1500), two_tests(6000, seed=1)
    logged, luck = table.copy(), np.random.default_rng(2).random((2, len(y)))
    logged[luck[0] > np.where(y, 0.9, 0.3), 1:] = np.nan
    logged[luck[1] > expit(table[:, 1]), 2] = np.nan
    full, repaired = (1 - sequence().fit(rows, y).score(*new) for rows in (table, logged))
    assert repaired < 1.06 * full


def test_a_router_whose_large_model_was_called_mostly_after_errors():
    rng = np.random.default_rng(0)
    hard = rng.random(1500) < 0.3
    losses = pd.DataFrame({"small": 1.0 * hard, "large": 1.0 * (hard & (rng.random(1500) < 0.4))})
    logged = losses.copy()
    logged.loc[rng.random(1500) > np.where(hard, 0.9, 0.1), "large"] = np.nan
    queries = rng.normal(size=(1500, 1))
    # The large model errs on 12% of the queries, but on 32% of those that it was asked.
    router = ts.ModelRouter({"small": 0.01, "large": 0.1}, **QUICK).fit(queries, logged)
    assert np.mean(router.predict(queries) == "large") > 0.95
    assert estimate_risk(router, queries, logged).risk == pytest.approx(0.22, abs=0.03)


@pytest.fixture(scope="module")
def band():
    """A log in which only the rows above 0.5 were tested, and a model of it."""
    table, y, _ = log(1000, lambda x, y: x > 0.5)
    share = np.mean(table[:, 0] <= 0.5)
    with pytest.warns(UserWarning, match=f"silent on Z for {share:.0%} of the rows.*explore"):
        return table, y, quick().set_params(c=0.01).fit(table, y)


def test_nothing_is_bought_where_the_log_is_silent(band):
    model = pickle.loads(pickle.dumps(band[2]))
    silent, seen = NEW[NEW[:, 0] < 0.4], NEW[np.abs(NEW[:, 0] - 1.3) < 0.6]
    assert not model.defer(silent).any()
    assert not model.expected_gain(silent).any()
    assert model.defer(seen).mean() > 0.95


def test_testing_only_the_cases_teaches_nothing():
    table, y, _ = log(400, lambda x, y: y)
    with pytest.warns(UserWarning, match="silent on Z for 100% of the rows"):
        assert not quick().fit(table, y).defer(NEW).any()


def test_a_silent_log_of_sparse_columns(band):
    table, y, _ = band
    wide = sparse.hstack([table[:, :1], sparse.random(len(y), 3000, 0.001, random_state=0)]).tocsr()
    with pytest.warns(UserWarning, match="The log is silent"):
        model = ts.TwoStageClassifier(0.01, **STAGES, **QUICK).fit(wide, table[:, 1:], y)
    assert model.defer(wide)[table[:, 0] < 0].mean() < 0.02


@pytest.mark.parametrize("told", [None, CHANCE], ids=["estimated", "known"])
def test_a_recall_is_kept_although_many_cases_were_not_tested(told):
    model = ts.GuaranteedRecall(quick(), 0.9, **QUICK).fit(TABLE, Y, propensity=told)
    assert model.predict(NEW)[Y_NEW == 1].mean() == pytest.approx(0.9, abs=0.035)


def test_a_recall_is_kept_if_the_tested_cases_are_the_plain_ones():
    table, y, _ = log(4000, lambda x, y: expit(1.5 * x - 1), seed=2)
    frozen = FrozenEstimator(quick().fit(NEW[:1000], Y_NEW[:1000]))
    model = ts.GuaranteedRecall(frozen, 0.8, random_state=0).fit(table, y)
    assert model.predict(NEW)[Y_NEW == 1].mean() == pytest.approx(0.8, abs=0.04)


def test_a_recall_buys_nothing_where_the_log_is_silent(band):
    table, y, _ = log(2000, lambda x, y: x > 0.5, seed=3)
    model = ts.GuaranteedRecall(FrozenEstimator(band[2]), 0.9, random_state=0).fit(table, y)
    assert not model.defer(NEW[NEW[:, 0] < 0.4]).any()
    assert model.predict(NEW)[Y_NEW == 1].mean() == pytest.approx(0.9, abs=0.035)


def test_a_sequence_keeps_a_budget_in_money():
    (table, y), new = two_tests(3000), two_tests(6000, seed=1)[0]
    table[np.random.default_rng(2).random(len(y)) > np.where(y, 0.9, 0.2), 1:] = np.nan
    frozen = FrozenEstimator(sequence().fit(*two_tests(600, seed=3)))
    model = ts.BudgetedDeferral(frozen, 0.015, unit="spend").fit(table, y)
    assert np.mean(model.purchases(new) @ [0.02, 0.04]) == pytest.approx(0.015, rel=0.1)


@pytest.mark.filterwarnings("ignore:The new model seems worse")
def test_the_chances_pass_through_wrappers_pipelines_and_searches():
    # An even chance is false here, so a model that is told it stays as biased as the log.
    even = np.full(len(Y), 0.3)
    pipeline = make_pipeline(StandardScaler(), quick())
    pipeline.fit(TABLE, Y, twostageclassifier__propensity=even)
    assert pipeline[-1].stage_proba(pipeline[0].transform(NEW), option=1)[:, 1].mean() > 0.35
    search = GridSearchCV(quick(), {"cv": [2]}, scoring=lambda *_: 0, cv=2)
    for model in (
        search.fit(TABLE, Y, propensity=even).best_estimator_,
        ts.BudgetedDeferral(quick(), 0.1, **QUICK).fit(TABLE, Y, propensity=even),
        ts.cost_path(quick(), TABLE, Y, cs=[PRICE], propensity=even)[0],
    ):
        assert second_stage_error(model) > 0.1


def test_the_search_for_c_scores_as_if_on_all_rows():
    model = ts.TwoStageClassifierCV(
        [PRICE, 0.9], price=PRICE, costly_features=[1], **STAGES, **QUICK
    )
    model.fit(TABLE, Y, propensity=CHANCE)
    assert_allclose(1 - model.scores_.mean(axis=0), [BEST_RISK, TASK.bayes_risk(0.9)], atol=0.03)


@pytest.mark.parametrize("wrong", [0, -0.2, 80, np.nan])
def test_an_impossible_chance_of_a_bought_row_is_named(wrong):
    chance, row = CHANCE.copy(), np.flatnonzero(~np.isnan(TABLE[:, 1]))[3]
    chance[row] = wrong
    with pytest.raises(ValueError, match=rf"propensity must be in \(0, 1\].*positions \[{row}\]"):
        quick().fit(TABLE, Y, propensity=chance)


@pytest.mark.parametrize(
    ("propensity", "message"),
    [
        (CHANCE[:-1], r"must have shape \(1500, 1\).*got shape \(1499,\)"),
        (np.c_[CHANCE, CHANCE], r"must have shape \(1500, 1\).*got shape \(1500, 2\)"),
        ({"blood": CHANCE}, r"names \['blood'\], but the groups are \['Z'\]"),
        (["high"] * 1500, "propensity"),
        ([{}] * 1500, "propensity must hold numbers"),
    ],
)
def test_chances_of_the_wrong_form_are_named(propensity, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(TABLE, Y, propensity=propensity)


def test_chances_may_be_named_and_unknown_where_nothing_was_bought():
    table, y = two_tests(300)
    chance = np.column_stack([np.where(y, 0.9, 0.5), np.where(y, 0.8, 0.4)])
    lacks = np.random.default_rng(1).random((300, 2)) > chance
    table[:, 1:][lacks] = np.nan
    named = pd.DataFrame(np.where(lacks, np.nan, chance), columns=["a", "b"])[["b", "a"]]
    first, second = (sequence().fit(table, y, propensity=told) for told in (chance, named))
    new = two_tests(300, seed=1)[0]
    assert_array_equal(first.predict_proba(new), second.predict_proba(new))


def test_the_chance_of_what_was_done_serves_as_well():
    done = np.where(np.isnan(TABLE[:, 1]), 1 - CHANCE, CHANCE)
    assert second_stage_error(quick().fit(TABLE, Y, propensity=done)) < 0.025


@pytest.mark.parametrize(
    ("chance", "amount"),
    [(0.02, "many"), (np.where(np.isnan(TABLE[:, 1]), CHANCE, 1), "few")],
    ids=["the rate of exploring", "1 where bought"],
)
def test_chances_that_cannot_have_led_to_the_log_are_refused(chance, amount):
    with pytest.raises(ValueError, match=f"propensity contradicts the log.* far too {amount}"):
        quick().fit(TABLE, Y, propensity=chance)
