"""What the baselines share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils import check_random_state

from .._data.checks import check_number
from .._data.header import listing
from .._data.training_data import TrainingData
from .._estimators.buyer import Probabilities
from .._estimators.learner import Learner
from .._estimators.one_purchase import OnePurchase
from .._policy.graph import Graph
from .._policy.policy import Router, Stage
from .._policy.step import Saving
from .._stages.kernel import Kernel
from .._state import VersionedEstimator
from .._tasks.base import Task, TaskReader
from .._tasks.cost_matrix import classification
from .._training.fit import Trained, Trainer, already
from .._typing import Bools, Floats, Seed, Table

#: The margin, in worst errors, that moves the log-odds of deferring by 1.
SOFTNESS = 0.1


class Baseline(Probabilities, OnePurchase, Learner, ClassifierMixin, VersionedEstimator):
    """A two-stage estimator with at most one costly option, whose stages give probabilities."""

    cost_matrix: Any
    random_state: Seed

    @abstractmethod
    def _learn(self, data: TrainingData, seed: int) -> Trained:
        """Fit the first stage and, if any row bought Z, the second stage and the router."""

    def _task_reader(self, y: Any, Z: Any) -> TaskReader:
        return classification(self.cost_matrix, type(self).__name__)

    def _trainer(self, data: TrainingData) -> Trainer:
        if len(data.trained) > 1:
            raise ValueError(
                f"{type(self).__name__} handles one costly option, but got "
                f"{listing(data.schema.options)}. Merge them, or use TwoStageClassifier."
            )
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        return already(self._learn(data, seed))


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

    def _check_sizes(self, task: Task, blocks: list[Table]) -> None:
        super()._check_sizes(task, blocks)
        if getattr(self, "first_stage", None) is None:
            self._kernel().check_memory(blocks[0].shape[0])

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


def two_stages(
    data: TrainingData, first: Stage, second: Stage | None, router: Router, **attributes: Any
) -> Trained:
    """Without a second stage the router is not used."""
    graph, routers = Graph.star(len(data.trained)), {0: router} if second else {}
    return Trained(graph, [first, second or first][: len(graph.nodes)], routers, attributes)


def confidence(task: Task, logits: Floats) -> Floats:
    """Return 1 minus the least expected error cost: the top probability, under 0-1 costs."""
    return 1 - task.uncertainty(logits).loss


def as_saving(margin: Floats, softness: float) -> Saving:
    """A row defers if its margin, in worst errors, is above zero. A tie is not deferred."""
    return Saving.net_only(margin - 1e-12, softness)
