from fractions import Fraction
from math import comb

import numpy as np
import pandas as pd
import polars as pl
import pytest
from decision_models import CHEAP, COSTLY, OPTIONS, Dictated, by_age, patients
from scipy import sparse, stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import BaseCrossValidator, GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

from sklearn_twostage import BudgetedDeferral, TwoStageClassifier
from sklearn_twostage._data.row_hash import row_uniforms
from sklearn_twostage._rules.threshold import Claims, rows_needed
from sklearn_twostage.baselines import ConfidenceCascade
from sklearn_twostage.inspection import compare_policies, defer, predict_on_demand

TABLE, Y = patients(1000)
NEW, Y_NEW = patients(4000, seed=1)
MODEL = Dictated(0.01, costly_features=COSTLY).fit(*patients(300, seed=2))


def limited(model, budget, X=TABLE, *, sample_weight=None, **params):
    wrapper = BudgetedDeferral(FrozenEstimator(model), budget, random_state=0, **params)
    return wrapper.fit(X, sample_weight=sample_weight)


def constant(cheap):
    return np.full(len(cheap), 0.3)


def percentile_of_age(cheap):
    return stats.norm.cdf(cheap[:, 0])


class Memoriser(Dictated):
    """Sees ``familiar`` times the usual gain in its own training rows."""

    familiar = 0.0

    def _trainer(self, data):
        self.seen_ = data.cheap.age.to_numpy()
        return super()._trainer(data)

    def margin(self, view, costs):
        margin = super().margin(view, costs)
        margin[np.isin(view.inputs.blocks[0].age, self.seen_)] *= self.familiar
        return margin


class Overconfident(Memoriser):
    familiar = 0.9


class ByContent(BaseCrossValidator):
    """Two folds that are the same for weighted rows as for repeated ones."""

    def get_n_splits(self, X=None, y=None, groups=None):
        return 2

    def _iter_test_masks(self, X, y, groups):
        ticket = row_uniforms(X)
        lower = ticket <= np.median(np.unique(ticket))
        if lower.all():
            lower = np.arange(len(ticket)) % 2 == 0
        return lower, ~lower


CASCADE = ConfidenceCascade(
    0.01, rule="cost", costly_features=[-1], on_missing="first_stage", cv=ByContent()
)


@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=check.func.__name__)
        for estimator, check in estimator_checks_generator(
            BudgetedDeferral(CASCADE, 0.5, cv=2, random_state=0)
        )
        # tests/input tries read-only and sparse tables with far fewer fits.
        if not check.keywords.get("readonly_memmap")
        and "estimator_sparse" not in check.func.__name__
    ],
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_the_budget_goes_to_the_highest_ranks():
    model = limited(MODEL, 0.2, TABLE[CHEAP])
    assert model.defer(TABLE).sum() == 199  # and a new row beats the 200th of 1,000 at 200/1001
    deferred, rank = model.defer(NEW), MODEL.defer_proba(NEW)
    assert deferred.mean() == pytest.approx(0.2, abs=0.03)
    assert rank[~deferred].max() <= model.threshold_ <= rank[deferred].min()
    np.testing.assert_array_equal(deferred, model.defer_proba(NEW) >= 0.5)
    expected = np.where(deferred[:, None], *(MODEL.stage_proba(NEW, option=k) for k in (1, 0)))
    for Z in (NEW[COSTLY], NEW[COSTLY][deferred], lambda rows: NEW[COSTLY].iloc[rows]):
        np.testing.assert_allclose(model.predict_proba(NEW[CHEAP], Z), expected)
    accuracy = np.mean(model.predict(NEW) == Y_NEW)
    assert model.score(NEW, Y_NEW) == pytest.approx(accuracy - 0.01 * deferred.mean())


@pytest.mark.parametrize(("c", "budget"), [(0.22, 0.5), (0.01, 1), (0.22, 1)])
def test_the_threshold_is_never_lowered(c, budget):
    alone = Dictated(c, costly_features=COSTLY).fit(TABLE, Y)
    model = limited(alone, budget, confidence=0.95)
    assert model.threshold_ == 0.5
    np.testing.assert_array_equal(model.defer_proba(NEW), alone.defer_proba(NEW))


def test_no_budget_no_purchase():
    model = BudgetedDeferral(MODEL, 0).fit(TABLE, Y)
    assert not model.defer(NEW).any()
    np.testing.assert_array_equal(model.route_proba(NEW[:1]), [[1, 0]])


