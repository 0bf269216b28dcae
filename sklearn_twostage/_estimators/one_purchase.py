"""What only the estimators that buy at most once a row can tell: views of their first step."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import is_classifier
from sklearn.utils.metaestimators import available_if

from .._data.checks import check_number
from .._data.tables import StageInputs
from .._data.warn import warns_once
from .._policy.batch import Batch
from .._policy.policy import Policy
from .._tasks.classes import softmax
from .._typing import Bools, Floats, Ints, Table
from .buyer import Buyer


class OnePurchase(Buyer):
    """The graph is a star, so the cheap columns decide every row's route."""

    @warns_once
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
        return 1 + Batch.read_cheap(self.policy_, X).first_step().choice()

    @warns_once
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
        log_odds = Batch.read_cheap(self.policy_, X).first_step().log_odds
        log_odds = np.minimum(log_odds, np.finfo(float).max / 4)
        return softmax(np.column_stack([np.zeros(len(log_odds)), log_odds]))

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

    @warns_once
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
        log_odds = Batch.read_cheap(self.policy_, X).first_step().log_odds
        return expit(log_odds.max(axis=1, initial=-np.inf))

    @available_if(is_classifier)
    @warns_once
    def stage_proba(self, X: Table, Z: Any = None, *, option: int = 0) -> Floats:
        """Return one stage's class probabilities for all rows, whatever the router says.

        Only a classifier has this method.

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
        policy = self.policy_
        check_number(option, "option", integer=True, at_least=0, at_most=len(policy.trained))
        if option == 0:
            return softmax(Batch.read_cheap(policy, X).first_step().output)
        if not policy.trained[option - 1]:
            raise ValueError(
                f"{policy.schema.name_of(policy.schema.options[option - 1])} was missing in every "
                "training row, so it has no stage. Refit on rows for which it was bought."
            )
        batch = Batch.read(policy, X, Z)
        logits, rows = batch.first_step().output, np.arange(batch.n_rows)
        came = batch.purchased.buy(option - 1, rows)
        batch.check_complete(np.where(came, -1, option - 1))
        if came.any():
            logits[came] = batch.step(option, rows[came]).output
        return softmax(logits)


@warns_once
def expected_gain(policy: Policy, X: Table) -> Floats:
    """Return what each option is expected to save, as a vector if there is only one."""
    saving = Batch.read_cheap(policy, X).first_step().saving
    return saving if saving.shape[1] > 1 else saving.sum(axis=1)


@warns_once
def every_stage(
    policy: Policy, X: Table, Z: Any, function: Callable[[Any, StageInputs], Floats]
) -> Floats:
    """Stack ``function(stage, inputs)`` over all stages; NaN where Z was not bought."""
    purchased = Batch.read(policy, X, Z).purchased
    outputs = np.full((purchased.n_rows, len(policy.stages), policy.task.n_outputs), np.nan)
    for k in np.flatnonzero([True, *policy.trained]).tolist():
        rows = np.arange(purchased.n_rows)
        rows = rows[purchased.buy(k - 1, rows)] if k else rows
        for part, inputs in purchased.inputs(policy.graph.nodes[k], rows) if len(rows) else ():
            outputs[rows[part], k] = function(policy.stages[k], inputs)
    return outputs
