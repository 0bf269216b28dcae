"""Limit the mean spend by a Lagrange multiplier on every price.

With a multiplier m, a purchase's net saving falls by m times its price. So purchases are ranked by
what they save for each unit of money, and a row may change to a cheaper one before it gives up.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from .._policy import off_path
from .._policy.batch import Batch
from .._policy.loop import Trace, lead
from .._policy.policy import Rows, Rule
from .._policy.step import Step, best_edge
from .._typing import Bools, Floats, Ints, Table
from .threshold import DECIMALS, LARGEST, Claims, Cutoff, as_priority

#: The logarithm of a multiplier at which nothing pays. It is finite, so a row that has to buy
#: something can still fall back on its next cheapest edge.
_PROHIBITIVE = 400

#: Rows, what they have paid for, what they have, the chance of that, and the lowest and the highest
#: multiplier that lead there.
_States: TypeAlias = list[np.ndarray]
#: Positions among some rows, what each of them buys, and between which multipliers it does.
_Choices: TypeAlias = Iterator[tuple[Ints, Ints, Floats, Floats]]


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


def _choices(step: Step, prices: Floats, low: Floats, high: Floats) -> _Choices:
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


@dataclass(frozen=True)
class _Probe(Rule):
    """Lets rows choose as at the multiplier ``low``, and lowers ``high`` to where that ends."""

    low: Floats
    high: Floats

    def adjust(self, step: Step, batch: Rows, rows: Ints, trace: Trace | None) -> Step:
        assert trace is not None
        prices = replace(batch.bills.take(rows), cap=np.inf).ahead(trace.bought[rows], step.groups)
        net, low = np.where(step.net > -np.inf, -1.0, -np.inf), self.low[rows]
        widest = np.zeros(len(rows)), np.full(len(rows), np.inf)
        for own, edge, start, end in _choices(step, prices / batch.task.unit, *widest):
            now = (start <= low[own]) & (low[own] < end)
            net[own[now], edge[now]] = 1
            np.minimum.at(self.high, rows[own[now]], end[now])
        return replace(step, net=net)


def _ways_round(batch: Batch, trace: Trace, rows: Ints, low: Floats, high: Floats) -> _Choices:
    """Like ``_choices``, but yield the groups that rows buy in service after an empty result.

    Whether they take the detour depends on the multiplier too, so the policy itself is asked.
    """
    probe = _Probe(np.zeros(batch.n_rows), np.zeros(batch.n_rows))
    probed, own = Batch(probe.applied_to(batch.policy), batch.purchased), np.arange(len(rows))
    while len(own):
        probe.low[rows[own]], probe.high[rows[own]], trace.on_path[:] = low, high[own], False
        off_path.advance(probed, replace(trace, visits=[]), rows[own])
        wish, end = trace.wish[rows[own]], probe.high[rows[own]]
        yield own[buys := wish >= 0], wish[buys], low[buys], end[buys]
        own, low = own[more := end < high[own]], end[more]


class Results:
    """Which calibration rows have each group. ``paid`` tells an empty result from a gap."""

    def __init__(self, batch: Batch, paid: Bools | None) -> None:
        self.batch, self.paid, policy = batch, paid, batch.policy
        #: The groups that a row may buy, on the usual path or off it.
        self.offered: Bools = np.asarray(policy.graph.members.any(axis=0))
        self.offered[policy.detour.groups if policy.detour else []] = True
        self._came: dict[int, Bools] = {}
        self.empty: Bools = np.zeros((batch.n_rows, len(self.offered)), dtype=bool)
        self.empty_share = np.zeros(len(self.offered))
        if paid is not None:
            for group in np.flatnonzero(paid.any(axis=0) & self.offered & policy.trained).tolist():
                if not (came := self.came(group)).all() and self.is_given(group):
                    self.empty[:, group] = paid[:, group] & ~came
            self.empty_share = self.empty.sum(axis=0) / np.maximum(paid.sum(axis=0), 1)

    def came(self, group: int) -> Bools:
        if group not in self._came:
            schema = self.batch.policy.schema
            is_blind = not schema.costly[schema.options[group]].width  # nothing can be missing
            self._came[group] = self.batch.fetch(group, None if is_blind else self.paid)
        return self._came[group]

    def tried(self) -> Bools:
        """Tell which results are known, be they empty, among the groups that were read."""
        tried = self.empty.copy()
        for group, came in self._came.items():
            tried[:, group] |= came
        return tried

    def is_given(self, group: int) -> bool:
        return self.batch.purchased.whole(group) is not None

    def are_in_doubt(self, *, has_bought: bool) -> bool:
        """Tell whether there are gaps, here or else in training, that may be empty results."""
        policy = self.batch.policy
        in_training = policy.empty_shares if not policy.schema.empty_is_result else None
        for group in policy.used_groups if self.offered.sum() > 1 else ():
            is_known = (self.came(group) | self.empty[:, group]).all()
            if self.is_given(group):
                if not is_known and not has_bought:
                    return True
            elif not is_known and in_training is not None and in_training[group] > 0:
                return True
        return False

    def spend_if_empty(self, rule: Rule, weight: Floats) -> float:
        """Return the mean bill in service under one more rule, if every gap is an empty result."""
        batch = Batch(rule.applied_to(self.batch.policy), self.batch.purchased)
        lead(
            trace := batch.start(),
            np.arange(batch.n_rows),
            partial(off_path.advance, batch, trace),
            lambda group, buyers: self.came(group)[buyers],
            lambda group, buyers: np.ones(len(buyers), dtype=bool),
        )
        return float(np.average(batch.bills.spend(trace.bought), weights=weight))


def spend_claims(results: Results, weight: Floats) -> tuple[Claims, Bools, list[int]]:
    """Follow each row down every path that some multiplier would lead it along in service.

    Also tell which claims are guesses, and on which groups' results the spend depends. A row that
    lacks a result on which a further purchase depends is taken to spend the most that it can.
    """
    batch, empty = results.batch, results.empty
    graph, prices, trace = batch.policy.graph, replace(batch.bills, cap=np.inf), batch.start()
    everyone, goes_on = np.arange(batch.n_rows), np.array([*map(bool, graph.edges), True])
    bills = np.column_stack(
        [*map(prices.spend, graph.members), prices.ahead((), [*graph.edges[0]])]
        + [prices.spend(results.offered)] * bool(empty.any())
    )
    if batch.policy.price_list.price is None:
        bills = np.minimum(bills, batch.bills.cap)
    is_needed, nothing = np.zeros(graph.n_groups, dtype=bool), np.empty(0)
    parts: list[tuple[np.ndarray, ...]] = [(everyone[:0], nothing, nothing, nothing.astype(bool))]

    def claim(rows: Ints, low: Floats, high: Floats, amount: Floats, guess: bool) -> None:
        guesses, ends = np.full(len(rows), guess), low > 0
        parts.append((rows, high, amount, guesses))
        parts.append((rows[ends], low[ends], -amount[ends], guesses[ends]))

    def node_of(bought: Bools, has: Bools) -> Ints:
        """Return the nodes that rows are at, or -1 where they may take the detour."""
        is_short = (bought & ~has).any(axis=1) & (batch.policy.detour is not None)
        return np.where(is_short, -1, graph.locate(has))

    def choices(node: int, rows: Ints, ahead: Floats, low: Floats, high: Floats) -> _Choices:
        if node < 0:
            yield from _ways_round(batch, trace, rows, low, high)
            return
        step = trace.visit(node, rows, batch.step(node, rows, trace)).step
        price = ahead[:, step.groups] / batch.task.unit
        for own, edge, start, end in _choices(step, price, low, high):
            yield own, np.take(step.groups, edge), start, end

    def follow(node: int, states: _States) -> Iterator[_States]:
        rows, bought, has, chance, low, high = states
        trace.has[rows], trace.bought[rows], trace.closed[rows] = has, bought, bought
        ahead = prices.take(rows).ahead(bought, range(graph.n_groups))
        for own, group, start, end in choices(node, rows, ahead, low, high):
            row, new = rows[own], group[:, None] == np.arange(graph.n_groups)
            paid, share = bought[own] | new, results.empty_share[group]
            claim(row, start, end, chance[own] * ahead[own, group], False)
            needs, came = goes_on[node_of(paid, has[own] | new)], np.zeros(len(row), dtype=bool)
            is_needed[group[needs]] = True
            for read in np.unique(group[needs | (share > 0)]).tolist():
                came |= (group == read) & results.came(read)[row]
            unknown = ~came & ~empty[row, group]
            rest = chance[own] * (bills[row].max(axis=1) - prices.take(row).spend(paid))
            lost = needs & unknown & (rest > 0)
            claim(row[lost], start[lost], end[lost], rest[lost], True)
            # A last result matters only if it is empty, which an unknown one is as often as others.
            onward = chance[own] * np.select([came, unknown], [needs, ~needs * share], 1)
            after = row, paid, has[own] | new & came[:, None], onward, start, end
            yield [part[onward > 0] for part in after]

    ones = np.ones(batch.n_rows)
    states: _States = [everyone, trace.has.copy(), trace.has.copy(), ones, 0 * ones, np.inf * ones]
    while len(states[0]):
        # A trace holds one state of each row, and a step is of one node.
        nodes = node_of(states[1], states[2])
        node = min(np.unique(nodes).tolist(), key=lambda node: (node < 0, node))
        there = np.flatnonzero(nodes == node)
        turn = there[np.unique(states[0][there], return_index=True)[1]]
        later = follow(node, [part[turn] for part in states])
        waiting = (np.delete(part, turn, axis=0) for part in states)
        states = list(map(np.concatenate, zip(waiting, *later, strict=True)))
    row, multiplier, amount, guessed = map(np.concatenate, zip(*parts, strict=True))
    most, varies = float(bills.max()), bool(np.ptp(bills, axis=0).any())
    all_or_nothing = not varies and bool(np.isin(bills[0], (0, most)).all())
    cheap, priority = batch.purchased.cheap, as_priority(np.log(multiplier))
    claims = Claims(cheap, weight, row, priority, amount, most, all_or_nothing, varies)
    return claims, guessed, np.flatnonzero(is_needed).tolist()
