"""Resolve the parameters of ``TwoStageClassifier``, "auto" included, into a training problem."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression

from .._data.folds import Folds, without_unseen_classes
from .._data.tables import StageInputs
from .._data.training_data import TrainingData
from .._data.warn import warn_caller
from .._learners.blend import blend_jobs
from .._learners.blocks import spread
from .._learners.crossfit import Job, Piece, Targets, classifier_jobs, run_jobs
from .._learners.encoder import Encoder, row_blocks
from .._learners.features import (
    FeatureMap,
    KernelFeatures,
    ScoreFeatures,
    Transformed,
    map_rows,
    pool_learners,
)
from .._learners.foreign import seeded_clone
from .._learners.kernel import Kernel, KernelMap, fingerprints
from .._learners.stage import FEW_ROWS
from .._tasks.classes import Classes
from .._typing import Bools, Floats, Ints, Matrix
from ..solvers._limits import check_limits
from .block import HingeBlock, Solver
from .head import LinkKind
from .problem import Problem

#: Newton's method factorises a matrix of this order for each class.
_MAX_NEWTON_WIDTH, _MAX_NEWTON_ENTRIES = 2000, 10**8
#: On sparse features the subgradient method's steps are cheap, and it wins from this width on.
_MAX_SPARSE_NEWTON_WIDTH = 400
#: Wider features are held as a sparse matrix if at most this share of them is not zero.
_SPARSE_SHARE = 0.1


@dataclass(frozen=True)
class Recipe:
    """Checked parameters."""

    first_stage: Any
    second_stage: Any
    kernel: Kernel
    alpha: float | str
    solver: Solver
    router: str
    n_jobs: int | None


@dataclass(frozen=True)
class _Plan:
    """A stage whose jobs have yet to run."""

    kernel: Any  # as reported in kernel_
    columns: Callable[[Any], Matrix]  # the numeric columns of some training rows
    jobs: list[list[Job]]
    finish: Callable[[list[list[Piece]]], tuple[FeatureMap, Matrix, Bools]]


def assemble_problem(
    recipe: Recipe, data: TrainingData, folds: Folds, log: Callable[[str], None]
) -> tuple[Problem, list[Any]]:
    """Fit every stage's features and choose its penalty. Also return each stage's kernel."""
    folds = without_unseen_classes(folds, data.y)
    plans: dict[int, _Plan] = {}
    for stage, bought in enumerate(data.bought.T):
        if bought.any():
            targets = Targets.of(data, data.weight_at([stage - 1] if stage else []), folds)
            template = recipe.second_stage if stage else recipe.first_stage
            plans[stage] = _plan(template, data.inputs[stage].where(bought), targets, recipe)
    jobs = [job for plan in plans.values() for own in plan.jobs for job in own]
    pieces = run_jobs(jobs, recipe.n_jobs, log)

    feature_maps: list[FeatureMap | None] = []
    blocks, factors = [], data.stage_factors
    for stage, bought in enumerate(data.bought.T):
        feature_map, features, known = None, np.zeros((len(bought), 1)), bought.copy()
        if plan := plans.get(stage):
            results = [[pieces.pop(0) for _ in own] for own in plan.jobs]
            feature_map, features, known[bought] = plan.finish(results)
            features = spread(features, bought)
        feature_maps.append(feature_map)
        blocks.append(_block(feature_map, features, known * factors[:, stage], data, recipe))
    log("built the stages' features")
    skewed_log = data.log if data.is_skewed else None
    problem = Problem(feature_maps, blocks, plans[0].columns, folds, recipe.solver.seed, skewed_log)
    problem = _tuned(problem, recipe)
    return problem, [
        plans[stage].kernel if stage in plans else None for stage in range(len(blocks))
    ]


def _plan(template: Any, inputs: StageInputs, targets: Targets, recipe: Recipe) -> _Plan:
    kernel, seed = recipe.kernel, recipe.solver.seed
    keep_sparse = recipe.solver.name == "subgradient"
    numeric: Encoder | Transformed
    scores = template is not None and is_classifier(template)
    if template is None or scores:
        centre = scores or not kernel.needs_non_negative
        numeric = encoder = Encoder(keep_sparse=keep_sparse, centre=centre, lenient=scores)
        encoder.fit(inputs, targets.weight)

        def columns(rows: Any) -> Matrix:
            return encoder.transform(inputs.take(rows))
    else:
        numeric = Transformed(seeded_clone(template, seed), keep_sparse=keep_sparse)
        columns = numeric.fit_transform(inputs, targets).__getitem__

    if scores:
        jobs = [classifier_jobs(seeded_clone(template, seed), inputs.joined(), targets)]
        return _Plan("classifier", columns, jobs, partial(pool_learners, numeric, True, targets))
    first_row = columns(slice(0, 1))
    if kernel.function == "auto":
        if sparse.issparse(first_row):
            kernel = replace(kernel, function="linear")
        elif len(inputs) < FEW_ROWS or not targets.folds:
            kernel = replace(kernel, function="rbf")
        else:
            jobs = blend_jobs(map_rows(columns, len(inputs)), targets, seed)
            return _Plan("blend", columns, jobs, partial(pool_learners, numeric, False, targets))

    kernel.check_memory(len(inputs))
    width = first_row.shape[1] if kernel.is_linear else min(kernel.n_components, len(inputs))
    is_sparse = kernel.is_linear and sparse.issparse(first_row)
    # The one-hot codes of columns with many levels.
    is_thin = kernel.is_linear and not is_sparse and width > _MAX_SPARSE_NEWTON_WIDTH
    is_thin = is_thin and recipe.solver.name in ("auto", "subgradient")
    is_thin = is_thin and np.mean(columns(_sample(len(inputs), 100, seed)) != 0) <= _SPARSE_SHARE
    _choose_solver(recipe.solver, len(inputs), width + 1, len(targets.classes), is_sparse)

    def finish(pieces: list[list[Piece]]) -> tuple[FeatureMap, Matrix, Bools]:
        kernel_map = None
        if not kernel.is_linear:
            rows = _sample(len(inputs), 20 * max(kernel.n_components, 1000), seed)
            kernel_map = KernelMap(kernel, seed).fit(columns(rows), targets.weight[rows])
        feature_map = KernelFeatures(numeric, kernel_map)
        if is_thin:
            parts = [sparse.csr_matrix(columns(rows)) for rows in row_blocks(len(inputs), width)]
            features = feature_map.expand(sparse.vstack(parts, format="csr"))
        else:
            features = map_rows(lambda rows: feature_map.expand(columns(rows)), len(inputs))
        return feature_map, features, np.ones(len(inputs), dtype=bool)

    return _Plan(kernel.function, columns, [], finish)


def _sample(n_rows: int, size: int, seed: int) -> Ints:
    return np.sort(np.random.default_rng(seed).permutation(n_rows)[:size])


def _choose_solver(
    solver: Solver, n_rows: int, width: int, n_classes: int, is_sparse: bool
) -> Solver:
    if solver.name == "auto":
        order = width if is_sparse else min(width, n_rows)
        widest = _MAX_SPARSE_NEWTON_WIDTH if is_sparse else _MAX_NEWTON_WIDTH
        small = order <= widest and n_classes * order**2 <= _MAX_NEWTON_ENTRIES
        solver = replace(solver, name="newton" if small else "subgradient")
    check_limits(solver.name, n_rows, width, n_classes, sparse=is_sparse)
    return solver


def _block(
    feature_map: FeatureMap | None,
    features: Matrix,
    known: Floats,
    data: TrainingData,
    recipe: Recipe,
) -> HingeBlock:
    """Return a stage's block, with an alpha of NaN if that is still to be tuned."""
    task = cast(Classes, data.task)
    link_kind: LinkKind = "multinomial"
    if isinstance(feature_map, ScoreFeatures):
        link_kind = "pooled"
    elif recipe.router == "surrogate" and task.cost_matrix is None:
        link_kind = "temperature"
    elif recipe.router == "gain" and feature_map is not None and feature_map.kernel_map is None:
        link_kind = "guided"
    total = float(data.weight.sum())
    guide_alpha = 2 / total  # with two classes, C=1 in LogisticRegression
    if not isinstance(recipe.alpha, str):
        alpha = guide_alpha = float(recipe.alpha)
    elif link_kind == "pooled":
        alpha = 1 / total  # a few features, already out of fold, can hardly overfit
    else:
        rows = np.flatnonzero(known)[:10_000]
        patterns = np.unique(fingerprints(features[rows], 0) + np.pi * data.y[rows])
        alpha = min(1e-3, 1 / total) if len(patterns) < FEW_ROWS else np.nan
    n_rows, width = features.shape
    solver = _choose_solver(
        recipe.solver, n_rows, width, len(data.classes), sparse.issparse(features)
    )
    rows_and_costs = (features, data.y, data.weight, data.draws, known, task)
    return HingeBlock(*rows_and_costs, solver, link_kind, alpha, guide_alpha)


