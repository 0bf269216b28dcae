"""The arithmetic behind reports and curves: arrays in, numbers out."""

import numpy as np
from scipy import stats

from .._typing import Floats, Ints

_CASCADE_FOLDS = 5


def mean_interval(values: Floats, weight: Floats, confidence: float) -> tuple[float, float, float]:
    """Return a weighted mean and the two ends of its confidence interval.

    The rows are independent draws and the weights say how much each matters, so their scale
    is irrelevant. Equal weights give Student's interval. One row gives NaN for both ends.
    """
    share = weight / weight.sum()
    mean = float(share @ values)
    if np.count_nonzero(share) < 2:
        return mean, np.nan, np.nan
    effective_rows = 1 / (share @ share)
    freedom = max(effective_rows - 1, np.finfo(float).eps)
    variance = np.sum((share * (values - mean)) ** 2) * effective_rows / freedom
    half_width = float(stats.t.ppf((1 + confidence) / 2, freedom) * np.sqrt(variance))
    return mean, mean - half_width, mean + half_width


def running_totals(priority: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Add up `values` (n, m) from the highest priority down, taking tied rows together.

    Returns the distinct priorities in descending order after a leading infinity, and for
    each the totals over the rows of at least that priority.
    """
    order = np.argsort(-priority, kind="stable")
    ranked = priority[order]
    ends = np.r_[ranked[1:] != ranked[:-1], True]
    totals = np.cumsum(values[order], axis=0)[ends]
    return np.r_[np.inf, ranked[ends]], np.vstack([np.zeros(values.shape[1]), totals])


def cascade_route(doubt: Floats, loss: Floats, weight: Floats) -> Ints:
    """Route each row by a confidence cascade that was tuned on other rows.

    The cascade sends rows whose `doubt` reaches a threshold to one costly option. `loss` has
    shape (n, L + 1) and holds the cost of the error plus the price under every option.
    """
    route = np.zeros(len(doubt), dtype=np.intp)
    # Dealing the rows out in order of doubt needs no seed and gives every fold the whole range.
    ranked = np.argsort(doubt, kind="stable")
    ranked = ranked[weight[ranked] > 0]
    saving = weight[:, None] * (loss[:, :1] - loss[:, 1:])
    if len(ranked) < 2:
        return route
    for fold in range(_CASCADE_FOLDS):
        scored = ranked[fold::_CASCADE_FOLDS]
        tuned = np.delete(ranked, slice(fold, None, _CASCADE_FOLDS))
        thresholds, totals = running_totals(doubt[tuned], saving[tuned])
        thresholds[-1] = -np.inf
        best, option = np.unravel_index(totals.argmax(), totals.shape)
        route[scored] = (option + 1) * (doubt[scored] >= thresholds[best])
    return route
