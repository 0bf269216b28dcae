"""Choose the cost of training by cross-validation."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.model_selection import PredefinedSplit
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed

from .._data.call_forms import accepts_x_z_y
from .._data.folds import make_folds
from .._data.training_data import TrainingData
from .._policy.policy import Policy
from .._state import VersionedEstimator, atomic_fit, draw_seed
from .._typing import Cost, Floats, Ints, Seed, Table
from .buyer import Probabilities, describe, fitted
from .classifier import TwoStageClassifier, has_gain_router
from .learner import fit_path, read_arguments
from .one_purchase import OnePurchase, expected_gain
from .path import read_cost_list

_DEFAULT_FOLDS = 3


def _cv_within(cv: Any, part: TrainingData) -> Any:
    """Return the ``cv`` that cross-fits a model on the training rows of one fold."""
    if part.cv_groups is not None and len(np.unique(part.cv_groups)) < 2:
        raise ValueError(
            "A fold of cv trains on a single group, which can't be split again for "
            "cross-fitting. Use at least three groups, or TwoStageClassifier with a fixed c."
        )
    if isinstance(cv, Integral):
        return cv
    if hasattr(cv, "split") and not isinstance(cv, PredefinedSplit):
        with suppress(ValueError):  # the fold has too few rows or groups for this splitter
            return make_folds(cv, part, seed=0)
    return _DEFAULT_FOLDS


def _score_path(
    template: TwoStageClassifier,
    data: TrainingData,
    cs: list[Cost],
    weight: Floats,
    train: Ints,
    test: Ints,
) -> list[float]:
    seen, held_out = data.take(train), data.take(test)
    template = copy(template).set_params(n_jobs=None, cv=_cv_within(template.cv, seen))
    costly = [inputs.blocks[1] for inputs in held_out.inputs[1:]]
    Z = dict(zip(data.schema.options, costly, strict=True)) or None
    labels = data.classes[held_out.y]
    return [
        model.score(held_out.cheap, labels, Z=Z, sample_weight=weight[test])
        for model in fit_path(template, seen, cs)
    ]


class TwoStageClassifierCV(Probabilities, OnePurchase, ClassifierMixin, VersionedEstimator):
    """A :class:`TwoStageClassifier` whose training cost is chosen by cross-validation.

    Every candidate is scored at the same `price`, on held-out rows for which everything was
    bought, with inverse-propensity weights. Each fold fits one :func:`cost_path`. Parameters that
    are not described here are those of :class:`TwoStageClassifier`.

    Parameters
    ----------
    cs : iterable
        The candidates for `c`.
    price : float, callable or dict
        What a deferral really costs.
    costly_features : list, slice, mask, callable, dict or None, default=None
        The columns of a single table that are Z.
    kernel : str or callable, default="auto"
        The stages' kernel.
    gamma : float, default=None
        Width of the kernel.
    degree : float, default=3
        Degree of the polynomial kernel.
    coef0 : float, default=1.0
        Constant of the polynomial and sigmoid kernels.
    n_components : int, default=300
        Rank of the kernel.
    alpha : float or "auto", default="auto"
        L2 penalty.
    solver : {"auto", "newton", "cvxpy", "subgradient"}, default="auto"
        Solver of the stages.
    tol : float, default=1e-3
        Relative accuracy of the solver.
    max_iter : int, default=None
        Most iterations of one solver call.
    max_rounds : int, default=10
        Most joint rounds.
    router : {"auto", "gain", "surrogate"}, default="auto"
        The kind of router.
    first_stage : estimator, default=None
        Transformer or classifier for the cheap columns.
    second_stage : estimator, default=None
        Transformer or classifier for the cheap and costly columns.
    cost_matrix : array-like, frame, "balanced" or callable, default=None
        Cost of each ``[true, predicted]`` pair.
    empty_means : {"not_bought", "result"}, default="not_bought"
        What it means when all of Z's cells are missing in a row: that Z was not bought, or that
        it came back empty, which the second stage then learns from.
    on_missing : {"raise", "stop", "first_stage"}, default="raise"
        What to do with a deferred row that has no Z.
    cv : int, splitter or iterable of index pairs, default=3
        The folds that score the candidates, and that cross-fit the final model. Within a fold,
        three default folds replace fixed positions, and a splitter that finds too few rows or
        groups there.
    n_jobs : int, default=None
        Number of folds fitted in parallel.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds and the models.
    verbose : int, default=0
        If positive, print progress.

    Attributes
    ----------
    c_ : float, callable or dict
        The candidate with the best mean score; the first among equals.
    scores_ : ndarray of shape (n_folds, n_costs)
        Held-out :meth:`score` of each candidate.
    best_estimator_ : TwoStageClassifier
        The model fitted on all rows with `c_`.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    stages_ : list of length n_options + 1
        Those of `best_estimator_`.
    options_ : list of str
        Names of the costly options.
    costly_features_ : dict or None
        Positions of each option's columns in the table.
    cost_matrix_ : ndarray of shape (n_classes, n_classes), callable or None
        The cost matrix in the order of `classes_`, or the function that gives each row's.
    n_iter_ : int
        Solver iterations of `best_estimator_`.
    n_features_in_ : int
        Number of columns of X in :meth:`fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if all are strings.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_twostage import TwoStageClassifierCV
    >>> table, y = load_breast_cancer(return_X_y=True)
    >>> search = TwoStageClassifierCV(
    ...     [0.0, 0.1, 0.9], price=0.1, costly_features=slice(2, None), random_state=0
    ... )
    >>> search.fit(table, y).c_
    0.1
    """

    def __init__(
        self,
        cs: Iterable[Cost],
        *,
        price: Cost,
        costly_features: Any = None,
        kernel: str | Callable[..., Any] = "auto",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1.0,
        n_components: int = 300,
        alpha: float | str = "auto",
        solver: str = "auto",
        tol: float = 1e-3,
        max_iter: int | None = None,
        max_rounds: int = 10,
        router: str = "auto",
        first_stage: Any = None,
        second_stage: Any = None,
        cost_matrix: Any = None,
        empty_means: str = "not_bought",
        on_missing: str = "raise",
        cv: Any = 3,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.cs = cs
        self.price = price
        self.costly_features = costly_features
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.alpha = alpha
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_rounds = max_rounds
        self.router = router
        self.first_stage = first_stage
        self.second_stage = second_stage
        self.cost_matrix = cost_matrix
        self.empty_means = empty_means
        self.on_missing = on_missing
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    @accepts_x_z_y
    def fit(
        self,
        X: Table,
        y: Any,
        *,
        Z: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        propensity: Any = None,
        bought: Any = None,
    ) -> "TwoStageClassifierCV":
        """Choose the cost, then fit on all rows. Also accepts ``fit(X, Z, y)``.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`TwoStageClassifier.fit`.
        y : array-like of shape (n_samples,)
            Class labels.
        Z : {frame, array-like, sparse matrix} or dict, default=None
            The costly columns, unless they are in X.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows, in training and in scoring.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group are never split between training and validation.
        propensity : array-like of shape (n_samples, n_groups), default=None
            The chance that each row had of being bought each group.
        bought : array-like of bool of shape (n_samples, n_groups), default=None
            The groups that were paid for, as ``acquire`` returns them. With it, a log can tell a
            result that came back empty from one that was never ordered.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        cs = read_cost_list(self.cs)
        if self.price is None:
            raise ValueError(
                "price is None, so each candidate would be scored at its own c and the smallest "
                "would win. Set price to what a deferral really costs."
            )
        settings = self.get_params(deep=False)
        del settings["cs"]
        if isinstance(self.cv, Iterator):
            settings["cv"] = list(self.cv)  # it is read twice
        model = TwoStageClassifier(0.0, **settings)
        data = read_arguments(model, X, y, Z, sample_weight, groups, propensity, bought)
        complete = np.asarray(data.bought[:, data.bought.any(axis=0)].all(axis=1))
        folds = make_folds(model.cv, data, draw_seed(self.random_state))
        folds = [(train, test[complete[test]]) for train, test in folds if complete[test].any()]
        if not folds:
            raise ValueError(
                "No held-out row has all its costly columns, so the candidates can't be scored. "
                "Include rows for which every option was bought."
            )
        weight = (
            data.log.inverse_propensity_weights(np.flatnonzero(data.trained).tolist())
            if data.log
            else data.weight
        )
        self.scores_ = np.array(
            Parallel(n_jobs=self.n_jobs)(
                delayed(_score_path)(model, data, cs, weight, *fold) for fold in folds
            )
        )
        self.c_ = cs[int(self.scores_.mean(axis=0).round(12).argmax())]
        (self.best_estimator_,) = fit_path(model, data, [self.c_])
        self.n_iter_ = self.best_estimator_.n_iter_
        describe(self, self.policy_)
        return self

    @property
    def policy_(self) -> Policy:
        """All that the fitted model decides by. The package's tools read it; it is opaque."""
        policy = fitted(self, "best_estimator_").policy_
        price_list, owner = replace(policy.price_list, price=self.price), type(self).__name__
        return replace(policy, price_list=price_list, on_missing=self.on_missing, owner=owner)

    @available_if(has_gain_router)
    def expected_gain(self, X: Table) -> Floats:
        """Return :meth:`TwoStageClassifier.expected_gain` of `best_estimator_`.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns, or the whole table.

        Returns
        -------
        gain : ndarray of shape (n_samples,), or (n_samples, n_options) with several options
            In the units of `price`.
        """
        return expected_gain(self.policy_, X)
