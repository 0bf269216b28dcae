"""A choice among fixed models. y has each model's loss, and an output its expected loss."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._data.header import listing
from .._data.losses import read_losses
from .._data.warn import warn_caller
from .._storage.codec import stored
from .._typing import Floats, Ints, Table
from .base import Task, TaskReader, Uncertainty

#: The decision of a row that no model has answered. It loses as much as the worst answer.
NO_ANSWER = -1
#: The basis of the uncertainty. So few terms make a router little more than a threshold, which is
#: all that a log of some hundred rows supports.
_POWERS = (0, 0.5, 1)
#: A model that lacks its loss in no more than this share of the rows was meant to answer them all.
_FEW_GAPS = 0.1
#: A loss is wild if it lies beyond the others by this many times their range. That range leaves out
#: a handful at the top and this share at the bottom, and takes at least so many losses to tell.
_WILD, _HANDFUL, _TOO_LOW, _LEAST_LOSSES = 3.0, 3, 0.02, 100
#: Such values stand for a failed grading more often than for a disaster, so more may be wild.
_CODES = (99, 999, 9999, 99999)


@stored("models")
@dataclass(frozen=True)
class Models(Task):
    """Losses run from 0 at ``lowest`` to 1 at ``highest``, and are NaN where the log is silent.

    An output is infinite for each model that was not called, which rules its answer out.
    """

    lowest: float
    highest: float
    names: list[Any]
    powers: tuple[float, ...] = _POWERS
    must_buy: ClassVar = True

    @property
    def n_outputs(self) -> int:
        return len(self.names)

    def read_y(self, y: Any, X: Table) -> Floats:
        return read_losses(y, X, self.names)

    def answers(self, decision: Ints) -> np.ndarray:
        return np.fromiter([*self.names, None], dtype=object)[decision]

    @property
    def unit(self) -> float:
        return (self.highest - self.lowest) or 1.0

    def code(self, y: Floats) -> Floats:
        return self.in_units(y - self.lowest)

    def decide(self, output: Floats) -> Ints:
        return np.where(output.min(axis=1) < np.inf, output.argmin(axis=1), NO_ANSWER)

    def loss(self, y: Floats, decision: Ints) -> Floats:
        return np.nan_to_num(_chosen(y, decision))  # a row without the loss has weight zero

    def cost(self, y: Floats, decision: Ints) -> Floats:
        return self.lowest + self.unit * _chosen(y, decision)

    def expected_loss(self, output: Floats, decision: Ints) -> Floats:
        return np.minimum(_chosen(output, decision), 1)

    def log_loss(self, y: Floats, output: Floats) -> Floats:
        # Stages judge different answers, so their log losses can't be compared. They have so few
        # coefficients that the loss which they expect out of fold can stand in.
        return self.expected_loss(output, self.decide(output))

    def uncertainty(self, output: Floats) -> Uncertainty:
        belief = np.minimum(output, 1)
        loss = belief.min(axis=1)
        basis = loss[:, None] ** np.array(self.powers)
        return Uncertainty(loss, basis, np.where(output < np.inf, belief - loss[:, None], 0))

    def as_numbers(self, y: Floats) -> Floats:
        """Return the losses that the log has for nearly every row, or else a column of zeros.

        A gap takes the loss of a random other row. A fixed value would give away which are gaps.
        """
        numbers, rng = y[:, np.isnan(y).mean(axis=0) <= _FEW_GAPS], np.random.default_rng(0)
        for column in numbers.T:
            gaps = np.isnan(column)
            column[gaps] = rng.choice(column[~gaps], gaps.sum())
        return numbers if numbers.size else np.zeros((len(y), 1))


def model_choice(names: list[Any]) -> TaskReader:
    def make_task(y: Floats, cheap: Table, weight: Floats) -> tuple[Task, Floats]:
        y = _without_wild_losses(y, names)
        task = Models(float(np.nanmin(y)), float(np.nanmax(y)), names)
        return task, task.code(y)

    return TaskReader(partial(read_losses, models=names), make_task, names)


def _without_wild_losses(y: Floats, names: list[Any]) -> Floats:
    """Draw in the few losses that lie far from all others, such as a grade on another scale.

    Rare disasters are what a router is for, so only a handful may be too high. No answer is many
    times better than a good one, so more may be too low.
    """
    is_code = np.isin(np.abs(y), _CODES)
    losses = np.sort(y[~np.isnan(y) & ~(is_code & (is_code.sum() <= _FEW_GAPS * (y == y).sum()))])
    if len(losses) < _LEAST_LOSSES:
        return y
    low, high = losses[max(int(_TOO_LOW * len(losses)), _HANDFUL)], losses[-1 - _HANDFUL]
    wild = (y < low - _WILD * (high - low)) | (y > high + _WILD * (high - low))
    # Where many losses share the last value, the scale ends there, and less is needed to be off it.
    for end, outside in (low, y <= 2 * low - high), (high, y >= 2 * high - low):
        if (losses == end).mean() >= _TOO_LOW and outside.sum() <= _HANDFUL:
            wild |= outside
    if low == high or not wild.any():
        return y
    low, high = np.nanmin(usual := y[~wild]), np.nanmax(usual)
    models = [name for name, own in zip(names, wild.T, strict=True) if own.any()]
    warn_caller(
        f"The losses of {listing(models)} hold {listing(np.unique(y[wild]))} in {wild.sum()} "
        f"cell(s), while all others lie between {low:g} and {high:g}. The router learns as if they "
        "were at that limit. If they are on another scale, or stand for a gap, correct them."
    )
    return y.clip(low, high)


def _chosen(table: Floats, decision: Ints) -> Floats:
    return np.where(decision == NO_ANSWER, 1.0, table[np.arange(len(table)), decision])
