"""Joint estimation of a quantizer and its discriminant."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

from sklearn_twostage import OptimalQuantizer, QuantizedClassifier, SurrogateDivergence

# P(x, y) on three values, for which the hinge and the exponential loss prefer different cuts.
JOINT = np.array([[7, 1], [9, 8], [4, 11]]) / 40


def classifier(n_bins=2, **parameters):
    return QuantizedClassifier(n_bins, random_state=0, **parameters)


def flip(rng, y, share=0.1):
    return y ^ (rng.random(len(y)) < share)


@pytest.mark.parametrize(("loss", "error"), [("hinge", 0.325), ("exponential", 0.35)])
def test_only_the_hinge_loss_reaches_the_least_error(loss, error):
    for seed in range(3):
        counts = np.random.default_rng(seed).multinomial(50_000, JOINT.ravel())
        x, y = np.divmod(np.repeat(np.arange(6), counts), 2)
        predicted = classifier(loss=loss).fit(x[:, None], y).predict([[0], [1], [2]])
        assert JOINT[[0, 1, 2], 1 - predicted].sum() == pytest.approx(error)


def test_beats_binning_each_column_separately():
    rng = np.random.default_rng(0)
    X = rng.random((6000, 2))
    y = flip(rng, (X[:, 0] > 0.5) ^ (X[:, 1] > 0.3))
    joint = classifier().fit(X[:3000], y[:3000])
    assert_allclose(np.concatenate(joint.cuts_), [0.5, 0.3], atol=0.005)
    assert joint.score(X[3000:], y[3000:]) > 0.88
    for loss in ("logistic", "hinge"):
        separate = SurrogateDivergence(OptimalQuantizer(2, loss=loss), loss="zero_one")
        assert 1 + separate.fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) < 0.85


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize("seed", range(4))
def test_finds_the_best_pair_of_cuts(loss, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(4, size=(200, 2))
    y = rng.random(200) < rng.random((4, 4))[X[:, 0], X[:, 1]]
    best = min(
        SurrogateDivergence(lambda X, cuts=cuts: cuts < X, loss=loss).fit(X, y).risk_
        for cuts in map(np.array, product(range(3), repeat=2))
    )
    assert classifier(loss=loss, n_restarts=10).fit(X, y).risk_ == pytest.approx(best)


def test_chooses_features_that_matter_only_together():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 6))
    model = classifier(max_cells=4).fit(X, flip(rng, (X[:, 1] > 0.5) ^ (X[:, 4] > 0.5)))
    assert_array_equal(model.support_, [1, 4])
    assert_array_equal(model.n_bins_, [1, 2, 1, 1, 2, 1])
    assert_array_equal(model.discriminant_, [[-1, 1], [1, -1]])


@pytest.mark.parametrize("n_categories", [5, 30])
def test_groups_categories_that_matter_only_together(n_categories):
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(n_categories, size=2000), rng.random(2000)]
    y = (X[:, 0] % 2 == 0) ^ (X[:, 1] > 0.5)
    model = classifier(categorical_features=[0]).fit(X, y)
    assert model.score(X, y) > 0.995
    assert model.cuts_[0] is None


@pytest.mark.parametrize(("label", "n_bins"), [(0, 2), (1, 2), (2, 3)])
def test_missing_values_join_the_level_that_suits_them(label, n_bins):
    X, y = np.r_[0:6, np.nan, np.nan][:, None], [0, 0, 0, 1, 1, 1, label, label]
    model = classifier(3).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert model.n_bins_ == [n_bins]


def test_missing_values_first_seen_later_go_to_the_heaviest_level():
    model = classifier().fit([[0], [1], [2]], [0, 1, 1], sample_weight=[1, 2, 2])
    assert model.predict([[np.nan]]) == [1]
    assert model.fit([[0], [1], [2]], [0, 1, 1], [9, 2, 2]).predict([[np.nan]]) == [0]


def test_table_describes_the_levels():
    X, y = load_iris(return_X_y=True)
    model = classifier(3, loss="logistic", max_cells=10, n_restarts=1).fit(X, y)
    assert model.n_bins_.prod() <= 10
    assert model.masses_.shape == model.discriminant_.shape == (*model.n_bins_[model.support_], 3)
    counts = np.zeros_like(model.masses_)
    np.add.at(counts, (*model.transform(X)[:, model.support_].astype(int).T, y), 1)
    assert_allclose(model.masses_, counts / 150)
    measured = SurrogateDivergence(model.transform, loss="logistic").fit(X, y)
    assert model.risk_ == pytest.approx(measured.risk_)
    assert model.score(X, y) > 0.97
    assert model.predict_proba(X).min() > 0


def test_empty_cell_is_answered_by_its_levels():
    X, y = [[0, 0], [0, 0], [0, 1], [1, 0]], [0, 1, 1, 1]
    model = classifier(loss="logistic").fit(X, y, sample_weight=[50, 1, 5, 5])
    assert not model.masses_[1, 1].any()
    assert model.predict([[1, 1]]) == [1]


@pytest.mark.parametrize("X", [[[1]] * 8, [[0]] * 4 + [[1]] * 4], ids=["constant", "useless"])
def test_without_information_the_prior_answers(X):
    model = classifier().fit(X, [0, 1, 1, 1] * 2)
    assert model.support_.size == 0
    assert_allclose(model.predict_proba(X[:1]), [[0.25, 0.75]])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_bins": 1}, "n_bins must be an integer >= 2 and <= 32"),
        ({"max_cells": 10**6}, "max_cells must be.*65536"),
        ({"n_restarts": -1}, "n_restarts must be"),
        ({"loss": "symmetric_kl"}, "no lower bound"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        classifier(**parameters).fit([[0], [1]], [0, 1])
