"""Small forests, each on the cheap columns and one set of groups (Ho, 1998)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._storage.codec import stored
from ..._typing import Bools, Floats, Ints
from ..forest import Forest
from .columns import Known, shown, within
from .network import N_FOLDS


@stored("subspace_forests")
@dataclass(frozen=True)
class SubspaceForests:
    """They know the local structure that a network smooths away.

    Attributes
    ----------
    sets : ndarray of shape (n_forests, n_groups)
        The groups that each forest reads.
    discount : float
        The weight of a tree that reads one group less than the best that a row can use.
    prior_trees : float
        So many trees count as much as the estimate that they correct.
    """

    sets: Bools
    forests: Sequence[Forest]
    owner: Ints
    discount: float
    prior_trees: float

    def vote(self, forest: int, columns: Floats) -> Floats:
        return self.forests[forest](columns[:, shown(self.sets[[forest]], self.owner)[0]])

    def __call__(self, known: Known, rows: Ints, prior: Floats) -> Floats:
        """Return the mean of ``prior`` and the largest forests that the rows can use."""
        size = np.where(within(self.sets, known.has[rows]), self.sets.sum(axis=1), -np.inf)
        short = size.max(axis=1, keepdims=True, initial=0) - size
        n_trees = np.array([len(forest.roots) for forest in self.forests])
        n_trees = n_trees if known.fold is None else n_trees // N_FOLDS
        weight = (short <= 1) * self.discount**short * n_trees
        total = self.prior_trees * prior
        for forest in np.flatnonzero(weight.any(axis=0)).tolist():
            own = np.flatnonzero(weight[:, forest])
            total[own] += weight[own, forest, None] * with_first_class(
                known.vote(forest, rows[own]), prior.shape[1]
            )
        return total / (self.prior_trees + weight.sum(axis=1, keepdims=True))


def with_first_class(votes: Floats, n_outputs: int) -> Floats:
    """A forest for two classes gives only the second one's share."""
    return votes if votes.shape[1] == n_outputs else np.hstack([1 - votes, votes]).clip(0)
