"""The risk of given predictions and routes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import as_finite
from .._data.checks import label_codes, read_labels, read_weights
from .._data.header import listing
from .._data.tables import as_array, is_pandas
from .._data.vectors import common_length, same_labels
from .._tasks.cost_matrix import balanced_costs, read_cost_matrix, read_row_matrices
from .._typing import Floats, Ints


def two_stage_risk(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    deferred: ArrayLike,
    c: ArrayLike | Mapping[str, ArrayLike],
    *,
    sample_weight: ArrayLike | None = None,
    cost_matrix: Any = None,
    labels: ArrayLike | None = None,
    options: Sequence[str] | None = None,
) -> float:
    """Return the risk of given predictions: the mean error cost plus the mean spend.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True classes.
    y_pred : array-like of shape (n_samples,)
        Predicted classes.
    deferred : array-like of shape (n_samples,)
        The result of ``defer``. If ``c`` prices several options, the result of ``route``.
    c : float, array-like of shape (n_samples,) or dict
        The cost of deferring a row, in units of one error or of ``cost_matrix``. For several
        options, a dict of such costs by option name.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows.
    cost_matrix : array-like, frame or "balanced", default=None
        The cost of each ``[true, predicted]`` pair, in the order of ``labels``, or a pandas
        frame labelled with the classes. An array of shape (n_samples, n_classes, n_classes) gives
        each row its own. ``"balanced"`` makes the errors cost 1 minus the balanced accuracy. By
        default every error costs 1.
    labels : array-like of shape (n_classes,), default=None
        The classes of ``cost_matrix``, usually the model's ``classes_``. By default the
        sorted classes that occur in ``y_true`` or ``y_pred``.
    options : list of str, default=None
        The options that routes 1, 2, ... stand for: the model's ``options_``. By default
        the keys of ``c``, in their order.

    Returns
    -------
    risk : float
        The mean cost of a row. Lower is better.

    See Also
    --------
    make_risk_scorer : The same as a scorer for model selection.

    Examples
    --------
    >>> from sklearn_twostage.metrics import two_stage_risk
    >>> y_true, y_pred = [0, 0, 1, 1], [0, 0, 1, 0]
    >>> two_stage_risk(y_true, y_pred, [False, True, True, False], c=0.1)
    0.3

    In money, with a choice of two tests:

    >>> prices, errors = {"blood": 40, "scan": 320}, [[0, 200], [5000, 0]]
    >>> two_stage_risk(y_true, y_pred, [0, 1, 2, 0], prices, cost_matrix=errors)
    1340.0
    """
    prices = dict(c) if isinstance(c, Mapping) else {"": c}
    if isinstance(c, Mapping) and options is not None:
        if sorted(options) != sorted(c):
            raise ValueError(
                f"c prices the options {listing(list(c))}, but options is {listing(options)}."
            )
        prices = {option: c[option] for option in options}
    n_rows = common_length(
        {"y_true": y_true, "y_pred": y_pred, "deferred": deferred},
        {f"c[{option!r}]" if option else "c": price for option, price in prices.items()}
        | {"sample_weight": sample_weight},
    )
    rows = np.empty((n_rows, 0))
    truth, predicted = read_labels(y_true, rows), read_labels(y_pred, rows)
    weight = read_weights(sample_weight, rows)
    loss = error_costs(truth, predicted, cost_matrix, labels, weight)
    routes = _read_routes(deferred, len(prices))
    for route, price in enumerate(prices.values(), start=1):
        loss += (routes == route) * _read_price(price)
    return float(np.average(loss, weights=weight))


def error_costs(
    truth: np.ndarray, predicted: np.ndarray, cost_matrix: Any, labels: Any, weight: Floats
) -> Floats:
    right = same_labels(truth, predicted, "y_pred")
    if cost_matrix is None:
        return 1.0 - right
    if callable(cost_matrix):
        raise TypeError("cost_matrix can't be a function here. Call it and pass cost_matrix(X).")
    if isinstance(cost_matrix, str) and cost_matrix == "balanced":
        found, own = np.unique(truth, return_inverse=True)
        return ~right * balanced_costs(own, weight, len(found) + 1)[own, -1]
    if labels is None:
        labels = cost_matrix.index if is_pandas(cost_matrix) else np.union1d(truth, predicted)
    classes = as_array(labels, "labels")
    if classes.ndim != 1 or len(set(classes.tolist())) != len(classes):
        raise ValueError(f"labels must name each class of cost_matrix once, got {labels!r}.")
    by_row = np.ndim(cost_matrix) == 3
    if np.shape(cost_matrix)[-2:-1] > (len(classes),) and not is_pandas(cost_matrix):
        raise ValueError(
            f"cost_matrix has more rows than the classes {listing(classes)}. Name all its "
            "classes with labels, usually the model's classes_."
        )
    codes: list[Ints] = [np.arange(len(truth))] if by_row else []
    matrix = (
        read_row_matrices(cost_matrix, len(truth), classes)
        if by_row
        else read_cost_matrix(cost_matrix, classes)
    )
    assert matrix is not None
    for name, values in (("y_true", truth), ("y_pred", predicted)):
        codes.append(label_codes(values, classes))
        if (codes[-1] < 0).any():
            raise ValueError(
                f"{name} holds {listing(np.unique(values[codes[-1] < 0]))}, but cost_matrix "
                f"covers only the classes {listing(classes)}."
            )
    return matrix[tuple(codes)]


def _read_routes(deferred: Any, n_options: int) -> Ints:
    routes = as_finite(deferred, "deferred")
    if n_options > 1 and isinstance(np.asarray(deferred)[0], bool | np.bool_):
        raise ValueError(
            "c prices several options, but a boolean deferred does not say which one a row "
            "bought. Pass the result of route(X)."
        )
    valid = np.isin(routes, np.arange(n_options + 1))
    if not valid.all():
        raise ValueError(
            f"deferred must hold booleans or routes from 0 to {n_options}, got "
            f"{routes[~valid][0]:g}. Pass defer(X), or route(X) with a price for each option."
        )
    return routes.astype(np.intp)


def _read_price(price: Any) -> Floats:
    if callable(price):
        raise TypeError("c must be a number or one cost a row. Call the function and pass c(X).")
    values = as_finite(price, "c")
    if (values < 0).any():
        raise ValueError(f"c must not be negative, got {values.min():g}.")
    return values
