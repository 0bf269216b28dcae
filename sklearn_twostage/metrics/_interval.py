"""From a value for each row to their mean and its confidence interval."""

import numpy as np
from scipy import stats

from .._typing import Floats

#: Student's quantile overflows with fewer degrees of freedom than about this.
_LEAST_FREEDOM = 0.05
#: The correction for a mean's skewness is a series, which breaks down at about 0.5.
_MOST_SKEWNESS = 0.4


def mean_interval(
    values: Floats, weight: Floats, confidence: float, *, skewed: bool = False
) -> tuple[float, float, float]:
    """Return a weighted mean and the two ends of its confidence interval.

    The rows are independent draws and the weights say how much each matters, so their scale
    is irrelevant. Equal weights give Student's interval. One row gives NaN for both ends.
    ``skewed`` allows for a long tail, such as the few rows of a log that stand for many.
    """
    values, weight = values[weight > 0], weight[weight > 0]
    if len(values) < 2:
        return float(values[0]), np.nan, np.nan
    mean, low, high = _student(values, weight, confidence)
    if skewed:
        low, high = mean + (high - mean) * _stretch(weight * (values - mean), confidence)
    # If one row holds nearly all the weight, the interval grows without bound. Yet no weights can
    # move a mean outside the values, so uneven ones may widen the interval only up to their range.
    _, even_low, even_high = _student(values, np.ones(len(values)), confidence)
    floor = min(float(values.min()), even_low, mean)
    ceiling = max(float(values.max()), even_high, mean)
    return mean, max(low, floor), min(high, ceiling)


def _student(values: Floats, weight: Floats, confidence: float) -> tuple[float, float, float]:
    share = weight / weight.sum()
    mean, effective_rows = float(share @ values), 1 / (share @ share)
    freedom = max(effective_rows - 1, _LEAST_FREEDOM)
    variance = np.sum((share * (values - mean)) ** 2) * effective_rows / freedom
    half_width = float(stats.t.ppf((1 + confidence) / 2, freedom) * np.sqrt(variance))
    return mean, mean - half_width, mean + half_width


def _stretch(terms: Floats, confidence: float) -> Floats:
    """Return the ends of an interval, in half widths, that misses equally often on both sides.

    A sample that lacks the tail's rare values has both too low a mean and too small an error. This
    inverts Hall's (1992) cubic, ``((1 + a t / 3)**3 - 1) / a + a / 6`` for a mean of skewness
    ``a``, which makes Student's statistic ``t`` symmetric.
    """
    terms = terms / (np.linalg.norm(terms) or 1)
    a = np.clip(np.sum(terms**3), -_MOST_SKEWNESS, _MOST_SKEWNESS)
    z = stats.norm.ppf((1 + confidence) / 2)
    shifted = np.array([z, -z]) - a / 6
    root = np.cbrt(1 + a * shifted)
    return -3 * shifted / (root**2 + root + 1) / z  # 3 (root - 1) / a, without dividing by a
