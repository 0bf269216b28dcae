"""Two stages without hinge heads: cross-fitted probabilities, and the gain router on them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._data.folds import Folds, without_unseen_classes
from .._data.training_data import TrainingData
from .._engine.graph import Graph
from .._engine.prices import Prices
from .._hinge.problem import Outcome
from .._learners.encoder import stays_sparse
from .._learners.stage import FEW_ROWS, plan_classes
from .._typing import Floats
from .training import Training


def stage_kinds(templates: tuple[Any, Any], data: TrainingData, folds: Folds) -> list[str | None]:
    """Tell what each stage is under ``kernel="auto"``; None if no row bought its columns.

    A ``"blend"`` and a ``"classifier"`` give probabilities. A ``"head"`` needs a hinge head.
    """
    tested = np.zeros(len(data.y), dtype=bool)
    tested[np.concatenate([test for _, test in without_unseen_classes(folds, data.y)])] = True

    def kind(stage: int, rows: np.ndarray) -> str:
        if (template := templates[bool(stage)]) is not None:
            return "classifier" if is_classifier(template) else "head"
        is_wide = any(stays_sparse(block, False) for block in data.inputs[stage].blocks)
        return "head" if is_wide or rows.sum() < FEW_ROWS or not tested[rows].any() else "blend"

    return [kind(stage, rows) if rows.any() else None for stage, rows in enumerate(data.bought.T)]


class DirectTrainer:
    """Fits everything at once, since neither the stages nor the gains depend on the cost."""

    def __init__(
        self,
        templates: tuple[Any, Any],
        data: TrainingData,
        folds: Folds,
        seed: int,
        n_jobs: int | None,
        log: Callable[[str], None],
    ) -> None:
        folds = without_unseen_classes(folds, data.y)
        training = Training(data, folds, plan_classes, templates, seed, n_jobs, log)
        graph = Graph.star(data.costs.shape[1])
        self.policy = training.policy(graph, Prices(np.zeros_like(data.costs)))
        table, self.rows, self.log = training.table, training.sample, data.log
        self.losses = np.column_stack([table.loss(node) for node in graph.nodes])
        self.weights = np.column_stack([table.weights[node] for node in graph.nodes])
        self.gains = np.column_stack([np.zeros(len(table.y)), training.outlooks[0].gains])

    def train(self, costs: Floats) -> Outcome:
        """Return the policy, with its held-out risk at these costs."""
        if self.log:
            parts = self.losses, costs[self.rows], self.gains[:, 1:], self.weights, self.rows
            return Outcome(self.policy, [self.log.risk(*parts)], n_iter=1)
        charges = np.column_stack([np.zeros(len(self.gains)), costs[self.rows]])
        stage = np.where(self.weights > 0, self.gains - charges, -np.inf).argmax(axis=1)
        paid = (self.losses + charges)[np.arange(len(stage)), stage]
        return Outcome(self.policy, [float(np.average(paid, weights=self.weights[:, 0]))], n_iter=1)
