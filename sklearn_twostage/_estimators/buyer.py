"""What every estimator that buys can do. Each method is a view of its policy."""

from collections.abc import Callable
from typing import Any, ClassVar, overload

import numpy as np
from sklearn.exceptions import NotFittedError

from .._data.call_forms import accepts_x_z_y
from .._data.warn import model_selection_calls, warn_caller, warns_once
from .._policy.acquisition import Acquisition, acquire, next_purchase, open_book
from .._policy.batch import Batch
from .._policy.policy import Policy
from .._tasks.classes import log_odds, softmax
from .._training.evaluation import Evaluation
from .._training.log_evaluation import estimated_losses
from .._typing import Bools, Floats, Ints, Seed, Table


def fitted(estimator: Any, name: str) -> Any:
    """Return an attribute that ``fit`` sets. This is far quicker than ``check_is_fitted``."""
    if name not in vars(estimator):
        raise NotFittedError(
            f"This {type(estimator).__name__} instance is not fitted yet. Call 'fit' first."
        )
    return vars(estimator)[name]


def describe(estimator: Any, policy: Policy) -> None:
    """Set the fitted attributes that every estimator that buys has."""
    if policy.steps:  # the first step describes the input
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(policy.steps[0][1], name):
                setattr(estimator, name, getattr(policy.steps[0][1], name))
    else:
        policy.schema.table.publish(estimator)
    estimator.options_, estimator.costly_features_ = policy.schema.options, policy.schema.positions
    if (task := policy.task).classes is not None:
        estimator.classes_, estimator.cost_matrix_ = task.classes, task.error_costs


