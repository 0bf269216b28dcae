"""Classification in which missing one class costs extra: the Lagrangian of a recall to keep."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from .._typing import Floats, Ints
from .base import Task, Uncertainty
from .classes import Classes, softmax

#: The position of one class, or of several.
Label: TypeAlias = int | list[int]


def chance_of(proba: Floats, label: Label) -> Floats:
    return proba[:, np.atleast_1d(label)].sum(axis=1)


@dataclass(frozen=True)
class MissPenalty(Classes):
    """The task ``usual``, with ``extra`` units more for each case that is missed.

    A case is a row of the class ``label``, or of any of several. Any of them, as the answer, finds
    it.
    """

    usual: Classes
    label: Label
    extra: float

    @classmethod
    def of(cls, usual: Any, label: Label, extra: float) -> "MissPenalty":
        return cls(usual.classes, None, usual, label, extra, knots=usual.knots)

    @property
    def unit(self) -> float:
        return self.usual.unit

    @property
    def ceiling(self) -> Floats | float:
        return self.usual.ceiling  # to answer with the label never loses more than it did

    @cached_property
    def regret(self) -> Floats:
        is_label = np.isin(np.arange(len(self.classes)), self.label)
        return self.usual.regret + self.extra * np.outer(is_label, ~is_label)

    def take(self, rows: Any) -> "MissPenalty":
        return replace(self, usual=self.usual.take(rows))  # type: ignore[arg-type]

    def _by_decision(self, proba: Floats) -> Floats:
        misses = ~np.isin(np.arange(len(self.classes)), self.label)
        return self.usual._by_decision(proba) + np.outer(
            self.extra * chance_of(proba, self.label), misses
        )

    def decide(self, output: Floats) -> Ints:
        return self._by_decision(softmax(output)).argmin(axis=1)

    def loss(self, y: Ints, decision: Ints) -> Floats:
        missed = np.isin(y, self.label) & ~np.isin(decision, self.label)
        return self.usual.loss(y, decision) + self.extra * missed

    def uncertainty(self, output: Floats) -> Uncertainty:
        # A test that clears rows is not as good at catching them, so each side of the boundary has
        # a basis of its own.
        loss, basis, proba = super().uncertainty(output)
        found = np.isin(self.decide(output), self.label)[:, None]
        hats = 3 * loss[:, None] * basis[:, :-3]
        proba[:, self.label] *= 1 + self.extra
        proba /= proba.sum(axis=1, keepdims=True)
        last = [3 * loss, 3 * loss**2, chance_of(proba, self.label)]
        return Uncertainty(loss, np.column_stack([hats * found, hats * ~found, *last]), proba)


def log_extra_to_find(task: Any, label: Label, output: Floats) -> Floats:
    """Return the logarithm of the extra cost of a miss at which each row is given the label.

    It is minus infinity for a row that has the label anyway.
    """
    losses = task._by_decision(softmax(output))
    label = np.atleast_1d(label).tolist()
    log_chance = np.logaddexp.reduce(output[:, label], axis=1) - np.logaddexp.reduce(output, axis=1)
    # Among rows with nothing at stake, the likeliest are found first.
    gap = np.maximum(losses[:, label].min(axis=1) - losses.min(axis=1), 1e-12)
    return np.where(np.isin(task.decide(output), label), -np.inf, np.log(gap) - log_chance)


def best_among(task: Task, label: Label, output: Floats) -> Ints:
    """Return for each row the one of these classes that has the least expected loss."""
    labels = np.atleast_1d(label)
    losses = [task.expected_loss(output, np.full(len(output), one)) for one in labels]
    return labels[np.argmin(losses, axis=0)]