@pytest.mark.parametrize("n", [1, 13, 14, 59, 200])
@pytest.mark.parametrize(("budget", "confidence"), [(0.2, 0.95), (0.05, 0.5), (0.9, 0.99)])
def test_order_statistic_in_exact_arithmetic(n, budget, confidence):
    p = Fraction(str(budget))
    tail = np.cumsum([comb(n, j) * p**j * (1 - p) ** (n - j) for j in range(n, -1, -1)])[::-1]
    k = max(j for j in range(n + 1) if tail[j] >= Fraction(str(confidence)))
    claims = Claims.one_each(np.zeros(n), np.arange(n)[:, None], np.ones(n))
    assert claims.with_confidence(budget, confidence) == k - 1
    assert (k > 0) == (n >= rows_needed(budget, confidence))
    assert np.floor(claims.on_average(budget)) == int(p * (n + 1)) - 1


@pytest.mark.slow
def test_the_promise_over_1000_calibrations():
    model = Dictated(0, gain=percentile_of_age).fit(TABLE[CHEAP].to_numpy(), TABLE[COSTLY], Y)
    samples = np.random.default_rng(0).normal(size=(1000, 200, 2))
    thresholds = [limited(model, 0.2, X, confidence=0.95).threshold_ for X in samples]
    true_rates = 1 - stats.logistic.ppf(thresholds) / 10
    assert 0.02 < np.mean(true_rates > 0.2) <= 0.065


@pytest.mark.parametrize(
    "gain", [constant, lambda cheap: 1.0 * (cheap[:, 0] > 0), lambda cheap: np.inf + cheap[:, 0]]
)
def test_ties_use_the_budget_and_decide_each_row_alone(gain):
    model = limited(Dictated(gain=gain, costly_features=COSTLY).fit(TABLE, Y), 0.2)
    assert model.defer(TABLE).sum() == 199
    deferred = model.defer(NEW)
    assert deferred.mean() == pytest.approx(0.2, abs=0.03)
    np.testing.assert_array_equal(deferred, model.defer_proba(NEW) >= 0.5)
    assert [model.defer(NEW[i : i + 1])[0] for i in range(30)] == deferred[:30].tolist()
    np.testing.assert_array_equal(model.defer(NEW[::-1]), deferred[::-1])


@pytest.mark.parametrize("gain", [None, constant])
def test_discrete_rows(gain):
    model = Dictated(0.01, gain=gain, costly_features=COSTLY).fit(TABLE, Y)
    coarse = (3 * TABLE).round()
    assert 0.17 < limited(model, 0.2, coarse).defer(coarse).mean() < 0.2
    share = limited(model, 0.2, 0 * TABLE).defer(0 * TABLE).mean()  # identical rows take turns
    assert share == pytest.approx(0.19, abs=0.01)


def test_a_ticket_depends_on_the_cells_alone():
    cells = np.array([[0.1, 0, 7], [np.nan, -0.0, 2**24], [0, 0.1, 7]])
    frame = pd.DataFrame(cells, columns=list("abc"))
    forms = [
        cells.astype(np.float32),
        cells * (1 + 1e-15 * (cells < 1)),
        sparse.csr_array(cells),
        frame.convert_dtypes(),
        frame.astype(object).mask(frame.isna(), "?").mask(frame == 7, "7"),
        pl.DataFrame(frame.to_dict("list")),
    ]
    for form in forms:
        np.testing.assert_array_equal(row_uniforms(form), row_uniforms(cells))
    assert len(set(row_uniforms(cells))) == 3


@pytest.mark.parametrize(
    "column",
    [
        10**15 + np.arange(2000),
        np.array([f"patient {i}" for i in range(2000)], dtype=object),
        np.r_[np.arange(1999).astype("M8[D]"), np.datetime64("NaT", "D")],
        np.r_[np.arange(1999).astype("m8[s]"), np.timedelta64("NaT", "s")],
    ],
)
def test_tickets_are_uniform(column):
    assert stats.kstest(row_uniforms(column[:, None]), "uniform").pvalue > 0.001


def test_one_budget_for_several_options():
    alone = Dictated(0.01, gain=by_age, costly_features=OPTIONS).fit(TABLE, Y)
    routes = limited(alone, 0.2).route(TABLE)
    assert TABLE.age[routes == 0].abs().max() < TABLE.age[routes > 0].abs().min()
    np.testing.assert_array_equal(routes[routes > 0], alone.route(TABLE)[routes > 0])
    assert np.count_nonzero(routes) == 199


