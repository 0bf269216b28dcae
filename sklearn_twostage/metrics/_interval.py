"""From a value for each row to their mean and its confidence interval."""

import numpy as np
from scipy import stats

from .._typing import Floats

#: Student's quantile overflows with fewer degrees of freedom than about this.
_LEAST_FREEDOM = 0.05


def mean_interval(values: Floats, weight: Floats, confidence: float) -> tuple[float, float, float]:
    """Return a weighted mean and the two ends of its confidence interval.

    The rows are independent draws and the weights say how much each matters, so their scale
    is irrelevant. Equal weights give Student's interval. One row gives NaN for both ends.
    """
    values, weight = values[weight > 0], weight[weight > 0]
    if len(values) < 2:
        return float(values[0]), np.nan, np.nan
    mean, low, high = _student(values, weight, confidence)
    # If one row holds nearly all the weight, the interval grows without bound. Yet no weights can
    # move a mean outside the values, so uneven ones may widen the interval only up to their range.
    _, even_low, even_high = _student(values, np.ones(len(values)), confidence)
    floor, ceiling = min(values.min(), even_low, mean), max(values.max(), even_high, mean)
    return mean, float(max(low, floor)), float(min(high, ceiling))


def _student(values: Floats, weight: Floats, confidence: float) -> tuple[float, float, float]:
    share = weight / weight.sum()
    mean, effective_rows = float(share @ values), 1 / (share @ share)
    freedom = max(effective_rows - 1, _LEAST_FREEDOM)
    variance = np.sum((share * (values - mean)) ** 2) * effective_rows / freedom
    half_width = float(stats.t.ppf((1 + confidence) / 2, freedom) * np.sqrt(variance))
    return mean, mean - half_width, mean + half_width
