"""Limit the spend by a toll: a Lagrange multiplier on every price.

With a toll t, an edge's advantage falls by t times its price. So purchases are ranked by what they
gain for each unit of money, and a row may change to a cheaper one before it gives up.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._data.row_hash import row_uniforms
from .._data.shelf import Shelf
from .._data.tables import take_rows
from .._engine.loop import choose_routes
from .._typing import Bools, Floats, Ints, Table
from .buyer import Buyer
from .quota import DECIMALS, LARGEST, Claims, Cutoff, as_priority

#: The logarithm of a toll that nothing is worth. It is finite, so a row that has to buy something
#: can still fall back on its next cheapest edge.
_PROHIBITIVE = 400


def _finite(advantage: Floats) -> Floats:
    """Clip the advantages, except for those that rule an edge out."""
    return np.where(advantage > -np.inf, np.clip(advantage, -LARGEST, LARGEST), -np.inf)


def surcharges(advantage: Floats, prices: Floats, forced: bool) -> Floats:
    """Return what each edge costs beyond the cheapest thing that the row can do."""
    open_prices = np.where(advantage > -np.inf, prices, prices.max(initial=0))
    return prices - open_prices.min(axis=1, keepdims=True) if forced else prices


def levy(cutoff: Cutoff, advantage: Floats, extra: Floats, cheap: Table, forced: bool) -> Floats:
    """Charge the toll whose logarithm is the cut-off's priority, on the surcharges ``extra``."""

    def charged(log_toll: float) -> Floats:
        return _finite(advantage) - np.exp(min(log_toll, _PROHIBITIVE)) * extra

    def choice(left: Floats) -> Ints:
        return left.argmax(axis=1) if forced else choose_routes(left)

    if cutoff.priority == -np.inf:
        return advantage
    # The claims that tie with the cut-off are those between these two tolls.
    strict, lenient = (charged(cutoff.priority + side * 10.0**-DECIMALS) for side in (0.5, -0.5))
    tied = np.flatnonzero(choice(strict) != choice(lenient))
    if len(tied):
        lucky = tied[row_uniforms(take_rows(cheap, tied)) > cutoff.ticket]
        strict[lucky] = lenient[lucky]
    return strict


def _tolls_by_edge(
    advantage: Floats, prices: Floats, forced: bool
) -> Iterator[tuple[Floats, Floats]]:
    """Yield, for each edge, the lowest and the highest toll at which each row takes it."""
    stop = np.full((len(prices), 1), -np.inf if forced else 0.0)
    advantage, prices = (
        np.hstack([stop, _finite(advantage)]),
        np.hstack([np.zeros_like(stop), prices]),
    )
    for way in range(1, prices.shape[1]):
        with np.errstate(divide="ignore", invalid="ignore"):
            ahead, dearer = advantage[:, [way]] - advantage, prices[:, [way]] - prices
            even = ahead / dearer
        rivals = np.arange(prices.shape[1])  # ties go as in the loop
        loses = (ahead < 0) | ((ahead == 0) & (rivals < way if forced else rivals > way))
        never = (loses & (dearer == 0)).any(axis=1) | (advantage[:, way] == -np.inf)
        highest = np.where(dearer > 0, even, np.inf).min(axis=1)
        yield np.where(dearer < 0, even, 0).max(axis=1), np.where(never, 0, highest)


def spend_claims(model: Buyer, shelf: Shelf, weight: Floats) -> tuple[Claims, Bools]:
    """Follow each row down every path that some toll would lead it along.

    Also tell which claims are guesses. A row that lacks a result on which a further purchase
    depends is taken to spend the most that it can.
    """
    graph, visit = model._graph, model._visitor(shelf)
    capped = model._prices(shelf.cheap, model._price(), "price")
    prices = replace(capped, cap=np.inf)
    held = [np.isin(np.arange(graph.n_groups), node) for node in graph.nodes]
    bills = np.column_stack([prices.spend(groups) for groups in held])
    if model._price() is model._cost_:  # the cap applies to c
        bills = np.minimum(bills, capped.cap)
    came: dict[int, Bools] = {}
    nothing = np.empty(0)
    parts: list[tuple[Ints, Floats, Floats, Bools]] = [
        (nothing.astype(np.intp), nothing, nothing, nothing.astype(bool))
    ]

    def claim(rows: Ints, low: Floats, high: Floats, amount: Floats, guess: bool) -> None:
        ends = low > 0
        guesses = np.full(len(rows), guess)
        parts.append((rows, high, amount, guesses))
        parts.append((rows[ends], low[ends], -amount[ends], guesses[ends]))

    def follow(node: int, rows: Ints, low: Floats, high: Floats) -> None:
        edges = graph.edges[node]
        ahead = prices.take(rows).ahead(graph.nodes[node], list(edges))
        tolls = _tolls_by_edge(visit(node, rows)[1], ahead, graph.must_buy and not node)
        for (group, child), price, (lowest, highest) in zip(
            edges.items(), ahead.T, tolls, strict=True
        ):
            lowest, highest = np.maximum(low, lowest), np.minimum(high, highest)
            goes = lowest < highest
            claim(rows[goes], lowest[goes], highest[goes], price[goes], False)
            if graph.edges[child] and goes.any():
                if group not in came:
                    came[group] = shelf.buy(group, np.arange(shelf.n_rows))
                lost, on = goes & ~came[group][rows], goes & came[group][rows]
                rest = bills[rows[lost]].max(axis=1) - bills[rows[lost], child]
                claim(rows[lost], lowest[lost], highest[lost], rest, True)
                if on.any():
                    follow(child, rows[on], lowest[on], highest[on])

    follow(0, np.arange(shelf.n_rows), np.zeros(shelf.n_rows), np.full(shelf.n_rows, np.inf))
    row, toll, amount, guessed = map(np.concatenate, zip(*parts, strict=True))
    most, varies = float(bills.max()), bool(np.ptp(bills, axis=0).any())
    all_or_nothing = not varies and bool(np.isin(bills[0], (0, most)).all())
    priority = as_priority(np.log(toll))
    return Claims(shelf.cheap, weight, row, priority, amount, most, all_or_nothing, varies), guessed
