"""Decision curves, charts of many paths, and users' names in every plot."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils import Bunch
from watched_models import amounts, regressor, screening, two_stage, ward

from sklearn_twostage import TwoStageClassifier
from sklearn_twostage.inspection import (
    CostCurveDisplay,
    DecisionCurveDisplay,
    DeferralCurveDisplay,
    Monitor,
    PurchaseFlowDisplay,
    RoutingDisplay,
    SpendCurveDisplay,
    compare_policies,
)
from sklearn_twostage.inspection._explain import Explanation

Figure = pytest.importorskip("matplotlib.figure").Figure
Text = pytest.importorskip("matplotlib.text").Text
TABLE, Y = ward(800, 1, base=-3.5)


@pytest.fixture
def ax():
    return Figure().subplots()


def net_benefit(chance, is_case, spend, t, weight=None):
    treated = chance >= t
    by_row = 1.0 * (treated & is_case) - (treated & ~is_case) * t / (1 - t) - spend
    return np.average(by_row, weights=weight)


def test_net_benefit_is_its_definition(ax):
    model, weight, grid = screening(), 1 + np.arange(800) % 3, [0, 0.01, 0.05, 0.4]
    display = DecisionCurveDisplay.from_estimator(
        model, TABLE.assign(key=1), Y, thresholds=grid, sample_weight=weight, ax=ax
    )
    first, second = (model.stage_proba(TABLE, option=k)[:, 1] for k in (0, 1))
    own = model.predict_proba(TABLE)[:, 1]
    for curve, chance, spend in [
        (display.net_benefit, own, 10 * model.defer(TABLE)),
        (display.fixed["never buy"], first, 0),
        (display.fixed["always buy"], second, 10),
    ]:
        expected = [net_benefit(chance, Y == 1, spend / 5000, t, weight) for t in grid]
        assert curve == pytest.approx(expected)


def test_at_the_models_own_costs_net_benefit_is_the_risk_saved(ax):
    display = DecisionCurveDisplay.from_estimator(screening(), TABLE, Y, ax=ax)
    risk = compare_policies(screening(), TABLE, Y).policies["model"].risk
    assert display.operating_point == pytest.approx((100 / 5100, Y.mean() - risk / 5000))


def test_several_classes_may_be_cases(ax):
    grade = np.digitize(TABLE["size"] + TABLE.age + Y, [8, 9.5])
    model = two_stage().fit(TABLE, grade)
    options = {"thresholds": [0.2, 0.5], "benefit": 4, "price": 0.4, "ax": ax}
    display = DecisionCurveDisplay.from_estimator(model, TABLE, grade, pos_label=[1, 2], **options)
    chance, spend = 1 - model.predict_proba(TABLE)[:, 0], 0.1 * model.defer(TABLE)
    assert display.net_benefit[0] == pytest.approx(net_benefit(chance, grade > 0, spend, 0.2))
    for label in (None, 7, [0, 1, 2], []):
        with pytest.raises(ValueError, match="pos_label must be"):
            DecisionCurveDisplay.from_estimator(model, TABLE, grade, pos_label=label, ax=ax)


def test_a_decision_curve_refuses_what_it_cannot_draw(ax):
    with pytest.raises(TypeError, match="needs classes"):
        DecisionCurveDisplay.from_estimator(regressor(), *amounts(50, 0), ax=ax)
    with pytest.raises(ValueError, match="all below 1"):
        DecisionCurveDisplay.from_estimator(screening(), TABLE, Y, thresholds=[0.5, 1], ax=ax)
    with pytest.raises(ValueError, match="both cases and other rows"):
        DecisionCurveDisplay.from_estimator(screening(), TABLE, 0 * Y, ax=ax)


@pytest.mark.parametrize("longest", [4, 30])
def test_a_chart_of_hundreds_of_paths_fits_a_page_and_loses_no_row(longest):
    rng = np.random.default_rng(0)
    turns = (rng.integers(3, size=rng.integers(1, longest)) for _ in range(600))
    paths = list({tuple(f"t{3 * k + t}" for k, t in enumerate(own)) for own in turns})
    paths = sorted({*paths, *(tuple(f"t{k}" for k in range(n)) for n in range(longest))})
    share = rng.dirichlet(np.ones(len(paths)))
    display = PurchaseFlowDisplay(paths=paths, share=share, spend=np.ones(len(paths))).plot()
    width, height = display.figure_.get_size_inches()
    pytest.importorskip("matplotlib.pyplot").close(display.figure_)
    assert width < 14
    assert height < 11
    shares = [t.get_text() for t in display.ax_.texts if t.get_text().endswith("%")]
    *lines, total = [float(text[:-1]) for text in shares if "\n" not in text]
    assert len(lines) <= 14
    assert sum(lines) == pytest.approx(total, abs=0.5 * len(lines))
    assert any("paths" in text.get_text() for text in display.ax_.texts)


def test_an_explanation_of_many_steps_and_candidates_stays_short():
    names = [f"pixel {k}" for k in range(60)]
    steps = [
        Bunch(
            seen=tuple(names[:k]),
            belief={"a": 0.8, "b": 0.2},
            prediction="a",
            expected_loss=0.2,
            saving={name: 0.5 / (1 + j) for j, name in enumerate(names) if j >= k},
            price=dict.fromkeys(names[k:], 0.024),
            choice=names[k] if k < 20 else None,
        )
        for k in range(21)
    ]
    lines = str(Explanation(steps, 0.48, None)).splitlines()
    assert len(lines) < 35
    assert lines[20].split() == ["20", "a", "(80%)", "0.200", "pixel", "19", "0.025", "0.024"]
    assert "  ... and 35 more, which pay less." in lines
    assert "pixel 24" in lines[-4]


def test_users_names_stay_text_in_every_plot():
    """matplotlib would take each of these for a formula and fail, or hide it from the legend."""
    cheap, level, scan, name = "a $^$ b", "$_$", "_scan $^$", "_my $^$ model"
    table, y = ward(300, 0)
    X = pd.DataFrame({cheap: table.age, "$x_$": np.where(table.sex, level, "other")})
    X = X.astype({"$x_$": "category"}).assign(**{scan: table["size"], "$i^$": table.iron})
    groups = {scan: [scan], "$b^$": ["$i^$"]}
    model = TwoStageClassifier(0.01, costly_features=groups, kernel="linear", cv=2, random_state=0)
    model.fit(X, y)
    monitor = Monitor(model).fit(X)
    report = monitor.check(X.assign(**{scan: X[scan] - 3}))
    plots = [
        (name, lambda ax: DeferralCurveDisplay.from_estimator(model, X, y, name=name, ax=ax)),
        (
            name,
            lambda ax: CostCurveDisplay.from_estimator(model, X, y, option=scan, name=name, ax=ax),
        ),
        (scan, lambda ax: SpendCurveDisplay.from_path([model], X, y, name=name, ax=ax)),
        (scan, lambda ax: DecisionCurveDisplay.from_estimator(model, X, y, name=name, ax=ax)),
        (scan, lambda ax: PurchaseFlowDisplay.from_estimator(model, X, y, ax=ax)),
        (level, lambda ax: RoutingDisplay.from_estimator(model, X, [cheap, "$x_$"], ax=ax)),
        (scan, lambda ax: monitor.plot({name: report}, figure=ax.figure)),
    ]
    for shown, plot in plots:
        plot((figure := Figure()).subplots())
        figure.draw_without_rendering()
        assert any(shown in text.get_text().replace(r"\$", "$") for text in figure.findobj(Text))
