"""The gain router: predict how much loss a purchase removes, and buy if that beats its price."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from .._data.folds import Folds
from .._learners.forest import Forest, extra_trees, mean_of
from .._learners.view import Neighbourhoods, View
from .._tasks.base import Doubt, Task
from .._typing import Bools, Floats, Matrix

#: The ridge's penalty on the local terms is chosen among these; the first switches them off.
_PENALTIES = (1e5, 300, 60, 12, 2.5, 0.5, 0.1)
#: The basis of the doubt has few terms and carries most of the signal, so it is hardly penalised.
_BASIS_PENALTY = 0.3
#: Trees over all folds, and the fewest rows in a leaf. Gains are too noisy for finer forests.
_N_TREES, _LEAF_ROWS = 24, 12
#: A fold's trees learn from at most this many rows, and so grow no more leaves than this.
_MAX_TREE_ROWS, _MAX_LEAVES = 15_000, 400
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
    """One edge's gain: in proportion to the doubt, plus a ridge and a forest, both shrunk."""

    slope: float
    coef: Floats
    forest: Callable[[Floats], Floats] | None
    shrinkage: Floats

    def __call__(self, design: Design) -> Floats:
        split = design.basis.shape[1]
        smooth = design.basis @ self.coef[:split] + design.local @ self.coef[split:]
        gain = self.slope * design.doubt + self.shrinkage[0] * smooth
        if self.forest is not None:
            gain += self.shrinkage[1] * self.forest(design.for_trees(smooth))[:, 0]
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


def _forest(
    table: Floats, target: Floats, weight: Floats, folds: Folds, seed: int
) -> tuple[Forest | None, Floats]:
    """Return the mean of a forest for each fold, and their out-of-fold predictions."""
    forests: list[Forest] = []
    held_out = np.zeros(len(target))
    for train, test in folds:
        if len(train) and len(test):
            train = train[:: 1 + len(train) // _MAX_TREE_ROWS]
            forest = extra_trees(
                table[train],
                target[train],
                weight[train],
                max(_N_TREES // len(folds), 4),
                seed + len(forests),
                min_samples_leaf=max(_LEAF_ROWS, len(train) // _MAX_LEAVES),
                max_features=min(table.shape[1] // 2, _MAX_SPLIT_COLUMNS),
            )
            forests.append(forest)
            held_out[test] = forest(table[test])[:, 0]
    return mean_of(forests) if forests else None, held_out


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
    forest = None
    rough: Floats = np.zeros(len(target))
    if forest_seed is not None and not sparse.issparse(design.columns):
        forest, rough = _forest(design.for_trees(smooth), residual, weight, folds, forest_seed)
    parts, root = np.column_stack([smooth, rough]), np.sqrt(weight)
    shrinkage = nnls(parts * root[:, None], root * residual)[0]
    shrinkage /= max(shrinkage.sum(), 1.0)
    held_out = slope * design.doubt + parts @ shrinkage
    return GainModel(slope, coef, forest if shrinkage[1] else None, shrinkage), held_out


@dataclass(frozen=True)
class GainRouter:
    """Takes an edge when its predicted gain exceeds its price."""

    neighbourhoods: Neighbourhoods
    typical_error: float
    models: list[GainModel | None]  # None for an edge that was not shown to help
    #: If set, one edge's model. The other models then predict only their difference from it.
    reference: GainModel | None = None

    def gain(self, view: View, task: Task) -> Floats:
        doubt = task.doubt(view.routed_on)
        design = Design.of(view.columns, doubt, self.neighbourhoods, self.typical_error)
        gain = np.zeros((len(view.output), len(self.models)))
        base = 0.0 if self.reference is None else self.reference(design)
        for edge, model in enumerate(self.models):
            if model is not None:
                gain[:, edge] = base if model is self.reference else base + model(design)
        return np.clip(gain, -task.ceiling, task.ceiling)

    def advantage(self, view: View, task: Task, prices: Floats) -> Floats:
        return gain_advantage(self.gain(view, task), prices)
