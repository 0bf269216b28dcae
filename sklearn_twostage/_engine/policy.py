"""Stages and routers on a graph, and how the routers are fitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .._data.folds import restrict_folds
from .._learners.view import Neighbourhoods, View
from .._tasks.base import Task
from .._typing import Floats
from .gain import Design, GainModel, GainRouter, fit_gain
from .graph import Graph
from .held_out import HeldOut, z_score

#: The observed gain is unbiased but noisy. The expected one is smooth but trusts the later stage's
#: output, which a fixed kernel gets wrong more often. These are the expected gain's shares.
_TRUST_FLEXIBLE, _TRUST_FIXED = 0.75, 0.3
#: An edge is never taken unless it lowers the held-out loss, or the surprise, by this many
#: standard errors.
_LOSS_EVIDENCE, _SURPRISE_EVIDENCE = 1.28, 2.0


class Router(Protocol):
    def advantage(self, view: View, task: Task, prices: Floats) -> Floats:
        """Return the log-odds of taking each of a node's edges, against stopping there."""


@dataclass(frozen=True)
class Policy:
    """For each node, a stage from its columns to a view, and a router if it has edges."""

    graph: Graph
    stages: Sequence[Callable[[Any], View]]
    routers: dict[int, Router]

    def consult(self, node: int, inputs: Any, task: Task, prices: Floats) -> tuple[Floats, Floats]:
        """Return a node's output, and the advantage of each of its edges."""
        view = self.stages[node](inputs)
        if node not in self.routers:
            return view.output, np.full(prices.shape, -np.inf)
        return view.output, self.routers[node].advantage(view, task, prices)


def fit_router(
    table: HeldOut, node: int, children: list[int], seed: int
) -> tuple[GainRouter, Floats]:
    """Return the router of a node, and the held-out gain that it predicts for each edge."""
    task, view, weight = table.task, table.views[node], table.weight[:, node]
    doubt = task.doubt(view.routed_on)
    neighbourhoods = Neighbourhoods(view.columns, weight, seed)
    typical_error = max(float(np.average(doubt.loss, weights=weight)), 1e-6)
    design = Design.of(view.columns, doubt, neighbourhoods, typical_error)
    trust = _TRUST_FLEXIBLE if table.flexible else _TRUST_FIXED
    now = task.decide(view.output)

    models: list[GainModel | None] = [None] * len(children)
    gains = np.zeros((len(weight), len(children)))
    for edge, child in enumerate(children):
        known = (weight > 0) & (table.weight[:, child] > 0)
        if not known.any():
            continue
        after, own_weight = table.views[child].output, table.weight[known, child]
        then = task.decide(after)
        observed = task.loss(table.y, now) - task.loss(table.y, then)
        expected = task.expected_loss(after, now) - task.expected_loss(after, then)
        learned = task.surprise(table.y, view.output) - task.surprise(table.y, after)
        # Forests would cost a kernel model its fast predictions, and its equivalence of weights
        # and repeated rows.
        model, gain = fit_gain(
            design if known.all() else design.take(known),
            (trust * expected + (1 - trust) * observed)[known],
            own_weight,
            restrict_folds(table.folds, known),
            forest_seed=seed if table.flexible else None,
        )
        if (
            z_score(np.maximum(gain, 0) * observed[known], own_weight) >= _LOSS_EVIDENCE
            or z_score(learned[known], own_weight) >= _SURPRISE_EVIDENCE
        ):
            models[edge], gains[known, edge] = model, gain
    return GainRouter(neighbourhoods, typical_error, models), gains
