"""The gain router: predict how much loss a purchase removes, and buy if that beats its price."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from .._data.folds import Folds
from .._policy.step import Saving
from .._stages.forest import Forest, extra_trees, mean_of
from .._stages.view import Neighbourhoods, View
from .._storage.codec import stored
from .._tasks.base import Task, Uncertainty
from .._typing import Bools, Floats, Matrix

#: The ridge's penalty on the local terms is chosen among these; the first switches them off.
_PENALTIES = (1e5, 300, 60, 12, 2.5, 0.5, 0.1)
#: The basis of the uncertainty has few terms and carries most of the signal, so it is hardly
#: penalised.
_BASIS_PENALTY = 0.3
#: Trees over all folds, and the fewest rows in a leaf. Gains are too noisy for finer forests.
_N_TREES, _LEAF_ROWS = 24, 12
#: A fold's trees learn from at most this many rows, and so grow no more leaves than this.
_MAX_TREE_ROWS, _MAX_LEAVES = 15_000, 400
#: Columns tried at a split, which bounds the time on wide tables.
_MAX_SPLIT_COLUMNS = 24
#: The gain that moves the log-odds of deferring by 1, in the task's unit.
_SOFTNESS = 0.02
#: Taken off every gain, so that a tie buys nothing.
_TIE = 1e-13


def gain_log_odds(gain: Floats, prices: Floats) -> Floats:
    """Return the soft router's log-odds of buying, for amounts in the task's unit."""
    return (gain - prices - _TIE) / _SOFTNESS


@dataclass(frozen=True)
class Design:
    """The regressors of the gain."""

    basis: Floats
    local: Floats
    uncertainty: Floats  # the stage's expected loss, relative to its mean
    columns: Matrix
    belief: Floats

    @classmethod
    def of(
        cls,
        columns: Matrix,
        uncertainty: Uncertainty,
        neighbourhoods: Neighbourhoods,
        typical_error: float,
    ) -> "Design":
        # Where the stage is rarely wrong there is little to gain, whatever the columns say.
        relative = uncertainty.loss / typical_error
        local = np.concatenate([neighbourhoods(columns), uncertainty.belief / 2], axis=1)
        local *= np.sqrt(relative)[:, None]
        return cls(uncertainty.basis, local, relative, columns, uncertainty.belief)

    def take(self, rows: Bools) -> "Design":
        return Design(*(part[rows] for part in vars(self).values()))

    def for_trees(self, smooth: Floats) -> Floats:
        return np.column_stack([self.columns, self.belief, self.basis[:, -3:], smooth])


@stored("gain_model")
@dataclass(frozen=True)
class GainModel:
    """One edge's gain: in proportion to the uncertainty, plus a ridge and a forest, both shrunk."""

    slope: float
    coef: Floats
    forest: Callable[[Floats], Floats] | None
    shrinkage: Floats

    def __call__(self, design: Design) -> Floats:
        split = design.basis.shape[1]
        smooth = design.basis @ self.coef[:split] + design.local @ self.coef[split:]
        gain = self.slope * design.uncertainty + self.shrinkage[0] * smooth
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
    slope = float(weight @ target) / max(float(weight @ design.uncertainty), 1e-12)
    residual = target - slope * design.uncertainty
    coef, smooth = _ridge(design, residual, weight, folds)
    forest = None
    rough: Floats = np.zeros(len(target))
    if forest_seed is not None and not sparse.issparse(design.columns):
        forest, rough = _forest(design.for_trees(smooth), residual, weight, folds, forest_seed)
    parts, root = np.column_stack([smooth, rough]), np.sqrt(weight)
    shrinkage = nnls(parts * root[:, None], root * residual)[0]
    shrinkage /= max(shrinkage.sum(), 1.0)
    held_out = slope * design.uncertainty + parts @ shrinkage
    return GainModel(slope, coef, forest if shrinkage[1] else None, shrinkage), held_out


@stored("gain_router")
@dataclass(frozen=True)
class GainRouter:
    """Takes an edge when its predicted gain exceeds its price."""

    neighbourhoods: Neighbourhoods
    typical_error: float
    models: list[GainModel | None]  # None for an edge that was not shown to help
    #: If set, one edge's model. The other models then predict only their difference from it.
    reference: GainModel | None = None
    softness: float = _SOFTNESS

    @cached_property
    def _folded(self) -> dict[int, "GainRouter"]:
        """The result of ``_with_few_features``, once a call has shown the size of the basis."""
        return {}

    def _with_few_features(self, n_basis: int) -> "GainRouter":
        """Return the same router, with each model's sum of the kernel features as one feature."""
        models = {id(m): m for m in (self.reference, *self.models) if m is not None}
        local = slice(n_basis, n_basis + self.neighbourhoods.n_features)
        sums = np.zeros((local.stop - local.start, len(models)))
        for k, (key, model) in enumerate(models.items()):
            sums[:, k], own = model.coef[local], np.arange(len(models)) == k
            coef = np.r_[model.coef[: local.start], own, model.coef[local.stop :]]
            models[key] = replace(model, coef=coef)
        reference, *others = (models.get(id(m)) for m in (self.reference, *self.models))
        few = self.neighbourhoods.projected(sums)
        return replace(self, neighbourhoods=few, models=others, reference=reference)

    def gain(self, view: View, task: Task) -> Floats:
        """Return each edge's gain, in the task's unit."""
        uncertainty = task.uncertainty(view.routed_on)
        if (n_basis := uncertainty.basis.shape[1]) not in self._folded:
            self._folded[n_basis] = self._with_few_features(n_basis)
        router = self._folded[n_basis]
        design = Design.of(view.columns, uncertainty, router.neighbourhoods, self.typical_error)
        gain = np.zeros((len(view.output), len(self.models)))
        base = 0.0 if router.reference is None else router.reference(design)
        for edge, model in enumerate(router.models):
            if model is not None:
                gain[:, edge] = base if model is router.reference else base + model(design)
        return gain.clip(-task.ceiling, task.ceiling)

    def __call__(self, view: View, task: Task, price: Floats) -> Saving:
        gain = self.gain(view, task)
        return Saving(task.unit * gain, gain - task.in_units(price) - _TIE, self.softness)
