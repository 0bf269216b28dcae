"""What a fitted card must be like, on tables whose best protocol is known."""

import numpy as np
import pandas as pd
import pytest
from card_cases import CHEAP, GROUPS, PRICES, clinic, fitted, scorecard, true_score
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_twostage import MultiStageScorecard, TwoStageWarning


def steps_of(card):
    return card.to_dict()["steps"]


def order_of(card):
    return [step["after"] for step in steps_of(card)[1:]]


def conditions_of(card):
    return [part for step in steps_of(card) for rule in step["rules"] for part in rule["if"]]


def test_the_defaults_find_a_protocol_that_is_known_to_be_the_best():
    def table(seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.uniform(0, 100, (1000, 4)), columns=["age", "screen", "scan", "idle"])
        return X, (X.age >= 50) & (X.screen >= 70) & (X.scan >= 40)

    prices = {"screen": 0.01, "scan": 0.05, "idle": 0.01}
    card = MultiStageScorecard(prices, costly_features=list(prices), random_state=0).fit(*table(0))
    assert order_of(card) == ["screen", "scan"]
    assert {("age", 50), ("screen", 70), ("scan", 40)} <= {
        c[::2] for c in map(tuple, conditions_of(card))
    }
    assert 1 - card.score(*table(1)) == pytest.approx(0.5 * 0.01 + 0.15 * 0.05, abs=0.002)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_rules_find_categories_and_round_thresholds(n_classes):
    card = fitted(n_classes)
    found = {(name, str(value)) for name, _, *value in conditions_of(card)}
    assert {("marker", "[0.5]"), ("size", "[25.0]"), ("culture", "[['staph']]")} <= found
    assert "noise" not in order_of(card)
    X, y = clinic(3000, 1, n_classes)
    proba = card.predict_proba(X)
    assert proba.max(axis=1).mean() == pytest.approx((card.predict(X) == y).mean(), abs=0.04)
    # The true chances, given what each row bought, are counted in a large sample.
    large, labels = clinic(50_000, 2, n_classes)
    bought, best = card.purchases(X)[:, :2], np.empty_like(proba)
    for tests in np.unique(bought, axis=0):
        shares = pd.crosstab(true_score(large, *tests), labels, normalize="index")
        rows = (bought == tests).all(axis=1)
        best[rows] = shares.loc[true_score(X[rows], *tests)]
    assert log_loss(y, proba) < 1.15 * log_loss(y, best)


def test_a_gap_is_a_condition():
    X = pd.DataFrame({"x": np.tile([np.nan, 1, 2, 3], 30), "z": 0.0})
    card = scorecard(c=0.1, costly_features=["z"]).fit(X, X.x.isna())
    assert conditions_of(card) == [["x", "missing"]]


@pytest.mark.parametrize("max_rules", [1, 3, 6])
def test_max_rules_holds(max_rules):
    assert scorecard(max_rules=max_rules).fit(*clinic(400)).n_rules_ == max_rules


def test_prices_fees_prerequisites_and_caps_shape_the_card():
    X, y = clinic(400)

    def order(**params):
        return order_of(scorecard(max_rules=8, **params).fit(X, y))

    assert order(c=PRICES | {"scan": 0.6}) == ["blood"]
    assert order(shared_costs={("blood", "noise"): 0.6}) == ["scan"]
    assert order(c=0.005, requires={"blood": ["noise"], "scan": ["blood"]}) == [
        "noise",
        "blood",
        "scan",
    ]
    assert order(max_spend=0.025) == ["blood"]
    assert order(c=0.9) == []


def test_a_dear_miss_is_avoided_and_weights_count_as_costs_do():
    (X, y), (new, truth) = clinic(600), clinic(2000, 1)
    dear = scorecard(cost_matrix=[[0, 10], [1, 0]]).fit(X, y)
    heavy = scorecard().fit(X, y, sample_weight=np.where(y == "ill", 10, 1))
    usual, *careful = (
        np.mean(m.predict(new)[truth == "ill"] == "well") for m in (fitted(), dear, heavy)
    )
    assert max(careful) < 0.7 * usual


def test_the_unit_of_money_does_not_change_the_card():
    prices = {group: 1000 * price for group, price in PRICES.items()}
    card = scorecard(c=prices, cost_matrix=[[0, 1000], [1000, 0]], max_rules=12)
    assert steps_of(card.fit(*clinic(800))) == steps_of(fitted())


def test_a_selective_log_teaches_nearly_what_complete_rows_do():
    (X, y), new = clinic(3000, 2), clinic(4000, 1)
    rng = np.random.default_rng(0)
    chance = np.where(X.smoker | (X.age >= 60), 0.9, 0.25)
    log = X.copy()
    for columns in GROUPS.values():
        log.loc[rng.random(len(X)) > chance, columns] = None
    for known in None, np.tile(chance, (3, 1)).T:
        card = scorecard().fit(log, y, propensity=known)
        assert card.score(*new) > fitted().score(*new) - 0.005


def test_a_test_that_the_log_never_has_is_never_ordered():
    X, y = clinic(400)
    with pytest.warns(TwoStageWarning, match="scan"):
        card = scorecard().fit(X.assign(size=np.nan), y)
    assert order_of(card) == ["blood"]


