"""The stages of a router among fixed models."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._data.training_data import TrainingData
from .._policy.graph import Node
from .._stages.fixed_models.agreement import Panels
from .._stages.fixed_models.missing_losses import expected_of_uncalled, with_ungraded_calls
from .._stages.fixed_models.outputs import OutputReader, find_answers
from .._stages.fixed_models.prior import PriorFit
from .._stages.user_estimators import check_usable, seeded_clone
from .._stages.view import View
from .._typing import Bools, Floats
from .chain_search import ChainSearch
from .node_table import NodeTable
from .search import Search
from .stage_learner import StageLearner

#: The expected gain's share in the routers' target. On language-model logs of under 1,000 rows, a
#: share of 0.3 had 1% more risk, and a share of 1 a little more too.
_EXPECTED_WEIGHT = 0.75


class PanelLearner(StageLearner):
    """Its stages are quick enough for the search to try the real ones."""

    def empty_table(self, rows: Bools) -> NodeTable:
        losses = self.crossed if self._is_split else self.panels.losses
        table = super().empty_table(rows)
        return replace(table, y=losses[rows], flexible=False, expected_weight=_EXPECTED_WEIGHT)

    @property
    def _is_split(self) -> bool:
        return bool(self.data.log and self.data.log.is_split)

    @cached_property
    def panels(self) -> Panels:
        data, template, called = self.data, self.templates[0], self.data.bought[:, 1:]
        origins = [inputs.origins[-1] for inputs in data.inputs[1:]]  # type: ignore[index]
        answers = find_answers([origin.table for origin in origins], data.y)
        readers = list(map(OutputReader, origins, answers, called.T))
        outputs = [read(origin.table) for read, origin in zip(readers, origins, strict=True)]
        weights = np.column_stack([self.weight((m,)) for m in range(len(origins))])
        if data.log and data.log.paths:  # later stages need a model's opinion wherever it answered
            weights = data.weight[:, None] * called
        losses = with_ungraded_calls(data.y, outputs, weights, data.schema.groups)
        fit = PriorFit(losses, weights, self.folds)
        if template is None:
            prior = fit.of_ridge(*self._encode(0), self.seed)
        else:
            _check_stage(template, data)
            if is_classifier(template):  # which can't learn from estimated losses
                fit = PriorFit(data.y, weights * ~np.isnan(data.y), self.folds)
            template = seeded_clone(template, self.seed)
            prior = fit.of_estimator(template, data.cheap, self.n_jobs, data.cv_groups)
        return Panels(prior, readers, outputs, losses, weights, self.folds)

    @cached_property
    def expected(self) -> Floats:
        """In a log of one call a query, the loss to expect of every model after that call."""
        return expected_of_uncalled(self.panels)

    @cached_property
    def crossed(self) -> Floats:
        """The losses of such a log, and the expected ones where it has none."""
        return np.where(self.panels.weights > 0, self.panels.losses, self.expected)

    def fit_stages(self, nodes: Sequence[Node]) -> None:
        tested = np.zeros(len(self.sample), dtype=bool)
        tested[np.concatenate([test for _, test in self.folds])] = True
        for node in nodes:
            if node in self.stages:
                continue
            if self._is_split and len(node) == 2 and self.data.trained[list(node)].all():
                weight = self.panels.weights[:, node].max(axis=1)
                stage, view = self.panels.fit(node, None)
                view.output[:, node] = self.expected[:, node]
            elif (weight := self.weight(node)).any():
                stage, view = self.panels.fit(node, weight)
            else:
                continue
            self.stages[node] = stage  # type: ignore[assignment]
            self.table.views[node] = View(view.output[self.sample], view.columns[self.sample])
            self.table.weights[node] = (weight * tested)[self.sample]


def _check_stage(stage: Any, data: TrainingData) -> None:
    check_usable(stage, data.weight if np.ptp(data.weight) else None)
    if not data.cheap.shape[1]:
        raise ValueError(
            "stage estimates the losses from the query's columns, but every column of X is a "
            "model's output. Add columns that describe the query, or pass stage=None."
        )
    if is_classifier(stage) and ((data.y > 0) & (data.y < 1)).any():
        raise ValueError("stage is a classifier, but the losses are graded. Pass a regressor.")


class PanelScouting:
    """Shows the search the real stages."""

    def __init__(self, learner: StageLearner, rows: Bools) -> None:
        self.learner, self.rows = learner, rows[learner.sample]

    def view(self, node: Node) -> tuple[View, Floats]:
        self.learner.fit_stages([(), node])
        table = self.learner.table
        view = table.views.get(node, table.views[()])
        weight = table.weights.get(node, 0 * table.weights[()])
        if node:  # few of the sets that are tried get a stage, and the search keeps its own copy
            table.views.pop(node, None)
            self.learner.stages.pop(node, None)
        return View(view.output[self.rows], view.columns[self.rows]), weight[self.rows]


def chain_search(learner: StageLearner, rows: Bools, requires: Sequence[Sequence[int]]) -> Search:
    scouting: Any = PanelScouting(learner, rows)
    search = ChainSearch(learner.empty_table(rows), scouting, requires, learner.progress)
    headers = learner.data.schema.costly.values()
    search.blind = [model for model, header in enumerate(headers) if not header.width]
    return search
