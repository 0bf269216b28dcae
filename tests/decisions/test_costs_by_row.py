"""Error costs that differ by row, and balanced ones."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, logit, ndtr
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

import sklearn_twostage as ts
from sklearn_twostage import baselines, inspection
from sklearn_twostage.metrics import make_risk_scorer, two_stage_risk

PRIOR, CHEAP_SHIFT, COSTLY_SHIFT, PRICE, REFUSAL = 0.3, 1.0, 2.0, 25.0, 200.0
LINEAR = {"first_stage": LogisticRegression(), "second_stage": LogisticRegression()}
SHARED = {"costly_features": [2], "random_state": 0}


def loans(n, seed):
    """Return the columns log amount, cheap signal and costly signal, and who defaults."""
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(n) < PRIOR)
    return rng.normal(size=(n, 3)) + np.outer(y, [0, CHEAP_SHIFT, COSTLY_SHIFT]), y


def stakes(X):
    X = X.toarray() if sparse.issparse(X) else np.asarray(X)
    costs = np.zeros((len(X), 2, 2))
    costs[:, 0, 1], costs[:, 1, 0] = REFUSAL, 300 * np.exp(X[:, 0])
    return costs


def least_costs(table):
    """Return each row's least expected error cost without the costly signal, and with it."""
    p = expit(logit(PRIOR) + CHEAP_SHIFT * (table[:, 1] - CHEAP_SHIFT / 2))
    miss, alarm = p * stakes(table)[:, 1, 0], (1 - p) * REFUSAL
    cut = np.log(alarm / miss) / COSTLY_SHIFT + COSTLY_SHIFT / 2
    return np.minimum(miss, alarm), miss * ndtr(cut - COSTLY_SHIFT) + alarm * ndtr(-cut)


def paid(model, table, y):
    errors = stakes(table)[np.arange(len(y)), y, model.predict(table)]
    return errors + PRICE * model.purchases(table)[:, 0]


TRAIN, TEST = loans(600, 0), loans(1000, 1)


@pytest.fixture(scope="module")
def model():
    return ts.TwoStageClassifier(PRICE, cost_matrix=stakes, **LINEAR, **SHARED).fit(*TRAIN)


@pytest.mark.parametrize(
    "estimator",
    [
        ts.TwoStageClassifier(**SHARED),
        ts.MultiStageClassifier(**SHARED),
        ts.TwoStageClassifier(kernel="linear", alpha=0.01, max_rounds=1, **SHARED),
    ],
    ids=["two stages", "sequence", "hinge heads"],
)
def test_the_risk_is_within_five_percent_of_the_bayes_risk(estimator):
    fitted = clone(estimator).set_params(c=PRICE, cost_matrix=stakes).fit(*loans(2000, 0))
    table, _ = loans(20_000, 1)
    without, with_z = least_costs(table)
    # The true posterior in place of y takes most of the noise out of the comparison.
    shifts = np.array([CHEAP_SHIFT, COSTLY_SHIFT])
    p = expit(logit(PRIOR) + (table[:, 1:] - shifts / 2) @ shifts)
    by_decision = np.column_stack([p * stakes(table)[:, 1, 0], (1 - p) * REFUSAL])
    errors = by_decision[np.arange(len(p)), fitted.predict(table)]
    risk = errors.mean() + PRICE * fitted.purchases(table).mean()
    assert risk < 1.05 * np.minimum(without, with_z + PRICE).mean()


def test_each_row_gets_the_class_of_its_own_least_expected_cost(model):
    table = TEST[0]
    expected = np.einsum("ik,ikd->id", model.predict_proba(table), stakes(table))
    assert_array_equal(model.predict(table), expected.argmin(axis=1))
    assert_array_equal(model.predict(table[5:6]), model.predict(table)[5:6])
    done = model.acquire(table[:, :2], lambda group, rows: table[rows, 2:])
    assert_array_equal(done.predictions, expected.argmin(axis=1))


def test_gains_are_in_money_and_small_stakes_buy_nothing(model):
    table = TEST[0]
    gain, truth = model.expected_gain(table), np.subtract(*least_costs(table))
    assert np.abs(gain - truth).mean() < 0.3 * truth.mean()
    assert_array_equal(model.with_cost(40).defer(table), gain > 40)
    assert not model.defer(table[stakes(table)[:, 1, 0] < PRICE]).any()


