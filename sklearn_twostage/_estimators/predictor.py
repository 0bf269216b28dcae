"""The one prediction path of all two-stage estimators."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from inspect import currentframe
from typing import Any, ClassVar, TypeAlias, overload

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError

from .._data.call_forms import accepts_x_z_y
from .._data.checks import (
    check_choice,
    check_indexes,
    check_number,
    label_codes,
    read_labels,
    read_weights,
)
from .._data.costs import error_unit, in_error_units, read_costs, regret_matrix
from .._data.header import listing
from .._data.layout import Layout
from .._data.tables import StageInputs, has_any_value, take_rows
from .._data.warn import warn_caller
from .._state import VersionedEstimator
from .._typing import Bools, Cost, Floats, Ints, Table

#: Rows predicted at once, which bounds the memory of kernel features.
CHUNK_ROWS = 4096
ON_MISSING = ("raise", "first_stage")
#: A stage, the rows that it answers, and their columns.
Purchase: TypeAlias = tuple[int, Ints, StageInputs]


class MissingCostlyFeaturesError(ValueError):
    """Raised when a row is deferred but its costly features were not supplied.

    Parameters
    ----------
    rows : array-like of int
        Positions of those rows in X.

    Attributes
    ----------
    rows : ndarray of shape (n_missing,)
        The same positions. Buy Z for them and predict again.

    Examples
    --------
    >>> from sklearn_twostage import MissingCostlyFeaturesError
    >>> MissingCostlyFeaturesError([2, 5]).rows
    array([2, 5])
    """

    def __init__(self, rows: Any) -> None:
        self.rows = np.asarray(rows)
        super().__init__(self.rows)

    def __str__(self) -> str:
        return (
            f"{len(self.rows)} deferred row(s) have no costly features, at positions "
            f"{listing(self.rows)} (see this error's .rows). Supply Z for them, or set "
            'on_missing="first_stage" to answer from X. In a Pipeline or a search, keep Z in '
            "the table and name its columns with costly_features."
        )


def chunks(n_rows: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_ROWS) for start in range(0, n_rows, CHUNK_ROWS))


def in_chunks(function: Callable[[StageInputs], Floats], inputs: StageInputs) -> Floats:
    """Apply a row-wise function to a bounded number of rows at a time."""
    if len(inputs) <= CHUNK_ROWS:
        return function(inputs)
    return np.concatenate([function(inputs.take(rows)) for rows in chunks(len(inputs))])


def choose_routes(advantage: Floats) -> Ints:
    """Return 0 for the first stage, else the best option. Ties go to the highest index."""
    if advantage.shape[1] == 0:
        return np.zeros(len(advantage), dtype=np.intp)
    best = advantage.shape[1] - advantage[:, ::-1].argmax(axis=1)
    return np.where(expit(advantage.max(axis=1)) >= 0.5, best, 0)


def _inside_model_selection() -> bool:
    frame = currentframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("sklearn.model_selection"):
        frame = frame.f_back
    return frame is not None


class TwoStagePredictor(ClassifierMixin, VersionedEstimator, ABC):
    """Route, buy and predict, given a subclass's two passes.

    Subclasses work on checked columns, a chunk of rows at a time, and with costs in units
    of the worst error. They return *logits*: log-probabilities up to a constant a row.
    """

    __metadata_request__fit: ClassVar = {"Z": True}
    __metadata_request__predict: ClassVar = {"Z": True}
    __metadata_request__predict_proba: ClassVar = {"Z": True}
    __metadata_request__decision_function: ClassVar = {"Z": True}
    __metadata_request__score: ClassVar = {"Z": True}

    classes_: np.ndarray
    options_: list[str]
    costly_features_: dict[str, Ints] | None
    cost_matrix_: Floats | None
    _layout_: Layout
    _cost_: Cost
    _trained_: Bools  # for each option, whether fit saw any row of it

    @abstractmethod
    def _first_pass(self, inputs: StageInputs, costs: Floats) -> tuple[Floats, Floats]:
        """Return the first stage's logits (n, K) and each option's advantage (n, L).

        The advantage is the router's log-odds for an option against the first stage: a row
        goes to its best option if that advantage is at least 0. Options that were never
        bought in fit, or cost as much as the worst error, are ruled out afterwards.
        """

    @abstractmethod
    def _second_pass(self, stage: int, inputs: StageInputs) -> Floats:
        """Return the logits (n, K) of the stage that serves option ``stage`` in 1..L."""

    @property
    def _settings(self) -> Any:
        """The estimator whose ``c``, ``price`` and ``on_missing`` apply."""
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _fitted_layout(self) -> Layout:
        if not hasattr(self, "_layout_"):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        return self._layout_

    def _cheap(self, X: Table) -> Table:
        return self._fitted_layout().cheap_columns(X, type(self).__name__)

    def _screen(self, cheap: Table) -> tuple[Floats, Floats]:
        """Run the first pass over all rows."""
        costs = read_costs(self._cost_, cheap, self.options_)
        costs = in_error_units(costs, error_unit(self.cost_matrix_))
        logits, advantage = np.empty((len(costs), len(self.classes_))), np.empty(costs.shape)
        inputs = StageInputs([cheap])
        for rows in chunks(len(costs)):
            chunk = inputs if len(costs) <= CHUNK_ROWS else inputs.take(rows)
            logits[rows], advantage[rows] = self._first_pass(chunk, costs[rows])
        advantage[(costs >= 1) | ~self._trained_] = -np.inf
        return logits, advantage

    def _purchases(
        self, cheap: Table, sources: dict[str, Any], routes: Ints
    ) -> tuple[list[Purchase], Ints]:
        """Return a purchase for each stage in use, and the rows that lack their Z."""
        purchases: list[Purchase] = []
        missing = routes > 0
        for stage, (option, source) in enumerate(sources.items(), start=1):
            rows = np.flatnonzero(routes == stage)
            costly = self._layout_.buy(option, source, cheap, rows, type(self).__name__)
            if costly is not None and (came := has_any_value(costly)).any():
                inputs = self._layout_.stage_inputs(option, take_rows(cheap, rows), costly)
                purchases.append((stage, rows[came], inputs.where(came)))
                missing[rows[came]] = False
        return purchases, np.flatnonzero(missing)

    def _answer(self, X: Table, Z: Any, stage: int | None = None) -> tuple[Floats, Ints, Table]:
        """Return each row's logits and route, and the cheap columns."""
        cheap, sources = self._fitted_layout().sources(X, Z, type(self).__name__)
        on_missing = self._settings.on_missing
        check_choice(on_missing, "on_missing", ON_MISSING)
        logits, advantage = self._screen(cheap)
        routes = choose_routes(advantage) if stage is None else np.full(len(logits), stage)
        purchases, missing = self._purchases(cheap, sources, routes)
        if len(missing) and on_missing == "raise":
            raise MissingCostlyFeaturesError(missing)
        for used, rows, inputs in purchases:
            logits[rows] = in_chunks(partial(self._second_pass, used), inputs)
        return logits, routes, cheap

    def _decide(self, logits: Floats) -> Ints:
        if self.cost_matrix_ is None:
            return logits.argmax(axis=1)
        regret = regret_matrix(self.cost_matrix_, len(self.classes_))
        return (softmax(logits, axis=1) @ regret).argmin(axis=1)

    def route(self, X: Table) -> Ints:
        """Choose who answers each row, from the cheap columns alone.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns, or the whole table. Costly columns are not read.

        Returns
        -------
        routes : ndarray of shape (n_samples,)
            0 for the first stage, and l for ``options_[l - 1]``.
        """
        return choose_routes(self._screen(self._cheap(X))[1])

    def route_proba(self, X: Table) -> Floats:
        """Return the soft router's weight on the first stage and on each option.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns, or the whole table. Costly columns are not read.

        Returns
        -------
        weights : ndarray of shape (n_samples, n_options + 1)
            Rows sum to 1, and column 0 is the first stage.
        """
        advantage = np.minimum(self._screen(self._cheap(X))[1], np.finfo(float).max / 4)
        return softmax(np.column_stack([np.zeros(len(advantage)), advantage]), axis=1)

    def defer(self, X: Table) -> Bools:
        """Tell for which rows to buy costly features.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns, or the whole table. Costly columns are not read.

        Returns
        -------
        deferred : ndarray of shape (n_samples,)
            True where ``defer_proba(X) >= 0.5``.
        """
        return self.route(X) > 0

    def defer_proba(self, X: Table) -> Floats:
        """Weigh the best costly option against the first stage.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns, or the whole table. Costly columns are not read.

        Returns
        -------
        weight : ndarray of shape (n_samples,)
            The soft router, in [0, 1]. It ranks rows, and is no calibrated probability.
        """
        return expit(self._screen(self._cheap(X))[1].max(axis=1, initial=-np.inf))

    def predict(self, X: Table, Z: Any = None) -> np.ndarray:
        """Predict each row's class with the stage that the router chooses.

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
            The likeliest class or, with a cost matrix, the one of least expected cost.
        """
        logits = self._answer(X, Z)[0]
        return self.classes_[self._decide(logits)]

    def predict_proba(self, X: Table, Z: Any = None) -> Floats:
        """Return class probabilities from the stage that answers each row.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`predict`.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            As in :meth:`predict`.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return softmax(self._answer(X, Z)[0], axis=1)

    def decision_function(self, X: Table, Z: Any = None) -> Floats:
        """Return log-odds from the stage that answers each row.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`predict`.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            As in :meth:`predict`.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log-odds of ``classes_[1]``. With more, log-probabilities,
            whose differences are log-odds.
        """
        logits = self._answer(X, Z)[0]
        if len(self.classes_) == 2:
            return logits[:, 1] - logits[:, 0]
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    def stage_proba(self, X: Table, Z: Any = None, *, option: int = 0) -> Floats:
        """Return one stage's class probabilities for all rows, whatever the router says.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`predict`.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            As in :meth:`predict`, as if every row were deferred to ``option``.
        option : int, default=0
            0 for the first stage, and l for ``options_[l - 1]``.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        n_options = len(self._fitted_layout().options)
        check_number(option, "option", integer=True, at_least=0, at_most=n_options)
        if option == 0:
            return softmax(self._screen(self._cheap(X))[0], axis=1)
        self._check_trained(option)
        return softmax(self._answer(X, Z, option)[0], axis=1)

    def _check_trained(self, stage: int) -> None:
        if not self._trained_[stage - 1]:
            raise ValueError(
                f"{self._layout_.name_of(self.options_[stage - 1])} was missing in every training "
                "row, so it has no stage. Refit on rows for which it was bought."
            )

    def _stage_outputs(
        self, X: Table, Z: Any, function: Callable[[int, StageInputs], Floats]
    ) -> Floats:
        """Stack ``function(stage, inputs)`` over all stages; NaN where Z was not bought."""
        cheap, sources = self._fitted_layout().sources(X, Z, type(self).__name__)
        outputs = np.full((cheap.shape[0], len(sources) + 1, len(self.classes_)), np.nan)
        purchases: list[Purchase] = [(0, np.arange(len(outputs)), StageInputs([cheap]))]
        for stage, option in enumerate(sources, start=1):
            if self._trained_[stage - 1]:
                only = dict.fromkeys(sources) | {option: sources[option]}
                purchases += self._purchases(cheap, only, np.full(len(outputs), stage))[0]
        for stage, rows, inputs in purchases:
            outputs[rows, stage] = in_chunks(partial(function, stage), inputs)
        return outputs

    @overload
    def score(self, X: Table, Z: Any, y: Any, /, *, sample_weight: Any = None) -> float: ...

    @overload
    def score(self, X: Table, y: Any, *, Z: Any = None, sample_weight: Any = None) -> float: ...

    @accepts_x_z_y  # type: ignore[misc]
    def score(self, X: Table, y: Any, *, Z: Any = None, sample_weight: Any = None) -> float:
        """Return accuracy minus ``price`` times the share deferred: 1 minus the 0-1-c risk.

        Also accepts ``score(X, Z, y)``. With a cost matrix, the result is 1 minus the mean
        of error cost plus spend, in the matrix's units. A deferred row is charged even if
        its Z never came.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`predict`.
        y : array-like of shape (n_samples,)
            True classes.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            As in :meth:`predict`.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.

        Returns
        -------
        score : float
            Higher is better.
        """
        if self._searches_c_without_price() and _inside_model_selection():
            warn_caller(
                "This search varies c while price is None, so each candidate is scored at its "
                "own c and the smallest c wins. Set price to what a deferral really costs, or "
                "pass scoring=make_risk_scorer(price)."
            )
        logits, routes, cheap = self._answer(X, Z)
        labels, weight = read_labels(y, cheap), read_weights(sample_weight, cheap)
        check_indexes(len(labels), Z=Z, y=y, sample_weight=sample_weight)
        truth, predicted = label_codes(labels, self.classes_), self._decide(logits)
        if self.cost_matrix_ is None:
            loss = (truth != predicted).astype(np.float64)
        elif (truth < 0).any():
            raise ValueError(
                f"y holds the classes {listing(np.unique(labels[truth < 0]))}, which were not "
                "seen in fit, so cost_matrix has no row for them."
            )
        else:
            loss = self.cost_matrix_[truth, predicted]
        prices = read_costs(self._price(), cheap, self.options_, "price")
        deferred = np.flatnonzero(routes)
        loss[deferred] += prices[deferred, routes[deferred] - 1]
        return 1 - float(np.average(loss, weights=weight))

    def _price(self) -> Cost:
        settings = self._settings
        return settings.c if settings.price is None else settings.price

    def _searches_c_without_price(self) -> bool:
        return False
