import copy
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from decision_models import CHEAP, COSTLY, OPTIONS, Dictated, by_age, patients
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage import TwoStageClassifierCV
from sklearn_twostage.inspection import (
    CostCurveDisplay,
    DeferralCurveDisplay,
    RoutingDisplay,
    compare_policies,
)

TABLE, Y = patients(200)
WEIGHT = np.random.default_rng(0).integers(1, 4, len(Y))
MODEL = Dictated(costly_features=COSTLY).fit(TABLE, Y)
CHOOSER = Dictated({"blood": 0.1, "scan": 0.2}, costly_features=OPTIONS, gain=by_age).fit(TABLE, Y)


class Repriceable(Dictated):
    def _route(self, view, task, price):
        saving = super()._route(view, task, price)
        return saving._replace(gross=task.unit * saving.net + price)

    def with_cost(self, c):
        return clone(self).set_params(c=c).fit(TABLE, Y)


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_deferral_curve_matches_every_threshold(ax):
    rng = np.random.default_rng(0)
    y, first, second, priority = rng.integers(3, size=(4, len(Y)))
    display = DeferralCurveDisplay.from_predictions(
        y, first, second, priority, sample_weight=WEIGHT, ax=ax, name="mine", lw=5
    )
    for point, threshold in enumerate([3, 2, 1, 0]):
        deferred = priority >= threshold
        right = np.where(deferred, second, first) == y
        expected = np.average([deferred, right], axis=1, weights=WEIGHT)
        np.testing.assert_allclose(display.line_.get_xydata()[point], expected)
    assert legend(ax) == ["mine", "at random"]
    assert display.line_.get_linewidth() == 5


@pytest.mark.parametrize("model", [MODEL, CHOOSER])
def test_the_model_lies_on_its_deferral_curve(ax, model):
    display = DeferralCurveDisplay.from_estimator(model, TABLE, Y, ax=ax)
    share, accuracy = model.defer(TABLE).mean(), np.mean(model.predict(TABLE) == Y)
    assert display.operating_point == pytest.approx((share, accuracy))
    assert np.interp(share, display.share_deferred, display.accuracy) == pytest.approx(accuracy)
    assert display.confidence_curve[1][[0, -1]] == pytest.approx(display.accuracy[[0, -1]])
    assert legend(ax) == [
        "model",
        f"model defers {share:.0%}",
        "least confident first",
        "at random",
    ]
    assert len(display.plot(ax, references=False).ax_.lines) == 6


def test_cost_curve_reprices_the_model(ax):
    model = Repriceable(costly_features=COSTLY).fit(TABLE, Y)
    display = CostCurveDisplay.from_estimator(model, TABLE, Y, sample_weight=WEIGHT, ax=ax)
    for price, risk in display.line_.get_xydata()[::8]:
        assert risk == pytest.approx(
            1 - model.with_cost(price).score(TABLE, Y, sample_weight=WEIGHT)
        )
    report = compare_policies(model, TABLE, Y, sample_weight=WEIGHT).policies
    assert display.never_buy == pytest.approx(report["never buy"].risk)
    assert display.always_buy == pytest.approx(report["always buy"].error + display.prices)
    assert display.operating_point == pytest.approx((0.15, report["model"].risk))
    assert display.never_buy < ax.get_ylim()[1] < display.always_buy[-1]
    assert legend(ax) == ["model", "model at 0.15", "never buy", "always buy"]
    beyond = CostCurveDisplay.from_estimator(model, TABLE, Y, prices=[2, 1], ax=ax)
    assert beyond.risk.tolist() == [beyond.never_buy] * 2
    assert beyond.operating_point is None


def test_cost_curve_reprices_the_choice_of_a_search(ax):
    settings = {"costly_features": COSTLY, "kernel": "linear", "router": "gain", "cv": 2}
    search = TwoStageClassifierCV([0.01], price=0.01, random_state=0, **settings).fit(TABLE, Y)
    display = CostCurveDisplay.from_estimator(search, TABLE, Y, prices=[0.01, 0.9], ax=ax)
    assert search.defer(TABLE).any()
    assert display.risk == pytest.approx([1 - search.score(TABLE, Y), display.never_buy])


def test_cost_curve_of_fixed_purchases_varies_one_option(ax):
    display = CostCurveDisplay.from_estimator(
        CHOOSER, TABLE, Y, option="scan", prices=[0.2, 0.3], ax=ax, references=False
    )
    assert display.risk[0] == pytest.approx(1 - CHOOSER.score(TABLE, Y))
    assert np.diff(display.risk) == pytest.approx(0.1 * np.mean(CHOOSER.route(TABLE) == 2))
    with pytest.raises(ValueError, match=r"option must be one of \['blood', 'scan'\]"):
        CostCurveDisplay.from_estimator(CHOOSER, TABLE, Y, ax=ax)


