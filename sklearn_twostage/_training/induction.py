"""Backward induction: a purchase is worth its own gain, and what the purchases after it save."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from .._policy.graph import Graph, Node
from .._policy.prices import Prices
from .._typing import Floats, Ints
from .forced_choice import against_best
from .node_table import Gains, NodeTable

#: From a node and the gains along each of its edges to held-out predictions of them, for all rows.
Predict: TypeAlias = Callable[[Node, list[Gains]], Floats]


class Outlook(NamedTuple):
    """What going on from a node saves each row, net of what it spends."""

    observed: Floats
    target: Floats
    child: Ints  # where the row goes next, or -1
    gains: Floats  # predicted for each edge, before its own price


class _Solved(NamedTuple):
    outlook: Outlook  # with the number of each row's edge for its child
    belief: Floats  # at the end of each row's path, if it goes on


#: Outlooks by the nodes that can be reached from theirs, which is all that they depend on.
Memory: TypeAlias = dict[frozenset[Node], _Solved]


def induct(
    graph: Graph, table: NodeTable, prices: Prices, predict: Predict, memory: Memory | None = None
) -> list[Outlook]:
    """Return the outlook from each node, working from the leaves back.

    An edge is credited with what rows went on to save, not with what the next router predicted,
    so that one router's optimism does not feed the next (Longstaff and Schwartz, 2001).
    ``memory`` lets a caller that compares many graphs at one price list solve each part once.
    """
    memory = {} if memory is None else memory
    reach, outlooks = [frozenset([node]) for node in graph.nodes], []
    for k, node in reversed(list(enumerate(graph.nodes))):
        edges = graph.edges[k]
        reach[k] = reach[k].union(*(reach[child] for child in edges.values()))
        if reach[k] not in memory:
            later = {g: (graph.nodes[j], memory[reach[j]]) for g, j in edges.items()}
            memory[reach[k]] = _solve(node, later, table, prices, predict)
        own = memory[reach[k]].outlook
        outlooks.append(own._replace(child=np.array([*edges.values(), -1])[own.child]))
    return outlooks[::-1]


def _solve(
    node: Node,
    later: dict[int, tuple[Node, _Solved]],
    table: NodeTable,
    prices: Prices,
    predict: Predict,
) -> _Solved:
    """Return a node's outlook, given the node that each group leads to and the outlook there."""
    rows, belief = np.arange(len(table.y)), table.views[node].output
    if not later:
        nothing, stops = np.zeros(len(rows)), np.full(len(rows), -1)
        return _Solved(Outlook(nothing, nothing, stops, np.empty((len(rows), 0))), belief)
    edges, ends = [], []
    for child, (outlook, last) in later.values():
        gains, end = table.gains(node, child), table.belief(node, child)
        if table.flexible and (goes_on := outlook.child >= 0).any():
            end = np.where(goes_on[:, None], last, end)
            gains = table.in_hindsight(node, child, end)
        totals = gains.observed + outlook.observed, gains.target + outlook.target
        edges.append(Gains(gains.weight, *totals, gains.learned))
        ends.append(end)
    ahead = table.task.in_units(prices.ahead(node, list(later)))
    forced = table.task.must_buy and not node
    predicted = predict(node, against_best(edges, ahead) if forced else edges)
    if table.no_overlap and not forced:
        predicted[np.transpose([table.no_overlap(child) for child, _ in later.values()])] = 0
    best = (predicted - ahead).argmax(axis=1)
    gain, price = predicted[rows, best], ahead[rows, best]
    goes = (price < (np.inf if forced else gain)) & (table.weights[node] > 0)
    weight, observed, target = np.array(edges)[best, :3, rows].T
    # A row that lacks the group keeps the prediction, and the rows that have it correct the
    # prediction for both.
    share = weight / np.where(goes, table.weights[node], 1)
    saved = (np.where(goes, gain - price + share * (x - gain), 0) for x in (observed, target))
    if table.flexible:
        belief = np.where((goes & (weight > 0))[:, None], np.array(ends)[best, rows], belief)
    return _Solved(Outlook(next(saved), next(saved), np.where(goes, best, -1), predicted), belief)


def paths_taken(outlooks: list[Outlook], rows: Ints, start: int = 0) -> Ints:
    """Return the node that each of these rows is at after each step, or -1 once it has stopped."""
    children = np.array([outlook.child for outlook in outlooks])
    steps = [children[start, rows]]
    while (steps[-1] >= 0).any():
        steps.append(np.where(steps[-1] >= 0, children[steps[-1], rows], -1))
    return np.array(steps)
