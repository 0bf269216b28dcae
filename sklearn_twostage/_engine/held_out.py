"""All that a router learns from."""

from dataclasses import dataclass

import numpy as np

from .._data.folds import Folds
from .._learners.view import View
from .._tasks.base import Task
from .._typing import Floats


@dataclass(frozen=True)
class HeldOut:
    """What each node's stage says of training rows that it has not seen.

    Attributes
    ----------
    views : list of View
        For each node, of all rows. Rows of weight zero hold placeholders.
    weight : ndarray of shape (n_rows, n_nodes)
        How much a row counts at a node: zero if it lacks a group, or if no fold tested it.
    flexible : bool
        Whether the outputs come from flexible learners, and not from one fixed kernel.
    """

    task: Task
    y: np.ndarray
    views: list[View]
    weight: Floats
    folds: Folds
    flexible: bool = True

    def losses(self) -> Floats:
        """Return the loss of each node's decision, with shape (n_rows, n_nodes)."""
        decisions = (self.task.decide(view.output) for view in self.views)
        return np.column_stack([self.task.loss(self.y, decision) for decision in decisions])


def z_score(values: Floats, weight: Floats) -> float:
    """Return the weighted mean of ``values`` in standard errors, taking zero as their mean."""
    return float(weight @ values / np.sqrt(max(float(weight @ values**2), 1e-300)))
