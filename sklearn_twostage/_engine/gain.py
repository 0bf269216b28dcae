"""The gain router: predict how much error an option removes, and buy if that beats its cost."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import nnls
from sklearn.ensemble import ExtraTreesRegressor

from .._data.folds import Folds, restrict_folds
from .._typing import Bools, Floats, Ints
from .view import CheapView, Neighbourhoods

_PENALTIES = (1e5, 300, 60, 12, 2.5, 0.5, 0.1)
#: The gain that moves the log-odds of deferring by 1, in units of the worst error.
_SOFTNESS = 0.02
#: An option is never bought unless it lowers the held-out error or the log loss by this many
#: standard errors. The log loss shows a small gain on far fewer rows.
_ERROR_EVIDENCE, _LOG_LOSS_EVIDENCE = 1.28, 2.0


def gain_advantage(gain: Floats, costs: Floats) -> Floats:
    """Return the log-odds of deferring. A tie keeps the first stage."""
    return (gain - costs - 1e-13) / _SOFTNESS


def z_score(values: Floats, weight: Floats) -> float:
    """Return the weighted mean of ``values`` in standard errors, taking zero as their mean."""
    return float(weight @ values / np.sqrt(max(float(weight @ values**2), 1e-300)))


@dataclass(frozen=True)
class Design:
    """The regressors of the gain."""

    margin: Floats
    local: Floats
    doubt: Floats  # the first stage's expected error, relative to its mean
    view: CheapView

    @classmethod
    def of(cls, view: CheapView, neighbourhoods: Neighbourhoods, typical_error: float) -> "Design":
        margin, error = view.margin()
        # Where the first stage is rarely wrong there is little to gain, whatever X says.
        local = np.concatenate([neighbourhoods(view.columns), view.proba / 2], axis=1)
        doubt = error / typical_error
        local *= np.sqrt(doubt)[:, None]
        return cls(margin, local, doubt, view)

    def take(self, rows: Ints) -> "Design":
        return Design(self.margin[rows], self.local[rows], self.doubt[rows], self.view.take(rows))

    def for_trees(self, smooth: Floats) -> Floats:
        return np.column_stack([self.view.columns, self.view.proba, self.margin[:, -3:], smooth])


@dataclass(frozen=True)
class GainModel:
    """One option's gain: in proportion to the doubt, plus a ridge and forests, both shrunk."""

    slope: float
    coef: Floats
    forests: list[ExtraTreesRegressor]
    shrinkage: Floats

    def __call__(self, design: Design) -> Floats:
        split = design.margin.shape[1]
        smooth = design.margin @ self.coef[:split] + design.local @ self.coef[split:]
        gain = self.slope * design.doubt + self.shrinkage[0] * smooth
        if self.forests:
            table = design.for_trees(smooth)
            gain += self.shrinkage[1] * np.mean([f.predict(table) for f in self.forests], axis=0)
        return gain


