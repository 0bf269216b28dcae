"""Calibration for numbers: combine several predictions, and tell how far off the result is."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import lsq_linear

from .._storage.codec import stored
from .._tasks.numbers import as_output, noise_limit, quantile, reach
from .._typing import Floats, Table
from .crossfit import Targets
from .forest import Forest, extra_trees, mean_of

#: A broken line bends at these quantiles, if there are so many rows for each bend.
_BENDS, _ROWS_A_BEND = (0.5, 0.9, 0.1, 0.7, 0.3, 0.98), 100
#: The pull towards equal weights and a straight line, in rows of typical error.
_PULL, _PULL_OF_BENDS = 5.0, 20.0
#: A learner with less than this share of the result is not worth storing.
_LEAST_SHARE = 0.03
#: Rounds of reweighted least squares, for each power of the loss.
_ROUNDS = {1: 25, 2: 5}
#: These fits have few parameters, and use at most about this many rows.
_MAX_ROWS = 50_000
#: The mean size of the errors near a bend counts beside this many rows of the overall mean.
_PRIOR_ROWS = 20.0
#: The trees of each fold that learn the size of the errors, and their rows. Sizes are too noisy for
#: finer trees, which count only if they agree with held-out sizes by this many standard errors.
_TREES, _TREE_ROWS, _EVIDENCE = 6, 5000, 3.0
_LEAF_ROWS, _SPLIT_COLUMNS = 20, 12


def _knots(values: Floats) -> Floats:
    return np.unique(np.quantile(values, _BENDS[: len(values) // _ROWS_A_BEND]))


def _hats(values: Floats, knots: Floats) -> Floats:
    """Return functions that are 1 at one knot and 0 at the others, and level beyond the ends."""
    place = np.interp(values, knots, np.arange(len(knots))) if len(knots) else values
    return np.maximum(1 - np.abs(place[:, None] - np.arange(len(knots))), 0)


@stored("combination")
@dataclass(frozen=True)
class Combination:
    """A weighted sum of predictions, plus a broken line in that sum."""

    coef: Floats
    intercept: float
    knots: Floats = field(default_factory=lambda: np.empty(0))
    bends: Floats = field(default_factory=lambda: np.empty(0))

    def __call__(self, predictions: Floats) -> Floats:
        total = predictions @ self.coef + self.intercept
        return total + _hats(total, self.knots) @ self.bends


def _regress(
    design: Floats, y: Floats, weight: Floats, power: int, prior: Floats, pull: Floats, free: int
) -> Floats:
    """Minimise the loss, with far errors drawn in, plus a pull towards ``prior``.

    All but the last ``free`` coefficients are not negative.
    """
    lowest = np.where(np.arange(len(prior)) < len(prior) - free, 0, -np.inf)
    errors = y - quantile(y, weight, 0.5)
    for _ in range(_ROUNDS[power]):
        size, far = np.abs(errors), noise_limit(errors, weight)
        typical = max(float(np.average(np.minimum(size, far) ** power, weights=weight)), 1e-12)
        # Either loss is a squared error with weights that fall as the error grows.
        own = weight / np.maximum(size, 0.01 * typical if power == 1 else far)
        root = np.sqrt(own * (1 if power == 1 else far) / typical)
        system = np.vstack([np.c_[design, y] * root[:, None], np.c_[np.diag(pull), pull * prior]])
        system = np.asarray(np.linalg.qr(system, mode="r"))
        coef = lsq_linear(system[:, :-1], system[:, -1], (lowest, np.inf), "bvls").x
        errors = y - design @ coef
    return coef


def fit_combination(
    predictions: Floats, y: Floats, weight: Floats, power: int
) -> tuple[list[int], Combination]:
    """Return which out-of-fold predictions are worth keeping, and the combination of those."""
    predictions, y, weight = (x[:: 1 + len(y) // _MAX_ROWS] for x in (predictions, y, weight))

    def weigh(kept: list[int]) -> Floats:
        design = np.column_stack([predictions[:, kept], np.ones(len(y))])
        prior = np.r_[np.full(len(kept), 1 / len(kept)), 0]
        pull = np.sqrt(np.r_[np.full(len(kept), _PULL), 1e-6])
        return _regress(design, y, weight, power, prior, pull, free=1)

    coef = weigh(list(range(predictions.shape[1])))
    centred = predictions - np.average(predictions, axis=0, weights=weight)
    shares = coef[:-1] * np.sqrt(weight @ centred**2)
    kept = np.flatnonzero(shares >= _LEAST_SHARE * shares.sum()).tolist()
    coef = coef if len(kept) == len(shares) else weigh(kept)
    total = predictions[:, kept] @ coef[:-1] + coef[-1]
    if len(knots := _knots(total)) < 2:
        return kept, Combination(coef[:-1], coef[-1])
    pull = np.full(len(knots), np.sqrt(_PULL_OF_BENDS))
    bends = _regress(_hats(total, knots), y - total, weight, power, 0 * pull, pull, len(knots))
    return kept, Combination(coef[:-1], coef[-1], knots, bends)


@stored("spread")
@dataclass(frozen=True)
class Spread:
    """Turns a location into a stage's output.

    The expected loss is a broken line in the location, times a factor that a forest reads from the
    columns, if they tell anything more.
    """

    power: int
    knots: Floats
    losses: Floats
    mean_loss: float
    forest: Forest | None = None
    shrinkage: float = 0.0

    def __call__(self, location: Floats, columns: Table) -> Floats:
        return self.output(location, self.forest(columns)[:, 0] if self.forest else 0.0)

    def output(self, location: Floats, excess: Floats | float) -> Floats:
        """``excess`` is the share by which the size of a row's error exceeds the usual one."""
        usual = np.interp(location, self.knots, self.losses)
        return as_output(
            location, usual * (1 + self.shrinkage * excess) ** self.power, self.mean_loss
        )


