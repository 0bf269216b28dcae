"""What every estimator that buys can do. All of it reads the trace of the engine's one loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, ClassVar, cast, overload

import numpy as np
from sklearn.exceptions import NotFittedError

from .._data.call_forms import accepts_x_z_y
from .._data.checks import check_choice, check_indexes, read_weights
from .._data.costs import read_costs
from .._data.layout import Layout
from .._data.shelf import Shelf
from .._data.tables import StageInputs
from .._data.warn import model_selection_calls, warn_caller
from .._data.whole import layout_for
from .._engine.graph import Graph
from .._engine.loop import Trace, Visit, walk
from .._engine.policy import Policy
from .._engine.prices import Prices
from .._learners.stage import Stage
from .._tasks.base import Task
from .._typing import Bools, Cost, Floats, Ints, Seed, Table
from .acquisition import Acquisition, Errand
from .missing import MissingCostlyFeaturesError, advice_for
from .unwrap import Unwrapped, unwrap


def mean_of_known(costs: Floats, weight: Floats) -> float:
    """Average the rows' costs. Only a log of fixed models may be silent on some."""
    if (silent := np.isnan(costs) & (weight > 0)).any():
        problem = f"The loss of the chosen model is missing in {silent.sum()} of {len(costs)} rows"
        if not weight[~silent].any():
            raise ValueError(f"{problem}. Score rows that every model answered.")
        warn_caller(
            f"{problem}, which the score leaves out. It is biased unless they are like the "
            "others. metrics.estimate_risk corrects for that.",
            topic="missing losses",
        )
    known = ~np.isnan(costs)
    return float(np.average(costs[known], weights=weight[known]))


