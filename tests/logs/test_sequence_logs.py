"""Refits on the logs of sequences: a protocol's, a deployed model's and a lender's."""

import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from logged_data import QUICK, STAGES, log, quick, sequence, two_tests
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss

import sklearn_twostage as ts
from sklearn_twostage.baselines import ConfidenceCascade
from sklearn_twostage.metrics import estimate_risk

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The log is silent")]

(TABLE, Y), NEW = two_tests(2000), two_tests(20_000, seed=1)


def risk(model, rows=NEW):
    return 1 - model.score(*rows)


def screening(n_rows, seed):
    """A rare illness raises "a". Where "a" is raised, a low "b" tells it from a harmless cause."""
    rng = np.random.default_rng(seed)
    raised, low = rng.random((2, n_rows)) < [[0.15], [0.5]]
    table = rng.normal(size=(n_rows, 3)) + np.column_stack([0 * low, 6 * raised, -5 * low])
    return table, 1 * (raised & low)


def screener():
    return sequence({"a": 0.02, "b": 0.01}).set_params(stage=None)  # no line parts these classes


@pytest.mark.parametrize("sharpness", [1, 1000], ids=["mostly", "always"])
def test_a_test_that_only_followed_another_is_not_bought_first(sharpness):
    (table, y), new = screening(2000, 0), screening(5000, 1)
    complete = risk(screener().fit(table, y), new)
    chance = expit(sharpness * (table[:, 1] - 3))
    table[np.random.default_rng(2).random(len(y)) > chance, 2] = np.nan
    model = screener().fit(table, y)
    assert set(model.next_purchase(new[0][:50, :1])) == {"a"}
    assert risk(model, new) < complete + 0.005  # to miss every case would add 0.05


def test_complete_rows_may_be_stacked_on_a_log():
    (table, y), new = screening(2000, 0), screening(5000, 1)
    complete = risk(screener().fit(table, y), new)
    chance = np.ones((2000, 2))
    chance[300:, 1] = np.where(table[300:, 1] > 3, 1, 0.05)
    table[np.random.default_rng(2).random(2000) > chance[:, 1], 2] = np.nan
    model = screener().fit(table, y, propensity=chance)
    assert risk(model, new) < complete + 0.005


def test_the_users_prerequisite_comes_before_the_order_of_the_log():
    table = TABLE.copy()
    table[np.abs(table[:, :2].sum(axis=1) - 2) > 1.5, 2] = np.nan
    with pytest.warns(UserWarning, match="requires puts 'b' before 'a', but the log"):
        bought = sequence(requires={"a": ["b"]}).fit(table, Y).purchases(NEW[0])
    assert not (bought[:, 0] & ~bought[:, 1]).any()


def branching_log(table, explore=0.0):
    """Start with "a" or "b" by the cheap column, and buy the other after an unclear result."""
    starts_a = table[:, 0] < 0.3
    goes_on = np.abs(np.where(starts_a, table[:, 1] - 1.7, table[:, 2] - 1)) < 0.9
    chosen = np.column_stack([starts_a | goes_on, ~starts_a | goes_on])
    bought = chosen | (np.random.default_rng(3).random((len(table), 1)) < explore)
    return np.where(np.c_[np.ones(len(table)), bought], table, np.nan), np.where(chosen, 1, explore)


@pytest.mark.parametrize(("explore", "is_known"), [(0, True), (0, False), (0.05, True)])
def test_a_log_that_reaches_two_tests_in_either_order(explore, is_known):
    table, chance = branching_log(TABLE, explore)
    model = sequence().fit(table, Y, propensity=chance if is_known else None)
    assert risk(model) < 1.12 * risk(sequence().fit(TABLE, Y))


def test_exploring_leaves_an_order_that_starts_with_a_useless_test():
    table, new = TABLE.copy(), NEW[0].copy()
    for part in table, new:
        part[:, 1] = np.random.default_rng(4).normal(size=len(part))
    chance = np.column_stack([np.ones(len(Y)), np.where(table[:, 1] > 0.5, 1, 0.1)])
    table[np.random.default_rng(5).random(len(Y)) > chance[:, 1], 2] = np.nan
    model = sequence({"a": 0.06, "b": 0.04}).fit(table, Y, propensity=chance)
    shares = model.purchases(new).mean(axis=0)
    assert shares[0] < 0.05
    assert shares[1] > 0.5


