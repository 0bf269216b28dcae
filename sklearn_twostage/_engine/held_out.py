"""All that a router learns from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._data.folds import Folds
from .._learners.view import View
from .._tasks.base import Task
from .._typing import Bools, Floats, Ints
from .graph import Node

#: The observed gain is unbiased but noisy. The expected one is smooth but trusts the later stage's
#: output, which a fixed kernel gets wrong more often. These are the expected gain's shares.
_TRUST_FLEXIBLE, _TRUST_FIXED = 0.75, 0.3
#: Routers and tuning use at most this many rows that bought something, and as many that did not.
#: They have few parameters, so more rows would only take longer.
MAX_TUNING_ROWS = 50_000
#: Two edges weigh the rows alike if the ratio of their weights varies by no more than this share.
_LIKE_WEIGHTS = 0.1


class Gains(NamedTuple):
    """What going from one node to another did for each row. Rows of weight zero can't tell."""

    weight: Floats
    observed: Floats  # the fall in the loss
    target: Floats  # the same, mixed with the fall that the later stage expects
    learned: Floats  # the fall in the surprise

    def pairs(self, other: "Gains") -> bool:
        """Tell whether the noise of another edge may be subtracted, row by row.

        On a selective log that noise has mean zero only under the other edge's own weights.
        """
        both = (self.weight > 0) & (other.weight > 0)
        ratio = self.weight[both] / other.weight[both]
        return bool(both.any() and ratio.std() <= _LIKE_WEIGHTS * ratio.mean())


@dataclass(frozen=True)
class HeldOut:
    """What each node's stage says of training rows that it has not seen.

    Attributes
    ----------
    views : dict of Node to View
        Of all rows. Those of weight zero hold placeholders.
    weights : dict of Node to ndarray of shape (n_rows,)
        How much a row counts at a node: zero if it lacks a group, or if no fold tested it.
    draws : ndarray of shape (n_rows,)
        The same number for copies of a row, which are no more evidence than one.
    flexible : bool
        Whether the outputs come from flexible learners, and not from one fixed kernel.
    trust : float or None
        The expected gain's share in the routers' target, if not the usual one.
    silent : callable or None
        From a node to the rows of a kind that never had its groups. No gain is credited to them.
    """

    task: Task
    y: np.ndarray
    views: dict[Node, View]
    weights: dict[Node, Floats]
    folds: Folds
    draws: Ints
    flexible: bool = True
    trust: float | None = None
    silent: Callable[[Node], Bools] | None = None
    _gains: dict[tuple[Node, Node], Gains] = field(default_factory=dict)

    @property
    def _trust(self) -> float:
        return self.trust or (_TRUST_FLEXIBLE if self.flexible else _TRUST_FIXED)

    def loss(self, node: Node) -> Floats:
        return self.task.loss(self.y, self.task.decide(self.views[node].output))

    def gains(self, node: Node, later: Node) -> Gains:
        if (node, later) not in self._gains:
            task, before, after = self.task, self.views[node].output, self.views[later].output
            now, then = task.decide(before), task.decide(after)
            observed = task.loss(self.y, now) - task.loss(self.y, then)
            expected = task.expected_loss(after, now) - task.expected_loss(after, then)
            self._gains[node, later] = Gains(
                self.weights[later] * (self.weights[node] > 0),
                observed,
                self._trust * expected + (1 - self._trust) * observed,
                task.surprise(self.y, before) - task.surprise(self.y, after),
            )
        return self._gains[node, later]

    def in_hindsight(self, node: Node, later: Node, last: Floats) -> Gains:
        """Return the gains as judged by the output at which each row ends, which knows the most.

        A stage on the way may be too sure where it lacks a result, and so overrate its own gain.
        """
        gains, task, after = self.gains(node, later), self.task, self.views[later].output
        now, then = task.decide(self.views[node].output), task.decide(after)
        first, second = (
            task.expected_loss(output, now) - task.expected_loss(output, then)
            for output in (after, last)
        )
        return gains._replace(target=gains.target + self._trust * (second - first))


def tuning_rows(bought: Bools, seed: int, size: int = MAX_TUNING_ROWS) -> Bools:
    """Sample the rows that bought something, and apart from them those that did not."""
    order = np.random.default_rng(seed).permutation(len(bought))
    mask = np.zeros(len(order), dtype=bool)
    mask[order[bought[order]][:size]] = mask[order[~bought[order]][:size]] = True
    return mask


def z_score(values: Floats, weight: Floats, draws: Ints | None = None) -> float:
    """Return the weighted mean of ``values`` in standard errors, taking zero as their mean.

    The error has the sandwich form, which holds whatever the weights stand for: each independent
    draw adds the square of its weighted total. ``draws`` numbers them; by default each row is one.
    """
    totals = weight * values if draws is None else np.bincount(draws, weight * values)
    return float(totals.sum() / np.sqrt(max(float(totals @ totals), 1e-300)))
