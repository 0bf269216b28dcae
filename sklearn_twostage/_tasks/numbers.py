"""Regression. An output holds a location, its expected loss, and how that compares with other rows.

y and decisions are in the user's units. Locations are in the task's *standard* units, in which the
best constant is 0 and loses 1, so that no learner depends on the unit of y.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import erf

from .._typing import Floats
from .base import Doubt, Task

#: For each loss, the power to which it raises the size of an error.
POWERS = {"squared_error": 2, "absolute_error": 1}
#: Standard values are rounded to so many places, which makes them equal in any unit of y.
_PLACES = 9
#: Below this an expected loss is only rounding error.
_LEAST_LOSS = 1e-18
#: Where the basis bends, in the logarithm of a row's expected loss over the mean one.
_KNOTS = np.array([-3, -1.5, -0.75, 0, 0.75, 1.5, 3])
#: An error counts as far out from this many times the size that nine in ten errors stay within.
_FAR = 4.0


def best_constant(y: Floats, weight: Floats, power: int) -> float:
    """Return the weighted mean for the squared error, and the median for the absolute one."""
    if power == 2:
        return float(y[0] + np.average(y - y[0], weights=weight))  # exact for a constant y
    return quantile(y, weight, 0.5)


def quantile(values: Floats, weight: Floats, share: float) -> float:
    order = np.argsort(values)
    mass = np.cumsum(weight[order])
    return float(values[order[np.searchsorted(mass, (share - 1e-12) * mass[-1])]])


def reach(errors: Floats, weight: Floats) -> float:
    """Return the size beyond which one of these errors is far out. Normal errors never are."""
    size = np.abs(errors)
    usual = max(quantile(size, weight, 0.9), float(np.average(size, weights=weight)))
    return max(_FAR * usual, 10.0**-_PLACES)


def as_output(location: Floats, loss: Floats, mean_loss: float) -> Floats:
    loss = np.maximum(loss, _LEAST_LOSS)
    return np.column_stack([location, loss, loss / max(mean_loss, _LEAST_LOSS)])


@dataclass(frozen=True)
class Numbers(Task):
    """The unit is the mean loss of the best constant, ``centre``, on the training rows."""

    power: int
    centre: float
    scale: float
    far: float  # in standard units

    @classmethod
    def of(cls, y: Floats, weight: Floats, power: int) -> "Numbers":
        centre = best_constant(y, weight, power)
        scale = float(np.average(np.abs(y - centre) ** power, weights=weight) ** (1 / power)) or 1.0
        middle = quantile(y, weight, 0.5)
        return cls(power, centre, scale, round(reach((y - middle) / scale, weight), _PLACES))

    @property
    def unit(self) -> float:
        return self.scale**self.power

    def standard(self, y: Floats) -> Floats:
        return np.round((y - self.centre) / self.scale, _PLACES)

    def decide(self, output: Floats) -> Floats:
        return self.centre + self.scale * output[:, 0]

    def _error(self, y: Floats, decision: Floats) -> Floats:
        return np.round(np.abs(y - decision) / self.scale, _PLACES)

    def _tamed(self, error: Floats) -> Floats:
        """Return the loss, which grows only linearly beyond ``far``, as Huber's does."""
        if self.power == 1:
            return error
        near = np.minimum(error, self.far)
        return near * (2 * error - near)

    def loss(self, y: Floats, decision: Floats) -> Floats:
        return self._tamed(self._error(y, decision))

    def cost(self, y: Floats, decision: Floats) -> Floats:
        return np.abs(y - decision) ** self.power

    def benchmark(self, y: Floats, weight: Floats) -> float:
        errors = self.cost(y, np.array(best_constant(y, weight, self.power)))
        return float(np.average(errors, weights=weight))

    def expected_loss(self, output: Floats, decision: Floats) -> Floats:
        shift, loss = self._error(self.decide(output), decision), output[:, 1] + _LEAST_LOSS
        if self.power == 2:
            return loss + self._tamed(shift)
        ratio = shift / (np.sqrt(np.pi) * loss)  # the mean size of a shifted normal error
        return loss * np.exp(-(ratio**2)) + shift * erf(ratio)

    def surprise(self, y: Floats, output: Floats) -> Floats:
        return self.loss(y, self.decide(output))

    def doubt(self, output: Floats) -> Doubt:
        location, loss, relative = output.T
        knot = np.interp(np.log(relative + _LEAST_LOSS), _KNOTS, np.arange(len(_KNOTS)))
        hats = np.maximum(1 - np.abs(knot[:, None] - np.arange(len(_KNOTS))), 0)
        level = np.arcsinh(_FAR * location / self.far)
        basis = np.column_stack([hats, np.arcsinh(relative), level / 2, level**2 / 2])
        return Doubt(loss, basis, level[:, None])

    def as_numbers(self, y: Floats) -> Floats:
        standard = self.standard(y)
        return np.clip(standard, *np.median(standard) + np.array([-self.far, self.far]))[:, None]

    def from_estimate(self, estimate: Floats, y: Floats) -> Floats:
        mean_loss = float((np.abs(self.as_numbers(y) - estimate) ** self.power).mean())
        return as_output(estimate[:, 0], np.full(len(y), mean_loss), mean_loss)
