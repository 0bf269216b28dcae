"""What the baselines share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from .._data.checks import check_number
from .._data.header import listing
from .._data.tables import StageInputs
from .._data.training_data import TrainingData
from .._estimators.base import BaseTwoStage
from .._learners.kernel import Kernel
from .._typing import Bools, Floats, Seed
from ._stages import ProbabilityStage


class Baseline(BaseTwoStage):
    """A two-stage estimator with at most one costly option, whose stages give probabilities."""

    random_state: Seed
    _second_: ProbabilityStage

    @abstractmethod
    def _learn(self, data: TrainingData, seed: int) -> None:
        """Fit the first stage and, if any row bought Z, the second stage and the router."""

    def _fit(self, data: TrainingData) -> None:
        if len(self.options_) > 1:
            raise ValueError(
                f"{type(self).__name__} handles one costly option, but got "
                f"{listing(self.options_)}. Merge them, or use TwoStageClassifier."
            )
        self._learn(data, int(check_random_state(self.random_state).randint(2**31 - 1)))

    def _fitted_stages(self) -> list[Any]:
        # Only a cascade has a first stage that stands apart from its router.
        stages = [getattr(self, name, None) for name in ("_first_", "_second_")]
        return [stage.estimator if stage else None for stage in stages[: len(self.options_) + 1]]

    def _second_pass(self, stage: int, inputs: StageInputs) -> Floats:
        return self._second_.logits(inputs)

    def _confidence(self, logits: Floats, inputs: StageInputs) -> Floats:
        """Return 1 minus the least expected error cost: the top probability, under 0-1 costs."""
        return 1 - self._task(inputs.blocks[0]).doubt(logits).loss


class KernelBaseline(Baseline):
    """A baseline that learns linear or kernel scores."""

    kernel: str | Callable[..., Any]
    gamma: float | None
    degree: float
    coef0: float
    n_components: int
    alpha: float | str

    def _kernel(self) -> Kernel:
        return Kernel(self.kernel, self.gamma, self.degree, self.coef0, self.n_components)

    def _check_params(self) -> None:
        self._kernel().check()
        check_number(self.alpha, "alpha", above=0, also=["auto"])

    def _alpha(self, data: TrainingData) -> float:
        return default_alpha(data) if self.alpha == "auto" else float(self.alpha)


def default_alpha(data: TrainingData) -> float:
    """Return the penalty of ``LogisticRegression(C=1)``."""
    return 1 / float(data.weight.sum())


def errors_made(logits: Floats, data: TrainingData) -> Floats:
    """Return what each training row loses when it gets the class of least expected cost."""
    return data.task.loss(data.y, data.task.decide(logits))


def check_stage(classifier: Any, name: str) -> None:
    if classifier is None:
        return
    is_estimator = hasattr(classifier, "__sklearn_tags__") and not isinstance(classifier, type)
    if not (is_estimator and is_classifier(classifier)):
        raise TypeError(f"{name} must be a scikit-learn classifier or None, got {classifier!r}.")


def check_tested(tested: Bools) -> None:
    if not np.any(tested):
        raise ValueError(
            "No test row of cv has costly features, so the second stage cannot be judged. "
            "Choose splits that test some of the rows for which Z was bought."
        )


def as_advantage(margin: Floats) -> Floats:
    """Turn a margin in units of the worst error into the router's log-odds; a tie is kept."""
    return 10 * (margin - 1e-12)
