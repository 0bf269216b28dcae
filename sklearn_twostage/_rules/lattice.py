"""Calibrate budgets, losses and recalls for a policy that chooses row by row.

Its sets of groups are too many to visit in turn, so the rows themselves are followed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._policy.batch import Batch
from .._policy.loop import Trace
from .._policy.policy import Router
from .._policy.step import Saving, Step, best_edge
from .._stages.view import View
from .._storage.codec import stored
from .._tasks.base import Task
from .._tasks.miss_penalty import Label, MissPenalty
from .._training.evaluation import Evaluation, Outcome
from .._typing import Bools, Floats, Ints
from .calibration_rows import has_result
from .loss import LEAST_FACTOR, PriceFactor
from .rerouting import Aim
from .threshold import Claims, as_priority

#: The price factors that are tried, and the least of them but zero as a share of the greatest.
_N_FACTORS, _LEAST_SHARE = 60, 0.002
#: The purchases and the cost of a miss depend on each other, and are found in so many turns.
_TURNS = 4


def lattice_claims(batch: Batch, weight: Floats, paid: Bools | None) -> tuple[Claims, Bools]:
    """Do as ``spend_claims``. A state is a row, its groups, and the multipliers that lead there."""
    prices, trace, everyone = (
        replace(batch.bills, cap=np.inf),
        batch.start(),
        np.arange(len(weight)),
    )
    most = prices.spend(batch.policy.graph.members[-1])
    if batch.policy.price_list.price is None:
        most = np.minimum(most, batch.bills.cap)
    came, is_fetched = np.zeros_like(trace.has), np.zeros(trace.has.shape[1], dtype=bool)
    states = [everyone, trace.has.copy(), np.zeros(len(weight)), np.full(len(weight), np.inf)]
    parts: list[tuple[Ints, Floats, Floats, Bools]] = [
        (everyone[:0], np.empty(0), np.empty(0), np.empty(0, dtype=bool))
    ]

    def claim(rows: Ints, low: Floats, high: Floats, amount: Floats, guess: bool) -> None:
        guesses, ends = np.full(len(rows), guess), low > 0
        parts.append((rows, high, amount, guesses))
        parts.append((rows[ends], low[ends], -amount[ends], guesses[ends]))

    while len(states[0]):
        turn = np.unique(states[0], return_index=True)[1]  # a trace holds one state of each row
        rows, has, low, high = (part[turn] for part in states)
        states = [np.delete(part, turn, axis=0) for part in states]
        trace.has[rows] = trace.bought[rows] = has
        step = batch.step(0, rows, trace)
        ahead = prices.take(rows).ahead(has, step.groups)
        for own, edge, start, end in _choices(step.net, ahead / batch.task.unit, low, high):
            row, group, after = rows[own], np.take(step.groups, edge), has[own]
            after[np.arange(len(own)), group] = True
            claim(row, start, end, ahead[own, edge], False)
            for new in np.unique(group[~is_fetched[group]]).tolist():
                batch.purchased.buy(new, everyone)
                came[:, new], is_fetched[new] = has_result(batch, new, paid), True
            on = came[row, group]
            rest = np.maximum(most[row] - prices.take(row).spend(after), 0)
            claim(row[~on], start[~on], end[~on], rest[~on], True)
            later = zip(states, (row, after, start, end), strict=True)
            states = [np.concatenate([waiting, part[on]]) for waiting, part in later]
    row, multiplier, amount, guessed = map(np.concatenate, zip(*parts, strict=True))
    cheap, priority = batch.purchased.cheap, as_priority(np.log(multiplier))
    varies = bool(np.ptp(most) > 0)
    return Claims(cheap, weight, row, priority, amount, float(most.max()), False, varies), guessed


def _choices(
    net: Floats, prices: Floats, low: Floats, high: Floats
) -> Iterator[tuple[Ints, Ints, Floats, Floats]]:
    """Yield rows, the edges that they take, and between which multipliers they do.

    As the multiplier rises from ``low`` to ``high``, a row changes to cheaper edges, and stops.
    """
    rows, edge = np.arange(len(net)), best_edge(net - low[:, None] * prices, False)
    net, prices = (np.column_stack([part, np.zeros(len(part))]) for part in (net, prices))
    goes = edge >= 0
    while goes.any():
        rows, edge, low = rows[goes], edge[goes], low[goes]
        lead, dearer = (part[rows, edge, None] - part[rows] for part in (net, prices))
        even = np.divide(lead, dearer, out=np.full(lead.shape, np.inf), where=dearer > 0)
        end = np.clip(even.min(axis=1), low, high[rows])
        yield rows[lasts := low < end], edge[lasts], low[lasts], end[lasts]
        edge, low = even.shape[1] - 1 - even[:, ::-1].argmin(axis=1), end
        goes = (edge < even.shape[1] - 1) & (low < high[rows])


def lattice_path(
    evaluation: Evaluation, lowest: float = 0.0, highest: float = np.inf
) -> Iterator[tuple[float, Outcome]]:
    """Do as ``price_path``, up to a factor at which no row makes its first purchase."""
    first, bills = evaluation.step(0), replace(evaluation.batch.bills, cap=np.inf)
    bill = bills.ahead((), first.groups)
    last = 1.01 * np.max(
        first.saving[bill > 0] / bill[bill > 0], initial=LEAST_FACTOR / _LEAST_SHARE
    )
    factors = [LEAST_FACTOR, *np.geomspace(_LEAST_SHARE * last, last, _N_FACTORS)]
    for factor in np.unique(np.clip(factors, lowest, highest)).tolist():

        def consult(node: int, rows: Ints, trace: Trace, factor: float = factor) -> Step:
            step = evaluation.consult(node, rows, trace)
            return PriceFactor(factor).adjust(step, evaluation.batch, rows, trace)

        yield factor, evaluation.run(consult)


@stored("dear_miss_router")
@dataclass(frozen=True)
class DearMissRouter:
    """Tells a router that serves any stakes that a miss of ``label`` costs ``extra`` more."""

    router: Router
    label: Label
    extra: float

    def __call__(self, view: View, task: Task, price: Floats) -> Saving:
        return self.router(view, MissPenalty.of(task, self.label, self.extra), price)


def lattice_reroute(evaluation: Evaluation, aim: Aim, seed: int) -> dict[int, DearMissRouter]:
    """Do as ``reroute``. Nothing has to be fitted, so the seed is idle."""
    steps = evaluation.lattice
    assert steps
    plain, extra = [batch.policy.routers[0] for _, batch in steps.batches()], 0.0
    for turn in range(_TURNS):
        needed = aim.extra(evaluation)
        # Half a step, because buying more lowers the cost needed, and so the purchases.
        extra = float(np.sqrt((1 + extra) * (1 + needed))) - 1 if turn else needed
        steps.route_by([DearMissRouter(router, aim.label, extra) for router in plain])
    return {0: DearMissRouter(plain[0], aim.label, extra)}
