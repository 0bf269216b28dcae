"""From training rows to plain stages and their held-out table, for any task and any graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from .._data.draws import merge_copies
from .._data.folds import Folds, restrict_folds
from .._data.training_data import TrainingData
from .._engine.graph import Graph, Node
from .._engine.held_out import HeldOut, tuning_rows
from .._engine.policy import Policy, fit_routers
from .._engine.prices import Prices
from .._learners.blocks import encode_last, spread
from .._learners.crossfit import Targets, run_jobs
from .._learners.encoder import Encoder
from .._learners.levels import with_levels
from .._learners.stage import Planner, Stage, side_by_side
from .._learners.view import View
from .._typing import Bools, Floats, Matrix

#: From this many rows on, the built-in learners are mostly inside NumPy, which frees the
#: interpreter. Threads then save the start of new processes, and the copy of the table.
_THREADED_ROWS = 50_000


@dataclass
class Training:
    """The work of one fit that does not depend on the prices.

    ``templates`` holds the user's estimator for the first stage and for the later ones, or None.
    """

    data: TrainingData
    folds: Folds
    plan: Planner
    templates: tuple[Any, Any]
    seed: int
    n_jobs: int | None
    log: Callable[[str], None]

    def __post_init__(self) -> None:
        self.stages: dict[Node, Stage] = {}
        self.sample = tuning_rows(np.asarray(self.data.bought[:, 1:].any(axis=1)), self.seed)
        self.table = self.empty_table(self.sample)

    def empty_table(self, rows: Bools) -> HeldOut:
        data, folds = self.data, restrict_folds(self.folds, rows)
        silent = data.log and cache(lambda node: data.log.silent(node, whatever_y=True)[rows])
        return HeldOut(
            data.task.take(rows), data.y[rows], {}, {}, folds, data.draws[rows], silent=silent
        )

    @cached_property
    def blocks(self) -> list[tuple[Encoder | None, Matrix]]:
        """The encoder and the encoded rows of the cheap columns, and then of each group."""
        return [self._encode(block) for block in range(len(self.data.inputs))]

    def is_unbounded(self, block: int) -> bool:
        """Tell whether an infinity in a block is a value, and not a fault."""
        return False

    def _encode(self, block: int) -> tuple[Encoder | None, Matrix]:
        has = self.data.bought[:, block]
        # Cells that only the user's estimator has to understand must not stop the router.
        lenient = self.templates[1] is not None and (block > 0 or self.templates[0] is not None)
        encoder, encoded = encode_last(
            self.data.inputs[block],
            has,
            self.data.weight,
            lenient=lenient,
            clip=self.is_unbounded(block),
        )
        if encoder and self.data.classes is None and self.data.y.ndim == 1:
            targets = Targets.of(self.data, self.data.weight * has, self.folds)
            targets = replace(targets, y=self.data.task.as_numbers(self.data.y)[has, 0])
            encoder, encoded = with_levels(encoder, encoded, targets, self.seed)
        return encoder, spread(encoded, has)

    def columns(self, node: Node, rows: Bools) -> Matrix:
        blocks = [self.blocks[block] for block in (0, *(group + 1 for group in node))]
        parts = [columns if rows.all() else columns[rows] for encoder, columns in blocks if encoder]
        return side_by_side(parts, int(rows.sum()))

    def weight(self, node: Node) -> Floats:
        """Return how much each row counts at a node: zero if it lacks one of the groups."""
        return self.data.weight_at(node)

    def fit_stages(self, nodes: Sequence[Node]) -> None:
        """Cross-fit a stage for each node that any row has, and enter it in the table."""
        plans = {}
        for node in nodes:
            weight = self.weight(node)
            if (has := weight > 0).any() and node not in self.stages:
                template, inputs = self.templates[bool(node)], self.data.node_inputs(node)
                raw = template is not None and any(block.shape[1] for block in inputs.blocks)
                # The built-in learners get one row for all its copies. The user's may lack weights.
                draws = np.arange(len(has)) if raw else self.data.draws
                merged, place = merge_copies(weight, draws)
                table = inputs.where(has).joined() if raw else self.columns(node, merged > 0)
                targets = Targets.of(self.data, merged, self.folds)
                plan = self.plan(template if raw else None, table, targets, self.seed)
                plans[node] = plan, raw, weight, place
        jobs = [job for plan, *_ in plans.values() for own in plan.jobs for job in own]
        is_large = len(self.data.y) >= _THREADED_ROWS and self.templates == (None, None)
        pieces = iter(run_jobs(jobs, self.n_jobs, self.log, "threads" if is_large else None))
        for node, (plan, raw, weight, place) in plans.items():
            predictor, output, tested = plan.finish(
                [[next(pieces) for _ in own] for own in plan.jobs]
            )
            encoders = [self.blocks[block][0] for block in (0, *(group + 1 for group in node))]
            self.stages[node] = Stage(encoders, predictor, raw)
            output = spread(output[place], weight > 0)[self.sample]
            weight[weight > 0] *= tested[place]
            self.table.views[node] = View(output, self.columns(node, self.sample))
            self.table.weights[node] = weight[self.sample]

    def policy(self, graph: Graph, prices: Prices) -> Policy:
        """Fit the stages that the graph still needs, and its routers."""
        self.fit_stages(graph.nodes)
        for node in set(graph.nodes) - set(self.stages):  # no row has it, so no row will go there
            self.table.views[node] = self.table.views[()]
            self.table.weights[node] = np.zeros(len(self.table.y))
        prices = prices.take(self.sample)
        routers, self.outlooks = fit_routers(graph, self.table, prices, self.seed)
        self.log("fitted the routers")
        return Policy(
            graph, [self.stages.get(node, self.stages[()]) for node in graph.nodes], routers
        )
