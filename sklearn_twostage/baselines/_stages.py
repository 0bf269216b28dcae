"""The baselines' stages, which give class probabilities and have no hinge head."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._data.folds import Folds
from .._data.tables import StageInputs, take_rows
from .._data.training_data import TrainingData
from .._stages.blocks import training_columns
from .._stages.crossfit import (
    Job,
    Piece,
    Scorer,
    Targets,
    assemble,
    classifier_jobs,
    run_jobs,
)
from .._stages.encoder import Encoder
from .._stages.features import KernelFeatures
from .._stages.kernel import Kernel, KernelMap
from .._stages.user_estimators import seeded_clone
from .._stages.view import View
from .._storage.codec import stored
from .._tasks.classes import softmax
from .._typing import Bools, Floats, Ints, Matrix
from ..solvers._softmax import fit_softmax

#: The least probability, which keeps log-odds finite.
_TINY = 1e-15


@stored("softmax_scorer")
@dataclass(frozen=True)
class SoftmaxScorer:
    """A fitted logistic regression."""

    coef: Floats

    def __call__(self, table: Matrix) -> Floats:
        return softmax(table @ self.coef)


@stored("probability_stage")
@dataclass(frozen=True)
class ProbabilityStage:
    """Logistic regression on `features` or, without them, a classifier of the user's."""

    features: KernelFeatures | None
    scorer: Scorer

    @property
    def estimator(self) -> Any:
        """The user's own fitted classifier, or else this stage."""
        return getattr(self.scorer, "classifier", self)

    def __call__(self, inputs: StageInputs) -> View:
        table = inputs.joined() if self.features is None else self.features.transform(inputs)[1]
        return View(np.log(np.maximum(self.scorer(table), _TINY)), None)


@stored("joint_first_stage")
@dataclass(frozen=True)
class JointFirstStage:
    """A linear first stage that was trained with its router, which reads the other scores."""

    features: KernelFeatures
    coef: Floats
    router_coef: Floats
    estimator = None

    def __call__(self, inputs: StageInputs) -> View:
        features = self.features.transform(inputs)[1]
        return View(features @ self.coef, None, features, features @ self.router_coef)


@dataclass(frozen=True)
class StageRecipe:
    """How to fit a stage. `kernel` and `alpha` apply where there is no classifier."""

    kernel: Kernel
    alpha: float
    seed: int
    n_jobs: int | None = None

    def features(
        self, data: TrainingData, stage: int, weight: Floats, folds: Folds | None = None
    ) -> tuple[KernelFeatures, Matrix]:
        """Return a fitted feature map, and the features of the rows that have its columns."""
        inputs = data.inputs[stage].where(has := data.bought[:, stage])
        self.kernel.check_memory(len(inputs))
        encoder = Encoder(centre=not self.kernel.needs_non_negative).fit(inputs, weight)
        columns, kernel_map = training_columns(encoder, inputs, data, has, folds)(slice(None)), None
        if not self.kernel.is_linear:
            kernel_map = KernelMap(self.kernel, self.seed).fit(columns, weight)
        features = KernelFeatures(encoder, kernel_map)
        return features, features.expand(columns)

    def cross_fit(
        self, classifier: Any, data: TrainingData, stage: int, folds: Folds
    ) -> tuple[ProbabilityStage, Floats, Bools]:
        """Fit a stage on the rows that bought its columns.

        Also returns out-of-fold logits for all rows, and the rows that have any.
        """
        bought = data.bought[:, stage]
        inputs = data.inputs[stage].where(bought)
        targets = Targets.of(data, data.weight_at([stage - 1] if stage else []), folds)
        features, jobs = None, list[Job]()
        if classifier is None:
            features, matrix = self.features(data, stage, targets.weight, folds)
            fit = partial(_fit_logistic, matrix, targets, self.alpha)
            jobs += [partial(fit, fold) for fold in (None, *targets.folds)]
        else:
            jobs += classifier_jobs(seeded_clone(classifier, self.seed), inputs.joined(), targets)
        proba, tested = np.zeros((len(bought), len(data.classes))), np.zeros_like(bought)
        scorer, proba[bought], tested[bought] = assemble(run_jobs(jobs, self.n_jobs), targets)
        return ProbabilityStage(features, scorer), np.log(np.maximum(proba, _TINY)), tested


def class_mass(y: Ints, weight: Floats, n_outputs: int) -> Floats:
    """Put each row's share of the total weight in the column of its class."""
    mass = np.zeros((len(y), n_outputs))
    mass[np.arange(len(y)), y] = weight / weight.sum()
    return mass


def _fit_logistic(
    features: Matrix, targets: Targets, alpha: float, fold: tuple[Ints, Ints] | None
) -> Piece:
    train = slice(None) if fold is None else fold[0]
    mass = class_mass(targets.y[train], targets.weight[train], len(targets.classes))
    scorer = SoftmaxScorer(fit_softmax(take_rows(features, train), mass, alpha))
    return Piece(model=scorer) if fold is None else Piece([(fold[1], scorer(features[fold[1]]))])
