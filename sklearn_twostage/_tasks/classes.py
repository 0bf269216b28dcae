"""Classification. Outputs are logits, which are log-probabilities up to a constant a row."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._typing import Floats, Ints
from .base import Doubt, Task

#: Where the basis bends, in log-odds of the best class: densest where decisions are close.
_KNOTS = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 9])
#: Added to a probability, so that one confident mistake can't dominate the log loss.
_LEAST_PROBABILITY = 1e-3


def softmax(logits: Floats) -> Floats:
    """Like SciPy's, with less overhead on one row and on few classes."""
    by_class = np.ascontiguousarray(logits.T)
    proba = np.exp(by_class - by_class.max(axis=0))
    proba /= proba.sum(axis=0)
    return proba.T


@dataclass(frozen=True)
class Classes(Task):
    """y and decisions are positions in ``classes``. The unit is the cost of the worst error."""

    classes: np.ndarray = field()
    cost_matrix: Floats | None

    @cached_property
    def unit(self) -> float:
        return 1.0 if self.cost_matrix is None else float(np.ptp(self.cost_matrix, axis=1).max())

    @property
    def ceiling(self) -> Floats | float:
        return 1.0

    @cached_property
    def regret(self) -> Floats:
        """The loss of each ``[true, predicted]`` pair. Each row's least entry is 0."""
        if self.cost_matrix is None:
            return 1 - np.eye(len(self.classes))
        return self.in_units(self.cost_matrix - self.cost_matrix.min(axis=1, keepdims=True))

    def _by_decision(self, proba: Floats) -> Floats:
        return proba @ self.regret

    def decide(self, output: Floats) -> Ints:
        if self.cost_matrix is None:
            return output.argmax(axis=1)
        return self._by_decision(softmax(output)).argmin(axis=1)

    def loss(self, y: Ints, decision: Ints) -> Floats:
        return 1.0 * (y != decision) if self.cost_matrix is None else self.regret[y, decision]

    def cost(self, y: Ints, decision: Ints) -> Floats:
        return self.loss(y, decision) if self.cost_matrix is None else self.cost_matrix[y, decision]

    def expected_loss(self, output: Floats, decision: Ints) -> Floats:
        return self._by_decision(softmax(output))[np.arange(len(output)), decision]

    def surprise(self, y: Ints, output: Floats) -> Floats:
        return -np.log(softmax(output)[np.arange(len(y)), y] + _LEAST_PROBABILITY)

    def doubt(self, output: Floats) -> Doubt:
        # A router that is linear in X can't say "defer near the boundary" without this basis.
        proba = softmax(output)
        ranked = np.sort(self._by_decision(proba), axis=1)
        loss, gap = ranked[:, 0], ranked[:, 1] - ranked[:, 0]
        knot = np.interp(np.log1p(gap / (loss + 1e-12)), _KNOTS, np.arange(len(_KNOTS)))
        hats = np.maximum(1 - np.abs(knot[:, None] - np.arange(len(_KNOTS))), 0)
        # The factors give the last three about the range of a hat, so that one penalty suits all.
        return Doubt(loss, np.column_stack([hats, 3 * loss, 3 * loss**2, 1.5 * (1 - gap)]), proba)

    def as_numbers(self, y: Ints) -> Floats:
        indicators = 1.0 * (y[:, None] == np.arange(len(self.classes)))
        return indicators[:, 1:] if len(self.classes) == 2 else indicators

    def from_estimate(self, estimate: Floats, y: Ints) -> Floats:
        shares = np.hstack([1 - estimate, estimate]) if len(self.classes) == 2 else estimate
        # Least squares can't tell a rare class from an impossible one.
        return np.log(np.maximum(shares, 0) + 0.01 / len(self.classes))


@dataclass(frozen=True)
class ClassesByRow(Classes):
    """Each row has a cost matrix of its own. The unit is the training rows' mean worst error."""

    cost_matrix: Floats  # (rows, true, predicted)
    mean_worst_error: float

    @property
    def unit(self) -> float:
        return self.mean_worst_error

    @cached_property
    def regrets(self) -> Floats:
        return self.in_units(self.cost_matrix - self.cost_matrix.min(axis=2, keepdims=True))

    @cached_property
    def regret(self) -> Floats:
        """The mean matrix, for a learner that takes only one. Decisions use each row's own."""
        return self.regrets.mean(axis=0)

    @property
    def ceiling(self) -> Floats:
        return self.regrets.max(axis=(1, 2))[:, None]

    def take(self, rows: Any) -> "ClassesByRow":
        return replace(self, cost_matrix=self.cost_matrix[rows])

    def _by_decision(self, proba: Floats) -> Floats:
        return np.einsum("ik,ikd->id", proba, self.regrets)

    def decide(self, output: Floats) -> Ints:
        # A row with nothing at stake gets its likeliest class.
        return np.where(self.ceiling[:, 0] > 0, super().decide(output), output.argmax(axis=1))

    def loss(self, y: Ints, decision: Ints) -> Floats:
        return self.regrets[np.arange(len(self.regrets)), y, decision]

    def cost(self, y: Ints, decision: Ints) -> Floats:
        return self.cost_matrix[np.arange(len(self.cost_matrix)), y, decision]

    def doubt(self, output: Floats) -> Doubt:
        # Among decisions that are equally close, the gain is in proportion to the expected loss.
        loss, basis, proba = super().doubt(output)
        hats = basis[:, :-3]
        closeness = hats @ np.linspace(1.5, 0, len(_KNOTS))
        last = [3 * loss, closeness, np.log1p(self.ceiling)]
        return Doubt(loss, np.column_stack([3 * loss[:, None] * hats, *last]), proba)