def test_certain_purchases_that_followed_y_are_no_fixed_rule():
    chance = np.column_stack([np.ones(len(Y)), np.where(Y, 1, 0.2)])
    table = TABLE.copy()
    table[np.random.default_rng(6).random(len(Y)) > chance[:, 1], 2] = np.nan
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The new model seems worse")
        model = sequence().fit(table, Y, propensity=chance)
    assert risk(model) < 1.06 * risk(sequence().fit(TABLE, Y))


def refit(model, table, y, explore):
    done = model.acquire(
        table[:, :1], lambda g, rows: table[rows, 1 + (g == "b")], explore=explore, random_state=0
    )
    return model.fit(done.table, y, propensity=done.propensity, bought=done.bought)


@pytest.mark.parametrize("explore", [0, 0.05])
def test_refits_on_their_own_logs_do_not_wear_a_model_down(explore):
    model = sequence().fit(TABLE, Y)
    first = risk(model)
    for seed in range(2, 6):
        assert risk(refit(model, *two_tests(2000, seed), explore)) < 1.08 * first


def test_a_regressor_is_refitted_on_its_own_log():
    def rows(n_rows, seed):
        table = np.random.default_rng(seed).normal(size=(n_rows, 4))
        table[:, 1] *= table[:, 0] > 0
        table[:, 2] *= table[:, 1] > 0.5
        return table[:, :3], table @ [1, 2, 3, 0.5]

    model = ts.MultiStageRegressor(
        {"a": 0.5, "b": 1.0}, costly_features={"a": [1], "b": [2]}, stage=LinearRegression()
    ).set_params(**QUICK)
    first = risk(model.fit(*rows(1500, 0)), new := rows(5000, 1))
    assert risk(refit(model, *rows(1500, 2), explore=0), new) < 1.1 * first


def test_a_stage_with_few_rows_keeps_what_the_earlier_one_has_learned():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(6000, 21))
    log_odds = table @ np.r_[np.full(20, 0.6), 2]
    y = 1 * (rng.random(6000) < expit(log_odds))
    logged = table[:2000].copy()
    logged[300:, 20] = np.nan
    model = ts.MultiStageClassifier(0.01, costly_features={"z": [20]}, **QUICK)
    errors = [
        log_loss(y[2000:], model.fit(logged[:n_rows], y[:n_rows]).predict_proba(table[2000:]))
        for n_rows in (300, 2000)
    ]
    assert errors[1] < errors[0] - 0.01  # though the later stage has the same 300 rows
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.predict_proba(table[:50]), model.predict_proba(table[:50]))


@pytest.mark.parametrize(
    "model",
    [
        quick(),
        sequence(),
        ts.TwoStageClassifier(kernel="linear", **QUICK),
        ts.TwoStageClassifier(kernel="linear", router="surrogate", **QUICK),
        ts.MultiStageScorecard(0.2, **QUICK),
    ],
    ids=["options", "sequence", "hinge", "surrogate", "scorecard"],
)
def test_an_old_policy_that_knew_more_is_reported(model):
    # It tested nearly only where the cheap column misleads, which the table can't tell.
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    table = np.outer(y - 0.5, [1, 6]) + rng.normal(size=(3000, 2))
    complete = table.copy()
    table[rng.random(3000) > np.where((table[:, 0] > 0) != y, 0.95, 0.1), 1] = np.nan
    with pytest.warns(UserWarning, match="seems worse than the policy that wrote") as caught:
        model.set_params(c=0.2, costly_features={"a": [1]}).fit(table, y)
    old = np.where(np.isnan(table[:, 1]), (table[:, 0] > 0) != y, 0.2).mean()
    told = float(re.search(r"risk is (\S+) higher", str(caught[0].message))[1])
    if not isinstance(model, ts.MultiStageScorecard):  # whose coarse answers the old policy gets
        assert told == pytest.approx(risk(model, (complete, y)) - old, abs=0.02)


def lender(n_rows, seed):
    """The bureau has no file on a third of the bad risks, and on few of the good ones."""
    rng = np.random.default_rng(seed)
    bad = 1 * (rng.random(n_rows) < 0.3)
    table = pd.DataFrame({"income": rng.normal(-bad), "bureau": rng.normal(-bad)})
    return table.assign(bureau=table["bureau"].mask(rng.random(n_rows) < 0.02 + 0.4 * bad)), bad