class Buyer(ABC):
    """Walk rows through a fitted policy, and answer from where they stop.

    A mixin for the task says how y is read and answers are written. A subclass without a
    ``_policy_`` overrides ``_graph`` and ``_consult``.
    """

    __metadata_request__fit: ClassVar = {"Z": True, "groups": True, "propensity": True}
    __metadata_request__predict: ClassVar = {"Z": True}
    __metadata_request__predict_proba: ClassVar = {"Z": True}
    __metadata_request__decision_function: ClassVar = {"Z": True}
    __metadata_request__score: ClassVar = {"Z": True}

    _ON_MISSING: ClassVar = ("raise", "first_stage")

    options_: list[str]
    costly_features_: dict[str, Ints] | None
    _layout_: Layout
    _policy_: Policy
    _cost_: Cost
    #: Whether the stages read an array of a frame's cells just as they read the frame.
    _takes_arrays_ = False
    _trained_: Bools  # for each group, whether fit saw any row of it
    #: For an edge's node and group, what tells the rows on which the training log was silent.
    _guards_: Mapping[tuple[int, int], Stage] = MappingProxyType({})

    @abstractmethod
    def _read_y(self, y: Any, X: Table) -> np.ndarray:
        """Check y against the rows of X."""

    @abstractmethod
    def _task(self, cheap: Table) -> Task:
        """Return the fitted task on these rows. With None it has no rows, but knows its unit."""

    def _truth(self, y: Any, X: Table) -> np.ndarray:
        """Return new rows' y as the fitted task reads it."""
        return self._read_y(y, X)

    def _answers(self, decision: np.ndarray) -> np.ndarray:
        """Return the task's decisions as ``predict`` does."""
        return decision

    @property
    def stages_(self) -> Any:
        """The fitted stages, the first stage first; None for one that no training row had.

        Where you passed an estimator, its entry is that estimator, fitted on all rows.
        """
        self._fitted_layout()
        return [
            stage if self._trained_[list(node)].all() else None
            for stage, node in zip(self._fitted_stages(), self._graph.nodes, strict=True)
        ]

    def _fitted_stages(self) -> list[Any]:
        return [cast(Any, stage).estimator for stage in self._policy_.stages]

    @property
    def _graph(self) -> Graph:
        return self._policy_.graph

    def _consult(
        self, node: int, inputs: StageInputs, task: Task, prices: Floats
    ) -> tuple[Floats, Floats]:
        """Return a node's output and each edge's advantage, given the edges' prices in units."""
        return self._policy_.consult(node, inputs, task, prices)

    def _visit(
        self, node: int, inputs: StageInputs, task: Task, prices: Floats
    ) -> tuple[Floats, Floats]:
        """Consult a node, and rule out the edges that were never trained or can never pay."""
        output, advantage = self._consult(node, inputs, task, prices)
        barred = (prices >= task.ceiling) | self._unknown(node, inputs)
        return output, np.where(barred, -np.inf, advantage)

    def _unknown(self, node: int, inputs: StageInputs) -> Bools:
        """Tell for each row and edge whether training showed nothing of such a purchase."""
        groups = list(self._graph.edges[node])
        unknown = np.tile(~self._trained_[groups], (len(inputs), 1))
        for edge, group in enumerate(groups):
            if guard := self._guards_.get((node, group)):
                unknown[:, edge] = guard(inputs).output
        if self._graph.must_buy and node == 0:  # some answer is better than none
            unknown[unknown.all(axis=1)] = ~self._trained_[groups]
        return unknown

    @property
    def _settings(self) -> Any:
        """The estimator whose ``c``, ``price`` and ``on_missing`` apply."""
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _fitted_layout(self) -> Layout:
        if not hasattr(self, "_layout_"):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        return self._layout_

    @property
    def groups_(self) -> list[Any]:
        """The names of the costly groups. A single Z that has no name is the group "Z"."""
        return self._fitted_layout().groups

    def _upstream(self, X: Table) -> Table:
        """Return the table that the layout reads, for the one that the user passes."""
        return X

    def _cheap(self, X: Table) -> Table:
        layout, table = self._fitted_layout(), self._upstream(X)
        return layout_for(layout, table).cheap_columns(table, type(self).__name__)

    def _shelf(self, X: Table, Z: Any) -> Shelf:
        layout, owner, table = self._fitted_layout(), type(self).__name__, self._upstream(X)
        reader = layout_for(layout, table) if Z is None else layout
        return Shelf(layout, *reader.sources(table, Z, owner), owner)

    def _prices(self, cheap: Table, cost: Cost, name: str = "c") -> Prices:
        return Prices(read_costs(cost, cheap, self.options_, name))

    def _visitor(self, shelf: Shelf, prices: Prices | None = None) -> Visit:
        """Return the function through which the loop sees the shelf's rows."""
        graph, task = self._graph, self._task(shelf.cheap)
        prices = prices or self._prices(shelf.cheap, self._cost_)

        def visit(node: int, rows: Ints) -> tuple[Floats, Floats]:
            seen, groups = graph.nodes[node], list(graph.edges[node])
            ahead = task.in_units(prices.take(rows).ahead(seen, groups))
            parts = [
                (part, *self._visit(node, inputs, task.take(rows[part]), ahead[part]))
                for part, inputs in shelf.inputs(seen, rows)
            ]
            if len(parts) == 1:
                return parts[0][1:]
            order, output, advantage = map(np.concatenate, zip(*parts, strict=True))
            order = order.argsort()
            return output[order], advantage[order]

        return visit

    def _screen(self, cheap: Table) -> tuple[Floats, Floats]:
        """Return the first stage's output and its edges' advantages, for all rows."""
        shelf = Shelf(self._layout_, cheap, {}, type(self).__name__)
        return self._visitor(shelf)(0, np.arange(shelf.n_rows))

    def _walk(self, shelf: Shelf) -> Trace:
        # A group that did not come counts towards the cap too.
        asked = np.zeros((shelf.n_rows, self._graph.n_groups), dtype=bool)
        visit = self._visitor(shelf, replace(self._prices(shelf.cheap, self._cost_), paid=asked))

        def buy(group: int, rows: Ints) -> Bools:
            asked[rows, group] = True
            return shelf.buy(group, rows)

        return walk(self._graph, shelf.n_rows, visit, buy, self._settings.on_missing != "raise")

    def _trace(self, shelf: Shelf) -> Trace:
        check_choice(self._settings.on_missing, "on_missing", self._ON_MISSING)
        trace = self._walk(shelf)
        for group in np.flatnonzero(~trace.bought.any(axis=0)).tolist():
            shelf.buy(group, np.arange(0))  # a table that no row needs is still checked
        self._check_complete(shelf, trace.lacking)
        return trace

    def _decide(self, cheap: Table, trace: Trace) -> np.ndarray:
        return self._task(cheap).decide(trace.output)

    def _unwrapped(self) -> Unwrapped:
        """Return the steps that a raw table passes, and the model that follows them."""
        self._fitted_layout()
        return unwrap(self)

    def _check_complete(self, shelf: Shelf, lacking: Ints) -> None:
        """Raise, unless told not to, if any row lacks a group. The others have -1."""
        rows = np.flatnonzero(lacking >= 0)
        if len(rows) and self._settings.on_missing == "raise":
            names, own = self.groups_, self._settings
            advice = advice_for(shelf, own._ON_MISSING[1], wrapped=own is not self)
            raise MissingCostlyFeaturesError(rows, [names[g] for g in lacking[rows]], advice)

    def _held_up(self, trace: Trace) -> Ints:
        """Return the group that each row lacks, if a further purchase may depend on it, or -1."""
        edges, stops = self._graph.edges, zip(trace.node, trace.lacking, strict=True)
        return np.array([g if g >= 0 and edges[edges[k][g]] else -1 for k, g in stops])

    def predict(self, X: Table, Z: Any = None) -> np.ndarray:
        """Predict each row with the stage that the router leads it to.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns, or the whole table if fitted with ``costly_features``.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            The costly columns, for all rows or only for the deferred ones. A callable is
            called once with the positions of the deferred rows, if there are any, and
            returns their costly columns. With several options, a dict of these by name.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The answer of least expected cost: a number for a regressor, and for a classifier
            without a cost matrix the likeliest class. A :class:`ModelRouter` names the model
            whose answer to use.
        """
        shelf = self._shelf(X, Z)
        return self._answers(self._decide(shelf.cheap, self._trace(shelf)))

    def purchases(self, X: Table, Z: Any = None) -> Bools:
        """Tell which groups the policy buys for each row.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`predict`. A result is needed only if a further purchase may depend on it.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            As in :meth:`predict`.

        Returns
        -------
        bought : ndarray of bool of shape (n_samples, n_groups)
            In the order of ``groups_``.
        """
        shelf = self._shelf(X, Z)
        trace = self._walk(shelf)
        self._check_complete(shelf, self._held_up(trace))
        return trace.bought

    def next_purchase(self, X: Table, *, bought: Any = None) -> np.ndarray:
        """Tell what to buy next for each row, for results that take a while to arrive.

        Enter each result in the table and ask again. Once no row wants more, call :meth:`predict`.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns alone, or with the costly cells that have arrived so far.
        bought : array-like of bool of shape (n_samples, n_groups), default=None
            The groups that are paid for. Mark those that came back empty, or they are asked for
            again. A frame names its columns after the groups.

        Returns
        -------
        groups : ndarray of object of shape (n_samples,)
            The name of a group, or None where the row should stop.
        """
        return Errand(self._unwrapped(), X, bought).next_purchase()

    def acquire(
        self,
        X: Table,
        buy: Callable[[Any, Ints], Table],
        *,
        bought: Any = None,
        explore: float = 0,
        random_state: Seed = None,
    ) -> Acquisition:
        """Buy what each row needs, step by step, and predict.

        No cell is asked for twice, nor one that X holds. A result that comes back empty is still
        charged. Unless ``empty_means="result"``, its row is then answered from what it had before.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns alone, or with some costly cells filled in. It is left unchanged.
        buy : callable
            ``buy(group, rows)`` returns that group's columns for the rows at those positions of
            X, in the same order. At each step it is called once for each group that is wanted.
        bought : array-like of bool of shape (n_samples, n_groups), default=None
            The groups that are paid for already, even if they came back empty.
        explore : float, default=0
            The chance that a row also buys all that the policy passed over, as far as
            prerequisites and ``max_spend`` allow. This adds to its spend and leaves its prediction
            as it is. Pass the result's ``table`` and ``propensity`` to the next ``fit``.
        random_state : int, RandomState instance or None, default=None
            Seeds the choice of the rows that explore. Equal tables and an equal integer give equal
            choices, so leave it None when you call this for one row at a time.

        Returns
        -------
        acquisition : Acquisition
            The predictions, the spend, and the table with all that was bought.

        Raises
        ------
        AcquisitionError
            If `buy` raises or returns something unusable. It holds what was bought until then,
            and so does a ``KeyboardInterrupt``, as its attribute ``acquisition``.
        """
        return Errand(self._unwrapped(), X, bought).acquire(buy, explore, random_state)

    @overload
    def score(self, X: Table, Z: Any, y: Any, /, *, sample_weight: Any = None) -> float: ...

    @overload
    def score(self, X: Table, y: Any, *, Z: Any = None, sample_weight: Any = None) -> float: ...

    @accepts_x_z_y  # type: ignore[misc]
    def score(self, X: Table, y: Any, *, Z: Any = None, sample_weight: Any = None) -> float:
        """Return 1 minus the risk, which is the mean of error cost plus spend.

        Also accepts ``score(X, Z, y)``. Without a cost matrix, a classifier's score is its accuracy
        minus its mean spend. Purchases are charged at ``price``, or else at ``c``, even if their
        result never came. A regressor divides the risk by the loss of the best constant on these
        rows, which for the squared error gives R², net of spend.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`predict`.
        y : array-like of shape (n_samples,)
            True classes, numbers for a regressor, or a table of losses for a router.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            As in :meth:`predict`.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.

        Returns
        -------
        score : float
            Higher is better.
        """
        if self._searches_c_without_price() and model_selection_calls():
            warn_caller(
                "This search varies c while price is None, so each candidate is scored at its "
                "own c and the smallest c wins. Set price to what a deferral really costs, or "
                "pass scoring=make_risk_scorer(price)."
            )
        shelf = self._shelf(X, Z)
        cheap, task = shelf.cheap, self._task(shelf.cheap)
        truth, weight = self._truth(y, cheap), read_weights(sample_weight, cheap)
        check_indexes(len(truth), Z=Z, y=y, sample_weight=sample_weight)
        prices = self._prices(cheap, self._price(), "price")
        trace = self._trace(shelf)
        if lacking := int((trace.lacking >= 0)[weight > 0].sum()):
            warn_caller(
                f"{lacking} row(s) lack costly features that the model would buy. This score "
                "charges for them and answers without them, so it is not the model's score with "
                "its purchases. To estimate that from a log, use metrics.estimate_risk.",
                topic="score without purchases",
            )
        total = task.cost(truth, self._decide(cheap, trace)) + prices.spend(trace.bought)
        risk = mean_of_known(total, weight)
        benchmark = task.benchmark(truth, weight)
        return 1 - float(risk) / benchmark if benchmark else float(risk == 0)  # as r2_score does

    def _price(self) -> Cost:
        # The routes follow the c of fit, so a later set_params must not change only the bill.
        return self._cost_ if self._settings.price is None else self._settings.price

    def _searches_c_without_price(self) -> bool:
        return False
