"""The paper's method: block coordinate descent on hinge_c."""

from collections.abc import Callable

import numpy as np

from .._policy.prices import Prices
from .._stages.features import ScoreFeatures
from .._stages.view import Neighbourhoods, View
from .._training.fit import Trained
from .._typing import Bools, Floats
from ..solvers import HingeSolution
from .head import hinge_stages
from .problem import JointProblem, emphasis, with_history
from .router import SurrogateLearner, SurrogateRouter, counted


class SurrogateTrainer:
    """Solves every stage on all its rows once; a call then specialises them for a cost."""

    def __init__(
        self, problem: JointProblem, max_rounds: int, progress: Callable[[str], None]
    ) -> None:
        self.problem, self.max_rounds, self.progress = problem, max_rounds, progress
        first = problem.blocks[0]
        self.initial = [block.solve() for block in problem.blocks]
        self.initial_head = first.head(self.initial[0].coef)
        columns, neighbourhoods = None, None
        if isinstance(problem.feature_maps[0], ScoreFeatures):
            columns = problem.cheap_columns(slice(None))
            neighbourhoods = Neighbourhoods(columns, first.weight, problem.seed)
        # The router weighs differences of losses, which are far smaller than the losses.
        alpha = 0.1 * min(first.alpha, 1 / float(first.weight.sum()))
        view = View(self.initial_head.logits(first.features), columns, first.features)
        self.learner = SurrogateLearner(
            view, first.task, neighbourhoods, first.weight * first.known, alpha
        )

    def __call__(self, prices: Prices) -> Trained:
        costs = self.problem.blocks[0].task.in_units(prices.own)
        blocks, available = self.problem.blocks, self.problem.available(costs)
        n_classes = len(blocks[0].task.classes)
        charges = np.column_stack([np.zeros(len(costs)), costs]) * n_classes / (n_classes - 1)
        solutions = self.initial
        trained_for: Floats = np.ones(available.shape)
        router, objective = self._route(solutions, charges, available, None)
        history, n_iter = [objective], sum(solution.n_iter for solution in solutions)
        while len(history) <= self.max_rounds and available[:, 1:].any():
            routes = self.learner.routes(router, available)
            proposed = [
                block.solve(emphasis(routes, stage), solutions[stage])
                for stage, block in enumerate(blocks)
            ]
            new_router, objective = self._route(proposed, charges, available, router)
            self.progress(f"round {len(history)}: hinge_c objective {objective:.5f}")
            if objective >= history[-1]:  # possible, since the solver is exact only within tol
                break
            solutions, router, trained_for = proposed, new_router, routes
            history.append(objective)
            n_iter += sum(solution.n_iter for solution in solutions)
            if history[-2] - objective < blocks[0].solver.tol * objective:
                break
        heads = [
            block.head(solutions[stage].coef, emphasis(trained_for, stage))
            for stage, block in enumerate(blocks)
        ]
        stages = hinge_stages(self.problem.feature_maps, heads, self.initial_head)
        return with_history(self.problem, stages, router, history, n_iter)

    def _route(
        self,
        solutions: list[HingeSolution],
        charges: Floats,
        available: Bools,
        start: SurrogateRouter | None,
    ) -> tuple[SurrogateRouter, float]:
        """Fit the router to these stages. Return it with the whole objective."""
        pairs = list(zip(self.problem.blocks, solutions, strict=True))
        losses = charges + np.column_stack([block.losses(found.coef) for block, found in pairs])
        losses = counted(losses, np.column_stack([block.known for block, _ in pairs]))
        router = self.learner.fit(losses, available, start)
        penalties = sum(block.penalty(found.coef) for block, found in pairs)
        return router, self.learner.objective(router, losses, available) + penalties