def test_a_rare_class_survives_the_sample_of_a_large_table():
    rng = np.random.default_rng(0)
    X = rng.random((60_000, 2)).round(3)
    y = (X[:, 0] >= 0.9) & (X[:, 1] >= 0.98)
    card = MultiStageScorecard(0.001, costly_features=[1], max_rules=4, random_state=0).fit(X, y)
    assert (card.predict(X) == y).all()
    assert (card.purchases(X)[:, 0] == (X[:, 0] >= 0.9)).all()


def test_polars_and_sparse_tables_give_the_same_card():
    X, y = clinic(300)
    array = X[["age", "size", "noise"]].to_numpy()
    cards = [
        scorecard(c=0.01, costly_features=[1]).fit(t, y) for t in (array, sparse.csr_array(array))
    ]
    assert cards[0].score(array, y) == pytest.approx(cards[1].score(array, y), abs=0.03)
    X, y = clinic(800)
    frame = pytest.importorskip("polars").from_pandas(X)
    assert scorecard(max_rules=12).fit(frame, y).to_dict() == fitted().to_dict()


def test_dates_are_left_out_with_a_warning():
    X, y = clinic(200)
    with pytest.warns(TwoStageWarning, match="no rules on dates.*'seen'"):
        scorecard().fit(X.assign(seen=pd.date_range("2020", periods=200)), y)


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 10**6),
    signs=st.lists(st.sampled_from([-1, 0, 1]), min_size=4, max_size=4).filter(any),
    miss=st.sampled_from([0.3, 1, 4]),
)
def test_the_whole_protocol_is_monotonic(seed, signs, miss):
    """The truth bends both ways and has interactions, so that a free card would break the signs."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(300, 4)).round(1), columns=list("abcd"))
    score = (X + 0.8 * np.sin(3 * X)) @ np.where(signs, signs, 1) + X.a * X.c + X.b * X.d
    y = score + rng.normal(size=300) > rng.normal()
    X = X.mask(rng.random(X.shape) < 0.05)
    constraints = {name: sign for name, sign in zip(X, signs, strict=True) if sign}
    card = scorecard(c=0.02, costly_features=["c", "d"], empty_means="result", max_rules=12)
    card.set_params(monotonic_cst=constraints, cost_matrix=[[0, 1], [miss, 0]]).fit(X, y)
    closed, held = rng.random((2, 300, 2)) < 0.2

    def answers(X):
        table = X.assign(c=X.c.where(held[:, 0]), d=X.d.where(held[:, 1]))
        done = card.acquire(table, lambda group, rows: X[[group]].iloc[rows], unavailable=closed)
        return 1 * np.array([card.predict(X), done.predictions])

    before, changed = answers(X), 0
    for name, sign in constraints.items():
        for shift in 0.1, 0.7, 2:
            after = answers(X.assign(**{name: X[name] + sign * shift}))
            assert (after >= before).all()
            changed += (after > before).sum()
    assert changed or not {c[0] for c in conditions_of(card)} & set(constraints)


def test_a_sign_against_the_data_keeps_the_column_off_the_card():
    X, y = clinic(400)  # the second class is "well", which a larger size speaks against
    assert order_of(scorecard(monotonic_cst=[0, 0, 0, 0, 1, 0, 0]).fit(X, y)) == ["blood"]
    assert "scan" in order_of(scorecard(monotonic_cst={"size": -1}).fit(X, y))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_rules": 0}, "max_rules must be"),
        ({"c": PRICES | {"scan": len}}, "c holds a function"),
        ({"price": len}, "price holds a function"),
        ({"shared_costs": {("blood", "scan"): len}}, "shared_costs holds a function"),
        ({"cost_matrix": len}, "cost_matrix holds a function"),
        ({"monotonic_cst": {"Age": 1}}, r"names \['Age'\], which X does not have"),
        ({"monotonic_cst": {"age": 2}}, "must give -1, 0 or 1"),
        ({"monotonic_cst": [1]}, "for each of the 7 columns"),
        ({"monotonic_cst": {"ward": 1}}, "categories have no order"),
    ],
)
def test_what_a_card_cannot_express_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        scorecard(**params).fit(*clinic(100))


def test_many_classes_have_no_direction():
    with pytest.raises(ValueError, match="needs two classes"):
        scorecard(monotonic_cst={"age": 1}).fit(*clinic(100, 0, 3))


def test_a_card_without_cheap_columns_starts_with_a_test():
    X, y = clinic(300)
    card = scorecard().fit(X.drop(columns=CHEAP), y)
    assert "Start\n  Any total: order " in card.to_text()
    assert card.purchases(X.drop(columns=CHEAP)).any(axis=1).all()


@pytest.mark.slow
@parametrize_with_checks(
    [MultiStageScorecard(costly_features=[-1], on_missing="stop", max_rules=6, cv=2)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_thresholds_keep_a_margin_from_a_few_dear_cases():
    """Cut just below the lowest of 20 cases, a card does no better than calling all rows cases."""

    def table(n_rows, share, seed):
        rng = np.random.default_rng(seed)
        y = 1 * rng.permutation(np.arange(n_rows) < share * n_rows)
        return rng.normal(size=(n_rows, 3)) + np.outer(y, [2, 2, 3]), y

    card = MultiStageScorecard(
        {1: 0.05, 2: 0.1}, costly_features=[1, 2], cost_matrix=[[0, 1], [2000, 0]], random_state=0
    )
    new, y = table(40_000, 0.5, 99)
    weight = np.where(y, 0.005, 0.995)
    scores = [
        card.fit(*table(4000, 0.005, k)).score(new, y, sample_weight=weight) for k in range(4)
    ]
    assert 1 - np.mean(scores) < 0.8 * 0.995
