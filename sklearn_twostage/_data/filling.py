"""Write cells into a copy of a table."""

from collections.abc import Container, Sequence
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._typing import Ints, Table
from .cells import is_null
from .column_types import ColumnType
from .tables import (
    as_series,
    column_values,
    dense,
    is_frame,
    is_pandas,
    library_of,
    of_one_type,
)

Types: TypeAlias = Sequence[ColumnType | None]


def with_columns(table: Table, labels: list[str], text: Container[str] = ()) -> Table:
    """Return a frame with these columns in this order. Those that it lacks are missing."""
    if is_pandas(table):  # before version 3, a gap that is cast to text reads "None"
        usual = type(table)([""]).dtypes[0]
        as_text = {k: usual for k in labels if k in text and k not in table.columns}
        return table.reindex(columns=labels).astype(as_text)
    gap, text_gap = nw.lit(None, nw.Float64), nw.lit(None, nw.String)
    absent = {k: text_gap if k in text else gap for k in labels if k not in table.columns}
    return nw.from_native(table).with_columns(**absent).select(labels).to_native()


def blank(table: Table, columns: Ints) -> Table:
    """Return a copy in which the given columns are missing."""
    gaps = np.full((table.shape[0], len(columns)), np.nan)
    return fill(table, np.arange(table.shape[0]), columns, gaps)


def fill(
    table: Table, rows: Ints, columns: Ints, values: Table, types: Types | None = None
) -> Table:
    """Return a copy with ``values`` at these positions. Types widen to hold them.

    ``types`` has an entry for each column of a frame: the type to give it if the values allow.
    """
    if is_pandas(table) and _are_doubles(table, columns, values, types):
        numbers, filled = table.iloc[:, columns].to_numpy(copy=True), table.copy()
        numbers[rows] = values
        filled.iloc[:, columns] = numbers
        return filled
    if is_frame(table):
        return _fill_frame(table, rows, columns, values, types or [None] * table.shape[1])
    cells = values.to_numpy() if is_frame(values) else dense(values)
    if sparse.issparse(table):
        filled = table.astype(np.float64).tolil()
        filled[np.ix_(rows, columns)] = cells
        return filled.tocsr()
    numeric = table.dtype.kind in "biuf" and cells.dtype.kind in "biuf"
    filled = table.astype(np.result_type(table, cells) if numeric else object)
    filled[np.ix_(rows, columns)] = cells
    return filled


def _are_doubles(table: Table, columns: Ints, values: Table, types: Types | None) -> bool:
    """Tell whether no type has to change, so that all columns can be written at once."""
    if types and not all((own := types[j]) and own.kind == "float" for j in columns.tolist()):
        return False
    new = values.dtypes if is_pandas(values) else [type(values) is np.ndarray and values.dtype]
    return all(str(dtype) == "float64" for dtype in (*table.dtypes.iloc[columns], *new))


def _fill_frame(table: Table, rows: Ints, columns: Ints, values: Table, types: Types) -> Table:
    """Stack each new column under the old one, so that the library picks their common type."""
    source = np.arange(len(table))
    source[rows] = len(table) + np.arange(len(rows))
    library, frame = library_of(table), nw.from_native(table).clone()
    for k, j in enumerate(columns.tolist()):
        old, new = _column(table, j, library, types[j]), _column(values, k, library, types[j])
        # The type of a column without values is an accident.
        if _is_empty(new):
            new = _gaps_like(old, len(new))
        elif _is_empty(old):
            old = _gaps_like(new, len(old))
        stacked = _stacked(old.to_native(), new.to_native())
        frame = frame.with_columns(nw.from_native(stacked)["cell"][source].alias(frame.columns[j]))
    return frame.to_native()


def _stacked(old: Table, new: Table) -> Table:
    if is_pandas(old):
        return nw.dependencies.get_pandas().concat([old, new])
    if old.dtypes[0].is_numeric() and new.dtypes[0].is_numeric():
        return nw.dependencies.get_polars().concat([old, new], how="vertical_relaxed")
    # polars has no common type for some pairs, and may not stack two sets of categories.
    same = {"cell": old.dtypes[0]} if old.dtypes == new.dtypes else None
    cells = of_one_type([*old["cell"].to_list(), *new["cell"].to_list()])
    return type(old)({"cell": cells}, schema=same)


def conform(table: Table, types: Types) -> Table:
    """Give a frame's columns these types. Those that have None stay as they are."""
    if is_pandas(table) and all(
        own is None or own.name == dtype.name == "float64"
        for own, dtype in zip(types, table.dtypes, strict=True)
    ):
        return table
    columns = []
    for j, kind in enumerate(types):
        series = as_series(table, j)
        columns.append(kind.cast(series) if kind else series)
        if kind and not is_pandas(table) and columns[-1].dtype.is_float():
            columns[-1] = columns[-1].fill_nan(None)
    if not is_pandas(table):
        return type(table)([c.alias(name) for c, name in zip(columns, table.columns, strict=True)])
    arrays = {j: column.set_axis(range(len(table))) for j, column in enumerate(columns)}
    return type(table)(arrays).set_axis(table.index).set_axis(table.columns, axis=1)


def _is_empty(column: Any) -> bool:
    return all(map(is_null, column_values(column.to_native(), 0)[0]))


def _gaps_like(column: Any, n_rows: int) -> Any:
    repeated = nw.maybe_reset_index(column[np.zeros(n_rows, dtype=np.intp)])
    return repeated.select(nw.when(nw.col("cell").is_null()).then("cell")) if n_rows else repeated


def _column(table: Table, position: int, library: Any, kind: ColumnType | None) -> Any:
    """Return a narwhals frame of the one column "cell", typed by the library if need be."""
    if is_frame(table) and library_of(table) == library:
        series = as_series(table, position)
    else:
        is_typed = is_frame(table) and kind is not None
        cells: Any = (
            as_series(table, position).to_list() if is_typed else column_values(table, position)[0]
        )
        if is_typed or cells.dtype == object:
            cells = [None if is_null(cell) else cell for cell in cells]
            cells = of_one_type(cells) if library == "polars" else cells
        series = nw.from_dict({"cell": cells}, backend=library).to_native()["cell"]
    series = kind.cast(series) if kind else series
    return nw.from_native(series, series_only=True).alias("cell").to_frame()
