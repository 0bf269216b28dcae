"""Decide and buy through pipelines and searches."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from .._data.checks import check_choice
from .._data.filling import blank
from .._data.header import listing
from .._data.raw_table import locate_costly
from .._data.tables import is_frame
from .._data.warn import warns_once
from .._policy import acquisition
from .._policy.acquisition import Acquisition
from .._policy.batch import Batch
from .._policy.policy import policy_of
from .._tasks.classes import log_odds
from .._typing import Bools, Ints, Seed, Table
from ._pipelines import reads_one_table


@warns_once
def defer(estimator: Any, X: Table) -> Bools:
    """Tell which rows need costly features, through a pipeline or a fitted search.

    Pipelines and searches forward only scikit-learn's own methods, so they have no ``defer``.

    Parameters
    ----------
    estimator : estimator
        A fitted two-stage model, or any nesting of pipelines, fitted searches and frozen
        estimators that ends in one.
    X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
        The rows, as ``estimator.predict`` takes them. Costly cells may be missing, and a
        frame may lack the costly columns, unless the pipeline's steps rename or combine them.

    Returns
    -------
    deferred : ndarray of bool of shape (n_samples,)
        True where the model buys costly features.

    See Also
    --------
    predict_on_demand : Buy the costly features of these rows and predict.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import defer
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TwoStageClassifier(costly_features=[2, 3], random_state=0)
    >>> pipeline = make_pipeline(StandardScaler(), model).fit(X, y)
    >>> deferred = defer(pipeline, X)
    >>> print(f"petals are measured for about {round(3 * deferred.mean())} in 3 flowers")
    petals are measured for about 2 in 3 flowers
    """
    policy = policy_of(estimator).check_one_purchase("defer", "inspection.next_purchase")
    if policy.steps and is_frame(X) and policy.schema.positions:
        with suppress(ValueError):  # the steps then say which columns they miss
            X = locate_costly(policy.steps, policy.schema, X, None)[0]
    return Batch.read_cheap(policy, X).first_step().choice() >= 0


@warns_once
def start(
    estimator: Any,
    X: Table,
    *,
    bought: Any = None,
    unavailable: Any = None,
    explore: float = 0,
    random_state: Seed = None,
    costly_features: Any = None,
) -> Acquisition:
    """Run a model's ``start`` through a pipeline or a fitted search.

    What you receive is raw, and passes the pipeline's steps as the training data did.

    Parameters
    ----------
    estimator : estimator
        A fitted model that buys, or any nesting of pipelines, fitted searches and frozen
        estimators that ends in one.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        The raw table, with missing values in the costly cells that were not bought. A frame may
        lack the costly columns.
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
    costly_features : column selector or dict, default=None
        Each group's columns in the raw table. Needed only if the steps rename or combine them.

    Returns
    -------
    acquisition : Acquisition
        As from :meth:`sklearn_twostage.MultiStageClassifier.start`. Its table is raw.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_twostage import TwoStageClassifier, inspection
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = TwoStageClassifier(costly_features=[2, 3], random_state=0)
    >>> pipeline = make_pipeline(StandardScaler(), model).fit(X, y)
    >>> sepals, petals = X.iloc[[0, 71], :2], X.iloc[[0, 71], 2:]
    >>> run = inspection.start(pipeline, sepals)
    >>> for group, rows in run.order().items():
    ...     run.receive(group, rows, petals.iloc[rows])
    >>> run.predictions
    array([0, 1])
    """
    options = bought, unavailable, explore, random_state, costly_features
    return Acquisition(acquisition.open_book(policy_of(estimator), X, *options))


@warns_once
def acquire(
    estimator: Any,
    X: Table,
    buy: Callable[[Any, Ints], Table],
    *,
    bought: Any = None,
    unavailable: Any = None,
    explore: float = 0,
    random_state: Seed = None,
    costly_features: Any = None,
) -> Acquisition:
    """Run a model's ``acquire`` through a pipeline or a fitted search.

    What `buy` returns is raw, and passes the pipeline's steps as the training data did.

    Parameters
    ----------
    estimator : estimator
        A fitted model that buys, or any nesting of pipelines, fitted searches and frozen
        estimators that ends in one.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        The raw table, with missing values in the costly cells that were not bought. A frame may
        lack the costly columns.
    buy : callable
        ``buy(group, rows)`` returns that group's raw columns for the rows at those positions.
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
    costly_features : column selector or dict, default=None
        Each group's columns in the raw table. Needed only if the steps rename or combine them.

    Returns
    -------
    acquisition : Acquisition
        As from :meth:`sklearn_twostage.MultiStageClassifier.acquire`. Its table is raw.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_twostage import TwoStageClassifier, inspection
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = TwoStageClassifier(costly_features=[2, 3], random_state=0)
    >>> pipeline = make_pipeline(StandardScaler(), model).fit(X, y)
    >>> sepals, petals = X.iloc[[0, 71], :2], X.iloc[[0, 71], 2:]
    >>> inspection.acquire(pipeline, sepals, lambda group, rows: petals.iloc[rows]).spend
    array([0.  , 0.05])
    """
    return acquisition.acquire(
        policy_of(estimator),
        X,
        buy,
        bought=bought,
        unavailable=unavailable,
        explore=explore,
        random_state=random_state,
        costly_features=costly_features,
    )


@warns_once
def next_purchase(
    estimator: Any,
    X: Table,
    *,
    bought: Any = None,
    unavailable: Any = None,
    costly_features: Any = None,
) -> np.ndarray:
    """Run a model's ``next_purchase`` through a pipeline or a fitted search.

    Parameters
    ----------
    estimator : estimator
        A fitted model that buys, or any nesting of pipelines, fitted searches and frozen
        estimators that ends in one.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        The raw table, with missing values in the costly cells that were not bought. A frame may
        lack the costly columns.
    bought : array-like of bool of shape (n_samples, n_groups), default=None
        The groups that are paid for already, even if they came back empty. They count towards
        the spend and ``max_spend``. A frame names its columns after the groups.
    unavailable : list of str or mask of shape (n_samples, n_groups), default=None
        The groups that can't be had, for all rows or for each. They are never ordered.
    costly_features : column selector or dict, default=None
        Each group's columns in the raw table. Needed only if the steps rename or combine them.

    Returns
    -------
    groups : ndarray of object of shape (n_samples,)
        The name of the group to buy next, or None where the row should stop.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_twostage import TwoStageClassifier, inspection
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = TwoStageClassifier(costly_features=[2, 3], random_state=0)
    >>> pipeline = make_pipeline(StandardScaler(), model).fit(X, y)
    >>> sepals, petals = X.iloc[[0, 71], :2], X.iloc[[0, 71], 2:]
    >>> inspection.next_purchase(pipeline, sepals)
    array([None, 'Z'], dtype=object)
    """
    options = {"bought": bought, "unavailable": unavailable, "costly_features": costly_features}
    return acquisition.next_purchase(policy_of(estimator), X, **options)


@warns_once
def predict_on_demand(
    estimator: Any,
    X: Table,
    buy: Callable[[Ints], Table] | Mapping[str, Callable[[Ints], Table]],
    *,
    costly_features: Any = None,
    method: str = "predict",
) -> np.ndarray:
    """Buy raw costly features for the deferred rows, and predict through a pipeline.

    What ``buy`` returns goes into a copy of the raw table, so the pipeline's steps treat it
    as they treated the training data.

    Parameters
    ----------
    estimator : estimator
        A fitted two-stage model, or any nesting of pipelines, fitted searches and frozen
        estimators that ends in one.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        The raw table, usually with missing values in its costly columns. A frame may lack
        these columns. What they hold for a deferred row is replaced by what is bought.
    buy : callable or dict
        Called once with the positions of the deferred rows, if there are any. It returns
        their raw costly columns, one row a position: a frame with these columns, or an array
        with them in the order of ``costly_features``, by default the model's. With several
        options, a dict of functions by name.
    costly_features : column selector or dict, default=None
        The costly columns of the raw table, in any form that ``TwoStageClassifier`` takes.
        Needed only if the pipeline's steps rename or combine them.
    method : {"predict", "predict_proba", "decision_function"}, default="predict"
        What to return.

    Returns
    -------
    result : ndarray of shape (n_samples,) or (n_samples, n_classes)
        The result of ``method``.

    Raises
    ------
    AcquisitionError
        If `buy` raises or returns something unusable. It holds what was bought until then.

    See Also
    --------
    check_pipeline : Check that a pipeline keeps cheap and costly columns apart.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import predict_on_demand
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = TwoStageClassifier(costly_features=[2, 3], random_state=0)
    >>> pipeline = make_pipeline(StandardScaler(), model).fit(X, y)
    >>> sepals, petals = X.iloc[[0, 71], :2], X.iloc[[0, 71], 2:]
    >>> predict_on_demand(pipeline, sepals, lambda rows: petals.iloc[rows])
    array([0, 1])
    """
    check_choice(method, "method", ("predict", "predict_proba", "decision_function"))
    policy = policy_of(estimator).check_one_purchase("predict_on_demand", "inspection.acquire")
    if method != "predict" and policy.task.classes is None:
        raise ValueError(f'A {policy.owner} has no classes, so method must be "predict".')
    sellers = dict(zip(policy.groups, _by_option(buy, policy.schema.options), strict=True))
    if reads_one_table(policy, costly_features):  # what X holds of the costly columns is not read
        X, positions = locate_costly(policy.steps, policy.schema, X, costly_features)
        X = blank(X, np.concatenate(list(positions.values())))
    run = acquisition.acquire(
        policy, X, lambda group, rows: sellers[group](rows), costly_features=costly_features
    )
    trace = acquisition.book_of(run).trace
    if policy.steps and policy.schema.positions:
        routes = Batch.read_cheap(policy, run.table).first_step().choice()
        if (routes != trace.visits[0].choice).any():
            raise ValueError(
                "The routes changed once the costly features were filled in, so the pipeline leaks "
                "them into the cheap columns. check_pipeline names the columns."
            )
    if method == "decision_function":
        return log_odds(trace.output)
    return run.predictions if method == "predict" else np.asarray(run.probabilities)


def _by_option(buy: Any, options: list[str]) -> list[Any]:
    sellers = dict(buy) if isinstance(buy, Mapping) else dict.fromkeys(options[:1], buy)
    if set(sellers) != set(options):
        raise ValueError(f"buy must be a dict with a function for each of {listing(options)}.")
    if not all(map(callable, sellers.values())):
        raise TypeError(
            "buy must be a function from row positions to their costly columns. If you already "
            "have the values, put them in X and call predict."
        )
    return [sellers[option] for option in options]
