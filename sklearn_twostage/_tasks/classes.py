"""Classification. Outputs are logits, which are log-probabilities up to a constant a row."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.checks import label_codes, read_labels
from .._data.header import listing
from .._data.input_warnings import warn_if_labels_are_unknown
from .._storage.codec import stored
from .._typing import Floats, Ints, Table
from .base import Task, Uncertainty

#: Where the basis bends, in log-odds of the best class: densest where decisions are close.
_KNOTS = (0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 9)
#: Added to a probability, so that one confident mistake can't dominate the log loss.
_LEAST_PROBABILITY = 1e-3


def softmax(logits: Floats) -> Floats:
    """Like SciPy's, with less overhead on one row and on few classes."""
    by_class = np.ascontiguousarray(logits.T)
    proba = np.exp(by_class - by_class.max(axis=0))
    proba /= proba.sum(axis=0)
    return proba.T


def log_odds(logits: Floats) -> Floats:
    """Return the second of two classes' log-odds, or else every class's log-probability."""
    if logits.shape[1] == 2:
        return logits[:, 1] - logits[:, 0]
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


@stored("classes")
@dataclass(frozen=True)
class Classes(Task):
    """y and decisions are positions in ``classes``. The unit is the cost of the worst error."""

    classes: np.ndarray = field()
    cost_matrix: Floats | None
    knots: tuple[float, ...] = field(default=_KNOTS, kw_only=True)

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    @property
    def error_costs(self) -> Any:
        return self.cost_matrix

    def read_y(self, y: Any, X: Table) -> np.ndarray:
        return read_labels(y, X)

    def code(self, y: np.ndarray) -> Ints:
        codes = label_codes(y, self.classes)
        if self.cost_matrix is not None and (codes < 0).any():
            raise ValueError(
                f"y holds the classes {listing(np.unique(y[codes < 0]))}, which were not "
                "seen in fit, so cost_matrix has no row for them."
            )
        if (codes < 0).any():
            warn_if_labels_are_unknown(y, self.classes)
        return codes

    def answers(self, decision: Ints) -> np.ndarray:
        return self.classes[decision]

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

    def log_loss(self, y: Ints, output: Floats) -> Floats:
        return -np.log(softmax(output)[np.arange(len(y)), y] + _LEAST_PROBABILITY)

    def uncertainty(self, output: Floats) -> Uncertainty:
        # A router that is linear in X can't say "defer near the boundary" without this basis.
        proba = softmax(output)
        ranked = np.sort(self._by_decision(proba), axis=1)
        loss, gap = ranked[:, 0], ranked[:, 1] - ranked[:, 0]
        knot = np.interp(np.log1p(gap / (loss + 1e-12)), self.knots, np.arange(len(self.knots)))
        hats = np.maximum(1 - np.abs(knot[:, None] - np.arange(len(self.knots))), 0)
        # The factors give the last three about the range of a hat, so that one penalty suits all.
        return Uncertainty(
            loss, np.column_stack([hats, 3 * loss, 3 * loss**2, 1.5 * (1 - gap)]), proba
        )

    def as_numbers(self, y: Ints) -> Floats:
        indicators = 1.0 * (y[:, None] == np.arange(len(self.classes)))
        return indicators[:, 1:] if len(self.classes) == 2 else indicators

    def emphasis(self, y: Ints, weight: Floats) -> Floats:
        """Return a factor for each class by which learning should favour it.

        With its rows weighted by what a miss costs, a class's decision falls at even odds, where
        learners are most exact. No class is raised above the commonest, which would then be rare.
        """
        mass, stakes = np.bincount(y, weight, len(self.classes)), self.regret.max(axis=1)
        dearer = stakes / max(stakes[mass.argmax()], 1e-300)
        return np.maximum(np.minimum(dearer, mass.max() / np.where(mass > 0, mass, np.inf)), 1)


@stored("classes_by_row")
@dataclass(frozen=True)
class ClassesByRow(Classes):
    """Each row has a cost matrix of its own. The unit is the training rows' mean worst error."""

    cost_matrix: Floats  # (rows, true, predicted)
    mean_worst_error: float
    function: Callable[[Table], Floats]

    @property
    def error_costs(self) -> Any:
        return self.function

    def on(self, cheap: Table) -> "ClassesByRow":
        return replace(self, cost_matrix=self.function(cheap))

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

    def uncertainty(self, output: Floats) -> Uncertainty:
        # Among decisions that are equally close, the gain is in proportion to the expected loss.
        loss, basis, proba = super().uncertainty(output)
        hats = basis[:, :-3]
        closeness = hats @ np.linspace(1.5, 0, len(self.knots))
        last = [3 * loss, closeness, np.log1p(self.ceiling)]
        return Uncertainty(loss, np.column_stack([3 * loss[:, None] * hats, *last]), proba)
