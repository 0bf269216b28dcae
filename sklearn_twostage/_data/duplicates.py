"""Tell copies of a row from rows that merely agree, and measure how much data there is.

A draw is one independent observation. Oversampling or a bad join turns it into several rows, which
must stay on one side of every split and are no more evidence than one. In a table of few discrete
cells, though, equal rows are separate draws, and holding a whole cell out would ruin the fit.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from .._typing import Bools, Floats, Ints, Table
from .row_hash import row_uniforms
from .tables import MAX_DENSE_COLUMNS, column_values

#: A row may repeat by chance if independent columns would give this many of it. The bar is low
#: because real columns depend on each other, which makes chance repeats commoner.
_CHANCE_REPEATS = 0.05
#: No row is a copy if all repeats together are within so many standard errors of chance.
_CHANCE_ERRORS = 2.0
#: A row with more repeats than this, and with over this share of all pairs of equal rows, is a
#: common state, such as "all zeros". Whatever makes copies makes them of many rows.
_COMMON_REPEATS, _COMMON_SHARE = 20, 0.25
#: A column is a measurement if it has more values than this, and than this share of the rows.
_MANY_VALUES, _MEASURED_SHARE = 50, 0.75


def find_duplicates(
    tables: Sequence[Table], y: np.ndarray, groups: np.ndarray | None = None
) -> Ints:
    """Return for each row the position of the first row of its draw.

    Copies agree in every cell, in y and in their group. Text that never repeats, as in a column of
    identifiers, doesn't count.
    """
    alone = np.arange(len(y))
    cells = first_equal_rows(tables)
    outcomes = y.reshape(len(y), -1)
    first = first_equal_rows([outcomes], cells)
    if (first == alone).all():
        return alone
    distinct, pattern, counts = np.unique(first, return_inverse=True, return_counts=True)
    few = max(_MANY_VALUES, _MEASURED_SHARE * len(distinct))
    expected = expected_repeats([*tables, outcomes], distinct, few)
    # Among many unlikely repeats a few do happen, as birthdays coincide.
    if len(y) - len(distinct) <= (pairs := expected.sum() / 2) + _CHANCE_ERRORS * np.sqrt(pairs):
        return alone
    honest = expected >= _CHANCE_REPEATS
    honest |= np.bincount(cells[distinct])[cells[distinct]] > 1  # the same cells with another y
    honest |= (counts > _COMMON_REPEATS) & (counts**2 > _COMMON_SHARE * (counts @ counts))
    if 2 * honest[counts > 1].sum() > (counts > 1).sum():  # repeats are in this table's nature
        return alone
    duplicates = np.where(honest[pattern], alone, first)
    return duplicates if groups is None else first_equal_rows([groups[:, None]], duplicates)


def join_bare_copies(duplicates: Ints, twins: Ints, bare: Bools) -> Ints:
    """Give each ``bare`` row, which has no result, the draw of a twin that has some.

    ``twins`` are the draws by the cheap columns alone. An order and its result may be two records.
    """
    with_results = np.full(len(duplicates), -1)
    with_results[twins[~bare]] = duplicates[~bare]
    return np.where(bare & (with_results[twins] >= 0), with_results[twins], duplicates)


def _columns(tables: Sequence[Table]) -> Iterator[np.ndarray]:
    """Yield columns of numbers that are equal where the tables' cells are."""
    for table in tables:
        if sparse.issparse(table) and table.shape[1] > MAX_DENSE_COLUMNS:
            yield from [row_uniforms(table)] * 2  # twice, as so many columns never agree by chance
            continue
        columns = table.tocsc() if sparse.issparse(table) else table
        for j in range(table.shape[1]):
            values = column_values(columns, j)[0]
            if values.dtype != object:
                yield values
            elif len(set(hashes := [hash(str(x)) for x in values])) < len(hashes):
                yield np.array(hashes)


def first_equal_rows(tables: Sequence[Table], start: Ints | None = None) -> Ints:
    """Return each row's first equal, among the rows that share its value of ``start``."""
    first = np.arange(tables[0].shape[0])
    tied, key = first.copy(), (0 * first if start is None else start).astype(np.int64)
    for column in _columns(tables):
        codes = np.unique(column[tied], return_inverse=True)[1]
        _, index, key, counts = np.unique(
            key * len(first) + codes, return_index=True, return_inverse=True, return_counts=True
        )
        first[tied] = tied[index][key]
        tied, key = tied[counts[key] > 1], key[counts[key] > 1]
        if not len(tied):  # as after the first continuous column
            break
    return first


def expected_repeats(tables: Sequence[Table], distinct: Ints, few: float = 0) -> Floats:
    """Return how often each distinct row would occur if its cells were independent.

    In a column with more than ``few`` values, only other rows show that a value can come again.
    """
    expected = np.full(len(distinct), float(tables[0].shape[0]))
    for column in _columns(tables):
        _, codes, counts = np.unique(column[distinct], return_inverse=True, return_counts=True)
        expected *= (counts[codes] - (len(counts) > few)) / len(distinct)
        if expected.sum() < _CHANCE_REPEATS:
            break
    return expected


def as_evidence(weight: Floats, duplicates: Ints) -> Floats:
    """Scale weights so that their sum is the effective number of independent draws.

    That number is Kish's ``sum(W)**2 / sum(W**2)``, where W holds each draw's total weight: so
    many equal draws give a mean as precise as the weighted one. It is continuous in the weights,
    ignores their unit, and is the same for a row of weight k as for k copies of it.
    """
    weight = weight / weight.max()
    totals = np.bincount(duplicates, weight)
    return weight * (totals.sum() / (totals @ totals))


def merge_copies(weight: Floats, duplicates: Ints) -> tuple[Floats, Ints]:
    """Give each draw's whole weight to its first row.

    Also return, for each row that had weight, the place of that first row among those that now do.
    """
    rows = np.flatnonzero(weight)
    _, first, draw = np.unique(duplicates[rows], return_index=True, return_inverse=True)
    merged = np.bincount(rows[first[draw]], weight[rows], len(weight)).astype(float)
    return merged, np.searchsorted(np.sort(first), first[draw])


def keep_together(splits: list[tuple[Ints, Ints]], duplicates: Ints) -> list[tuple[Ints, Ints]]:
    """Move all copies to where the splits have one of them.

    That one is taken at random. The first would put all of an oversampled class into one fold.
    """
    if len(np.unique(duplicates)) == len(duplicates):
        return splits
    shuffled = np.random.default_rng(0).permutation(len(duplicates))
    chosen = np.empty(duplicates.max() + 1, dtype=np.intp)
    chosen[duplicates[shuffled]] = shuffled

    def follow(rows: Ints) -> Ints:
        return np.flatnonzero(np.isin(chosen[duplicates], rows))

    return [(follow(train), follow(test)) for train, test in splits]
