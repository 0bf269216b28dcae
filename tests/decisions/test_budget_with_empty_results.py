"""A budget in money against the bills of ``acquire``, where results come back empty."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator

from sklearn_twostage import (
    BudgetedDeferral,
    GuaranteedLoss,
    ModelRouter,
    MultiStageClassifier,
    TwoStageClassifier,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No model answered")]

PRICES, N_ROWS = {"a": 0.01, "b": 0.02, "c": 0.05}, 1000
GROUPS, EVERYTHING = {name: [name] for name in PRICES}, np.ones((N_ROWS, 3), dtype=bool)


def draw(kind, seed):
    rng = np.random.default_rng(seed)
    if kind == "router":
        cells = rng.uniform([0, 0.3, 0.5, 0.9], 1, (N_ROWS, 4))
        cells[:, 1:][rng.random((N_ROWS, 3)) < 0.3] = np.nan
        y = pd.DataFrame(rng.random((N_ROWS, 3)) > cells[:, 1:], columns=[*PRICES], dtype=float)
        y = y.mask(np.isnan(cells[:, 1:]))
    else:
        y = rng.integers(2, size=N_ROWS)
        cells = np.outer(y, [0.8, 1.5, 1.5, 2.2]) + rng.normal(size=(N_ROWS, 4))
        cells[:, 1:][rng.random((N_ROWS, 3)) < 0.3] = np.nan
    return pd.DataFrame(cells, columns=["x", *PRICES]), y


@cache
def fitted(kind):
    stage = LinearDiscriminantAnalysis()
    model = {
        "sequence": MultiStageClassifier(PRICES, stage=stage, shared_costs={("a", "b"): 0.005}),
        "options": TwoStageClassifier(PRICES, first_stage=stage, second_stage=stage),
        "router": ModelRouter(PRICES),
    }[kind].set_params(costly_features=GROUPS, random_state=0)
    return model.fit(*draw(kind, 0), bought=EVERYTHING)


def serve(model, table):
    return model.acquire(table[["x"]], lambda group, rows: table[group].iloc[rows])


def limited(kind, budget, *rows, **metadata):
    model = BudgetedDeferral(FrozenEstimator(fitted(kind)), budget, unit="spend")
    return model.fit(*rows, **metadata)


@pytest.mark.parametrize("kind", ["sequence", "options", "router"])
@pytest.mark.parametrize("share", [0.7, 0.95])
def test_the_way_round_is_paid_from_the_budget(kind, share):
    table, _ = draw(kind, 1)
    budget = share * serve(fitted(kind), table).spend.mean()
    done = serve(limited(kind, budget, table, bought=EVERYTHING), table)
    assert -0.17 < done.spend.sum() - (N_ROWS + 1) * budget <= -0.08 + 1e-9  # room for one row
    is_empty = done.bought & table[[*PRICES]].isna().to_numpy()
    assert (done.bought.sum(axis=1) > 1)[is_empty.any(axis=1)].mean() > 0.2


@pytest.mark.parametrize(
    ("kind", "columns"), [("sequence", "xabc"), ("options", "xabc"), ("options", "x")]
)
def test_the_budget_holds_if_nobody_says_that_gaps_are_empty_results(kind, columns):
    (table, y), (new, _) = draw(kind, 1), draw(kind, 2)
    model = limited(kind, 0.025, table[[*columns]], y)
    assert serve(model, new).spend.mean() < 1.08 * 0.025
    loose = limited(kind, 0.09, table[[*columns]], y)
    np.testing.assert_array_equal(serve(loose, new).bought, serve(fitted(kind), new).bought)


def test_a_router_that_stops_at_an_empty_result_still_gets_an_answer():
    model = limited("router", 0.02, *draw("router", 1))
    table, _ = draw("router", 2)
    answered = pd.notna(serve(model, table).predictions)
    np.testing.assert_array_equal(answered, pd.notna(serve(fitted("router"), table).predictions))


def test_a_log_tells_how_often_the_results_that_it_lacks_would_be_empty():
    table, _ = draw("options", 1)
    log = serve(fitted("options"), table)
    model = limited("options", 0.025, log.table, bought=log.bought)
    assert serve(model, table).spend.mean() == pytest.approx(0.025, rel=0.1)


@pytest.mark.parametrize("told_by", ["bought", "losses"])
def test_a_router_keeps_its_limits_where_calls_bring_no_answer(told_by):
    table, losses = draw("router", 1)
    y, known = (losses, EVERYTHING) if told_by == "bought" else (losses.fillna(1), None)
    done = serve(limited("router", 0.04, table, y, bought=known), table)
    assert done.spend.mean() == pytest.approx(0.04, rel=0.01)
    model = GuaranteedLoss(FrozenEstimator(fitted("router")), 0, random_state=0)
    with pytest.raises(ValueError, match="can't be met") as caught:
        model.fit(table, y, bought=known)
    best = float(re.search(r"keep is max_loss=([\d.]*\d)", str(caught.value))[1])
    answers = serve(model.set_params(max_loss=best).fit(table, y, bought=known), table).predictions
    loss = [1 if name is None else losses[name][row] for row, name in enumerate(answers)]
    assert best - 0.002 < np.mean(loss) <= best
