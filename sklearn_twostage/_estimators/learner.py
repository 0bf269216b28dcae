"""The estimators that learn their own policy: they read the arguments, and call ``fit_policy``."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, TypeVar, overload

import numpy as np

from .._data.call_forms import accepts_x_z_y
from .._data.checks import check_choice, check_classes, check_number
from .._data.column_selectors import select_options
from .._data.costs import check_costs, read_costs, resolve_cost, unscaled
from .._data.hidden_gaps import restore_gaps
from .._data.terms import Terms, select_groups
from .._data.training_data import TrainingData, read_training_data
from .._policy.batch import ON_MISSING
from .._policy.policy import Policy
from .._policy.prices import PriceList
from .._selection.training_log import TrainingLog
from .._state import atomic_fit
from .._tasks.base import Task, TaskReader
from .._training.fit import PathTrainer, Trainer, fit_policy
from .._typing import Cost, Ints, Progress, Table
from .buyer import Buyer, describe, fitted
from .one_purchase import OnePurchase

Self = TypeVar("Self", bound="Learner")


def progress_printer(estimator: Any) -> Progress:
    """Return a function that prints a message and the time so far, if ``verbose`` is set."""
    started = perf_counter()

    def progress(message: str) -> None:
        if estimator.verbose:
            seconds = perf_counter() - started
            print(f"[{type(estimator).__name__}] {seconds:6.1f} s  {message}", flush=True)

    return progress


class Learner(Buyer, ABC):
    """A subclass has the parameters annotated below, and says how to read y and how to train.

    It must cope with no costly group at all, and with a group that no training row bought. Unless
    it is a ``OnePurchase``, it also has ``shared_costs``, ``requires`` and ``max_spend``.
    """

    c: Any  # a Cost, or a regressor's "auto"
    price: Cost | None
    costly_features: Any
    empty_means: str
    on_missing: str

    @abstractmethod
    def _check_params(self) -> None:
        """Raise for a bad value of the subclass's own parameters."""

    @abstractmethod
    def _task_reader(self, y: Any, Z: Any) -> TaskReader:
        """Return how y is read, and what an answer costs."""

    @abstractmethod
    def _trainer(self, data: TrainingData) -> Trainer:
        """Return the method of training. It may do at once what does not depend on the prices."""

    def _check_sizes(self, task: Task, blocks: list[Table]) -> None:
        """Refuse too large a problem from the shapes of X and each Z, before any cell is read."""
        if task.classes is not None:
            check_classes(blocks[0].shape[0], len(task.classes))

    @property
    def policy_(self) -> Policy:
        """All that the fitted model decides by. The package's tools read it; it is opaque."""
        # The routes follow the c of fit. The other settings may change without a new fit.
        policy = fitted(self, "_policy_")
        return replace(
            policy,
            price_list=replace(policy.price_list, price=self.price),
            on_missing=self.on_missing,
            searches_c=searches_c(self),
            owner=type(self).__name__,
        )

    @overload
    def fit(
        self: Self,
        X: Table,
        Z: Any,
        y: Any,
        /,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        propensity: Any = None,
        bought: Any = None,
    ) -> Self: ...

    @overload
    def fit(
        self: Self,
        X: Table,
        y: Any,
        *,
        Z: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        propensity: Any = None,
        bought: Any = None,
    ) -> Self: ...

    @atomic_fit  # type: ignore[misc]
    @accepts_x_z_y
    def fit(
        self: Self,
        X: Table,
        y: Any,
        *,
        Z: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        propensity: Any = None,
        bought: Any = None,
    ) -> Self:
        """Train the stages and the router. Also accepts ``fit(X, Z, y)``.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns or, with ``costly_features``, the whole table.
        y : array-like of shape (n_samples,)
            Class labels, or numbers for a regressor. A :class:`ModelRouter` takes a table of
            losses, with a column for each model and NaN where a model was not tried.
        Z : {frame, array-like, sparse matrix} of shape (n_samples, n_costly), default=None
            The costly columns, or a dict of them by option name. A row whose costly cells
            are all missing was not bought, and trains the first stage only.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters, in any unit. A weight of k is like k copies of the row, and
            neither is more evidence. Rows of weight zero are left out.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group are never split between training and validation.
        propensity : array-like of shape (n_samples, n_groups) or (n_samples,), default=None
            The chance that each row had of being bought each group, as ``acquire`` returns it. It
            must be in (0, 1] where the group was bought. None estimates it from X and y if some
            rows lack Z. See :doc:`/guide/selective_logs`.
        bought : array-like of bool of shape (n_samples, n_groups), default=None
            The groups that were paid for, as ``acquire`` returns them. With it, a log can tell a
            result that came back empty from one that was never ordered.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        data = read_arguments(self, X, y, Z, sample_weight, groups, propensity, bought)
        return adopt(self, data, self._trainer(data))

    def set_params(self: Self, **params: Any) -> Self:
        """Set the parameters of this estimator, as in scikit-learn.

        Parameters
        ----------
        **params : dict
            Parameter names, with ``__`` for those of a nested estimator, and their values.

        Returns
        -------
        self : object
            This estimator.
        """
        if "c" in params and params["c"] is not self.c:
            self._c_was_set = True  # a search sets each candidate this way
        return super().set_params(**params)  # type: ignore[misc]


def searches_c(estimator: Any) -> bool:
    """Tell whether ``c`` was set as a search sets it, and so decides the score too."""
    return getattr(estimator, "_c_was_set", False) and estimator.price is None


def terms_of(estimator: Any, groups: list[Any]) -> Terms:
    if isinstance(estimator, OnePurchase):
        return Terms.none(len(groups))
    return Terms.read(groups, estimator.shared_costs, estimator.requires, estimator.max_spend)


def costly_positions(estimator: Any, table: Table) -> dict[Any, Ints] | None:
    """Return the columns in which a model that is yet to be fitted takes a gap for no purchase."""
    selector = getattr(estimator, "costly_features", None)
    if selector is None or getattr(estimator, "empty_means", None) != "not_bought":
        return None
    if isinstance(estimator, OnePurchase):
        return select_options(selector, table)
    return select_groups(selector, table, allow_empty=True)


def read_arguments(
    estimator: Learner,
    X: Table,
    y: Any,
    Z: Any,
    sample_weight: Any,
    groups: Any,
    propensity: Any,
    bought: Any,
) -> TrainingData:
    """Check the parameters, and the arguments of ``fit``."""
    once = isinstance(estimator, OnePurchase)
    check_choice(estimator.on_missing, "on_missing", ON_MISSING if once else ON_MISSING[:2])
    check_number(getattr(estimator, "n_jobs", None), "n_jobs", integer=True, also=[None])
    if not isinstance(verbose := getattr(estimator, "verbose", 0), bool):
        check_number(verbose, "verbose", integer=True, at_least=0)
    estimator._check_params()
    reader, costly_features = estimator._task_reader(y, Z), estimator.costly_features
    if reader.groups is not None:  # y names them, and a group needs no columns
        if Z is None or costly_features is not None:
            costly_features = {g: (costly_features or {}).get(g, []) for g in reader.groups}
        else:
            Z = {group: Z.get(group, np.empty((len(y), 0))) for group in reader.groups}

    def select(selector: Any, table: Table) -> dict[Any, Ints]:
        if once:
            return select_options(selector, table)
        found = select_groups(selector, table, allow_empty=reader.groups is not None)
        terms_of(estimator, list(found))  # a bad rule is reported before any column is read
        return found

    data = read_training_data(
        restore_gaps(X, partial(costly_positions, estimator)),
        y,
        Z,
        c=estimator.c,
        costly_features=costly_features,
        select=select,
        empty_means=estimator.empty_means,
        task_reader=reader,
        check_sizes=estimator._check_sizes,
        sample_weight=sample_weight,
        groups=groups,
        propensity=propensity,
        bought=bought,
    )
    data = replace(data, terms=terms_of(estimator, data.schema.groups))
    if estimator.price is not None:
        read_costs(estimator.price, data.cheap, data.schema.options, "price")
    if not data.bought[:, data.bought.any(axis=0)].all():
        data = replace(data, log=TrainingLog(data))
        data.log.warn_if_no_overlap()
    return data


def adopt(estimator: Self, data: TrainingData, train: Trainer) -> Self:
    """Give an estimator the policy for its prices, and the fitted attributes."""
    c, factor = unscaled(estimator.c)
    c = _own(resolve_cost(c, data.task))
    prices = PriceList(data.schema.options, c, data.terms, estimator.price, factor)
    one_purchase = isinstance(estimator, OnePurchase)
    policy, attributes = fit_policy(data, train, prices, one_purchase=one_purchase)
    describe(estimator, policy)
    estimator.__dict__.update(attributes, _policy_=policy)
    return estimator


def fit_path(template: Self, data: TrainingData, cs: Sequence[Cost]) -> list[Self]:
    """Return a fitted copy for each price list. They share what does not depend on it."""
    costs = [data.at_cost(c).costs for c in cs]
    train = template._trainer(data)
    trainers = train.along_path(costs) if isinstance(train, PathTrainer) else [train] * len(cs)
    models = [copy(template) for _ in cs]
    for model, c, own in zip(models, cs, trainers, strict=True):
        model.c = c
        adopt(model, data, own)
    return models


def repriced(estimator: Self, c: Cost) -> Self:
    """Return a fitted copy that decides at another cost."""
    policy, model = estimator.policy_, copy(estimator)
    check_costs(cost := resolve_cost(c, policy.task), policy.schema, policy.task)
    model.__dict__.update(
        c=c, _policy_=replace(policy, price_list=replace(policy.price_list, c=_own(cost)))
    )
    return model


def _own(c: Cost) -> Cost:
    return dict(c) if isinstance(c, Mapping) else c
