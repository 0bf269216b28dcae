"""Folds, groups, and classes too small to be in every fold."""

import numpy as np
import pytest
from classifier_tasks import assert_same_model, excess_risk, model, quick, sample
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.neighbors import KNeighborsClassifier

from sklearn_twostage import MultiStageClassifier, TwoStageClassifier
from sklearn_twostage._data.folds import _split_where_groups_begin

X_NEW, Z_NEW, Y_NEW = sample(500, seed=99)
LOGISTIC = {"first_stage": LogisticRegression(), "second_stage": LogisticRegression()}


@pytest.mark.parametrize(
    ("cv", "stages"),
    [
        (TimeSeriesSplit(3), {}),
        (ShuffleSplit(1, test_size=0.5, random_state=0), LOGISTIC),
        (RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0), {}),
        (RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0), LOGISTIC),
    ],
    ids=["time series", "one split", "repeated", "repeated, classifiers"],
)
def test_test_sets_need_not_partition_the_rows(cv, stages):
    assert excess_risk(model(cv=cv, **stages).fit(*sample(800))) < 0.025


def test_the_defaults_learn_from_a_series_whose_first_fold_is_tiny():
    cv = [(np.arange(20), np.arange(20, 200)), (np.arange(200), np.arange(200, 400))]
    assert excess_risk(model(kernel="auto", cv=cv).fit(*sample(400))) < 0.04


def test_a_splitter_and_its_index_pairs_give_the_same_model():
    X, Z, y = sample(200)
    splitter = KFold(2, shuffle=True, random_state=1)
    expected = quick(cv=splitter).fit(X, Z, y)
    as_lists = [(train.tolist(), test.tolist()) for train, test in splitter.split(X)]
    for cv in (as_lists, splitter.split(X)):
        assert_same_model(quick(cv=cv).fit(X, Z, y), expected, X_NEW, Z_NEW)


def training_sets(cv, n_rows=60, **fit_params):
    """Return the sets of the caller's rows on which the first stage's classifier was fitted."""
    seen = []

    class Spy(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            seen.append(frozenset(X[:, 1].astype(int)))
            return super().fit(X[:, :1], y, sample_weight)

        def predict_proba(self, X):
            return super().predict_proba(X[:, :1])

    X, Z, y = sample(n_rows)
    X[:, 1] = np.arange(n_rows)
    model(cv=cv, first_stage=Spy(), alpha=0.01).fit(X, Z, y, **fit_params)
    return set(seen)


@pytest.mark.parametrize("as_cv", [lambda splitter: list(splitter.split()), lambda same: same])
def test_fixed_positions_refer_to_the_callers_rows(as_cv):
    rows = np.arange(60)
    fold, kept = rows % 3, rows % 7 > 0
    expected = {frozenset(rows[kept & (fold != k)]) for k in (0, 1, 2, None)}
    assert training_sets(as_cv(PredefinedSplit(fold)), sample_weight=1.0 * kept) == expected


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_a_group_is_never_split(cv):
    groups = np.arange(60) % 10
    sets = training_sets(cv, groups=groups.astype(str))
    assert len(sets) == 4
    for rows in sets:
        assert set(np.bincount(groups[list(rows)])) <= {0, 6}


def test_groups_stop_a_stage_from_recognising_repeated_subjects():
    X, _, y = sample(100)
    subject = np.arange(100).repeat(4)
    fingerprint = np.random.default_rng(1).normal(size=(100, 5))
    visits = fingerprint[subject] + np.random.default_rng(2).normal(0, 1e-3, (400, 5))
    data = X[subject], visits, y[subject]
    estimator = quick(0.03, second_stage=KNeighborsClassifier(1))
    assert estimator.fit(*data).defer(X_NEW).mean() > 0.3
    assert estimator.fit(*data, groups=subject).defer(X_NEW).mean() < 0.05


@pytest.mark.parametrize(
    "params",
    [{"router": "surrogate"}, {"kernel": "auto"}, LOGISTIC],
    ids=["surrogate", "defaults", "classifier"],
)
def test_classes_of_one_and_two_rows_fit(params):
    X, Z, y = sample(200)
    y[:3] = [2, 3, 3]
    fitted = model(**params).fit(X, Z, y)
    proba = fitted.predict_proba(X_NEW, Z_NEW)
    assert_array_equal(fitted.classes_, [0, 1, 2, 3])
    assert_allclose(proba.sum(axis=1), 1)
    assert proba[:, 2:].mean() < 0.05
    assert np.mean(proba.argmax(axis=1) == Y_NEW) > 0.85


@pytest.mark.parametrize("params", [{}, {"kernel": "auto", "cv": KFold(2)}, LOGISTIC], ids=str)
def test_a_fold_that_trains_on_one_class_fits(params):
    X, Z, _ = sample(90)
    y = np.zeros(90, dtype=int)
    y[0] = 1
    fitted = model(**params).fit(X, Z, y)
    assert np.mean(fitted.predict(X_NEW, Z_NEW) == 0) > 0.95


@pytest.mark.parametrize("params", [{}, LOGISTIC], ids=["hinge", "classifier"])
def test_a_class_that_is_absent_from_a_training_fold_is_still_learned(params):
    X, Z, y = sample(300)
    X[:30, 1], y[:30] = X[:30, 1] + 8, 2
    fitted = model(cv=KFold(3), **params).fit(X, Z, y)
    assert np.mean(fitted.predict(X_NEW, Z_NEW) == Y_NEW) > 0.85
    assert np.mean(fitted.predict(X[:30], Z[:30]) == 2) > 0.8


@pytest.mark.parametrize("kind", [TwoStageClassifier, MultiStageClassifier])
@pytest.mark.parametrize("n_recent", [120, 160])
def test_a_test_that_only_recent_rows_have_is_judged_among_them(kind, n_recent):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    table = rng.normal(size=(600, 2)) + np.outer(y, [0.3, 4])
    log = table.copy()
    log[:-n_recent, 1] = np.nan
    fitted = kind(0.05, costly_features=[1], cv=TimeSeriesSplit(3), random_state=0).fit(log, y)
    assert fitted.score(table, y) > 0.9


def test_shorter_folds_still_run_forward_in_time_and_keep_the_gap():
    bought = np.column_stack([np.ones(400, dtype=bool), np.arange(400) >= 320])
    folds = _split_where_groups_begin(list(TimeSeriesSplit(3, gap=5).split(bought)), bought)
    assert [(train.max(), test.min()) for train, test in folds[3:]] == [
        (start - 6, start) for start in (340, 360, 380)
    ]


def test_a_group_that_no_split_can_judge_is_named():
    X, Z, y = sample(200)
    Z[40:] = np.nan
    with pytest.warns(UserWarning, match=r"No split of cv has \['Z'\]"):
        model(**LOGISTIC, cv=TimeSeriesSplit(3)).fit(X, Z, y)