def test_scores_and_reports_are_in_money(model):
    risk = paid(model, *TEST).mean()
    assert model.score(*TEST) == pytest.approx(1 - risk)
    assert make_risk_scorer(PRICE)(model, *TEST) == pytest.approx(-risk)
    assert make_risk_scorer(PRICE, cost_matrix=stakes)(model, *TEST) == pytest.approx(-risk)
    table, y = TEST
    answers = y, model.predict(table), model.defer(table), PRICE
    assert two_stage_risk(*answers, cost_matrix=stakes(table)) == pytest.approx(risk)
    assert inspection.compare_policies(model, *TEST).policies["model"].risk == pytest.approx(risk)
    with pytest.raises(TypeError, match=r"pass cost_matrix\(X\)"):
        two_stage_risk(*answers, cost_matrix=stakes)


def test_another_currency_and_a_fixed_charge_change_no_decision(model):
    other = clone(model).set_params(c=PRICE * 8, cost_matrix=lambda X: 8 * stakes(X) - 64)
    other.fit(*TRAIN)
    assert_array_equal(other.defer(TEST[0]), model.defer(TEST[0]))
    assert 1 - other.score(*TEST) == pytest.approx(8 * (1 - model.score(*TEST)) - 64)


@pytest.mark.parametrize(
    "estimator",
    [
        baselines.ConfidenceCascade(PRICE, **SHARED),
        ts.TwoStageClassifierCV([PRICE, 150], price=PRICE, cv=2, **LINEAR, **SHARED),
    ],
    ids=["cascade", "cv"],
)
def test_other_estimators_use_the_costs(estimator):
    fitted = pickle.loads(pickle.dumps(clone(estimator).set_params(cost_matrix=stakes).fit(*TRAIN)))
    risk = paid(fitted, *TEST).mean()
    assert fitted.score(*TEST) == pytest.approx(1 - risk)
    assert risk < 0.85 * least_costs(TEST[0])[0].mean()


def test_a_budget_keeps_the_costs(model):
    budgeted = ts.BudgetedDeferral(FrozenEstimator(model), 0.2).fit(*TRAIN)
    assert budgeted.score(*TEST) == pytest.approx(1 - paid(budgeted, *TEST).mean())


def test_hinge_heads_on_a_sample_of_the_rows_keep_each_rows_costs(monkeypatch):
    monkeypatch.setattr(
        "sklearn_twostage._hinge.problem.sample_rows",
        lambda y, *_: np.arange(len(y)) > 99,
    )
    fitted = ts.TwoStageClassifier(PRICE, kernel="linear", alpha=0.01, cost_matrix=stakes, **SHARED)
    assert paid(fitted.fit(*TRAIN), *TEST).mean() < 0.85 * least_costs(TEST[0])[0].mean()


def test_the_function_gets_the_cheap_columns_of_a_frame_without_rows_of_weight_zero():
    frame = pd.DataFrame(TRAIN[0], columns=["amount", "cheap", "costly"], copy=True)
    frame.loc[0, "amount"], seen = np.nan, []

    def record(X):
        seen.append((list(X.columns), len(X)))
        return stakes(X)

    fitted = ts.TwoStageClassifier(PRICE, cost_matrix=record, **LINEAR, **SHARED)
    fitted.fit(frame, TRAIN[1], sample_weight=frame["amount"].notna())
    assert seen == [(["amount", "cheap"], 599)]
    assert_array_equal(fitted.cost_matrix_(frame.iloc[1:, :2]), stakes(frame.iloc[1:]))


def test_a_row_with_nothing_at_stake_buys_nothing_and_gets_its_likeliest_class():
    fitted = ts.TwoStageClassifier(0, **LINEAR, **SHARED)
    fitted.set_params(cost_matrix=lambda X: stakes(X) * (X[:, :1, None] > 0)).fit(*TRAIN)
    free = TEST[0][TEST[0][:, 0] <= 0]
    assert not fitted.defer(free).any()
    assert_array_equal(fitted.predict(free), fitted.predict_proba(free).argmax(axis=1))


def spoiled(value):
    def function(X):
        costs = stakes(X).astype(type(value) if isinstance(value, float) else object)
        costs[3, 0, 1] = value
        return costs

    return function


@pytest.mark.parametrize(
    ("cost_matrix", "message"),
    [
        (lambda X: X[:, 0], r"shape \(600, 2, 2\).*\(rows, true, predicted\).*shape \(600,\)"),
        (lambda X: [[0, 1], [5, 0]], r"but gave shape \(2, 2\)"),
        (lambda X: stakes(X).T, r"but gave shape \(2, 2, 600\)"),
        (lambda X: [[0, X[:, 0]], [1, 0]], r"shape \(600, 2, 2\).*Start from np.zeros"),
        (lambda X: None, "but gave None"),
        (spoiled("12 EUR"), "got text"),
        (spoiled(np.nan), r"missing value \(NaN\) for 1 row\(s\), at positions \[3\]"),
        (spoiled(None), "missing value"),
        (spoiled(np.inf), r"infinite cost for 1 row\(s\), at positions \[3\]"),
        (lambda X: 0 * stakes(X), "charges the same for every prediction"),
        (stakes(TRAIN[0]), "For costs by row, pass a function"),
        ("balance", '"balanced" or a function'),
    ],
)
def test_bad_costs_are_named(cost_matrix, message):
    with pytest.raises(ValueError, match=message):
        ts.MultiStageClassifier(PRICE, cost_matrix=cost_matrix, **SHARED).fit(*TRAIN)


