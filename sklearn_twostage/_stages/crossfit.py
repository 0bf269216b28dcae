"""Out-of-fold class probabilities from scikit-learn classifiers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.parallel import Parallel, delayed

from .._data.checks import label_codes
from .._data.folds import Folds, restrict_folds
from .._data.header import listing
from .._data.tables import copy_of, take_rows
from .._data.training_data import TrainingData
from .._storage.codec import stored
from .._tasks.classes import Classes, softmax
from .._typing import Bools, Floats, Ints, Table
from .user_estimators import (
    as_input_of,
    check_usable,
    fit_weighted,
    scores_pairs,
    types_of,
    with_types,
)


@dataclass(frozen=True)
class Targets:
    """All that is known of a stage's training rows, apart from their columns."""

    y: np.ndarray  # positions in classes, or the numbers to predict
    classes: Any  # None if y holds numbers
    weight: Floats
    folds: Folds
    cv_groups: np.ndarray | None = None
    regret: Floats | None = None  # what each error costs, if y holds classes

    @classmethod
    def of(cls, data: TrainingData, weight: Floats, folds: Folds) -> "Targets":
        """Return the targets of the rows that count for a stage."""
        rows = weight > 0
        own_folds = [fold for fold in restrict_folds(folds, rows) if len(fold[1])]
        groups = None if data.cv_groups is None else data.cv_groups[rows]
        regret = data.task.regret if isinstance(data.task, Classes) else None
        return cls(data.y[rows], data.classes, weight[rows], own_folds, groups, regret)

    @property
    def n_outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def where(self, mask: Bools) -> "Targets":
        """Return the targets of some rows, with the same number of folds."""
        folds, groups = restrict_folds(self.folds, mask), self.cv_groups_of(mask)
        return replace(
            self, y=self.y[mask], weight=self.weight[mask], folds=folds, cv_groups=groups
        )

    def cv_groups_of(self, rows: Any = slice(None)) -> np.ndarray | None:
        return None if self.cv_groups is None else self.cv_groups[rows]

    def relative_weight(self, rows: Ints | slice = slice(None)) -> Floats | None:
        """Return weights of mean 1 for a classifier's ``fit``, or None if all are equal."""
        weight = self.weight[rows]
        return weight / weight.mean() if np.ptp(weight) else None


class Scorer(Protocol):
    """A fitted model that gives a probability to every class of the problem."""

    def __call__(self, table: Table, /) -> Floats: ...


#: A learner's model for each fold, and its model for new rows.
Models: TypeAlias = tuple[Sequence[Scorer], Scorer]


@dataclass
class Piece:
    """What one job adds: probabilities for held-out rows, the model for all rows, or both."""

    held_out: list[tuple[Ints, Floats]] = field(default_factory=list)
    model: Scorer | None = None


#: Work that can run in another process.
Job: TypeAlias = Callable[[], Piece]


def run_jobs(
    jobs: Sequence[Callable[[], Any]],
    n_jobs: int | None,
    progress: Callable[[str], Any] = str,
    prefer: str | None = None,
) -> list[Any]:
    """Run jobs in one flat batch, so that joblib can share the cores out among them."""

    def calls() -> Iterator[Any]:
        # Starts are logged, not ends: the multiprocessing backend returns only whole batches.
        for number, job in enumerate(jobs, 1):
            progress(f"starting job {number} of {len(jobs)}")
            yield delayed(job)()

    parallel = Parallel(n_jobs=n_jobs, prefer=prefer, pre_dispatch="n_jobs", batch_size=1)
    return parallel(calls()) if jobs else []


def assemble(pieces: Iterable[Piece], targets: Targets) -> tuple[Scorer, Floats, Bools]:
    """Return a learner's model, its mean out-of-fold probabilities, and the rows that have any."""
    total = np.zeros((len(targets.y), targets.n_outputs))
    count = np.zeros(len(total))
    model = None
    for piece in pieces:
        model = piece.model or model
        for rows, proba in piece.held_out:
            total[rows] += proba
            count[rows] += 1
    assert model is not None
    return model, total / np.maximum(count, 1)[:, None], count > 0


@stored("constant_scorer")
@dataclass(frozen=True)
class ConstantScorer:
    """Stands in for a classifier where the training rows hold fewer than two classes."""

    proba: Floats

    @classmethod
    def of(cls, seen: Bools) -> "ConstantScorer":
        return cls((seen + 1e-3) / (seen + 1e-3).sum())

    def __call__(self, table: Table) -> Floats:
        return np.tile(self.proba, (table.shape[0], 1))


