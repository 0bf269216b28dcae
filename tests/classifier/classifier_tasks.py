"""Small tasks whose best policy is known, and shorthands for the classifier's tests."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from sklearn_twostage import TwoStageClassifier

COST = 0.1
PAPER = {"router": "surrogate", "alpha": 1e-3}


def sample(n_rows, seed=0):
    """Return X, Z and y, where y is the sign of ``2 * X[:, 0] + Z[:, 0]``."""
    table = np.random.default_rng(seed).normal(size=(n_rows, 3))
    return table[:, :2], table[:, 2:], (2 * table[:, 0] + table[:, 2] > 0).astype(int)


def one_table(n_rows, seed=0):
    """Return the same task with Z as column 2 of a single table."""
    X, Z, y = sample(n_rows, seed)
    return np.hstack([X, Z]), y


def three_classes(n_rows, seed=0):
    """Return a task whose classes are three sectors of a plane; Z shifts one coordinate."""
    X, Z, _ = sample(n_rows, seed)
    angle = np.arctan2(X[:, 1], X[:, 0] + Z[:, 0])
    return X, Z, np.digitize(angle, [-np.pi / 3, np.pi / 3])


def true_gain(X):
    """Z removes every error of :func:`sample`, so the gain is the best first stage's error."""
    return norm.sf(2 * np.abs(X[:, 0]))


def model(c=COST, **params):
    """Return a seeded classifier, linear unless told otherwise since that fits fastest."""
    return TwoStageClassifier(c, **{"kernel": "linear", "random_state": 0, **params})


def quick(c=COST, **params):
    """Return one that is also spared the search for its penalty, most of the time of a fit."""
    return model(c, **{"alpha": 1e-3, **params})


def excess_risk(fitted, c=COST, as_input=lambda X, Z: (X, Z)):
    """Return the risk on fresh rows of :func:`sample`, minus that of the best policy.

    At the default cost, never buying has an excess of 0.09 and always buying one of 0.04.
    """
    X, Z, y = sample(2000, seed=99)
    best = np.where(true_gain(X) > c, c, (X[:, 0] > 0) != y).mean()
    X, Z = as_input(X, Z)
    return np.mean(fitted.predict(X, Z) != y) + c * fitted.defer(X).mean() - best


def assert_same_model(one, other, X, Z=None, atol=1e-9):
    assert_allclose(one.defer_proba(X), other.defer_proba(X), atol=atol)
    assert_allclose(one.predict_proba(X, Z), other.predict_proba(X, Z), atol=atol)
    assert_array_equal(one.predict(X, Z), other.predict(X, Z))
