"""Switches, steady routers and long lists of models, on tasks whose best policy is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr
from sequence_data import normals
from sklearn.linear_model import LogisticRegression

from sklearn_twostage import ModelRouter, MultiStageClassifier, TwoStageClassifier
from sklearn_twostage._stages.blend import jobs
from sklearn_twostage._training import stage_learner
from sklearn_twostage._training.switches import _best_cut

pytestmark = pytest.mark.slow


def organs(n, seed):
    """Column 0 names one of three organs, and the sum of that organ's two tests decides."""
    X = normals(n, 7, seed)
    X[:, 0] = organ = np.arange(n) % 3
    is_own = np.arange(6) // 2 == organ[:, None]
    return X, (X[:, 1:] * is_own).sum(axis=1) > 0, is_own


def test_a_switch_that_tells_nothing_alone_is_bought_first_and_picks_the_tests():
    (X, y, _), (new, truth, is_own) = organs(1500, 0), organs(1500, 1)
    model = MultiStageClassifier(0.03, costly_features=list(range(7)), random_state=0).fit(X, y)
    bought = model.purchases(new)
    assert bought[:, 0].all()
    assert bought[:, 1:][~is_own].mean() < 0.02
    # Any set that all rows buy costs at least 0.21, the price of everything.
    assert 1 - model.score(new, truth) < 0.14


def test_a_cut_needs_an_idle_step_on_each_of_its_sides():
    columns, noise = normals(1000, 3, 0), normals(1000, 2, 1)
    rows, high = np.arange(1000), columns[:, 1] > 0.5

    def cut(*helped):
        return _best_cut(columns, noise + 2 * np.transpose(helped), np.ones((1000, 2)), rows)

    assert (np.isin(rows, cut(high, ~high).above) == high).mean() > 0.98
    assert cut(high, high).strength == 0  # the other rows merely stop
    assert cut(rows >= 0, rows >= 0).strength == 0


def loans(n, seed):
    """The loan sets the stakes, one cheap column and the report tell, and eight are noise."""
    rng, X = np.random.default_rng(seed), normals(n, 11, seed + 100)
    X[:, 0] = np.exp(X[:, 0] / 2)
    return X, rng.random(n) < expit(1.5 * X[:, 1] + 2 * X[:, 10] - 1)


def stakes(cheap):
    return np.asarray(cheap)[:, 0, None, None] * np.array([[0, 1], [3, 0]])


def test_with_stakes_by_row_the_router_matches_the_best_threshold_whatever_the_seed():
    (X, y), (new, truth), price = loans(1500, 0), loans(20_000, 1), 0.2
    stages = {"first_stage": LogisticRegression(), "second_stage": LogisticRegression()}
    costs = stakes(new)[np.arange(len(new)), 1 * truth]
    losses, doubts = [], []
    for width in (10, 11):
        proba = LogisticRegression().fit(X[:, :width], y).predict_proba(new[:, :width])
        expected = np.einsum("ik,ikd->id", proba, stakes(new))
        losses.append(costs[np.arange(len(new)), expected.argmin(axis=1)])
        doubts.append(expected.min(axis=1))
    saved = (losses[0] - losses[1] - price)[np.argsort(-doubts[0])].cumsum().max()
    threshold_risk, shares = losses[0].mean() - saved / len(new), []  # tuned on the new rows
    for seed in range(4):
        model = TwoStageClassifier(
            price, costly_features=[10], cost_matrix=stakes, random_state=seed, **stages
        ).fit(X, y)
        assert 1 - model.score(new, truth) < 1.02 * threshold_risk
        shares.append(np.mean(model.defer_proba(new) >= 0.5))
    assert np.ptp(shares) < 0.1


def test_among_many_models_a_weak_one_that_knows_when_it_is_right_goes_first():
    """Alone it is the worst of 20, so a shortlist of the best single models would lose it."""
    rng, names = np.random.default_rng(0), [f"m{k}" for k in range(20)]
    X = pd.DataFrame(rng.random((1600, 20)), columns=names)
    losses = pd.DataFrame(1.0 * (rng.random(X.shape) < 0.35), columns=names)
    losses["m7"], losses["m13"] = 1.0 * (X["m7"] < 0.5), 0.0
    prices = dict.fromkeys(names, 0.05) | {"m7": 0.01, "m13": 0.2}
    router = ModelRouter(prices, costly_features={name: [name] for name in names}, random_state=0)
    router.fit(X[:600], losses[:600])
    # The best policy pays 0.01, and 0.2 for half of the queries. The best single model costs 0.2.
    assert 1 - router.score(X[600:], losses[600:]) < 0.135


def test_many_stages_leave_out_a_learner_that_their_pilots_had_no_use_for(monkeypatch):
    """The log-odds are linear, so forests add nothing, and the best risk is known."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=6000)
    X, n_grown = rng.normal(0.8 * y[:, None], size=(6000, 6)), []
    fit_forest = jobs._fit_forest
    monkeypatch.setattr(
        jobs, "_fit_forest", lambda *a, **k: n_grown.append(1) or fit_forest(*a, **k)
    )
    monkeypatch.setattr(stage_learner, "_MANY_STAGES", 4)
    monkeypatch.setattr(stage_learner, "_STAGES_A_PILOT", 10)
    model = MultiStageClassifier(0.001, costly_features=list(range(6)), random_state=0)
    model.fit(X[:900], y[:900])
    assert len(n_grown) < len(model.stages_) / 2
    assert 1 - model.score(X[900:], y[900:]) < ndtr(-0.4 * 6**0.5) + 0.025
