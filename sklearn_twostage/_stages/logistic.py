"""Cross-fitted logistic regression, for wide sparse columns and for very few rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from .._storage.codec import stored
from .._tasks.classes import softmax
from .._typing import Floats, Ints, Matrix
from ..solvers._softmax import fit_softmax
from .crossfit import Job, Piece, Targets
from .features import with_constant


@stored("logistic_scorer")
@dataclass(frozen=True)
class LogisticScorer:
    coef: Floats

    def __call__(self, columns: Matrix) -> Floats:
        return softmax(columns @ self.coef[:-1] + self.coef[-1])


def logistic_jobs(columns: Matrix, targets: Targets) -> list[Job]:
    fit = partial(_fit, columns, targets)
    return [partial(fit, fold) for fold in (None, *targets.folds)]


def _fit(columns: Matrix, targets: Targets, fold: tuple[Ints, Ints] | None) -> Piece:
    train = np.arange(len(targets.y)) if fold is None else fold[0]
    total = float(targets.weight.sum())
    mass = np.zeros((len(train), len(targets.classes)))
    mass[np.arange(len(train)), targets.y[train]] = targets.weight[train] / total
    # This penalty is a standard normal prior on each coefficient.
    scorer = LogisticScorer(fit_softmax(with_constant(columns[train]), mass, 1 / total, tol=1e-5))
    return Piece(model=scorer) if fold is None else Piece([(fold[1], scorer(columns[fold[1]]))])
