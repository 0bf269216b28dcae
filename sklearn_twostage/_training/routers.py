"""Fit a gain router at each node, from the leaves back."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from .._data.folds import restrict_folds
from .._policy.graph import Graph, Node
from .._policy.prices import Prices
from .._stages.view import Neighbourhoods
from .._typing import Floats
from .gain_router import Design, GainModel, GainRouter, fit_gain
from .induction import Outlook, induct, paths_taken
from .node_table import Gains, NodeTable, z_score

#: An edge is never taken unless it lowers the held-out loss, or the log loss, by this many
#: standard errors.
_LOSS_EVIDENCE, _LOG_LOSS_EVIDENCE = 1.28, 2.0
#: In a sequence the search has vouched for the edge, and closing it cuts off all that follows.
_SEQUENCE_EVIDENCE = 0.5

#: For each node, a router that has no models yet, and its regressors on the held-out rows.
Designs: TypeAlias = dict[Node, tuple[GainRouter, Design]]


def fit_routers(
    graph: Graph, table: NodeTable, prices: Prices, seed: int, designs: Designs | None = None
) -> tuple[dict[int, GainRouter], list[Outlook]]:
    """Return the routers, and the held-out outlook from each node.

    ``designs`` collects what the routers read, for a caller that fits them again to other gains.
    """
    routers = {}

    def fit(node: Node, edges: list[Gains]) -> Floats:
        if not table.weights[node].any():
            return np.zeros((len(table.y), len(edges)))
        known = {} if designs is None else designs
        if node not in known:
            known[node] = _design(table, node, seed)
        blank, design = known[node]
        models, reference, gains = _fit_gains(table, design, edges, seed, len(graph.nodes[-1]) > 1)
        routers[graph.nodes.index(node)] = replace(blank, models=models, reference=reference)
        return gains

    return routers, induct(graph, table, prices, fit)


def without_unvisited(
    graph: Graph, routers: dict[int, GainRouter], outlooks: list[Outlook]
) -> tuple[Graph, dict[int, GainRouter]]:
    """Drop the nodes that the routers lead no held-out row to. No such row's path changes."""
    kept = sorted({0, *paths_taken(outlooks, np.arange(len(outlooks[0].child))).ravel()} - {-1})
    smaller, own = Graph([graph.nodes[k] for k in kept], graph.n_groups), {}
    for node, k in enumerate(kept):
        if smaller.edges[node] and k in routers:
            models = dict(zip(graph.edges[k], routers[k].models, strict=True))
            own[node] = replace(routers[k], models=[models[g] for g in smaller.edges[node]])
    return smaller, own


def _design(table: NodeTable, node: Node, seed: int) -> tuple[GainRouter, Design]:
    view, weight = table.views[node], table.weights[node]
    uncertainty = table.task.uncertainty(view.routed_on)
    neighbourhoods = Neighbourhoods(view.columns, weight, seed)
    typical_error = max(float(np.average(uncertainty.loss, weights=weight)), 1e-12)
    design = Design.of(view.columns, uncertainty, neighbourhoods, typical_error)
    return GainRouter(neighbourhoods, typical_error, []), design


def _fit_gains(
    table: NodeTable, design: Design, edges: list[Gains], seed: int, sequential: bool
) -> tuple[list[GainModel | None], GainModel | None, Floats]:
    """Return each edge's model, the one that the others build on, and the held-out gains."""
    models: list[GainModel | None] = [None] * len(edges)
    predicted = np.zeros((len(table.y), len(edges)))
    evidence = _SEQUENCE_EVIDENCE if sequential else _LOG_LOSS_EVIDENCE
    # Branches of a sequence often meet again, so their gains differ far less than either varies.
    # The best edge goes first, and the others learn only their difference from it.
    reference = None
    for k in sorted(range(len(edges)), key=lambda k: -edges[k].weight @ edges[k].target):
        known = edges[k].weight > 0
        if not known.any():
            continue
        edge, base = Gains(*(part[known] for part in edges[k])), np.zeros(len(known))
        target, duplicates = edge.target, table.duplicates[known]
        if reference is not None:
            base, other = predicted[:, reference], edges[reference]
            paired = (other.weight > 0) & edges[k].pairs(other)
            target = target - np.where(paired, other.target, base)[known]
        # Forests would cost a kernel model its fast predictions, and its equivalence of weights
        # and repeated rows.
        model, gain = fit_gain(
            design if known.all() else design.take(known),
            target,
            edge.weight,
            restrict_folds(table.folds, known),
            forest_seed=seed if table.flexible else None,
        )
        gain = gain + base[known]
        if (
            z_score(np.maximum(gain, 0) * edge.observed, edge.weight, duplicates) >= _LOSS_EVIDENCE
            or z_score(edge.learned, edge.weight, duplicates) >= evidence
        ):
            models[k], predicted[known, k] = model, gain
            if not known.all():
                predicted[~known, k] = base[~known] + model(design.take(~known))
            if reference is None and len(edges) > 1 and sequential:
                reference = k
    return models, None if reference is None else models[reference], predicted
