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
from .._data.training_data import TrainingData
from .._data.warn import warn_caller
from .._stages.blend.jobs import blend_jobs
from .._stages.blocks import spread, training_columns
from .._stages.crossfit import Job, Piece, Targets, classifier_jobs, run_jobs
from .._stages.encoder import Encoder, row_blocks, stays_sparse
from .._stages.features import (
    FeatureMap,
    KernelFeatures,
    ScoreFeatures,
    Transformed,
    map_rows,
    pool_learners,
)
from .._stages.kernel import Kernel, KernelMap, fingerprints
from .._stages.stage import FEW_ROWS
from .._stages.supervised import reads_y, transformer_jobs
from .._stages.user_estimators import seeded_clone
from .._tasks.classes import Classes
from .._typing import Bools, Floats, Ints, Matrix, Table
from ..solvers._limits import check_limits
from .block import HingeBlock, Solver
from .head import LinkKind
from .problem import JointProblem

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


def check_heads(
    templates: tuple[Any, Any], kernel: Kernel, solver: Solver, blocks: list[Table], n_classes: int
) -> None:
    """Refuse the default features that the shapes of X and of each Z show to be too large."""
    cheap, *costly = blocks
    for stage, own in enumerate([[cheap], *([cheap, Z] for Z in costly)]):
        is_sparse = any(stays_sparse(block, solver.name == "subgradient") for block in own)
        if templates[bool(stage)] is not None or (kernel.function == "auto" and not is_sparse):
            continue
        n_rows = 1 if stage else cheap.shape[0]  # it is not yet known how many rows have Z
        if kernel.function in ("auto", "linear"):
            width = sum(block.shape[1] for block in own)
        else:
            kernel.check_memory(n_rows)
            width, is_sparse = min(kernel.n_components, n_rows), False
        _choose_solver(solver, n_rows, width + 1, n_classes, is_sparse)


def assemble_problem(
    recipe: Recipe, data: TrainingData, folds: Folds, progress: Callable[[str], None]
) -> JointProblem:
    """Fit every stage's features and choose its penalty."""
    folds = without_unseen_classes(folds, data.y)
    plans: dict[int, _Plan] = {}
    for stage, bought in enumerate(data.bought.T):
        if bought.any():
            plans[stage] = _plan(data, stage, folds, recipe)
    jobs = [job for plan in plans.values() for own in plan.jobs for job in own]
    pieces = run_jobs(jobs, recipe.n_jobs, progress)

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
    progress("built the stages' features")
    skewed_log = data.log if data.is_skewed else None
    problem = JointProblem(
        feature_maps, blocks, plans[0].columns, folds, recipe.solver.seed, skewed_log
    )
    kernels = [plans[stage].kernel if stage in plans else None for stage in range(len(blocks))]
    return _tuned(replace(problem, kernels=kernels), recipe)


def _plan(data: TrainingData, stage: int, folds: Folds, recipe: Recipe) -> _Plan:
    inputs = data.inputs[stage].where(has := data.bought[:, stage])
    targets = Targets.of(data, data.weight_at([stage - 1] if stage else []), folds)
    template = recipe.second_stage if stage else recipe.first_stage
    kernel, seed = recipe.kernel, recipe.solver.seed
    keep_sparse = recipe.solver.name == "subgradient"
    numeric: Encoder | Transformed
    columns: Callable[[Any], Matrix]
    name: Any = "classifier"
    own_jobs = None
    if template is not None and is_classifier(template):
        own_jobs = classifier_jobs(seeded_clone(template, seed), inputs.joined(), targets)
    elif template is not None:
        numeric = Transformed(seeded_clone(template, seed), keep_sparse=keep_sparse)
        transformed = numeric.fit_transform(inputs, targets)
        columns = transformed.__getitem__
        if reads_y(numeric, transformed, inputs, targets):
            kernel = _resolved(kernel, transformed, len(inputs), targets)
            name = "blend" if kernel.function == "auto" else kernel.function
            own_jobs = transformer_jobs(numeric, transformed, kernel, inputs, targets, seed)
    if template is None or own_jobs:
        centre = bool(own_jobs) or not kernel.needs_non_negative
        numeric = Encoder(keep_sparse=keep_sparse, centre=centre, lenient=bool(own_jobs))
        columns = training_columns(numeric.fit(inputs, targets.weight), inputs, data, has, folds)
    if own_jobs:
        return _Plan(name, columns, [own_jobs], partial(pool_learners, numeric, True, targets))

    first_row = columns(slice(0, 1))
    if (kernel := _resolved(kernel, first_row, len(inputs), targets)).function == "auto":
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


def _resolved(kernel: Kernel, columns: Matrix, n_rows: int, targets: Targets) -> Kernel:
    """Replace "auto" by a kernel wherever the blend can't work."""
    if kernel.function == "auto" and sparse.issparse(columns):
        return replace(kernel, function="linear")
    if kernel.function == "auto" and (n_rows < FEW_ROWS or not targets.folds):
        return replace(kernel, function="rbf")
    return kernel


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
    rows_and_costs = (features, data.y, data.weight, data.duplicates, known, task)
    return HingeBlock(*rows_and_costs, solver, link_kind, alpha, guide_alpha)


def _tuned(problem: JointProblem, recipe: Recipe) -> JointProblem:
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
