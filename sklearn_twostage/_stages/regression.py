"""A stage for numbers: a pool of regressors, and a model of how far off it is."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

from .._data.tables import take_rows
from .._storage.codec import stored
from .._tasks.numbers import Numbers, quantile, reach
from .._typing import Bools, Floats, Ints, Matrix, Table
from .blend.jobs import blend_jobs
from .combination import Combination, Spread, fit_combination, fit_spread
from .crossfit import Job, Piece, Scorer, Targets, assemble
from .stage import FEW_ROWS, Plan
from .user_estimators import (
    as_input_of,
    check_usable,
    fit_weighted,
    seeded_clone,
    types_of,
    with_types,
)

Fold: TypeAlias = tuple[Ints, Ints]

#: Where the blend can't work, ridge regressions with these penalties stand in for its learners.
_PENALTIES = (1.0, 20.0)
#: y is skewed if one tail is this many times as long as the other. Its tails are heavy if this
#: share of its variance lies beyond twice the size that nine in ten values stay within.
_SKEW, _TAIL_SHARE = 2.5, 0.15
#: Damping cuts a skewed y off at this multiple of what counts as far out.
_BEYOND = 3.0
#: Few and small trees, since they only have to add what the mean does not tell of the median.
_MEDIAN_TREES = {
    "loss": "absolute_error",
    "learning_rate": 0.2,
    "max_iter": 40,
    "max_leaf_nodes": 12,
    "early_stopping": False,
}


@stored("regressor_scorer")
@dataclass(frozen=True)
class RegressorScorer:
    """A fitted regressor's predictions, as a column."""

    regressor: Any
    categories: dict[Any, Any]

    def __call__(self, table: Table) -> Floats:
        given = as_input_of(self.regressor, with_types(table, self.categories))
        predicted = np.asarray(self.regressor.predict(given), dtype=float)
        if predicted.size != table.shape[0] or not np.isfinite(predicted).all():
            raise ValueError(
                f"{type(self.regressor).__name__} must predict one finite number for each row, "
                f"but gave NaN, infinity or shape {predicted.shape}."
            )
        return predicted.reshape(-1, 1)


def _training_rows(targets: Targets, fold: Fold | None) -> Ints:
    return np.arange(len(targets.y)) if fold is None or not len(fold[0]) else fold[0]


def _fit(regressor: Any, table: Table, targets: Targets, fold: Fold | None) -> Piece:
    rows = _training_rows(targets, fold)
    part, weight = take_rows(table, rows), targets.relative_weight(rows)
    regressor = clone(regressor)
    fit_weighted(regressor, part, targets.y[rows], weight, groups=targets.cv_groups_of(rows))
    return _piece(RegressorScorer(regressor, types_of(table)), table, fold)


def _piece(scorer: Scorer, table: Table, fold: Fold | None) -> Piece:
    if fold is None:
        return Piece(model=scorer)
    return Piece([(fold[1], scorer(take_rows(table, fold[1])))])


def regressor_jobs(regressor: Any, table: Table, targets: Targets) -> list[Job]:
    check_usable(regressor, targets.relative_weight())
    return [partial(_fit, regressor, table, targets, fold) for fold in (None, *targets.folds)]


@stored("pooled_numbers")
@dataclass(frozen=True)
class PooledNumbers:
    """Some regressors' predictions combined, with the loss to expect of the result."""

    scorers: list[Scorer]
    combination: Combination
    spread: Spread

    def __call__(self, table: Table) -> Floats:
        predictions = np.hstack([scorer(table) for scorer in self.scorers])
        return self.spread(self.combination(predictions), table)

    @property
    def estimator(self) -> Any:
        return self.scorers[0].regressor  # type: ignore[attr-defined]


