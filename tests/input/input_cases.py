"""A small clean table, and every public estimator that takes tables."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from sklearn_twostage import (
    BudgetedDeferral,
    OptimalQuantizer,
    QuantizedClassifier,
    SurrogateDivergence,
    TwoStageClassifier,
    TwoStageClassifierCV,
    neural,
)
from sklearn_twostage.baselines import ConfidenceCascade, CrossEntropyTwoStage, LearningToDefer

pd = pytest.importorskip("pandas")

N = 120
CHEAP, COSTLY = ["size", "flag", "town"], ["level", "grade"]


def make_table(seed=0):
    """Return a frame and labels. The size settles some rows, and the rest need the level."""
    rng = np.random.default_rng(seed)
    size, level = rng.integers(40, size=(2, N)).astype(float)
    flag = rng.integers(2, size=N).astype(float)
    town = rng.choice(np.array(["Ely", "Hull", "York", None]), N)
    grade = rng.choice(np.array(["high", "low"], dtype=object), N)
    by_size = size - 20 + 2 * flag + 2 * (town == "York")
    y = np.where(np.abs(by_size) > 10, by_size > 0, level + 3 * (grade == "high") > 21)
    size[::17], flag[::19], level[::23] = np.nan, np.nan, np.nan
    table = pd.DataFrame({"size": size, "flag": flag, "town": town, "level": level, "grade": grade})
    return table, y.astype(int)


TABLE, Y = make_table()
X, Z = TABLE[CHEAP], TABLE[COSTLY]


def linear(c=0.1, **settings):
    """Return the quickest two-stage classifier."""
    quick = {"kernel": "linear", "alpha": 0.01, "router": "surrogate", "max_rounds": 1}
    return TwoStageClassifier(c, **{**quick, "random_state": 0, **settings})


@cache
def fitted_linear(one_table=False):
    """Return a model that defers some rows of the table and keeps others. Don't change it."""
    model = linear(costly_features=COSTLY).fit(TABLE, Y) if one_table else linear().fit(X, Z, Y)
    assert 0.1 < model.defer(X).mean() < 0.9
    return model


def _neural(c):
    pytest.importorskip("torch")
    return neural.TwoStageMLPClassifier(
        c, hidden_layer_sizes=8, max_iter=10, learning_rate_init=0.1, random_state=0
    )


_SEARCH = {"kernel": "linear", "alpha": 0.01, "router": "surrogate", "max_rounds": 0, "cv": 2}
TWO_STAGE = {
    "default": lambda c: TwoStageClassifier(c, cv=2, random_state=0),
    "linear": lambda c: TwoStageClassifier(c, kernel="linear", cv=2, random_state=0),
    "search": lambda c: TwoStageClassifierCV([c], price=0.1, random_state=0, **_SEARCH),
    "budget": lambda c: BudgetedDeferral(linear(c, max_rounds=0), 0.3, cv=2, random_state=0),
    "cascade": lambda c: ConfidenceCascade(c, cv=2, random_state=0),
    "learning to defer": lambda c: LearningToDefer(c, cv=2, random_state=0),
    "cross-entropy": lambda c: CrossEntropyTwoStage(c, max_rounds=1, random_state=0),
    "neural": _neural,
}
QUANTIZERS = {
    "optimal quantizer": OptimalQuantizer(3),
    "quantized classifier": QuantizedClassifier(2, loss="logistic", n_restarts=0),
    "divergence": SurrogateDivergence(),
}


class Subject:
    """An estimator behind one interface: a quantizer gets X and Z as one table."""

    def __init__(self, name, c=0.1):
        self.name, self.two_stage = name, name in TWO_STAGE
        self.model = TWO_STAGE[name](c) if self.two_stage else clone(QUANTIZERS[name])

    def parts(self, table, form=lambda part: part):
        """Return the arguments that hold a frame, each passed through ``form``."""
        if not self.two_stage:
            return [form(table)]
        costly = [name for name in table if name.startswith(tuple(COSTLY))]
        return [form(table.drop(columns=costly)), form(table[costly])]

    def fit(self, parts, y=Y):
        self.model.fit(parts[0], y, **({"Z": parts[1]} if self.two_stage else {}))
        return self

    def answers(self, parts):
        """Return all that the estimator says of each row, the router's word first."""
        if not self.two_stage:
            return self.model.transform(*parts)
        return np.column_stack([self.model.defer_proba(parts[0]), self.model.predict_proba(*parts)])

    def run(self, table, form=lambda part: part, y=Y):
        parts = self.parts(table, form)
        return self.fit(parts, y).answers(parts)


def assert_same(answers, expected):
    assert_allclose(answers, expected, rtol=0, atol=1e-6)
