"""Tell the user if a new policy does worse than the one that wrote its training log."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from .._data.training_data import TrainingData
from .._data.warn import warn_caller
from .._policy.graph import Graph, Node
from .._policy.policy import Router, Stage
from .._policy.prices import Prices
from .._typing import Bools, Floats, Ints
from .induction import Outlook
from .node_table import NodeTable, sample_factors, training_sample, z_score

#: The log's risk must be lower by this many standard errors, and by this share.
_EVIDENCE, _SHARE = 3.0, 0.1


class Replay(NamedTuple):
    """What a new policy makes of some training rows. The last three have an entry for each node."""

    graph: Graph
    rows: Bools | Ints
    losses: Floats
    weights: Floats  # zero where a row's loss is unknown
    gains: Sequence[Floats]  # that the router expects of each edge

    @classmethod
    def held_out(
        cls, graph: Graph, table: NodeTable, rows: Bools | Ints, outlooks: list[Outlook]
    ) -> "Replay":
        losses = np.array([table.loss(node) for node in graph.nodes])
        weights = np.array([table.weights[node] for node in graph.nodes])
        return cls(graph, rows, losses, weights, [outlook.gains for outlook in outlooks])


def replay_in_sample(
    data: TrainingData,
    graph: Graph,
    stages: Sequence[Stage],
    routers: Mapping[int, Router],
    prices: Prices,
) -> Replay | None:
    """Run a policy that was not cross-fitted on its own training rows.

    Return None if a stage is the user's own, since that may know those rows by heart.
    """
    if any(isinstance(stage.estimator, BaseEstimator) for stage in stages):
        return None
    sample = training_sample(data, seed=0)
    losses, weights = np.zeros((2, len(stages), len(sample)))
    gains = [np.zeros((len(sample), len(edges))) for edges in graph.edges]
    for k, node in enumerate(graph.nodes):
        weights[k] = data.weight_at(node) * sample
        if len(rows := np.flatnonzero(weights[k])):
            inputs, task = data.node_inputs(node).take(rows), data.task.take(rows)
            view = replace(stages[k](inputs), inputs=inputs)
            losses[k, rows] = task.loss(data.y[rows], task.decide(view.output))
            if router := routers.get(k):
                price = prices.take(rows).ahead(node, list(graph.edges[k]))
                net = router(view, task, price).net
                gains[k][rows] = np.where(net >= 0, net, -1) + task.in_units(price)
    weights = weights[:, sample] * sample_factors(data, sample)
    return Replay(graph, sample, losses[:, sample], weights, [g[sample] for g in gains])


def warn_if_worse_than_log(data: TrainingData, replay: Replay, prices: Prices) -> None:
    """Compare a new policy's purchases with the log's own.

    The old policy's answers are not in the log, so it gets those of the new stages.
    """
    log, task, has = data.log, data.task, data.log.has[replay.rows]
    prices, bought = prices.take(replay.rows), log.paths.chosen[replay.rows] if log.paths else has
    ends = replay.graph.locate(bought & has & (_telling(replay) | task.must_buy))
    rows = np.arange(len(has))
    is_answered = (replay.weights[ends, rows] > 0) & ((ends > 0) | (not task.must_buy))
    weight = replay.weights[0] * is_answered
    if not weight.any() or not prices.affordable(bought).all():
        return
    old = replay.losses[ends, rows] + task.in_units(prices.spend(bought))
    new, duplicates = _new_risks(data, replay, prices), data.duplicates[replay.rows]
    before, after = (task.unit * np.average(risk, weights=weight) for risk in (old, new))
    if after > (1 + _SHARE) * before and z_score(new - old, weight, duplicates) > _EVIDENCE:
        warn_caller(
            "The new model seems worse than the policy that wrote the log. Its estimated "
            f"risk is {after - before:.3g} higher than that of the log's own purchases. That "
            "policy may have read something that the table lacks: add it as a cheap column. Before "
            "you switch, compare the two on new rows."
        )


def _telling(replay: Replay) -> Bools:
    """Tell which groups were seen to help. The others' stages only echo who was tested."""
    telling = np.zeros(replay.graph.n_groups, dtype=bool)
    for edges, gains in zip(replay.graph.edges, replay.gains, strict=False):  # leaves may have none
        telling[list(edges)] |= (gains > 0).any(axis=0)
    return telling


def _new_risks(data: TrainingData, replay: Replay, prices: Prices) -> Floats:
    """Return values whose mean is the new policy's risk, estimated doubly robustly.

    The routers' own outlook won't do. Where a row lacks a group, it repeats their hopes.
    """
    graph, risks = replay.graph, replay.losses.copy()
    whole = [_inverse_propensity(data, node)[replay.rows] for node in graph.nodes]
    inverse = np.where(replay.weights > 0, whole, 0)
    for k in (k for k in reversed(range(len(risks))) if graph.edges[k]):
        ahead = data.task.in_units(prices.ahead(graph.nodes[k], list(graph.edges[k])))
        choice = _choice(data, replay, k, ahead)
        design = np.column_stack([np.ones(len(choice)), replay.losses[k]])
        for edge, child in enumerate(graph.edges[k].values()):
            goes = (choice == edge) & (inverse[k] > 0)
            if (came := goes & (inverse[child] > 0)).any():
                root, later = np.sqrt(replay.weights[0] * inverse[child])[came], risks[child, came]
                coef = np.linalg.lstsq(design[came] * root[:, None], later * root, rcond=None)[0]
                risks[k, goes] = design[goes] @ coef
                risks[k, came] += inverse[child, came] / inverse[k, came] * (later - risks[k, came])
            risks[k, goes] += ahead[goes, edge]
    return risks[0]


def _choice(data: TrainingData, replay: Replay, k: int, ahead: Floats) -> Ints:
    """Return the edge that each row takes from a node, or -1."""
    net = np.where(ahead < np.inf, replay.gains[k], 0) - ahead
    if data.task.must_buy and k == 0:
        return net.argmax(axis=1)
    for edge, child in enumerate(replay.graph.edges[k].values()):
        net[data.log.no_overlap(replay.graph.nodes[child], whatever_y=True)[replay.rows], edge] = 0
    return np.where(net.max(axis=1) > 0, net.argmax(axis=1), -1)


def _inverse_propensity(data: TrainingData, node: Node) -> Floats:
    if (log := data.log).is_split and len(node) > 1:  # each model's rows speak for the pair
        return np.max([log.inverse_propensity([model]) for model in node], axis=0)
    if not log.paths:
        return log.inverse_propensity(node)
    # A fixed rule is certain of its steps, and a row that explores buys everything at once.
    chances = np.where(log.has, 1.0 if log.known is None else log.known, 1)
    return 1 / chances[:, node].min(axis=1, initial=1)
