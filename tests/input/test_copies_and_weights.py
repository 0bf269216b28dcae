"""Copies of a row are one draw, and a weight says how much a row matters."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score

from sklearn_twostage import BudgetedDeferral, TwoStageClassifier
from sklearn_twostage._data.duplicates import as_evidence, find_duplicates
from sklearn_twostage._training.node_table import z_score

RNG = np.random.default_rng(0)
Y = np.arange(120) % 2
TABLE = RNG.normal(size=(120, 4)) + np.outer(Y, [1, 0, 0, 3])
COUNTS = RNG.integers(1, 5, size=120)
ROWS = np.repeat(np.arange(120), COUNTS)


def make(**params):
    quick = {"costly_features": [3], "kernel": "linear", "cv": 2, "max_rounds": 0}
    return TwoStageClassifier(**quick | params, random_state=0)


class Forgetful(LogisticRegression):
    """Notes whether a model of only some of the rows is asked about a row that it trained on."""

    leaks, sizes = [], []

    def fit(self, X, y, sample_weight=None):
        self.seen_ = set(X[:, 0])
        self.sizes.append(len(self.seen_))
        return super().fit(X, y, sample_weight)

    def predict_proba(self, X):
        if len(self.seen_) < 120:
            self.leaks.append(bool(self.seen_ & set(X[:, 0])))
        return super().predict_proba(X)


@pytest.mark.parametrize("cv", [3, KFold(3, shuffle=True, random_state=0)], ids=["int", "splitter"])
def test_no_stage_is_tested_on_a_copy_of_a_training_row(cv):
    Forgetful.leaks.clear()
    make(second_stage=Forgetful(), cv=cv).fit(TABLE[ROWS], Y[ROWS])
    assert len(Forgetful.leaks) >= 3
    assert not any(Forgetful.leaks)


def test_a_budget_calibrates_on_other_draws_than_it_trains_on():
    Forgetful.sizes.clear()
    budget = BudgetedDeferral(make(first_stage=Forgetful()), 0.2, confidence=0.6, random_state=0)
    rows = np.repeat(np.arange(120), 4)
    budget.fit(TABLE[rows], Y[rows])
    assert 60 < max(Forgetful.sizes) < 110  # a split by rows would leave hardly any draw out


def test_a_weight_is_as_many_copies_in_any_unit():
    copied = make().fit(TABLE[ROWS], Y[ROWS])
    weighted = make().fit(TABLE, Y, sample_weight=COUNTS / 700)
    np.testing.assert_allclose(
        copied.predict_proba(TABLE), weighted.predict_proba(TABLE), atol=1e-6
    )


def test_the_default_stages_learn_no_more_from_copies():
    once, thrice = (
        TwoStageClassifier(costly_features=[3], random_state=0).fit(TABLE[rows], Y[rows])
        for rows in (np.arange(120), np.tile(np.arange(120), 3))
    )
    np.testing.assert_allclose(thrice.stage_proba(TABLE), once.stage_proba(TABLE), atol=1e-6)


def test_weights_act_continuously():
    tiny = [np.r_[w, np.ones(119)] for w in (0.001, 0.0011)]
    first, second = (make().fit(TABLE, Y, sample_weight=w).alpha_ for w in tiny)
    np.testing.assert_allclose(first, second, rtol=1e-4)
    assert as_evidence(np.array([1.0, 1, 2, 4]), np.array([0, 0, 2, 3])).sum() == pytest.approx(
        64 / 24
    )


def test_noise_has_unit_z_scores_under_class_weights_and_copies():
    weight, rng = np.where(np.arange(120) % 4, 1.0, 20.0), np.random.default_rng(1)
    noise = rng.normal(size=(500, 120))
    weighted = [z_score(values, weight) for values in noise]
    copied = [z_score(values[ROWS], np.ones(len(ROWS)), ROWS) for values in noise]
    assert np.std([weighted, copied], axis=1) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "form",
    [
        lambda table: pd.DataFrame(table).astype(str),
        sparse.csr_matrix,
        lambda table: sparse.csr_matrix(np.pad(table, ((0, 0), (0, 600)))),
    ],
    ids=["text", "sparse", "wide"],
)
def test_copies_are_found_in_any_container(form):
    np.testing.assert_array_equal(
        find_duplicates([form(TABLE[ROWS])], Y[ROWS]), ROWS.searchsorted(ROWS)
    )


def test_honest_repeats_are_separate_draws():
    rng = np.random.default_rng(0)
    bits, cell = rng.integers(2, size=(400, 4)), rng.integers(30, size=400)
    mostly_zero = np.vstack([TABLE, np.zeros((60, 4))])
    for table, y in [
        (bits, bits.sum(axis=1) % 2),
        (TABLE[cell], rng.integers(2, size=400)),  # few cells, though of continuous values
        (mostly_zero, np.r_[Y, np.zeros(60)]),
    ]:
        np.testing.assert_array_equal(find_duplicates([table], y), np.arange(len(y)))
    apart = np.arange(len(ROWS))
    np.testing.assert_array_equal(find_duplicates([TABLE[ROWS]], Y[ROWS], groups=apart), apart)


def test_groups_of_a_search_arrive_or_are_missed_aloud_once_a_fit():
    groups, search = np.arange(120) // 4, GridSearchCV(make(), {}, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=True):
        search.fit(TABLE, Y, groups=groups)
    direct = make().fit(TABLE, Y, groups=groups)
    np.testing.assert_array_equal(search.predict_proba(TABLE), direct.predict_proba(TABLE))
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        search.fit(TABLE, Y, groups=groups)
        cross_val_score(make(), TABLE, Y, groups=groups, cv=GroupKFold(2))
    assert ["enable_metadata_routing" in str(w.message) for w in seen] == [True] * 5
    assert {w.filename for w in seen} == {__file__}


def test_an_identifier_does_not_hide_copies():
    table = pd.DataFrame(TABLE[ROWS]).assign(id=[f"record {k}" for k in range(len(ROWS))])
    np.testing.assert_array_equal(find_duplicates([table], Y[ROWS]), np.searchsorted(ROWS, ROWS))


def test_a_copy_without_its_results_stays_in_the_same_fold():
    orders = TABLE * [1, 1, 1, np.nan]
    Forgetful.leaks.clear()
    make(first_stage=Forgetful()).fit(np.vstack([orders, TABLE]), np.tile(Y, 2))
    assert Forgetful.leaks
    assert not any(Forgetful.leaks)
