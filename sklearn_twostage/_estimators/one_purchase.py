"""What only the estimators that buy at most once a row can tell."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from scipy.special import expit

from .._data.checks import check_choice, check_number
from .._data.shelf import chunks
from .._data.tables import StageInputs
from .._engine.gain import GainRouter
from .._engine.loop import choose_routes
from .._tasks.classes import softmax
from .._typing import Bools, Floats, Ints, Table
from .buyer import Buyer
from .classifying import Classifying


class OnePurchase(Buyer):
    """The graph is a star, so the cheap columns decide every row's route."""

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
        return softmax(np.column_stack([np.zeros(len(advantage)), advantage]))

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

    def _expected_gain(self, X: Table) -> Floats:
        """Return the gain router's prediction for each option, in the user's money."""
        cheap = self._cheap(X)
        task, inputs = self._task(cheap), StageInputs([cheap])
        gain = np.zeros((len(inputs), len(self.options_)))
        for part in chunks(len(inputs)) if self.options_ else ():
            view = self._policy_.stages[0](inputs.take(part))
            gain[part] = cast(GainRouter, self._policy_.routers[0]).gain(view, task.take(part))
            gain[part][self._unknown(0, inputs.take(part))] = 0
        return task.unit * (gain if len(self.options_) > 1 else gain.sum(axis=1))


class TwoStagePredictor(Classifying, OnePurchase):
    """A classifier that buys at most once a row."""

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
            return softmax(self._screen(self._cheap(X))[0])
        name = self.options_[option - 1]
        if not self._trained_[option - 1]:
            raise ValueError(
                f"{self._layout_.name_of(name)} was missing in every training row, so it has no "
                "stage. Refit on rows for which it was bought."
            )
        check_choice(self._settings.on_missing, "on_missing", self._ON_MISSING)
        shelf = self._shelf(X, Z)
        visit, rows = self._visitor(shelf), np.arange(shelf.n_rows)
        logits, came = visit(0, rows)[0], shelf.buy(option - 1, rows)
        self._check_complete(shelf, np.where(came, -1, option - 1))
        if came.any():
            logits[came] = visit(option, rows[came])[0]
        return softmax(logits)

    def _stage_outputs(
        self, X: Table, Z: Any, function: Callable[[int, StageInputs], Floats]
    ) -> Floats:
        """Stack ``function(stage, inputs)`` over all stages; NaN where Z was not bought."""
        shelf = self._shelf(X, Z)
        outputs = np.full((shelf.n_rows, len(self.options_) + 1, len(self.classes_)), np.nan)
        for stage in np.flatnonzero([True, *self._trained_]).tolist():
            rows = np.arange(shelf.n_rows)
            rows = rows[shelf.buy(stage - 1, rows)] if stage else rows
            for part, inputs in shelf.inputs(self._graph.nodes[stage], rows) if len(rows) else ():
                outputs[rows[part], stage] = function(stage, inputs)
        return outputs
