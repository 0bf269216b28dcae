"""New routers over a classifier's own stages, for when a miss of one class costs more."""

from dataclasses import dataclass

import numpy as np

from .._data.draws import as_evidence, find_draws
from .._data.folds import Folds
from .._data.tables import StageInputs, take_rows
from .._engine.gain import GainRouter
from .._engine.graph import Node
from .._engine.held_out import Gains, HeldOut, z_score
from .._engine.policy import fit_routers
from .._learners.blocks import spread
from .._learners.encoder import Encoder
from .._learners.stage import side_by_side
from .._learners.view import View
from .._tasks.base import Task
from .._tasks.classes import softmax
from .._tasks.dear_miss import DearMiss, log_extra_to_find
from .._typing import Floats, Matrix
from .survey import Survey

#: The purchases and the cost of a miss depend on each other, and are found in so many turns.
_TURNS = 3
#: The extra cost of a miss, in errors, stops here, where a few rows would decide every gain.
_DEAREST = 1e4
#: The routers read the columns, and not just the probabilities, if that saves this many standard
#: errors on held-out rows. Otherwise the columns only blur the edges of the band that buys.
_COLUMN_EVIDENCE = 2.0
_N_FOLDS = 3


@dataclass(frozen=True)
class Rerouting:
    """Routers that buy as if a miss of the class ``label`` cost ``extra`` more."""

    label: int
    extra: float
    routers: dict[int, GainRouter]
    encoders: dict[int, Encoder]  # by group, and -1 for the cheap columns; empty if none is read

    def columns(self, node: Node, inputs: StageInputs) -> Matrix:
        blocks = zip((-1, *node), inputs.blocks, strict=True)
        read = [
            self.encoders[g].transform(StageInputs([b])) for g, b in blocks if g in self.encoders
        ]
        return side_by_side(read, len(inputs))

    def advantage(self, node: int, view: View, task: Task, prices: Floats) -> Floats:
        return self.routers[node].advantage(view, DearMiss.of(task, self.label, self.extra), prices)


class _ExpectedGains(HeldOut):
    """The few dear misses would be all of an observed gain, so routers learn the expected one."""

    def gains(self, node: Node, later: Node) -> Gains:
        task, after = self.task, self.views[later].output
        now, then = task.decide(self.views[node].output), task.decide(after)
        expected = task.expected_loss(after, now) - task.expected_loss(after, then)
        return super().gains(node, later)._replace(target=expected)


@dataclass(frozen=True)
class Aim:
    """To miss no more than the share ``missed`` of the class ``label``."""

    label: int
    missed: float
    weight: Floats  # zero for the rows that have no say
    by_labels: bool  # whether misses are counted by the labels, or as the stages expect them

    def extra(self, survey: Survey) -> float:
        """Return the extra cost of a miss that this takes, with the survey's present purchases."""
        output, label = survey.walk().output, self.label
        mass = self.weight * (survey.y == label if self.by_labels else softmax(output)[:, label])
        needed = log_extra_to_find(survey.task, label, output)
        order = np.argsort(-needed)
        n_missed = np.cumsum(mass[order])[:-1].searchsorted(self.missed * mass.sum(), "right")
        return float(np.exp(min(needed[order[n_missed]], np.log(_DEAREST))))


def reroute(survey: Survey, aim: Aim, seed: int) -> Rerouting | None:
    """Fit the routers that reach the aim at the least cost, and give the survey their advantages.

    The result is None if there is nothing to learn from.
    """
    label, weight, graph = aim.label, aim.weight, survey.graph
    rows, extra = np.flatnonzero(weight), aim.extra(survey)
    if len(rows) < _N_FOLDS or not survey.cells:
        return None
    tables = [take_rows(table, rows) for table in (survey.shelf.cheap, *survey.cells.values())]
    draws = find_draws(tables, survey.y[rows])
    evidence = np.zeros(len(weight))
    evidence[rows] = as_evidence(weight[rows], draws)
    fold = np.random.default_rng(seed).permutation(len(rows))[draws] % _N_FOLDS
    folds: Folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(_N_FOLDS)]
    weights: dict[Node, Floats] = {
        node: (evidence * survey.known(k))[rows] for k, node in enumerate(graph.nodes)
    }

    def fit(
        encoders: dict[int, Encoder], blocks: dict[int, Matrix]
    ) -> tuple[Rerouting, list[View], Floats]:
        views = [
            View(output, side_by_side([blocks[g] for g in (-1, *node) if g in blocks], len(weight)))
            for node, output in zip(graph.nodes, survey.outputs, strict=True)
        ]
        seen = {
            n: View(v.output[rows], v.columns[rows])
            for n, v in zip(graph.nodes, views, strict=True)
        }
        task = DearMiss.of(survey.task.take(rows), label, extra)
        table = _ExpectedGains(task, survey.y[rows], seen, weights, folds, draws, flexible=False)
        routers, outlooks = fit_routers(graph, table, survey.prices.take(rows), seed)
        return Rerouting(label, extra, routers, encoders), views, outlooks[0].target

    encoded = _encode(survey, evidence)
    for turn in range(_TURNS):
        if turn:  # half a step, because buying more lowers the cost needed, and so the purchases
            extra = float(np.sqrt((1 + extra) * (1 + aim.extra(survey)))) - 1
        plain, informed = fit({}, {}), fit(*encoded)
        better = z_score(informed[2] - plain[2], evidence[rows], draws) >= _COLUMN_EVIDENCE
        rerouting, views, _ = informed if better else plain
        for k in rerouting.routers:
            ahead = survey.task.in_units(survey.prices.ahead(graph.nodes[k], list(graph.edges[k])))
            advantage = rerouting.advantage(k, views[k], survey.task, ahead)
            survey.advantages[k] = np.where(survey.unknown[k], -np.inf, advantage)
    return rerouting


def _encode(survey: Survey, weight: Floats) -> tuple[dict[int, Encoder], dict[int, Matrix]]:
    """Return an encoder and the encoded rows for each block of columns that a router sees."""
    graph, encoders, blocks = survey.graph, {}, {}
    seen = {g for node, edges in zip(graph.nodes, graph.edges, strict=True) if edges for g in node}
    for group, cells in {-1: survey.shelf.cheap, **survey.cells}.items():
        has = survey.has[:, group] | (group < 0)
        counted, inputs = has & (weight > 0), StageInputs([cells])
        if group in {-1, *seen} and cells.shape[1] and counted.any():
            encoders[group] = Encoder(lenient=True).fit(inputs.where(counted), weight[counted])
            blocks[group] = spread(encoders[group].transform(inputs.where(has)), has)
    return encoders, blocks
