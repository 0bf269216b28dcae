"""Estimates and promises on a log whose ``bought`` shows that some results came back empty."""

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import sklearn_twostage as ts
from sklearn_twostage.metrics import estimate_risk

GROUPS, PRICES = {"a": [1], "b": [2], "d": [3]}, {"a": 0.01, "b": 0.03, "d": 0.06}


def applicants(n_rows, seed, empty=0.25):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(n_rows, 4))
    y = 1 * (table @ [1, 1, 1.2, 1.5] + 0.4 * rng.normal(size=n_rows) > 0)
    table[:, 1:][rng.random((n_rows, 3)) < empty] = np.nan
    return table, y


TABLE, Y = applicants(1500, 1)
EVERYTHING = np.ones((len(Y), 3), dtype=bool)


def serve(model, table=TABLE, **options):
    return model.acquire(table[:, :1], lambda group, rows: table[rows][:, GROUPS[group]], **options)


@pytest.fixture(
    scope="module", params=[ts.TwoStageClassifier, ts.MultiStageClassifier, ts.MultiStageScorecard]
)
def model(request):
    return request.param(PRICES, costly_features=GROUPS, random_state=0).fit(*applicants(800, 0))


@pytest.mark.parametrize("explore", [0, 0.2])
def test_the_risk_on_a_models_own_log_is_what_it_cost(model, explore):
    done, log = serve(model), serve(model, explore=explore, random_state=0)
    estimate = estimate_risk(model, log.table, Y, bought=log.bought, propensity=log.propensity)
    assert estimate.risk == pytest.approx(np.mean(done.spend + (done.predictions != Y)))
    assert estimate.uncovered == 0


def test_a_recall_counts_the_cases_whose_results_are_empty(model):
    careful = ts.GuaranteedRecall(FrozenEstimator(model), 0.9, random_state=0)
    answers = serve(careful.fit(TABLE, Y, bought=EVERYTHING)).predictions
    assert 0.9 <= answers[Y == 1].mean() < 0.905


def test_a_loss_counts_the_rows_whose_results_are_empty(model):
    thrifty = ts.GuaranteedLoss(FrozenEstimator(model), 0.3).fit(TABLE, Y, bought=EVERYTHING)
    assert 0.27 < np.mean(serve(thrifty).predictions != Y) <= 0.3


@pytest.mark.filterwarnings("error")
def test_cells_that_were_never_bought_are_no_new_kind_of_result():
    model = ts.MultiStageClassifier(
        PRICES,
        costly_features=GROUPS,
        stage=LogisticRegression(),
        empty_means="result",
        random_state=0,
    ).fit(*applicants(800, 0, empty=0))
    table, y = applicants(1000, 1, empty=0)
    log = serve(model, table)
    risk = estimate_risk(model, log.table, y, bought=log.bought).risk
    assert risk == pytest.approx(1 - model.score(table, y))
    budget = ts.BudgetedDeferral(FrozenEstimator(model), 0.03, unit="spend")
    assert serve(budget.fit(log.table, y, bought=log.bought), table).spend.mean() < 0.031
