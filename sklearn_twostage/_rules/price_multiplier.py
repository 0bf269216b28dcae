"""Limit the mean spend by a Lagrange multiplier on every price.

With a multiplier m, a purchase's net saving falls by m times its price. So purchases are ranked by
what they save for each unit of money, and a row may change to a cheaper one before it gives up.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._policy.batch import Batch
from .._policy.step import Step, best_edge
from .._typing import Bools, Floats, Ints, Table
from .calibration_rows import has_result
from .threshold import DECIMALS, LARGEST, Claims, Cutoff, as_priority

#: The logarithm of a multiplier at which nothing pays. It is finite, so a row that has to buy
#: something can still fall back on its next cheapest edge.
_PROHIBITIVE = 400


def _finite(step: Step) -> Floats:
    """Clip the net savings, except for those that bar a purchase."""
    bound = LARGEST * step.softness
    return np.where(step.net > -np.inf, np.clip(step.net, -bound, bound), -np.inf)


def beyond_cheapest(step: Step, prices: Floats) -> Floats:
    """Return what each purchase costs beyond the cheapest thing that the row can do."""
    open_prices = np.where(step.net > -np.inf, prices, prices.max(initial=0))
    return prices - open_prices.min(axis=1, keepdims=True) if step.forced else prices


def multiplied(step: Step, cutoff: Cutoff, extra: Floats, cheap: Table, rows: Ints) -> Step:
    """Charge ``extra``, in the task's unit, times the exponential of the cut-off's priority."""
    if cutoff.priority == -np.inf:
        return step
    # The claims that tie with the cut-off are those between these two multipliers.
    strict, lenient = (
        _finite(step) - np.exp(min(cutoff.priority + side * 10.0**-DECIMALS, _PROHIBITIVE)) * extra
        for side in (0.5, -0.5)
    )
    tied = np.flatnonzero(best_edge(strict, step.forced) != best_edge(lenient, step.forced))
    if len(tied):
        lucky = tied[cutoff.wins_tie(cheap, rows[tied])]
        strict[lucky] = lenient[lucky]
    return replace(step, net=strict)


def _ranges(step: Step, prices: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield, for each purchase, the lowest and the highest multiplier at which a row makes it."""
    stop = np.full((len(prices), 1), -np.inf if step.forced else 0.0)
    net, prices = np.hstack([stop, _finite(step)]), np.hstack([np.zeros_like(stop), prices])
    for way in range(1, prices.shape[1]):
        with np.errstate(divide="ignore", invalid="ignore"):
            ahead, dearer = net[:, [way]] - net, prices[:, [way]] - prices
            even = ahead / dearer
        rivals = np.arange(prices.shape[1])  # ties go as in the loop
        loses = (ahead < 0) | ((ahead == 0) & (rivals < way if step.forced else rivals > way))
        never = (loses & (dearer == 0)).any(axis=1) | (net[:, way] == -np.inf)
        highest = np.where(dearer > 0, even, np.inf).min(axis=1)
        yield np.where(dearer < 0, even, 0).max(axis=1), np.where(never, 0, highest)


def spend_claims(batch: Batch, weight: Floats, paid: Bools | None) -> tuple[Claims, Bools]:
    """Follow each row down every path that some multiplier would lead it along.

    Also tell which claims are guesses. A row that lacks a result on which a further purchase
    depends is taken to spend the most that it can.
    """
    graph, n_rows, prices = batch.policy.graph, batch.n_rows, replace(batch.bills, cap=np.inf)
    bills = np.column_stack([prices.spend(groups) for groups in graph.members])
    if batch.policy.price_list.price is None:
        bills = np.minimum(bills, batch.bills.cap)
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
        ranges = _ranges(batch.step(node, rows), ahead / batch.task.unit)
        for (group, child), price, (lowest, highest) in zip(
            edges.items(), ahead.T, ranges, strict=True
        ):
            lowest, highest = np.maximum(low, lowest), np.minimum(high, highest)
            goes = lowest < highest
            claim(rows[goes], lowest[goes], highest[goes], price[goes], False)
            if graph.edges[child] and goes.any():
                if group not in came:
                    batch.purchased.buy(group, np.arange(n_rows))
                    came[group] = has_result(batch, group, paid)
                lost, on = goes & ~came[group][rows], goes & came[group][rows]
                rest = bills[rows[lost]].max(axis=1) - bills[rows[lost], child]
                claim(rows[lost], lowest[lost], highest[lost], rest, True)
                if on.any():
                    follow(child, rows[on], lowest[on], highest[on])

    follow(0, np.arange(n_rows), np.zeros(n_rows), np.full(n_rows, np.inf))
    row, multiplier, amount, guessed = map(np.concatenate, zip(*parts, strict=True))
    most, varies = float(bills.max()), bool(np.ptp(bills, axis=0).any())
    all_or_nothing = not varies and bool(np.isin(bills[0], (0, most)).all())
    cheap, priority = batch.purchased.cheap, as_priority(np.log(multiplier))
    return Claims(cheap, weight, row, priority, amount, most, all_or_nothing, varies), guessed
