"""Out-of-fold class probabilities from scikit-learn classifiers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from .._data.checks import label_codes
from .._data.folds import Folds, restrict_folds
from .._data.header import listing
from .._data.tables import column_values, is_polars, take_rows
from .._data.training_data import TrainingData
from .._data.warn import warn_caller
from .._tasks.classes import softmax
from .._typing import Bools, Floats, Ints, Table


@dataclass(frozen=True)
class Targets:
    """All that is known of a stage's training rows, apart from their columns."""

    y: np.ndarray  # positions in classes, or the numbers to predict
    classes: Any  # None if y holds numbers
    weight: Floats
    folds: Folds

    @classmethod
    def of(cls, data: TrainingData, rows: Bools, folds: Folds) -> "Targets":
        """Return the targets of the rows that have a stage's columns."""
        own_folds = [fold for fold in restrict_folds(folds, rows) if len(fold[1])]
        return cls(data.y[rows], data.classes, data.weight[rows], own_folds)

    @property
    def n_outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def where(self, mask: Bools) -> "Targets":
        """Return the targets of some rows, with the same number of folds."""
        folds = restrict_folds(self.folds, mask)
        return Targets(self.y[mask], self.classes, self.weight[mask], folds)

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
    jobs: Sequence[Callable[[], Any]], n_jobs: int | None, log: Callable[[str], Any] = str
) -> list[Any]:
    """Run jobs in one flat batch, so that joblib can share the cores out among them."""

    def calls() -> Iterator[Any]:
        # Starts are logged, not ends: the multiprocessing backend returns only whole batches.
        for number, job in enumerate(jobs, 1):
            log(f"starting job {number} of {len(jobs)}")
            yield delayed(job)()

    return Parallel(n_jobs=n_jobs, pre_dispatch="n_jobs", batch_size=1)(calls()) if jobs else []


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


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Clone an estimator, and seed each part of it that the user left unseeded."""
    estimator = clone(estimator)
    if isinstance(estimator, FrozenEstimator):
        return estimator
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unseeded, seed)) if unseeded else estimator


def weight_parameter(estimator: Any) -> str | None:
    """Return the name under which ``fit`` takes weights; a Pipeline's go to its last step."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = weight_parameter(last) if hasattr(last, "fit") else None
        return inner and f"{name}__{inner}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    searched = hasattr(estimator, "refit") and hasattr(estimator, "estimator")
    return weight_parameter(estimator.estimator) if searched else None


def fit_weighted(
    estimator: Any, table: Table, labels: np.ndarray, weight: Floats | None, method: str = "fit"
) -> Any:
    """Call ``fit`` or ``fit_transform``, with the weights if the estimator takes them."""
    name = None if weight is None else weight_parameter(estimator)
    with config_context(enable_metadata_routing=False):
        fit = getattr(estimator, method)
        return fit(as_input_of(estimator, table), labels, **({name: weight} if name else {}))


def _text_reader(estimator: Any) -> Any:
    """Return the text vectorizer that receives an estimator's input as it is, if there is one."""
    if isinstance(estimator, Pipeline | FeatureUnion):
        parts = estimator.steps if isinstance(estimator, Pipeline) else estimator.transformer_list
        active = (part for _, part in parts if part is not None and not isinstance(part, str))
        return _text_reader(next(active, None))
    if hasattr(estimator, "estimator"):  # frozen, searched, calibrated, one against the rest
        return _text_reader(estimator.estimator)
    if isinstance(estimator, VotingClassifier | StackingClassifier):
        return next(filter(None, (_text_reader(part) for _, part in estimator.estimators)), None)
    reads_text = hasattr(estimator, "build_analyzer")
    return estimator if reads_text and not get_tags(estimator).input_tags.two_d_array else None


def copy_of(table: Table) -> Table:
    """Keep a step that works in place from the caller's data, and from the other stage's."""
    return table.clone() if is_polars(table) else table.copy()


