"""What a router sees of a row. All of it is a function of the cheap columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .._learners.kernel import Kernel, KernelMap
from .._typing import Floats, Matrix

_KNOTS = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 9])


@dataclass(frozen=True)
class CheapView:
    """Numeric cheap columns, the first stage's features, and its initial probabilities.

    The probabilities come from the first stage as trained on all rows, and stay frozen while
    the stages specialise. That keeps each stage's problem convex.
    """

    columns: Matrix
    features: Matrix
    proba: Floats
    regret: Floats

    def take(self, rows: Any) -> "CheapView":
        return CheapView(self.columns[rows], self.features[rows], self.proba[rows], self.regret)

    def margin(self) -> tuple[Floats, Floats]:
        """Return a basis of functions of the margin, and the first stage's expected error.

        A router that is linear in X can't say "defer near the boundary" without them.
        """
        by_cost = np.sort(self.proba @ self.regret, axis=1)
        error, gap = by_cost[:, 0], by_cost[:, 1] - by_cost[:, 0]
        log_odds = np.log1p(gap / (error + 1e-12))
        knot = np.interp(log_odds, _KNOTS, np.arange(len(_KNOTS)))
        hats = np.maximum(1 - np.abs(knot[:, None] - np.arange(len(_KNOTS))), 0)
        return np.column_stack([hats, 3 * error, 3 * error**2, 1.5 * (1 - gap)]), error


class Neighbourhoods:
    """A small Gaussian kernel on the cheap columns, damped so that outliers stay within reach."""

    def __init__(self, columns: Matrix, weight: Floats, seed: int) -> None:
        self.kernel_map = KernelMap(Kernel(n_components=120), seed).fit(_damp(columns), weight)

    def __call__(self, columns: Matrix) -> Floats:
        return self.kernel_map.transform(_damp(columns))


def _damp(columns: Matrix) -> Matrix:
    return columns.arcsinh() if sparse.issparse(columns) else np.arcsinh(columns)
