"""What a query alone says about the losses of fixed models."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge

from ..._data.folds import Folds
from ..._data.tables import StageInputs, copy_of, take_rows
from ..._storage.codec import stored
from ..._typing import Floats, Matrix, Table
from ..crossfit import run_jobs
from ..encoder import Encoder
from ..user_estimators import as_input_of, fit_weighted, types_of, with_types
from ..view import Neighbourhoods

#: Ridge penalties, in rows. They are tried in turn until the held-out error is this much worse.
_PENALTIES, _PATIENCE = (3e4, 3e3, 300.0, 30.0, 3.0, 0.3), 1.01
#: A kernel is tried on up to this many columns. On an embedding it would add nothing to a ridge.
_MAX_KERNEL_COLUMNS = 30
#: A query may make a loss, or its complement, this many times less likely than on average.
_LARGEST_FACTOR = 20


@stored("prior")
@dataclass(frozen=True)
class Prior:
    """From raw queries to each model's log-odds of a loss, less those of its mean loss."""

    mean: Floats
    predict: Callable[[Any], Floats] | None = None  # None if the query says nothing
    encoder: Encoder | None = None  # None if predict reads the raw query

    def __call__(self, query: Table) -> Floats:
        if self.predict is None:
            return np.zeros((query.shape[0], len(self.mean)))
        columns = self.encoder.transform(StageInputs([query])) if self.encoder else query
        return self.log_odds(self.predict(columns))

    def log_odds(self, losses: Floats) -> Floats:
        lowest = self.mean / _LARGEST_FACTOR  # least squares may leave [0, 1]
        return logit(losses.clip(lowest, lowest + 1 - 1 / _LARGEST_FACTOR)) - logit(self.mean)


@stored("linear_prior")
@dataclass(frozen=True)
class _Linear:
    coef: Floats
    intercept: Floats
    kernel: Neighbourhoods | None = None

    def __call__(self, columns: Matrix) -> Floats:
        return _expanded(columns, self.kernel) @ self.coef + self.intercept


def _expanded(columns: Matrix, kernel: Neighbourhoods | None) -> Matrix:
    # The kernel's features have length 1 together, where each column has that size alone.
    return columns if kernel is None else np.hstack([columns, 5 * kernel(columns)])


def _fit_ridge(penalty: float, columns: Matrix, losses: Floats, weights: Floats) -> _Linear:
    coef, intercept = np.zeros((columns.shape[1], losses.shape[1])), np.zeros(losses.shape[1])
    alike: dict[bytes, list[int]] = {}  # models that were logged on the same rows share one solve
    for model in np.flatnonzero(weights.any(axis=0)).tolist():
        alike.setdefault(weights[:, model].tobytes(), []).append(model)
    for models in alike.values():
        ridge = Ridge(penalty).fit(columns, losses[:, models], weights[:, models[0]])
        coef[:, models], intercept[models] = np.atleast_2d(ridge.coef_).T, ridge.intercept_
    return _Linear(coef, intercept)


@stored("user_prior")
@dataclass(frozen=True)
class _OwnEstimators:
    """The user's estimator for each model, or a number where its loss never varied."""

    estimators: list[Any]
    types: dict[Any, Any]

    def __call__(self, query: Table) -> Floats:
        query = with_types(query, self.types)
        return np.column_stack([_predict_loss(own, query) for own in self.estimators])


def _predict_loss(estimator: Any, query: Table) -> Floats:
    if isinstance(estimator, float):
        return np.full(query.shape[0], estimator)
    query = as_input_of(estimator, copy_of(query))
    if is_classifier(estimator):
        return estimator.predict_proba(query) @ estimator.classes_
    return np.ravel(estimator.predict(query))


def _fit_each(
    template: Any, query: Table, losses: Floats, weights: Floats, groups: Any
) -> _OwnEstimators:
    estimators = []
    for loss, weight in zip(losses.T, weights.T, strict=True):
        rows = np.flatnonzero(weight)
        if len(np.unique(loss[rows])) < 2:
            estimators.append(float(loss[rows].max(initial=0)))
            continue
        relative = weight[rows] / weight[rows].mean() if np.ptp(weight[rows]) else None
        part, own = take_rows(query, rows), None if groups is None else groups[rows]
        estimators.append(fit_weighted(clone(template), part, loss[rows], relative, groups=own))
    return _OwnEstimators(estimators, types_of(query))


class PriorFit:
    """Fits a prior, and returns it with its out-of-fold values. Weights come by row and model."""

    def __init__(self, losses: Floats, weights: Floats, folds: Folds) -> None:
        self.losses, self.weights, self.folds = np.where(weights > 0, losses, 0), weights, folds
        # The small constants keep the log-odds finite for a model that is always right.
        self.mean = ((weights * self.losses).sum(axis=0) + 0.005) / (weights.sum(axis=0) + 0.01)

    def _held_out(
        self, fit: Callable[..., Any], table: Table, *by_row: Any, n_jobs: int | None = 1
    ) -> Floats:
        held_out = np.tile(self.mean, (len(self.losses), 1))
        parts = table, self.losses, self.weights, *by_row
        jobs = [
            partial(fit, *(None if part is None else take_rows(part, train) for part in parts))
            for train, _ in self.folds
        ]
        for fitted, (_, test) in zip(run_jobs(jobs, n_jobs), self.folds, strict=True):
            held_out[test] = fitted(take_rows(table, test))
        return held_out

    def of_estimator(
        self, template: Any, query: Table, n_jobs: int | None, groups: np.ndarray | None = None
    ) -> tuple[Prior, Floats]:
        """Fit the user's estimator on the raw query."""
        fit = partial(_fit_each, template)
        prior = Prior(self.mean, fit(query, self.losses, self.weights, groups))
        return prior, prior.log_odds(self._held_out(fit, query, groups, n_jobs=n_jobs))

    def of_ridge(self, encoder: Encoder | None, columns: Matrix, seed: int) -> tuple[Prior, Floats]:
        """Fit a ridge on the encoded query, with a kernel if that does better."""
        kernels: list[Neighbourhoods | None] = [None] if encoder else []
        if encoder and not sparse.issparse(columns) and columns.shape[1] <= _MAX_KERNEL_COLUMNS:
            kernels.append(Neighbourhoods(columns, self.weights.max(axis=1), seed))
        best, chosen = np.tile(self.mean, (len(self.losses), 1)), None
        for kernel in kernels:
            design, errors = _expanded(columns, kernel), []
            for penalty in _PENALTIES:
                held_out = self._held_out(partial(_fit_ridge, penalty), design)
                errors.append(self._error(held_out))
                if errors[-1] < self._error(best):
                    best, chosen = held_out, (penalty, design, kernel)
                elif errors[-1] > _PATIENCE * min(errors):
                    break
        prior = Prior(self.mean)
        if chosen is not None:
            linear = _fit_ridge(*chosen[:2], self.losses, self.weights)
            prior = Prior(self.mean, replace(linear, kernel=chosen[2]), encoder)
        return prior, prior.log_odds(best)

    def _error(self, held_out: Floats) -> float:
        return float((self.weights * (held_out - self.losses) ** 2).sum())
