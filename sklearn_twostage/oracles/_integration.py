"""Expectations as weighted sums, each with an estimate of its error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from .._data.checks import check_number
from .._typing import Bools, Floats

N_REPLICATES = 8
N_POINTS = 2**16


@dataclass(frozen=True)
class Points:
    """Rows that stand for a whole population.

    `weights` has one row a replicate, and each row sums to 1. The points are stored one
    replicate after another. A single replicate means that the sum is exact.
    """

    X: Floats
    Z: list[Floats]
    weights: Floats

    def mean(self, values: Floats | Bools) -> tuple[float, float]:
        """Return the expectation of `values` and its standard error."""
        means = (self.weights * values.reshape(self.weights.shape)).sum(axis=1)
        if len(means) == 1:
            return float(means[0]), 0.0
        return float(means.mean()), float(means.std(ddof=1) / np.sqrt(len(means)))


def sobol_replicates(n_points: int, n_dimensions: int) -> tuple[Floats, Floats]:
    """Return independently scrambled Sobol' points inside the unit cube, and their weights.

    The scrambles are fixed, so that a risk is the same on every call and two models are
    compared on the same points.
    """
    check_number(n_points, "n_points", integer=True, at_least=2 * N_REPLICATES)
    exponent = int(np.ceil(np.log2(n_points / N_REPLICATES)))
    replicates = [
        qmc.Sobol(n_dimensions, bits=30, seed=seed).random_base2(exponent)
        for seed in range(N_REPLICATES)
    ]
    # The points are multiples of 2**-30; half a step keeps them off 0, where quantiles diverge.
    return np.vstack(replicates) + 2.0**-31, np.full((N_REPLICATES, 2**exponent), 2.0**-exponent)


def midpoint_rule(
    function: Callable[[Floats], Floats], low: float, high: float, n_cells: int
) -> tuple[float, float]:
    """Integrate a continuous function; the error is the change from half as many cells.

    The integrands here have kinks at unknown places, where higher-order rules gain nothing.
    """
    fine, coarse = (
        (high - low) * function(low + (high - low) * (np.arange(n) + 0.5) / n).mean()
        for n in (n_cells, n_cells // 2)
    )
    return float(fine), float(abs(fine - coarse))
