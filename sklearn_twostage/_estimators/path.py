"""Models for many costs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from .._data.call_forms import accepts_x_z_y
from .._data.warn import warns_once
from .._typing import Cost, Table
from .classifier import TwoStageClassifier
from .learner import Learner, fit_path, read_arguments
from .one_purchase import OnePurchase
from .regressors import TwoStageRegressor


def read_cost_list(cs: Any) -> list[Cost]:
    if not np.iterable(cs) or isinstance(cs, str | Mapping):
        raise TypeError(f"cs must be a list of costs, such as [0.01, 0.03, 0.1], got {cs!r}.")
    costs = [c.item() if isinstance(c, np.generic) else c for c in cs]
    if not costs:
        raise ValueError("cs is empty. Pass at least one cost.")
    return costs


@warns_once
@accepts_x_z_y
def cost_path(
    estimator: Any,
    X: Table,
    y: Any,
    *,
    cs: Iterable[Cost],
    Z: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    propensity: Any = None,
    bought: Any = None,
) -> list[Any]:
    """Fit a model for each of many costs, sharing the work that doesn't depend on the cost.

    The default stages and their router don't depend on the cost, and are fitted once. A multi-stage
    estimator gets the same models as from separate fits, and no stage is fitted twice.

    Stages with hinge heads, as under a named `kernel`, share their features, penalties and separate
    training. With the surrogate router each cost then gets its own joint rounds, and the same model
    as a separate fit. With the gain router, rounds are tried at three costs that span the path, and
    each other cost reprices a neighbour, whose ``objective_history_`` it keeps.

    Parameters
    ----------
    estimator : estimator
        The settings of every model. Its own `c` is not used, and it is left unchanged.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        As in :meth:`TwoStageClassifier.fit`; ``cost_path(estimator, X, Z, y, cs=...)`` works too.
    y : array-like of shape (n_samples,)
        Class labels, numbers for a regressor, or a table of losses for a :class:`ModelRouter`.
    cs : iterable
        The costs, each in any form that `c` takes.
    Z : {frame, array-like, sparse matrix} or dict, default=None
        The costly columns, unless they are in X.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.
    groups : array-like of shape (n_samples,), default=None
        Groups of rows that cross-fitting keeps together.
    propensity : array-like of shape (n_samples, n_groups), default=None
        The chance that each row had of being bought each group.
    bought : array-like of bool of shape (n_samples, n_groups), default=None
        The groups that were paid for, as ``acquire`` returns them. With it, a log can tell a
        result that came back empty from one that was never ordered.

    Returns
    -------
    models : list of estimators
        Fitted, in the order of `cs`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_twostage import TwoStageClassifier, cost_path
    >>> table, y = load_breast_cancer(return_X_y=True)
    >>> model = TwoStageClassifier(costly_features=slice(2, None), kernel="linear", random_state=0)
    >>> cheap, dear = cost_path(model, table, y, cs=[0.01, 0.2])
    >>> print(f"scores: {cheap.score(table, y):.1f} and {dear.score(table, y):.1f}")
    scores: 1.0 and 0.9
    """
    is_sequence = isinstance(estimator, Learner) and not isinstance(estimator, OnePurchase)
    if not (is_sequence or isinstance(estimator, TwoStageClassifier | TwoStageRegressor)):
        raise TypeError(
            f"estimator must be a TwoStageClassifier, a TwoStageRegressor or a multi-stage "
            f"estimator, got {type(estimator).__name__}. Apply earlier pipeline steps to X first, "
            "or pass them as its stages."
        )
    template, cs = clone(estimator), read_cost_list(cs)
    # Only the names in c matter here: a router labels an array of losses by them.
    named = next((c for c in (*cs, template.c) if isinstance(c, Mapping)), None)
    template.c = dict.fromkeys(named, 0.0) if named and is_sequence else 0.0
    data = read_arguments(template, X, y, Z, sample_weight, groups, propensity, bought)
    return fit_path(template, data, cs)
