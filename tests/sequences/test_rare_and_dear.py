"""Rare classes and dear misses, against the closed form for normal test results."""

from itertools import combinations

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from sklearn_twostage import GuaranteedRecall, MultiStageClassifier
from sklearn_twostage._data.sampling import sample_rows, sampling_weights

pytestmark = pytest.mark.slow

#: How far illness shifts the cheap column and each test, in standard deviations.
SHIFTS = np.array([0.8, 2.0, 3.0])
PRICES = {1: 0.01, 2: 0.03}


def clinic(n, share, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) < round(share * n)).astype(int)
    return rng.normal(size=(n, 3)) + y[:, None] * SHIFTS, y


NEW, NEW_Y = clinic(20_000, 0.5, seed=1)


def make(**params):
    defaults = {"costly_features": list(PRICES), "stage": LinearDiscriminantAnalysis()}
    return MultiStageClassifier(PRICES, random_state=0, **defaults | params)


def risk(model, share, miss, alarm=1):
    """Half of the new rows are ill, so that a rare miss is measured well. Weights undo that."""
    errors = (model.predict(NEW) != NEW_Y) * np.where(NEW_Y, miss, alarm)
    spend = model.purchases(NEW) @ list(PRICES.values())
    return np.average(errors + spend, weights=np.where(NEW_Y, share, 1 - share))


def best_fixed_risk(share, miss, alarm=1):
    """Return the Bayes risk of the best set of tests that all rows buy."""
    ill, well, risks = share * miss, (1 - share) * alarm, []
    for tests in (own for size in range(3) for own in combinations(PRICES, size)):
        distance = np.linalg.norm(SHIFTS[[0, *tests]])
        cut = distance / 2 + np.log(well / ill) / distance
        errors = ill * norm.cdf(cut - distance) + well * norm.sf(cut)
        risks.append(errors + sum(PRICES[test] for test in tests))
    return min(risks)


@pytest.mark.parametrize(
    ("n", "share", "miss"),
    [(1000, 0.3, 1), (2000, 0.05, 300), (3000, 0.05, 10_000), (40_000, 0.0005, 10_000)],
)
def test_the_risk_is_near_that_of_the_best_fixed_tests(n, share, miss):
    model, rows = make(cost_matrix=[[0, 1], [miss, 0]]), clinic(n, share)
    risks = [risk(model.set_params(random_state=k).fit(*rows), share, miss) for k in range(3)]
    assert np.mean(risks) < 1.2 * best_fixed_risk(share, miss)


@pytest.mark.parametrize(("share", "miss", "seed"), [(0.05, 10_000, 0), (0.2, 1000, 14)])
def test_no_seed_gives_up_where_only_a_near_certainty_clears_a_row(share, miss, seed):
    model, rows = make(cost_matrix=[[0, 1], [miss, 0]]), clinic(3000, share, seed)
    for k in range(6):  # to call everybody ill has 1.7 and 1.9 times the best risk
        model.set_params(random_state=k).fit(*rows)
        assert risk(model, share, miss) < 1.4 * best_fixed_risk(share, miss)


def test_the_default_stages_buy_for_a_dear_miss():
    model = make(stage=None, cost_matrix=[[0, 1], [1000, 0]]).fit(*clinic(2000, 0.02))
    assert risk(model, 0.02, 1000) < 1.5 * best_fixed_risk(0.02, 1000)


def test_balanced_costs_find_a_class_of_one_in_500():
    model = make(cost_matrix="balanced").fit(*clinic(10_000, 0.002))
    costs = 0.5 / 0.002, 0.5 / 0.998
    assert risk(model, 0.002, *costs) < 1.2 * best_fixed_risk(0.002, *costs)


def test_a_promised_recall_of_a_rare_class_is_kept_by_testing_and_not_by_alarms():
    model = GuaranteedRecall(make(), 0.9, random_state=0).fit(*clinic(12_000, 0.005))
    alarms = model.predict(NEW)
    assert alarms[NEW_Y == 1].mean() > 0.85
    # The cheap column alone would need alarms for 68% of the healthy.
    assert alarms[NEW_Y == 0].mean() < 0.1


def test_a_sample_keeps_all_of_a_rare_class_and_its_weights_restore_the_shares():
    _, y = clinic(100_000, 0.0005)
    rows = sample_rows(y, 5000, seed=0)
    assert rows[y == 1].all()
    assert rows.sum() <= 5050
    assert np.average(y[rows], weights=sampling_weights(y, rows)) == pytest.approx(0.0005)


def test_the_routers_of_a_large_table_see_every_rare_case():
    model = make(cost_matrix=[[0, 1], [4000, 0]]).fit(*clinic(200_000, 0.0002))
    assert risk(model, 0.0002, 4000) < 1.2 * best_fixed_risk(0.0002, 4000)