def _ridge(design: Design, target: Floats, weight: Floats, folds: Folds) -> tuple[Floats, Floats]:
    """Return coefficients and out-of-fold predictions, at the best penalty on the local terms."""
    root = np.sqrt(weight)
    matrix = np.hstack([design.margin, design.local]) * root[:, None]
    gram, moment = matrix.T @ matrix, matrix.T @ (root * target)
    is_local = np.arange(len(gram)) >= design.margin.shape[1]

    def solve(gram: Floats, moment: Floats, penalty: float) -> Floats:
        return np.linalg.solve(gram + np.diag(np.where(is_local, penalty, 0.3)), moment)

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
                max(36 // len(folds), 4),
                min_samples_leaf=max(12, len(train) // 1000),
                max_features=min(table.shape[1] // 2, 24),
                random_state=seed + len(forests),
            )
            forests.append(forest.fit(table[train], target[train], weight[train]))
            held_out[test] = forest.predict(table[test])
    return forests, held_out


def _fit_gain(
    design: Design, target: Floats, weight: Floats, folds: Folds, seed: int | None
) -> tuple[GainModel, Floats]:
    """Return the model of ``target`` and its out-of-fold gains. Forests need a ``seed``."""
    if not all(len(train) for train, _ in folds):  # only one split's test rows have a gain
        part = np.arange(len(target)) % 3
        folds = [(np.flatnonzero(part != k), np.flatnonzero(part == k)) for k in range(3)]
    slope = float(weight @ target) / max(float(weight @ design.doubt), 1e-12)
    residual = target - slope * design.doubt
    coef, smooth = _ridge(design, residual, weight, folds)
    forests: list[ExtraTreesRegressor] = []
    rough: Floats = np.zeros(len(target))
    if seed is not None and not sparse.issparse(design.view.columns):
        forests, rough = _forests(design.for_trees(smooth), residual, weight, folds, seed)
    parts, root = np.column_stack([smooth, rough]), np.sqrt(weight)
    shrinkage = nnls(parts * root[:, None], root * residual)[0]
    shrinkage /= max(shrinkage.sum(), 1.0)
    held_out = slope * design.doubt + parts @ shrinkage
    return GainModel(slope, coef, forests if shrinkage[1] else [], shrinkage), held_out


@dataclass(frozen=True)
class GainRouter:
    """Defers a row when an option's predicted gain exceeds its cost."""

    neighbourhoods: Neighbourhoods
    typical_error: float
    models: list[GainModel | None]  # None for an option that was not shown to help

    def gain(self, view: CheapView) -> Floats:
        design = Design.of(view, self.neighbourhoods, self.typical_error)
        gain = np.zeros((len(view.proba), len(self.models)))
        for option, model in enumerate(self.models):
            if model is not None:
                gain[:, option] = model(design)
        return np.clip(gain, -1, 1)

    def advantage(self, view: CheapView, costs: Floats) -> Floats:
        return gain_advantage(self.gain(view), costs)


class GainLearner:
    """Fits gain routers on fixed rows, for stages whose out-of-fold predictions change."""

    def __init__(
        self, view: CheapView, y: Ints, weights: Floats, folds: Folds, seed: int, *, scores: bool
    ) -> None:
        """``weights`` has a column for each stage, zero where it has no held-out prediction.

        ``scores`` says that the first stage's features come from classifiers, not a kernel.
        """
        self.y, self.weights, self.folds = y, weights, folds
        # Forests would cost a kernel model its fast predictions, and its equivalence of weights
        # and repeated rows.
        self.tree_seed = seed if scores else None
        # The observed gain is unbiased but noisy. The expected one is smooth but trusts the
        # second stage's probabilities, which a fixed kernel gets wrong more often.
        self.trust = 0.75 if scores else 0.3
        self.neighbourhoods = Neighbourhoods(view.columns, weights[:, 0], seed)
        self.typical_error = max(float(np.average(view.margin()[1], weights=weights[:, 0])), 1e-6)
        self.design = Design.of(view, self.neighbourhoods, self.typical_error)

    def fit(self, probas: list[Floats]) -> tuple[GainRouter, Floats]:
        """Return the router for the stages' held-out probabilities, and its held-out gains."""
        models: list[GainModel | None] = []
        gains = np.zeros((len(self.y), len(probas) - 1))
        for option, proba in enumerate(probas[1:]):
            known = (self.weights[:, 0] > 0) & (self.weights[:, option + 1] > 0)
            model = None
            if known.any():
                model, gains[known, option] = self._fit_option(probas[0], proba, known)
            models.append(model)
        return GainRouter(self.neighbourhoods, self.typical_error, models), gains

    def _fit_option(
        self, before: Floats, after: Floats, known: Bools
    ) -> tuple[GainModel | None, Floats]:
        """Learn the gain on the ``known`` rows, from the probabilities without and with Z."""
        regret, rows = self.design.view.regret, np.flatnonzero(known)
        y, weight = self.y[rows], self.weights[rows, 0]
        first, expected_cost = (before[rows] @ regret).argmin(axis=1), after[rows] @ regret
        observed = regret[y, first] - regret[y, expected_cost.argmin(axis=1)]
        expected = expected_cost[np.arange(len(rows)), first] - expected_cost.min(axis=1)
        model, held_out = _fit_gain(
            self.design if known.all() else self.design.take(rows),
            self.trust * expected + (1 - self.trust) * observed,
            weight,
            restrict_folds(self.folds, known),
            self.tree_seed,
        )
        information = np.log((after[rows, y] + 1e-3) / (before[rows, y] + 1e-3))
        helps = (
            z_score(np.maximum(held_out, 0) * observed, weight) >= _ERROR_EVIDENCE
            or z_score(information, weight) >= _LOG_LOSS_EVIDENCE
        )
        return (model, held_out) if helps else (None, np.zeros(len(rows)))
