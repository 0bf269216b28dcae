"""Training with the gain router, where joint rounds must prove themselves out of fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._policy.graph import Graph
from .._policy.prices import Prices
from .._stages.features import ScoreFeatures, map_rows
from .._stages.view import View
from .._training.fit import Trained, Trainer, already
from .._training.gain_router import GainRouter, gain_log_odds
from .._training.log_comparison import Replay
from .._training.node_table import NodeTable, z_score
from .._training.routers import Designs, fit_routers
from .._training.trainers import option_losses
from .._typing import Floats
from .block import CrossFit
from .head import Head, hinge_stages
from .problem import JointProblem, emphasis, with_history
from .router import soft_routes

#: The rounds are kept if they lower the held-out risk by this many standard errors. A sample of a
#: large table is too small to prove each further round, so there any gain will do after the first.
_EVIDENCE = 1.0
#: Along a path of costs, joint rounds are tried at so many.
_N_ANCHORS = 3


@dataclass(frozen=True)
class _Round:
    """Cross-fitted stages and the router fitted to them."""

    fits: list[CrossFit]
    errors: Floats  # each stage's held-out error cost on each row
    router: GainRouter | None
    gains: Floats


class GainTrainer:
    """Cross-fits the stages and the gain once; a call then tries joint rounds for a cost."""

    def __init__(
        self, problem: JointProblem, max_rounds: int, progress: Callable[[str], None]
    ) -> None:
        self.problem, self.max_rounds, self.progress = problem, max_rounds, progress
        self.rows, self.sample = problem.sample()
        blocks, folds = self.sample.blocks, self.sample.folds
        fits = [block.cross_fit(folds) for block in blocks]
        tested = np.zeros(len(self.rows), dtype=bool)
        tested[np.concatenate([test for _, test in folds])] = True
        self.weights = (blocks[0].weight * tested)[:, None] * self.sample.known
        self.weight = self.weights[:, 0]
        self.columns = self.sample.cheap_columns(slice(None))
        self.initial_output = fits[0].logits
        self._designs: Designs = {}  # the router's regressors are the same in every round
        self.initial = self._with_router(fits)
        # The router's frozen view of the first stage comes from the rows that the router saw.
        reference = blocks[0].solve(start=fits[0].solutions[-1])
        self.initial_head = Head(reference.coef, blocks[0].on_all_rows(fits[0].link))
        self.progress("fitted the gain router")
        self._separate: tuple[list[Head], int] | None = None

    def __call__(self, prices: Prices) -> Trained:
        return self._train(self.problem.blocks[0].task.in_units(prices.own))

    def along_path(self, costs: Sequence[Floats]) -> list[Trainer]:
        """Try joint rounds at a few costs that span the path. The others reprice a neighbour."""
        order, trainers = np.argsort([cost.sum() for cost in costs]), dict[int, Trainer]()
        for run in np.array_split(order, min(len(costs), _N_ANCHORS)):
            trained = self._train(costs[run[len(run) // 2]])
            trainers |= dict.fromkeys(run.tolist(), already(trained))
        return [trainers[k] for k in range(len(costs))]

    def _train(self, costs: Floats) -> Trained:
        kept, history = self._alternate(costs[self.rows])
        if kept is self.initial:
            self._separate = self._separate or self._refit(kept, costs)
            heads, n_iter = self._separate
        else:
            heads, n_iter = self._refit(kept, costs)
        stages = hinge_stages(self.problem.feature_maps, heads, self.initial_head)
        trained = with_history(self.problem, stages, kept.router, history, n_iter)
        replay = Replay(trained.graph, self.rows, kept.errors.T, self.weights.T, [kept.gains])
        return replace(trained, replay=replay)

    def _errors(self, fits: list[CrossFit]) -> Floats:
        pairs = zip(self.sample.blocks, fits, strict=True)
        return np.column_stack([block.errors(fit) for block, fit in pairs])

    def _with_router(self, fits: list[CrossFit]) -> _Round:
        first, graph = self.sample.blocks[0], Graph.star(len(fits) - 1)
        views = [View(fit.logits, self.columns, None, self.initial_output) for fit in fits]
        table = NodeTable(
            first.task,
            first.y,
            dict(zip(graph.nodes, views, strict=True)),
            dict(zip(graph.nodes, self.weights.T, strict=True)),
            self.sample.folds,
            first.duplicates,
            flexible=isinstance(self.sample.feature_maps[0], ScoreFeatures),
        )
        free = Prices(np.zeros((len(first.y), graph.n_groups)))  # a star's gains ignore prices
        routers, outlooks = fit_routers(graph, table, free, self.problem.seed, self._designs)
        return _Round(fits, self._errors(fits), routers.get(0), outlooks[0].gains)

    def _alternate(self, costs: Floats) -> tuple[_Round, list[float]]:
        """Return the round to keep, and the held-out risks up to it."""
        available = self.sample.available(costs)

        def losses(errors: Floats, gains: Floats) -> Floats:
            return option_losses(errors, costs, gains, available)

        def risk(errors: Floats, gains: Floats) -> float:
            if self.problem.skewed_log:
                return self.problem.skewed_log.risk(errors, costs, gains, self.weights, self.rows)
            return float(np.average(losses(errors, gains), weights=self.weight))

        current = self.initial
        history = [risk(current.errors, current.gains)]
        while len(history) <= self.max_rounds and available[:, 1:].any():
            routes = soft_routes(gain_log_odds(current.gains, costs), available)
            fits = [
                block.cross_fit(self.sample.folds, emphasis(routes, stage), current.fits[stage])
                for stage, block in enumerate(self.sample.blocks)
            ]
            # Stages that are no better under the old routes don't earn a new router.
            before = losses(current.errors, current.gains)
            after = losses(self._errors(fits), current.gains)
            needed = _EVIDENCE if current is self.initial or self.sample is self.problem else 0
            if z_score(before - after, self.weight, self.sample.blocks[0].duplicates) <= needed:
                break
            proposed = self._with_router(fits)
            new_risk = risk(proposed.errors, proposed.gains)
            self.progress(
                f"round {len(history)}: held-out risk {history[-1]:.5f} -> {new_risk:.5f}"
            )
            if new_risk >= history[-1]:
                break
            current = proposed
            history.append(new_risk)
        return current, history

    def _refit(self, kept: _Round, costs: Floats) -> tuple[list[Head], int]:
        """Solve the heads on all rows, for the routes that they will serve."""
        routes: Floats = np.zeros(self.problem.known.shape)
        if kept is not self.initial and (router := kept.router) is not None:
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
        return gain_log_odds(router.gain(view, first.task.take(rows)), costs[rows])
