"""Reports, explanations and plots of every kind of estimator that buys."""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from decision_models import CHEAP, COSTLY, OPTIONS, Dictated, by_age, patients
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_twostage import (
    BudgetedDeferral,
    GuaranteedRecall,
    MissingCostlyFeaturesError,
    ModelRouter,
    MultiStageClassifier,
    TwoStageClassifier,
    TwoStageRegressor,
    cost_path,
)
from sklearn_twostage.inspection import (
    CostCurveDisplay,
    DeferralCurveDisplay,
    PurchaseFlowDisplay,
    RoutingDisplay,
    SpendCurveDisplay,
    compare_policies,
    explain_purchases,
    group_values,
)
from sklearn_twostage.inspection._statistics import cascade_route
from sklearn_twostage.metrics import make_risk_scorer
from sklearn_twostage.metrics._interval import Draws

PRICES = {"quick": 0.01, "twin": 0.03, "sure": 0.15, "noise": 0.05}
FEE = 0.005


def clinic(n, seed):
    """The quick test and its dearer twin are right, or else say 0. The sure test always is."""
    rng = np.random.default_rng(seed)
    sign = rng.choice([-1.0, 1.0], n)
    quick = sign * (rng.random(n) < 0.7)
    columns = {"age": rng.integers(3, size=n), "quick": quick, "twin": quick, "sure": sign}
    return pd.DataFrame(columns | {"noise": rng.integers(2, size=n)}), np.where(sign > 0, "+", "-")


TRAIN, (TABLE, Y) = clinic(300, 0), clinic(300, 1)
UNSURE = (TABLE.quick == 0).to_numpy()
WEIGHT = np.random.default_rng(0).integers(0, 4, len(Y))
PATIENTS, ILL = patients(200)
CHOOSER = Dictated({"blood": 0.1, "scan": 0.2}, costly_features=OPTIONS, gain=by_age)
CHOOSER.fit(PATIENTS, ILL)


@cache
def sequences():
    """Return the model at its real prices, and at prices too high to buy anything."""
    model = MultiStageClassifier(
        costly_features=list(PRICES), shared_costs={("quick", "twin"): FEE}, random_state=0
    )
    return cost_path(model, *TRAIN, cs=[PRICES, 0.9])


