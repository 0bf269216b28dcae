"""How a policy answers and buys off its usual path."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .._data.purchased_cells import PurchasedCells
from .._data.tables import StageInputs
from .._stages.any_subset.answers import Committee, CorrectedAnchors
from .._stages.any_subset.columns import Known, within
from .._stages.any_subset.planner import Planner
from .._stages.view import View
from .._storage.codec import stored
from .._tasks.base import Task
from .._typing import Bools, Floats, Ints
from .graph import Node
from .loop import Trace
from .prices import Prices
from .step import Saving


@stored("scopes")
@dataclass(frozen=True)
class Scopes:
    """The sets of groups that training can speak for: those between a ``least`` and its ``most``.

    Complete rows give one scope, from no group to all. Both arrays have a row for each scope.
    """

    least: Bools
    most: Bools

    def usable(self, has: Bools) -> Bools:
        """Return the most of each row's groups that lie in one scope."""
        size = np.where(within(self.least, has), has.astype(np.float32) @ self.most.T, -1)
        return has & self.most[size.argmax(axis=1)]

    def covering(self, has: Bools) -> Bools:
        """Tell for each row and scope whether the row's groups lie in it."""
        return within(self.least, has) & within(~self.most, ~has)

    def reach(self, has: Bools) -> Bools:
        """Tell which groups lie in a scope with all of a row's."""
        return self.covering(has) @ self.most


@stored("detour")
@dataclass(frozen=True)
class Detour:
    """Serves the rows that hold results off their path, or that can't buy the next group on it.

    Attributes
    ----------
    anchors : ndarray of shape (n_anchors, n_groups)
        The sets of groups that have one of ``stages``, from the best to the empty one.
    readers : dict of int to callable
        What gives the columns of each group, and under -1 those of the cheap block.
    owner : ndarray of shape (n_columns,)
        The key in ``readers`` of each of those columns.
    requires : ndarray of shape (n_groups, n_groups)
        For each group, those that a row must have before it buys it.
    guards : dict of int to list of (Node, stage or None)
        For a group, stages that tell the rows of a kind for which the log never had it. The first
        node that a row has decides.
    """

    anchors: Bools
    stages: Sequence[Callable[[StageInputs], View]]
    readers: Mapping[int, Callable[[StageInputs], Floats]]
    owner: Ints
    answer: CorrectedAnchors | Committee
    planner: Planner
    scopes: Scopes
    requires: Bools
    guards: Mapping[int, Sequence[tuple[Node, Callable[[StageInputs], View] | None]]]
    softness: float

    @property
    def groups(self) -> list[int]:
        """The groups on offer."""
        return self.planner.inputs.groups

    def consult(
        self, cells: PurchasedCells, rows: Ints, task: Task, prices: Prices, trace: Trace
    ) -> tuple[Floats, Floats, Saving]:
        """Return the rows' output, and the price and the saving of each of ``groups``."""
        has, groups = trace.has[rows], self.groups
        usable, columns = self.scopes.usable(has), np.zeros((len(rows), len(self.owner)))
        for group, reader in self.readers.items():
            holders = np.flatnonzero(usable[:, group] | (group < 0))
            for part, inputs in cells.inputs((group,) if group >= 0 else (), rows[holders]):
                columns[np.ix_(holders[part], self.owner == group)] = reader(inputs)

        def stage_output(anchor: int, places: Ints) -> Floats:
            output = np.empty((len(places), task.n_outputs))
            for part, inputs in cells.inputs(_node(self.anchors[anchor]), rows[places]):
                output[part] = self.stages[anchor](inputs).output
            return output

        def vote(forest: int, places: Ints) -> Floats:
            assert isinstance(self.answer, CorrectedAnchors)
            return self.answer.forests.vote(forest, columns[places])

        known = Known(usable, columns, stage_output, vote)
        # A fixed model's answer counts even if the log never had it beside the others.
        output = self.answer(known._replace(has=has) if task.must_buy else known)
        for_sale = self.scopes.reach(usable) & ~has & ~trace.closed[rows]
        barred = self._barred(cells, rows, has)
        if task.must_buy:  # some answer is better than none
            barred[~(has | for_sale & ~barred).any(axis=1)] = False
        for_sale, paid, surcharge = for_sale & ~barred, trace.bought[rows], trace.surcharge[rows]

        def price_after(places: Ints, plan: Bools) -> Floats:
            more = np.zeros((len(places), has.shape[1]), dtype=bool)
            more[:, groups] = plan
            price = prices.take(places).ahead(paid[places] | more, groups, surcharge[places])
            is_next = within(self.requires[groups], has[places] | more)
            is_next &= for_sale[places][:, groups] & ~plan
            return np.where(is_next, task.in_units(price), np.inf)

        gain = self.planner(known, task.uncertainty(output), price_after)
        net = gain - price_after(np.arange(len(rows)), np.zeros(gain.shape, dtype=bool))
        saving = Saving(task.unit * gain * (net > -np.inf), net, self.softness)
        return output, prices.ahead(paid, groups, surcharge), saving

    def _barred(self, cells: PurchasedCells, rows: Ints, has: Bools) -> Bools:
        barred = np.zeros(has.shape, dtype=bool)
        for group, guards in self.guards.items():
            waiting = ~has[:, group]
            for node, guard in guards:
                here = np.flatnonzero(waiting & has[:, list(node)].all(axis=1))
                waiting[here] = False
                for part, inputs in cells.inputs(node, rows[here]) if guard else ():
                    barred[here[part], group] = guard(inputs).output  # type: ignore[misc]
        return barred


def _node(members: Bools) -> Node:
    return tuple(np.flatnonzero(members).tolist())
