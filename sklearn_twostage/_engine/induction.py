"""Backward induction: a purchase is worth its own gain, and what the purchases after it save."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from .._typing import Floats, Ints
from .graph import Graph, Node
from .held_out import Gains, HeldOut
from .prices import Prices

#: From a node and the gains along each of its edges to held-out predictions of them, for all rows.
Predict: TypeAlias = Callable[[Node, list[Gains]], Floats]


class Outlook(NamedTuple):
    """What going on from a node saves each row, net of what it spends."""

    observed: Floats
    target: Floats
    child: Ints  # where the row goes next, or -1
    gains: Floats  # predicted for each edge, before its own price


def induct(graph: Graph, table: HeldOut, prices: Prices, predict: Predict) -> list[Outlook]:
    """Return the outlook from each node, working from the leaves back.

    An edge is credited with what rows went on to save, not with what the next router predicted,
    so that one router's optimism does not feed the next (Longstaff and Schwartz, 2001).
    """
    nothing, rows = np.zeros(len(table.y)), np.arange(len(table.y))
    leaf = Outlook(nothing, nothing, np.full(len(rows), -1), np.empty((len(rows), 0)))
    outlooks = [leaf] * len(graph.nodes)
    last = [table.views[node].output for node in graph.nodes]  # where the rows from each node end

    def along(node: Node, child: int) -> Gains:
        # Hindsight takes time, and the search gives little trust to outputs anyway.
        if table.flexible and graph.edges[child]:
            gains = table.in_hindsight(node, graph.nodes[child], last[child])
        else:
            gains = table.gains(node, graph.nodes[child])
        later = outlooks[child]
        return gains._replace(
            observed=gains.observed + later.observed, target=gains.target + later.target
        )

    for k, node in reversed(list(enumerate(graph.nodes))):
        if not graph.edges[k]:
            continue
        children = np.array(list(graph.edges[k].values()))
        edges = [along(node, child) for child in children]
        ahead = table.task.in_units(prices.ahead(node, list(graph.edges[k])))
        forced = graph.must_buy and k == 0
        gains = predict(node, _against_best(edges, ahead) if forced else edges)
        if table.silent and not forced:
            gains[np.transpose([table.silent(graph.nodes[j]) for j in children])] = 0
        best = (gains - ahead).argmax(axis=1)
        gain, price = gains[rows, best], ahead[rows, best]
        goes = (price < (np.inf if forced else gain)) & (table.weights[node] > 0)
        weight, observed, target = np.array(edges)[best, :3, rows].T
        # A row that lacks the group keeps the prediction, and the rows that have it correct the
        # prediction for both.
        share = weight / np.where(goes, table.weights[node], 1)
        saved = (np.where(goes, gain - price + share * (x - gain), 0) for x in (observed, target))
        outlooks[k] = Outlook(next(saved), next(saved), np.where(goes, children[best], -1), gains)
        for edge, child in enumerate(children if table.flexible else ()):
            last[k] = np.where(
                (goes & (best == edge) & (weight > 0))[:, None], last[child], last[k]
            )
    return outlooks


def paths_taken(outlooks: list[Outlook], rows: Ints) -> Ints:
    """Return the node that each of these rows is at after each step, or -1 once it has stopped."""
    children = np.array([outlook.child for outlook in outlooks])
    steps = [children[0, rows]]
    while (steps[-1] >= 0).any():
        steps.append(np.where(steps[-1] >= 0, children[steps[-1], rows], -1))
    return np.array(steps)


def _against_best(edges: list[Gains], prices: Floats) -> list[Gains]:
    """Where a row can't stop, only the differences between edges count.

    So the ups and downs of the best edge are taken out of all, and the noise they share with them.
    """
    means = [edge.weight @ edge.target / np.maximum(edge.weight.sum(), 1e-300) for edge in edges]
    best = int((means - prices.mean(axis=0)).argmax())
    swing = np.where(edges[best].weight > 0, edges[best].target - means[best], 0)
    return [edge._replace(target=edge.target - swing * edge.pairs(edges[best])) for edge in edges]
