"""The learners behind ``kernel="auto"``, for classes and for numbers.

Boosted trees find thresholds, extra trees local structure, kernel ridge smooth interactions,
and an additive model is the steadiest on few rows and follows sharp steps. Each gives class
probabilities or, where ``Targets.classes`` is None, one column of numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np

from ..._storage.codec import stored
from ..._typing import Floats
from ..calibration import class_shares
from ..crossfit import Job, Models, Piece, Targets
from ..encoder import row_blocks
from ..forest import Forest, extra_trees, mean_of
from .additive import fit_additive
from .boosting import fit_boosted
from .change_points import find_change_points
from .objective import as_output, is_even, sample_of, training_sets, truth_of
from .smooth import AdditiveBasis, Warp, fit_kernel_ridge, ridge_size

#: Boosting keeps a score for each class and row, and scans many of the columns for each split.
_MAX_BOOSTED_CLASSES, _MAX_BOOSTED_COLUMNS = 30, 1000
#: Each learner fits on at most so many rows that its largest array has this many cells. It only
#: predicts the other rows. Trees gain the most from further rows, and so get the most.
_CHANGE_POINT_CELLS, _ADDITIVE_CELLS, _KERNEL_CELLS = 10**6, 5 * 10**6, 2 * 10**7
_BOOSTED_ROWS, _FOREST_ROWS = 300_000, 20_000
#: No learner is held to fewer rows than this, however wide the table.
_LEAST_ROWS = 5000
#: The extra trees of each training set, and how many sets' trees answer new rows together.
_TREES, _FINAL_FORESTS = 9, 5
#: The classes' overall shares count this much beside the trees. A fold's few trees often give a
#: class exactly zero and the final many seldom do, so without it calibration would not carry over.
_PRIOR = 0.3
#: A split tries this share of the columns, up to a number that bounds the time on wide tables.
_SPLIT_SHARE, _MAX_SPLIT_COLUMNS = 0.6, 16
#: A leaf needs one more row for every so many in the table, which bounds the trees' size.
_ROWS_A_LEAF_ROW = 5000


def blend_jobs(columns: Floats, targets: Targets, seed: int) -> list[list[Job]]:
    """Return the jobs of each learner."""
    width, n_outputs = columns.shape[1], targets.n_outputs
    warp = Warp(columns)
    sample, known = _sample(columns, targets, _CHANGE_POINT_CELLS // n_outputs // 10, seed)
    change_points = find_change_points(sample, truth_of(known), seed)
    additive = partial(
        fit_additive, basis=AdditiveBasis(warp, columns), change_points=change_points
    )
    learners: list[tuple[Callable[..., Models], int]] = [
        (partial(fit_kernel_ridge, warp=warp, seed=seed), _KERNEL_CELLS // ridge_size(targets)),
        (additive, _ADDITIVE_CELLS // (4 * (width + n_outputs))),
        (partial(_fit_forest, seed=seed), _FOREST_ROWS),
    ]
    if n_outputs <= _MAX_BOOSTED_CLASSES and width <= _MAX_BOOSTED_COLUMNS:
        boosted = partial(fit_boosted, change_points=change_points, seed=seed)
        learners.insert(0, (boosted, _BOOSTED_ROWS * 2 // max(n_outputs, 2)))
    return [[partial(_cross_fit, *learner, columns, targets, seed)] for learner in learners]


def _sample(columns: Floats, targets: Targets, size: int, seed: int) -> tuple[Floats, Targets]:
    size = max(size, _LEAST_ROWS)
    if len(columns) <= size:
        return columns, targets
    used, known = sample_of(targets, size, seed)
    return columns[used], known


def _cross_fit(
    fit: Callable[..., Models], max_rows: int, columns: Floats, targets: Targets, seed: int
) -> Piece:
    of_folds, final = fit(*_sample(columns, targets, max_rows, seed))
    held_out = [
        (test[rows], model(columns[test[rows]]))
        for model, (_, test) in zip(of_folds, targets.folds, strict=True)
        for rows in row_blocks(len(test), columns.shape[1] + targets.n_outputs)
    ]
    return Piece(held_out, final)


@stored("forest_scorer")
@dataclass(frozen=True)
class ForestScorer:
    forest: Forest
    is_number: bool
    prior: Floats | None = None  # added to the trees' shares of the classes

    def __call__(self, columns: Floats) -> Floats:
        output = as_output(self.forest(columns), self.is_number)
        return output if self.prior is None else (output + self.prior) / (1 + self.prior.sum())


def _fit_forest(columns: Floats, targets: Targets, seed: int) -> Models:
    (n_rows, width), is_number = columns.shape, targets.classes is None
    sets, _ = training_sets(targets)
    sets += sets[len(targets.folds) :]  # trees on all rows are worth more, so grow twice as many
    forests = [
        extra_trees(
            columns[rows],
            targets.y[rows],
            targets.relative_weight(rows),
            _TREES,
            seed + k,
            n_classes=None if is_number else targets.n_outputs,
            max_features=ceil(max(np.sqrt(width), min(_SPLIT_SHARE * width, _MAX_SPLIT_COLUMNS))),
            # Classes stop a tree where its rows agree. Numbers never do.
            min_samples_leaf=max(3 if is_number else 1, n_rows // _ROWS_A_LEAF_ROW),
        )
        for k, rows in enumerate(rows if len(rows) else np.arange(n_rows) for rows in sets)
    ]
    prior = None
    if not is_number:
        prior = _PRIOR * class_shares(targets.y, targets.weight, targets.n_outputs)
    of_folds = [ForestScorer(forest, is_number, prior) for forest in forests[: len(targets.folds)]]
    # To a forest, the trees of even folds are like those of any other sample of the rows.
    final = forests[-_FINAL_FORESTS:] if is_even(targets) else forests[len(of_folds) :]
    return of_folds, ForestScorer(mean_of(final), is_number, prior)
