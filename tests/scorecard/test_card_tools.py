"""Wrappers, reports, plots and serving take a card as any model, also one that was typed in."""

import json
import pickle

import numpy as np
import pytest
from card_cases import CARDS, CHEAP, GROUPS, GUIDELINE, NEW_GAPS, clinic, scorecard, served
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_twostage import (
    BudgetedDeferral,
    GuaranteedLoss,
    GuaranteedRecall,
    MultiStageScorecard,
    inspection,
)
from sklearn_twostage.metrics import estimate_risk

NAMES = ["two classes", "guideline", "triage"]


def rows_for(card, n_rows, seed):
    return clinic(n_rows, seed, len(getattr(card, "classes_", "ab")))


def spend(model, X):
    return model.acquire(X[CHEAP], lambda group, rows: X[GROUPS[group]].iloc[rows]).spend.mean()


def errors(model, X, y):
    costs = model.cost_matrix_
    truth, answers = (model.classes_.searchsorted(own) for own in (y, model.predict(X)))
    return np.mean(truth != answers if costs is None else costs[truth, answers])


@pytest.mark.parametrize("name", NAMES)
def test_a_budget_is_kept_and_spent_on_the_rows_in_doubt(name):
    card = CARDS[name]()
    (X, y), (new, truth) = rows_for(card, 1500, 1), rows_for(card, 3000, 2)
    budget = 0.5 * spend(card, X)
    model = BudgetedDeferral(FrozenEstimator(card), budget, unit="spend", random_state=0).fit(X, y)
    assert spend(model, new) == pytest.approx(budget, rel=0.1)
    assert (model.purchases(new) <= card.purchases(new)).all()
    if name == "two classes":  # better than to serve half of the rows in full, at random
        blind = np.mean(card.start(new[CHEAP]).predictions != truth)
        assert errors(model, new, truth) < (blind + errors(card, new, truth)) / 2


@pytest.mark.parametrize("name", [*NAMES, "unfitted"])
def test_a_recall_is_kept(name):
    card = scorecard(max_rules=8) if name == "unfitted" else CARDS[name]()
    (X, y), (new, truth) = rows_for(card, 1000, 1), rows_for(card, 3000, 2)
    label = "severe" if name == "triage" else "ill"
    inner = card if name == "unfitted" else FrozenEstimator(card)
    model = GuaranteedRecall(inner, 0.97, pos_label=label, cv=2, random_state=0).fit(X, y)
    assert np.mean(model.predict(new)[truth == label] == label) == pytest.approx(0.97, abs=0.025)
    assert (pickle.loads(pickle.dumps(model)).predict(new) == model.predict(new)).all()


@pytest.mark.parametrize(
    ("name", "slack"), [("two classes", 0.07), ("guideline", 40), ("unfitted", 0.04)]
)
def test_a_loss_is_kept_for_less_money(name, slack):
    """A card's loss rises in jumps, since all rows of one total go together. The first is 0.056."""
    card = CARDS["two classes" if name == "unfitted" else name]()
    (X, y), (new, truth) = clinic(1500, 1), clinic(4000, 2)
    inner = scorecard(max_rules=12) if name == "unfitted" else FrozenEstimator(card)
    most = errors(card, X, y) + slack
    # Which side of a jump one calibration falls on can depend on the processor's rounding.
    models = [GuaranteedLoss(inner, most, cv=2, random_state=seed).fit(X, y) for seed in range(3)]
    assert max(errors(model, new, truth) for model in models) < 1.15 * most
    assert np.mean([spend(model, new) for model in models]) < 0.9 * spend(card, new)


def test_a_tight_loss_buys_more_than_the_card_does():
    card, (X, y) = CARDS["guideline"](), clinic(2000, 1)
    data = json.loads(GUIDELINE)
    data["steps"][0] |= {"stop_up_to": 1, "stop_from": 3}
    hasty = MultiStageScorecard.from_dict(data)
    most = (errors(card, X, y) + errors(hasty, X, y)) / 2
    model = GuaranteedLoss(FrozenEstimator(hasty), most).fit(X, y)
    assert (model.purchases(X) >= hasty.purchases(X)).all()
    assert errors(model, X, y) <= most < errors(hasty, X, y)


@pytest.mark.parametrize("name", NAMES)
def test_reports_and_plots_show_the_card(name):
    card = CARDS[name]()
    X, y = rows_for(card, 300, 1)
    risk, bought = 1 - card.score(X, y), card.purchases(X)
    assert inspection.compare_policies(card, X, y).policies["model"].risk == pytest.approx(risk)
    assert estimate_risk(card, X, y).risk == pytest.approx(risk)
    assert "scan" in str(inspection.group_values(card, X, y))
    row = bought.sum(axis=1).argmax()
    steps = inspection.explain_purchases(card, X.iloc[[row]]).steps
    assert (len(steps) - 1, steps[-1].prediction) == (bought[row].sum(), card.predict(X)[row])
    plt = pytest.importorskip("matplotlib.pyplot")
    assert inspection.PurchaseFlowDisplay.from_estimator(card, X, y).ax_.has_data()
    plt.close("all")


@NEW_GAPS
@pytest.mark.parametrize("name", NAMES)
def test_an_acquisition_survives_pickles_and_failed_orders(name):
    card, (X, in_hand, _) = CARDS[name](), served(100, 3)
    run = card.start(in_hand)
    while not run.finished:
        for group, rows in run.order().items():
            run = pickle.loads(pickle.dumps(run))
            if group == "scan":
                run.fail(group, rows)
            else:
                run.receive(group, rows, X[GROUPS[group]].iloc[rows])
    done = card.acquire(in_hand, lambda g, rows: X[GROUPS[g]].iloc[rows], unavailable=["scan"])
    assert (run.predictions == done.predictions).all()
    assert (run.spend == done.spend).all()


def test_a_typed_in_card_writes_a_log_that_teaches_a_better_one():
    old, (X, y), new = CARDS["guideline"](), clinic(2000, 1), clinic(3000, 2)
    log = old.acquire(
        X[CHEAP], lambda g, rows: X[GROUPS[g]].iloc[rows], explore=0.2, random_state=0
    )
    marks = {"propensity": log.propensity, "bought": log.bought}
    better = MultiStageScorecard(**old.get_params() | {"max_rules": 12}).fit(log.table, y, **marks)
    assert better.score(*new) > old.score(*new) + 20
    estimate = estimate_risk(old, log.table, y, **marks)
    assert estimate.risk == pytest.approx(1 - old.score(X, y))


def test_a_search_over_a_pipeline_ends_in_a_card():
    X, y = clinic(300)
    steps = make_pipeline(FunctionTransformer(feature_names_out="one-to-one"), scorecard())
    search = GridSearchCV(steps, {"multistagescorecard__max_rules": [1, 8]}, cv=2).fit(X, y)
    assert search.best_estimator_[-1].n_rules_ > 1
    done = inspection.acquire(search, X[CHEAP], lambda g, rows: X[GROUPS[g]].iloc[rows])
    assert (done.predictions == search.predict(X)).all()


def test_a_new_price_is_printed_unless_it_breaks_the_cap():
    card = MultiStageScorecard.from_dict(json.loads(GUIDELINE))
    assert "(price 12.5)" in card.set_params(price=10).to_text()
    with pytest.raises(ValueError, match="exceed max_spend"):
        card.set_params(price=40).to_text()
