"""An oracle task, logs of it, and quick models."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from sklearn_twostage import MultiStageClassifier, TwoStageClassifier
from sklearn_twostage.oracles import GaussianTask

TASK, PRICE = GaussianTask([[0, 0], [1, 2]], n_cheap=1, prior=0.25), 0.05
#: Both stages are logistic, so these are as good as any.
STAGES = {"first_stage": LogisticRegression(), "second_stage": LogisticRegression()}
QUICK = {"cv": 2, "random_state": 0}
PRICES = {"a": 0.02, "b": 0.04}


def on_outcome(X, y):
    return np.where(y == 1, 0.8, 0.15)


def log(n_rows, rule=on_outcome, seed=0):
    """Return a table whose last column was bought by a rule, y, and the rule's chances."""
    X, Z, y = TASK.sample(n_rows, seed)
    chance = np.broadcast_to(rule(X[:, 0], y), n_rows).astype(float)
    Z[np.random.default_rng(seed).random(n_rows) >= chance] = np.nan
    return np.hstack([X, Z]), y, chance


def quick(**params):
    return TwoStageClassifier(PRICE, costly_features=[1], **(STAGES | QUICK | params))


def two_tests(n_rows, seed=0):
    """Return a table with a cheap column and the groups "a" and "b", and y."""
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(n_rows) < 0.3)
    return np.outer(y, [1, 1.5, 2]) + rng.normal(size=(n_rows, 3)), y


def sequence(c=PRICES, **params):
    groups = {"a": [1], "b": [2]}
    return MultiStageClassifier(
        c, costly_features=groups, stage=LogisticRegression(), **(QUICK | params)
    )


def laboratory(table):
    return lambda group, rows: table[rows, 2 if group == "b" else 1]
