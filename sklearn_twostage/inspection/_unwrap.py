"""Reach the two-stage model inside pipelines, searches and frozen estimators."""

from typing import Any, NamedTuple

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._typing import Bools, Table


class Unwrapped(NamedTuple):
    """A fitted two-stage model and the named steps that a raw table passes on its way there."""

    steps: list[tuple[str, Any]]
    model: Any

    def transform(self, X: Table) -> Table:
        """Return the table that the model receives for the raw table `X`."""
        for _, step in self.steps:
            X = step.transform(X)
        return X


def unwrap(estimator: Any) -> Unwrapped:
    """Open any nesting of wrappers around a fitted two-stage model."""
    steps = []
    while True:
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif isinstance(estimator, Pipeline):
            *upstream, (_, estimator) = estimator.steps
            steps += [(name, step) for name, step in upstream if _acts_on_new_rows(step)]
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        else:
            break

    if hasattr(estimator, "fit"):
        check_is_fitted(estimator)
    if hasattr(estimator, "defer"):
        return Unwrapped(steps, estimator)
    if hasattr(estimator, "cv_results_"):
        raise ValueError(
            f"estimator is a {type(estimator).__name__} that kept no model. Fit it with refit=True."
        )
    raise TypeError(
        "estimator must be a two-stage model, or a Pipeline, search or FrozenEstimator that "
        f"ends in one. It ends in a {type(estimator).__name__}, which has no defer method."
    )


def _acts_on_new_rows(step: Any) -> bool:
    # The samplers in imbalanced-learn's pipelines act only during fit.
    return step not in (None, "passthrough") and not hasattr(step, "fit_resample")


def defer(estimator: Any, X: Table) -> Bools:
    """Tell which rows need costly features, through a pipeline or a fitted search.

    Pipelines and searches forward only scikit-learn's own methods, so they have no `defer`.

    Parameters
    ----------
    estimator : estimator
        A fitted two-stage model, or any nesting of pipelines, fitted searches and frozen
        estimators that ends in one.
    X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
        The rows, as `estimator.predict` takes them. Costly cells may be missing.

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
