"""Rows that leave the usual path: results in hand, and groups that can't be had."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.linear_model import LinearRegression, LogisticRegression

from sklearn_twostage import ModelRouter, MultiStageClassifier, MultiStageRegressor

#: The spare repeats the main test at a higher price. The scan tells the rest, but never pays.
PRICES = {"main": 0.01, "spare": 0.03, "scan": 0.6}
COMMON = {"costly_features": list(PRICES), "random_state": 0}
#: The least errors, as the angle between the signal and its known part: with a test, and with the
#: scan alone.
WITH_TEST, WITH_SCAN = (
    np.arctan(1 / np.hypot(0.5, 2)) / np.pi,
    np.arctan(2 / np.hypot(0.5, 1)) / np.pi,
)


def clinic(n, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=["age", "main", "scan"])
    signal = 0.5 * table.age + 2 * table.main + table.scan
    return table.assign(spare=0.05 * rng.normal(size=n) - table.main), signal.to_numpy()


TRAIN, SIGNAL = clinic(1013, 0)
NEW, TRUTH = clinic(2000, 1)


def serve(model, held=(), table=NEW, **options):
    return model.acquire(table[["age", *held]], lambda g, rows: table[g].iloc[rows], **options)


def error(done):
    return np.mean(done.predictions != (TRUTH > 0))


def linear(**params):
    return MultiStageClassifier(PRICES, stage=LogisticRegression(), **COMMON, **params)


@pytest.fixture(scope="module")
def model():
    return MultiStageClassifier(PRICES, **COMMON).fit(TRAIN, SIGNAL > 0)


def test_the_usual_path_is_unchanged_by_an_outage_beside_it(model):
    done = serve(model, unavailable=["scan"])
    assert_array_equal(done.bought, model.purchases(NEW))
    assert_allclose(done.probabilities, model.predict_proba(NEW))
    assert error(done) == pytest.approx(WITH_TEST, abs=0.025)


def test_a_result_that_would_never_be_bought_is_used(model):
    assert error(serve(model, ["scan"])) < 0.05
    done = serve(model, ["scan"], unavailable=["main", "spare"])
    assert error(done) == pytest.approx(WITH_SCAN, abs=0.03)


def test_a_result_in_hand_often_saves_buying_its_like(model):
    done = serve(model, ["spare"])
    assert done.bought[:, 0].mean() < 0.7 < 0.9 < serve(model).bought[:, 0].mean()
    assert error(done) == pytest.approx(WITH_TEST, abs=0.025)


def test_an_outage_is_gone_round(model):
    done = serve(model, unavailable=["main"])
    assert_allclose(done.bought.mean(axis=0), [0, 1, 0], atol=0.15)
    assert error(done) == pytest.approx(WITH_TEST, abs=0.025)


def test_a_cell_that_a_row_does_not_hold_never_matters(model):
    done = serve(model, ["scan"], unavailable=["main"])
    garbled = NEW.assign(main=1e6, spare=NEW.spare.where(done.bought[:, 1], 1e6))
    again = serve(model, ["scan"], garbled, unavailable=["main"])
    assert_array_equal(again.probabilities, done.probabilities)
    alone = serve(model, ["scan"], NEW[:1], unavailable=["main"])
    assert_allclose(alone.probabilities, done.probabilities[:1])


def test_the_stored_model_keeps_no_training_table(model):
    def lengths(state):
        if isinstance(state, dict | list | tuple):
            parts = state.values() if isinstance(state, dict) else state
            return {length for part in parts for length in lengths(part)}
        return set(getattr(state, "shape", ()))

    found = lengths(model.__reduce_ex__(4))
    assert len(found) > 10
    assert len(TRAIN) not in found
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(
        serve(restored, ["scan"]).probabilities, serve(model, ["scan"]).probabilities
    )


def test_a_regressor_takes_detours():
    prices = {"main": 0.1, "spare": 0.3, "scan": 6.0}
    model = MultiStageRegressor(prices, stage=LinearRegression(), **COMMON)
    model.fit(TRAIN[:500], SIGNAL[:500])
    assert np.mean((serve(model, ["scan"]).predictions - TRUTH) ** 2) < 0.1
    # The scan's share of the variance is 1, and the main test's 4.
    assert np.mean((serve(model, unavailable=["main"]).predictions - TRUTH) ** 2) < 1.3


def test_a_router_reaches_the_large_model_past_a_middle_one_that_is_down():
    rng, prices = np.random.default_rng(0), {"small": 0.002, "middle": 0.02, "large": 0.12}
    hardness = rng.random(2000)
    losses = pd.DataFrame(1.0 * (hardness[:, None] > [0.5, 0.8, 0.97]), columns=list(prices))
    table = (1 - losses + 0.2 * rng.normal(size=losses.shape)).assign(age=rng.random(2000))
    router = ModelRouter(prices, costly_features={m: [m] for m in prices}, random_state=0)
    done = serve(router.fit(table[:800], losses[:800]), table=table[800:], unavailable=["middle"])
    lost = losses.to_numpy()[np.arange(800, 2000), losses.columns.get_indexer(done.predictions)]
    assert lost.mean() < 0.06
    assert done.bought[:, 2].mean() == pytest.approx(0.5, abs=0.1)


def test_a_log_teaches_detours_among_the_groups_that_it_has():
    log, rng = TRAIN.copy(), np.random.default_rng(0)
    log.loc[rng.random(len(log)) < 0.5, ["spare", "scan"]] = np.nan
    model = linear().fit(log, SIGNAL > 0)
    assert error(serve(model, ["scan"])) < 0.06
    assert error(serve(model, unavailable=["main"])) == pytest.approx(WITH_TEST, abs=0.03)


def test_a_rare_dear_class_is_still_found_in_an_outage():
    cut = np.sqrt(5.25) * norm.isf(0.04)
    model = linear(cost_matrix=[[0, 1], [20, 0]]).set_params(c=PRICES | {"scan": 10})
    done = serve(model.fit(TRAIN[:900], SIGNAL[:900] > cut), unavailable=["main"])
    assert done.predictions[cut < TRUTH].mean() > 0.75
    assert done.predictions[cut >= TRUTH].mean() < 0.2


def test_a_detour_learns_by_the_weights():
    is_wrong = np.arange(900) % 2 == 1
    y, weight = (SIGNAL[:900] > 0) ^ is_wrong, np.where(is_wrong, 0.01, 1)
    model = linear().fit(TRAIN[:900], y, sample_weight=weight)
    assert error(serve(model, unavailable=["main"])) == pytest.approx(WITH_TEST, abs=0.03)
