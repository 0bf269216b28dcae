"""The one buying loop. Predictions, acquisitions, scores and reports all read its trace."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from .._storage.codec import stored
from .._typing import Bools, Floats, Ints
from .graph import Graph
from .step import Step

#: From a node, some rows that are there and their trace so far, to the step that they face.
Consult: TypeAlias = Callable[[int, Ints, "Trace"], Step]
#: From a group and the rows that want it to whether each of them got a result.
Buy: TypeAlias = Callable[[int, Ints], Bools]


@stored("visit")
class Visit(NamedTuple):
    """One decision of some rows."""

    node: int
    rows: Ints
    step: Step
    choice: Ints  # the group that each chose, or -1


@stored("trace")
@dataclass(frozen=True)
class Trace:
    """Where each row is, and every step on its way. Masks have a column for each group."""

    node: Ints  # the node that answers
    output: Floats  # of that node's stage
    wish: Ints  # the group that the row wants next, or -1 once it has stopped
    has: Bools  # the results that the row goes by
    bought: Bools  # what it pays for, whether or not a result came
    closed: Bools  # what it can't buy, or can't buy again
    surcharge: Floats  # by how much its real bills have exceeded the list prices
    lacking: Ints  # the group for want of which it ended early, or -1
    on_path: Bools  # whether the usual path is known to lead to its node
    visits: list[Visit]

    @classmethod
    def start(cls, n_rows: int, n_groups: int, n_outputs: int) -> "Trace":
        has, bought, closed = (np.zeros((n_rows, n_groups), dtype=bool) for _ in range(3))
        node, wish, lacking = (np.full(n_rows, value) for value in (0, -1, -1))
        output, surcharge = np.zeros((n_rows, n_outputs)), np.zeros(n_rows)
        on_path = np.zeros(n_rows, dtype=bool)
        return cls(node, output, wish, has, bought, closed, surcharge, lacking, on_path, [])

    def fork(self) -> "Trace":
        """Return a copy to go on from, without the steps so far."""
        return deepcopy(replace(self, visits=[]))

    def advance(self, graph: Graph, consult: Consult, rows: Ints) -> None:
        """Let some rows decide from what they have now. If that fails, nothing is recorded."""
        nodes, visits = graph.locate(self.has[rows]), []
        for node in np.bincount(nodes).nonzero()[0].tolist():
            here = rows[nodes == node]
            visits.append(self.visit(node, here, consult(node, here, self)))
        self.record(visits)

    def visit(self, node: int, rows: Ints, step: Step) -> Visit:
        """Let some rows choose among those of a step's groups that are open to them."""
        step = step.barring(self.closed[rows][:, step.groups])
        return Visit(node, rows, step, step.choice())

    def record(self, visits: list[Visit]) -> None:
        for node, here, step, choice in visits:
            self.node[here], self.output[here], self.wish[here] = node, step.output, choice
        self.visits.extend(visits)

    def paths(self) -> Ints:
        """Return for each row and group at which step it was chosen, from 1, or else 0."""
        turns = np.zeros(self.has.shape, dtype=np.intp)
        for _, rows, _, choice in self.visits:
            buying = rows[choice >= 0]
            turns[buying, choice[choice >= 0]] = turns[buying].max(axis=1, initial=0) + 1
        return turns


def by_group(wish: Ints) -> dict[int, Ints]:
    """Return the rows that want each group."""
    groups = np.bincount(wish[wish >= 0]).nonzero()[0].tolist()
    return {group: np.flatnonzero(wish == group) for group in groups}


def lead(
    trace: Trace,
    rows: Ints,
    advance: Callable[[Ints], None],
    buy: Buy,
    goes_on: Callable[[int, Ints], Bools],
) -> Trace:
    """Lead some rows to their end, with one purchase a group and step.

    ``advance`` lets rows decide. A row ends where a result does not come, unless it ``goes_on``.
    """
    while len(rows):
        advance(rows)
        for group, buyers in by_group(trace.wish).items():
            trace.bought[buyers, group] = trace.closed[buyers, group] = True
            trace.has[buyers, group] = came = buy(group, buyers)
            ended = buyers[~came & ~goes_on(group, buyers)]
            trace.lacking[ended], trace.wish[ended] = group, -1
        rows = np.flatnonzero(trace.wish >= 0)
    return trace


def walk(
    trace: Trace,
    graph: Graph,
    consult: Consult,
    buy: Buy,
    retry: Bools | bool,
    rows: Ints | None = None,
) -> Trace:
    """Lead some rows, or all, along the graph.

    ``retry`` tells, for all groups or for each, that a row which has no result at all should choose
    again.
    """
    retries = np.broadcast_to(retry, graph.n_groups)
    return lead(
        trace,
        np.arange(len(trace.node)) if rows is None else rows,
        partial(trace.advance, graph, consult),
        buy,
        lambda group, buyers: retries[group] & (trace.node[buyers] == 0),
    )
