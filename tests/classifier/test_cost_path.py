"""Models for many costs, and the choice among them."""

import numpy as np
import pandas as pd
import pytest
from classifier_tasks import COST, PAPER, assert_same_model, model, quick, sample
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    PredefinedSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_twostage import (
    MissingCostlyFeaturesError,
    TwoStageClassifier,
    TwoStageClassifierCV,
    cost_path,
)

X, Z, Y = sample(300)
TABLE = np.hstack([X, Z])
X_NEW, Z_NEW, Y_NEW = sample(2000, seed=99)
CS = [0.0, COST, 0.9]


def chooser(cs=CS, **params):
    settings = {"price": COST, "kernel": "linear", "random_state": 0, **PAPER, **params}
    return TwoStageClassifierCV(cs, **settings)


def by_row(X):
    return np.where(X[:, 1] > 0, 0.3, 0.02)


@pytest.mark.parametrize("router", ["surrogate", "gain"])
def test_a_path_gives_the_models_of_separate_fits(router):
    cs = [0.2, by_row, 0.02]
    fit_params = {"sample_weight": np.arange(300) % 3, "groups": np.arange(300) // 10}
    path = cost_path(model(router=router, cv=2), X, Z, Y, cs=cs, **fit_params)
    for c, found in zip(cs, path, strict=True):
        separate = model(c, router=router, cv=2).fit(X, Z, Y, **fit_params)
        assert found.get_params() == separate.get_params()
        assert vars(found).keys() == vars(separate).keys()
        assert_allclose(found.objective_history_, separate.objective_history_)
        assert_same_model(found, separate, X_NEW, Z_NEW)


def test_a_long_path_with_the_gain_router_keeps_the_risk_of_separate_fits():
    cs = np.random.default_rng(0).permutation(np.linspace(0.02, 0.4, 10))
    data = sample(1000)
    path = cost_path(quick(), *data, cs=cs)
    assert [found.c for found in path] == list(cs)
    fresh = sample(10_000, seed=1)
    gaps = [found.score(*fresh) - quick(found.c).fit(*data).score(*fresh) for found in path[:2]]
    assert np.abs(gaps).mean() < 0.003


@pytest.mark.parametrize("router", ["surrogate", "gain"])
def test_a_path_fits_the_stages_as_often_as_one_model_does(router):
    fits = []

    class Counted(LogisticRegression):
        def fit(self, X, y):
            fits.append(len(y))
            return super().fit(X, y)

    estimator = quick(first_stage=Counted(), router=router)
    cost_path(estimator, X, Z, Y, cs=np.linspace(0.02, 0.4, 6))
    assert sorted(fits) == [200, 200, 200, 300]


def test_a_path_ignores_the_estimators_own_c_and_leaves_it_unchanged():
    estimator = model(-1, costly_features=["z"], **PAPER)
    before = dict(vars(estimator))
    frame = pd.DataFrame(TABLE, columns=["a", "b", "z"])
    cheap, dear = cost_path(estimator, frame, Y, cs=iter([0.02, 0.3]))
    assert vars(estimator) == before
    assert_array_equal(dear.feature_names_in_, frame.columns)
    deferred = dear.defer(frame)
    assert cheap.defer(frame).mean() > deferred.mean() > 0
    cheap.fit(frame[:50], 1 - Y[:50])
    assert_array_equal(dear.defer(frame), deferred)


def test_a_cost_that_can_never_pay_warns_and_spoils_no_neighbour():
    with pytest.warns(UserWarning, match=r"c = 5 .*units"):
        path = cost_path(quick(), X, Z, Y, cs=[0.02, 0.05, 0.1, 0.15, 0.2, 5])
    assert [found.defer(X).any() for found in path] == [True] * 5 + [False]


@pytest.mark.parametrize(
    ("cs", "error", "message"),
    [
        (0.1, TypeError, "cs must be a list"),
        ("0.1", TypeError, "cs must be a list"),
        ({"blood": [0.1]}, TypeError, "cs must be a list"),
        ([], ValueError, "cs is empty"),
        ([0.1, -0.1], ValueError, "not negative"),
        ([0.1, None], TypeError, "must be a number"),
    ],
)
def test_bad_costs_are_refused_before_any_training(cs, error, message):
    stage = FunctionTransformer(lambda table: pytest.fail("Training began."))
    with pytest.raises(error, match=message):
        cost_path(model(first_stage=stage), X, Z, Y, cs=cs)
    with pytest.raises(error, match=message):
        chooser(cs, first_stage=stage).fit(X, Z, Y)


def test_a_path_refuses_a_pipeline():
    with pytest.raises(TypeError, match=r"must be a TwoStageClassifier.*got Pipeline"):
        cost_path(make_pipeline(model()), X, Z, Y, cs=CS)


def test_the_chooser_has_the_classifiers_parameters_and_defaults():
    ours, theirs = (
        TwoStageClassifierCV(CS, price=None).get_params(),
        TwoStageClassifier().get_params(),
    )
    del ours["cs"], theirs["c"]
    assert ours == theirs


def test_the_chooser_agrees_with_a_grid_search():
    settings = {"costly_features": [2], "cv": KFold(2), "price": COST, **PAPER, "router": "gain"}
    search = GridSearchCV(model(**settings), {"c": CS}, cv=KFold(2)).fit(TABLE, Y)
    chosen = chooser(**settings).fit(TABLE, Y)
    assert_allclose(chosen.scores_, [search.cv_results_[f"split{k}_test_score"] for k in (0, 1)])
    assert chosen.c_ == search.best_params_["c"] == chosen.best_estimator_.c
    assert_same_model(chosen, search.best_estimator_, np.hstack([X_NEW, Z_NEW]))


def test_the_chooser_scores_in_money_with_weights_and_several_options():
    weight = 1 + np.arange(300) % 3
    costly = {"blood": Z, "scan": np.random.default_rng(1).normal(size=(300, 1))}
    settings = {"price": {"blood": 10, "scan": 5}, "cost_matrix": [[0, 100], [200, 0]], **PAPER}
    cs, labels = [{"blood": 150, "scan": 1}, {"blood": 10, "scan": 50}], np.array(["no", "yes"])[Y]
    train, test = np.arange(150), np.arange(150, 300)
    chosen = chooser(cs, cv=[(train, test)], **settings)
    chosen.fit(X, costly, labels, sample_weight=weight)

    def on(rows, method):
        part = {name: columns[rows] for name, columns in costly.items()}
        return method(X[rows], part, labels[rows], sample_weight=weight[rows])

    expected = [on(test, on(train, model(c, **settings).fit).score) for c in cs]
    assert_allclose(chosen.scores_, [expected])
    assert (chosen.c_, chosen.options_) == (cs[1], ["blood", "scan"])


def test_the_chooser_scores_at_its_price_and_takes_the_first_among_equals():
    chosen = chooser([0.95, 0.9, 0.0], price=0.6, cv=2).fit(X, Z, Y)
    assert chosen.c_ == 0.95
    chosen = chooser([0.02], price=0.6, cv=2).fit(X, Z, Y)
    right, deferred = chosen.predict(X, Z) == Y, chosen.defer(X)
    assert chosen.score(X, Z, Y) == pytest.approx(np.mean(right - 0.6 * deferred))


def test_the_chooser_takes_fixed_positions_in_any_form():
    splitter = PredefinedSplit(np.arange(300) % 2)
    expected, *others = (
        chooser([COST], cv=cv, router="gain", max_rounds=0).fit(X, Z, Y)
        for cv in (list(splitter.split()), splitter, splitter.split())
    )
    for found in others:
        assert_array_equal(found.scores_, expected.scores_)
        assert_same_model(found, expected, X, Z)


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_the_chooser_can_hold_out_each_of_three_groups(cv):
    groups = np.arange(300) % 3
    chosen = chooser([COST], cv=cv).fit(X, Z, Y, groups=groups)
    estimator = model(costly_features=[2], **PAPER)
    expected = cross_val_score(estimator, TABLE, Y, cv=GroupKFold(3).split(TABLE, groups=groups))
    assert_allclose(np.sort(chosen.scores_.ravel()), np.sort(expected))
    with pytest.raises(ValueError, match="at least three groups"):
        chooser(cv=2).fit(X, Z, Y, groups=groups % 2)


def test_the_chooser_scores_only_rows_that_were_bought():
    partly = np.where(np.arange(300)[:, None] % 3 == 0, np.nan, Z)
    train, test = np.arange(150), np.arange(150, 300)
    chosen = chooser([COST], cv=[(train, test)]).fit(X, partly, Y)
    bought = test[test % 3 > 0]
    inner = model(**PAPER).fit(X[train], partly[train], Y[train])
    assert_allclose(chosen.scores_, [[inner.score(X[bought], Z[bought], Y[bought])]])
    with (
        pytest.raises(ValueError, match="No held-out row has all its costly columns"),
        pytest.warns(UserWarning, match="No split of cv has"),
    ):
        chooser(cv=[(test, train[::3])]).fit(X, partly, Y)

    with pytest.raises(MissingCostlyFeaturesError):
        chosen.predict(X, partly)
    proba = chosen.set_params(on_missing="first_stage").predict_proba(X, partly)
    assert_allclose(proba[::3], chosen.stage_proba(X)[::3])


def test_the_chooser_needs_a_price():
    with pytest.raises(ValueError, match="price is None"):
        chooser(price=None).fit(X, Z, Y)


def test_the_chooser_gives_the_gain_of_its_best_model():
    assert not hasattr(chooser(), "expected_gain")
    estimator = chooser([COST], router="gain", cv=2)
    with pytest.raises(NotFittedError):
        estimator.expected_gain(X)
    fitted = clone(estimator).fit(X, Z, Y)
    assert_array_equal(fitted.expected_gain(X) > COST, fitted.defer(X))
