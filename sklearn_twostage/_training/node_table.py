"""The node table: what every stage says of labelled rows. It is all that a router learns from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._data.folds import Folds
from .._data.sampling import sample_rows, sampling_weights
from .._data.training_data import TrainingData
from .._policy.graph import Node
from .._stages.view import View
from .._tasks.base import Task
from .._tasks.classes import Classes
from .._typing import Bools, Floats, Ints

#: The observed gain is unbiased but noisy. The expected one is smooth but trusts the later stage's
#: output, which a fixed kernel gets wrong more often. These are the expected gain's shares.
_EXPECTED_WEIGHT_FLEXIBLE, _EXPECTED_WEIGHT_FIXED = 0.75, 0.3
#: Routers and tuning use at most this many rows that bought something, and as many that did not.
#: They have few parameters, so more rows would only take longer.
MAX_TUNING_ROWS = 50_000
#: The shares that an earlier stage may have in the belief that judges a purchase.
_EARLIER_SHARES = (0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8)
#: Decisions fall in a tail if missing all of a class costs this multiple of missing the commonest.
_LOPSIDED = 10
#: Two edges weigh the rows alike if the ratio of their weights varies by no more than this share.
_LIKE_WEIGHTS = 0.1
#: The standard errors taken off the mean gain of an unproven step that few rows of a log took.
_CAUTION = 0.5


class Gains(NamedTuple):
    """What going from one node to another did for each row. Rows of weight zero can't tell."""

    weight: Floats
    observed: Floats  # the fall in the loss
    target: Floats  # the same, mixed with the fall that the later stage expects
    learned: Floats  # the fall in the log loss

    def pairs(self, other: "Gains") -> bool:
        """Tell whether the noise of another edge may be subtracted, row by row.

        On a selective log that noise has mean zero only under the other edge's own weights.
        """
        both = (self.weight > 0) & (other.weight > 0)
        if both.sum() < 0.9 * ((self.weight > 0) | (other.weight > 0)).sum():
            return False
        ratio = self.weight[both] / other.weight[both]
        return bool(both.any() and ratio.std() <= _LIKE_WEIGHTS * ratio.mean())


