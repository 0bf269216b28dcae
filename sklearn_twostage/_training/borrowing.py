"""On a log, let a stage that has few rows lean on the stage before it, which has more.

A late test may be known for 200 of 2,000 rows. They are enough to learn what it adds, but not to
learn again what the earlier columns say. Pooling the two stages won back most of that loss on four
tables. Handing the earlier output to the later learners as a column won back less.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._policy.graph import Node
from .._stages.calibration import fit_pool
from .._storage.codec import stored
from .._tasks.numbers import Numbers
from .._typing import Floats, Ints, Matrix
from .stage_learner import StageLearner

#: A stage borrows if it has less than this share of the first stage's weight.
_FEW = 0.8
#: The weights of a stage and of the one before it, and the pull towards them, in rows.
_START, _PULL = (0.7, 0.4), 5.0


@stored("mixed_location")
@dataclass(frozen=True)
class _MixedLocation:
    """Moves a regression stage's location by a share of the way to an earlier stage's."""

    share: float

    def __call__(self, outputs: Sequence[Floats]) -> Floats:
        own, earlier = outputs
        return np.column_stack([own[:, 0] + self.share * (earlier - own)[:, 0], own[:, 1:]])


@stored("borrowing_predictor")
@dataclass(frozen=True)
class BorrowingPredictor:
    """A predictor pooled with an earlier stage's, which reads the columns at ``places``."""

    own: Any
    earlier: Any
    places: Ints
    pool: Callable[[Sequence[Floats]], Floats]

    def __call__(self, columns: Matrix) -> Floats:
        return self.pool([self.own(columns), self.earlier(columns[:, self.places])])


class BorrowingLearner(StageLearner):
    """Pools the default stages of a log with those before them. Complete rows need none of it."""

    @cached_property
    def _held_out(self) -> dict[Node, Floats]:
        """Each predictor's outputs, before a subclass adds to them."""
        return {}

    def fit_stages(self, nodes: Sequence[Node]) -> None:
        if not self.data.log or self.templates != (None, None):
            return super().fit_stages(nodes)
        lenders: dict[Node, Node | None] = {}
        waiting = list(nodes)
        while waiting:
            if (node := waiting.pop()) not in lenders and node not in self.stages:
                lender = lenders[node] = self._lender(node)
                waiting += [] if lender is None else [lender]
        super().fit_stages(order := sorted(lenders, key=lambda node: (len(node), node)))
        for node in filter(self.stages.__contains__, order):
            if (lender := lenders[node]) is not None and self.table.weights[node].any():
                self._borrow(node, lender)
            self._held_out[node] = self.table.views[node].output

    def _lender(self, node: Node) -> Node | None:
        if not 0 < self.weight(node).sum() < _FEW * self.data.weight.sum():
            return None
        lender: Node = self.data.log.before(node)
        return lender if self._places(lender, node).size else None

    def _places(self, lender: Node, node: Node) -> Ints:
        """Return the positions of one node's encoded columns among another's."""
        groups = [g for g in (-1, *node) if self.blocks[g + 1][0]]
        widths = [self.blocks[g + 1][1].shape[1] for g in groups]
        return np.flatnonzero(np.repeat([g in (-1, *lender) for g in groups], widths))

    def _borrow(self, node: Node, lender: Node) -> None:
        table, stage, earlier = self.table, self.stages[node], self.stages[lender].predictor
        view, weight, places = table.views[node], table.weights[node], self._places(lender, node)
        outputs = [view.output, self._held_out[lender].copy()]
        if (unseen := (weight > 0) & (table.weights[lender] == 0)).any():
            outputs[1][unseen] = earlier(view.columns[unseen][:, places])
        pool: Any
        if isinstance(table.task, Numbers):
            gap, error = (outputs[1] - view.output)[:, 0], table.task.standard(table.y)
            error = np.clip(error - view.output[:, 0], -table.task.noise, table.task.noise)
            share = weight @ (gap * error) / max(weight @ gap**2, 1e-12)
            pool = _MixedLocation(float(np.clip(share, 0, 1)))
        else:
            pool = fit_pool(outputs, table.y, weight, start=_START, penalty=_PULL)
        predictor = BorrowingPredictor(stage.predictor, earlier, places, pool)
        self.stages[node] = replace(stage, predictor=predictor)
        table.views[node] = replace(view, output=pool(outputs))
