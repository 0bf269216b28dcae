"""Known propensities must add up to about the number of purchases."""

import numpy as np
import pytest
from logged_data import laboratory, sequence, two_tests

from sklearn_twostage import TwoStageWarning
from sklearn_twostage.metrics import estimate_risk

TABLE, Y = two_tests(600)
MODEL = sequence().fit(TABLE, Y)
LUCK = np.random.default_rng(1).random(600)


def logged(has_b):
    has = np.column_stack(np.broadcast_arrays(True, True, has_b))
    return np.where(has, TABLE, np.nan)


@pytest.mark.parametrize("elsewhere", [0.5, np.nan])
@pytest.mark.parametrize("call", ["fit", "estimate_risk"])
def test_too_many_purchases_are_reported(call, elsewhere):
    has = LUCK < 0.95
    told = np.column_stack([np.ones(600), np.where(has, 0.5, elsewhere)])
    run = sequence().fit if call == "fit" else lambda *rows, **p: estimate_risk(MODEL, *rows, **p)
    with pytest.warns(TwoStageWarning, match=f"contradicts the log: {has.sum()} of the .* 'b'"):
        run(logged(has), Y, propensity=told)


def test_too_few_purchases_are_reported():
    table, y = logged(np.arange(600) % 10 == 0), Y
    message = "60 of the 600 rows whose chance of 'b'.* add up to 300"
    with pytest.warns(TwoStageWarning, match=message):
        sequence().fit(table, y, propensity=0.5)
    with pytest.warns(TwoStageWarning, match=message):
        estimate_risk(MODEL, table, y, propensity=0.5)


def test_a_chance_may_be_meant_for_the_rows_that_came_so_far():
    table, y = two_tests(5000)
    has = (np.random.default_rng(1).random((5000, 2)) < [0.1, 0.8]).cumprod(axis=1)
    table[:, 1:][has == 0] = np.nan
    estimate_risk(MODEL, table, y, propensity=np.tile([0.1, 0.8], (5000, 1)))


@pytest.mark.parametrize("explore", [0.01, 0.1, 0.9])
def test_an_acquisitions_own_chances_pass_on_subsets_and_bootstrap_samples(explore):
    dear = sequence({"a": 0.02, "b": 0.2}).fit(TABLE, Y)
    done = dear.acquire(TABLE[:, :1], laboratory(TABLE), explore=explore, random_state=0)
    rng = np.random.default_rng(2)
    samples = [rng.integers(600, size=size) for size in (30, 600, 6000)]
    for rows in (*samples, Y == 1, TABLE[:, 0] > 1):
        estimate_risk(MODEL, done.table[rows], Y[rows], propensity=done.propensity[rows])