@pytest.mark.parametrize("seed", range(2))
def test_bought_tells_an_empty_file_from_one_that_was_never_pulled(seed):
    (table, y), new = lender(2500, seed), lender(10_000, 9)
    model = ts.TwoStageClassifier(0.03, costly_features=["bureau"], empty_means="result", **QUICK)
    complete = risk(model.fit(table, y), new)

    def logged(table):
        chance = np.where(table["income"] < 0, 0.7, 0.2)
        bought = np.random.default_rng(20 + seed).random(len(table)) < chance
        return table.assign(bureau=table["bureau"].where(bought)), bought[:, None], chance

    seen, bought, chance = logged(table)
    assert risk(model.fit(seen, y, bought=bought, propensity=chance), new) < 1.06 * complete
    seen, bought, _ = logged(new[0])
    estimate = estimate_risk(model, seen, new[1], bought=bought)
    assert_allclose(estimate.risk, risk(model, new), atol=0.01)
    with pytest.raises(ValueError, match="Pass bought too"):
        model.fit(logged(table)[0], y, propensity=chance)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda has: has, "holds True and False"),
        (lambda has: 1.0 * has, "looks like a mask"),
        (lambda has: np.ones(len(has)), "a chance of 1 means that it was bought"),
    ],
)
def test_propensities_that_contradict_the_log_are_refused(form, message):
    table, y, _ = log(1000)
    with pytest.raises(ValueError, match=message):
        quick().fit(table, y, propensity=form(~np.isnan(table[:, 1])))


def test_the_mask_of_a_fair_sample_changes_nothing():
    table, y, _ = log(1000, lambda x, y: 0.4)
    told = quick().fit(table, y, propensity=1.0 * ~np.isnan(table[:, 1]))
    new = NEW[0][:200, :2]
    assert_allclose(told.predict_proba(new), quick().fit(table, y).predict_proba(new))


def test_missing_labels_come_with_the_condition_for_dropping_them():
    model = ts.TwoStageClassifier(0.05, costly_features=[1], **STAGES)
    with pytest.raises(ValueError, match=r"safe only if chance or the cheap columns.*approved"):
        model.fit(TABLE, np.where(TABLE[:, 1] > 0, np.nan, Y))


BUYERS = {
    "sequence": ts.MultiStageClassifier(0.03, **QUICK),
    "kernel": ts.TwoStageClassifier(0.03, kernel="linear", **QUICK),
    "search": ts.TwoStageClassifierCV([0.03], price=0.03, kernel="linear", **QUICK),
    "scorecard": ts.MultiStageScorecard(0.03, **QUICK),
    "regressor": ts.TwoStageRegressor(0.01, **QUICK),
    "regressors": ts.MultiStageRegressor(0.01, **QUICK),
    "cascade": ConfidenceCascade(0.03, random_state=0),
}


@pytest.mark.parametrize("name", BUYERS)
def test_every_buyer_learns_from_empty_files_and_refuses_a_false_log(name):
    model = clone(BUYERS[name]).set_params(costly_features=["bureau"], empty_means="result")
    table, y = lender(1200, 0)
    bought = np.random.default_rng(1).random((1200, 1)) < 0.5
    seen = table.assign(bureau=table["bureau"].where(bought[:, 0]))
    # Nine in ten of those without a file are bad risks, but under half of those with an empty cell.
    applicants = pd.DataFrame({"income": np.linspace(-0.8, -0.4, 5), "bureau": np.nan})
    assert model.fit(seen, y, bought=bought).predict(applicants).mean() > 0.7
    with pytest.raises(ValueError, match="Pass such a mask as bought"):
        model.fit(seen, y, bought=bought, propensity=bought)
    with pytest.raises(ValueError, match="a chance of 1 means that it was bought"):
        model.fit(seen, y, bought=bought, propensity=np.ones(1200))
    with pytest.raises(ValueError, match="safe only if"):
        model.fit(table, np.where(bought[:, 0], y, np.nan))


def test_a_scorecard_keeps_to_the_order_of_a_protocol():
    (table, y), new = screening(2000, 0), screening(5000, 1)
    card = ts.MultiStageScorecard({"a": 0.02, "b": 0.01}, costly_features={"a": [1], "b": [2]})
    complete = risk(card.set_params(**QUICK).fit(table, y), new)
    table[table[:, 1] < 3, 2] = np.nan
    bought = card.fit(table, y).purchases(new[0])
    assert not (bought[:, 1] & ~bought[:, 0]).any()
    assert risk(card, new) < complete + 0.005


def three_tests(n_rows, seed):
    """The last test is the best by far, and the one before it is useless."""
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(n_rows) < 0.3)
    return np.outer(y, [0.7, 0.5, 0, 2.5]) + rng.normal(size=(n_rows, 4)), y


def of_three(kind, **params):
    groups = {"a": [1], "b": [2], "c": [3]}
    return kind({"a": 0.04, "b": 0.04, "c": 0.02}, costly_features=groups, **QUICK, **params)


