"""A latent class model, which answers from any set of groups and tells what each other would add.

Each class is a mixture of components, in which the columns are independent histograms. So it takes
flags, counts and skewed values as they are, and a missing column is simply left out.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._data.tables import StageInputs
from ..._storage.codec import stored
from ..._tasks.base import Task
from ..._tasks.classes import softmax
from ..._typing import Bools, Floats, Ints
from ..calibration import Pool
from ..view import View
from .columns import shown

#: The most pairs of a row and an outcome, over all classes, that are weighed at once.
_MAX_CELLS = 2**17


class Location(NamedTuple):
    """Where the columns that some rows have put them."""

    evidence: Floats  # by class, the log-likelihood of the costly columns given the cheap ones
    components: Floats  # the chance of each, given its class


@stored("mixture")
@dataclass(frozen=True)
class Mixture:
    """The chance of the columns, given each class.

    Attributes
    ----------
    read, owner : ndarray of shape (n_columns,)
        The positions of the columns that it reads, and their groups; -1 for a cheap one.
    cuts : ndarray of shape (n_columns, n_bins - 1)
        The borders of the bins. Spare ones are infinite.
    shares : ndarray of shape (n_classes, n_components)
        Each component's share of its class. Spare ones have none.
    histograms : ndarray of shape (n_classes, n_components, n_columns, n_bins)
    """

    read: Ints
    owner: Ints
    cuts: Floats
    shares: Floats
    histograms: Floats

    @cached_property
    def _chances(self) -> Floats:
        """By class, component and outcome, which is a column's bin."""
        # In single precision a row's answer would depend on the size of its batch.
        return self.histograms.reshape(*self.shares.shape, -1).astype(float)

    @cached_property
    def _logs(self) -> Floats:
        """By outcome, and by class and component."""
        return np.log(self._chances.reshape(self.shares.size, -1).T.copy() + 1e-30)

    def bins(self, columns: Floats) -> Ints:
        return np.asarray((columns[:, self.read, None].astype(np.float32) > self.cuts).sum(axis=2))

    def locate(self, bins: Ints, has: Bools) -> Location:
        total, components = self._likelihood(bins, shown(has, self.owner))
        if (is_cheap := self.owner < 0).any():
            total -= self._likelihood(bins, np.broadcast_to(is_cheap, bins.shape))[0]
        return Location(total, components)

    def _likelihood(self, bins: Ints, known: Bools) -> tuple[Floats, Floats]:
        row, column = known.nonzero()
        outcome = column * self.histograms.shape[3] + bins[row, column]
        seen = sparse.csr_array((np.ones(len(row)), (row, outcome)), (len(bins), len(self._logs)))
        logs = (seen @ self._logs).reshape(-1, *self.shares.shape) + np.log(self.shares + 1e-300)
        top = logs.max(axis=2, keepdims=True)
        mass = np.exp(np.maximum(logs - top, -50))
        total = mass.sum(axis=2, keepdims=True)
        return (top + np.log(total))[:, :, 0], mass / total

    def information(self, components: Floats, belief: Floats, n_groups: int) -> Floats:
        """Return by how much each group is expected to lower the entropy of the ``belief``.

        Each column of a group is taken to remove its share of what the others leave.
        """
        joint = (belief[:, :, None] * components).swapaxes(0, 1)
        left = np.empty((len(belief), len(self.owner)))
        size = max(_MAX_CELLS // self._chances[:, 0].size, 16)
        for rows in (slice(start, start + size) for start in range(0, len(belief), size)):
            outcomes = joint[:, rows] @ self._chances
            entropy = _xlogx(outcomes.sum(axis=0)) - _xlogx(outcomes).sum(axis=0)
            left[rows] = entropy.reshape(len(entropy), len(self.owner), -1).sum(axis=2)
        now = 1e-12 - _xlogx(belief).sum(axis=1, keepdims=True)
        logs = np.log(np.clip(left / now, 1e-12, 1))
        return -now * np.expm1(logs @ (self.owner[:, None] == np.arange(n_groups)))

    def gains(
        self, components: Floats, output: Floats, task: Task, worth: float, n_groups: int
    ) -> Floats:
        """Value each group by its information on the classes, each weighted by its stake.

        Unlike the fall in the loss, that also counts what does not change the answer yet.
        ``worth`` is that of one nat, as a share of the stake.
        """
        classes = np.arange(task.n_outputs)
        stakes = task.loss(classes[:, None, None], classes[:, None]).max(axis=1).T
        mass = softmax(output) * stakes
        total = mass.sum(axis=1, keepdims=True) + 1e-300
        value = worth * total * self.information(components, mass / total, n_groups)
        # No purchase saves more than all of the expected loss. The bound keeps the order.
        loss = task.expected_loss(output, task.decide(output))[:, None] + 1e-100
        return (loss * np.tanh(value / loss)).round(12)  # rounding lets equal columns tie


def _xlogx(values: Floats) -> Floats:
    return values * np.log(values + 1e-300)


@stored("mixture_stage")
@dataclass(frozen=True)
class MixtureStage:
    """Adds the mixture's evidence to the first stage's logits.

    Attributes
    ----------
    readers : dict of int to callable
        What gives the columns of each group, and under -1 those of the cheap block.
    owner : ndarray of shape (n_columns,)
        The key in ``readers`` of each of those columns.
    """

    readers: Mapping[int, Callable[[StageInputs], Floats]]
    owner: Ints
    mixture: Mixture
    pool: Pool

    def given(self, prior: Floats, columns: Floats, has: Bools) -> View:
        """``prior`` is the first stage's output. The view's features are for the router."""
        evidence, components = self.mixture.locate(self.mixture.bins(columns), has)
        return View(self.pool([prior, evidence]), columns, components)

    @property
    def estimator(self) -> "MixtureStage":
        return self
