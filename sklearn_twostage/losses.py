"""Losses of a two-stage classifier, one value a row.

The letters are those of Regol, Cotnareanu, Glavas and Coates: ``t`` and ``v`` are the scores of
the first and second stage, ``r`` is the router's weight on the second stage, and ``c`` is the
cost of deferring to it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from ._data.arrays import as_class_indices, as_cost_matrix, as_finite
from ._typing import Floats, Ints

__all__ = ["cross_entropy_c_loss", "hinge_c_loss", "zero_one_c_loss"]

# Wide enough for a softmax that was computed in single precision.
_ROUNDING = 1e-5


def stage_hinge(scores: Floats, y: Ints, cost_matrix: Floats) -> Floats:
    """Return ``sum_k cost_matrix[y, k] * max(scores_k + 1 / (K - 1), 0)``, checking nothing."""
    excess = np.maximum(scores + 1 / (scores.shape[1] - 1), 0)
    return np.einsum("ik,ik->i", cost_matrix[y], excess)


def hinge_c_loss(
    t: ArrayLike,
    v: ArrayLike,
    r: ArrayLike,
    y: ArrayLike,
    c: ArrayLike,
    *,
    cost_matrix: ArrayLike | None = None,
) -> Floats:
    """Compute the hinge surrogate of the 0-1-c loss.

    With ``h(t, y) = sum_k cost_matrix[y, k] * max(t_k + 1 / (K - 1), 0)``, the loss is
    ``(1 - r) * h(t, y) + r * (h(v, y) + c * K / (K - 1))``. It is consistent for scores that sum
    to zero in each row; scores are used as given, not centred.

    Parameters
    ----------
    t : array-like of shape (n_samples, n_classes)
        Scores of the first stage.
    v : array-like of shape (n_samples, n_classes) or (n_samples, n_options, n_classes)
        Scores of the second stage, or of each costly option.
    r : float or array-like of shape (n_samples,) or (n_samples, n_options + 1)
        The router's weight on the second stage, in [0, 1]. With several options, rows that sum
        to one, the first stage coming first.
    y : array-like of shape (n_samples,)
        True classes, as integers from 0 to ``n_classes - 1``.
    c : float or array-like
        Cost of deferring: a number or one a row. With several options, anything that
        broadcasts to (n_samples, n_options).
    cost_matrix : array-like of shape (n_classes, n_classes), default=None
        Non-negative cost of each ``[true, predicted]`` pair. By default every error costs 1.

    Returns
    -------
    ndarray of shape (n_samples,)
        The loss of each row.

    Examples
    --------
    >>> from sklearn_twostage.losses import hinge_c_loss
    >>> t, v = [[-0.5, 0.5], [-0.5, 0.5]], [[1, -1], [1, -1]]
    >>> hinge_c_loss(t, v, r=[0, 1], y=[0, 0], c=0.05)
    array([1.5, 0.1])
    """
    options = _read_options(t, v, r, y, c)
    n_classes = options.scores.shape[2]
    errors = _error_costs(cost_matrix, n_classes)
    hinges = np.column_stack([stage_hinge(s, options.y, errors) for s in options.scores])
    # The least hinge risk is K / (K - 1) times the least error, so the cost is scaled alike.
    return (options.weights * (hinges + options.costs * n_classes / (n_classes - 1))).sum(axis=1)


def zero_one_c_loss(
    t: ArrayLike,
    v: ArrayLike,
    r: ArrayLike,
    y: ArrayLike,
    c: ArrayLike,
    *,
    cost_matrix: ArrayLike | None = None,
) -> Floats:
    """Compute the 0-1-c loss: the error of the stage that answers, plus `c` if deferred.

    A row is deferred when ``r >= 0.5``; with several options it goes to the heaviest, and a tie
    goes to the last. A stage predicts the first class of highest score.

    Parameters
    ----------
    t : array-like of shape (n_samples, n_classes)
        Scores of the first stage.
    v : array-like of shape (n_samples, n_classes) or (n_samples, n_options, n_classes)
        Scores of the second stage, or of each costly option.
    r : float or array-like of shape (n_samples,) or (n_samples, n_options + 1)
        The router's weights, as in :func:`hinge_c_loss`.
    y : array-like of shape (n_samples,)
        True classes, as integers from 0 to ``n_classes - 1``.
    c : float or array-like
        Cost of deferring, as in :func:`hinge_c_loss`.
    cost_matrix : array-like of shape (n_classes, n_classes), default=None
        Non-negative cost of each ``[true, predicted]`` pair. By default every error costs 1.

    Returns
    -------
    ndarray of shape (n_samples,)
        The loss of each row.

    Examples
    --------
    >>> from sklearn_twostage.losses import zero_one_c_loss
    >>> t, v = [[-0.5, 0.5], [-0.5, 0.5]], [[1, -1], [1, -1]]
    >>> zero_one_c_loss(t, v, r=[0.4, 0.5], y=[0, 0], c=0.05)
    array([1.  , 0.05])
    """
    options = _read_options(t, v, r, y, c)
    n_options, n_rows, n_classes = options.scores.shape
    rows = np.arange(n_rows)
    route = n_options - 1 - options.weights[:, ::-1].argmax(axis=1)
    predicted = options.scores[route, rows].argmax(axis=1)
    return _error_costs(cost_matrix, n_classes)[options.y, predicted] + options.costs[rows, route]


def cross_entropy_c_loss(
    t: ArrayLike, v: ArrayLike, r: ArrayLike, y: ArrayLike, c: ArrayLike
) -> Floats:
    """Compute the cross-entropy surrogate of the 0-1-c loss.

    The loss is ``-(1 - r) * log softmax(t)[y] + r * (c - log softmax(v)[y])``. Its minimiser
    defers where the costly features carry more than `c` nats about the class, whether or not
    they change the decision, so no choice of `c` makes it consistent.

    Parameters
    ----------
    t : array-like of shape (n_samples, n_classes)
        Logits of the first stage.
    v : array-like of shape (n_samples, n_classes) or (n_samples, n_options, n_classes)
        Logits of the second stage, or of each costly option.
    r : float or array-like of shape (n_samples,) or (n_samples, n_options + 1)
        The router's weights, as in :func:`hinge_c_loss`.
    y : array-like of shape (n_samples,)
        True classes, as integers from 0 to ``n_classes - 1``.
    c : float or array-like
        Charge for deferring, in nats; shapes as in :func:`hinge_c_loss`.

    Returns
    -------
    ndarray of shape (n_samples,)
        The loss of each row.

    Examples
    --------
    >>> from sklearn_twostage.losses import cross_entropy_c_loss
    >>> t, v = [[0, 0], [0, 0]], [[9, -9], [9, -9]]
    >>> cross_entropy_c_loss(t, v, r=[0, 1], y=[0, 0], c=0.05).round(3)
    array([0.693, 0.05 ])
    """
    options = _read_options(t, v, r, y, c)
    rows = np.arange(len(options.y))
    surprise = -log_softmax(options.scores, axis=2)[:, rows, options.y].T
    return (options.weights * (surprise + options.costs)).sum(axis=1)


class _Options(NamedTuple):
    """The arguments of a loss, with the first stage as option 0."""

    scores: Floats  # (L + 1, n, K)
    weights: Floats  # (n, L + 1)
    costs: Floats  # (n, L + 1)
    y: Ints  # (n,)


def _read_options(t: ArrayLike, v: ArrayLike, r: ArrayLike, y: ArrayLike, c: ArrayLike) -> _Options:
    first, costly = as_finite(t, "t"), as_finite(v, "v")
    if first.ndim != 2 or first.shape[1] < 2:
        raise ValueError(
            f"t must have shape (n_samples, n_classes) with at least 2 classes; got {first.shape}. "
            "Turn a binary score s into the two columns (-s, s)."
        )
    n_rows, n_classes = first.shape
    weights, costs = as_finite(r, "r"), as_finite(c, "c")
    if (weights < 0).any() or (weights > 1).any():
        raise ValueError("r must lie in [0, 1]: pass the router's probabilities, not its logits.")
    if (costs < 0).any():
        raise ValueError(f"c must not be negative; got {costs.min()}.")

    if costly.shape == first.shape:
        costly = costly[:, None]
        weights = _one_a_row(weights, n_rows, "r")
        weights = np.hstack([1 - weights, weights])
        costs = _one_a_row(costs, n_rows, "c")
    elif costly.ndim == 3 and costly.shape[::2] == first.shape:
        _check_router_rows(weights, (n_rows, costly.shape[1] + 1))
        costs = _one_an_option(costs, costly.shape[:2])
    else:
        raise ValueError(
            f"v must have the shape of t, {first.shape}, or ({n_rows}, n_options, {n_classes}) "
            f"for several options; got {costly.shape}."
        )
    return _Options(
        scores=np.concatenate([first[None], costly.swapaxes(0, 1)]),
        weights=weights,
        costs=np.hstack([np.zeros((n_rows, 1)), costs]),
        y=as_class_indices(y, n_rows, n_classes),
    )


def _error_costs(cost_matrix: ArrayLike | None, n_classes: int) -> Floats:
    return 1 - np.eye(n_classes) if cost_matrix is None else as_cost_matrix(cost_matrix, n_classes)


def _one_a_row(values: Floats, n_rows: int, name: str) -> Floats:
    if values.shape not in [(), (n_rows,)]:
        raise ValueError(f"{name} must be a number or have shape ({n_rows},); got {values.shape}.")
    return np.broadcast_to(values, n_rows)[:, None]


def _one_an_option(costs: Floats, shape: tuple[int, ...]) -> Floats:
    try:
        return np.broadcast_to(costs, shape)
    except ValueError:
        raise ValueError(
            f"c must broadcast to (n_samples, n_options) = {shape}; got {costs.shape}. "
            "Pass one cost a row as a column."
        ) from None


def _check_router_rows(weights: Floats, shape: tuple[int, int]) -> None:
    if weights.shape != shape:
        raise ValueError(
            f"r must have shape {shape}, a column for the first stage and one for each option "
            f"of v; got {weights.shape}."
        )
    if (np.abs(weights.sum(axis=1) - 1) > _ROUNDING).any():
        raise ValueError("Each row of r must sum to 1: pass the router's probabilities.")
