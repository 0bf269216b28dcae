"""Calibration for numbers: combine several predictions, and tell how far off the result is."""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import lsq_linear

from .._tasks.numbers import as_output, noise_limit, quantile, reach
from .._typing import Floats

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


def _knots(values: Floats) -> Floats:
    return np.unique(np.quantile(values, _BENDS[: len(values) // _ROWS_A_BEND]))


def _hats(values: Floats, knots: Floats) -> Floats:
    """Return functions that are 1 at one knot and 0 at the others, and level beyond the ends."""
    place = np.interp(values, knots, np.arange(len(knots))) if len(knots) else values
    return np.maximum(1 - np.abs(place[:, None] - np.arange(len(knots))), 0)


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
        system = np.linalg.qr(system, mode="r")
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


@dataclass(frozen=True)
class Spread:
    """Turns a location into a stage's output, with the expected loss as a broken line in it."""

    knots: Floats
    losses: Floats
    mean_loss: float

    def __call__(self, location: Floats) -> Floats:
        return as_output(location, np.interp(location, self.knots, self.losses), self.mean_loss)


def fit_spread(location: Floats, y: Floats, weight: Floats, power: int) -> Spread:
    errors = np.abs(y - location)
    losses = np.minimum(errors, reach(errors, weight)) ** power
    mean_loss = float(np.average(losses, weights=weight))
    knots = np.union1d(_knots(location), np.median(location))
    mass = _hats(location, knots).T * weight
    local = (mass @ losses + _PRIOR_ROWS * mean_loss) / (mass.sum(axis=1) + _PRIOR_ROWS)
    return Spread(knots, local, mean_loss)
