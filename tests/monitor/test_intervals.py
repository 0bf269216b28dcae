"""Intervals cover the truth where errors are rare and dear, and where rows depend on each other."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from watched_models import screening, sequence, ward

from sklearn_twostage.inspection import compare_policies, group_values
from sklearn_twostage.metrics import estimate_risk
from sklearn_twostage.metrics._interval import Draws

TABLE, Y = ward(200, 0, base=-2)
PATIENT = np.repeat(np.arange(200), 5)
COPIES = TABLE.iloc[PATIENT].reset_index(drop=True)
VISITS = COPIES + 1e-9 * np.random.default_rng(0).normal(size=COPIES.shape)


@pytest.mark.parametrize(("k", "n"), [(0, 25), (1, 25), (3, 300), (150, 300), (25, 25)])
def test_a_share_gets_clopper_and_pearsons_interval(k, n):
    _, *ends = Draws(np.ones(n), np.arange(n), np.arange(n)).interval(
        1.0 * (np.arange(n) < k), (0, 1), 0.95
    )
    assert ends == pytest.approx(list(stats.binomtest(k, n).proportion_ci()), abs=0.002)


@pytest.mark.parametrize("visits", [1, 8])
def test_a_rare_dear_error_that_hits_all_visits_is_covered(visits):
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(100), visits)
    draws, covered = Draws(np.ones(len(patient)), np.arange(len(patient)), patient), []
    for _ in range(300):
        cost = 5000 * (rng.random(100) < 0.01)[patient] + 100 * (rng.random(len(patient)) < 0.2)
        _, low, high = draws.interval(cost, (0, 5100), 0.95)
        covered.append(low <= 70 <= high)
    assert np.mean(covered) >= 0.95


def test_a_few_large_clusters_are_covered_by_a_useful_interval():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(8), 100)
    draws = Draws(np.ones(800), np.arange(800), site)
    errors = (1.0 * (rng.random(800) < rng.uniform(0.05, 0.35, 8)[site]) for _ in range(200))
    _, low, high = np.transpose([draws.interval(own, (0, 1), 0.95) for own in errors])
    assert np.mean((low < 0.2) & (high > 0.2)) >= 0.95
    assert np.mean(high - low) < 0.3


def test_squared_errors_are_covered():
    rng, draws = np.random.default_rng(0), Draws(np.ones(50), np.arange(50), np.arange(50))
    found = [draws.interval(rng.normal(size=50) ** 2, (0, np.inf), 0.95) for _ in range(300)]
    assert np.mean([low < 1 < high for _, low, high in found]) >= 0.93


def ends(table, y, **groups):
    model = screening()
    policy = compare_policies(model, table, y, clusters=groups.get("groups")).policies["never buy"]
    rise = group_values(model, table, y, **groups).groups["Z"]
    return [
        *estimate_risk(model, table, y, **groups).interval,
        *(policy.excess_low, policy.excess_high, policy.recall_low[1], policy.precision_high[1]),
        *(rise.risk_rise_low, rise.risk_rise_high),
    ]


def test_copies_and_visits_are_no_more_evidence_than_one_row():
    once = ends(TABLE, Y)
    assert ends(COPIES, Y[PATIENT]) == pytest.approx(once)
    named = ends(VISITS.assign(patient=PATIENT), Y[PATIENT], groups="patient")
    assert named == pytest.approx(once, rel=0.06, abs=2)
    assert np.ptp(ends(VISITS, Y[PATIENT])[:2]) < 0.6 * np.ptp(once[:2])


def test_patients_passed_as_subgroups_are_taken_for_clusters():
    table, y, patient = VISITS[:200], Y[PATIENT[:200]], PATIENT[:200]
    expected = compare_policies(screening(), table, y, clusters=patient).to_frame()
    found = compare_policies(screening(), table, y, groups=patient).to_frame()
    pd.testing.assert_frame_equal(found, expected)


def test_rows_without_a_group_stand_alone():
    found = estimate_risk(screening(), TABLE, Y, groups=[None] * 200)
    assert found == estimate_risk(screening(), TABLE, Y)


def test_a_subgroup_without_cases_does_not_show_that_buying_wastes_money():
    young = np.isin(np.arange(200), np.flatnonzero(Y == 0)[:25])
    report = compare_policies(screening(), TABLE, Y, groups=young)
    never, model = report.groups[True]["never buy"], report.groups[True]["model"]
    assert never.excess_low < -100 < 100 < never.excess_high
    assert model.cases == {0: 25, 1: 0}
    assert np.isnan(model.recall[1])
    assert "cases of 1" in str(report)


def test_recall_and_precision_of_a_subgroup_have_binomial_intervals():
    report = compare_policies(sequence(), TABLE, Y, groups="sex")
    found = report.to_frame("group_classes").loc[1, "model", 1]
    y, predicted = Y[TABLE.sex == 1], sequence().predict(TABLE)[TABLE.sex == 1]
    assert found.cases == y.sum()
    for name, among in (("recall", y), ("precision", predicted)):
        exact = stats.binomtest(y @ predicted, among.sum()).proportion_ci()
        # The quantiles come from three moments, which on a dozen cases err on the wide side.
        wider = exact.low - found[f"{name}_low"], found[f"{name}_high"] - exact.high
        assert wider == pytest.approx((0.006, 0.006), abs=0.008)


def test_estimates_from_a_log_are_possible_values():
    table, y = ward(600, 1)
    chance = np.where(y == 1, 0.9, 0.15)
    table.loc[np.random.default_rng(0).random(600) > chance, ["iron", "salt", "size"]] = np.nan
    report = compare_policies(
        sequence(), table, y, propensity=np.c_[chance, chance], groups=np.arange(600) % 29
    )
    frame = report.to_frame("groups")
    assert frame.error.between(0, 1).all()
    assert (frame[["error_cost", "spend", "risk_low"]] >= 0).all(axis=None)
    assert frame.risk.between(frame.risk_low, frame.risk_high).all()
    np.testing.assert_allclose(frame.risk, frame.error_cost + frame.spend)
