"""The policy that chooses row by row: any purchase may follow any other."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.purchased_cells import PurchasedCells
from .._stages.any_subset.columns import within
from .._stages.any_subset.mixture import Mixture, MixtureStage
from .._stages.view import View
from .._storage.codec import stored
from .._tasks.base import Task
from .._typing import Bools, Floats, Ints
from .graph import Graph
from .loop import Trace
from .step import Saving, Step, stacked

#: Rows that are located at once, which bounds the memory of their components.
_CHUNK_ROWS = 1024


@stored("lattice")
class Lattice(Graph):
    """All sets of groups, which are too many to number.

    Only the empty and the full set are nodes. Node 0 also stands for every set between them, so
    each of its edges leads back to it, and a step depends on the trace. The second node's stage is
    a ``MixtureStage``, which answers for any set.

    Attributes
    ----------
    requires : ndarray of shape (n_groups, n_groups)
        For each group, those that a row must have before it buys it.
    depth : int
        The most purchases of a row.
    """

    def __init__(self, offered: Bools, requires: Bools, depth: int) -> None:
        groups = np.flatnonzero(offered).tolist()
        super().__init__([tuple(groups)], len(offered))
        self.edges[0], self.requires, self.depth = dict.fromkeys(groups, 0), requires, depth

    def is_open(self, has: Bools, bought: Bools) -> Bools:
        """Tell which groups each row may buy next."""
        has_room = bought.sum(axis=1, keepdims=True) < self.depth
        return self.members[1] & ~has & ~bought & within(self.requires, has) & has_room


@stored("mixture_router")
@dataclass(frozen=True)
class MixtureRouter:
    """Values every group, and looks no further than that one purchase."""

    mixture: Mixture
    worth: float
    softness: float = 0.02

    def __call__(self, view: View, task: Task, price: Floats) -> Saving:
        gain = self.mixture.gains(view.features, view.output, task, self.worth, price.shape[1])
        return Saving(task.unit * gain, gain - task.in_units(price), self.softness)


class LatticeRows:
    """The rows of one batch on a lattice. Each of their cells is read once."""

    def __init__(self, policy: Any, cells: PurchasedCells) -> None:
        stage: MixtureStage = policy.stages[1]
        self.first, self.stage, self.cells = policy.stages[0], stage, cells
        n_groups = policy.graph.n_groups
        self.columns = np.zeros((cells.n_rows, len(stage.owner)), dtype=np.float32)
        self.is_read = np.zeros((cells.n_rows, n_groups + 1), dtype=bool)  # the cheap block last
        self.prior = np.zeros((cells.n_rows, len(stage.mixture.shares)))

    def step(self, batch: Any, node: int, rows: Ints, trace: Trace | None) -> Step:
        """Consult the lattice. Without a trace, the rows have paid for just the node's groups."""
        policy, task, prices = batch.policy, batch.task, batch.prices
        lattice: Lattice = policy.graph
        if trace is None:
            has = bought = np.tile(lattice.members[node], (len(rows), 1))
            surcharge: Floats | float = 0.0
        else:
            has, bought, surcharge = trace.has[rows], trace.bought[rows], trace.surcharge[rows]
        price = prices.take(rows).ahead(bought, range(lattice.n_groups), surcharge)
        groups, is_open, parts = list(lattice.edges[0]), lattice.is_open(has, bought), []
        for part, view in self._views(rows, has):
            gross, net, softness = policy.routers[0](view, task.take(rows[part]), price[part])
            gross, net = np.where(is_open[part], gross, 0), np.where(is_open[part], net, -np.inf)
            amounts = price[part][:, groups], gross[:, groups], net[:, groups]
            step = Step(lattice.nodes[node], groups, view.output, *amounts, softness, False)
            parts.append((part, step))
        return stacked(parts)

    def _views(self, rows: Ints, has: Bools) -> Iterator[tuple[Ints, View]]:
        self._read(rows, has)
        for part in np.array_split(np.arange(len(rows)), 1 + len(rows) // _CHUNK_ROWS):
            own = rows[part]
            view = self.stage.given(self.prior[own], self.columns[own], has[part])
            for _, inputs in self.cells.inputs((), own):
                yield part, replace(view, inputs=inputs)

    def _read(self, rows: Ints, has: Bools) -> None:
        stage = self.stage
        unread = np.column_stack([has, np.ones(len(rows), dtype=bool)]) & ~self.is_read[rows]
        for place in np.flatnonzero(unread.any(axis=0)).tolist():
            group, own = place if place < has.shape[1] else -1, rows[unread[:, place]]
            for part, inputs in self.cells.inputs((group,) if group >= 0 else (), own):
                if group < 0:
                    self.prior[own[part]] = self.first(inputs).output
                if reader := stage.readers.get(group):
                    self.columns[np.ix_(own[part], stage.owner == group)] = reader(inputs)
            self.is_read[own, group] = True
