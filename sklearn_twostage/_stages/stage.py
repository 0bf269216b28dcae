"""A plain stage: the encoder, and a predictor that was cross-fitted on its columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._data.tables import StageInputs
from .._storage.codec import stored
from .._typing import Bools, Floats, Matrix, Table
from .blend.jobs import blend_jobs
from .calibration import Pool, pool_probabilities
from .crossfit import Job, Piece, Scorer, Targets, assemble, classifier_jobs
from .encoder import Encoder
from .logistic import logistic_jobs
from .user_estimators import seeded_clone
from .view import View

#: Fewer rows than this can't tell learners apart out of fold.
FEW_ROWS = 50


class Plan(NamedTuple):
    """A predictor whose jobs have yet to run. ``jobs`` has a list for each learner.

    ``finish`` takes their results in the same nesting. It returns the predictor, its out-of-fold
    outputs, and the rows that have one.
    """

    jobs: list[list[Job]]
    finish: Callable[[list[list[Piece]]], tuple[Callable[[Table], Floats], Floats, Bools]]


def side_by_side(parts: Sequence[Matrix], n_rows: int) -> Matrix:
    """Join blocks of columns. Without any, a column of zeros lets a learner fit a constant."""
    if any(map(sparse.issparse, parts)):
        return sparse.hstack([sparse.csr_matrix(part) for part in parts], format="csr")
    return parts[0] if len(parts) == 1 else np.hstack(parts or [np.zeros((n_rows, 1))])


@stored("stage")
@dataclass(frozen=True)
class Stage:
    """A fitted stage. Stages share the encoder of a block; a block without columns has none."""

    encoders: list[Encoder | None]
    predictor: Any
    reads_raw: bool

    def __call__(self, inputs: StageInputs) -> View:
        parts = [inputs.read(k, encoder) for k, encoder in enumerate(self.encoders) if encoder]
        columns = side_by_side(parts, len(inputs))
        return View(self.predictor(inputs.joined() if self.reads_raw else columns), columns)

    @property
    def estimator(self) -> Any:
        """The user's own fitted estimator, or else this stage."""
        return getattr(self.predictor, "estimator", self) if self.reads_raw else self


@stored("pooled_classes")
@dataclass(frozen=True)
class PooledClasses:
    """Logits from the calibrated geometric mean of some classifiers' probabilities."""

    scorers: list[Scorer]
    floor: Floats
    pool: Pool

    def __call__(self, table: Table) -> Floats:
        return self.pool([np.log(scorer(table) + self.floor) for scorer in self.scorers])

    def share_of(self, scorer: Scorer | None) -> float:
        """Return how much of the pool's weight a model has."""
        return float(
            self.pool.coef @ [own is scorer for own in self.scorers] / self.pool.coef.sum()
        )

    @property
    def estimator(self) -> Any:
        return self.scorers[0].classifier  # type: ignore[attr-defined]


def plan_classes(template: Any, table: Table, targets: Targets, seed: int) -> Plan:
    """Plan the user's classifier, the blend or, where that can't work, a logistic regression."""
    if template is not None:
        jobs = [classifier_jobs(seeded_clone(template, seed), table, targets)]
    elif sparse.issparse(table) or len(table) < FEW_ROWS or not targets.folds or not table.any():
        jobs = [logistic_jobs(table, targets)]
    else:
        jobs = blend_jobs(table, targets, seed)
    return Plan(jobs, partial(_pool_classes, targets))


def _pool_classes(
    targets: Targets, pieces: list[list[Piece]]
) -> tuple[PooledClasses, Floats, Bools]:
    scorers, held_out, tested = zip(*(assemble(own, targets) for own in pieces), strict=True)
    weight = tested[0] * targets.weight / targets.weight.mean()
    kept, floor, pool = pool_probabilities(held_out, targets.y, weight, targets.regret)
    logits = pool([np.log(held_out[k] + floor) for k in kept])
    return PooledClasses([scorers[k] for k in kept], floor, pool), logits, tested[0]
