import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from decision_models import CHEAP, COSTLY, OPTIONS, Dictated, by_age, patients
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage.inspection import compare_policies
from sklearn_twostage.inspection._statistics import cascade_route
from sklearn_twostage.metrics._interval import Draws

TRAIN = patients(400, seed=1)
TABLE, Y = patients(300)
MODEL = Dictated(costly_features=COSTLY).fit(*TRAIN)
MONEY = np.array([[10, 5000], [2000, 0]])


def bootstrap(values, least, most):
    """Return Gaffke's 90% interval, by drawing the weights."""
    weights = np.random.default_rng(0).dirichlet(np.ones(len(values) + 1), 10_000)
    low, high = (weights @ np.r_[values, extreme] for extreme in (least, most))
    return pytest.approx((np.quantile(low, 0.05), np.quantile(high, 0.95)), abs=0.0015)


def test_figures_match_their_definitions():
    report = compare_policies(MODEL, TABLE, Y, price=0.1, confidence=0.9)
    first, second = (
        MODEL.classes_[MODEL.stage_proba(TABLE, option=k).argmax(axis=1)] != Y for k in (0, 1)
    )
    wrong, bought = MODEL.predict(TABLE) != Y, MODEL.defer(TABLE)
    model, loss = report.policies["model"], wrong + 0.1 * bought
    assert (model.error, model.share_bought) == pytest.approx((wrong.mean(), bought.mean()))
    assert (model.spend, model.risk) == pytest.approx((0.1 * bought.mean(), loss.mean()))
    assert (model.risk_low, model.risk_high) == bootstrap(loss, 0, 1.1)
    assert model.errors_fixed == (first & ~wrong).sum() > 0
    assert model.errors_introduced == (wrong & ~first).sum() > 0
    for name, other in (("never buy", 1.0 * first), ("always buy", second + 0.1)):
        policy = report.policies[name]
        assert (policy.risk, policy.excess) == pytest.approx((other.mean(), (other - loss).mean()))
        extra = policy.share_bought * 0.1 - 0.1 * bought
        expected = bootstrap(other - loss, extra.min() - 1, extra.max() + 1)
        assert (policy.excess_low, policy.excess_high) == expected


@pytest.mark.parametrize(
    "params",
    [
        {"price": 0.07},
        {"c": lambda cheap: 0.1 * cheap.age.abs()},
        {"cost_matrix": MONEY, "c": 700},
        {"costly_features": OPTIONS, "gain": by_age, "c": {"scan": 0.2, "blood": 0.1}},
    ],
)
def test_risk_agrees_with_score_and_breaks_even(params):
    model = Dictated(**{"costly_features": COSTLY} | params).fit(*TRAIN)
    weight = np.random.default_rng(0).integers(0, 3, len(Y))
    report = compare_policies(model, TABLE, Y, sample_weight=weight)
    assert report.policies["model"].risk == pytest.approx(
        1 - model.score(TABLE, Y, sample_weight=weight)
    )
    even = compare_policies(model, TABLE, Y, sample_weight=weight, price=report.break_even_price)
    assert even.policies["never buy"].excess == pytest.approx(0, abs=1e-9)
    rescaled = compare_policies(model, TABLE, Y, sample_weight=weight / 1024)
    pd.testing.assert_frame_equal(rescaled.to_frame(), report.to_frame())


def test_weighted_intervals_cover_the_mean():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(400):
        weight = rng.choice([1.0, 4.0], 200)
        rows = np.arange(len(weight))
        _, low, high = Draws(weight, rows, rows).interval(rng.normal(weight), (0, 8), 0.95)
        covered.append(low < 17 / 5 < high)
    assert 0.94 < np.mean(covered) < 0.985


def test_cascade_matches_brute_force():
    rng = np.random.default_rng(0)
    doubt, weight = rng.integers(12, size=90) / 12, rng.random(90)
    loss = rng.normal(size=(90, 3)) + np.outer(doubt - 0.5, [2, 0, 0])
    fold = np.argsort(np.argsort(doubt, kind="stable")) % 5
    expected = np.empty(90, dtype=int)
    for k in range(5):
        rules = [option * (doubt >= t) for t in np.r_[np.inf, 11:-1:-1] / 12 for option in (1, 2)]
        risks = [(weight * loss[np.arange(90), rule])[fold != k].sum() for rule in rules]
        expected[fold == k] = rules[np.argmin(risks)][fold == k]
    np.testing.assert_array_equal(cascade_route(doubt, loss, weight), expected)


def test_cascade_gains_nothing_from_noise():
    """A threshold tuned on the scored rows would save about 0.08 a row here."""
    rng = np.random.default_rng(0)
    savings = []
    for _ in range(400):
        loss = np.column_stack([rng.normal(size=80), np.zeros(80)])
        savings.append(np.mean(loss[:, 0] * cascade_route(rng.random(80), loss, np.ones(80))))
    assert abs(np.mean(savings)) < 0.015


def test_cascade_picks_the_option_that_pays():
    model = Dictated(costly_features=OPTIONS, gain=by_age).fit(*TRAIN)
    report = compare_policies(model, TABLE, Y, price={"blood": 0.9, "scan": 0.01})
    assert list(report.policies)[1:3] == ["always buy blood", "always buy scan"]
    cascade = report.policies["confidence cascade"]
    assert cascade.spend == pytest.approx(0.01 * cascade.share_bought)
    assert cascade.share_bought > 0.2
    stages = np.array(["first stage", "blood", "scan"])[model.route(TABLE)]
    np.testing.assert_array_equal(report.rows.stage, stages)


