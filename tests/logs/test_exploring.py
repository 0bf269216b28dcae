"""Buying at random in ``acquire``, and the chances that it reports."""

import re

import numpy as np
import pytest
from logged_data import PRICES, laboratory, log, quick, sequence, two_tests
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage import AcquisitionError, inspection
from sklearn_twostage.metrics import estimate_risk

TRAIN, (NEW, Y_NEW) = two_tests(600), two_tests(4000, seed=1)
MODEL, BUY, CHEAP = sequence().fit(*TRAIN), laboratory(NEW), NEW[:, :1]


def assert_chances_hold(done):
    """Among the rows that were given one chance, that share got the group."""
    has = ~np.isnan(done.table[:, 1:])
    for chance in np.unique(done.propensity):
        got = has[done.propensity == chance]
        assert abs(got.mean() - chance) <= 4 * np.sqrt(chance * (1 - chance) / got.size)


def test_exploring_adds_purchases_and_changes_no_answer():
    plain, done = MODEL.acquire(CHEAP, BUY), MODEL.acquire(CHEAP, BUY, explore=0.2, random_state=0)
    assert_array_equal(done.predictions, plain.predictions)
    assert_array_equal(done.propensity, np.where(plain.bought, 1, 0.2))
    assert_allclose(done.spend, done.bought @ list(PRICES.values()))
    assert_chances_hold(done)


def test_a_seed_repeats_a_batch_but_picks_other_positions_of_the_next():
    def explorers(cheap):
        return idle.acquire(cheap, BUY, explore=0.5, random_state=0).bought[:, 0]

    idle = sequence(c=0.9).fit(*TRAIN)
    assert_array_equal(explorers(CHEAP), explorers(CHEAP))
    assert np.mean(explorers(CHEAP) == explorers(CHEAP + 1)) == pytest.approx(0.5, abs=0.05)


def test_the_cap_holds_and_every_group_keeps_a_chance():
    model = sequence(c={"a": 0.1, "b": 0.2}, max_spend=0.25).fit(*TRAIN)
    done = model.acquire(CHEAP, BUY, explore=0.4, random_state=0)
    assert done.spend.max() <= 0.25
    assert_array_equal(done.propensity[~model.purchases(NEW).any(axis=1)], 0.2)
    assert_chances_hold(done)


def test_a_prerequisite_comes_first_and_must_give_a_result():
    def buy(group, rows):
        assert group == "b" or came[rows].all()
        came[rows] = rows % 2 == 0
        return np.where(rows % 2 == 0, BUY(group, rows), np.nan)

    came = np.zeros(len(NEW), dtype=bool)
    with pytest.warns(UserWarning, match="came back empty"):
        done = sequence(requires={"a": ["b"]}).fit(*TRAIN).acquire(CHEAP, buy, explore=1)
    assert done.bought[:, 1].all()
    assert_array_equal(done.bought[:, 0], came)


@pytest.mark.parametrize("same_seed", [True, False])
def test_exploring_resumes_without_buying_twice(same_seed):
    def buy(group, rows):
        if len(orders) == last:
            orders.append((None, []))
            raise TimeoutError
        orders.append((group, rows))
        return BUY(group, rows)

    orders, last = [], None
    whole = MODEL.acquire(CHEAP, buy, explore=0.2, random_state=7)
    orders, last = [], len(orders) - 1
    with pytest.raises(AcquisitionError, match=re.escape("explore=0.2, random_state=7")) as caught:
        MODEL.acquire(CHEAP, buy, explore=0.2, random_state=7)
    so_far, seed = caught.value.acquisition, 7 if same_seed else 8
    done = MODEL.acquire(so_far.table, buy, bought=so_far.bought, explore=0.2, random_state=seed)
    cells = [(group, row) for group, rows in orders for row in rows]
    assert len(cells) == len(set(cells)) == done.bought.sum()
    assert_chances_hold(done)
    if same_seed:
        assert_array_equal(done.bought, whole.bought)
        assert_array_equal(done.propensity, whole.propensity)


def test_a_pipeline_explores_too():
    pipeline = make_pipeline(StandardScaler(), sequence()).fit(*TRAIN)
    done = inspection.acquire(
        pipeline, NEW * [1, np.nan, np.nan], BUY, explore=1, costly_features={"a": [1], "b": [2]}
    )
    assert_array_equal(done.table, NEW)


@pytest.mark.parametrize("explore", [-0.1, 5, "some"])
def test_a_bad_rate_is_named_before_anything_is_bought(explore):
    with pytest.raises((ValueError, TypeError), match="explore"):
        MODEL.acquire(CHEAP, pytest.fail, explore=explore)


def test_the_log_of_a_sequence_trains_and_judges_the_next():
    done = sequence(c=0.1).fit(*TRAIN).acquire(CHEAP, BUY, explore=0.2, random_state=0)
    refit = sequence().fit(done.table, Y_NEW, propensity=done.propensity)
    later = two_tests(10_000, seed=2)
    assert 1 - refit.score(*later) < 1.05 * (1 - MODEL.score(*later))
    low, high = estimate_risk(MODEL, done.table, Y_NEW, propensity=done.propensity).interval
    assert low < 1 - MODEL.score(NEW, Y_NEW) < high


def test_exploring_finds_the_gain_that_the_first_log_hid():
    table, y, _ = log(600, lambda x, y: x > 1.5)
    with pytest.warns(UserWarning, match="The log is silent"):
        first = quick().fit(table, y)
    (new, y, _), later = (log(n, lambda x, y: 1, seed) for n, seed in [(3000, 1), (10_000, 2)])
    done = first.acquire(new[:, :1], laboratory(new), explore=0.05, random_state=0)
    models = first, quick().fit(done.table, y, propensity=done.propensity), quick().fit(new, y)
    before, after, full = (1 - model.score(*later[:2]) for model in models)
    assert after < 1.05 * full
    assert before > 1.2 * full


@pytest.mark.filterwarnings("ignore:.*but never was in fit")
def test_a_gap_that_may_be_no_purchase_is_not_taken_for_an_empty_result():
    model = sequence(empty_means="result").fit(*TRAIN)
    done = model.acquire(CHEAP, BUY, explore=0.05, random_state=0)
    with pytest.raises(ValueError, match="may never have been bought"):
        estimate_risk(model, done.table, Y_NEW, propensity=done.propensity)
    with pytest.raises(ValueError, match="may never have been bought"):
        model.fit(done.table, Y_NEW, propensity=done.propensity)
