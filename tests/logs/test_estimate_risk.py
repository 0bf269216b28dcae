"""Estimates from a log, against the oracle's risk and the same rows with nothing missing."""

import numpy as np
import pytest
from logged_data import PRICE, QUICK, log, quick, sequence, two_tests
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage import TwoStageRegressor
from sklearn_twostage.inspection import compare_policies
from sklearn_twostage.metrics import estimate_risk


def complete(n_rows, seed):
    return log(n_rows, lambda x, y: 1, seed)[:2]


MODEL = quick().fit(*complete(1000, 9))
TRUTH = 1 - MODEL.score(*complete(50_000, 10))
TABLE, Y, CHANCE = log(3000)


def test_with_nothing_missing_it_is_gaffkes_interval():
    table, y = complete(300, 0)
    loss = (MODEL.predict(table) != y) + 0.2 * MODEL.defer(table)
    estimate = estimate_risk(MODEL, table, y, price=0.2, confidence=0.9)
    assert estimate.risk == pytest.approx(loss.mean())
    shares = stats.dirichlet(np.ones(301)).rvs(20_000, random_state=0)
    ends = [np.quantile(shares @ np.r_[loss, end], q) for end, q in [(0, 0.05), (1.2, 0.95)]]
    assert estimate.interval == pytest.approx(ends, abs=0.001)
    assert repr(estimate).endswith("uncovered=0)")


@pytest.mark.parametrize(("is_known", "n_logs"), [(True, 8), (False, 2)])
def test_the_errors_are_as_large_as_the_intervals_say(is_known, n_logs):
    scores = []
    for seed in range(n_logs):
        table, y, chance = log(1000, seed=seed + 20 * is_known)
        estimate = estimate_risk(MODEL, table, y, propensity=chance if is_known else None)
        scores.append((estimate.risk - TRUTH) / (np.ptp(estimate.interval) / (2 * 1.96)))
        assert estimate.uncovered == 0
    assert 0.005 < stats.chi2.cdf(np.square(scores).sum(), n_logs) < 0.995


def test_the_interval_reaches_further_towards_the_rare_large_losses():
    table, y, chance = log(1000)
    estimate = estimate_risk(MODEL, table, y, propensity=chance)
    below, above = np.abs(np.subtract(estimate.interval, estimate.risk))
    assert 1.1 * below < above < 2 * below


def test_the_regression_makes_up_for_wrong_chances():
    assert estimate_risk(MODEL, TABLE, Y, propensity=0.3).risk == pytest.approx(
        1 - MODEL.score(*complete(3000, 0)), abs=0.01
    )


def test_score_points_to_the_estimate():
    lenient = quick(on_missing="first_stage").fit(*complete(300, 0))
    with pytest.warns(UserWarning, match="use metrics.estimate_risk"):
        lenient.score(TABLE, Y)


@pytest.mark.parametrize("is_known", [True, False])
def test_rows_of_a_kind_never_tested_pay_and_gain_nothing(is_known):
    table, y, chance = log(2000, lambda x, y: x > 1)
    estimate = estimate_risk(MODEL, table, y, propensity=chance if is_known else None)
    wanted, silent = MODEL.defer(table), table[:, 0] <= 1
    answers = np.where(
        silent, MODEL.stage_proba(table).argmax(axis=1), MODEL.predict(complete(2000, 0)[0])
    )
    assert estimate.uncovered == pytest.approx(np.mean(wanted & silent), abs=0.002)
    assert estimate.risk == pytest.approx(np.mean(answers != y) + PRICE * wanted.mean(), abs=0.002)
    assert estimate.interval[0] < TRUTH < estimate.interval[1]
    assert np.ptp(estimate.interval) > estimate.uncovered


