"""New routers over a classifier's own stages, for when a miss of one class costs more."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from .._data.duplicates import as_evidence, find_duplicates
from .._data.folds import Folds
from .._data.tables import StageInputs, take_rows
from .._policy.graph import Node
from .._stages.blocks import spread
from .._stages.encoder import Encoder
from .._stages.stage import side_by_side
from .._stages.view import View
from .._tasks.classes import softmax
from .._tasks.miss_penalty import Label, MissPenalty, chance_of, log_extra_to_find
from .._training.evaluation import Evaluation
from .._training.gain_router import GainRouter
from .._training.lattice import LatticeSteps
from .._training.node_table import Gains, NodeTable, z_score
from .._training.routers import fit_routers
from .._typing import Floats, Matrix, Table
from .recall import MissPenaltyRouter

#: The purchases and the cost of a miss depend on each other, and are found in so many turns. On a
#: lattice a turn fits nothing, so there can be more.
_TURNS, _LATTICE_TURNS = 3, 5
#: The extra cost of a miss, in errors, stops here, where a few rows would decide every gain.
_DEAREST = 1e4
#: The routers read the columns, and not just the probabilities, if that saves this many standard
#: errors on held-out rows. Otherwise the columns only blur the edges of the band that buys.
_COLUMN_EVIDENCE = 2.0
_N_FOLDS = 3


class _ExpectedGains(NodeTable):
    """The few dear misses would be all of an observed gain, so routers learn the expected one."""

    def gains(self, node: Node, later: Node) -> Gains:
        task, after = self.task, self.views[later].output
        now, then = task.decide(self.views[node].output), task.decide(after)
        expected = task.expected_loss(after, now) - task.expected_loss(after, then)
        return super().gains(node, later)._replace(target=expected)


@dataclass(frozen=True)
class Aim:
    """To miss no more than the share ``missed`` of the class ``label``."""

    label: Label
    missed: float
    weight: Floats  # zero for the rows that have no say
    by_labels: bool  # whether misses are counted by the labels, or as the stages expect them

    def extra(self, evaluation: Evaluation) -> float:
        """Return the extra cost of a miss that this takes, with the present purchases."""
        output, label = evaluation.walk().output, self.label
        mass = self.weight * (
            np.isin(evaluation.truth, label)
            if self.by_labels
            else chance_of(softmax(output), label)
        )
        needed = log_extra_to_find(evaluation.task, label, output)
        order = np.argsort(-needed)
        n_missed = np.cumsum(mass[order])[:-1].searchsorted(self.missed * mass.sum(), "right")
        return float(np.exp(min(needed[order[n_missed]], np.log(_DEAREST))))

    def risk(self, evaluation: Evaluation, extra: float) -> float:
        """Return the spend and the expected error cost, if the answers take this extra cost."""
        trace, task = evaluation.walk(), evaluation.task
        decision = MissPenalty.of(task, self.label, extra).decide(trace.output)
        spend = task.in_units(evaluation.batch.prices.spend(trace.bought))
        return float(self.weight @ (task.expected_loss(trace.output, decision) + spend))


#: Lets the evaluation follow some routers, and returns them.
_Follow: TypeAlias = Callable[[], dict[int, MissPenaltyRouter]]


def reroute(evaluation: Evaluation, aim: Aim, seed: int) -> dict[int, MissPenaltyRouter]:
    """Find the routers that reach the aim at the least cost, and let the evaluation follow them.

    There are none if there is nothing to learn from.
    """
    lattice, extra, turns = evaluation.lattice, aim.extra(evaluation), []
    routers_for = _same_routers(lattice, aim) if lattice else _new_routers(evaluation, aim, seed)
    if routers_for is None:
        return {}
    for _ in range(_LATTICE_TURNS if lattice else _TURNS):
        (follow := routers_for(extra))()
        needed = aim.extra(evaluation)
        turns.append((aim.risk(evaluation, needed), follow))
        # Half a step, because buying more lowers the cost needed, and so the purchases.
        extra = float(np.sqrt((1 + extra) * (1 + needed))) - 1
    # For a rare class the turns swing widely, and the last may buy too little to find the cases.
    _, follow = min(turns, key=lambda turn: turn[0])
    return follow()


def _same_routers(lattice: LatticeSteps, aim: Aim) -> Callable[[float], _Follow]:
    """A lattice's router serves any stakes, so it is only told the extra cost of a miss."""
    plain = [batch.policy.routers[0] for _, batch in lattice.batches()]

    def follow(extra: float) -> dict[int, MissPenaltyRouter]:
        routers = [MissPenaltyRouter(router, aim.label, extra, None) for router in plain]
        lattice.route_by(routers)
        return {0: routers[0]}

    return lambda extra: partial(follow, extra)


