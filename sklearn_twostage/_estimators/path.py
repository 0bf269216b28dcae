"""Models for many costs, and the choice among them by cross-validation."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from .._data.call_forms import accepts_x_z_y
from .._data.folds import make_folds
from .._data.training_data import TrainingData
from .._state import atomic_fit, draw_seed
from .._typing import Cost, Floats, Ints, Seed, Table
from .classifier import TwoStageClassifier, _has_gain_router
from .regressors import TwoStageRegressor
from .sequence import Sequential
from .wrapper import TwoStageWrapper

#: With the gain router, joint rounds are tried at this many costs of a path.
_N_ANCHORS = 3
_DEFAULT_FOLDS = 3


def _as_list(cs: Any) -> list[Cost]:
    if not np.iterable(cs) or isinstance(cs, str | Mapping):
        raise TypeError(f"cs must be a list of costs, such as [0.01, 0.03, 0.1], got {cs!r}.")
    costs = [c.item() if isinstance(c, np.generic) else c for c in cs]
    if not costs:
        raise ValueError("cs is empty. Pass at least one cost.")
    return costs


def _fit_path(template: Any, data: TrainingData, cs: list[Cost]) -> list[Any]:
    shared = copy(template)  # it has read the data, and may know the names of fixed models
    if isinstance(shared, Sequential | TwoStageRegressor):
        shared._describe(data)
        fitted: Iterable[Any] = shared._policies(data, cs)
    else:
        fitted = _hinge_path(shared, data, cs)
    models = []
    for c, outcome in zip(cs, fitted, strict=True):
        model = copy(shared)
        model.c = c
        model._describe(data)
        model._keep(outcome)
        model._guard(data)
        models.append(model)
    return models


def _hinge_path(shared: TwoStageClassifier, data: TrainingData, cs: list[Cost]) -> list[Any]:
    costs = [data.at_cost(c).costs for c in cs]
    trainer = shared._prepare(data)
    levels = np.array([cost.sum() for cost in costs])
    trained_at = np.arange(len(cs))
    if shared.router_ == "gain" and len(cs) > _N_ANCHORS:
        for run in np.array_split(np.argsort(levels), _N_ANCHORS):
            trained_at[run] = run[len(run) // 2]
    outcomes = {i: trainer.train(costs[i]) for i in np.unique(trained_at)}
    return [outcomes[anchor] for anchor in trained_at]


@accepts_x_z_y
def cost_path(
    estimator: Any,
    X: Table,
    y: Any,
    *,
    cs: Iterable[Cost],
    Z: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    propensity: Any = None,
) -> list[Any]:
    """Fit a model for each of many costs, sharing the work that doesn't depend on the cost.

    The default stages and their router don't depend on the cost, and are fitted once. A multi-stage
    estimator gets the same models as from separate fits, and no stage is fitted twice.

    Stages with hinge heads, as under a named `kernel`, share their features, penalties and separate
    training. With the surrogate router each cost then gets its own joint rounds, and the same model
    as a separate fit. With the gain router, rounds are tried at three costs that span the path, and
    each other cost reprices a neighbour, whose ``objective_history_`` it keeps.

    Parameters
    ----------
    estimator : estimator
        The settings of every model. Its own `c` is not used, and it is left unchanged.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        As in :meth:`TwoStageClassifier.fit`; ``cost_path(estimator, X, Z, y, cs=...)`` works too.
    y : array-like of shape (n_samples,)
        Class labels, numbers for a regressor, or a table of losses for a :class:`ModelRouter`.
    cs : iterable
        The costs, each in any form that `c` takes.
    Z : {frame, array-like, sparse matrix} or dict, default=None
        The costly columns, unless they are in X.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.
    groups : array-like of shape (n_samples,), default=None
        Groups of rows that cross-fitting keeps together.
    propensity : array-like of shape (n_samples, n_groups), default=None
        The chance that each row had of being bought each group.

    Returns
    -------
    models : list of estimators
        Fitted, in the order of `cs`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_twostage import TwoStageClassifier, cost_path
    >>> table, y = load_breast_cancer(return_X_y=True)
    >>> model = TwoStageClassifier(costly_features=slice(2, None), kernel="linear", random_state=0)
    >>> cheap, dear = cost_path(model, table, y, cs=[0.01, 0.2])
    >>> print(f"scores: {cheap.score(table, y):.1f} and {dear.score(table, y):.1f}")
    scores: 1.0 and 0.9
    """
    if not isinstance(estimator, TwoStageClassifier | TwoStageRegressor | Sequential):
        raise TypeError(
            f"estimator must be a TwoStageClassifier, a TwoStageRegressor or a multi-stage "
            f"estimator, got {type(estimator).__name__}. Apply earlier pipeline steps to X first, "
            "or pass them as its stages."
        )
    template, cs = clone(estimator), _as_list(cs)
    # Only the names in c matter here: a router labels an array of losses by them.
    named = next((c for c in (*cs, template.c) if isinstance(c, Mapping)), None)
    template.c = dict.fromkeys(named, 0.0) if named and isinstance(template, Sequential) else 0.0
    data = template._read(X, y, Z, sample_weight, groups, propensity)
    return _fit_path(template, data, cs)


def _cv_within(cv: Any, part: TrainingData) -> Any:
    """Return the ``cv`` that cross-fits a model on the training rows of one fold."""
    if part.groups is not None and len(np.unique(part.groups)) < 2:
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
    Z = dict(zip(data.layout.options, costly, strict=True)) or None
    labels = data.classes[held_out.y]
    return [
        model.score(held_out.cheap, labels, Z=Z, sample_weight=weight[test])
        for model in _fit_path(template, seen, cs)
    ]


class TwoStageClassifierCV(TwoStageWrapper):
    """A :class:`TwoStageClassifier` whose training cost is chosen by cross-validation.

    Every candidate is scored at the same `price`, on held-out rows for which everything was
    bought, weighted to stand for all rows. Each fold fits one :func:`cost_path`. Parameters that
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
    on_missing : {"raise", "first_stage"}, default="raise"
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

        Returns
        -------
        self : object
            The fitted estimator.
        """
        cs = _as_list(self.cs)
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
        data = model._read(X, y, Z, sample_weight, groups, propensity)
        complete = np.asarray(data.bought[:, data.bought.any(axis=0)].all(axis=1))
        folds = make_folds(model.cv, data, draw_seed(self.random_state))
        folds = [(train, test[complete[test]]) for train, test in folds if complete[test].any()]
        if not folds:
            raise ValueError(
                "No held-out row has all its costly columns, so the candidates can't be scored. "
                "Include rows for which every option was bought."
            )
        weight = (
            data.log.stands_for(np.flatnonzero(data.trained).tolist()) if data.log else data.weight
        )
        self.scores_ = np.array(
            Parallel(n_jobs=self.n_jobs)(
                delayed(_score_path)(model, data, cs, weight, *fold) for fold in folds
            )
        )
        self.c_ = cs[int(self.scores_.mean(axis=0).round(12).argmax())]
        (self.best_estimator_,) = _fit_path(model, data, [self.c_])
        self.n_iter_ = self.best_estimator_.n_iter_
        self._adopt(self.best_estimator_)
        return self

    @property
    def _settings(self) -> Any:
        return self

    def _price(self) -> Cost:
        return self.price

    @available_if(_has_gain_router)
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
        check_is_fitted(self)
        return self.best_estimator_.expected_gain(X)
