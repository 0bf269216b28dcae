"""Training with the gain router, where joint rounds must prove themselves out of fold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._engine.gain import GainRouter, gain_advantage
from .._engine.graph import Graph
from .._engine.held_out import HeldOut, z_score
from .._engine.policy import Designs, fit_routers
from .._engine.prices import Prices
from .._learners.features import ScoreFeatures, map_rows
from .._learners.view import View
from .._typing import Floats
from .block import CrossFit
from .head import Head, hinge_policy
from .problem import Outcome, Problem, emphasis
from .router import soft_routes

#: The rounds are kept if they lower the held-out risk by this many standard errors.
_EVIDENCE = 1.0
#: On a large table, a round that lowers the risk by less than this share is the last. Each gains
#: far less than the one before.
_PROGRESS = 0.03


@dataclass(frozen=True)
class _Round:
    """Cross-fitted stages and the router fitted to them."""

    fits: list[CrossFit]
    errors: Floats  # each stage's held-out error cost on each row
    router: GainRouter | None
    gains: Floats
    trained_for: GainRouter | None  # whose routes weighted the stages


class GainTrainer:
    """Cross-fits the stages and the gain once; ``train`` then tries joint rounds for a cost."""

    def __init__(self, problem: Problem, max_rounds: int, log: Callable[[str], None]) -> None:
        self.problem, self.max_rounds, self.log = problem, max_rounds, log
        self.rows, self.sample = problem.sample()
        blocks, folds = self.sample.blocks, self.sample.folds
        fits = [block.cross_fit(folds) for block in blocks]
        tested = np.zeros(len(self.rows), dtype=bool)
        tested[np.concatenate([test for _, test in folds])] = True
        self.weights = (blocks[0].weight * tested)[:, None] * self.sample.known
        self.weight = self.weights[:, 0]
        self.columns, self.initial_output = self.sample.cheap_columns(slice(None)), fits[0].logits
        self._designs: Designs = {}  # the router reads the same columns and doubt in every round
        self.initial = self._with_router(fits, None)
        # The router's frozen view of the first stage comes from the rows that the router saw.
        reference = blocks[0].solve(start=fits[0].solutions[-1])
        self.initial_head = Head(reference.coef, blocks[0].on_all_rows(fits[0].link))
        self.log("fitted the gain router")
        self._separate: tuple[list[Head], int] | None = None

    def train(self, costs: Floats) -> Outcome:
        kept, history = self._alternate(costs[self.rows])
        if kept is self.initial:
            self._separate = self._separate or self._refit(kept, costs)
            heads, n_iter = self._separate
        else:
            heads, n_iter = self._refit(kept, costs)
        policy = hinge_policy(self.problem.feature_maps, heads, self.initial_head, kept.router)
        return Outcome(policy, history, n_iter)

    def _errors(self, fits: list[CrossFit]) -> Floats:
        pairs = zip(self.sample.blocks, fits, strict=True)
        return np.column_stack([block.errors(fit) for block, fit in pairs])

    def _with_router(self, fits: list[CrossFit], trained_for: GainRouter | None) -> _Round:
        first, graph = self.sample.blocks[0], Graph.star(len(fits) - 1)
        views = [View(fit.logits, self.columns, None, self.initial_output) for fit in fits]
        table = HeldOut(
            first.task,
            first.y,
            dict(zip(graph.nodes, views, strict=True)),
            dict(zip(graph.nodes, self.weights.T, strict=True)),
            self.sample.folds,
            first.draws,
            flexible=isinstance(self.sample.feature_maps[0], ScoreFeatures),
        )
        free = Prices(np.zeros((len(first.y), graph.n_groups)))  # a star's gains ignore prices
        routers, outlooks = fit_routers(graph, table, free, self.problem.seed, self._designs)
        return _Round(fits, self._errors(fits), routers.get(0), outlooks[0].gains, trained_for)

    def _alternate(self, costs: Floats) -> tuple[_Round, list[float]]:
        """Return the round to keep, and the held-out risks up to it."""
        available = self.sample.available(costs)
        charges = np.column_stack([np.zeros(len(costs)), costs])

        def losses(errors: Floats, gains: Floats) -> Floats:
            net = np.where(available, np.column_stack([np.zeros(len(costs)), gains]) - charges, -1)
            return (errors + charges)[np.arange(len(costs)), net.argmax(axis=1)]

        def risk(errors: Floats, gains: Floats) -> float:
            if self.problem.skewed_log:
                return self.problem.skewed_log.risk(errors, costs, gains, self.weights, self.rows)
            return float(np.average(losses(errors, gains), weights=self.weight))

        current = self.initial
        history = [risk(current.errors, current.gains)]
        while len(history) <= self.max_rounds and available[:, 1:].any():
            routes = soft_routes(gain_advantage(current.gains, costs), available)
            fits = [
                block.cross_fit(self.sample.folds, emphasis(routes, stage), current.fits[stage])
                for stage, block in enumerate(self.sample.blocks)
            ]
            # Stages that are no better under the old routes don't earn a new router.
            before = losses(current.errors, current.gains)
            after = losses(self._errors(fits), current.gains)
            if z_score(before - after, self.weight, self.sample.blocks[0].draws) < _EVIDENCE:
                break
            proposed = self._with_router(fits, current.router)
            new_risk = risk(proposed.errors, proposed.gains)
            self.log(f"round {len(history)}: held-out risk {history[-1]:.5f} -> {new_risk:.5f}")
            if new_risk >= history[-1]:
                break
            current = proposed
            history.append(new_risk)
            if self.sample is not self.problem and new_risk > (1 - _PROGRESS) * history[-2]:
                break
        return current, history

    def _refit(self, kept: _Round, costs: Floats) -> tuple[list[Head], int]:
        """Solve the heads on all rows, weighted as they were in the folds."""
        routes: Floats = np.zeros(self.problem.known.shape)
        if (router := kept.trained_for) is not None:
            advantage = map_rows(lambda rows: self._advantage(router, rows, costs), len(costs))
            routes = soft_routes(advantage, self.problem.available(costs))
        solutions, heads = [], []
        for stage, (block, fit) in enumerate(zip(self.problem.blocks, kept.fits, strict=True)):
            own = emphasis(routes, stage)
            solutions.append(block.solve(own, fit.solutions[-1]))
            heads.append(Head(solutions[-1].coef, block.on_all_rows(fit.link, own)))
        in_folds = [found for fit in self.initial.fits for found in fit.solutions]
        return heads, sum(found.n_iter for found in solutions + in_folds)

    def _advantage(self, router: GainRouter, rows: slice, costs: Floats) -> Floats:
        first = self.problem.blocks[0]
        view = View(
            self.initial_head.logits(first.features[rows]), self.problem.cheap_columns(rows)
        )
        return router.advantage(view, first.task.take(rows), costs[rows])
