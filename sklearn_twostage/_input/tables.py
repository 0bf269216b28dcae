"""Row and column operations that work alike on frames, arrays and sparse matrices.

pandas and polars are optional, so they are looked up among the modules already imported:
whoever passes a frame has imported its library.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .._typing import Bools, Ints, Table
from .cells import is_missing


def is_pandas(data: Any) -> bool:
    pd = sys.modules.get("pandas")
    return pd is not None and isinstance(data, (pd.DataFrame, pd.Series))


def is_polars(data: Any) -> bool:
    pl = sys.modules.get("polars")
    return pl is not None and isinstance(data, (pl.DataFrame, pl.Series))


def is_frame(data: Any) -> bool:
    return is_pandas(data) or is_polars(data)


def as_array(data: Any, name: str) -> np.ndarray:
    """Convert to an array without turning the numbers of a mixed list into text."""
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, data.data.astype(object))
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length. Pass a full table.") from error
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        return np.asarray(data, dtype=object)
    return array


def as_table(data: Any, name: str, *, allow_1d: bool = False, allow_empty: bool = False) -> Table:
    """Return a frame, a two-dimensional array or a CSR matrix, without a copy if possible."""
    table = data if is_frame(data) or sparse.issparse(data) else as_array(data, name)
    if len(table.shape) == 1 and allow_1d:
        table = table.to_frame() if is_frame(table) else table.reshape(table.shape[0], 1)
    if len(table.shape) == 0:
        raise TypeError(
            f"{name} must be a frame, an array or a sparse matrix, got {type(data).__name__}."
        )
    if len(table.shape) != 2:
        raise ValueError(
            f"{name} must be two-dimensional, got shape {table.shape}. Reshape your data: "
            "array.reshape(-1, 1) or frame[[name]] for one column, array.reshape(1, -1) "
            "for one row."
        )
    if 0 in table.shape and not allow_empty:
        what = "sample(s)" if table.shape[0] == 0 else "feature(s)"
        raise ValueError(
            f"{name} has 0 {what} (shape={table.shape}) while a minimum of 1 is required."
        )
    if not is_frame(table) and table.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    return table.tocsr() if sparse.issparse(table) else table


def column_labels(table: Table) -> tuple[Any, ...] | None:
    return tuple(table.columns) if is_frame(table) else None


def take_rows(table: Table, rows: Ints | slice) -> Table:
    """Select rows by position."""
    return table.iloc[rows] if is_pandas(table) else table[rows]


def take_columns(table: Table, positions: Ints) -> Table:
    """Select columns by position. Neighbouring columns of an array come as a view."""
    if is_pandas(table):
        return table.iloc[:, positions]
    if is_polars(table):
        return table.select([table.columns[j] for j in positions])
    if (np.diff(positions) == 1).all():
        return table[:, positions[0] : positions[-1] + 1]
    return table[:, positions]


def column_values(table: Table, position: int) -> tuple[np.ndarray, bool]:
    """Return a dense table's column as an array, and whether its type says "categories"."""
    if is_pandas(table):
        column = table.iloc[:, position]
        declared = str(column.dtype).startswith(("category", "dictionary"))
        if column.dtype.kind in "biuf" and not declared:
            return column.to_numpy(dtype=np.float64, na_value=np.nan), False
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "mM":
            return column.to_numpy(), False
        return np.where(column.isna(), None, column.astype(object)), declared
    if is_polars(table):
        pl, column = sys.modules["polars"], table.to_series(position)
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            return column.cast(pl.Float64).to_numpy(), False
        declared = column.dtype in (pl.Categorical, pl.Enum)
        return np.fromiter(column.to_list(), dtype=object, count=len(column)), declared
    return table[:, position], False


def has_any_value(table: Table) -> Bools:
    """Tell for each row whether any cell is present. Zeros of a sparse matrix are."""
    n_rows, width = table.shape
    if sparse.issparse(table):
        gaps = np.r_[0, np.cumsum(np.isnan(table.data))]
        return np.diff(gaps[table.indptr]) < width
    found = np.zeros(n_rows, dtype=bool)
    for position in range(width):
        values, _ = column_values(table, position)
        if values.dtype.kind in "biufmM":
            found |= ~np.isnan(values)
        else:
            found[~found] = [not is_missing(cell) for cell in values[~found]]
        if found.all():
            break
    return found


def _join(X: Table, Z: Table) -> Table:
    """Put Z beside X, row by row, in the richer of their two containers."""
    if is_pandas(X) or is_pandas(Z):
        pd = sys.modules["pandas"]
        left, right = (_as_frame(pd, table, prefix) for table, prefix in ((X, "x"), (Z, "z")))
        return pd.concat([left, right.set_axis(left.index)], axis=1)
    if is_polars(X) or is_polars(Z):
        pl = sys.modules["polars"]
        left, right = _as_frame(pl, X, "x"), _as_frame(pl, Z, "z")
        clashes = {name: f"z_{name}" for name in right.columns if name in left.columns}
        return left.hstack(right.rename(clashes))
    if sparse.issparse(X) or sparse.issparse(Z):
        return sparse.hstack([sparse.csr_matrix(X), sparse.csr_matrix(Z)], format="csr")
    numeric = X.dtype.kind in "biuf" and Z.dtype.kind in "biuf"
    return np.hstack([X, Z] if numeric else [X.astype(object), Z.astype(object)])


def _as_frame(library: Any, table: Table, prefix: str) -> Table:
    if isinstance(table, library.DataFrame):
        return table
    if is_polars(table):
        return library.DataFrame(table.to_dict(as_series=False))
    cells = table.toarray() if sparse.issparse(table) else table
    columns = cells.T.tolist() if cells.dtype == object else cells.T
    return library.DataFrame({f"{prefix}{j}": column for j, column in enumerate(columns)})


@dataclass(frozen=True)
class StageInputs:
    """The raw columns that one stage sees: X alone, or X and one option's Z.

    The blocks stay apart, so each keeps its own container and nothing is copied.
    ``order`` puts their columns back as they stood in the caller's table.
    """

    blocks: Sequence[Table]
    order: Ints | None = None

    def __len__(self) -> int:
        return self.blocks[0].shape[0]

    def take(self, rows: Ints | slice) -> "StageInputs":
        return StageInputs([take_rows(block, rows) for block in self.blocks], self.order)

    def where(self, mask: Bools) -> "StageInputs":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def joined(self) -> Table:
        """Return one table, for a transformer or classifier of the user's."""
        if len(self.blocks) == 1:
            return self.blocks[0]
        table = _join(*self.blocks)
        return table if self.order is None else take_columns(table, self.order)
