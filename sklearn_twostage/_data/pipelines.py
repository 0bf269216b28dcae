"""Reach the model inside pipelines, searches and frozen estimators."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._typing import Table

#: The named steps that a raw table passes on its way to a model.
Steps: TypeAlias = Sequence[tuple[str, Any]]


class Unwrapped(NamedTuple):
    steps: Steps
    model: Any


def transform(steps: Steps, X: Table) -> Table:
    for _, step in steps:
        X = step.transform(X)
    return X


def upstream_of(pipeline: Pipeline) -> list[tuple[str, Any]]:
    return [(name, step) for name, step in pipeline.steps[:-1] if _acts_on_new_rows(step)]


def unwrap(estimator: Any) -> Unwrapped:
    """Open any nesting of scikit-learn's fitted wrappers."""
    steps: list[tuple[str, Any]] = []
    while True:
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif isinstance(estimator, Pipeline):
            steps, estimator = steps + upstream_of(estimator), estimator.steps[-1][1]
        elif is_search(estimator) and hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        elif hasattr(estimator, "cv_results_"):
            raise ValueError(
                f"estimator is a {type(estimator).__name__} that kept no model. Fit it with "
                "refit=True."
            )
        else:
            return Unwrapped(steps, estimator)


def is_search(estimator: Any) -> bool:
    return hasattr(estimator, "refit") and hasattr(estimator, "estimator")


def last_step(estimator: Any) -> Any:
    """Return the model that pipelines, searches and frozen estimators end in, fitted or not."""
    if isinstance(estimator, Pipeline):
        return last_step(estimator.steps[-1][1])
    if isinstance(estimator, FrozenEstimator) or is_search(estimator):
        return last_step(estimator.estimator)
    return estimator


def _acts_on_new_rows(step: Any) -> bool:
    # The samplers in imbalanced-learn's pipelines act only during fit.
    return step not in (None, "passthrough") and not hasattr(step, "fit_resample")
