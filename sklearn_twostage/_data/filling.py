"""Write cells into a copy of a table."""

from collections.abc import Container
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._typing import Ints, Table
from .cells import is_null
from .tables import (
    column_values,
    dense,
    is_frame,
    is_pandas,
    library_of,
    take_columns,
)


def with_columns(table: Table, labels: list[str], text: Container[str] = ()) -> Table:
    """Return a frame with these columns in this order. Those that it lacks are missing."""
    gap, text_gap = nw.lit(None, nw.Float64), nw.lit(None, nw.String)
    absent = {k: text_gap if k in text else gap for k in labels if k not in table.columns}
    return nw.from_native(table).with_columns(**absent).select(labels).to_native()


def blank(table: Table, columns: Ints) -> Table:
    """Return a copy in which the given columns are missing."""
    gaps = np.full((table.shape[0], len(columns)), np.nan)
    return fill(table, np.arange(table.shape[0]), columns, gaps)


def fill(table: Table, rows: Ints, columns: Ints, values: Table) -> Table:
    """Return a copy with ``values`` at these positions. Types widen to hold them."""
    if is_frame(table):
        return _fill_frame(table, rows, columns, values)
    cells = values.to_numpy() if is_frame(values) else dense(values)
    if sparse.issparse(table):
        filled = table.astype(np.float64).tolil()
        filled[np.ix_(rows, columns)] = cells
        return filled.tocsr()
    numeric = table.dtype.kind in "biuf" and cells.dtype.kind in "biuf"
    filled = table.astype(np.result_type(table, cells) if numeric else object)
    filled[np.ix_(rows, columns)] = cells
    return filled


def _fill_frame(table: Table, rows: Ints, columns: Ints, values: Table) -> Table:
    """Stack each new column under the old one, so that the library picks their common type."""
    source = np.arange(len(table))
    source[rows] = len(table) + np.arange(len(rows))
    library, frame = library_of(table), nw.from_native(table).clone()
    for k, j in enumerate(columns.tolist()):
        old, new = _column(table, j, library), _column(values, k, library)
        # The type of a column without values is an accident.
        if _is_empty(new):
            new = _gaps_like(old, len(new))
        elif _is_empty(old):
            old = _gaps_like(new, len(old))
        widen = {} if is_pandas(table) else {"how": "vertical_relaxed"}
        stacked = nw.get_native_namespace(frame).concat([old.to_native(), new.to_native()], **widen)
        frame = frame.with_columns(nw.from_native(stacked)["cell"][source].alias(frame.columns[j]))
    return frame.to_native()


def _is_empty(column: Any) -> bool:
    return all(map(is_null, column_values(column.to_native(), 0)[0]))


def _gaps_like(column: Any, n_rows: int) -> Any:
    repeated = nw.maybe_reset_index(column[np.zeros(n_rows, dtype=np.intp)])
    return repeated.select(nw.when(nw.col("cell").is_null()).then("cell")) if n_rows else repeated


def _column(table: Table, position: int, library: Any) -> Any:
    """Return a narwhals frame of the one column "cell", typed by the library if need be."""
    if is_frame(table) and library_of(table) == library:
        column = nw.from_native(take_columns(table, np.array([position])))
        return column.get_column(column.columns[0]).alias("cell").to_frame()
    cells: Any = column_values(table, position)[0]
    if cells.dtype == object:
        cells = [None if is_null(cell) else cell for cell in cells]
    return nw.from_dict({"cell": cells}, backend=library)
