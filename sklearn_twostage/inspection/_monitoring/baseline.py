"""What the reference leads one to expect of other rows, and how far off that may be by chance.

A ridge regression predicts some scores from what was known of a row before. The test is of their
mean residual in a batch. On rows like the reference's that mean is zero however poor the fit is.
In another population it stays near zero if the basis can express *either* the scores' conditional
mean or the ratio of the two populations' densities, since least squares also balances the basis.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, stdtr

from ..._storage.codec import stored
from ..._typing import Floats, Ints

#: The ridge, per unit of the basis' total variance. It is light, so that the basis is balanced.
_RIDGE = 0.5
#: What the basis misses may bias a mean by this many standard deviations of a row, for each unit
#: of Mahalanobis distance between the populations.
_MISFIT = 0.1


class Comparison(NamedTuple):
    """The mean of each score in a batch, beside what was expected of those rows."""

    observed: Floats
    expected: Floats
    error: Floats  # the standard error of their difference
    degrees: int
    n_batch: float = np.nan  # the independent rows that each side is worth
    n_reference: float = np.nan

    @property
    def excess(self) -> Floats:
        return self.observed - self.expected

    def p_values(self) -> Floats:
        """Return the chance of as large a difference, either way."""
        return 2 * stdtr(self.degrees, -np.abs(self.excess) / self.error)

    def p_values_of_rare_events(self) -> Floats:
        """Return the chance of as many events or more, for scores of 0 and 1.

        Given their number on both sides, the batch's is binomial. The reference is allowed one more
        than it had, since a range that it sets itself has two ends.
        """
        events, usual = self.observed * self.n_batch, self.expected.clip(0) * self.n_reference + 1
        share = self.n_batch / (self.n_batch + self.n_reference)
        return np.where(events > 0, betainc(events.clip(1e-9), usual + 1, share), 1.0)


@stored("monitor_baseline")
@dataclass(frozen=True)
class Baseline:
    n_rows: int
    n_clusters: int
    centre: Floats  # of the basis
    inverse: Floats  # of its penalised Gram matrix
    n_parameters: float
    mean: Floats  # of the scores
    coef: Floats
    variance: Floats  # of their leave-one-out residuals

    @classmethod
    def fit(cls, basis: Floats, scores: Floats, clusters: Ints) -> "Baseline":
        n_rows, centre, mean = len(basis), basis.mean(axis=0), scores.mean(axis=0)
        basis, scores = basis - centre, scores - mean
        gram = basis.T @ basis
        ridge = max(_RIDGE * np.trace(gram) / n_rows, _RIDGE)
        inverse = np.linalg.inv(gram + ridge * np.eye(len(gram)))
        smoother = basis @ inverse
        coef, leverage = smoother.T @ scores, (smoother * basis).sum(axis=1)
        residuals = (scores - basis @ coef) / (1 - leverage - 1 / n_rows)[:, None]
        sizes = n_rows, len(np.unique(clusters))
        variance = long_run_variance(residuals, clusters)
        return cls(*sizes, centre, inverse, float(leverage.sum()), mean, coef, variance)

    def predict(self, basis: Floats) -> Floats:
        return self.mean + (basis - self.centre) @ self.coef

    def compare(self, basis: Floats, scores: Floats, clusters: Ints) -> Comparison:
        n_rows, expected = len(basis), self.predict(basis)
        residuals = scores - expected
        # A sample that lacks a rare event understates its variance, so the larger of the two
        # counts. Two constants that differ have the variance of one odd row among them.
        variance = np.maximum(self.variance, long_run_variance(residuals, clusters))
        variance = np.maximum(variance, residuals.mean(axis=0) ** 2 / n_rows + 1e-12)
        leverage, n_clusters = sum(self.leverage(basis)), len(np.unique(clusters))
        error = np.sqrt(variance * (1 / n_rows + leverage))
        degrees = max(min(n_clusters, self.n_clusters) - 1, 1)
        sizes = n_clusters, self.n_clusters / self.n_rows / leverage
        return Comparison(scores.mean(axis=0), expected.mean(axis=0), error, degrees, *sizes)

    def leverage(self, basis: Floats) -> tuple[float, float]:
        """Return the squared error of the mean prediction for some rows, over a row's variance.

        One part is the reference's sampling noise, and the other allows for what the basis misses.
        """
        shift = basis.mean(axis=0) - self.centre
        distance = self.n_rows * float(shift @ self.inverse @ shift)
        by_chance = self.n_parameters * (1 / len(basis) + 1 / self.n_rows)
        return (1 + distance) / self.n_rows, _MISFIT**2 * max(distance - by_chance, 0)


def long_run_variance(values: Floats, clusters: Ints) -> Floats:
    """Return the variance of each column's mean, times the number of rows. Those may be alike."""
    codes = np.unique(clusters, return_inverse=True)[1]
    sums = np.zeros((codes.max() + 1, values.shape[1]))
    np.add.at(sums, codes, values - values.mean(axis=0))
    return (sums**2).sum(axis=0) / len(values) * len(sums) / max(len(sums) - 1, 1)
