"""Show the search what a quick learner makes of any set of groups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._data.folds import restrict_folds
from .._policy.graph import Node
from .._stages.calibration import estimate_terms, fit_pool
from .._stages.scout import Scout
from .._stages.view import View
from .._tasks.classes import Classes
from .._typing import Bools, Floats
from .node_table import sample_factors, training_sample
from .search import Scouting
from .stage_learner import StageLearner
from .switches import SwitchSearch
from .voting import VotingLearner, VotingScout

#: The search compares sets of groups on this many rows, which shows every difference that matters.
_SEARCH_ROWS = 5000
#: The pull of the scout's calibration towards its own estimates, in rows.
_PULL = 0.5


class QuickScouting:
    """Runs the scout on a sample of the training rows, and speaks the task's language."""

    def __init__(self, learner: StageLearner, rows: Bools, factors: Floats | None = None) -> None:
        data, folds = learner.data, restrict_folds(learner.folds, rows)
        self.learner, self.rows, self.task = learner, rows, data.task.take(rows)
        self.y, self.target = data.y[rows], self.task.as_numbers(data.y[rows])
        self.tested = np.isin(np.arange(len(self.y)), np.concatenate([test for _, test in folds]))
        blocks = [columns[rows] for _, columns in learner.blocks]
        self.scout = Scout(blocks, self.target, folds, learner.seed)
        self.factors = sample_factors(data, rows) if factors is None else factors
        self.emphasis = np.ones(len(self.y))
        if isinstance(self.task, Classes):
            self.by_class = self.task.emphasis(self.y, data.weight[rows] * self.factors)
            self.emphasis = self.by_class[self.y]
        self.residuals: dict[Node, Floats] = {}

    def view(self, node: Node) -> tuple[View, Floats]:
        weight = self.learner.weight(node)[self.rows] * self.factors
        own = self.emphasis * (weight if weight.any() else self.factors)
        estimate, columns = self.scout.estimate(node, own)
        own = own * self.tested / own[own > 0].mean()
        self.residuals[node] = (self.target - estimate) * own[:, None]
        return View(self._output(estimate, own), columns), weight * self.tested

    def _output(self, estimate: Floats, weight: Floats) -> Floats:
        if not isinstance(self.task, Classes):
            return self.task.from_estimate(estimate, self.y)
        # Least squares alone can't tell a chance of 1 in 100 from 1 in 10,000, as dear misses need.
        terms = estimate_terms(np.c_[1 - estimate, estimate] if len(estimate.T) == 1 else estimate)
        pool = fit_pool(terms, self.y, weight, start=[0.0, 1.0], penalty=_PULL)
        return pool(terms) - np.log(self.by_class)

    def promise(self, node: Node) -> tuple[Floats, Floats]:
        return self.scout.promise(node, self.residuals[node])


def scouted_search(
    learner: StageLearner,
    rows: Bools,
    requires: Sequence[Sequence[int]],
    factors: Floats | None = None,
) -> SwitchSearch:
    """Return a search on a sample. ``factors`` undo the sampling, if the rows are a part of one."""
    # Only for classes is the scout calibrated, so that its outputs can judge one another.
    table = replace(learner.empty_table(rows), flexible=learner.data.classes is not None)
    quick = QuickScouting(learner, rows, factors)
    scouting: Scouting = quick
    if isinstance(learner, VotingLearner) and learner.voters:
        scouting = VotingScout(quick, learner, rows)

    def within(part: Bools) -> SwitchSearch:
        own = rows.copy()
        own[rows] = part
        return scouted_search(learner, own, requires, quick.factors[part])

    return SwitchSearch(table, scouting, requires, learner.progress, quick.scout.blocks, within)


def search_rows(learner: StageLearner) -> Bools:
    """Return the sample of the training rows on which sets of groups are compared."""
    return training_sample(learner.data, learner.seed, _SEARCH_ROWS)
