"""From a value for each row to their mean and its confidence interval.

Student's interval fails where a rare, dear error decides the mean: a sample that lacks such errors
has both too low a mean and too small a spread. So each end allows for one more draw, as extreme as
any can be, and is a quantile of the Bayesian bootstrap of that larger sample (Gaffke's bound). For
values of 0 and 1 that is Clopper and Pearson's interval, and on many rows it tends to Student's.
The quantile comes from three moments, so nothing is drawn at random.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtrit

from .._storage.codec import stored
from .._typing import Floats, Ints

#: The least and the greatest value that a row could have had. Either may be infinite.
Bounds = tuple[Any, Any]
#: A rare error may hit all of a cluster up to this size, as an illness does a patient's visits.
_SMALL_CLUSTER = 20


@stored("sample_mean")
@dataclass(frozen=True)
class SampleMean:
    """A mean, or several, with all that their intervals need.

    A draw's *term* is its share of the weight times its distance from the mean.
    """

    mean: Any
    squares: Any  # the sum of the terms' squares
    cubes: Any
    share: Any  # the weight of one more draw
    below: Any  # its least and its greatest term
    above: Any
    n_draws: float  # effective numbers: without copies,
    n_clusters: float  # and of groups of dependent rows

    def margins(self, tail: Any) -> tuple[Any, Any]:
        """Return how far below and above the mean the truth lies, each with the chance ``tail``."""
        # Few clusters say little about their own spread. This is Korn and Graubard's correction.
        few, many = (stdtrit(max(n - 1, 1), 1 - tail) for n in (self.n_clusters, self.n_draws))
        down, up = (
            self._margin(-self.below, -self.cubes, tail),
            self._margin(self.above, self.cubes, tail),
        )
        return down * few / many, up * few / many

    def _margin(self, extreme: Any, cubes: Any, tail: Any) -> Any:
        u, shift = self.share, extreme / (1 + self.share)
        n = 1 + 1 / u
        variance = (self.squares + (1 + u) * shift**2) / (1 + u) ** 2 * n / (n + 1)
        third = (cubes - 3 * u * shift * self.squares + (1 - u**2) * shift**3) / (1 + u) ** 3
        spread = np.sqrt(variance)
        skewness = 2 * third * n**2 / ((n + 1) * (n + 2)) / np.where(spread**3 > 0, spread**3, 1)
        # Wilson and Hilferty's quantile of a gamma law, in a form that allows a skewness of zero.
        a = ndtri(1 - tail) / 6 - skewness / 36
        return np.maximum(shift + spread * 2 * a * (3 + 3 * skewness * a + (skewness * a) ** 2), 0)


@dataclass(frozen=True)
class Draws:
    """Rows as evidence. The weights say how much each matters, so their scale is irrelevant.

    Rows that share a number in ``copies`` are one draw, and those that share one in ``clusters``
    depend on one another. Copies share a cluster.
    """

    weight: Floats
    copies: Ints
    clusters: Ints

    def take(self, rows: Any) -> "Draws":
        return Draws(self.weight[rows], self.copies[rows], self.clusters[rows])

    @cached_property
    def _adders(self) -> list[Any]:
        """The matrices that add up each draw's rows, and each cluster's."""
        rows = np.arange(len(self.weight))
        codes = (np.unique(part, return_inverse=True)[1] for part in (self.copies, self.clusters))
        return [sparse.csr_matrix((np.ones(len(rows)), (code, rows))) for code in codes]

    def sample_mean(
        self, values: Floats, bounds: Bounds, among: Floats | None = None
    ) -> SampleMean:
        """Summarise a vector, or each column of a matrix. ``among`` divides it by another mean."""
        mass = self.weight if among is None else self.weight * among
        share, parts = mass / mass.sum(), (values.T * (self.weight / mass.sum())).T
        mean = parts.sum(axis=0)
        terms = parts - np.multiply.outer(share, mean)
        alone, together = (adder @ terms for adder in self._adders)
        of_draw, of_cluster = (float(((adder @ share) ** 2).sum()) for adder in self._adders)
        squares, if_independent = (together**2).sum(axis=0), (alone**2).sum(axis=0)
        # The further draw is a cluster. A whole hospital of extreme rows would swamp the interval,
        # so of a large one it is only as many rows as go together in the sample: the design effect.
        varies = if_independent > 1e-24 * of_draw * mean**2
        effect = np.where(varies, squares / np.where(varies, if_independent, 1), np.inf)
        further = np.minimum(of_draw * np.maximum(effect, _SMALL_CLUSTER), of_cluster)
        typical, ends = np.sqrt(squares * of_cluster), []
        for sign, bound in zip((-1, 1), bounds, strict=True):
            seen = (sign * together).max(axis=0)
            # Without a bound, the next record beats the last by about a standard deviation.
            possible = np.where(np.isinf(bound), seen + typical, further * sign * (bound - mean))
            ends.append(sign * np.maximum(seen, possible))
        cubes = (together**3).sum(axis=0)
        return SampleMean(
            mean, squares, cubes, further, ends[0], ends[1], 1 / of_draw, 1 / of_cluster
        )

    def interval(
        self, values: Floats, bounds: Bounds, confidence: float, among: Floats | None = None
    ) -> tuple[float, float, float]:
        """Return the mean and the two ends of its interval, which one cluster leaves NaN.

        All three lie within the bounds, which the values of a log's estimate need not.
        """
        mass = self.weight if among is None else self.weight * among
        if mass.sum() <= 0:
            return np.nan, np.nan, np.nan
        found = self.sample_mean(values, bounds, among)
        mean = float(np.clip(found.mean, *bounds))
        if np.ptp(self.clusters[mass != 0]) == 0:
            return mean, np.nan, np.nan
        down, up = found.margins((1 - confidence) / 2)
        return mean, float(max(mean - down, bounds[0])), float(min(mean + up, bounds[1]))
