"""Base classes of the estimators that learn what to buy."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any, ClassVar, TypeVar, overload

import numpy as np

from .._data.call_forms import accepts_x_z_y
from .._data.checks import check_choice
from .._data.costs import read_costs
from .._data.selection import select_options
from .._data.tables import StageInputs
from .._data.training_data import TrainingData, read_training_data
from .._engine.graph import Graph
from .._learners.training_log import TrainingLog
from .._state import VersionedEstimator, atomic_fit
from .._tasks.base import Task
from .._typing import Cost, Floats, Ints, Table
from .buyer import Buyer
from .one_purchase import TwoStagePredictor

Self = TypeVar("Self", bound="Learner")


def progress_log(estimator: Any) -> Callable[[str], None]:
    """Return a function that prints a message and the time so far, if ``verbose`` is set."""
    started = perf_counter()

    def log(message: str) -> None:
        if estimator.verbose:
            seconds = perf_counter() - started
            print(f"[{type(estimator).__name__}] {seconds:6.1f} s  {message}", flush=True)

    return log


class Learner(Buyer, VersionedEstimator):
    """An estimator that learns its policy from ``TrainingData``.

    A subclass has the parameters annotated below. It must cope with no costly group at all, and
    with a group that no training row bought.
    """

    c: Cost
    price: Cost | None
    costly_features: Any
    on_missing: str
    empty_means: str = "not_bought"

    #: Whether a group is worth buying even if it has no columns, as a call to a fixed model is.
    _NEEDS_NO_COLUMNS: ClassVar = False

    @abstractmethod
    def _make_task(self, y: np.ndarray, cheap: Table, weight: Floats) -> tuple[Task, np.ndarray]:
        """Return the task on the training rows, and y as it reads it."""

    @abstractmethod
    def _keep_task(self, task: Any) -> None:
        """Store what ``_task`` needs."""

    @abstractmethod
    def _check_params(self) -> None:
        """Raise for a bad value of the subclass's own parameters."""

    @abstractmethod
    def _fit(self, data: TrainingData) -> None:
        """Learn the stages and the router."""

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

        Returns
        -------
        self : object
            The fitted estimator.
        """
        data = self._read(X, y, Z, sample_weight, groups, propensity)
        self._describe(data)
        self._fit(data)
        self._guard(data)
        return self

    def _read(
        self, X: Table, y: Any, Z: Any, sample_weight: Any, groups: Any, propensity: Any = None
    ) -> TrainingData:
        check_choice(self.on_missing, "on_missing", self._ON_MISSING)
        self._check_params()
        costly_features, Z = self._costly(y, Z)
        data = read_training_data(
            X,
            y,
            Z,
            c=self.c,
            costly_features=costly_features,
            select=self._select,
            empty_means=self.empty_means,
            read_y=self._read_y,
            make_task=self._make_task,
            sample_weight=sample_weight,
            groups=groups,
            propensity=propensity,
            allow_empty=self._NEEDS_NO_COLUMNS,
        )
        if self.price is not None:
            read_costs(self.price, data.cheap, data.layout.options, "price")
        if not data.bought[:, data.bought.any(axis=0)].all():
            data = replace(data, log=TrainingLog(data))
            data.log.warn_if_silent()
        return data

    def _guard(self, data: TrainingData) -> None:
        """Keep the fitted policy from the purchases on which the log was silent."""
        if data.log:
            nodes = self._graph.nodes
            self._guards_ = {
                (node, group): guard
                for node, edges in enumerate(self._graph.edges)
                for group, later in edges.items()
                if (guard := data.log.guard(nodes[node], nodes[later]))
            }

    def _costly(self, y: Any, Z: Any) -> tuple[Any, Any]:
        """Return ``costly_features`` and Z, with any groups that only y names."""
        return self.costly_features, Z

    def _select(self, costly_features: Any, table: Table) -> dict[Any, Ints]:
        return select_options(costly_features, table)

    def _describe(self, data: TrainingData) -> None:
        """Store what the prediction path needs to know of the training data."""
        data.layout.table.publish(self)
        self._keep_task(data.task)
        self.options_ = data.layout.options
        self.costly_features_ = data.layout.positions
        self._layout_ = data.layout
        self._cost_ = dict(self.c) if isinstance(self.c, Mapping) else self.c
        self._trained_ = data.trained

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
        return super().set_params(**params)

    def _searches_c_without_price(self) -> bool:
        return self.price is None and hasattr(self, "_c_was_set")


class BaseTwoStage(TwoStagePredictor, Learner):
    """A two-stage classifier with stages and a router of its own making, and no ``Policy``."""

    @abstractmethod
    def _first_pass(self, inputs: StageInputs, costs: Floats) -> tuple[Floats, Floats]:
        """Return the first stage's logits (n, K) and each option's advantage (n, L)."""

    @abstractmethod
    def _second_pass(self, stage: int, inputs: StageInputs) -> Floats:
        """Return the logits (n, K) of the stage that serves option ``stage`` in 1..L."""

    def _needs_one_matrix(self) -> str | None:
        return type(self).__name__

    @property
    def _graph(self) -> Graph:
        return Graph.star(len(self.options_))

    def _consult(
        self, node: int, inputs: StageInputs, task: Task, prices: Floats
    ) -> tuple[Floats, Floats]:
        return (
            (self._second_pass(node, inputs), prices) if node else self._first_pass(inputs, prices)
        )
