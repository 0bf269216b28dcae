"""How served rows decide, whatever results they hold and whatever they can't buy."""

from copy import copy
from dataclasses import replace

import numpy as np

from .._data.purchased_cells import chunks
from .._typing import Bools, Floats, Ints
from .batch import Batch
from .detour import Detour
from .loop import Trace, Visit, walk
from .step import Step


def advance(batch: Batch, trace: Trace, rows: Ints) -> None:
    """Let some served rows decide from all that they have. If that fails, nothing is recorded.

    A row follows its node's router while it has just that node's groups, and can buy what the
    router chooses. Otherwise it takes the detour.
    """
    graph, detour = batch.policy.graph, batch.policy.detour
    if detour is None:
        return trace.advance(graph, batch.step, rows)
    has, visits = trace.has[rows], []
    nodes, out_of_stock = graph.locate(has), trace.closed[rows] & ~has
    on_path, leaves = _standing(batch, trace, rows, nodes, out_of_stock.sum(axis=1) > 0)
    for node in np.unique(nodes[~leaves]).tolist():
        here = np.flatnonzero((nodes == node) & ~leaves)
        step = batch.step(node, rows[here], trace)
        if out_of_stock[here].any():
            # A prerequisite may be worth nothing without the group that it leads to.
            lost = out_of_stock[here] & graph.members.any(axis=0)
            lost, choice = lost | lost @ detour.requires, step.choice()
            leaves[here] = (choice >= 0) & lost[np.arange(len(here)), choice]
            step, here = step.take(~leaves[here]), here[~leaves[here]]
        visits += [trace.visit(node, rows[here], step)] if len(here) else []
    for node in np.unique(nodes[leaves]).tolist():
        visits += _detours(batch, detour, trace, node, rows[(nodes == node) & leaves])
    trace.record(visits)
    trace.on_path[rows] = on_path & ~leaves


def _standing(
    batch: Batch, trace: Trace, rows: Ints, nodes: Ints, is_short: Bools
) -> tuple[Bools, Bools]:
    """Tell which rows are known to have come by the usual path, and which have left it.

    A node's router suits any row that has just its groups, with two exceptions. A leaf has
    none, and a row that went round a missing group may need more than those which chose to
    come. Such rows are replayed, so the result does not depend on who kept track of them.
    """
    graph, has, wish = batch.policy.graph, trace.has[rows], trace.wish[rows]
    is_exact = (has == graph.members[nodes]).all(axis=1)
    expected = graph.members[trace.node[rows]] | (np.arange(graph.n_groups) == wish[:, None])
    on_path = is_exact & ((nodes == 0) | trace.on_path[rows] & (has == expected).all(axis=1))
    is_leaf = np.array([not edges for edges in graph.edges])[nodes]
    doubtful = is_exact & ~on_path & (is_short | is_leaf)
    if doubtful.any():
        path = walk(
            batch.start(),
            graph,
            batch.step,
            lambda group, wanting: trace.has[wanting, group],
            False,
            rows[doubtful],
        )
        on_path[doubtful] = path.node[rows[doubtful]] == nodes[doubtful]
    return on_path, ~is_exact | doubtful & ~on_path


def _detours(batch: Batch, detour: Detour, trace: Trace, node: int, rows: Ints) -> list[Visit]:
    """Consult the detour for rows whose largest node is ``node``."""
    groups, visits = detour.groups, []
    is_forced = batch.task.must_buy & ~trace.has[rows].any(axis=1)
    for forced in np.unique(is_forced).tolist():
        alike = rows[is_forced == forced]
        for part in (alike[chunk] for chunk in chunks(len(alike))):
            task, prices = batch.task.take(part), batch.prices.take(part)
            output, price, saving = detour.consult(batch.purchased, part, task, prices, trace)
            step = Step(batch.policy.graph.nodes[node], groups, output, price, *saving, forced)
            visits.append(trace.visit(node, part, batch.under_rules(step, part, trace)))
    return visits


def advance_holding(batch: Batch, trace: Trace, rows: Ints, held: Bools) -> None:
    """Like ``advance``, where the results in ``held`` came with the rows.

    That matters if each stage reads one of several options. A result in hand is then an option
    that costs nothing. A row goes by the best of them, unless it has bought nothing yet and another
    is worth more than that even after its price.
    """
    if not (batch.policy.one_purchase and len(batch.policy.groups) > 1 and held[rows].any()):
        return advance(batch, trace, rows)
    trace.has[rows] &= ~held[rows]
    holders = rows[held[rows].any(axis=1) & ~trace.has[rows].any(axis=1)]
    worth, held = _worth_if_free(batch, trace, holders, held), held[holders]
    own = np.where(held, worth.clip(np.finfo(float).min), -np.inf)
    best = own.argmax(axis=1)[:, None] == np.arange(held.shape[1])
    buys = np.where(trace.closed[holders], -np.inf, worth).max(axis=1) > own.max(axis=1).clip(0)
    buys &= ~(trace.bought[holders] & held).any(axis=1)
    trace.has[holders] = best & ~buys[:, None]
    advance(batch, trace, rows)
    trace.has[holders] = best
    answer(batch, trace, holders[buys])


def _worth_if_free(batch: Batch, trace: Trace, rows: Ints, held: Bools) -> Floats:
    """Return each group's net saving at the first step, if the results in hand cost nothing."""
    worth, free = np.full(held[rows].shape, -np.inf), copy(batch)
    if len(rows):
        free.prices, free.bills = (
            replace(prices, own=prices.own * ~held) for prices in (free.prices, free.bills)
        )
        step = free.step(0, rows, trace)
        worth[:, step.groups] = step.net
    return worth


def answer(batch: Batch, trace: Trace, rows: Ints, without: Bools | None = None) -> None:
    """Update some rows' answers from what they have, and leave their plans as they are."""
    if len(rows):
        trial = trace.fork()
        if without is not None:
            trial.has[without] = False
        advance(batch, trial, rows)
        trace.output[rows] = trial.output[rows]
