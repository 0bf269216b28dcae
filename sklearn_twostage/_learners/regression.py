"""A stage for numbers: a pool of regressors, and a model of how far off it is."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import nnls
from sklearn.base import clone
from sklearn.linear_model import Ridge

from .._data.tables import copy_of, take_rows
from .._tasks.numbers import Numbers, as_output
from .._typing import Bools, Floats, Ints, Table
from .blend import blend_jobs
from .crossfit import Job, Piece, Scorer, Targets, assemble
from .foreign import (
    as_input_of,
    categories_of,
    check_usable,
    fit_weighted,
    seeded_clone,
    with_categories,
)
from .stage import FEW_ROWS, Plan


@dataclass(frozen=True)
class RegressorScorer:
    """A fitted regressor's predictions, as a column."""

    regressor: Any
    categories: dict[Any, Any]

    def __call__(self, table: Table) -> Floats:
        given = as_input_of(self.regressor, with_categories(copy_of(table), self.categories))
        predicted = np.asarray(self.regressor.predict(given), dtype=float)
        if predicted.size != table.shape[0] or not np.isfinite(predicted).all():
            raise ValueError(
                f"{type(self.regressor).__name__} must predict one finite number for each row, "
                f"but gave NaN, infinity or shape {predicted.shape}."
            )
        return predicted.reshape(-1, 1)


def _fit(regressor: Any, table: Table, targets: Targets, fold: tuple[Ints, Ints] | None) -> Piece:
    rows = np.arange(len(targets.y)) if fold is None or not len(fold[0]) else fold[0]
    part, weight = take_rows(table, rows), targets.relative_weight(rows)
    regressor = clone(regressor)
    fit_weighted(regressor, part, targets.y[rows], weight, groups=targets.groups_of(rows))
    scorer = RegressorScorer(regressor, categories_of(table))
    if fold is None:
        return Piece(model=scorer)
    return Piece([(fold[1], scorer(take_rows(table, fold[1])))])


def regressor_jobs(regressor: Any, table: Table, targets: Targets) -> list[Job]:
    check_usable(regressor, targets.relative_weight())
    return [partial(_fit, regressor, table, targets, fold) for fold in (None, *targets.folds)]


@dataclass(frozen=True)
class PooledNumbers:
    """A weighted sum of some regressors' predictions, and its expected loss."""

    scorers: list[Scorer]
    coef: Floats
    intercept: float
    mean_loss: float

    def __call__(self, table: Table) -> Floats:
        return self.output(np.hstack([scorer(table) for scorer in self.scorers]))

    def output(self, predictions: Floats) -> Floats:
        location = predictions @ self.coef + self.intercept
        return as_output(location, np.full(len(location), self.mean_loss), self.mean_loss)

    @property
    def estimator(self) -> Any:
        return self.scorers[0].regressor  # type: ignore[attr-defined]


def plan_numbers(task: Numbers, template: Any, table: Table, targets: Targets, seed: int) -> Plan:
    """Plan the user's regressor, the blend or, where that can't work, a ridge regression."""
    standard = replace(targets, y=task.standard(targets.y))
    if template is not None:
        jobs = [regressor_jobs(seeded_clone(template, seed), table, targets)]
    elif sparse.issparse(table) or len(table) < FEW_ROWS or not targets.folds or not table.any():
        jobs = [regressor_jobs(Ridge(), table, standard)]
    else:
        jobs = blend_jobs(table, standard, seed)
    return Plan(jobs, partial(_pool, task, standard, template is not None))


def _pool(
    task: Numbers, targets: Targets, is_own: bool, pieces: list[list[Piece]]
) -> tuple[PooledNumbers, Floats, Bools]:
    scorers, held_out, tested = zip(*(assemble(own, targets) for own in pieces), strict=True)
    predictions, weight = np.hstack(held_out), tested[0] * targets.weight
    coef, intercept = np.ones(1), 0.0
    if is_own:
        coef, intercept = coef / task.scale, -task.centre / task.scale
    elif len(scorers) > 1:
        root = np.sqrt(weight)
        coef = nnls(predictions * root[:, None], root * targets.y)[0]
    losses = np.abs(targets.y - predictions @ coef - intercept) ** task.power
    mean_loss = float(np.average(losses, weights=weight)) if weight.any() else 1.0
    pooled = PooledNumbers(list(scorers), coef, intercept, mean_loss)
    return pooled, pooled.output(predictions), tested[0]
