"""The learners behind ``kernel="auto"``.

Boosted trees find thresholds, extra trees local structure, kernel ridge smooth interactions,
and an additive logistic model is the steadiest on few rows. Their sizes depend only on the
shape of the data.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from .._typing import Floats, Ints
from .crossfit import (
    ClassifierScorer,
    Job,
    Piece,
    Scorer,
    Targets,
    fit_all_rows,
    fit_fold,
    fit_scorer,
)
from .smooth import AdditiveBasis, Warp, fit_kernel_ridge

#: Boosting grows a tree for each class, and scans every column for each split.
_MAX_BOOSTED_CLASSES, _MAX_BOOSTED_COLUMNS = 30, 1000


def blend_jobs(columns: Floats, targets: Targets, seed: int) -> list[list[Job]]:
    """Return the jobs of each learner."""
    n_rows, width = columns.shape
    warp = Warp(columns)
    forest = partial(
        ExtraTreesClassifier,
        max_features=int(max(np.sqrt(width), min(0.4 * width, 24))),
        min_samples_leaf=max(2, n_rows // 10_000),
        random_state=seed,
    )
    learners: list[list[Job]] = [
        [partial(fit_kernel_ridge, warp, columns, targets, seed)],
        [partial(_fit_additive, warp, columns, targets)],
        [
            partial(fit_all_rows, forest(n_estimators=40), columns, targets),
            *(
                partial(fit_fold, forest(n_estimators=15), columns, targets, f)
                for f in targets.folds
            ),
        ],
    ]
    if len(targets.classes) <= _MAX_BOOSTED_CLASSES and width <= _MAX_BOOSTED_COLUMNS:
        learners.insert(0, [partial(_fit_boosted, columns, targets, seed)])
    return learners


def _probe(targets: Targets) -> tuple[Ints, Ints]:
    """Return the split on which a learner tunes itself: the first fold, if it is large enough."""
    rows = np.arange(len(targets.y))
    if min(map(len, targets.folds[0])) >= len(rows) // 10:
        return targets.folds[0]
    return rows[rows % 3 > 0], rows[::3]


def _log_loss(proba: Floats, targets: Targets, rows: Ints) -> float:
    of_truth = proba[np.arange(len(rows)), targets.y[rows]]
    return float(-targets.weight[rows] @ np.log(of_truth + 1e-9))


def _other_folds(
    model: Any, table: Floats, targets: Targets, probe: tuple[Ints, Ints], probed: Floats
) -> list[tuple[Ints, Floats]]:
    """Return out-of-fold probabilities, without fitting the probe's fold again."""
    return [
        (
            fold[1],
            probed if fold is probe else fit_scorer(model, table, targets, fold[0])(table[fold[1]]),
        )
        for fold in targets.folds
    ]


def _fit_boosted(columns: Floats, targets: Targets, seed: int) -> Piece:
    model = HistGradientBoostingClassifier(
        learning_rate=0.15,
        max_iter=80,
        max_leaf_nodes=int(np.clip(0.75 * np.cbrt(len(columns)), 4, 63)),
        min_samples_leaf=10,
        l2_regularization=1.0,
        max_features=0.5,
        early_stopping=False,  # its own validation split fails on a class of one row
        random_state=seed,
    )
    train, test = probe = _probe(targets)
    scorer = fit_scorer(model, columns, targets, train)
    best, n_trees, probed = np.inf, model.max_iter, None
    if isinstance(scorer, ClassifierScorer):
        for size, proba in enumerate(
            map(scorer.widen, model.staged_predict_proba(columns[test])), 1
        ):
            if (loss := _log_loss(proba, targets, test)) < best:
                best, n_trees, probed = loss, size, proba
    probed = scorer(columns[test]) if probed is None else probed
    held_out = _other_folds(model.set_params(max_iter=n_trees), columns, targets, probe, probed)
    model.set_params(max_iter=int(1.25 * n_trees))  # more rows support more trees
    return Piece(held_out, fit_scorer(model, columns, targets, None))


@dataclass(frozen=True)
class AdditiveScorer:
    basis: AdditiveBasis
    logistic: Scorer

    def __call__(self, columns: Floats) -> Floats:
        return self.logistic(self.basis(columns))


def _fit_additive(warp: Warp, columns: Floats, targets: Targets) -> Piece:
    basis = AdditiveBasis(warp, columns)
    design = basis(columns)
    train, test = probe = _probe(targets)
    model = LogisticRegression(tol=1e-3, max_iter=1000, warm_start=True)
    best: tuple[float, float, Floats] = (np.inf, 0.0, np.empty(0))
    for C in 0.01 * 5.0 ** np.arange(6):
        proba = fit_scorer(model.set_params(C=C), design, targets, train)(design[test])
        if (loss := _log_loss(proba, targets, test)) >= best[0]:
            break
        best = (loss, C, proba)
    model.set_params(C=best[1], warm_start=False)
    held_out = _other_folds(model, design, targets, probe, best[2])
    return Piece(held_out, AdditiveScorer(basis, fit_scorer(model, design, targets, None)))