def test_bad_costs_of_new_rows_are_found_before_anything_is_bought(model):
    with pytest.raises(ValueError, match=r"missing value \(NaN\) for 1 row\(s\), at .*\[1\]"):
        model.acquire([[0.0, 0.5], [np.nan, 0.5]], lambda *_: pytest.fail("bought"))


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (ts.TwoStageClassifier(router="surrogate"), 'router="surrogate"'),
        (baselines.ConfidenceCascade(rule="soft"), 'rule="soft"'),
        (baselines.LearningToDefer(), "LearningToDefer"),
        (baselines.CrossEntropyTwoStage(), "CrossEntropyTwoStage"),
    ],
)
def test_a_method_that_needs_one_matrix_says_what_works(estimator, name):
    with pytest.raises(ValueError, match=f"{name} trains on one cost matrix.*MultiStageClassifier"):
        clone(estimator).set_params(cost_matrix=stakes, **SHARED).fit(*TRAIN)


def test_balanced_costs_measure_the_balanced_accuracy():
    table, y = TRAIN
    y, weight = np.where(table[:, 1] > 2, 2, y), 1 + np.arange(len(y)) % 3
    fitted = ts.TwoStageClassifier(0.05, cost_matrix="balanced", **LINEAR, **SHARED)
    predicted = fitted.fit(table, y, sample_weight=weight).predict(table)
    shares = np.bincount(y, weight) / weight.sum()
    assert_allclose(fitted.cost_matrix_, (1 - np.eye(3)) / (3 * shares[:, None]))
    spend = 0.05 * np.average(fitted.defer(table), weights=weight)
    net = balanced_accuracy_score(y, predicted, sample_weight=weight) - spend
    assert fitted.score(table, y, sample_weight=weight) == pytest.approx(net)
    scorer = make_risk_scorer(0, cost_matrix="balanced")
    assert 1 + scorer(fitted, table, y) == pytest.approx(balanced_accuracy_score(y, predicted))


def test_amounts_that_a_scaler_has_centred_are_noticed():
    def by_amount(X):
        return X[:, 0, None, None] * (1 - np.eye(2))

    with pytest.warns(UserWarning, match="a wrong answer earns money"):
        ts.TwoStageClassifier(0.1, cost_matrix=by_amount, **LINEAR, **SHARED).fit(*TRAIN)


@pytest.mark.parametrize("name", ["c", "cost_matrix"])
def test_a_function_sees_only_a_copy_of_the_cheap_columns(name):
    def meddling(X):
        X[:, 0] = 0
        return stakes(X) if name == "cost_matrix" else np.full(len(X), 0.05)

    (X, y), model = loans(200, 0), ts.TwoStageClassifier(random_state=0, **LINEAR)
    cheap = X[:, :2].copy()
    model.set_params(**{name: meddling}).fit(cheap, X[:, 2:], y)
    model.acquire(cheap, lambda group, rows: X[rows, 2:])
    assert_array_equal(cheap, X[:, :2])
    with pytest.raises(IndexError, match="receives only the 2 cheap column"):
        model.set_params(**{name: lambda X: X[:, 2]}).fit(cheap, X[:, 2:], y)


@pytest.mark.parametrize("name", ["c", "cost_matrix", "shared_costs"])
def test_a_function_gets_the_cheap_frame_of_a_single_row(name):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3)), columns=["test", "age", "scan"])

    def price(cheap):
        assert list(cheap.columns) == ["age"]
        return np.where(cheap["age"] > 0, 0.01, 0.9)

    settings = {
        "c": {"test": price, "scan": 0.05},
        "cost_matrix": lambda cheap: (1 - np.eye(2)) / price(cheap)[:, None, None],
        "shared_costs": {("test", "scan"): price},
    }
    model = ts.MultiStageClassifier(0.05, costly_features=["test", "scan"], random_state=0)
    model.set_params(**{name: settings[name]}).fit(table, table["test"] > 0)
    alone = [model.purchases(table.iloc[[k]])[0] for k in range(20)]
    assert_array_equal(alone, model.purchases(table)[:20])
    assert np.any(alone)
