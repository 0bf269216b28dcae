"""What training starts from, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._data.folds import Folds, restrict_folds
from .._engine.held_out import MAX_TUNING_ROWS, tuning_rows
from .._engine.policy import Policy
from .._learners.features import FeatureMap
from .._learners.training_log import TrainingLog
from .._typing import Bools, Floats, Ints, Matrix
from .block import HingeBlock

#: Tuning takes enough rows that the rarest class has this many, and so many for each feature.
_ROWS_OF_A_CLASS, _ROWS_A_FEATURE = 2000, 80
#: The gain router needs this many whatever the stages are.
_LEAST_TUNING_ROWS = 12_000


@dataclass(frozen=True)
class Problem:
    """The stages' features and blocks: all that does not depend on the deferral cost."""

    feature_maps: list[FeatureMap | None]  # None for an option that no row bought
    blocks: list[HingeBlock]
    cheap_columns: Callable[[Ints | slice], Matrix]
    folds: Folds
    seed: int
    skewed_log: TrainingLog | None = None  # if having an option tells of y

    @cached_property
    def known(self) -> Bools:
        return np.column_stack([block.known > 0 for block in self.blocks])

    def available(self, costs: Floats) -> Bools:
        """Tell which stages may answer each row: those it has features for, and that can pay."""
        can_pay = costs < self.blocks[0].task.ceiling
        return np.column_stack([np.ones(len(costs), dtype=bool), self.known[:, 1:] & can_pay])

    def _enough(self) -> int:
        """Return how many rows can tune these heads: more for many features or a rare class."""
        shares = np.bincount(self.blocks[0].y) / len(self.known)
        width = max(block.features.shape[1] for block in self.blocks)
        needed = max(_ROWS_A_FEATURE * width, _ROWS_OF_A_CLASS) / shares[shares > 0].min()
        return int(np.clip(needed, _LEAST_TUNING_ROWS, MAX_TUNING_ROWS))

    def sample(self) -> tuple[Ints, "Problem"]:
        """Return the rows that tuning uses, and the problem on them."""
        mask = tuning_rows(np.asarray(self.known[:, 1:].any(axis=1)), self.seed, self._enough())
        rows = np.flatnonzero(mask)
        if mask.all():
            return rows, self
        return rows, Problem(
            self.feature_maps,
            [block.take(rows) for block in self.blocks],
            lambda picked: self.cheap_columns(rows[picked]),
            restrict_folds(self.folds, mask),
            self.seed,
        )


def emphasis(routes: Floats, stage: int) -> Floats | float:
    """Return the router's weights on a stage. One that no row may use is trained on all."""
    return routes[:, stage] if routes[:, stage].any() else 1.0


@dataclass(frozen=True)
class Outcome:
    policy: Policy
    history: list[float]
    n_iter: int