@stored("classifier_scorer")
class ClassifierScorer:
    """A fitted classifier, with zeros for the classes that it has not seen."""

    def __init__(
        self, classifier: Any, classes: np.ndarray, table: Table, coded: Ints | None = None
    ) -> None:
        """``table`` is what it was fitted on. It may know the classes ``coded`` as 0, 1, 2..."""
        self.classifier, self.categories = classifier, types_of(table)
        self.n_classes = len(classes)
        self.own_classes = np.asarray(classifier.classes_)
        labels = self.own_classes if coded is None else classes[coded[self.own_classes]]
        if set(labels.tolist()).isdisjoint(classes.tolist()):
            raise ValueError(
                f"A stage's classifier knows the classes {listing(self.own_classes)}, but y holds "
                f"{listing(classes)}. Fit it on the same labels."
            )
        self.columns = label_codes(labels, classes)

    def __call__(self, table: Table) -> Floats:
        table = with_types(table, self.categories)
        proba = self._own_proba(as_input_of(self.classifier, table))
        if proba.shape[1:] != self.columns.shape or not np.isfinite(proba).all():
            raise ValueError(
                f"{type(self.classifier).__name__} must give one finite score for each of its "
                f"{len(self.columns)} classes, but gave NaN, infinity or shape {proba.shape}."
            )
        wide = np.zeros((len(proba), self.n_classes))
        wide[:, self.columns[self.columns >= 0]] = proba[:, self.columns >= 0]
        return wide

    def _own_proba(self, table: Any) -> Floats:
        if hasattr(self.classifier, "predict_proba"):
            return np.asarray(self.classifier.predict_proba(table))
        if hasattr(self.classifier, "decision_function"):
            scores = np.asarray(self.classifier.decision_function(table))
            if scores.ndim == 2 and scores_pairs(self.classifier):
                scores = _votes(scores, len(self.own_classes))
            return softmax(np.outer(scores, [-0.5, 0.5]) if scores.ndim == 1 else scores)
        return 1.0 * (np.asarray(self.classifier.predict(table))[:, None] == self.own_classes)


def _votes(margins: Floats, n_classes: int) -> Floats:
    """Count each class's wins against the others. Its summed margins break ties."""
    first, second = (np.eye(n_classes)[side] for side in np.triu_indices(n_classes, 1))
    total = margins @ (first - second)
    # As in SVC's own "ovr" scores, the margins move a count by less than a third.
    return (margins >= 0) @ first + (margins < 0) @ second + total / (3 * (np.abs(total) + 1))


def fit_scorer(classifier: Any, table: Table, targets: Targets, rows: Ints | None) -> Scorer:
    """Fit ``classifier`` itself on some rows, or on all."""
    picked = slice(None) if rows is None else rows
    seen = np.bincount(targets.y[picked], minlength=len(targets.classes)) > 0
    if seen.sum() < 2:
        return ConstantScorer.of(seen)

    def fit(labels: np.ndarray) -> None:
        part = copy_of(table) if rows is None else take_rows(table, rows)
        weight, groups = targets.relative_weight(picked), targets.cv_groups_of(picked)
        fit_weighted(classifier, part, labels, weight, groups=groups)

    # The user's own labels come first, since settings such as class_weight name them. XGBoost
    # takes only the codes 0, 1, 2..., without a gap, and has no tag that says so.
    try:
        fit(targets.classes[targets.y[picked]])
    except ValueError as refusal:
        try:
            fit(np.cumsum(seen)[targets.y[picked]] - 1)
        except ValueError as error:
            if str(error) == str(refusal):
                raise refusal from None
            raise ValueError(
                f"{type(classifier).__name__} can't be fitted. With the labels of y: {refusal}\n"
                f"With the classes coded as 0, 1, 2...: {error}"
            ) from error
        return ClassifierScorer(classifier, targets.classes, table, np.flatnonzero(seen))
    return ClassifierScorer(classifier, targets.classes, table)


def fit_fold(classifier: Any, table: Table, targets: Targets, fold: tuple[Ints, Ints]) -> Piece:
    train, test = fold
    scorer = fit_scorer(clone(classifier), table, targets, train)
    return Piece([(test, scorer(take_rows(table, test)))])


def fit_all_rows(classifier: Any, table: Table, targets: Targets) -> Piece:
    return Piece(model=fit_scorer(clone(classifier), table, targets, None))


def _score_frozen(classifier: Any, table: Table, targets: Targets) -> Piece:
    scorer = ClassifierScorer(classifier, targets.classes, table)
    return Piece([(np.arange(len(targets.y)), scorer(table))], scorer)


def classifier_jobs(classifier: Any, table: Table, targets: Targets) -> list[Job]:
    """Return the jobs that cross-fit a classifier and then fit it on all rows."""
    check_usable(classifier, targets.relative_weight())
    if isinstance(classifier, FrozenEstimator):
        return [partial(_score_frozen, classifier, table, targets)]
    return [
        partial(fit_all_rows, classifier, table, targets),
        *(partial(fit_fold, classifier, table, targets, fold) for fold in targets.folds),
    ]
