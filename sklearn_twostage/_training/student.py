"""Teach networks to answer from any set of groups, and weigh them against the real stages."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from .._policy.detour import Scopes
from .._stages.any_subset.answers import CorrectedAnchors, Student, by_anchor
from .._stages.any_subset.columns import Known, masked
from .._stages.any_subset.network import BATCH, Descent
from .._stages.any_subset.subspaces import SubspaceForests
from .._stages.calibration import fit_pool
from .._tasks.classes import softmax
from .._typing import Bools, Floats, Ints

_HIDDEN, _RATE, _DECAY = (96, 64), 0.01, 0.1
#: The passes over the rows, the fewest and most steps, and the most products of weights and steps.
_PASSES, _STEPS, _MAX_WORK = 40, (60, 900), 3 * 10**7
#: The held-out loss is taken on this many examples, after every so many steps. Training ends when
#: it has twice in a row failed to fall by this share.
_CHECKED, _ROUND, _PROGRESS = 4000, 60, 0.003
#: The weights of the anchor and its corrections where few rows tell, and the pull towards them, in
#: rows.
_PRIOR, _PULL = np.array([0.55, 0.35, 0.1, 0.35]), 10.0


class Lessons(NamedTuple):
    """The training rows, as the quick learners see them."""

    columns: Floats
    owner: Ints
    y: np.ndarray  # classes, or standard numbers
    n_classes: int | None
    fold: Ints
    scopes: Scopes
    weights: Floats  # a row for each scope


class Examples(NamedTuple):
    """Training rows, each shown with only some of the groups of a scope."""

    row: Ints
    scope: Ints
    has: Bools


def fit_student(
    lessons: Lessons, examples: Examples, targets: Floats, rng: np.random.Generator
) -> Student:
    """``targets`` has, for each scope and row, the probabilities of the classes or one number."""
    columns, owner, fold = lessons.columns, lessons.owner, lessons.fold
    is_number, (row, scope, has) = lessons.n_classes is None, examples

    def inputs(batch: Ints) -> Floats:
        return masked(columns[row[batch]], owner, has[batch])

    def gradient(output: Floats, batch: Ints) -> Floats:
        return (output if is_number else softmax(output)) - targets[scope[batch], row[batch]]

    checked = np.arange(min(len(row), _CHECKED))
    x, truth = inputs(checked), targets[scope[checked], row[checked]]
    start = truth.mean(axis=0) if is_number else np.log(truth.mean(axis=0) + 1e-6)
    descent = Descent([x.shape[1], *_HIDDEN], start, fold[row], rng, rate=_RATE, decay=_DECAY)
    n_steps = np.clip(_PASSES * len(columns) // BATCH, *_STEPS)
    n_steps = min(n_steps, max(_MAX_WORK // len(descent.values) * 3, _STEPS[0]))
    tried: list[tuple[float, Student]] = []
    for _ in range(n_steps // _ROUND):
        networks = descent.run(_ROUND, inputs, gradient)
        output = networks(x, fold[row[checked]])
        errors = (output - truth) ** 2 if is_number else -truth * np.log(softmax(output) + 1e-9)
        tried.append((float(errors.sum()), Student(networks, owner)))
        losses = [loss for loss, _ in tried]
        if min(losses[-2:]) > (1 - _PROGRESS) * min(losses[:-2], default=np.inf):
            break
    return min(tried, key=lambda pair: pair[0])[1]


def correct_anchors(
    anchors: Bools,
    student: Student,
    forests: SubspaceForests,
    known: Known,
    y: np.ndarray,
    evidence: float,
) -> CorrectedAnchors:
    """Fit each anchor's weights to held-out examples, each of which is worth ``evidence`` rows."""
    answer = CorrectedAnchors(anchors, student, forests, np.tile(_PRIOR, (len(anchors), 1)))
    coef = answer.coef.copy()
    for anchor, rows in by_anchor(anchors, known.has):
        if not len(rows := rows[(known.has[rows] != anchors[anchor]).any(axis=1)]):
            continue
        terms = answer.terms(anchor, known.consult(anchor, rows), known, rows)
        if terms.shape[2] > 1:
            weight, start = np.full(len(rows), evidence), list(_PRIOR)
            pool = fit_pool(list(terms), y[rows], weight, start=start, penalty=_PULL, bias=False)
            coef[anchor] = pool.coef
        else:
            design, truth = terms[:, :, 0].T, y[rows]
            pull = np.sqrt(_PULL / evidence * np.mean((design @ _PRIOR - truth) ** 2) + 1e-12)
            design = np.vstack([design, pull * np.eye(len(_PRIOR))])
            coef[anchor], _ = nnls(design, np.r_[truth, pull * _PRIOR])
    return replace(answer, coef=coef)