@pytest.mark.parametrize("kind", [ts.MultiStageClassifier, ts.MultiStageScorecard])
def test_gaps_that_go_with_other_results_are_no_order_of_tests(kind):
    (table, y), new = three_tests(2000, 0), three_tests(5000, 1)
    complete = risk(of_three(kind).fit(table, y), new)
    table[np.random.default_rng(2).random(2000) < np.where(table[:, 2] > 0.5, 0.4, 0.03), 3] = (
        np.nan
    )
    model = of_three(kind).fit(table, y)
    assert model.purchases(new[0])[:, 1].mean() < 0.1
    assert risk(model, new) < complete + 0.02  # to buy "b" first would add 0.04


def test_a_test_that_everybody_had_is_no_prerequisite_for_that_reason():
    table, y = screening(2000, 0)
    table[table[:, 1] < 3, 2] = np.nan
    panel = np.random.default_rng(2).normal(size=2000)
    groups, prices = {"a": [1], "b": [2], "panel": [3]}, {"a": 0.02, "b": 0.01, "panel": 0.05}
    card = ts.MultiStageScorecard(prices, costly_features=groups, **QUICK)
    card.fit(np.c_[table, panel], y)
    assert [step.get("after") for step in card.to_dict()["steps"]] == [None, "a", "b"]


def test_a_late_step_of_a_waterfall_keeps_its_place_though_few_rows_took_it():
    (table, y), rng = three_tests(1000, 0), np.random.default_rng(2)
    table[table[:, 1] < 1.3, 2:] = np.nan
    table[table[:, 2] + 4 * rng.normal(size=1000) < 0, 3] = np.nan
    with pytest.warns(UserWarning, match="silent"):
        model = of_three(ts.MultiStageClassifier).fit(table, y)
    bought = model.purchases(three_tests(2000, 1)[0])
    assert not (bought[:, 2] & ~bought[:, 1]).any()


def test_a_rule_that_stops_few_rows_is_an_order():
    def rows(n_rows, seed):
        """Either a raised "a" or a low "b" means illness."""
        rng = np.random.default_rng(seed)
        raised, low = rng.random((2, n_rows)) < 0.15
        table = rng.normal(size=(n_rows, 3)) + np.column_stack([0 * low, 6 * raised, -6 * low])
        return table, 1 * (raised | low)

    table, y = rows(2000, 0)
    table[table[:, 1] > 3, 2] = np.nan
    card = ts.MultiStageScorecard(0.02, costly_features={"a": [1], "b": [2]}, **QUICK)
    assert risk(card.fit(table, y), rows(5000, 1)) < 0.06  # either test alone misses 13%


@pytest.mark.parametrize("cap", [None, 0.03])
def test_a_card_refuses_a_prerequisite_that_the_log_only_has_afterwards(cap):
    table, y = screening(2000, 0)
    card = ts.MultiStageScorecard(
        {"a": 0.02, "b": 0.01},
        costly_features={"a": [1], "b": [2]},
        requires={"a": ["b"]},
        max_spend=cap,
        **QUICK,
    )
    with pytest.raises(ValueError, match=r"puts 'b' before 'a'.*only after some results of 'a'"):
        card.fit(np.where((table[:, 1:2] < 3) & [False, False, True], np.nan, table), y)
    table[np.random.default_rng(2).random(2000) < 0.4, 2] = np.nan  # which breaks it by chance
    assert risk(card.fit(table, y), screening(5000, 1)) < 0.045  # to buy nothing has 0.075


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("kind", [ts.MultiStageClassifier, ts.MultiStageScorecard])
def test_a_kind_that_never_has_one_test_still_gets_another(kind, is_known):
    def rows(n_rows, seed):
        """Only "b" tells, and it pays only for the few rows with a low cheap value."""
        rng = np.random.default_rng(seed)
        x = rng.random(n_rows)
        y = 1 * (rng.random(n_rows) < np.where(x < 0.08, 0.5, 0.03))
        return np.column_stack([x, rng.normal(size=n_rows), rng.normal(4 * y)]), y

    table, y = rows(2000, 0)
    chance = np.column_stack([0.98 * (table[:, 0] >= 0.08), np.full(2000, 0.85)])
    table[:, 1:][np.random.default_rng(2).random((2000, 2)) > chance] = np.nan
    model = kind(0.1, costly_features={"a": [1], "b": [2]}, **QUICK)
    with pytest.warns(UserWarning, match=r"silent on Z\['a'\] for \d+% of the rows: "):
        model.fit(table, y, propensity=chance if is_known else None)
    assert risk(model, rows(20_000, 1)) < 0.052  # 0.037 at best, and 0.068 without tests
