"""From training rows to plain stages and their node table, for any task and any graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np

from .._data.duplicates import merge_copies
from .._data.folds import Folds, make_folds, restrict_folds, without_unseen_classes
from .._data.training_data import TrainingData
from .._policy.graph import Graph, Node
from .._stages.blocks import encode_block, spread
from .._stages.crossfit import Targets, run_jobs
from .._stages.encoder import Encoder
from .._stages.regression import plan_numbers
from .._stages.stage import Plan, PooledClasses, Stage, plan_classes, side_by_side
from .._stages.view import View
from .._state import draw_seed
from .._tasks.numbers import Numbers
from .._typing import Bools, Floats, Matrix, Progress, Seed, Table
from .node_table import NodeTable, sample_factors, training_sample

#: From this many rows on, the built-in learners are mostly inside NumPy, which frees the
#: interpreter. Threads then save the start of new processes, and the copy of the table.
_THREADED_ROWS = 50_000
#: Of more stages than this, one in so many is a pilot, which tries every learner of the blend. The
#: others leave out a learner that has less than this share of the weight in every pilot.
_MANY_STAGES, _STAGES_A_PILOT, _LEAST_SHARE = 20, 6, 0.15

#: By a learner's place in a blend and the size of that blend, whether it is left out.
_Idle: TypeAlias = dict[tuple[int, int], bool]


@dataclass
class StageLearner:
    """Cross-fits the stage of any node, once, and enters its held-out outputs in ``table``.

    ``templates`` holds the user's estimator for the first stage and for the later ones, or None.
    """

    data: TrainingData
    folds: Folds
    templates: tuple[Any, Any]
    seed: int
    n_jobs: int | None
    progress: Callable[[str], None]

    @classmethod
    def of(
        cls,
        data: TrainingData,
        templates: tuple[Any, Any],
        cv: Any,
        random_state: Seed,
        n_jobs: int | None,
        progress: Progress,
    ) -> "StageLearner":
        """Return the learner for an estimator's parameters."""
        seed = draw_seed(random_state)
        return cls(data, make_folds(cv, data, seed), templates, seed, n_jobs, progress)

    def __post_init__(self) -> None:
        if self.data.classes is not None:
            self.folds = without_unseen_classes(self.folds, self.data.y)
        self.stages: dict[Node, Stage] = {}
        self.sample = training_sample(self.data, self.seed)
        self.factors = sample_factors(self.data, self.sample)
        self.table = self.empty_table(self.sample)

    def empty_table(self, rows: Bools) -> NodeTable:
        data, folds = self.data, restrict_folds(self.folds, rows)
        no_overlap = data.log and cache(
            lambda node: data.log.no_overlap(node, whatever_y=True)[rows]
        )
        return NodeTable(
            data.task.take(rows),
            data.y[rows],
            {},
            {},
            folds,
            data.duplicates[rows],
            no_overlap=no_overlap,
            is_unproven=data.log and data.log.is_unproven,
        )

    @cached_property
    def blocks(self) -> list[tuple[Encoder | None, Matrix]]:
        """The encoder and the encoded rows of the cheap columns, and then of each group."""
        return [self._encode(block) for block in range(len(self.data.inputs))]

    def is_unbounded(self, block: int) -> bool:
        """Tell whether an infinity in a block is a value, and not a fault."""
        return False

    def _encode(self, block: int) -> tuple[Encoder | None, Matrix]:
        # Cells that only the user's estimator has to understand must not stop the router.
        lenient = self.templates[1] is not None and (block > 0 or self.templates[0] is not None)
        clip = self.is_unbounded(block)
        return encode_block(self.data, block, self.folds, self.seed, lenient=lenient, clip=clip)

    def columns(self, node: Node, rows: Bools) -> Matrix:
        blocks = [self.blocks[block] for block in (0, *(group + 1 for group in node))]
        parts = [columns if rows.all() else columns[rows] for encoder, columns in blocks if encoder]
        return side_by_side(parts, int(rows.sum()))

    def weight(self, node: Node) -> Floats:
        """Return how much each row counts at a node: zero if it lacks one of the groups."""
        return self.data.weight_at(node)

    def plan(self, template: Any, table: Table, targets: Targets) -> Plan:
        """Plan one stage: the user's estimator on the raw table, or else the default."""
        if isinstance(task := self.data.task, Numbers):
            return plan_numbers(task, template, table, targets, self.seed)
        return plan_classes(template, table, targets, self.seed)

    def fit_stages(self, nodes: Sequence[Node]) -> None:
        """Cross-fit a stage for each node that any row has, and enter it in the table."""
        new = [node for node in nodes if node not in self.stages]
        if len(new) <= _MANY_STAGES:
            self._fit(new, {})
        else:
            self._fit(new, self._fit(new[::-_STAGES_A_PILOT], {}))

    def _fit(self, nodes: Sequence[Node], idle: _Idle) -> _Idle:
        """Fit stages without the blend's ``idle`` learners, and tell which were idle in all."""
        plans = {}
        for node in nodes:
            weight = self.weight(node)
            if (has := weight > 0).any() and node not in self.stages:
                template, inputs = self.templates[bool(node)], self.data.node_inputs(node)
                raw = template is not None and any(block.shape[1] for block in inputs.blocks)
                # The built-in learners get one row for all its copies. The user's may lack weights.
                duplicates = np.arange(len(has)) if raw else self.data.duplicates
                merged, place = merge_copies(weight, duplicates)
                table = inputs.where(has).joined() if raw else self.columns(node, merged > 0)
                targets = Targets.of(self.data, merged, self.folds)
                plan = self.plan(template if raw else None, table, targets)
                busy = [own for k, own in enumerate(plan.jobs) if not idle.get((k, len(plan.jobs)))]
                plans[node] = plan._replace(jobs=busy or plan.jobs), raw, weight, place
        jobs = [job for plan, *_ in plans.values() for own in plan.jobs for job in own]
        is_large = len(self.data.y) >= _THREADED_ROWS and self.templates == (None, None)
        pieces = iter(run_jobs(jobs, self.n_jobs, self.progress, "threads" if is_large else None))
        idle = {}
        for node, (plan, raw, weight, place) in plans.items():
            results = [[next(pieces) for _ in own] for own in plan.jobs]
            predictor, output, tested = plan.finish(results)
            if isinstance(predictor, PooledClasses) and len(results) > 1:
                for k, (piece,) in enumerate(results):
                    key, share = (k, len(results)), predictor.share_of(piece.model)
                    idle[key] = idle.get(key, True) and share < _LEAST_SHARE
            encoders = [self.blocks[block][0] for block in (0, *(group + 1 for group in node))]
            self.stages[node] = Stage(encoders, predictor, raw)
            output = spread(output[place], weight > 0)[self.sample]
            weight[weight > 0] *= tested[place]
            self.table.views[node] = View(output, self.columns(node, self.sample))
            self.table.weights[node] = weight[self.sample] * self.factors
        return idle

    def stages_of(self, graph: Graph) -> list[Stage]:
        """Fit the stages that the graph still needs, and return all of its stages."""
        self.fit_stages(graph.nodes)
        for node in set(graph.nodes) - set(self.stages):  # no row has it, so no row will go there
            self.table.views[node] = self.table.views[()]
            self.table.weights[node] = np.zeros(len(self.table.y))
        return [self.stages.get(node, self.stages[()]) for node in graph.nodes]