def test_cost_curve_of_a_path(ax):
    path = [Dictated(c, price=0.5).fit(TABLE[CHEAP], TABLE[COSTLY], Y) for c in (0.2, 0.0, 0.1)]
    display = CostCurveDisplay.from_path(path, TABLE[CHEAP], Y, Z=TABLE[COSTLY], ax=ax)
    assert display.prices.tolist() == [0, 0.1, 0.2]
    assert display.risk[0] == display.always_buy[0]
    at_own_c = copy.copy(path[0]).set_params(price=None)
    assert display.risk[2] == pytest.approx(1 - at_own_c.score(TABLE[CHEAP], TABLE[COSTLY], Y))


def test_cost_curve_refuses(ax):
    with pytest.raises(ValueError, match="at least two numbers"):
        CostCurveDisplay.from_estimator(MODEL, TABLE, Y, prices=[0.1], ax=ax)
    with pytest.raises(TypeError, match="list of fitted models"):
        CostCurveDisplay.from_path(MODEL, TABLE, Y, ax=ax)
    by_row = Dictated(lambda cheap: cheap.age.abs() / 9, costly_features=COSTLY).fit(TABLE, Y)
    with pytest.raises(ValueError, match="needs a number as its c"):
        CostCurveDisplay.from_path([by_row], TABLE, Y, ax=ax)


def test_regions_over_two_features(ax):
    colors = ["red", "green", "blue"]
    display = RoutingDisplay.from_estimator(
        CHOOSER, TABLE, ["pulse", "age"], grid_resolution=9, colors=colors, ax=ax
    )
    age = np.linspace(TABLE.age.min(), TABLE.age.max(), 9)
    expected = np.select([age <= -0.5, age >= 1], [1, 2])
    np.testing.assert_array_equal(display.routes, np.tile(expected, (9, 1)).T)
    dots = ax.collections[1]
    np.testing.assert_array_equal(dots.get_offsets(), TABLE[["pulse", "age"]])
    np.testing.assert_array_equal(
        dots.get_facecolors(), [to_rgba(colors[route]) for route in CHOOSER.route(TABLE)]
    )
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("pulse", "age")
    assert legend(ax) == ["first stage", "blood", "scan"]


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        np.asarray,
        sparse.csr_array,
        lambda table: table.to_numpy(object),
        lambda table: pl.DataFrame(table.to_dict("list")),
    ],
)
def test_one_feature_holds_the_others_at_their_median(ax, convert):
    table = convert(TABLE[:199])
    pipeline = make_pipeline(StandardScaler(with_mean=False), Dictated(costly_features=[2, 3]))
    display = RoutingDisplay.from_estimator(pipeline.fit(table, Y[:199]), table, 1, ax=ax)
    probe = pd.DataFrame([TABLE[:199].median()] * 100).assign(pulse=display.grid[0])
    expected = pipeline[-1].defer_proba(pipeline[0].transform(convert(probe)))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected)
    assert set(display.routes) == {0, 1}


def test_categories_and_whole_numbers_on_the_axes(ax):
    table = TABLE.assign(
        age=pd.Categorical(np.where(TABLE.age > 0, "old", "young")), pulse=TABLE.pulse.round()
    )
    table.iloc[0, :2] = np.nan
    model = Dictated(costly_features=COSTLY, gain=lambda cheap: cheap[:, 0]).fit(table, Y)
    display = RoutingDisplay.from_estimator(model, table, CHEAP, ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["old", "young"]
    assert (np.diff(display.grid[1]) == 1).all()
    assert (display.routes == [0, 1]).all()
    alone = RoutingDisplay.from_estimator(model, table, "age", show_rows=False, ax=ax)
    assert (alone.routes.tolist(), alone.points) == ([0, 1], None)


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        (TABLE, {"features": "height"}, "no column name or position"),
        (TABLE, {"features": [0, 0]}, "two different ones"),
        (TABLE, {"features": "scan"}, "the costly column 'scan'"),
        (TABLE, {"features": 0, "colors": ["red"]}, "one colour for each"),
        (TABLE.assign(age=1), {"features": 0}, "fewer than two values"),
        (TABLE.assign(age=TABLE.age.astype(str)), {"features": 0}, "at most 30 categories"),
    ],
)
def test_regions_refuse(ax, table, arguments, message):
    with pytest.raises(ValueError, match=message):
        RoutingDisplay.from_estimator(MODEL, table, ax=ax, **arguments)


def test_a_new_figure_needs_matplotlib(monkeypatch):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    display = DeferralCurveDisplay.from_estimator(MODEL, TABLE, Y)
    assert display.figure_ is plt.gcf()
    display.figure_.canvas.draw()
    plt.close(display.figure_)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="DeferralCurveDisplay needs matplotlib"):
        display.plot()
