"""A quick two-stage model whose router a test can dictate, and data for it."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax
from sklearn.base import ClassifierMixin

from sklearn_twostage._data.columns import ColumnReader
from sklearn_twostage._estimators.buyer import Probabilities
from sklearn_twostage._estimators.learner import Learner
from sklearn_twostage._estimators.one_purchase import OnePurchase
from sklearn_twostage._policy.graph import Graph
from sklearn_twostage._policy.step import Saving
from sklearn_twostage._stages.view import View
from sklearn_twostage._state import VersionedEstimator
from sklearn_twostage._tasks.cost_matrix import classification
from sklearn_twostage._training.fit import Trained, already

CHEAP, COSTLY = ["age", "pulse"], ["blood", "scan"]
OPTIONS = {"blood": ["blood"], "scan": ["scan"]}


def patients(n, seed=0):
    """Return a table in which the blood test helps the young and the scan the old, and labels."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 4)), columns=CHEAP + COSTLY, index=rng.permutation(n))
    signal = table.pulse + 1.5 * np.where(table.age > 0, table.scan, table.blood)
    return table, np.where(signal + 0.3 * rng.normal(size=n) > 0, "ill", "well")


class RidgeStage:
    def __init__(self, inputs, y, weight, n_classes):
        self.readers = [ColumnReader(lenient=True).fit(block) for block in inputs.blocks]
        A = self.features(inputs)
        gram = A.T @ (weight[:, None] * A) + np.eye(A.shape[1])
        self.coef = 4 * np.linalg.solve(gram, A.T @ (weight[:, None] * np.eye(n_classes)[y]))

    def features(self, inputs):
        blocks = [r.transform(block) for r, block in zip(self.readers, inputs.blocks, strict=True)]
        blocks = [block.toarray() if sparse.issparse(block) else block for block in blocks]
        return np.nan_to_num(np.column_stack([*blocks, np.ones(len(inputs))]))

    def __call__(self, inputs):
        return self.features(inputs) @ self.coef


class Stage:
    estimator = None

    def __init__(self, logits):
        self.logits = logits

    def __call__(self, inputs):
        return View(self.logits(inputs), None)


class Dictated(Probabilities, OnePurchase, Learner, ClassifierMixin, VersionedEstimator):
    """Ridge stages. ``gain`` maps the cheap numbers to gains; by default half the error."""

    empty_means = "not_bought"

    def __init__(
        self,
        c=0.15,
        *,
        gain=None,
        price=None,
        costly_features=None,
        cost_matrix=None,
        on_missing="raise",
    ):
        self.c = c
        self.gain = gain
        self.price = price
        self.costly_features = costly_features
        self.cost_matrix = cost_matrix
        self.on_missing = on_missing

    def _check_params(self):
        pass

    def _task_reader(self, y, Z):
        return classification(self.cost_matrix)

    def _trainer(self, data):
        self.n_rows_ = len(data.y)
        self.parts_ = [
            RidgeStage(inputs.where(rows), data.y[rows], data.weight[rows], len(data.classes))
            for inputs, rows in zip(data.inputs, data.bought.T, strict=True)
        ]
        stages = [Stage(partial(self.logits, k)) for k in range(len(self.parts_))]
        return already(Trained(Graph.star(len(stages) - 1), stages, {0: self._route}))

    def _route(self, view, task, price):
        return Saving.net_only(self.margin(view, task.in_units(price)), 0.1)

    def logits(self, stage, inputs):
        return self.parts_[stage](inputs)

    def margin(self, view, costs):
        if self.gain is None:
            gain = (1 - softmax(view.output, axis=1).max(axis=1)) / 2
        else:
            gain = self.gain(self.parts_[0].features(view.inputs))
        return gain.reshape(len(costs), -1) - costs


def by_age(cheap):
    """Give the gains of two options: blood for the young, the scan for the old."""
    return 0.2 * np.column_stack([-cheap[:, 0], cheap[:, 0]])
