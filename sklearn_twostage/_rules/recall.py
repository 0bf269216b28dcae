"""The rule that keeps a recall, and the routers that buy for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.tables import StageInputs
from .._policy.policy import Policy, Router, Rows, Rule
from .._policy.step import Saving
from .._stages.encoder import Encoder
from .._stages.stage import side_by_side
from .._stages.view import View
from .._storage.codec import stored
from .._tasks.base import Task
from .._tasks.miss_penalty import Label, MissPenalty, best_among, log_extra_to_find
from .._typing import Floats, Table
from .threshold import LARGEST, Cutoff, as_priority


def difficulty(task: Task, label: Label, output: Floats) -> Floats:
    """Rank rows by the miss penalty at which they are given the label."""
    return as_priority(log_extra_to_find(task, label, output))


@stored("min_recall")
@dataclass(frozen=True)
class MinRecall(Rule):
    """Gives the class ``label`` to all rows but those whose difficulty passes the cut-off.

    It brings routers that buy at the raised stakes, and the real task if the stages had another.
    """

    label: Label
    cutoff: Cutoff
    routers: Mapping[int, Router]
    task: Task | None = None

    def applied_to(self, policy: Policy) -> Policy:
        routers = dict(policy.routers)
        if self.task is not None:
            routers = {node: OwnStakesRouter(own, policy.task) for node, own in routers.items()}
        policy = replace(policy, task=self.task or policy.task, routers={**routers, **self.routers})
        return super().applied_to(policy)

    def decide(self, decision: np.ndarray, output: Floats, batch: Rows) -> np.ndarray:
        priority = difficulty(batch.task, self.label, output)
        left_alone = self.cutoff.passes(priority, batch.purchased.cheap) | (priority == -LARGEST)
        return np.where(left_alone, decision, best_among(batch.task, self.label, output))


@stored("miss_penalty_router")
@dataclass(frozen=True)
class MissPenaltyRouter:
    """Buys as if a miss of the class ``label`` cost ``extra`` more."""

    router: Router
    label: Label
    extra: float
    #: For each of the node's blocks its encoder, if it is read. None keeps the stage's own view.
    encoders: list[Encoder | None] | None

    def __call__(self, view: View, task: Task, price: Floats) -> Saving:
        if self.encoders is not None:
            pairs = zip(self.encoders, view.inputs.blocks, strict=True)
            parts = [encoder.transform(StageInputs([block])) for encoder, block in pairs if encoder]
            view = View(view.output, side_by_side(parts, len(price)))
        return self.router(view, MissPenalty.of(task, self.label, self.extra), price)


@stored("own_stakes_router")
@dataclass(frozen=True)
class OwnStakesRouter:
    """A router that keeps the task that it was fitted for."""

    router: Router
    task: Task

    def __call__(self, view: View, task: Task, price: Floats) -> Saving:
        gross, net, softness = self.router(view, self.task.on(view.inputs.blocks[0]), price)
        factor = self.task.unit / task.unit
        return Saving(gross, factor * net, factor * softness)


@stored("added_costs")
@dataclass(frozen=True)
class AddedCosts:
    """A function that gives each row's cost matrix, plus one matrix for all rows."""

    costs: Callable[[Table], Any]
    more: Floats

    def __call__(self, cheap: Table) -> Floats:
        return np.asarray(self.costs(cheap), dtype=float) + self.more
