"""What a policy costs in each row, and the intervals of its risk."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._policy.prices import Prices
from .._tasks.base import Task
from .._tasks.classes import Classes
from .._tasks.models import Models
from .._training.evaluation import Evaluation, Outcome
from .._typing import Floats, Ints
from ._interval import Bounds, Draws

Interval = tuple[float, float, float]


def cost_bounds(task: Task, truth: np.ndarray) -> Bounds:
    """Return the least and the most that an answer can cost."""
    if isinstance(task, Models):
        losses = task.lowest + task.unit * np.r_[0, 1, truth[~np.isnan(truth)]]
        return float(losses.min()), float(losses.max())
    if not isinstance(task, Classes):
        return 0.0, np.inf
    costs = np.arange(2.0) if task.cost_matrix is None else task.cost_matrix
    return float(costs.min()), float(costs.max())


@dataclass(frozen=True)
class RowCosts:
    """A policy's values for each row, in money. On a log they are right only on average.

    The two functions take the rows' weights, as the methods of ``Outcome`` do.
    """

    error_cost: Floats
    spend: Floats
    buys: np.ndarray
    chosen: Floats | None  # 1 in the column of the predicted class
    bounds: Bounds  # of the error cost
    is_estimate: bool
    share_uncovered: Callable[[Floats], float]
    slack: Callable[[Floats], Floats]

    @classmethod
    def of(cls, evaluation: Evaluation, outcome: Outcome, prices: Prices) -> "RowCosts":
        classes = evaluation.task.classes
        return cls(
            outcome.error_cost,
            outcome.spend(prices),
            outcome.buys,
            None if classes is None else outcome.chosen(len(classes)),
            cost_bounds(evaluation.task, evaluation.truth),
            not evaluation.is_complete,
            outcome.share_uncovered,
            outcome.slack,
        )

    @property
    def loss(self) -> Floats:
        return self.error_cost + self.spend

    def take(self, rows: Ints) -> "RowCosts":
        def among_all(weight: Floats) -> Floats:
            return np.bincount(rows, weight, len(self.spend)).astype(np.float64)

        return replace(
            self,
            error_cost=self.error_cost[rows],
            spend=self.spend[rows],
            buys=self.buys[rows],
            chosen=None if self.chosen is None else self.chosen[rows],
            share_uncovered=lambda weight: self.share_uncovered(among_all(weight)),
            slack=lambda weight: self.slack(among_all(weight)),
        )

    def means(self, weight: Floats) -> tuple[float, float]:
        """Return the mean error cost and the mean spend, at values that they can have."""
        error_cost, spend = (np.average(v, weights=weight) for v in (self.error_cost, self.spend))
        return float(np.clip(error_cost, *self.bounds)), max(float(spend), 0.0)

    def risk(self, draws: Draws, confidence: float) -> Interval:
        (least, most), spend = self.bounds, self.spend[draws.weight > 0].clip(0)
        risk, bounds = sum(self.means(draws.weight)), (least + spend.min(), most + spend.max())
        found = draws.interval(self.loss, bounds, confidence)
        return _around(risk, found, self.slack(draws.weight), bounds)

    def excess_over(self, other: "RowCosts", draws: Draws, confidence: float) -> Interval:
        """Return this policy's risk minus another's, with the interval of the paired rows."""
        if other is self:
            return 0.0, 0.0, 0.0
        weight, width = draws.weight, self.bounds[1] - self.bounds[0]
        spend = (self.spend - other.spend)[weight > 0]
        excess = sum(self.means(weight)) - sum(other.means(weight))
        bounds = spend.min() - width, spend.max() + width
        found = draws.interval(self.loss - other.loss, bounds, confidence)
        return _around(excess, found, self.slack(weight) - other.slack(weight)[::-1], bounds)


def _around(value: float, found: Interval, slack: Floats, bounds: Bounds) -> Interval:
    """Widen an interval for the rows that a log can't judge, and so that it holds the value."""
    low, high = np.clip(found[1:] + slack, *bounds)
    return value, float(np.minimum(low, value)), float(np.maximum(high, value))
