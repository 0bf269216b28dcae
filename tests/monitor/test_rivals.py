"""Today's rule and last month's model, beside a model on the same rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from watched_models import (
    COSTS,
    GROUPS,
    amounts,
    queries,
    regressor,
    router,
    screening,
    sequence,
    two_stage,
    ward,
)

from sklearn_twostage.inspection import compare_policies

TABLE, Y = ward(400, 0)
COSTLY = ["iron", "salt", "size"]


def guideline(table):
    """Blood for all but the young, and a scan if the iron is high."""
    age, iron, size = (np.asarray(table[name]) for name in ("age", "iron", "size"))
    blood = age > -0.8
    scan = blood & (iron > 10.3)
    return 1 * (scan & (size > 9)), np.c_[blood, scan]


def risk_of_guideline(table, y):
    predicted, bought = guideline(table)
    return np.mean((predicted != y) + bought @ [0.02, 0.05])


def logged(n, seed):
    table, y = ward(n, seed)
    chance = np.where(y == 1, 0.8, 0.3)
    log = table.copy()
    log.loc[np.random.default_rng(seed).random(n) > chance, COSTLY] = np.nan
    return table, log, y, np.c_[chance, chance]


@pytest.mark.parametrize("convert", [pd.DataFrame, lambda t: pl.DataFrame(t.to_dict("list"))])
def test_a_rule_is_paired_with_the_model(convert):
    table = convert(TABLE.assign(key=np.arange(400)))
    report = compare_policies(sequence(), table, Y, rivals={"today": guideline}, groups="sex")
    today, model = report.policies["today"], report.policies["model"]
    assert today.risk == pytest.approx(risk_of_guideline(TABLE, Y))
    assert today.excess == pytest.approx(today.risk - model.risk)
    assert today.recall[1] == pytest.approx(guideline(TABLE)[0][Y == 1].mean())
    assert "recall of today" in str(report)


@pytest.mark.parametrize("is_log", [False, True])
def test_a_model_ties_with_itself(is_log):
    table, log, y, chance = logged(600, 1)
    options = {"propensity": chance} if is_log else {}
    table, rivals = log if is_log else table, {"same": sequence()}
    report = compare_policies(sequence(), table, y, rivals=rivals, **options)
    assert report.policies["same"].excess == pytest.approx(0, abs=1e-12)


def test_an_older_model_is_charged_todays_costs_and_prices():
    older = make_pipeline(StandardScaler().set_output(transform="pandas"), two_stage(0.1))
    older.fit(*ward(300, 5))
    narrower = two_stage(0.03, ["size"]).fit(TABLE[["age", "size"]], Y)
    report = compare_policies(screening(), TABLE, Y, rivals={"old": older, "narrow": narrower})
    deferred = older[-1].defer(older[0].transform(TABLE))
    expected = COSTS[Y, older.predict(TABLE)] + 10 * deferred
    assert report.policies["old"].risk == pytest.approx(expected.mean())
    own_price = 0.03 * narrower.defer(TABLE[["age", "size"]]).mean()
    assert report.policies["narrow"].spend == pytest.approx(own_price)


@pytest.mark.parametrize("is_known", [True, False])
def test_a_rule_is_estimated_on_a_log(is_known):
    table, log, y, chance = logged(3000, 2)
    report = compare_policies(
        sequence(), log, y, propensity=chance if is_known else None, rivals={"today": guideline}
    )
    today, truth = report.policies["today"], risk_of_guideline(table, y)
    assert today.risk == pytest.approx(truth, abs=0.015)
    assert today.risk_low < truth < today.risk_high
    assert today.recall[1] == pytest.approx(guideline(table)[0][y == 1].mean(), abs=0.03)
    assert today.uncovered == 0


def test_a_rule_is_known_exactly_on_its_own_log_and_a_wider_one_is_not():
    table, y = ward(1000, 3)
    log, bought = table.copy(), guideline(table)[1]
    for columns, rows in zip(GROUPS.values(), bought.T, strict=True):
        log.loc[~rows, columns] = np.nan

    def everyone(table):
        return 1 * (table.iron > 10.5), {"blood": True}

    found = compare_policies(sequence(), log, y, rivals={"today": guideline, "all": everyone})
    assert found.policies["today"].risk == pytest.approx(risk_of_guideline(table, y))
    wider = found.policies["all"]
    assert wider.uncovered == pytest.approx(1 - bought[:, 0].mean(), abs=0.02)
    assert wider.risk_low < np.mean(everyone(table)[0] != y) + 0.02 < wider.risk_high


def test_rivals_of_a_regressor_and_a_router():
    table, y = amounts(200, 0)
    rivals = {"flat": lambda t: (np.full(len(t), 10.0), {}), "same": regressor()}
    found = compare_policies(regressor(), table, y, rivals=rivals).policies
    assert (found["flat"].risk, found["same"].excess) == pytest.approx((((y - 10) ** 2).mean(), 0))
    log, losses = queries(300, 0)

    def threshold(log):
        unsure = log.logprob < -0.5
        return np.where(unsure, "large", "small"), {"small": True, "large": unsure}

    rivals, unsure = {"threshold": threshold, "same": router()}, log.logprob < -0.5
    found = compare_policies(router(), log, losses, rivals=rivals).policies
    expected = np.where(unsure, losses.large + 0.25, losses.small).mean() + 0.01
    assert (found["threshold"].risk, found["same"].excess) == pytest.approx((expected, 0))
    unpaid = {"free": lambda log: (threshold(log)[0], {"small": True})}
    with pytest.raises(ValueError, match="a model that it has not called"):
        compare_policies(router(), log, losses, rivals=unpaid)


def test_a_function_in_z_is_called_once_and_no_rival_changes_the_table():
    calls, cheap = [], TABLE[["age", "sex"]].copy()

    def buy(rows):
        calls.append(len(rows))
        return TABLE[COSTLY].iloc[rows]

    def careless(table):
        table["age"] = 0
        return 1 * (table["size"] > 9), np.ones(len(table), dtype=bool)

    compare_policies(screening(), cheap, Y, Z=buy, rivals={"same": screening(), "rule": careless})
    compare_policies(screening(), table := TABLE.copy(), Y, rivals={"rule": careless})
    assert calls == [400]
    assert table.equals(TABLE)


@pytest.mark.parametrize(
    ("rivals", "message"),
    [
        ([guideline], "must be a dict"),
        ({"model": guideline}, "Rename"),
        ({"a": lambda t: Y}, "'a' can't be judged.*must return a pair"),
        ({"a": lambda t: (Y + 5, {})}, "has costs only for"),
        ({"a": lambda t: (Y[:5], {})}, "inconsistent numbers"),
        ({"a": lambda t: (np.c_[Y, Y], {})}, "must be a vector"),
        ({"a": lambda t: (Y, {"x-ray": True})}, "no group 'x-ray'"),
    ],
)
def test_a_bad_rival_is_named(rivals, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compare_policies(sequence(), TABLE, Y, rivals=rivals)


def test_a_rival_must_answer_the_same_question():
    with pytest.raises(TypeError, match="is a regressor, but the model is a classifier"):
        compare_policies(sequence(), TABLE, Y, rivals={"a": regressor()})


@pytest.mark.parametrize("is_known", [True, False])
def test_an_older_model_is_estimated_on_a_log(is_known):
    table, log, y, chance = logged(3000, 4)
    rivals = {"old": two_stage(0.02, ["size"]).fit(TABLE[["age", "size"]], Y)}
    rivals["wide"] = two_stage(0.1).fit(TABLE, Y)
    truth = compare_policies(sequence(), table, y, rivals=rivals).policies
    propensity = chance if is_known else None
    found = compare_policies(sequence(), log, y, propensity=propensity, rivals=rivals).policies
    for name in rivals:
        assert found[name].risk == pytest.approx(truth[name].risk, abs=0.02)
        assert found[name].excess_low < truth[name].excess < found[name].excess_high


def test_a_gap_in_a_group_that_only_the_rival_buys_is_no_result_unless_it_was_bought():
    table, log, y, chance = logged(3000, 4)
    bought = np.tile(log[["size"]].notna(), 2)
    model = clone(sequence()).set_params(price=0.02, empty_means="result")
    model.set_params(c={"blood": 0.02, "scan": 0.9}).fit(TABLE, Y)

    def scan_all(table):
        return 1 * (table["size"] > 9), {"scan": True}

    report = compare_policies(
        model, log, y, propensity=chance, bought=bought, rivals={"scan": scan_all}
    )
    truth = np.mean((table["size"] > 9) != y) + 0.02
    assert report.policies["scan"].risk == pytest.approx(truth, abs=0.02)
