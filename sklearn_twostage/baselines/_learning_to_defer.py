"""Mozannar and Sontag's learning to defer, with the second stage as the expert."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from .._data.checks import check_number
from .._data.folds import make_folds
from .._data.training_data import TrainingData
from .._policy.step import Saving
from .._stages.view import View
from .._storage.codec import stored
from .._tasks.base import Task
from .._training.fit import Trained
from .._typing import Cost, Floats, Seed
from ..solvers._softmax import fit_softmax
from ._baseline import (
    SOFTNESS,
    KernelBaseline,
    as_saving,
    check_stage,
    check_tested,
    confidence,
    errors_made,
    two_stages,
)
from ._stages import JointFirstStage, StageRecipe, class_mass


class LearningToDefer(KernelBaseline):
    """Learn a first stage and a router together, against a second stage that is fixed.

    The second stage is trained first and serves as the expert of Mozannar and Sontag (2020).
    A softmax ``p`` over the K classes and "defer" then minimises their loss,
    ``-log p[y] - [expert is right] * log p[defer]``, with out-of-fold answers of the expert.
    At the optimum, ``p[defer] / (1 - p[defer])`` is the chance that the expert is right. A row
    is deferred if that, capped at 1 and less `c`, exceeds the first stage's confidence; at
    ``c = 0`` this is their rule of following the largest output.

    Parameters
    ----------
    c : float or callable, default=0.05
        Cost of deferring, in units of one error or of `cost_matrix`; or a function of the
        cheap columns that returns one cost a row.
    price : float or callable, default=None
        What :meth:`score` charges for a deferral; by default `c`.
    costly_features : names, positions, mask, slice or callable, default=None
        The columns of a single table that are Z.
    kernel : str or callable, default="linear"
        Any name that ``pairwise_kernels`` knows, or a callable.
    gamma : float, default=None
        The kernel's scale on standardised columns; by default 1 over their total variance.
    degree : float, default=3
        Degree of the polynomial kernel.
    coef0 : float, default=1.0
        Offset of the polynomial and sigmoid kernels.
    n_components : int, default=300
        Largest number of landmark rows for the kernel.
    alpha : float or "auto", default="auto"
        L2 strength beside the mean loss. ``"auto"`` is 1 over the number of rows.
    expert_alpha : float or "accuracy", default=1.0
        The alpha of Mozannar and Sontag: the weight of ``-log p[y]`` on the rows that the expert
        gets right. Below 1, the first stage attends more to the expert's mistakes and more rows
        are deferred; only 1 is consistent. ``"accuracy"`` takes the expert's out-of-fold
        accuracy, as Regol et al. do.
    second_stage : classifier, default=None
        The expert, which receives the raw cheap and costly columns. By default, logistic
        regression with the same `kernel` and `alpha`. A ``FrozenEstimator`` is used as it is.
    cost_matrix : array-like, frame or "balanced", default=None
        Error costs as ``[true, predicted]``, in the order of ``classes_``.
    empty_means : {"not_bought", "result"}, default="not_bought"
        What it means when all of Z's cells are missing in a row: that Z was not bought, or that
        it came back empty, which the second stage then learns from.
    on_missing : {"raise", "stop", "first_stage"}, default="raise"
        What to do with a deferred row that has no costly features.
    cv : int, splitter or iterable of index pairs, default=5
        Splits for the expert's out-of-fold answers.
    n_jobs : int, default=None
        Number of folds fitted in parallel.
    random_state : int, RandomState instance or None, default=None
        Seeds the splits, the landmarks, and an expert that has no seed of its own.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    stages_ : list of length n_options + 1
        None, since the first stage is trained as part of the router, and then the second stage.
    options_ : list of str
        The name of the costly option; empty without Z.
    costly_features_ : dict of str to ndarray, or None
        Positions of the costly columns, if fitted on one table.
    cost_matrix_ : ndarray of shape (n_classes, n_classes) or None
        The cost matrix in the order of ``classes_``.
    expert_alpha_ : float
        The value of `expert_alpha` that was used.
    n_features_in_ : int
        Number of columns of X in fit.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X had any.

    See Also
    --------
    sklearn_twostage.TwoStageClassifier : Can also adapt the second stage to the router.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_twostage.baselines import LearningToDefer
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LearningToDefer(c=0.05, costly_features=[2, 3], random_state=0).fit(X, y)
    >>> print(f"deferred {model.defer(X).mean():.1f}, score {model.score(X, y):.1f}")
    deferred 0.7, score 0.9
    """

    def __init__(
        self,
        c: Cost = 0.05,
        *,
        price: Cost | None = None,
        costly_features: Any = None,
        kernel: str | Callable[..., Any] = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1.0,
        n_components: int = 300,
        alpha: float | str = "auto",
        expert_alpha: float | str = 1.0,
        second_stage: Any = None,
        cost_matrix: Any = None,
        empty_means: str = "not_bought",
        on_missing: str = "raise",
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.c = c
        self.price = price
        self.costly_features = costly_features
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.alpha = alpha
        self.expert_alpha = expert_alpha
        self.second_stage = second_stage
        self.cost_matrix = cost_matrix
        self.empty_means = empty_means
        self.on_missing = on_missing
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _check_params(self) -> None:
        super()._check_params()
        check_number(self.expert_alpha, "expert_alpha", above=0, also=["accuracy"])
        check_stage(self.second_stage, "second_stage")

    def _learn(self, data: TrainingData, seed: int) -> Trained:
        recipe = StageRecipe(self._kernel(), self._alpha(data), seed, self.n_jobs)
        feature_map, features = recipe.features(data, 0, data.weight)
        mass = class_mass(data.y, data.weight, len(data.classes) + 1)
        second, expert_alpha, tested = None, 1.0, np.zeros(len(mass), dtype=bool)
        if data.trained.any():
            folds = make_folds(self.cv, data, seed)
            second, logits, tested = recipe.cross_fit(self.second_stage, data, 1, folds)
            check_tested(tested)
            right = tested * (1 - errors_made(logits, data))
            mass[:, -1] = mass.sum(axis=1) * right
            accuracy = np.average(right, weights=data.weight_at([0]) * tested)
            asked = self.expert_alpha
            expert_alpha = float(accuracy if asked == "accuracy" else asked)
            mass[:, :-1] *= 1 - (1 - expert_alpha) * right[:, None]
        if data.is_skewed:  # only the part of a row that counts for the expert tells of the expert
            part = (factor := data.stage_factors[:, 1:]) / factor.max() * tested[:, None]
            rest = class_mass(data.y, data.weight, mass.shape[1]) * (1 - part)
            mass, tested = np.vstack([mass * part, rest]), np.r_[tested, np.zeros_like(tested)]
            features = features[np.tile(np.arange(len(part)), 2)]
        # A row on which the expert was not tested says nothing about the last output.
        coef = fit_softmax(features, mass, recipe.alpha, has_last=tested)
        first = JointFirstStage(feature_map, coef[:, :-1], coef[:, -1:])
        router = ExpertRouter(expert_alpha)
        return two_stages(data, first, second, router, expert_alpha_=expert_alpha)


@stored("expert_router")
@dataclass(frozen=True)
class ExpertRouter:
    """Compares the score of "defer" with the classes' scores."""

    expert_alpha: float
    softness: float = SOFTNESS

    def __call__(self, view: View, task: Task, price: Floats) -> Saving:
        # If the expert is right with chance q, the classes share the mass 1 - (1 - alpha) q. So
        # the odds of "defer" are at most 1 / alpha, and that mass is 1 / (1 + (1 - alpha) odds).
        alpha = max(self.expert_alpha, 1e-9)  # an expert may have an accuracy of 0
        log_odds = view.routed_on[:, 0] - logsumexp(view.output, axis=1)
        odds = np.exp(np.minimum(log_odds, -np.log(alpha)))
        margin = (odds - confidence(task, view.output)) / (1 + (1 - alpha) * odds)
        return as_saving(margin[:, None] - task.in_units(price), self.softness)