@dataclass(frozen=True)
class NodeTable:
    """What each node's stage says of rows that it has not seen, and how much each counts there.

    Attributes
    ----------
    views : dict of Node to View
        Of all rows. Those of weight zero hold placeholders.
    weights : dict of Node to ndarray of shape (n_rows,)
        How much a row counts at a node: zero if it lacks a group, or if no fold tested it.
    duplicates : ndarray of shape (n_rows,)
        The same number for copies of a row, which are no more evidence than one.
    flexible : bool
        Whether the outputs come from flexible learners, and not from one fixed kernel.
    expected_weight : float or None
        The expected gain's share in the routers' target, if not the usual one.
    no_overlap : callable or None
        From a node to the rows of a kind that never had its groups. No gain is credited to them.
    is_unproven : callable or None
        Tells the nodes whose gains are shrunk by their standard error. Luck on a few rows would
        otherwise pay for all the steps before, and for many more rows than the log has there.
    """

    task: Task
    y: np.ndarray
    views: dict[Node, View]
    weights: dict[Node, Floats]
    folds: Folds
    duplicates: Ints
    flexible: bool = True
    expected_weight: float | None = None
    no_overlap: Callable[[Node], Bools] | None = None
    is_unproven: Callable[[Node], bool] | None = None
    _gains: dict[tuple[Node, Node], Gains] = field(default_factory=dict)

    @property
    def _expected_weight(self) -> float:
        return self.expected_weight or (
            _EXPECTED_WEIGHT_FLEXIBLE if self.flexible else _EXPECTED_WEIGHT_FIXED
        )

    def loss(self, node: Node) -> Floats:
        return self.task.loss(self.y, self._decision(node))

    @cached_property
    def _emphasis(self) -> Floats | None:
        task = self.task
        return task.emphasis(self.y, self.weights[()]) if isinstance(task, Classes) else None

    @property
    def decides_in_a_tail(self) -> bool:
        """Tell whether misses are so dear that only a near certainty changes a decision."""
        if not isinstance(task := self.task, Classes):
            return False
        mass = np.bincount(self.y, self.weights[()], task.n_outputs)
        at_stake = mass * task.regret.max(axis=1)
        return bool(at_stake.max() > _LOPSIDED * at_stake[mass.argmax()])

    def _log_loss(self, output: Floats) -> Floats:
        """Return the log loss as it would be if the dear classes were commoner."""
        if (emphasis := self._emphasis) is None:
            return self.task.log_loss(self.y, output)
        return emphasis[self.y] * self.task.log_loss(self.y, output + np.log(emphasis))

    @cached_property
    def _decisions(self) -> dict[Node, np.ndarray]:
        return {}

    def _decision(self, node: Node) -> np.ndarray:
        if node not in self._decisions:
            self._decisions[node] = self.task.decide(self.views[node].output)
        return self._decisions[node]

    @cached_property
    def _steps(self) -> dict[tuple[Node, Node], tuple[float, Floats]]:
        """By pair of nodes, the earlier one's share in ``belief``, and the gain that it expects."""
        return {}

    def _expected(self, node: Node, later: Node, belief: Floats) -> Floats:
        now, then = self._decision(node), self._decision(later)
        return self.task.expected_loss(belief, now) - self.task.expected_loss(belief, then)

    def _step(self, node: Node, later: Node) -> tuple[float, Floats]:
        if (node, later) not in self._steps:
            before, after = self.views[node].output, self.views[later].output
            weight, share, least = self.weights[later] * (self.weights[node] > 0), 0.0, np.inf
            for trial in () if self.task.must_buy else _EARLIER_SHARES:
                if (loss := float(weight @ self._log_loss(_mix(before, after, trial)))) >= least:
                    break
                share, least = trial, loss
            belief = _mix(before, after, share)
            self._steps[node, later] = share, self._expected(node, later, belief)
        return self._steps[node, later]

    def belief(self, node: Node, later: Node) -> Floats:
        """Return the mixture of two nodes' outputs that predicts best.

        By its own output a later stage gains wherever it disagrees with the earlier one, even if
        it has only learned other noise.
        """
        return _mix(self.views[node].output, self.views[later].output, self._step(node, later)[0])

    def gains(self, node: Node, later: Node) -> Gains:
        if (node, later) not in self._gains:
            observed, share = self.loss(node) - self.loss(later), self._expected_weight
            self._gains[node, later] = Gains(
                self.weights[later] * (self.weights[node] > 0),
                observed,
                share * self._step(node, later)[1] + (1 - share) * observed,
                self._log_loss(self.views[node].output) - self._log_loss(self.views[later].output),
            )
            if self.is_unproven and self.is_unproven(later):
                self._gains[node, later] = self._shrunk(self._gains[node, later])
        return self._gains[node, later]

    def _shrunk(self, gains: Gains) -> Gains:
        if (total := gains.weight @ gains.target) <= 0:
            return gains
        lacking = np.average(gains.weight == 0, weights=self.weights[()])
        error = np.linalg.norm(np.bincount(self.duplicates, gains.weight * gains.observed))
        kept = max(1 - _CAUTION * np.sqrt(lacking) * error / total, 0)
        return gains._replace(target=kept * gains.target)

    def in_hindsight(self, node: Node, later: Node, last: Floats) -> Gains:
        """Return the gains as judged by the belief at which each row ends, which knows the most.

        A stage on the way may be too sure where it lacks a result, and so overrate its own gain.
        """
        gains = self.gains(node, later)
        change = self._expected(node, later, last) - self._step(node, later)[1]
        return gains._replace(target=gains.target + self._expected_weight * change)


def _mix(before: Floats, after: Floats, share: float) -> Floats:
    return after + share * (before - after) if share else after


def training_sample(data: TrainingData, seed: int, size: int = MAX_TUNING_ROWS) -> Bools:
    """Sample the rows that bought something, and apart from them those that did not."""
    classes, bought = _strata(data)
    return sample_rows(classes, size, seed, bought)


def sample_factors(data: TrainingData, rows: Bools) -> Floats:
    """Return what the weights of a sample's rows must be multiplied by: it favours rare classes."""
    classes, bought = _strata(data)
    return sampling_weights(classes, rows, bought)


def _strata(data: TrainingData) -> tuple[Ints, Bools]:
    classes = np.zeros(len(data.y), dtype=np.intp) if data.classes is None else data.y
    return classes, np.asarray(data.bought[:, 1:].any(axis=1))


def z_score(values: Floats, weight: Floats, duplicates: Ints | None = None) -> float:
    """Return the weighted mean of ``values`` in standard errors, taking zero as their mean.

    The error has the sandwich form, which holds whatever the weights stand for: each independent
    draw adds the square of its weighted total. ``duplicates`` numbers them; by default each row is
    one.
    """
    totals = weight * values if duplicates is None else np.bincount(duplicates, weight * values)
    return float(totals.sum() / np.sqrt(max(float(totals @ totals), 1e-300)))
