"""Quick models of every kind, and rows for them."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression

from sklearn_twostage import (
    ModelRouter,
    MultiStageClassifier,
    TwoStageClassifier,
    TwoStageRegressor,
)

GROUPS = {"blood": ["iron", "salt"], "scan": ["size"]}
PRICES = {"blood": 0.02, "scan": 0.05}
COSTS = np.array([[0, 100], [5000, 0]])


def ward(n, seed, age=0.0, base=-0.3):
    """Return patients and who is ill. ``age`` moves the population, and nothing else."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.normal(age, size=n), "sex": rng.integers(2, size=n)})
    ill = rng.random(n) < 1 / (1 + np.exp(-base - table.age.to_numpy()))
    table["iron"] = 10 + 1.3 * ill + 0.7 * table.age + rng.normal(size=n)
    table["salt"] = 140 + 3 * rng.normal(size=n)
    table["size"] = 8 + 2.2 * ill + rng.normal(size=n)
    return table, ill.astype(int)


def amounts(n, seed):
    table, _ = ward(n, seed)
    return table, table.age + table.iron + np.random.default_rng(seed + 1).normal(size=n)


def queries(n, seed):
    """Return what two models said of some queries, and their losses."""
    rng = np.random.default_rng(seed)
    sure = rng.uniform(0.2, 1, n)
    log = pd.DataFrame({"words": rng.normal(50, 9, n), "logprob": np.log(sure)})
    losses = {"small": rng.random(n) > sure, "large": rng.random(n) < 0.1}
    return log, 1.0 * pd.DataFrame(losses)


def two_stage(c=0.05, costly=("iron", "salt", "size"), **params):
    stages = dict.fromkeys(
        ["first_stage", "second_stage"], LogisticRegression(solver="newton-cholesky")
    )
    return TwoStageClassifier(c, costly_features=list(costly), random_state=0, **stages, **params)


@cache
def sequence():
    stage = LogisticRegression(solver="newton-cholesky")
    model = MultiStageClassifier(PRICES, costly_features=GROUPS, stage=stage, random_state=0)
    return model.fit(*ward(1500, 100))


@cache
def screening():
    """A rare illness that is dear to miss."""
    return two_stage(10, cost_matrix=COSTS).fit(*ward(3000, 100, base=-3.5))


@cache
def regressor():
    stages = dict.fromkeys(["first_stage", "second_stage"], LinearRegression())
    model = TwoStageRegressor(0.3, costly_features=["iron"], random_state=0, **stages)
    return model.fit(*amounts(600, 100))


@cache
def router():
    prices, outputs = {"small": 0.01, "large": 0.25}, {"small": ["logprob"]}
    return ModelRouter(prices, costly_features=outputs, random_state=0).fit(*queries(800, 100))
