"""Classification in which missing one class costs extra: the Lagrangian of a recall to keep."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._typing import Floats, Ints
from .base import Doubt
from .classes import Classes, softmax


@dataclass(frozen=True)
class DearMiss(Classes):
    """The task ``usual``, with ``extra`` units more for a row of class ``label`` that is missed."""

    usual: Classes
    label: int
    extra: float

    @classmethod
    def of(cls, usual: Any, label: int, extra: float) -> "DearMiss":
        return cls(usual.classes, None, usual, label, extra)

    @property
    def unit(self) -> float:
        return self.usual.unit

    @property
    def ceiling(self) -> Floats | float:
        return self.usual.ceiling  # to answer with the label never loses more than it did

    def take(self, rows: Any) -> "DearMiss":
        return replace(self, usual=self.usual.take(rows))  # type: ignore[arg-type]

    def _by_decision(self, proba: Floats) -> Floats:
        misses = np.arange(len(self.classes)) != self.label
        return self.usual._by_decision(proba) + np.outer(self.extra * proba[:, self.label], misses)

    def decide(self, output: Floats) -> Ints:
        return self._by_decision(softmax(output)).argmin(axis=1)

    def loss(self, y: Ints, decision: Ints) -> Floats:
        return self.usual.loss(y, decision) + self.extra * ((y == self.label) & (decision != y))

    def doubt(self, output: Floats) -> Doubt:
        # A test that clears rows is not as good at catching them, so each side of the boundary has
        # a basis of its own.
        loss, basis, proba = super().doubt(output)
        found = (self.decide(output) == self.label)[:, None]
        hats = 3 * loss[:, None] * basis[:, :-3]
        proba[:, self.label] *= 1 + self.extra
        proba /= proba.sum(axis=1, keepdims=True)
        last = [3 * loss, 3 * loss**2, proba[:, self.label]]
        return Doubt(loss, np.column_stack([hats * found, hats * ~found, *last]), proba)


def log_extra_to_find(task: Any, label: int, output: Floats) -> Floats:
    """Return the logarithm of the extra cost of a miss at which each row is given the label.

    It is minus infinity for a row that has the label anyway.
    """
    losses = task._by_decision(softmax(output))
    log_chance = output[:, label] - np.logaddexp.reduce(output, axis=1)
    # Among rows with nothing at stake, the likeliest are found first.
    gap = np.maximum(losses[:, label] - losses.min(axis=1), 1e-12)
    return np.where(task.decide(output) == label, -np.inf, np.log(gap) - log_chance)
