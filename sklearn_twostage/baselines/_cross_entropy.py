"""Joint training on the cross-entropy surrogate."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_softmax

from .._data.checks import check_number
from .._data.training_data import TrainingData
from .._hinge.router import SurrogateLearner, counted
from .._stages.view import View
from .._training.fit import Trained
from .._typing import Cost, Floats, Seed
from ..solvers._softmax import fit_softmax
from ._baseline import KernelBaseline, two_stages
from ._stages import JointFirstStage, ProbabilityStage, SoftmaxScorer, StageRecipe, class_mass

#: Rounds stop when the objective falls by less than this share, and need no finer stages.
_TOL = 1e-4


class CrossEntropyTwoStage(KernelBaseline):
    """Train both stages and the router on the cross-entropy surrogate, which is inconsistent.

    The loss is ``-(1 - r) log p1[y] + r (g(c) - log p2[y])``. Its optimum defers where Z carries
    more than ``g(c)`` nats about the class, whether or not that changes the prediction, so no
    ``g`` makes it reach the Bayes risk on every task (see :doc:`/theory`). It is here for
    comparison: the router and the alternating training are those of
    ``TwoStageClassifier(router="surrogate")``, and the stages are logistic regressions.

    Parameters
    ----------
    c : float or callable, default=0.05
        Cost of deferring, in units of one error or of `cost_matrix`; or a function of the
        cheap columns that returns one cost a row.
    charge : float, default=None
        ``g(c)``, what the loss charges for a deferral, in nats. By default it is `c`, as a
        share of the worst error.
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
    max_rounds : int, default=10
        Most joint rounds, each of which refits the stages and then the router. With 0 the
        stages are trained separately.
    cost_matrix : array-like, frame or "balanced", default=None
        Error costs as ``[true, predicted]``, in the order of ``classes_``.
    empty_means : {"not_bought", "result"}, default="not_bought"
        What it means when all of Z's cells are missing in a row: that Z was not bought, or that
        it came back empty, which the second stage then learns from.
    on_missing : {"raise", "stop", "first_stage"}, default="raise"
        What to do with a deferred row that has no costly features.
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of landmarks.

    Attributes
    ----------
    objective_history_ : ndarray of shape (n_rounds + 1,)
        The penalised surrogate risk after separate training and after each round.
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
    n_features_in_ : int
        Number of columns of X in fit.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X had any.

    See Also
    --------
    sklearn_twostage.TwoStageClassifier : Its surrogate router trains on hinge_c, which is
        consistent.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_twostage.baselines import CrossEntropyTwoStage
    >>> X, y = load_iris(return_X_y=True)
    >>> model = CrossEntropyTwoStage(c=0.05, costly_features=[2, 3]).fit(X, y)
    >>> print(f"deferred {model.defer(X).mean():.1f}, score {model.score(X, y):.1f}")
    deferred 0.7, score 0.9
    """

    def __init__(
        self,
        c: Cost = 0.05,
        *,
        charge: float | None = None,
        price: Cost | None = None,
        costly_features: Any = None,
        kernel: str | Callable[..., Any] = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1.0,
        n_components: int = 300,
        alpha: float | str = "auto",
        max_rounds: int = 10,
        cost_matrix: Any = None,
        empty_means: str = "not_bought",
        on_missing: str = "raise",
        random_state: Seed = None,
    ) -> None:
        self.c = c
        self.charge = charge
        self.price = price
        self.costly_features = costly_features
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.alpha = alpha
        self.max_rounds = max_rounds
        self.cost_matrix = cost_matrix
        self.empty_means = empty_means
        self.on_missing = on_missing
        self.random_state = random_state

    def _check_params(self) -> None:
        super()._check_params()
        check_number(self.charge, "charge", at_least=0, also=[None])
        check_number(self.max_rounds, "max_rounds", integer=True, at_least=0)

    def _learn(self, data: TrainingData, seed: int) -> Trained:
        alpha = self._alpha(data)
        recipe = StageRecipe(self._kernel(), alpha, seed)
        bought = data.bought[:, : 1 + data.trained.sum()]
        maps, matrices = zip(
            *(
                recipe.features(data, stage, data.weight[rows])
                for stage, rows in enumerate(bought.T)
            ),
            strict=True,
        )
        mass = class_mass(data.y, data.weight, len(data.classes))
        factors = data.stage_factors[:, : bought.shape[1]]
        coefs = [
            fit_softmax(matrices[j], (factors[:, [j]] * mass)[rows], alpha)
            for j, rows in enumerate(bought.T)
        ]
        initial = coefs[0]
        router_alpha = 0.1 * min(alpha, 1 / float(data.weight.sum()))
        learner = SurrogateLearner(
            View(matrices[0] @ initial, None, matrices[0]),
            data.task,
            None,
            data.weight,
            router_alpha,
        )

        available, charges = bought.copy(), np.zeros(bought.shape)
        if data.trained.any():
            available[:, 1:] &= data.costs < 1
            charges[:, 1:] = data.costs if self.charge is None else self.charge
        max_rounds = 0 if data.is_skewed else self.max_rounds
        router, history = None, list[float]()
        while True:
            losses: Floats = charges.copy()
            for stage, rows in enumerate(bought.T):
                log_proba = log_softmax(matrices[stage] @ coefs[stage], axis=1)
                losses[rows, stage] -= log_proba[np.arange(len(log_proba)), data.y[rows]]
            losses = counted(losses, factors)
            router = learner.fit(losses, available, router)
            penalty = alpha / 2 * sum(float((coef**2).sum()) for coef in coefs)
            history.append(learner.objective(router, losses, available) + penalty)
            settled = len(history) > 1 and history[-2] - history[-1] < _TOL * history[-1]
            if settled or len(history) > max_rounds or not available[:, 1:].any():
                break
            routes = learner.routes(router, available)
            coefs = [
                fit_softmax(
                    matrices[j], (routes[:, [j]] * mass)[rows], alpha, start=coefs[j], tol=_TOL
                )
                for j, rows in enumerate(bought.T)
            ]
        first = JointFirstStage(maps[0], coefs[0], initial)
        second = ProbabilityStage(maps[1], SoftmaxScorer(coefs[1])) if len(maps) > 1 else None
        return two_stages(data, first, second, router, objective_history_=np.array(history))