def as_input_of(estimator: Any, table: Table) -> Any:
    """Give a text vectorizer its documents, since it would read a frame's column names."""
    if (estimator := _text_reader(estimator)) is None:
        return table
    if table.shape[1] != 1:
        raise ValueError(
            f"{type(estimator).__name__} reads one column of text, but its stage has "
            f"{table.shape[1]} columns. Wrap it in a ColumnTransformer that names the column."
        )
    return column_values(table, 0)[0]


@dataclass(frozen=True)
class ConstantScorer:
    """Stands in for a classifier where the training rows hold fewer than two classes."""

    proba: Floats

    def __call__(self, table: Table) -> Floats:
        return np.tile(self.proba, (table.shape[0], 1))


class ClassifierScorer:
    """A fitted classifier, with zeros for the classes that it has not seen."""

    def __init__(self, classifier: Any, classes: np.ndarray) -> None:
        self.classifier = classifier
        self.n_classes = len(classes)
        self.own_classes = np.asarray(classifier.classes_)
        if set(self.own_classes.tolist()).isdisjoint(classes.tolist()):
            raise ValueError(
                f"A stage's classifier knows the classes {listing(self.own_classes)}, but y holds "
                f"{listing(classes)}. Fit it on the same labels."
            )
        self.columns = label_codes(self.own_classes, classes)

    def __call__(self, table: Table) -> Floats:
        return self.widen(self._own_proba(as_input_of(self.classifier, copy_of(table))))

    def widen(self, proba: Floats) -> Floats:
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
            return softmax(np.outer(scores, [-0.5, 0.5]) if scores.ndim == 1 else scores)
        return 1.0 * (np.asarray(self.classifier.predict(table))[:, None] == self.own_classes)


def fit_scorer(classifier: Any, table: Table, targets: Targets, rows: Ints | None) -> Scorer:
    """Fit ``classifier`` itself on some rows, or on all."""
    picked = slice(None) if rows is None else rows
    seen = np.bincount(targets.y[picked], minlength=len(targets.classes)) > 0
    if seen.sum() < 2:
        return ConstantScorer((seen + 1e-3) / (seen + 1e-3).sum())
    part = table if rows is None else take_rows(table, rows)
    labels = targets.classes[targets.y[picked]]
    fit_weighted(classifier, part, labels, targets.relative_weight(picked))
    return ClassifierScorer(classifier, targets.classes)


def fit_fold(classifier: Any, table: Table, targets: Targets, fold: tuple[Ints, Ints]) -> Piece:
    train, test = fold
    scorer = fit_scorer(clone(classifier), table, targets, train)
    return Piece([(test, scorer(take_rows(table, test)))])


def fit_all_rows(classifier: Any, table: Table, targets: Targets) -> Piece:
    return Piece(model=fit_scorer(clone(classifier), table, targets, None))


def _fit_on_copy(classifier: Any, table: Table, targets: Targets) -> Piece:
    return fit_all_rows(classifier, copy_of(table), targets)


def _score_frozen(classifier: Any, table: Table, targets: Targets) -> Piece:
    scorer = ClassifierScorer(classifier, targets.classes)
    return Piece([(np.arange(len(targets.y)), scorer(table))], scorer)


def classifier_jobs(classifier: Any, table: Table, targets: Targets) -> list[Job]:
    """Return the jobs that cross-fit a classifier and then fit it on all rows."""
    if isinstance(classifier, FrozenEstimator):
        return [partial(_score_frozen, classifier, table, targets)]
    if targets.relative_weight() is not None and weight_parameter(classifier) is None:
        warn_caller(
            f"{type(classifier).__name__} takes no sample_weight, so the weights apply only to "
            "the rest of the model. Use a classifier that takes them."
        )
    return [
        partial(_fit_on_copy, classifier, table, targets),
        *(partial(fit_fold, classifier, table, targets, fold) for fold in targets.folds),
    ]
