"""Reach the two-stage model inside pipelines, searches and frozen estimators."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._data.tables import as_table, take_columns
from .._typing import Ints, Table


class Unwrapped(NamedTuple):
    """A fitted two-stage model and the named steps that a raw table passes on its way there."""

    steps: list[tuple[str, Any]]
    model: Any

    def transform(self, X: Table) -> Table:
        """Return the table that the model receives for the raw table ``X``."""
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
        elif hasattr(
            estimator, "_split_off_steps"
        ):  # a budget or a recall, perhaps around a pipeline
            check_is_fitted(estimator)
            upstream, model = estimator._split_off_steps()
            return Unwrapped(steps + upstream, model)
        elif hasattr(estimator, "best_estimator_") and not _buys(estimator):
            estimator = estimator.best_estimator_
        else:
            _check_two_stage(estimator)
            return Unwrapped(steps, estimator)


def unwrap_two_stage(estimator: Any, function: str, instead: str) -> Unwrapped:
    """Unwrap for a function that can't follow more than one purchase a row."""
    unwrapped = unwrap(estimator)
    if not hasattr(unwrapped.model, "defer"):
        raise TypeError(
            f"{function} needs a model that buys at most once a row, but this "
            f"{type(unwrapped.model).__name__} buys step by step. Use inspection.{instead}."
        )
    return unwrapped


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


def _buys(model: Any) -> bool:
    return hasattr(model, "defer") or hasattr(model, "acquire")


def _check_two_stage(model: Any) -> None:
    if hasattr(model, "fit"):
        check_is_fitted(model)
    if _buys(model):
        return
    if hasattr(model, "cv_results_"):
        raise ValueError(
            f"estimator is a {type(model).__name__} that kept no model. Fit it with refit=True."
        )
    raise TypeError(
        "estimator must be a two-stage model, or a Pipeline, search or FrozenEstimator that "
        f"ends in one. It ends in a {type(model).__name__}, which has no defer method."
    )


def cheap_positions(model: Any, width: int) -> Ints:
    """Locate the cheap columns in a table of ``width`` columns that the model has accepted."""
    if model.costly_features_ is None or width != model.n_features_in_:
        return np.arange(width)
    return np.setdiff1d(np.arange(width), np.concatenate(list(model.costly_features_.values())))


def cheap_columns(model: Any, X: Table) -> Table:
    """Return what a price function receives, for a table that the model has accepted."""
    table = as_table(X, "X")
    return take_columns(table, cheap_positions(model, table.shape[1]))