def _new_routers(evaluation: Evaluation, aim: Aim, seed: int) -> Callable[[float], _Follow] | None:
    """Return a function that fits routers for an extra cost of a miss, if any can be learned."""
    label, weight, graph = aim.label, aim.weight, evaluation.graph
    rows, cells = np.flatnonzero(weight), {-1: evaluation.purchased.cheap} | evaluation.cells
    if len(rows) < _N_FOLDS or len(cells) == 1:
        return None
    tables = [take_rows(table, rows) for table in cells.values()]
    duplicates, evidence = find_duplicates(tables, evaluation.truth[rows]), np.zeros(len(weight))
    evidence[rows] = as_evidence(weight[rows], duplicates)
    fold = np.random.default_rng(seed).permutation(len(rows))[duplicates] % _N_FOLDS
    folds: Folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(_N_FOLDS)]
    table = _ExpectedGains(**vars(evaluation.node_table(evidence, folds, duplicates)))
    encoders, encoded = _encode(evaluation, cells, evidence)

    def columns(blocks: dict[int, Matrix], node: Node) -> Matrix:
        return side_by_side([blocks[g] for g in (-1, *node) if g in blocks], len(weight))

    def fit(extra: float, blocks: dict[int, Matrix]) -> tuple[dict[int, GainRouter], Floats]:
        views = {n: View(v.output, columns(blocks, n)[rows]) for n, v in table.views.items()}
        own = replace(table, task=MissPenalty.of(table.task, label, extra), views=views, _gains={})
        routers, outlooks = fit_routers(graph, own, evaluation.batch.prices.take(rows), seed)
        return routers, outlooks[0].target

    def follow(
        extra: float, routers: dict[int, GainRouter], blocks: dict[int, Matrix]
    ) -> dict[int, MissPenaltyRouter]:
        for k, router in routers.items():
            step, known = evaluation.step(k), np.flatnonzero(evaluation.known(k))
            view = View(step.output, columns(blocks, step.seen))
            net = router(view, MissPenalty.of(evaluation.task, label, extra), step.price).net
            step.net[known] = evaluation.batch.under_rules(
                replace(step, net=net).take(known), known
            ).net
        read = [[encoders.get(g) if blocks else None for g in (-1, *n)] for n in graph.nodes]
        return {k: MissPenaltyRouter(own, label, extra, read[k]) for k, own in routers.items()}

    def routers_for(extra: float) -> _Follow:
        (plain, before), (informed, after) = fit(extra, {}), fit(extra, encoded)
        if z_score(after - before, evidence[rows], duplicates) >= _COLUMN_EVIDENCE:
            return partial(follow, extra, informed, encoded)
        return partial(follow, extra, plain, {})

    return routers_for


def _encode(
    evaluation: Evaluation, cells: dict[int, Table], weight: Floats
) -> tuple[dict[int, Encoder], dict[int, Matrix]]:
    """Return an encoder and the encoded rows for each block of columns that a router sees."""
    graph, encoders, blocks = evaluation.graph, {}, {}
    seen = {g for node, edges in zip(graph.nodes, graph.edges, strict=True) if edges for g in node}
    for group, own in cells.items():
        has = evaluation.has[:, group] | (group < 0)
        counted, inputs = has & (weight > 0), StageInputs([own])
        if group in {-1, *seen} and own.shape[1] and counted.any():
            encoders[group] = Encoder(lenient=True).fit(inputs.where(counted), weight[counted])
            blocks[group] = spread(encoders[group].transform(inputs.where(has)), has)
    return encoders, blocks
