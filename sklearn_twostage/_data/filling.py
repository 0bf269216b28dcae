"""Write cells into a copy of a table."""

import sys
from typing import Any

import numpy as np
from scipy import sparse

from .._typing import Ints, Table
from .cells import is_missing
from .tables import column_labels, column_values, is_frame, is_pandas, is_polars, take_rows


def with_columns(table: Table, labels: list[Any]) -> Table:
    """Return a frame with these columns in this order. Those that it lacks are missing."""
    if is_pandas(table):
        return table.reindex(columns=labels)
    pl = sys.modules["polars"]
    absent = [pl.lit(None, pl.Float64).alias(name) for name in labels if name not in table.columns]
    return table.with_columns(absent).select(labels)


def dense_column(table: Table, position: int) -> tuple[np.ndarray, bool]:
    """Do as ``column_values``, for a sparse matrix too."""
    if sparse.issparse(table):
        return table[:, [position]].toarray()[:, 0], False
    return column_values(table, position)


def blank(table: Table, columns: Ints) -> Table:
    """Return a copy in which the given columns are missing."""
    if is_pandas(table):
        table = table.copy()
        for j in columns:
            table.isetitem(int(j), table.iloc[:, j].where(np.zeros(len(table), dtype=bool)))
        return table
    if is_polars(table):
        return table.with_columns(table.to_series(int(j)).clear(len(table)) for j in columns)
    gaps = np.full((table.shape[0], len(columns)), np.nan)
    return fill(table, np.arange(table.shape[0]), columns, gaps)


def fill(table: Table, rows: Ints, columns: Ints, values: Table) -> Table:
    """Return a copy with ``values`` at these positions. Types widen to hold them."""
    if is_frame(table):
        return _fill_frame(table, rows, columns, values)
    cells = values.toarray() if sparse.issparse(values) else _as_cells(values)
    numeric = table.dtype.kind in "biuf" and cells.dtype.kind in "biuf"
    if sparse.issparse(table):
        filled = table.astype(np.float64).tolil()
        filled[np.ix_(rows, columns)] = cells
        return filled.tocsr()
    filled = table.astype(np.result_type(table, cells) if numeric else object)
    filled[np.ix_(rows, columns)] = cells
    return filled


def _as_cells(values: Table) -> np.ndarray:
    return values.to_numpy() if is_frame(values) else values


def _fill_frame(table: Table, rows: Ints, columns: Ints, values: Table) -> Table:
    """Stack each new column under the old one, so that the library picks their common type."""
    source = np.arange(len(table))
    source[rows] = len(table) + np.arange(len(rows))
    labels = column_labels(table) or ()
    table = table.copy() if is_pandas(table) else table
    for k, j in enumerate(columns.tolist()):
        if is_pandas(table):
            pd = sys.modules["pandas"]
            old = table.iloc[:, j]
            new = values.iloc[:, k] if is_pandas(values) else pd.Series(_column(values, k))
            if old.isna().all():  # its type is an accident
                old = new.reset_index(drop=True).iloc[:0].reindex(range(len(old)))
            elif new.isna().all():
                new = old.reset_index(drop=True).iloc[:0].reindex(range(len(new)))
            table.isetitem(j, take_rows(pd.concat([old, new]), source).set_axis(table.index))
        else:
            pl = sys.modules["polars"]
            old = table.to_series(j)
            new = values.to_series(k) if is_polars(values) else pl.Series(_column(values, k))
            if old.null_count() == len(old):
                old = new.clear(len(old))
            parts = [part.to_frame(labels[j]) for part in (old, new)]
            table = table.with_columns(pl.concat(parts, how="vertical_relaxed")[source])
    return table


def _column(values: Table, k: int) -> Any:
    """Return a column in a form from which either frame library can infer its type."""
    cells = dense_column(values, k)[0]
    if cells.dtype != object:
        return cells
    return [None if not isinstance(cell, str) and is_missing(cell) else cell for cell in cells]
