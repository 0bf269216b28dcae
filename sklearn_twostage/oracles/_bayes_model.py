"""A task's optimal decisions in the shape of a fitted model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._typing import Bools, Cost, Floats, Ints, Table

if TYPE_CHECKING:
    from ._task import Task


@dataclass(frozen=True, eq=False)
class BayesModel:
    """The Bayes router and the Bayes classifier of each stage."""

    task: "Task"
    c: Cost
    cost_matrix: Floats

    def route(self, X: Table) -> Ints:
        """Return 0 for the first stage and 1..L for the task's options."""
        return self.task.bayes_route(X, self.c, cost_matrix=self.cost_matrix)

    def defer(self, X: Table) -> Bools:
        """Say which rows buy Z."""
        return self.route(X) > 0

    def predict(self, X: Table, Z: Any) -> Ints:
        """Answer each row from the stage that it is routed to."""
        options = self.task.options
        bought = [Z] if options is None else [{name: Z[name]} for name in options]
        answers = [
            self.task.bayes_predict(X, block, cost_matrix=self.cost_matrix)
            for block in (None, *bought)
        ]
        return np.array(answers)[self.route(X), np.arange(len(answers[0]))]
