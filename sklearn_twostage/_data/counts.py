"""Tell a table of cells with their frequencies from a sample with weights.

A weight says how much a row matters, and adds no evidence. But ``value_counts`` and an oracle's
``support`` give one row for all the draws of a cell, and holding that row out would hide the cell
from the stage. Such a table gives itself away: no row occurs twice, though a sample on so few
values would be full of repeats.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from .._typing import Floats, Ints, Table
from .duplicates import expected_repeats, first_equal_rows

#: A sample that should hold this many pairs of equal rows has none less than once in a thousand.
_PAIRS = 7.0
#: Otherwise a table must hold this share of all combinations of its X, its Z and its y. With fewer
#: rows than the second number, its weights may then be in any unit.
_FILLED, _FEW_ROWS = 0.25, 56
#: So few values are no measurement, even if each occurs once.
_FEW_VALUES = 4
#: Shares stand for a sample of this size, and counts for no more than the second.
_POPULATION_ROWS, _MAX_ROWS = 10_000, 100_000
#: A cell that is scaled to those sizes keeps enough rows to be in every fold.
_LEAST_ROWS = 6
#: Probabilities that someone typed in hundredths are not the shares of a sample of 100.
_LEAST_SAMPLE = 100


def rows_per_cell(
    tables: Sequence[Table], y: np.ndarray, weight: Floats, groups: np.ndarray | None = None
) -> Ints | None:
    """Return how many rows each row stands for, or None unless the weights are frequencies.

    The weights are positive. The rows of a cell should share its weight equally.
    """
    if (weight == 1).all():
        return None
    n_rows, outcomes = len(y), y.reshape(len(y), -1)
    tables = [*tables, *([] if groups is None else [groups[:, None]])]
    cell = first_equal_rows(tables)
    if (first_equal_rows([outcomes], cell) != np.arange(n_rows)).any():
        return None
    outcome, are_shares = first_equal_rows([outcomes]), bool(np.isclose(weight.sum(), 1))
    by_class = (weight == weight[outcome]).all() and len(np.unique(outcome)) < n_rows / 2
    if by_class and np.ptp(weight) and not are_shares:
        return None
    counts = _as_counts(weight)
    are_frequencies = counts is not None or are_shares
    pairs = expected_repeats([*tables, outcomes], np.arange(n_rows)).sum() / 2
    # Rows that differ only in y tell how many would agree in y too. But soft labels, which are
    # neither counts nor shares, list every row of any table once for each class.
    if are_frequencies and (same := _pairs(outcome) / _pairs(0 * outcome)) < 1:
        pairs = max(pairs, _pairs(cell) * same / (1 - same))
    # Columns that depend on each other, such as a town and its region, hide repeats from that
    # estimate. So does a y that has one value a cell, such as the cell's mean.
    sizes = [len(np.unique(first_equal_rows([table]))) for table in tables if table.shape[1]]
    y_follows = are_frequencies and len(np.unique(cell)) == n_rows
    sizes.append(2 if y_follows else len(np.unique(outcome)))
    is_grid = max(sizes) <= max(n_rows / 2, _FEW_VALUES) and n_rows >= _FILLED * prod(sizes)
    if pairs < _PAIRS and not (is_grid and (are_frequencies or n_rows < _FEW_ROWS)):
        return None
    if counts is not None and counts.sum() <= _MAX_ROWS:
        return counts.astype(np.intp)
    size = _POPULATION_ROWS if counts is None else _MAX_ROWS
    least = min(_LEAST_ROWS, 1 + _MAX_ROWS // n_rows)
    rows = np.maximum(np.round(size * weight / weight.sum()), least)
    return (rows if counts is None else np.minimum(rows, counts)).astype(np.intp)


def _pairs(first: Ints) -> float:
    sizes = np.bincount(first)
    return max(float(sizes @ (sizes - 1)) / 2, 1e-9)


def _as_counts(weight: Floats) -> Floats | None:
    """Return whole weights as they are, and the counts behind shares that go down to one row."""
    if (weight == np.round(weight)).all():
        return weight
    counts = np.round(multiples := weight / weight.min())
    is_sample = np.isin([2, 3], counts).all() and counts.sum() > _LEAST_SAMPLE
    return counts if is_sample and np.allclose(multiples, counts, rtol=1e-9) else None
