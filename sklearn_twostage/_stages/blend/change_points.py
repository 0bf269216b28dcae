"""Find the values of a column at which y changes abruptly.

Smooth learners blur such a change point, and binned ones miss it by up to a bin.
"""

from dataclasses import dataclass

import numpy as np

from ..._storage.codec import stored
from ..._typing import Floats, Ints

#: A change point's chi-squared statistic must reach this. Noise hardly exceeds 30 in a million
#: tries.
_EVIDENCE = 40
#: The most change points in a column, and in all.
_MAX_IN_COLUMN, _MAX_CHANGE_POINTS = 12, 24


@stored("change_points")
@dataclass(frozen=True)
class ChangePoints:
    """Pairs of a column and a cut. Called on a table, tells which cuts each row exceeds."""

    column: Ints
    cut: Floats

    def __call__(self, columns: Floats) -> Floats:
        return 1.0 * (columns[:, self.column] > self.cut)


def find_change_points(columns: Floats, truth: Floats, seed: int) -> ChangePoints:
    """Compare the mean truth of the rows just below each value with that of the rows just above.

    The windows are so short that a smooth trend hardly shows in them. That a few cuts were chosen
    on all rows flatters the held-out outputs by no more than a row for each.
    """
    # Shuffled, so that a table sorted by y does not order the rows of equal value.
    rows = np.random.default_rng(seed).permutation(len(columns))
    truth = (truth - truth.mean(axis=0))[rows]
    squares = np.column_stack([truth, (truth**2).sum(axis=1)]).T.copy()
    # A window in which y is constant must not make any difference look certain.
    least_variance = 0.05 * squares[-1].mean() + 1e-300
    size = max(int(0.7 * np.sqrt(len(rows))), 10)
    found = []
    for j, column in enumerate(columns.T):
        column = column[rows]
        if not ((column > column.min()) & (column < column.max())).any():
            continue  # a flag is its own change point
        order = np.argsort(column)
        values, sums = column[order], squares.take(order, axis=1).cumsum(axis=1)
        at = size + np.flatnonzero(np.diff(values[size : len(rows) - size + 1]))
        middle = sums.take(at, axis=1)
        below = (middle - sums.take(at - size, axis=1)) / size
        above = (sums.take(at + size, axis=1) - middle) / size
        variance = (below[-1] + above[-1] - (below[:-1] ** 2 + above[:-1] ** 2).sum(axis=0)) / 2
        evidence = size / 2 * ((above[:-1] - below[:-1]) ** 2).sum(axis=0)
        evidence /= np.maximum(variance, least_variance)
        for _ in range(_MAX_IN_COLUMN):
            if evidence.max(initial=0) < _EVIDENCE:
                break
            best = evidence.argmax()
            found.append((-evidence[best], j, (values[at[best]] + values[at[best] + 1]) / 2))
            evidence[np.abs(at - at[best]) < size] = 0
    strongest = np.reshape(sorted(found)[:_MAX_CHANGE_POINTS], (-1, 3))
    return ChangePoints(strongest[:, 1].astype(np.intp), strongest[:, 2])
