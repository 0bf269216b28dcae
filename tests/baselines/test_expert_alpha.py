"""Mozannar and Sontag's alpha, against the minimiser of their loss in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.tree import DecisionTreeClassifier

from sklearn_twostage.baselines import LearningToDefer
from sklearn_twostage.oracles import FiniteTask

TASK = FiniteTask(np.random.RandomState(0).dirichlet([0.6] * 45).reshape(5, 3, 3))


@pytest.mark.parametrize("setting", [0.3, "accuracy", 2])
def test_the_rule_is_that_of_the_weighted_loss(setting):
    X, Z, y, weight = TASK.support()
    expert = DecisionTreeClassifier().fit(np.hstack([X, Z]), y, sample_weight=weight)
    right = expert.predict(np.hstack([X, Z])) == y
    alpha = np.average(right, weights=weight) if setting == "accuracy" else setting
    cells, cell = np.unique(X[:, 0], return_inverse=True)
    mass = np.zeros((len(cells), 3))
    np.add.at(mass, (cell, y), weight * np.where(right, alpha, 1))
    margin = (np.bincount(cell, weight * right) - mass.max(axis=1)) / np.bincount(cell, weight)

    model = LearningToDefer(
        kernel="rbf",
        gamma=10,
        alpha=1e-8,
        expert_alpha=setting,
        second_stage=FrozenEstimator(expert),
    )
    for c in np.maximum(np.median(margin) + np.array([-0.002, 0.002]), 0):
        model.set_params(c=c).fit(X, Z, y, sample_weight=weight)
        assert_array_equal(model.defer(cells[:, None]), margin > c)
    assert model.expert_alpha_ == pytest.approx(alpha)
    assert_allclose(model.stage_proba(cells[:, None]), mass / mass.sum(axis=1)[:, None], atol=1e-3)


@pytest.mark.parametrize("setting", [0, -1, "auto"])
def test_other_values_are_refused(setting):
    with pytest.raises((ValueError, TypeError), match="expert_alpha"):
        LearningToDefer(expert_alpha=setting).fit(*TASK.support()[:3])