def fit_spread(
    location: Floats, columns: Floats | None, targets: Targets, power: int, seed: int
) -> tuple[Spread, Floats]:
    """Return the spread of out-of-fold locations, and the out-of-fold outputs.

    Rows without such a location have weight zero.
    """
    weight, errors = targets.weight, np.abs(targets.y - location)
    size = np.minimum(errors, reach(errors, weight))
    mean_loss = float(np.average(size**power, weights=weight))
    knots = np.union1d(_knots(location[weight > 0]), quantile(location, weight, 0.5))
    mass = _hats(location, knots).T * weight
    local = (mass @ size**power + _PRIOR_ROWS * mean_loss) / (mass.sum(axis=1) + _PRIOR_ROWS)
    spread = Spread(power, knots, local, mean_loss)
    plain = spread.output(location, 0.0)
    folds = [
        (train[weight[train] > 0][:: 1 + len(train) // _TREE_ROWS], test)
        for train, test in targets.folds
    ]
    if columns is None or not size.any() or not all(len(train) for train, _ in folds):
        return spread, plain

    ratio = size / plain[:, 1] ** (1 / power)
    excess, held_out, forests = ratio / np.average(ratio, weights=weight) - 1, 0 * ratio, []
    width = min(columns.shape[1], _SPLIT_COLUMNS)
    for train, test in folds:
        rows = columns[train], excess[train], weight[train]
        forests.append(
            extra_trees(*rows, _TREES, seed, min_samples_leaf=_LEAF_ROWS, max_features=width)
        )
        held_out[test] = forests[-1](columns[test])[:, 0]
    agreement = weight * held_out * excess
    if agreement.sum() <= _EVIDENCE * np.linalg.norm(agreement):
        return spread, plain
    shrinkage = min(agreement.sum() / (weight @ held_out**2), 1.0)
    spread = replace(spread, forest=mean_of(forests), shrinkage=shrinkage)
    too_high = np.average(spread.output(location, held_out)[:, 1], weights=weight) / mean_loss
    spread = replace(spread, losses=local / too_high)
    return spread, spread.output(location, held_out)