def test_table_of_rows():
    report = compare_policies(MODEL, TABLE, Y)
    rows = report.to_frame("rows")
    assert rows.index.equals(TABLE.index)
    np.testing.assert_array_equal(rows.prediction, MODEL.predict(TABLE))
    np.testing.assert_array_equal(rows.stage == "costly", MODEL.defer(TABLE))
    np.testing.assert_array_equal(rows.spend, 0.15 * MODEL.defer(TABLE))
    np.testing.assert_array_equal(rows.error_cost, rows.prediction != Y)
    assert rows.expected_gain.isna().all()


def test_groups_are_reports_on_their_own_rows():
    ward = pd.Series(["NA", "east", None] * 100, index=TABLE.index, dtype="string")
    report = compare_policies(MODEL, TABLE, Y, groups=ward)
    assert list(report.groups) == ["NA", "east", None]
    alone = compare_policies(MODEL, TABLE[1::3], Y[1::3]).to_frame()
    together = report.to_frame("groups").loc["east"]
    same = ["never buy", "always buy", "model"]  # the cascade is tuned on all groups at once
    pd.testing.assert_frame_equal(together.loc[same], alone.loc[same])
    assert "saved by buying" in str(report)
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


@pytest.mark.parametrize("convert", [pd.DataFrame, lambda t: pl.DataFrame(t.to_dict("list"))])
def test_groups_from_a_raw_column_of_a_pipeline(convert):
    table = convert(TABLE.assign(age=1 * (TABLE.age > 0)))
    pipeline = make_pipeline(StandardScaler(), Dictated(costly_features=[2, 3])).fit(table, Y)
    report = compare_policies(pipeline, table, Y, groups="age")
    assert {g: p["model"].n_rows for g, p in report.groups.items()} == {
        0: (TABLE.age <= 0).sum(),
        1: (TABLE.age > 0).sum(),
    }


def test_odd_groups():
    mixed = compare_policies(MODEL, TABLE[:4], Y[:4], groups=[2, "a", 2, np.nan])
    assert list(mixed.groups) == [2, "a", None]
    assert np.isnan(mixed.groups["a"]["model"].risk_low)
    days = np.arange(25).astype("M8[D]").astype("M8[ns]")
    text = str(compare_policies(MODEL, TABLE[:25], Y[:25], groups=days))
    assert "1970-01-20" in text
    assert '... and 5 more in to_frame("groups")' in text


def test_printed_report():
    model = Dictated(700, costly_features=COSTLY, cost_matrix=MONEY).fit(*TRAIN)
    report = compare_policies(model, TABLE, Y)
    never, lines = report.policies["never buy"], str(report).splitlines()
    assert lines[0] == "Purchasing policies on 300 rows"
    assert lines[3].split()[:6] == [
        "never",
        "buy",
        f"{never.error:.1%}",
        "0.0%",
        "0",
        f"{never.risk:,.0f}",
    ]
    assert lines[-1].endswith(f"{report.break_even_price:,.0f}, and cost 700 each.")
    assert max(map(len, lines)) < 90


def test_a_model_that_buys_nothing_on_one_row():
    report = compare_policies(Dictated(0.9, costly_features=COSTLY).fit(*TRAIN), TABLE[:1], Y[:1])
    assert np.isnan(report.break_even_price)
    assert str(report).endswith("The model buys nothing.")


def test_forms_of_z_give_one_report():
    X, Z, orders = TABLE[CHEAP], TABLE[COSTLY], []

    def buy(rows):
        orders.append(len(rows))
        return Z.iloc[rows]

    expected = compare_policies(MODEL, TABLE, Y).to_frame()
    for source in (Z, buy, {"costly": buy}):
        pd.testing.assert_frame_equal(compare_policies(MODEL, X, Y, Z=source).to_frame(), expected)
    assert orders == [300, 300]


def test_rows_without_z_are_never_passed_over():
    gaps = TABLE.copy()
    gaps.iloc[:7, 2:] = np.nan
    report = compare_policies(MODEL, gaps, Y)
    assert report.policies["model"].n_rows == 300
    assert "these figures are estimates" in str(report)
    lenient = Dictated(costly_features=COSTLY, on_missing="first_stage").fit(*TRAIN)
    assert compare_policies(lenient, gaps, Y).policies["model"] == report.policies["model"]
    for Z in (None, TABLE[COSTLY][lenient.defer(TABLE)]):
        with pytest.raises(ValueError, match="every row, deferred or not"):
            compare_policies(lenient, TABLE[CHEAP], Y, Z=Z)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"confidence": 95}, "confidence must be"),
        ({"groups": "ward"}, "not among the columns"),
        ({"groups": TABLE}, "one value for each row"),
        ({"groups": TABLE.age.sort_index()}, "different indexes"),
        ({"price": -1}, "price must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare_policies(MODEL, TABLE, Y, **arguments)


def test_what_cannot_be_judged():
    with pytest.warns(UserWarning, match="No costly features"):
        model = Dictated().fit(TABLE, Y)
    with pytest.raises(ValueError, match="no purchase to judge"):
        compare_policies(model, TABLE, Y)
    model = Dictated(700, costly_features=COSTLY, cost_matrix=MONEY).fit(*TRAIN)
    with pytest.raises(ValueError, match="cost_matrix has no row"):
        compare_policies(model, TABLE[:2], ["ill", "new"])


def test_frames_that_cannot_be_made(monkeypatch):
    report = compare_policies(MODEL, TABLE, Y)
    with pytest.raises(ValueError, match="no groups"):
        report.to_frame("groups")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="to_frame needs pandas"):
        report.to_frame()