class Buyer:
    """The methods of an estimator with a policy. List it before scikit-learn's mixins."""

    __metadata_request__fit: ClassVar = {
        "Z": True,
        "groups": True,
        "propensity": True,
        "bought": True,
    }
    __metadata_request__predict: ClassVar = {"Z": True}
    __metadata_request__predict_proba: ClassVar = {"Z": True}
    __metadata_request__decision_function: ClassVar = {"Z": True}
    __metadata_request__score: ClassVar = {"Z": True}

    @property
    def policy_(self) -> Policy:
        """All that the fitted model decides by. The package's tools read it; it is opaque."""
        raise NotImplementedError

    @property
    def groups_(self) -> list[Any]:
        """The names of the costly groups. A single Z that has no name is the group "Z"."""
        return self.policy_.groups

    @property
    def stages_(self) -> Any:
        """The fitted stages. Where you passed an estimator, its entry is that, fitted on all rows.

        For one purchase, a list with the first stage first, and None for a stage that no training
        row had. For sequences, a dict by the tuple of groups that a stage reads.
        """
        policy = self.policy_
        pairs = list(zip(policy.graph.nodes, policy.stages, strict=True))
        if policy.one_purchase:
            return [s.estimator if policy.trained[list(node)].all() else None for node, s in pairs]
        stages = {tuple(policy.groups[g] for g in node): stage.estimator for node, stage in pairs}
        if isinstance(stages[()], list):  # a router's estimator for each model
            stages[()] = dict(zip(policy.groups, stages[()], strict=True))
        return stages

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    @warns_once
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
        batch = Batch.read(self.policy_, X, Z)
        return batch.task.answers(batch.decide(batch.replay().output))

    @warns_once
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
        return Batch.read(self.policy_, X, Z).replay(needs_answers=False).bought

    @warns_once
    def start(
        self,
        X: Table,
        *,
        bought: Any = None,
        unavailable: Any = None,
        explore: float = 0,
        random_state: Seed = None,
    ) -> Acquisition:
        """Begin to serve some rows, whose results may come late and in any order.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns, and any costly cells that are in hand. Those are used, and cost
            nothing. Columns that the model does not know, such as a key, are carried along.
        bought : array-like of bool of shape (n_samples, n_groups), default=None
            The groups that are paid for already, even if they came back empty. They count towards
            the spend and ``max_spend``. A frame names its columns after the groups.
        unavailable : list of str or mask of shape (n_samples, n_groups), default=None
            The groups that can't be had, for all rows or for each. They are never ordered.
        explore : float, default=0
            The chance that a row also buys all that the policy passed over, as far as
            prerequisites and ``max_spend`` allow. This adds to its spend and leaves its prediction
            as it is. Pass the result's ``table`` and ``propensity`` to the next ``fit``.
        random_state : int, RandomState instance or None, default=None
            Seeds the choice of the rows that explore. An integer does so only for ten rows or
            more, since smaller batches recur and must not always get the same draw.

        Returns
        -------
        acquisition : Acquisition
            Nothing is bought yet. Call its ``order`` and ``receive`` until it is ``finished``.
        """
        return Acquisition(open_book(self.policy_, X, bought, unavailable, explore, random_state))

    @warns_once
    def next_purchase(self, X: Table, *, bought: Any = None, unavailable: Any = None) -> np.ndarray:
        """Tell what each row should buy next, given what it holds.

        These are the first orders of :meth:`start`. Mark every earlier order in `bought`, or else a
        group that came back empty is asked for again. Without `bought`, the results on a row's
        usual path are taken for earlier orders, and count towards caps, fees and budgets.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns, and any costly cells that are in hand. Those are used, and cost
            nothing. Columns that the model does not know, such as a key, are carried along.
        bought : array-like of bool of shape (n_samples, n_groups), default=None
            The groups that are paid for already, even if they came back empty. They count towards
            the spend and ``max_spend``. A frame names its columns after the groups.
        unavailable : list of str or mask of shape (n_samples, n_groups), default=None
            The groups that can't be had, for all rows or for each. They are never ordered.

        Returns
        -------
        groups : ndarray of object of shape (n_samples,)
            The name of a group, or None where the row should stop.
        """
        return next_purchase(self.policy_, X, bought=bought, unavailable=unavailable)

    @warns_once
    def acquire(
        self,
        X: Table,
        buy: Callable[[Any, Ints], Table],
        *,
        bought: Any = None,
        unavailable: Any = None,
        explore: float = 0,
        random_state: Seed = None,
    ) -> Acquisition:
        """Buy what each row needs, step by step, from a function.

        No cell is asked for twice, nor one that X holds. A result that comes back empty is still
        charged. Unless ``empty_means="result"``, its row then goes on without that group.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} or Acquisition
            As in :meth:`start`. An acquisition is resumed, by the policy that started it.
        buy : callable
            ``buy(group, rows)`` returns that group's columns for the rows at those positions of
            X. At each step it is called once for each group that is wanted. If it raises
            :class:`GroupUnavailable`, those rows find another way.
        bought : array-like of bool of shape (n_samples, n_groups), default=None
            The groups that are paid for already, even if they came back empty. They count towards
            the spend and ``max_spend``. A frame names its columns after the groups.
        unavailable : list of str or mask of shape (n_samples, n_groups), default=None
            The groups that can't be had, for all rows or for each. They are never ordered.
        explore : float, default=0
            The chance that a row also buys all that the policy passed over, as far as
            prerequisites and ``max_spend`` allow. This adds to its spend and leaves its prediction
            as it is. Pass the result's ``table`` and ``propensity`` to the next ``fit``.
        random_state : int, RandomState instance or None, default=None
            Seeds the choice of the rows that explore. An integer does so only for ten rows or
            more, since smaller batches recur and must not always get the same draw.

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
        options = {"bought": bought, "unavailable": unavailable, "random_state": random_state}
        return acquire(self.policy_, X, buy, explore=explore, **options)

    @overload
    def score(self, X: Table, Z: Any, y: Any, /, *, sample_weight: Any = None) -> float: ...

    @overload
    def score(self, X: Table, y: Any, *, Z: Any = None, sample_weight: Any = None) -> float: ...

    @warns_once  # type: ignore[misc]
    @accepts_x_z_y
    def score(self, X: Table, y: Any, *, Z: Any = None, sample_weight: Any = None) -> float:
        """Return 1 minus the risk, which is the mean of error cost plus spend.

        Also accepts ``score(X, Z, y)``. Without a cost matrix, a classifier's score is its accuracy
        minus its mean spend. Purchases are charged at ``price``, or else at ``c``, even if their
        result never came. A regressor divides the risk by the loss of the best constant on these
        rows, which for the squared error gives R², net of spend. A router's missing losses are
        estimated, as by :func:`~sklearn_twostage.metrics.estimate_risk`.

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
        if self.policy_.searches_c and model_selection_calls():
            warn_caller(
                "This search varies c while price is None, so each candidate is scored at its "
                "own c and the smallest c wins. Set price to what a deferral really costs, or "
                "pass scoring=make_risk_scorer(price)."
            )
        evaluation = Evaluation(self, X, y, Z, sample_weight)
        batch, truth, weight = evaluation.batch, evaluation.truth, evaluation.weight
        prices, trace = batch.bills, batch.replay()
        if lacking := int((trace.lacking >= 0)[weight > 0].sum()):
            warn_caller(
                f"{lacking} row(s) lack costly features that the model would buy. This score "
                "charges for them and answers without them, so it is not the model's score with "
                "its purchases. To estimate that from a log, use metrics.estimate_risk.",
                topic="score without purchases",
            )
        total: Floats = prices.spend(trace.bought)
        total = total + batch.task.cost(truth, batch.decide(trace.output))
        if np.isnan(total[weight > 0]).any():
            total = estimated_losses(self, X, y, Z, sample_weight)
        risk, benchmark = evaluation.mean(np.nan_to_num(total)), batch.task.benchmark(truth, weight)
        return 1 - risk / benchmark if benchmark else float(risk == 0)  # as r2_score does


class Probabilities(Buyer):
    """The methods of a model whose answers are classes."""

    classes_: np.ndarray

    @warns_once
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
        return softmax(Batch.read(self.policy_, X, Z).replay().output)

    @warns_once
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
        return log_odds(Batch.read(self.policy_, X, Z).replay().output)
