"""What training starts from, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.folds import Folds, restrict_folds
from .._data.sampling import sample_rows, sampling_weights
from .._policy.graph import Graph
from .._policy.policy import Router, Stage
from .._selection.training_log import TrainingLog
from .._stages.features import FeatureMap
from .._training.fit import Trained
from .._training.node_table import MAX_TUNING_ROWS
from .._typing import Bools, Floats, Ints, Matrix
from .block import HingeBlock
from .router import SurrogateRouter

#: Tuning takes enough rows that the rarest class has this many, and so many for each feature.
_ROWS_OF_A_CLASS, _ROWS_A_FEATURE = 2000, 80
#: The gain router needs this many whatever the stages are.
_LEAST_TUNING_ROWS = 12_000


@dataclass(frozen=True)
class JointProblem:
    """The stages' features and blocks: all that does not depend on the deferral cost."""

    feature_maps: list[FeatureMap | None]  # None for an option that no row bought
    blocks: list[HingeBlock]
    cheap_columns: Callable[[Ints | slice], Matrix]
    folds: Folds
    seed: int
    skewed_log: TrainingLog | None = None  # if having an option tells of y
    kernels: Sequence[Any] = ()  # each stage's, as ``kernel_`` reports them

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

    def sample(self) -> tuple[Ints, "JointProblem"]:
        """Return the rows that tuning uses, and the problem on them."""
        y, bought = self.blocks[0].y, np.asarray(self.known[:, 1:].any(axis=1))
        mask = sample_rows(y, self._enough(), self.seed, bought)
        rows = np.flatnonzero(mask)
        if mask.all():
            return rows, self
        weight = self.blocks[0].weight[rows] * sampling_weights(y, mask, bought)
        return rows, JointProblem(
            self.feature_maps,
            [replace(block.take(rows), weight=weight) for block in self.blocks],
            lambda picked: self.cheap_columns(rows[picked]),
            restrict_folds(self.folds, mask),
            self.seed,
        )


def emphasis(routes: Floats, stage: int) -> Floats | float:
    """Return the router's weights on a stage. One that no row may use is trained on all."""
    return routes[:, stage] if routes[:, stage].any() else 1.0


def with_history(
    problem: JointProblem,
    stages: Sequence[Stage],
    router: Router | None,
    history: list[float],
    n_iter: int,
) -> Trained:
    """Return a choice among options, with the attributes that tell how its training went."""
    attributes = {
        "kernel_": problem.kernels,
        "alpha_": np.array([block.alpha for block in problem.blocks]),
        "solver_": [block.solver.name for block in problem.blocks],
        "router_": "surrogate" if isinstance(router, SurrogateRouter) else "gain",
        "objective_history_": np.array(history),
        "n_rounds_": len(history) - 1,
        "n_iter_": n_iter,
    }
    return Trained(Graph.star(len(stages) - 1), stages, {0: router} if router else {}, attributes)
