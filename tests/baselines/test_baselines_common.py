"""What every baseline must do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_twostage.baselines import ConfidenceCascade, CrossEntropyTwoStage, LearningToDefer
from sklearn_twostage.oracles import GaussianTask

MODELS = [
    ConfidenceCascade(rule="tuned", random_state=0),
    ConfidenceCascade(rule="cost", random_state=0),
    ConfidenceCascade(rule="soft", random_state=0),
    LearningToDefer(kernel="rbf", n_components=30, random_state=0),
    CrossEntropyTwoStage(kernel="rbf", n_components=30, random_state=0),
]
TASK = GaussianTask([[0, 0, 0], [2, 1, 2.5]], n_cheap=2)
X, Z, y = TASK.sample(500, random_state=0)
every_model = pytest.mark.parametrize("model", MODELS, ids=["CT", "CT-c", "soft", "L2D", "CE"])
every_class = pytest.mark.parametrize("model", [MODELS[0], *MODELS[3:]], ids=["CT", "L2D", "CE"])


# The checks pass no Z, and some of their tables have a single column.
@pytest.mark.filterwarnings("ignore:No costly features were given")
@parametrize_with_checks(
    [ConfidenceCascade(cv=2), LearningToDefer(cv=2), CrossEntropyTwoStage(max_rounds=1)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every_model
def test_call_forms_agree_and_beat_never_buying(model):
    table = np.hstack([X, Z])
    apart = clone(model).fit(X, Z, y)
    together = clone(model).set_params(costly_features=[2]).fit(table, y)
    deferred, expected = apart.defer(X), apart.predict_proba(X, Z)
    assert 0 < deferred.mean() < 1
    assert_array_equal(deferred, apart.defer_proba(X) >= 0.5)
    assert_array_equal(deferred[:40], [apart.defer(row[None])[0] for row in X[:40]])
    assert_allclose(together.predict_proba(table), expected, atol=1e-5)
    assert_allclose(apart.predict_proba(X, lambda rows: Z[rows]), expected)
    assert_allclose(apart.predict_proba(X, Z[deferred]), expected)
    assert TASK.risk(apart, 0.05, n_points=1024) < TASK.bayes_risk(c=1)


@every_model
def test_weights_count_as_repeated_rows(model):
    counts = np.random.RandomState(0).randint(0, 3, 90)
    rows = np.repeat(np.arange(90), counts)
    weighted, repeated = clone(model), clone(model)
    for fitted, origin in [(weighted, np.arange(90)), (repeated, rows)]:
        splits = [tuple(map(np.flatnonzero, (origin % 3 != k, origin % 3 == k))) for k in range(3)]
        settings = {"cv": splits, "n_components": 90}
        fitted.set_params(**{k: v for k, v in settings.items() if k in model.get_params()})
    weighted.fit(X[:90], Z[:90], y[:90], sample_weight=counts)
    repeated.fit(X[rows], Z[rows], y[rows])
    assert_allclose(weighted.defer_proba(X), repeated.defer_proba(X), atol=2e-3)
    assert_allclose(weighted.predict_proba(X, Z), repeated.predict_proba(X, Z), atol=2e-3)


@every_model
def test_units_of_cost_change_no_decision(model):
    costs = np.array([[0, 1], [3, 0]])
    small = clone(model).set_params(c=0.1, cost_matrix=costs).fit(X, Z, y)
    large = clone(model).set_params(c=100, cost_matrix=1000 * costs).fit(X, Z, y)
    assert_array_equal(small.defer(X), large.defer(X))
    assert_array_equal(small.predict(X, Z), large.predict(X, Z))
    assert small.predict(X, Z).mean() > clone(model).fit(X, Z, y).predict(X, Z).mean()


@every_class
def test_rows_that_were_not_bought_train_only_the_first_stage(model):
    X, Z, y = TASK.sample(2000, random_state=1)
    whole = clone(model).fit(X, Z, y)
    partly = clone(model).fit(X, np.where(np.arange(2000)[:, None] % 2, np.nan, Z), y)
    assert np.mean(whole.defer(X) == partly.defer(X)) > 0.85
    assert TASK.risk(partly, 0.05, n_points=1024) < TASK.risk(whole, 0.05, n_points=1024) + 0.01
    with pytest.warns(UserWarning, match="missing in every row"):
        assert not clone(model).fit(X, np.nan * Z, y).defer(X).any()


@pytest.mark.parametrize("model", [MODELS[0], MODELS[1], MODELS[3], MODELS[4]], ids=repr)
def test_rows_that_cost_more_are_deferred_less(model):
    def c(X):
        return np.where(X[:, 1] > 0.5, 0.9, 0.02)

    deferred = clone(model).set_params(c=c).fit(X, Z, y).defer(X)
    assert deferred[c(X) > 0.5].mean() < 0.02
    assert deferred[c(X) < 0.5].mean() > 0.2


@every_class
def test_wide_sparse_input(model):
    noise = sparse.random(len(y), 600, density=0.002, random_state=0)
    wide = sparse.hstack([X, noise], format="csr")
    assert clone(model).fit(wide, Z, y).score(wide, Z, y) > 0.85


@every_class
def test_several_options_are_refused(model):
    with pytest.raises(ValueError, match="one costly option"):
        clone(model).fit(X, {"a": Z, "b": Z}, y)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (ConfidenceCascade(rule="best"), ValueError, "rule must be one of"),
        (ConfidenceCascade(first_stage="forest"), TypeError, "first_stage must be"),
        (LearningToDefer(second_stage=ConfidenceCascade), TypeError, "second_stage must be"),
        (LearningToDefer(kernel="round"), ValueError, "kernel must be"),
        (LearningToDefer(alpha=0), ValueError, "alpha must be"),
        (CrossEntropyTwoStage(max_rounds=-1), ValueError, "max_rounds must be"),
        (CrossEntropyTwoStage(charge=-1), ValueError, "charge must be"),
    ],
)
def test_bad_parameters_are_refused(model, error, message):
    with pytest.raises(error, match=message):
        model.fit(X, Z, y)


@pytest.mark.parametrize("cls", [ConfidenceCascade, LearningToDefer])
def test_splits_that_never_test_a_bought_row_are_refused(cls):
    model = cls(cv=[(np.arange(400), np.arange(400, 500))])
    refusal = pytest.raises(ValueError, match="No test row of cv has costly features")
    with pytest.warns(UserWarning, match="No split of cv"), refusal:
        model.fit(X, np.where(np.arange(500)[:, None] < 400, Z, np.nan), y)