def _tuned(problem: Problem, recipe: Recipe) -> Problem:
    untuned = [stage for stage, block in enumerate(problem.blocks) if np.isnan(block.alpha)]
    if not untuned:
        return problem
    _, sample = problem.sample()
    jobs = [partial(sample.blocks[stage].tune_alpha, sample.folds) for stage in untuned]
    blocks = list(problem.blocks)
    for stage, alpha in zip(untuned, run_jobs(jobs, recipe.n_jobs), strict=True):
        blocks[stage] = replace(blocks[stage], alpha=alpha)
    return replace(problem, blocks=blocks)


def warn_if_collapsed(block: HingeBlock, coef: Matrix) -> None:
    """Warn if a linear hinge fits its own rows far worse than logistic regression predicts them.

    Scores that sum to zero must push every wrong class below ``-1 / (K - 1)``. With many classes
    in few dimensions no linear function can, and the optimum is nearly constant.
    """
    rows = np.flatnonzero(block.known)
    rows = np.random.default_rng(0).permutation(rows)[:3000]
    train, test = rows[::2], rows[1::2]
    n_classes = len(np.unique(block.y[train]))
    if n_classes < 4 or len(test) < 10 * n_classes:
        return
    features, y = block.features, block.y
    rival = LogisticRegression(tol=1e-2, max_iter=1000).fit(features[train], y[train])
    ours, theirs = (
        np.average(block.task.loss(y[test], predicted), weights=block.weight[test])
        for predicted in ((features[test] @ coef).argmax(axis=1), rival.predict(features[test]))
    )
    if ours > theirs + 0.1:
        warn_caller(
            f"The linear hinge has collapsed on these {coef.shape[1]} classes: the error of "
            f"its scores is {ours:.2f}, against {theirs:.2f} for logistic regression. Use "
            'kernel="auto" or kernel="rbf", or pass a linear classifier as first_stage and '
            "second_stage."
        )