@cache
def routers():
    """Return routers at two prices, a log and its losses. The small model knows when it errs."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"confidence": rng.choice([0.0, 1.0], 300, p=[0.3, 0.7])})
    losses = pd.DataFrame({"small": 1 - log.confidence, "large": 0.1, "poor": 0.9})
    real = {"small": 0.01, "large": 0.3, "poor": 0.4}
    model = ModelRouter(real, price=real, costly_features={"small": ["confidence"]}, random_state=0)
    dear = {name: 3.2 * price for name, price in real.items()}
    return [clone(model).set_params(c=c).fit(log, losses) for c in (real, dear)], log, losses


@pytest.fixture
def ax():
    return Figure().subplots()


def texts(ax):
    return [text.get_text() for text in ax.texts]


def test_report_of_a_sequence():
    model, idle = sequences()
    report = compare_policies(model, TABLE, Y, sample_weight=WEIGHT)
    risk = 0.01 + FEE + 0.15 * np.average(UNSURE, weights=WEIGHT)
    assert report.path == ("quick", "sure")
    assert report.policies["always buy"].risk == pytest.approx(0.16 + FEE)
    for name in ("model", "confidence cascade"):
        assert report.policies[name].risk == pytest.approx(risk)
    assert make_risk_scorer(PRICES)(model, TABLE, Y, sample_weight=WEIGHT) == pytest.approx(-risk)
    np.testing.assert_array_equal(report.rows.stage, np.where(UNSURE, "quick + sure", "quick"))
    assert "Always buying and the cascade take quick, sure." in str(report)
    assert list(compare_policies(idle, TABLE, Y).policies) == ["never buy", "model"]


def test_a_cascade_has_a_threshold_for_each_step():
    doubt = np.random.default_rng(0).integers(3, size=(300, 3))
    best = (doubt[:, 0] >= 1) * (1 + (doubt[:, 1] >= 2))
    loss = 1.0 * (np.arange(3) != best[:, None])
    np.testing.assert_array_equal(cascade_route(doubt, loss, np.ones(300), [[0, 1, 2]]), best)


def test_recall_and_precision_match_scikit_learn():
    weight = WEIGHT[: len(ILL)]
    report = compare_policies(CHOOSER, PATIENTS, ILL, sample_weight=weight)
    found, predicted = report.to_frame("classes").loc["model"], CHOOSER.predict(PATIENTS)
    for name, metric in (("recall", recall_score), ("precision", precision_score)):
        expected = metric(ILL, predicted, average=None, sample_weight=weight)
        assert found[name].to_dict() == pytest.approx(
            dict(zip(["ill", "well"], expected, strict=True))
        )


@pytest.mark.parametrize("heavy", [1e2, 1e4, 1e12])
def test_one_heavy_row_leaves_the_interval_within_the_losses(heavy):
    draws = Draws(np.r_[heavy, np.ones(49)], np.arange(50), np.arange(50))
    _, low, high = draws.interval(np.arange(50) % 2 * 1.0, (0, 1), 0.95)
    assert low == 0
    assert 0.5 < high <= 1  # the other rows show that the mean may well be one half


def test_steps_of_a_row():
    model, row = sequences()[0], TABLE[UNSURE].iloc[[0]]
    told = explain_purchases(model, row)
    first, second, last = told.steps
    assert [step.choice for step in told.steps] == ["quick", "sure", None]
    assert (last.seen, last.prediction) == (("quick", "sure"), model.predict(row)[0])
    assert list(last.belief.values()) == pytest.approx(model.predict_proba(row)[0])
    assert (first.price["quick"], told.spend) == pytest.approx((0.01 + FEE, 0.16 + FEE))
    assert second.price["sure"] == 0.15 < second.saving["sure"] < 0.55  # at best, half an error
    piped = make_pipeline(FunctionTransformer(), FrozenEstimator(model)).fit(TABLE, Y)
    for estimator, form in [
        (model, row.iloc[0]),
        (model, pl.DataFrame(row.to_dict("list"))),
        (piped, row),
    ]:
        assert str(explain_purchases(estimator, form)) == str(told)
    assert "no purchase is worth its price" in str(explain_purchases(model, TABLE[~UNSURE][:1]))
    waiting = explain_purchases(model, row.assign(sure=np.nan))
    assert str(waiting).endswith("no result for sure, so the steps end here.")
    empty = explain_purchases(model, row.assign(sure=np.nan), bought=[[1, 0, 1, 0]])
    assert (empty.waiting_for, len(empty.steps)) == (None, 2)
    assert "sure came back empty" in str(empty)
    with pytest.raises(ValueError, match=r"one row.*\(300, 5\)"):
        explain_purchases(model, TABLE)


def test_savings_under_a_recall_guarantee_explain_its_choices():
    table, y = patients(300)
    inner = TwoStageClassifier(0.2, costly_features=COSTLY, random_state=0)
    model = GuaranteedRecall(FrozenEstimator(inner.fit(table, y)), 0.97, pos_label="ill")
    table, y = patients(300, seed=1)
    model.fit(table, y)
    for row in np.flatnonzero(model.defer(table) != inner.defer(table))[:5]:
        step = explain_purchases(model, table.iloc[[row]]).steps[0]
        assert (step.saving["Z"] > step.price["Z"]) == (step.choice == "Z")
    assert (model.defer(table) != inner.defer(table)).any()


def test_a_routers_path_holds_the_separate_fits():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"sure": rng.uniform(size=200)})
    losses = 1.0 * np.column_stack([rng.uniform(size=200) > log.sure, rng.uniform(size=200) < 0.1])
    cs = [{"small": 0.01, "large": price} for price in (0.1, 0.5)]
    router = ModelRouter(cs[0], costly_features={"small": ["sure"]}, random_state=0)
    for c, fitted in zip(cs, cost_path(router, log, losses, cs=cs), strict=True):
        alone = clone(router).set_params(c=c).fit(log, losses)
        assert fitted.score(log, losses) == pytest.approx(alone.score(log, losses))


def test_steps_without_an_estimate_of_the_saving():
    row = PATIENTS[CHOOSER.route(PATIENTS) == 2].iloc[0]
    told = explain_purchases(CHOOSER, row)
    assert told.steps[0].choice == "scan"
    assert "not estimated" in str(told)


@pytest.mark.slow
def test_a_first_test_with_a_twin_is_worth_only_the_difference_in_price():
    model, idle = sequences()
    values = group_values(model, TABLE, Y, train=TRAIN)
    frame = values.to_frame()
    assert values.method == "refitted"
    assert frame.share_bought.tolist() == pytest.approx([1, 0, UNSURE.mean(), 0])
    assert frame.spend.sum() + values.fees == pytest.approx(values.risk)
    assert frame.risk_rise["quick"] == pytest.approx(0.03 - 0.01)
    assert frame.risk_rise_low["sure"] < 0.3 * (0.5 - 0.15) < frame.risk_rise_high["sure"]
    assert "Never bought: twin, noise." in str(values)
    assert not group_values(idle, TABLE, Y).to_frame().to_numpy().any()
    with pytest.raises(TypeError, match=r"train must be .* \(X, y\)"):
        group_values(model, TABLE, Y, train=TABLE)


@pytest.mark.parametrize("limit", [{"requires": {"large": ["small"]}}, {"max_spend": 0.1}])
def test_a_model_that_a_router_cannot_do_without(limit):
    path, log, losses = routers()
    router = clone(path[0]).set_params(
        **limit | {"c": {"small": 0.01, "large": 0.3}, "price": None}
    )
    losses = losses[["small", "large"]]
    values = group_values(router.fit(log, losses), log, losses, train=(log, losses))
    assert values.groups["small"].risk_rise == pytest.approx(1 - values.risk)
    assert values.unanswered == {"small": 1}
    assert "small is indispensable" in str(values)


@pytest.mark.slow
def test_values_under_a_budget_are_refitted_under_it():
    X, settings = TABLE[["age", "quick", "twin"]], {"costly_features": ["quick", "twin"]}
    model = MultiStageClassifier({"quick": 0.01, "twin": 0.03}, random_state=0, **settings)
    limited = BudgetedDeferral(FrozenEstimator(model.fit(X, Y)), 0.02, unit="spend").fit(X)
    # The twin would stand in for 0.02 more, but the budget can't pay for it in every row.
    assert group_values(limited, X, Y, train=(X, Y)).groups["quick"].risk_rise > 0.05


@pytest.mark.slow
def test_values_without_training_rows_are_cross_validated():
    X, Z = TABLE[["age"]], {name: TABLE[[name]] for name in ("quick", "twin")}
    model = MultiStageClassifier({"quick": 0.01, "twin": 0.03}, random_state=0).fit(X, Z, Y)
    values = group_values(model, X, Y, Z=Z)
    assert values.method == "cross-validated"
    assert values.groups["quick"].risk_rise == pytest.approx(0.02, abs=0.01)


def test_barring_an_option_is_pricing_it_out():
    values = group_values(CHOOSER, PATIENTS, ILL)
    without = copy.copy(CHOOSER).set_params(c={"blood": 0.1, "scan": 0.999}).fit(PATIENTS, ILL)
    rise = CHOOSER.score(PATIENTS, ILL) - without.score(PATIENTS, ILL)
    assert (values.method, values.groups["scan"].risk_rise) == ("barred", pytest.approx(rise))


def test_flow_of_a_sequence(ax):
    model, unsure = sequences()[0], np.average(UNSURE, weights=WEIGHT)
    table = TABLE.assign(sure=TABLE.sure.where(UNSURE), twin=np.nan)
    display = PurchaseFlowDisplay.from_estimator(model, table, Y, sample_weight=WEIGHT, ax=ax)
    assert display.paths == [("quick",), ("quick", "sure")]
    assert display.share == pytest.approx([1 - unsure, unsure])
    assert display.spend == pytest.approx(np.array([0.01, 0.16]) + FEE)
    assert {"quick\n100%", f"sure\n{unsure:.0%}", "0.165", "0.0%"} <= set(texts(ax))
    pooled = texts(display.plot(Figure().subplots(), min_share=0.5).ax_)
    assert "buy more" in pooled
    assert not any("sure" in text for text in pooled)


def test_flow_needs_only_the_results_that_decide(ax):
    display = PurchaseFlowDisplay.from_estimator(CHOOSER, PATIENTS[CHEAP], ax=ax)
    shares = np.bincount(CHOOSER.route(PATIENTS)) / len(ILL)
    expected = dict(zip([(), ("blood",), ("scan",)], shares, strict=True))
    assert dict(zip(display.paths, display.share, strict=True)) == pytest.approx(expected)
    with pytest.raises(MissingCostlyFeaturesError):
        PurchaseFlowDisplay.from_estimator(sequences()[0], TABLE[["age"]], ax=ax)


def test_curves_of_a_path_of_sequences(ax):
    path = sequences()
    display = CostCurveDisplay.from_path(path[::-1], TABLE, Y, ax=ax)
    assert display.prices == pytest.approx([0.06, 0.9])
    assert display.risk == pytest.approx([1 - model.score(TABLE, Y) for model in path])
    assert display.always_buy == pytest.approx(np.array([0.16, 1.8]) + FEE)
    curve = SpendCurveDisplay.from_path(path, TABLE, Y, price=PRICES, ax=ax)
    points = [[0, 1 - display.never_buy], [display.risk[0], 1]]
    np.testing.assert_allclose(curve.line_.get_xydata(), points)
    with pytest.raises(ValueError, match="different prices"):
        SpendCurveDisplay.from_path(path, TABLE, Y, ax=ax)
    for kind in (CostCurveDisplay, DeferralCurveDisplay, RoutingDisplay):
        with pytest.raises(TypeError, match="buys step by step"):
            kind.from_estimator(path[0], TABLE, Y, ax=ax)


def test_a_router_is_judged_against_each_single_model(ax):
    path, log, losses = routers()
    wrong = losses.small.mean()
    report = compare_policies(path[0], log, losses, groups="confidence")
    risks = {name: figures.risk for name, figures in report.policies.items()}
    routed = 0.01 + wrong * 0.4
    singles = {"always small": 0.01 + wrong, "always large": 0.4, "always poor": 1.3}
    assert risks == pytest.approx(singles | {"confidence cascade": routed, "model": routed})
    assert "saved against always small" in str(report)
    assert len(report.to_frame("rows")) == len(log)
    curve = SpendCurveDisplay.from_path(path, log, losses, ax=ax)
    np.testing.assert_allclose(curve.line_.get_xydata()[-1], [0.01 + 0.3 * wrong, 1 - 0.1 * wrong])
    assert curve.fixed["poor"] == pytest.approx((0.4, 0.9))
    assert texts(ax) == list(losses)
    best_single = CostCurveDisplay.from_path(path, log, losses, ax=ax).always_buy
    assert best_single[0] == pytest.approx(risks["always small"])
    told = explain_purchases(path[0], log[log.confidence == 0][:1])
    assert [step.prediction for step in told.steps] == [None, "small", "large"]
    assert str(told).endswith("Answer: large, for a spend of 0.310.")
    rise = group_values(path[0], log, losses).groups["small"].risk_rise
    assert rise == pytest.approx(0.4 - routed)
    estimated = compare_policies(path[0], log, losses.assign(poor=losses.poor.shift()))
    assert estimated.policies["always poor"].risk == pytest.approx(1.3, abs=0.01)


def test_a_regressor_is_judged_by_its_loss(ax):
    y = 100 * (PATIENTS.pulse + PATIENTS.scan * (PATIENTS.age > 0))
    model = TwoStageRegressor(1500, costly_features=["scan"], random_state=0).fit(PATIENTS, y)
    loss, share = np.mean((model.predict(PATIENTS) - y) ** 2), model.defer(PATIENTS).mean()
    report = compare_policies(model, PATIENTS, y)
    assert report.policies["model"].risk == pytest.approx(loss + 1500 * share)
    assert "error" not in str(report)
    assert make_risk_scorer(1500)(model, PATIENTS, y) == pytest.approx(-loss - 1500 * share)
    curve = DeferralCurveDisplay.from_estimator(model, PATIENTS, y, ax=ax)
    assert np.interp(share, curve.share_deferred, curve.loss) == pytest.approx(loss)
    costs = CostCurveDisplay.from_estimator(model, PATIENTS, y, prices=[1500, 1e6], ax=ax)
    assert costs.risk == pytest.approx([loss + 1500 * share, costs.never_buy])
    flow = PurchaseFlowDisplay.from_estimator(model, PATIENTS, y, ax=ax)
    assert flow.share @ flow.loss == pytest.approx(loss)
    row = PATIENTS[model.defer(PATIENTS)][:1]
    assert explain_purchases(model, row).steps[0].saving["Z"] == model.expected_gain(row)[0]
    held_back = BudgetedDeferral(FrozenEstimator(model), 0).fit(PATIENTS)
    assert "a limit on the model holds it back" in str(explain_purchases(held_back, row))
    with pytest.raises(ValueError, match="no classes"):
        report.to_frame("classes")
    with pytest.raises(ValueError, match="no accuracy"):
        DeferralCurveDisplay.from_estimator(model, PATIENTS, y, metric="accuracy", ax=ax)
    with pytest.raises(ValueError, match="Leave cost_matrix out"):
        make_risk_scorer(1, cost_matrix=[[0, 1], [1, 0]])(model, PATIENTS, y)


def by_row(cheap):
    return 1000 * np.exp(cheap.age.to_numpy())[:, None, None] * np.array([[0.1, 3], [1, 0]])


def test_costs_by_row_are_reported_in_money(ax):
    settings = {"costly_features": COSTLY, "kernel": "linear", "random_state": 0}
    model = TwoStageClassifier(150, cost_matrix=by_row, **settings).fit(PATIENTS, ILL)
    codes = 1 * (ILL == "well"), 1 * (model.predict(PATIENTS) == "well")
    errors, share = by_row(PATIENTS)[(np.arange(len(ILL)), *codes)], model.defer(PATIENTS).mean()
    np.testing.assert_allclose(compare_policies(model, PATIENTS, ILL).rows.error_cost, errors)
    curve = DeferralCurveDisplay.from_estimator(model, PATIENTS, ILL, ax=ax)
    assert curve.operating_point == pytest.approx((share, errors.mean()))
    costs = CostCurveDisplay.from_estimator(model, PATIENTS, ILL, prices=[150, 1e9], ax=ax)
    assert costs.risk == pytest.approx([errors.mean() + 150 * share, costs.never_buy])


def test_the_scorer_tunes_a_threshold():
    model, matrix = Dictated(costly_features=COSTLY).fit(PATIENTS, ILL), np.array([[0, 9], [1, 0]])
    scorer, shared = make_risk_scorer(0.2, cost_matrix=matrix), {"cv": "prefit", "refit": False}
    tuned = TunedThresholdClassifierCV(model, scoring=scorer, thresholds=9, **shared)
    tuned.fit(PATIENTS, ILL)
    errors = matrix[1 * (ILL == "well"), 1 * (tuned.predict(PATIENTS) == "well")].mean()
    assert tuned.best_score_ == pytest.approx(-errors)
    spend = 0.2 * model.defer(PATIENTS).mean()
    assert (
        scorer(model, PATIENTS, ILL)
        < scorer(tuned, PATIENTS, ILL)
        == pytest.approx(-errors - spend)
    )
    with pytest.warns(UserWarning, match="every error costs 1"):
        tuned.set_params(scoring=make_risk_scorer(0.2)).fit(PATIENTS, ILL)
    with pytest.raises(ValueError, match="can't be a function"):
        tuned.set_params(scoring=make_risk_scorer(0.2, cost_matrix=by_row)).fit(PATIENTS, ILL)


def test_the_advice_for_missing_features_fits_the_case():
    with pytest.raises(MissingCostlyFeaturesError, match="never pass Z") as caught:
        CHOOSER.predict(PATIENTS[CHEAP])
    assert "on_missing" not in str(caught.value)
    with pytest.raises(MissingCostlyFeaturesError, match=r"\['scan'\].*on_missing=.stop"):
        CHOOSER.predict(PATIENTS.assign(scan=np.nan))
    with pytest.raises(MissingCostlyFeaturesError, match=r"acquire.*on_missing=.stop") as caught:
        sequences()[0].predict(TABLE.assign(sure=np.nan))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (set(error.groups), str(error)) == ({"sure"}, str(caught.value))
    np.testing.assert_array_equal(error.rows, np.flatnonzero(UNSURE))


def test_an_explanation_ends_with_the_real_bill():
    model = clone(CHOOSER).set_params(price={"blood": 7, "scan": 9}).fit(PATIENTS, ILL)
    row = PATIENTS[model.defer(PATIENTS)].iloc[[0]]
    assert explain_purchases(model, row).spend == model.purchases(row)[0] @ [7, 9]