def test_a_pipeline_and_rows_of_weight_zero():
    pipeline = make_pipeline(StandardScaler(), quick()).fit(*complete(500, 9))
    weight = 1.0 * (np.arange(len(Y)) < 1000)
    whole = estimate_risk(pipeline, TABLE, Y, sample_weight=weight, propensity=CHANCE * weight)
    part = estimate_risk(pipeline, TABLE[:1000], Y[:1000], propensity=CHANCE[:1000])
    assert whole.risk == pytest.approx(part.risk, abs=0.002)


def test_a_sequence_is_estimated_step_by_step():
    model, (table, y) = sequence().fit(*two_tests(1000, seed=1)), two_tests(3000)
    logged, luck = table.copy(), np.random.default_rng(2).random((2, len(y)))
    logged[luck[0] > np.where(y, 0.9, 0.4), 1:] = np.nan
    logged[luck[1] > expit(table[:, 1] + 0.5), 2] = np.nan
    estimate = estimate_risk(model, logged, y)
    assert estimate.interval[0] < 1 - model.score(table, y) < estimate.interval[1]
    assert np.ptp(estimate.interval) < 0.06


def test_a_regressor_is_estimated_in_its_own_units():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(2000, 2))
    y = 10 * (table @ [1, 1] + rng.normal(size=2000))
    stages = {"first_stage": LinearRegression(), "second_stage": LinearRegression()}
    model = TwoStageRegressor(10, costly_features=[1], **stages, **QUICK).fit(table[:500], y[:500])
    table[rng.random(2000) > np.where(y > 10, 0.9, 0.3), 1] = np.nan
    low, high = estimate_risk(model, table[500:], y[500:]).interval
    assert 80 < low < 100 + 10 < high < 140


def test_policies_are_compared_on_a_log():
    report, full = compare_policies(MODEL, TABLE, Y), compare_policies(MODEL, *complete(3000, 0))
    assert "these figures are estimates" in str(report)
    assert report.policies["never buy"].risk == pytest.approx(full.policies["never buy"].risk)
    for name, figures in report.policies.items():
        assert figures.risk_low < full.policies[name].risk < figures.risk_high
        assert figures.recall == pytest.approx(full.policies[name].recall, abs=0.05)
    lacking = MODEL.defer(TABLE) & np.isnan(TABLE[:, 1])
    np.testing.assert_array_equal(report.to_frame("rows").error_cost.isna(), lacking)


def test_a_report_tells_which_policies_the_log_cannot_judge():
    report = compare_policies(MODEL, *log(1000, lambda x, y: x > 1)[:2])
    assert "The log can't judge all rows" in str(report)
    assert report.policies["never buy"].uncovered == 0
    assert report.policies["always buy"].uncovered == pytest.approx(0.75, abs=0.04)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"propensity must be in \(0, 1\]"):
        estimate_risk(MODEL, TABLE, Y, propensity=100 * CHANCE)
    with pytest.raises(ValueError, match="confidence"):
        estimate_risk(MODEL, TABLE, Y, confidence=95)
    with pytest.raises(ValueError, match="Pass rows for which it was bought"):
        compare_policies(MODEL, TABLE * [1, np.nan], Y)


@pytest.mark.parametrize("n_tested", [1, 5, 15])
def test_a_handful_of_purchases_does_not_speak_for_thousands_of_rows(n_tested):
    table, y = complete(3000, 1)
    table[n_tested:, 1] = np.nan
    estimate = estimate_risk(MODEL, table, y)
    assert estimate.uncovered == pytest.approx(MODEL.defer(table).mean(), abs=0.01)
    assert estimate.interval[0] < TRUTH < estimate.interval[1]


def test_copies_of_a_fair_log_do_not_look_like_silence():
    model, (table, y) = quick().set_params(costly_features=[2]), two_tests(600, seed=1)
    model.fit(*two_tests(600))
    table[np.arange(600) % 3 > 0, 2] = np.nan
    estimate = estimate_risk(model, table.repeat(8, axis=0), y.repeat(8))
    assert estimate.uncovered == 0
    assert estimate.risk == pytest.approx(estimate_risk(model, table, y).risk, abs=0.01)
