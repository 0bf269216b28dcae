"""Decide and buy through pipelines and searches."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from .._data.tables import is_frame
from .._estimators.acquisition import Acquisition, Errand
from .._estimators.raw_table import locate_costly
from .._estimators.unwrap import unwrap, unwrap_two_stage
from .._typing import Bools, Ints, Seed, Table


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
    unwrapped = unwrap_two_stage(estimator, "defer", "next_purchase")
    if unwrapped.steps and is_frame(X) and getattr(unwrapped.model, "costly_features_", None):
        with suppress(ValueError):  # the steps then say which columns they miss
            X = locate_costly(unwrapped, X, None)[0]
    return unwrapped.model.defer(unwrapped.transform(X))


def acquire(
    estimator: Any,
    X: Table,
    buy: Callable[[Any, Ints], Table],
    *,
    bought: Any = None,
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
        The groups that are paid for already, even if they came back empty.
    explore : float, default=0
        The chance that a row also buys all that the policy passed over, as far as prerequisites and
        ``max_spend`` allow. This adds to its spend and leaves its prediction as it is. Pass the
        result's ``table`` and ``propensity`` to the next ``fit``.
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of the rows that explore.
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
    return Errand(unwrap(estimator), X, bought, costly_features).acquire(buy, explore, random_state)


def next_purchase(
    estimator: Any, X: Table, *, bought: Any = None, costly_features: Any = None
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
        The groups that are paid for already, even if they came back empty.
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
    return Errand(unwrap(estimator), X, bought, costly_features).next_purchase()
