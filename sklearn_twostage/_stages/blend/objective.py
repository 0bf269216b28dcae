"""What the blend's learners minimise: the log loss for classes, the squared error for numbers."""

from dataclasses import dataclass, replace

import numpy as np

from ..._data.sampling import sample_rows, sampling_weights
from ..._storage.codec import stored
from ..._typing import Bools, Floats, Ints
from ..crossfit import Scorer, Targets

#: With this many folds, the mean of their models is as good as one more model on all rows. With
#: fewer each sees too few rows, and with more the mean is large and slow.
_FOLDS_THAT_SERVE = range(3, 6)
#: On fewer rows than this a third more of them still counts: it lowered the error by up to 6%.
_ROWS_THAT_SERVE = 20_000
#: Past this log-odds the other class's share is lost in rounding, so a higher score may be lowered.
_SAFE_SCORE = 50.0


def is_even(targets: Targets) -> bool:
    """Tell whether the folds train on all rows alike. Splits in time, for one, miss the latest."""
    sets = [train for train, _ in targets.folds]
    uses = np.bincount(np.concatenate(sets), minlength=len(targets.y))
    return bool(uses.min() >= 2 and min(map(len, sets)) >= len(uses) / 2)


def training_sets(targets: Targets) -> tuple[list[Ints], slice]:
    """Return the rows of each model to fit, the folds' first, and whose mean answers new rows."""
    sets = [train for train, _ in targets.folds]
    if len(sets) in _FOLDS_THAT_SERVE and len(targets.y) >= _ROWS_THAT_SERVE and is_even(targets):
        return sets, slice(None)
    return [*sets, np.arange(len(targets.y))], slice(-1, None)


def sample_of(targets: Targets, size: int, seed: int) -> tuple[Bools, Targets]:
    """Return a sample of the rows that keeps the rare classes, and its targets."""
    classes = np.zeros(len(targets.y), dtype=np.intp) if targets.classes is None else targets.y
    known = targets.where(rows := sample_rows(classes, size, seed))
    return rows, replace(known, weight=known.weight * sampling_weights(classes, rows))


def _mean(scores: Floats, is_number: bool) -> tuple[Floats, Floats]:
    """Return the expected truth for scores with outputs first, and the loss's convex part."""
    if is_number:
        return scores, (scores**2).sum(axis=0) / 2
    # Two classes have one score, the second class's; the first's is 0.
    top = scores.max(axis=0) if len(scores) > 1 else np.maximum(scores[0] - _SAFE_SCORE, 0)
    mass = np.exp(scores - top)
    total = mass.sum(axis=0) if len(scores) > 1 else mass[0] + 1
    mass /= total
    return mass, top + np.log(total)


class Objective:
    """The loss of all the folds' models at once, whose scores have shape (outputs, models, rows).

    Fitting them together shares the overhead of each NumPy call, and lets the held-out loss of
    all folds decide when to stop.
    """

    def __init__(self, targets: Targets) -> None:
        self.is_number = targets.classes is None
        self.sets, self.final = training_sets(targets)
        self.truth = truth_of(targets).T[:, None].copy()
        weight = targets.weight / targets.weight.mean()
        self.train, self.test = np.zeros((2, len(self.sets), len(weight)))
        for own, rows in zip(self.train, self.sets, strict=True):
            own[rows] = weight[rows]
        for own, (_, rows) in zip(self.test, targets.folds, strict=False):
            own[rows] = weight[rows]

    def constant(self) -> Floats:
        """Return each model's best scores without any column, with shape (outputs, models)."""
        totals, mass = self.truth[:, 0] @ self.train.T, self.train.sum(axis=1)
        if self.is_number:
            return totals / np.maximum(mass, 1e-300)
        # Half a row of each class keeps the score of an absent class finite.
        if len(totals) == 1:
            return np.log((totals + 0.5) / (mass - totals + 0.5))
        return np.log(totals + 0.5)

    def __call__(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the loss of each model on each row, and the expected truth."""
        mean, convex = _mean(scores, self.is_number)
        if self.is_number:
            return ((scores - self.truth) ** 2).sum(axis=0) / 2, mean
        return convex - np.einsum("kmn,kn->mn", scores, self.truth[:, 0]), mean

    def curvature(self, mean: Floats) -> Floats:
        return np.ones_like(mean) if self.is_number else mean * (1 - mean)


def truth_of(targets: Targets) -> Floats:
    """Return y as a matrix: the number, whether it is the second of two classes, or one-hot."""
    if targets.classes is None or len(targets.classes) == 2:
        return targets.y[:, None].astype(float)
    return 1.0 * (targets.y[:, None] == np.arange(len(targets.classes)))


@stored("linked")
@dataclass(frozen=True)
class Linked:
    """Turns a model's scores into probabilities, or into a column of numbers."""

    scores: Scorer
    intercept: Floats
    is_number: bool

    def __call__(self, table: Floats) -> Floats:
        scores = np.ascontiguousarray((self.scores(table) + self.intercept).T)
        return as_output(_mean(scores, self.is_number)[0].T, self.is_number)


def as_output(mean: Floats, is_number: bool) -> Floats:
    """Turn the expected value of ``truth_of`` into a scorer's output."""
    if is_number or mean.shape[1] > 1:
        return mean
    return np.concatenate([np.maximum(1 - mean, 0), mean], axis=1)
