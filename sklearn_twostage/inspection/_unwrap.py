"""Ask for the routing decision through pipelines and searches."""

from typing import Any

from .._typing import Bools, Table
from .._unwrap import unwrap


def defer(estimator: Any, X: Table) -> Bools:
    """Tell which rows need costly features, through a pipeline or a fitted search.

    Pipelines and searches forward only scikit-learn's own methods, so they have no ``defer``.

    Parameters
    ----------
    estimator : estimator
        A fitted two-stage model, or any nesting of pipelines, fitted searches and frozen
        estimators that ends in one.
    X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
        The rows, as ``estimator.predict`` takes them. Costly cells may be missing.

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
    return unwrapped.model.defer(unwrapped.transform(X))
