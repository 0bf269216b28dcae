"""Limit the mean spend by a Lagrange multiplier on every price.

With a multiplier m, a purchase's net saving falls by m times its price. So purchases are ranked by
what they save for each unit of money, and a row may change to a cheaper one before it gives up.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from .._policy.batch import Batch
from .._policy.step import Step, best_edge
from .._typing import Bools, Floats, Ints, Table
from .threshold import DECIMALS, LARGEST, Claims, Cutoff, as_priority

#: The logarithm of a multiplier at which nothing pays. It is finite, so a row that has to buy
#: something can still fall back on its next cheapest edge.
_PROHIBITIVE = 400

#: Rows, the groups that they have, and the lowest and the highest multiplier that lead there.
_States: TypeAlias = list[np.ndarray]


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


def _choices(
    step: Step, prices: Floats, low: Floats, high: Floats
) -> Iterator[tuple[Ints, Ints, Floats, Floats]]:
    """Yield rows, the edges that they take, and between which multipliers they do.

    As the multiplier rises from ``low`` to ``high``, a row changes to cheaper edges, and stops.
    """
    net, rows = _finite(step), np.arange(len(low))
    edge = best_edge(net - low[:, None] * prices, step.forced)
    net = np.column_stack([net, np.full(len(rows), -np.inf if step.forced else 0.0)])  # to stop
    prices = np.column_stack([prices, np.zeros(len(rows))])
    goes = edge >= 0
    while goes.any():
        rows, edge, low = rows[goes], edge[goes], low[goes]
        lead, dearer = (part[rows, edge, None] - part[rows] for part in (net, prices))
        even = np.divide(lead, dearer, out=np.full(lead.shape, np.inf), where=dearer > 0)
        end = np.clip(even.min(axis=1), low, high[rows])
        yield rows[lasts := low < end], edge[lasts], low[lasts], end[lasts]
        # The rival that draws level first is next, and ties go as in the loop.
        edge, low = best_edge(1.0 * (even == even.min(axis=1, keepdims=True)), step.forced), end
        goes = (edge < len(step.groups)) & (low < high[rows])


def spend_claims(batch: Batch, weight: Floats, paid: Bools | None) -> tuple[Claims, Bools, Bools]:
    """Follow each row down every path that some multiplier would lead it along.

    Also tell which claims are guesses, and which rows have the groups that were read. A row that
    lacks a result on which a further purchase depends is taken to spend the most that it can.
    """
    graph, prices, trace = batch.policy.graph, replace(batch.bills, cap=np.inf), batch.start()
    everyone, goes_on = np.arange(batch.n_rows), np.array([bool(own) for own in graph.edges])
    bills = np.column_stack(
        [*map(prices.spend, graph.members), prices.ahead((), [*graph.edges[0]])]
    )
    if batch.policy.price_list.price is None:
        bills = np.minimum(bills, batch.bills.cap)
    came, is_fetched = np.zeros_like(trace.has), np.zeros(graph.n_groups, dtype=bool)
    nothing = np.empty(0)
    parts: list[tuple[np.ndarray, ...]] = [(everyone[:0], nothing, nothing, nothing.astype(bool))]

    def claim(rows: Ints, low: Floats, high: Floats, amount: Floats, guess: bool) -> None:
        guesses, ends = np.full(len(rows), guess), low > 0
        parts.append((rows, high, amount, guesses))
        parts.append((rows[ends], low[ends], -amount[ends], guesses[ends]))

    def follow(node: int, rows: Ints, has: Bools, low: Floats, high: Floats) -> Iterator[_States]:
        trace.has[rows] = trace.bought[rows] = has
        step = batch.step(node, rows, trace)
        ahead = prices.take(rows).ahead(has, step.groups)
        for own, edge, start, end in _choices(step, ahead / batch.task.unit, low, high):
            row, group, after = rows[own], np.take(step.groups, edge), has[own]
            after[np.arange(len(own)), group] = True
            claim(row, start, end, ahead[own, edge], False)
            needs = goes_on[graph.locate(after)]
            for new in np.unique(group[needs & ~is_fetched[group]]).tolist():
                came[:, new], is_fetched[new] = batch.fetch(new, paid), True
            on, lost = needs & came[row, group], needs & ~came[row, group]
            rest = np.maximum(bills[row].max(axis=1) - prices.take(row).spend(after), 0)
            claim(row[lost], start[lost], end[lost], rest[lost], True)
            yield [row[on], after[on], start[on], end[on]]

    states = [everyone, trace.has.copy(), np.zeros(batch.n_rows), np.full(batch.n_rows, np.inf)]
    while len(states[0]):
        # A trace holds one state of each row, and a step is of one node.
        nodes = graph.locate(states[1])
        there = np.flatnonzero(nodes == nodes.min())
        turn = there[np.unique(states[0][there], return_index=True)[1]]
        later = follow(nodes.min(), *(part[turn] for part in states))
        waiting = (np.delete(part, turn, axis=0) for part in states)
        states = list(map(np.concatenate, zip(waiting, *later, strict=True)))
    row, multiplier, amount, guessed = map(np.concatenate, zip(*parts, strict=True))
    most, varies = float(bills.max()), bool(np.ptp(bills, axis=0).any())
    all_or_nothing = not varies and bool(np.isin(bills[0], (0, most)).all())
    cheap, priority = batch.purchased.cheap, as_priority(np.log(multiplier))
    return Claims(cheap, weight, row, priority, amount, most, all_or_nothing, varies), guessed, came
