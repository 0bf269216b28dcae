"""What is raised when costly features are not supplied, or can't be had."""

from typing import Any

import numpy as np

from .._data.header import listing
from .._data.purchased_cells import PurchasedCells


class MissingCostlyFeaturesError(ValueError):
    """Raised when a row needs costly features that were not supplied.

    Parameters
    ----------
    rows : array-like of int
        Positions of those rows in X.
    groups : array-like of shape (n_missing,), default=None
        The name of the group that each of them lacks.

    Attributes
    ----------
    rows : ndarray of shape (n_missing,)
        The same positions. Buy what they lack and predict again.
    groups : ndarray of object of shape (n_missing,) or None
        The same names.

    Examples
    --------
    >>> from sklearn_twostage import MissingCostlyFeaturesError
    >>> MissingCostlyFeaturesError([2, 5]).rows
    array([2, 5])
    """

    def __init__(self, rows: Any, groups: Any = None, _advice: str = "Supply Z for them.") -> None:
        self.rows = np.asarray(rows)
        self.groups = None if groups is None else np.fromiter(groups, dtype=object)
        self._advice = _advice
        super().__init__(self.rows)

    def __str__(self) -> str:
        names = "" if self.groups is None else f" of {listing(list(dict.fromkeys(self.groups)))}"
        return (
            f"{len(self.rows)} deferred row(s) have no costly features{names}, at positions "
            f"{listing(self.rows)} (see this error's .rows and .groups). {self._advice}"
        )


def advice_for(purchased: PurchasedCells) -> str:
    supply = "Supply their values, or call acquire, which buys what each row needs."
    if all(source is None for source in purchased.sources.values()):
        # Falling back would silence this error, and score the first stage in the model's name.
        return (
            f'No Z was passed at all. {supply} scikit-learn\'s scorers, such as "accuracy", never '
            "pass Z: in a search, a cross-validation or a Pipeline, keep the costly columns in "
            "the table and name them with costly_features."
        )
    return (
        f'{supply} If they cannot be had, set on_missing="stop" (in a wrapper, on the model inside '
        "estimator_) to answer those rows from what they have. To judge the model on such a log, "
        "use metrics.estimate_risk."
    )


class GroupUnavailable(Exception):
    """Raise this in ``buy`` when a group can't be had now, as in an outage.

    ``acquire`` does not charge or repeat that order, and its rows find another way.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_twostage import GroupUnavailable, TwoStageClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TwoStageClassifier(costly_features=[2, 3], random_state=0).fit(X, y)
    >>> def closed(group, rows):
    ...     raise GroupUnavailable
    >>> float(model.acquire(X[:, :2], closed).spend.sum())
    0.0
    """