def plan_numbers(task: Numbers, template: Any, table: Table, targets: Targets, seed: int) -> Plan:
    """Plan the user's regressor, the blend or, where that can't work, a ridge regression."""
    standard = replace(targets, y=task.standard(targets.y))
    if template is not None:
        jobs = [regressor_jobs(seeded_clone(template, seed), table, targets)]
        as_given = Combination(np.array([1 / task.scale]), -task.centre / task.scale)
        return Plan(jobs, partial(_pool, task.power, standard, seed, as_given, None))
    is_few = targets.weight.sum() < FEW_ROWS - 0.5  # the weights add up to the effective rows
    is_plain = is_few or sparse.issparse(table) or not targets.folds or not table.any()
    learn = partial(_ridge_jobs, table) if is_plain else partial(blend_jobs, table, seed=seed)
    jobs = learn(standard)
    if task.power == 1 and not is_plain:  # all the others estimate the mean
        median = HistGradientBoostingRegressor(random_state=seed, **_MEDIAN_TREES)
        jobs.append(regressor_jobs(median, table, standard))
    if damping := Damping.of(standard.y, targets.weight):
        damped = learn(replace(targets, y=damping(standard.y)))
        jobs += [[partial(_undamped, job, damping) for job in own] for own in damped]
    return Plan(jobs, partial(_pool, task.power, standard, seed, None, None if is_plain else table))


def _ridge_jobs(table: Table, targets: Targets) -> list[list[Job]]:
    folds = (None, *targets.folds)
    return [[partial(_fit_ridge, a, table, targets, fold) for fold in folds] for a in _PENALTIES]


def _fit_ridge(alpha: float, table: Matrix, targets: Targets, fold: Fold | None) -> Piece:
    rows = _training_rows(targets, fold)
    ridge = Ridge(alpha).fit(table[rows], targets.y[rows], targets.weight[rows])
    return _piece(RegressorScorer(ridge, {}), table, fold)


@stored("damping")
@dataclass(frozen=True)
class Damping:
    """A scale on which heavy tails are light: linear near ``origin``, and logarithmic far from it.

    Learners get y both ways, and their held-out errors decide which way counts.
    """

    origin: float
    width: float
    bounds: Floats

    @classmethod
    def of(cls, y: Floats, weight: Floats) -> "Damping | None":
        """Return None if y is neither skewed nor heavy in its tails."""
        low, middle, high = (quantile(y, weight, share) for share in (0.02, 0.5, 0.98))
        usual = quantile(size := np.abs(y - middle), weight, 0.9)
        far = reach(y - middle, weight)
        bounds = np.clip([y.min(), y.max()], middle - _BEYOND * far, middle + _BEYOND * far)
        if min(high - middle, middle - low) * _SKEW < max(high - middle, middle - low):
            # Such a y is often a product, which the logarithm from its short end makes a sum.
            origin = low if high - middle > middle - low else high
            return cls(origin, abs(middle - origin) / 3 or (high - low) / 10, bounds)
        if weight @ np.minimum(size, 2 * usual) ** 2 < (1 - _TAIL_SHARE) * (weight @ size**2):
            return cls(middle, usual or far, middle + (2 * usual or far) * np.array([-1, 1]))
        return None

    def __call__(self, y: Floats) -> Floats:
        return np.arcsinh((np.clip(y, *self.bounds) - self.origin) / self.width)

    def inverse(self, damped: Floats) -> Floats:
        return self.origin + self.width * np.sinh(np.clip(damped, *self(self.bounds)))


@stored("undamped_scorer")
@dataclass(frozen=True)
class UndampedScorer:
    scorer: Scorer
    damping: Damping

    def __call__(self, table: Table) -> Floats:
        return self.damping.inverse(self.scorer(table))


def _undamped(job: Job, damping: Damping) -> Piece:
    piece = job()
    held_out = [(rows, damping.inverse(damped)) for rows, damped in piece.held_out]
    return Piece(held_out, piece.model and UndampedScorer(piece.model, damping))


def _pool(
    power: int,
    targets: Targets,
    seed: int,
    combination: Combination | None,
    columns: Floats | None,
    pieces: list[list[Piece]],
) -> tuple[PooledNumbers, Floats, Bools]:
    """Fit the combination unless it is given, and the spread, which may read ``columns``."""
    scorers, held_out, tested = zip(*(assemble(own, targets) for own in pieces), strict=True)
    predictions, kept = np.hstack(held_out), list(range(len(scorers)))
    rows = tested[0] if tested[0].any() else ~tested[0]
    if combination is None:
        known = predictions[rows], targets.y[rows], targets.weight[rows]
        kept, combination = fit_combination(*known, power)
    location, judged = (
        combination(predictions[:, kept]),
        replace(targets, weight=targets.weight * rows),
    )
    spread, output = fit_spread(location, columns, judged, power, seed)
    return PooledNumbers([scorers[k] for k in kept], combination, spread), output, tested[0]