def test_weights_count_rows():
    weight = np.random.default_rng(0).integers(0, 4, len(Y))
    repeated = limited(MODEL, 0.2, TABLE.iloc[np.repeat(np.arange(len(Y)), weight)])
    assert limited(MODEL, 0.2, sample_weight=weight).threshold_ == repeated.threshold_
    assert limited(MODEL, 0.2, sample_weight=weight / 1e6).threshold_ == repeated.threshold_


def test_the_promise_is_about_the_weighted_share():
    model = Dictated(gain=percentile_of_age, costly_features=COSTLY).fit(TABLE, Y)
    weight, new_weight = (np.where(table.age > 0, 3000, 1000) for table in (TABLE, NEW))
    deferred = limited(model, 0.2, sample_weight=weight, confidence=0.99).defer(NEW)
    assert 0.13 < np.average(deferred, weights=new_weight) < 0.2


@pytest.mark.parametrize(("confidence", "needed"), [(None, 19), (0.95, 59)])
def test_too_few_rows(confidence, needed):
    with pytest.warns(UserWarning, match=f"too few.*at least {needed}"):
        model = limited(MODEL, 0.05, TABLE[: needed - 1], confidence=confidence)
    assert not model.defer(NEW).any()
    assert limited(MODEL, 0.05, TABLE[:needed], confidence=confidence).defer(NEW).any()


@pytest.mark.parametrize(("kind", "trained_on"), [(Overconfident, 4000), (Memoriser, 2666)])
def test_training_rows_do_not_mislead(kind, trained_on):
    model = BudgetedDeferral(kind(0.01, costly_features=COSTLY), 0.2, random_state=0)
    assert model.fit(NEW, Y_NEW).estimator_.n_rows_ == trained_on
    later = patients(20000, seed=3)[0]
    assert model.defer(later).mean() == pytest.approx(0.2, abs=0.025)
    assert limited(model.estimator_, 0.2, NEW).defer(later).mean() > 0.25


def test_a_promise_is_calibrated_on_held_out_rows():
    cv = ShuffleSplit(1, test_size=0.4, random_state=0)
    model = BudgetedDeferral(MODEL, 0.2, confidence=0.9, cv=cv).fit(TABLE, Y)
    train, test = next(cv.split(TABLE))
    by_hand = Dictated(0.01, costly_features=COSTLY).fit(TABLE.iloc[train], Y[train])
    assert model.threshold_ == limited(by_hand, 0.2, TABLE.iloc[test], confidence=0.9).threshold_


def test_groups_stay_together_and_rare_classes_in_training():
    groups, y = np.arange(len(Y)) // 500, np.r_[["rare"], Y[1:-1], ["rarer"]]
    model = BudgetedDeferral(Memoriser(costly_features=COSTLY), 0.2, confidence=0.9, cv=2)
    with pytest.warns(UserWarning, match="1 calibration row.* too few.*A group"):
        model.fit(TABLE, y, groups=groups)
    seen = TABLE.age.isin(model.estimator_.seen_)
    assert sorted(np.bincount(groups, seen)) == [1, 500]
    assert model.classes_.tolist() == ["ill", "rare", "rarer", "well"]


def test_call_forms_agree():
    X, Z = TABLE[CHEAP], TABLE[COSTLY]
    model = BudgetedDeferral(Dictated(0.01), 0.2, random_state=0)
    expected = BudgetedDeferral(MODEL, 0.2, random_state=0).fit(TABLE, Y).threshold_
    assert model.fit(X, Z, Y).threshold_ == expected
    assert model.fit(X, Y, Z={"lab": sparse.coo_array(Z)}).threshold_ == expected
    assert model.fit(X.to_numpy().tolist(), Z=Z.to_numpy(), y=list(Y)).threshold_ == expected


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_inside_is_like_one_outside(routing):
    scale = FunctionTransformer(lambda table: table.to_numpy()[:, ::-1] / 2)
    inner, weight = Dictated(0.01, costly_features=[0, 1]), np.arange(len(Y)) % 3
    outside = make_pipeline(scale, BudgetedDeferral(inner, 0.2, random_state=0))
    outside.fit(TABLE, Y, budgeteddeferral__sample_weight=weight)
    with config_context(enable_metadata_routing=routing):
        if routing:
            inner.set_fit_request(sample_weight=True)
        inside = BudgetedDeferral(make_pipeline(scale, inner), 0.2, random_state=0)
        inside.fit(TABLE, Y, sample_weight=weight)
    assert inside.feature_names_in_.tolist() == CHEAP + COSTLY
    np.testing.assert_array_equal(inside.defer(NEW), defer(outside, NEW))
    np.testing.assert_array_equal(inside.predict(NEW), outside.predict(NEW))
    bought = predict_on_demand(
        inside, NEW[CHEAP], lambda rows: NEW[COSTLY].iloc[rows], costly_features=COSTLY
    )
    np.testing.assert_array_equal(bought, outside.predict(NEW))
    risk = compare_policies(inside, NEW, Y_NEW).policies["model"].risk
    assert risk == pytest.approx(1 - inside.score(NEW, Y_NEW))


