"""The one buying loop. Predictions, scores and reports all read its trace."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy.special import expit

from .._typing import Bools, Floats, Ints
from .graph import Graph

#: From a node and some rows to its stage's output and each edge's *advantage*: the router's
#: log-odds for taking that edge against stopping.
Visit: TypeAlias = Callable[[int, Ints], tuple[Floats, Floats]]
#: From a group and the rows that want it to whether each of them got it.
Buy: TypeAlias = Callable[[int, Ints], Bools]


@dataclass(frozen=True)
class Trace:
    """Where each row went."""

    node: Ints  # the node that answers
    output: Floats  # of that node's stage
    bought: Bools  # (rows, groups): what was asked for, whether or not it came
    lacking: Ints  # the group that was asked for and did not come, or -1


def choose_routes(advantage: Floats) -> Ints:
    """Return 0 to stop, or else 1 plus the best edge. Ties go to the highest index."""
    if advantage.shape[1] == 0:
        return np.zeros(len(advantage), dtype=np.intp)
    best = advantage.shape[1] - advantage[:, ::-1].argmax(axis=1)
    return np.where(expit(advantage.max(axis=1)) >= 0.5, best, 0)


def _best_left(advantage: Floats, tried: Bools) -> Ints:
    """Choose as ``choose_routes`` does, but stop only if no edge is left."""
    left = np.where(tried, -np.inf, advantage)
    return np.where(left.max(axis=1) > -np.inf, 1 + left.argmax(axis=1), 0)


def walk(graph: Graph, n_rows: int, visit: Visit, buy: Buy, final: Bools | bool = False) -> Trace:
    """Lead all rows through the graph, a step at a time, with one purchase a group and step.

    ``final`` tells, for all or by row and group, that what does not come now never will. A row
    that has to buy something then tries its next best group.
    """
    node, lacking = np.zeros(n_rows, dtype=np.intp), np.full(n_rows, -1)
    bought = np.zeros((n_rows, graph.n_groups), dtype=bool)
    moving: Ints = np.arange(n_rows)
    outputs: Any = None
    while len(moving):
        wish, goal = np.full(n_rows, -1), node.copy()
        for here in np.bincount(node[moving]).nonzero()[0].tolist():
            rows = moving[node[moving] == here]
            output, advantage = visit(here, rows)
            outputs = np.empty_like(output) if outputs is None else outputs
            outputs[rows] = output
            ways = np.array([(-1, here), *graph.edges[here].items()])
            if graph.must_buy and here == 0:
                routes = _best_left(advantage, bought[rows][:, ways[1:, 0]])
            else:
                routes = choose_routes(advantage)
            wish[rows], goal[rows] = ways[routes].T
        for group in np.bincount(wish[wish >= 0]).nonzero()[0].tolist():
            rows = np.flatnonzero(wish == group)
            bought[rows, group] = True
            lacking[rows[~buy(group, rows)]] = group
        moving = np.flatnonzero((wish >= 0) & (lacking < 0))
        node[moving] = goal[moving]
        if graph.must_buy and len(again := np.flatnonzero((lacking >= 0) & (node == 0))):
            again = again[(bought & final)[again, lacking[again]]]
            lacking[again], moving = -1, np.union1d(moving, again)
    return Trace(node, outputs, bought, lacking)
