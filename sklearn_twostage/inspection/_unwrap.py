"""Ask for the routing decision through pipelines and searches."""

from contextlib import suppress
from typing import Any

from .._data.tables import is_frame
from .._estimators.raw_table import locate_costly
from .._estimators.unwrap import unwrap
from .._typing import Bools, Table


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
    >>> defer(pipeline, X[[0, 70]])
    array([False,  True])
    """
    unwrapped = unwrap(estimator)
    if unwrapped.steps and is_frame(X) and getattr(unwrapped.model, "costly_features_", None):
        with suppress(ValueError):  # the steps then say which columns they miss
            X = locate_costly(unwrapped, X, None)[0]
    return unwrapped.model.defer(unwrapped.transform(X))