def test_a_pipeline_over_texts():
    texts = [
        f"aged a{age:.0f} pulse p{pulse:.0f}" for age, pulse in 3 * abs(TABLE[CHEAP].to_numpy())
    ]
    pipeline = make_pipeline(CountVectorizer(), Dictated(0.01))
    model = BudgetedDeferral(pipeline, 0.5, random_state=0).fit(texts, Y, Z=TABLE[COSTLY])
    assert 0.4 < model.defer(texts).mean() < 0.6


def test_budgets_nest_and_wrap_a_search():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), Dictated(0.01, costly_features=[2])), {}, cv=2
    )
    loose = limited(search.fit(TABLE, Y), 0.3)
    assert limited(loose, 0.1).defer(TABLE).sum() == 99
    assert limited(loose, 0.5).defer(TABLE).sum() == 299


def test_a_search_over_c_without_a_price_warns():
    search = GridSearchCV(BudgetedDeferral(MODEL, 0.2), {"estimator__c": [0.1]}, cv=2, refit=False)
    with pytest.warns(UserWarning, match="varies c while price is None"):
        search.fit(TABLE, Y)


def test_with_the_real_classifier():
    inner = TwoStageClassifier(0.001, costly_features=COSTLY, kernel="linear", random_state=0)
    model = BudgetedDeferral(inner, 0.2, random_state=0)
    with pytest.raises(NotFittedError):
        model.expected_gain(NEW)
    deferred, gain = model.fit(TABLE, Y).defer(NEW), model.expected_gain(NEW)
    assert deferred.mean() == pytest.approx(0.2, abs=0.03)
    assert gain[~deferred].max() <= gain[deferred].min()
    np.testing.assert_array_equal(compare_policies(model, NEW, Y_NEW).rows.expected_gain, gain)
    assert not hasattr(limited(MODEL, 0.2), "expected_gain")


class Foreign(LogisticRegression):
    def defer(self, X):
        return np.zeros(len(X), dtype=bool)


@pytest.mark.parametrize(
    ("params", "arguments", "error", "message"),
    [
        ({"budget": 20}, {}, ValueError, "budget must be a number >= 0 and <= 1"),
        ({"confidence": 1}, {}, ValueError, "confidence must be"),
        ({"cv": 0.3}, {}, TypeError, "cv must be an integer"),
        ({"cv": [([0, 1], [1, 2])]}, {}, ValueError, "also training rows"),
        ({"cv": [], "confidence": 0.9}, {}, ValueError, "no rows to calibrate on"),
        ({"estimator": LogisticRegression()}, {}, TypeError, "ends in a LogisticRegression"),
        ({"estimator": Foreign()}, {}, TypeError, "ends in a Foreign"),
        ({}, {"y": None}, ValueError, "requires y"),
        ({}, {"Z": len}, TypeError, "needs the values of Z"),
        ({}, {"Z": TABLE[COSTLY].sort_index()}, ValueError, "different indexes"),
        ({}, {"groups": [1, 2]}, ValueError, "inconsistent numbers"),
    ],
)
def test_a_failed_fit_keeps_the_earlier_model(params, arguments, error, message):
    model = limited(MODEL, 0.2).set_params(**{"estimator": MODEL} | params)
    with pytest.raises(error, match=message):
        model.fit(TABLE, **{"y": Y} | arguments)
    np.testing.assert_array_equal(model.defer(TABLE), limited(MODEL, 0.2).defer(TABLE))
    with pytest.raises(NotFittedError):
        clone(model).defer(TABLE)
