"""A choice among fixed models. y has each model's loss, and an output its expected loss."""

from dataclasses import dataclass

import numpy as np

from .._typing import Floats, Ints
from .base import Doubt, Task

#: The decision of a row that no model has answered. It loses as much as the worst answer.
NO_ANSWER = -1
#: The basis of the doubt. So few terms make a router little more than a threshold, which is all
#: that a log of some hundred rows supports.
_POWERS = np.array([0, 0.5, 1])
#: A model that lacks its loss in no more than this share of the rows was meant to answer them all.
_FEW_GAPS = 0.1


@dataclass(frozen=True)
class Models(Task):
    """Losses run from 0 at ``lowest`` to 1 at ``highest``, and are NaN where the log is silent.

    An output is infinite for each model that was not called, which rules its answer out.
    """

    lowest: float
    highest: float

    @property
    def unit(self) -> float:
        return (self.highest - self.lowest) or 1.0

    def code(self, losses: Floats) -> Floats:
        """Return the user's losses as y."""
        return self.in_units(losses - self.lowest)

    def decide(self, output: Floats) -> Ints:
        return np.where(output.min(axis=1) < np.inf, output.argmin(axis=1), NO_ANSWER)

    def loss(self, y: Floats, decision: Ints) -> Floats:
        return np.nan_to_num(_chosen(y, decision))  # a row without the loss has weight zero

    def cost(self, y: Floats, decision: Ints) -> Floats:
        return self.lowest + self.unit * _chosen(y, decision)

    def expected_loss(self, output: Floats, decision: Ints) -> Floats:
        return np.minimum(_chosen(output, decision), 1)

    def surprise(self, y: Floats, output: Floats) -> Floats:
        # Stages judge different answers, so their log losses can't be compared. They have so few
        # coefficients that the loss which they expect out of fold can stand in.
        return self.expected_loss(output, self.decide(output))

    def doubt(self, output: Floats) -> Doubt:
        belief = np.minimum(output, 1)
        loss = belief.min(axis=1)
        basis = loss[:, None] ** _POWERS
        return Doubt(loss, basis, np.where(output < np.inf, belief - loss[:, None], 0))

    def as_numbers(self, y: Floats) -> Floats:
        """Return the losses that the log has for nearly every row, or else a column of zeros.

        A gap takes the loss of a random other row. A fixed value would give away which are gaps.
        """
        numbers, rng = y[:, np.isnan(y).mean(axis=0) <= _FEW_GAPS], np.random.default_rng(0)
        for column in numbers.T:
            gaps = np.isnan(column)
            column[gaps] = rng.choice(column[~gaps], gaps.sum())
        return numbers if numbers.size else np.zeros((len(y), 1))


def _chosen(table: Floats, decision: Ints) -> Floats:
    return np.where(decision == NO_ANSWER, 1.0, table[np.arange(len(table)), decision])
