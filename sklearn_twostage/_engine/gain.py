"""The gain router: predict how much loss a purchase removes, and buy if that beats its price."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import nnls
from sklearn.ensemble import ExtraTreesRegressor

from .._data.folds import Folds
from .._learners.view import Neighbourhoods, View
from .._tasks.base import Doubt, Task
from .._typing import Bools, Floats, Matrix

#: The ridge's penalty on the local terms is chosen among these; the first switches them off.
_PENALTIES = (1e5, 300, 60, 12, 2.5, 0.5, 0.1)
#: The basis of the doubt has few terms and carries most of the signal, so it is hardly penalised.
_BASIS_PENALTY = 0.3
#: Trees over all folds, and the fewest rows in a leaf. Gains are too noisy for finer forests.
_N_TREES, _LEAF_ROWS = 36, 12
#: Columns tried at a split, which bounds the time on wide tables.
_MAX_SPLIT_COLUMNS = 24
#: The gain that moves the log-odds of deferring by 1, in the task's unit.
_SOFTNESS = 0.02


def gain_advantage(gain: Floats, prices: Floats) -> Floats:
    """Return the log-odds of buying. A tie buys nothing."""
    return (gain - prices - 1e-13) / _SOFTNESS


@dataclass(frozen=True)
class Design:
    """The regressors of the gain."""

    basis: Floats
    local: Floats
    doubt: Floats  # the stage's expected loss, relative to its mean
    columns: Matrix
    belief: Floats

    @classmethod
    def of(
        cls, columns: Matrix, doubt: Doubt, neighbourhoods: Neighbourhoods, typical_error: float
    ) -> "Design":
        # Where the stage is rarely wrong there is little to gain, whatever the columns say.
        relative = doubt.loss / typical_error
        local = np.concatenate([neighbourhoods(columns), doubt.belief / 2], axis=1)
        local *= np.sqrt(relative)[:, None]
        return cls(doubt.basis, local, relative, columns, doubt.belief)

    def take(self, rows: Bools) -> "Design":
        return Design(*(part[rows] for part in vars(self).values()))

    def for_trees(self, smooth: Floats) -> Floats:
        return np.column_stack([self.columns, self.belief, self.basis[:, -3:], smooth])


@dataclass(frozen=True)
class GainModel:
    """One edge's gain: in proportion to the doubt, plus a ridge and forests, both shrunk."""

    slope: float
    coef: Floats
    forests: list[ExtraTreesRegressor]
    shrinkage: Floats

    def __call__(self, design: Design) -> Floats:
        split = design.basis.shape[1]
        smooth = design.basis @ self.coef[:split] + design.local @ self.coef[split:]
        gain = self.slope * design.doubt + self.shrinkage[0] * smooth
        if self.forests:
            table = design.for_trees(smooth)
            gain += self.shrinkage[1] * np.mean([f.predict(table) for f in self.forests], axis=0)
        return gain


def _ridge(design: Design, target: Floats, weight: Floats, folds: Folds) -> tuple[Floats, Floats]:
    """Return coefficients and out-of-fold predictions, at the best penalty on the local terms."""
    root = np.sqrt(weight)
    matrix = np.hstack([design.basis, design.local]) * root[:, None]
    gram, moment = matrix.T @ matrix, matrix.T @ (root * target)
    is_local = np.arange(len(gram)) >= design.basis.shape[1]

    def solve(gram: Floats, moment: Floats, penalty: float) -> Floats:
        return np.linalg.solve(gram + np.diag(np.where(is_local, penalty, _BASIS_PENALTY)), moment)

    held_out = np.zeros((len(target), len(_PENALTIES)))
    for train, test in folds:
        left_out = np.delete(np.arange(len(target)), train)
        part = matrix[left_out]
        problem = gram - part.T @ part, moment - part.T @ (root * target)[left_out]
        coefs = np.transpose([solve(*problem, penalty) for penalty in _PENALTIES])
        held_out[test] = matrix[test] @ coefs / root[test, None]
    best = int((weight @ (held_out - target[:, None]) ** 2).argmin())
    return solve(gram, moment, _PENALTIES[best]), held_out[:, best]


def _forests(
    table: Floats, target: Floats, weight: Floats, folds: Folds, seed: int
) -> tuple[list[ExtraTreesRegressor], Floats]:
    """Return a forest for each fold, and their out-of-fold predictions."""
    forests: list[ExtraTreesRegressor] = []
    held_out = np.zeros(len(target))
    for train, test in folds:
        if len(train) and len(test):
            forest = ExtraTreesRegressor(
                max(_N_TREES // len(folds), 4),
                min_samples_leaf=max(_LEAF_ROWS, len(train) // 1000),
                max_features=min(table.shape[1] // 2, _MAX_SPLIT_COLUMNS),
                random_state=seed + len(forests),
            )
            forests.append(forest.fit(table[train], target[train], weight[train]))
            held_out[test] = forest.predict(table[test])
    return forests, held_out


def fit_gain(
    design: Design, target: Floats, weight: Floats, folds: Folds, *, forest_seed: int | None
) -> tuple[GainModel, Floats]:
    """Return the model of ``target`` and its out-of-fold gains. Forests need a seed."""
    if not all(len(train) for train, _ in folds):  # only one split's test rows have a gain
        part = np.arange(len(target)) % 3
        folds = [(np.flatnonzero(part != k), np.flatnonzero(part == k)) for k in range(3)]
    slope = float(weight @ target) / max(float(weight @ design.doubt), 1e-12)
    residual = target - slope * design.doubt
    coef, smooth = _ridge(design, residual, weight, folds)
    forests: list[ExtraTreesRegressor] = []
    rough: Floats = np.zeros(len(target))
    if forest_seed is not None and not sparse.issparse(design.columns):
        forests, rough = _forests(design.for_trees(smooth), residual, weight, folds, forest_seed)
    parts, root = np.column_stack([smooth, rough]), np.sqrt(weight)
    shrinkage = nnls(parts * root[:, None], root * residual)[0]
    shrinkage /= max(shrinkage.sum(), 1.0)
    held_out = slope * design.doubt + parts @ shrinkage
    return GainModel(slope, coef, forests if shrinkage[1] else [], shrinkage), held_out


@dataclass(frozen=True)
class GainRouter:
    """Takes an edge when its predicted gain exceeds its price."""

    neighbourhoods: Neighbourhoods
    typical_error: float
    models: list[GainModel | None]  # None for an edge that was not shown to help
    #: If set, the other edges' models predict only their difference from this edge.
    reference: int | None = None

    def gain(self, view: View, task: Task) -> Floats:
        doubt = task.doubt(view.routed_on)
        design = Design.of(view.columns, doubt, self.neighbourhoods, self.typical_error)
        gain = np.zeros((len(view.output), len(self.models)))
        for edge, model in enumerate(self.models):
            if model is not None:
                gain[:, edge] = model(design)
        if self.reference is not None:
            relative = [m is not None and k != self.reference for k, m in enumerate(self.models)]
            gain += np.outer(gain[:, self.reference], relative)
        return np.clip(gain, -task.ceiling, task.ceiling)

    def advantage(self, view: View, task: Task, prices: Floats) -> Floats:
        return gain_advantage(self.gain(view, task), prices)
