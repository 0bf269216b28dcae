"""Regression. An output holds a location, its expected loss, and how that compares with other rows.

y and decisions are in the user's units. Locations are in the task's *standard* units, in which the
median is 0 and the best constant loses 1, so that no learner depends on the unit of y.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import erf

from .._data.checks import MAX_NUMBER, check_choice, read_numbers
from .._storage.codec import stored
from .._typing import Floats, Table
from .base import Task, TaskReader, Uncertainty

#: For each loss, the power to which it raises the size of an error.
POWERS = {"squared_error": 2, "absolute_error": 1}
#: Standard values are rounded to so many places, which makes them equal in any unit of y.
_PLACES = 9
#: Below this an expected loss is only rounding error.
_LEAST_LOSS = 1e-18
#: Where the basis bends, in the logarithm of a row's expected loss over the mean one.
_KNOTS = (-3, -1.5, -0.75, 0, 0.75, 1.5, 3)
#: A value is far out beyond this multiple of the size that all but this share of them stay within.
#: Normal errors never are, and neither are rare events that make up much of a mean.
_FAR, _OUTER_SHARE = 2.0, 0.005
#: From 50 rows on, that share leaves out at least this many.
_OUTER_ROWS = 2
#: A tail starts at this multiple of the size that nine in ten errors stay within, and is one-sided
#: if its mean is this many standard errors from zero.
_NEAR, _SKEW_EVIDENCE = 2.0, 2.5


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
    """Return the size beyond which one of these errors is far out."""
    size, outer = np.abs(errors), max(_OUTER_SHARE, _OUTER_ROWS / max(len(errors), 50))
    return _FAR * (quantile(size, weight, 1 - outer) or float(size.max()) or 1.0)


def noise_limit(errors: Floats, weight: Floats) -> float:
    """Return the size beyond which errors are taken for noise.

    Tails that go both ways are noise, and are cut short. A one-sided tail is part of the mean.
    """
    far, near = reach(errors, weight), _NEAR * quantile(np.abs(errors), weight, 0.9)
    excess = weight * (np.clip(errors, -far, far) - np.clip(errors, -near, near))
    is_noise = abs(excess.sum()) <= _SKEW_EVIDENCE * np.linalg.norm(excess)
    return near if 0 < near < far and is_noise else far


def as_output(location: Floats, loss: Floats, mean_loss: float) -> Floats:
    loss = np.maximum(loss, _LEAST_LOSS)
    return np.column_stack([location, loss, loss / max(mean_loss, _LEAST_LOSS)])


@stored("numbers")
@dataclass(frozen=True)
class Numbers(Task):
    """The unit is the best constant's mean loss in training, with far outliers drawn in."""

    power: int
    centre: float  # the median
    scale: float
    far: float  # the reach of y, in standard units
    noise: float  # its noise limit
    knots: tuple[float, ...] = _KNOTS
    lowest: float = -np.inf  # 0 if y is never negative
    highest: float = np.inf  # 0 if it is never positive

    @classmethod
    def of(cls, y: Floats, weight: Floats, power: int) -> "Numbers":
        centre = quantile(y, weight, 0.5)
        far = reach(y - centre, weight)
        near = np.clip((y - centre) / far, -1, 1)
        errors = np.abs(near - best_constant(near, weight, power))
        scale = far * float(np.average(errors**power, weights=weight) ** (1 / power)) or 1.0
        limits = np.round(np.array([far, noise_limit(y - centre, weight)]) / scale, _PLACES)
        far, noise = np.maximum(limits, 10.0**-_PLACES)
        lowest, highest = 0.0 if y.min() >= 0 else -np.inf, 0.0 if y.max() <= 0 else np.inf
        return cls(power, centre, scale, far, noise, lowest=lowest, highest=highest)

    @property
    def unit(self) -> float:
        return self.scale**self.power

    @property
    def n_outputs(self) -> int:
        return 3

    def read_y(self, y: Any, X: Table) -> Floats:
        return read_numbers(y, X)

    def standard(self, y: Floats) -> Floats:
        return np.round((y - self.centre) / self.scale, _PLACES)

    def decide(self, output: Floats) -> Floats:
        return np.clip(self.centre + self.scale * output[:, 0], self.lowest, self.highest)

    def _error(self, y: Floats, decision: Floats) -> Floats:
        return np.round(np.abs(y - decision) / self.scale, _PLACES)

    def _tamed(self, error: Floats, limit: float) -> Floats:
        """Return the loss, which grows only linearly beyond ``limit``, as Huber's does."""
        if self.power == 1:
            return error
        near = np.minimum(error, limit)
        return near * (2 * error - near)

    def loss(self, y: Floats, decision: Floats) -> Floats:
        # A typo must not take over the total, by which the search measures its savings.
        bounds = self.centre + 2 * self.scale * self.far * np.array([-1, 1])
        return self._tamed(self._error(np.clip(y, *bounds), np.clip(decision, *bounds)), self.noise)

    def cost(self, y: Floats, decision: Floats) -> Floats:
        return np.abs(y - decision) ** self.power

    def benchmark(self, y: Floats, weight: Floats) -> float:
        errors = self.cost(y, np.array(best_constant(y, weight, self.power)))
        return float(np.average(errors, weights=weight))

    def expected_loss(self, output: Floats, decision: Floats) -> Floats:
        shift, loss = self._error(self.decide(output), decision), output[:, 1] + _LEAST_LOSS
        if self.power == 2:
            return loss + self._tamed(shift, self.far)
        ratio = shift / (np.sqrt(np.pi) * loss)  # the mean size of a shifted normal error
        return loss * np.exp(-(ratio**2)) + shift * erf(ratio)

    def log_loss(self, y: Floats, output: Floats) -> Floats:
        return self.loss(y, self.decide(output))

    def uncertainty(self, output: Floats) -> Uncertainty:
        location, loss, relative = output.T
        knot = np.interp(np.log(relative + _LEAST_LOSS), self.knots, np.arange(len(self.knots)))
        hats = np.maximum(1 - np.abs(knot[:, None] - np.arange(len(self.knots))), 0)
        level = np.arcsinh(location)
        basis = np.column_stack([hats, np.arcsinh(relative), level / 2, level**2 / 2])
        return Uncertainty(loss, basis, level[:, None])

    def as_numbers(self, y: Floats) -> Floats:
        """Return standard values, on a logarithmic scale beyond the noise limit."""
        size = np.minimum(np.abs(standard := self.standard(y)), self.far) / self.noise
        damped = np.minimum(size, 1) + np.log(np.maximum(size, 1))
        return np.copysign(self.noise * damped, standard)[:, None]

    def from_estimate(self, estimate: Floats, y: Floats) -> Floats:
        mean_loss = float((np.abs(self.as_numbers(y) - estimate) ** self.power).mean())
        excess = np.clip(np.abs(estimate[:, 0]) / self.noise - 1, 0, np.log(self.far / self.noise))
        location = np.clip(estimate[:, 0], -self.noise, self.noise) * np.exp(excess)
        return as_output(location, np.full(len(y), mean_loss), mean_loss)


def regression(loss: str) -> TaskReader:
    def make_task(y: Floats, cheap: Table, weight: Floats) -> tuple[Task, Floats]:
        check_choice(loss, "loss", POWERS)
        if len(y) < 2:
            raise ValueError("Cross-fitting needs two rows of positive weight, but got 1 sample.")
        if 0 < np.ptp(y) < 1 / MAX_NUMBER:
            raise ValueError(f"y varies by less than {1 / MAX_NUMBER:g}. Scale it up.")
        return Numbers.of(y, weight, POWERS[loss]), y

    return TaskReader(read_numbers, make_task)
