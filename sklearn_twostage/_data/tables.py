"""Row and column operations that work alike on frames, arrays and sparse matrices.

narwhals stands between this package and the frame libraries. Only selecting by position and
joining go to them directly: pandas may repeat a label, which narwhals refuses, and wrapping a
frame takes longer than predicting a row.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._storage.codec import stored
from .._typing import Bools, Ints, Matrix, Table
from .cells import as_category, declared_words, is_missing, is_null

#: A sparse block up to this width is treated exactly like its dense form.
MAX_DENSE_COLUMNS = 500
#: narwhals' class for each native type met so far. Asking anew would slow a single row down.
_TYPES: dict[tuple[type, str], Any] = {}


def _belongs_to(get_library: Callable[[], Any], data: Any) -> bool:
    # A single row passes here hundreds of times, mostly as an array.
    if isinstance(data, np.ndarray) or (library := get_library()) is None:
        return False
    return isinstance(data, (library.DataFrame, library.Series))


def is_pandas(data: Any) -> bool:
    """Tell whether ``data`` is a frame or series that has an index."""
    return _belongs_to(nw.dependencies.get_pandas, data)


def is_frame(data: Any) -> bool:
    return is_pandas(data) or _belongs_to(nw.dependencies.get_polars, data)


def library_of(*tables: Table) -> Any:
    """Return the name of the frame library that can hold all of these tables."""
    return "pandas" if any(map(is_pandas, tables)) else "polars"


def as_array(data: Any, name: str) -> np.ndarray:
    """Convert to an array without turning the numbers of a mixed list into text."""
    if isinstance(data, np.ndarray):
        if data.dtype.names:
            raise TypeError(f"{name} is a record array. Turn it into a pandas.DataFrame.")
        if isinstance(data, np.ma.MaskedArray):
            return np.where(np.ma.getmaskarray(data), np.nan, np.asarray(data.data, dtype=object))
        return np.asarray(data)
    if hasattr(type(data), "columns") and not is_frame(data):
        # As an array it would lose its names, and columns in another order would go unnoticed.
        raise TypeError(
            f"{name} is a {type(data).__module__.partition('.')[0]} {type(data).__name__}. "
            "Convert it to a pandas or polars DataFrame."
        )
    ragged = f"The rows of {name} differ in length. Pass a full table."
    try:
        # NumPy would pad every text to the length of the longest.
        array = np.asarray(data, dtype=object if _starts_with_text(data) else None)
    except ValueError as error:
        raise ValueError(ragged) from error
    if array.dtype.kind in "US":
        return np.asarray(data, dtype=object)
    is_vector = array.dtype == object and array.ndim == 1 and isinstance(data, list | tuple)
    if is_vector and any(isinstance(row, list | tuple) for row in data):
        raise ValueError(ragged)
    return array


def _starts_with_text(data: Any) -> bool:
    if not isinstance(data, list | tuple) or not data:
        return False
    first_row = data[0] if isinstance(data[0], list | tuple) else data[:1]
    return any(isinstance(cell, str) for cell in first_row)


def as_rows(data: Any, name: str) -> Table:
    """Return something whose rows can be selected. A vector, of texts say, stays a vector."""
    if sparse.issparse(data):
        return data.tocsr() if data.ndim == 2 else data
    data = without_arrow(data)
    return data if is_frame(data) else as_array(data, name)


def without_arrow(data: Any) -> Any:
    """Return an Arrow table or batch as a pandas frame, and anything else as it is."""
    arrow = nw.dependencies.get_pyarrow()
    if not arrow or not isinstance(data, arrow.Table | arrow.RecordBatch):
        return data
    frame = data.to_pandas()
    for name, column in zip(data.schema.names, data.columns, strict=True):
        # Integers with gaps come as floats, which would round a large one, such as a key.
        is_cast = column.null_count and arrow.types.is_integer(column.type) and name in frame
        if is_cast and (frame[name].astype(float).abs() >= 2**53).any(axis=None):
            kind = "UInt64" if arrow.types.is_unsigned_integer(column.type) else "Int64"
            frame[name] = nw.dependencies.get_pandas().array(column.to_pylist(), kind)
    return frame


def as_table(data: Any, name: str, *, allow_1d: bool = False, allow_empty: bool = False) -> Table:
    """Return a frame, a two-dimensional array or a CSR matrix, without a copy if possible."""
    table = as_rows(data, name)
    if isinstance(data, list) and data and isinstance(data[0], dict):
        raise TypeError(f"{name} is a list of dicts. Turn it into a pandas.DataFrame.")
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
    if is_pandas(table):  # iterating over an index is slow
        return tuple(table.columns.tolist())
    return tuple(table.columns) if is_frame(table) else None


def take_rows(table: Table, rows: Ints | slice) -> Table:
    """Select rows by position."""
    return table.iloc[rows] if is_pandas(table) else table[rows]


def take_columns(table: Table, positions: Ints) -> Table:
    """Select columns by position. Neighbouring columns of an array come as a view."""
    if is_pandas(table):
        return table.take(positions, axis=1)
    if not len(positions):  # polars would forget how many rows it has
        return np.empty((table.shape[0], 0))
    if is_frame(table):  # several times quicker than indexing, which plans a query
        return type(table)([table.to_series(j) for j in positions.tolist()])
    run = range(positions[0], positions[-1] + 1)
    if len(run) == len(positions) and positions.tolist() == list(run):
        return table[:, run.start : run.stop]
    return table[:, positions]


def only_columns(data: Any, labels: Sequence[Any] | None) -> Any:
    """Take these columns from a frame that holds them in another order, or holds more."""
    given = column_labels(data) if is_frame(data) and len(data.shape) == 2 else None
    if given is None or labels is None or given == tuple(labels) or not set(labels) <= set(given):
        return data
    return take_columns(data, np.array([given.index(label) for label in labels], dtype=np.intp))


def copy_of(table: Table) -> Table:
    """Return a table that no later change to this one can reach."""
    return table.copy() if hasattr(table, "copy") else table.clone()


def as_series(frame: Table, position: int) -> Any:
    return frame.iloc[:, position] if is_pandas(frame) else frame.to_series(position)


def column_values(table: Table, position: int) -> tuple[np.ndarray, bool]:
    """Return a column as an array, and whether its type says "categories"."""
    if sparse.issparse(table):
        return table[:, [position]].toarray()[:, 0], False
    if not is_frame(table):
        return table[:, position], False
    native = as_series(table, position)
    if isinstance(native.dtype, np.dtype) and native.dtype.kind in "biuf":
        return native.to_numpy(np.float64), False
    key = type(native.dtype), getattr(native.dtype, "name", "")
    if (dtype := _TYPES.get(key)) is None:
        dtype = _TYPES[key] = type(nw.from_native(native, series_only=True).dtype)
    if dtype.is_numeric() or dtype is nw.Boolean:
        if is_pandas(native) and dtype.is_integer():  # Arrow refuses to round a large one
            numbers = native.fillna(0).to_numpy().astype(np.float64)
            return np.where(native.isna(), np.nan, numbers), False
        return nw.from_native(native, series_only=True).cast(nw.Float64).to_numpy(), False
    if issubclass(dtype, nw.Date | nw.Datetime | nw.Duration):
        return nw.from_native(native, series_only=True).to_numpy(), False
    if is_pandas(native) and key[1] == "category" and len(native) > len(native.dtype.categories):
        names = [*native.dtype.categories.tolist(), None]  # a gap has the code -1
        return np.fromiter(names, dtype=object)[native.array.codes], True
    cells = np.fromiter(native.to_list(), dtype=object, count=len(native))
    if is_pandas(native):  # which has several ways to say None
        cells[native.array.isna()] = None
    return cells, issubclass(dtype, nw.Categorical | nw.Enum)


def plain_numbers(table: Table) -> Bools:
    """Tell which columns of a frame have a type that ``to_numpy`` reads as numbers."""
    if is_pandas(table):
        return np.array([isinstance(t, np.dtype) and t.kind in "iuf" for t in table.dtypes], bool)
    types = map(str, table.dtypes) if is_frame(table) else [""] * table.shape[1]
    return np.array([name in ("Float64", "Float32", "Int64", "Int32") for name in types], bool)


def missing_cells(table: Table, words: Mapping[int, Container[str]] | None = None) -> Matrix:
    """Tell for each cell whether it is missing, in a sparse matrix if the table is one.

    ``words`` holds by column the texts that are values though they spell a gap. By default, those
    that a categorical type declares.
    """
    if sparse.issparse(table):
        return sparse.csr_matrix((np.isnan(table.data), table.indices, table.indptr), table.shape)
    if not is_frame(table) and table.dtype.kind in "biuf":
        return np.isnan(table)
    missing, plain = np.empty(table.shape, dtype=bool), plain_numbers(table)
    if plain.any():
        numbers = table if plain.all() else take_columns(table, np.flatnonzero(plain))
        missing[:, plain] = np.isnan(numbers.to_numpy())
    for j in np.flatnonzero(~plain).tolist():
        values, declared = column_values(table, j)
        own = declared_words(values, declared) if words is None else words.get(j, ())
        typed = values.dtype.kind in "biufmM"
        missing[:, j] = np.isnan(values) if typed else [is_missing(cell, own) for cell in values]
    return missing


def rows_with_a_value(missing: Matrix) -> Bools:
    return np.asarray(missing.sum(axis=1)).ravel() < missing.shape[1]


def has_any_value(table: Table, words: Mapping[int, Container[str]] | None = None) -> Bools:
    """Tell for each row whether any cell is present. Zeros of a sparse matrix are."""
    return rows_with_a_value(missing_cells(table, words))


def join(X: Table, Z: Table) -> Table:
    """Put Z beside X, row by row, in the richer of their two containers."""
    if not X.shape[1] and not is_pandas(X):
        return Z
    if not Z.shape[1]:
        return X
    if is_frame(X) or is_frame(Z):
        left, right = as_frame(library_of(X, Z), X, "x"), as_frame(library_of(X, Z), Z, "z")
        if is_pandas(left):
            return nw.dependencies.get_pandas().concat([left, right.set_axis(left.index)], axis=1)
        clashes = {name: f"z_{name}" for name in right.columns if name in left.columns}
        return left.hstack(right.rename(clashes))
    if X.dtype.kind not in "biuf" or Z.dtype.kind not in "biuf":
        return np.hstack([dense(X).astype(object), dense(Z).astype(object)])
    if sparse.issparse(X) or sparse.issparse(Z):
        return sparse.hstack([sparse.csr_matrix(X), sparse.csr_matrix(Z)], format="csr")
    return np.hstack([X, Z])


def dense(table: Table) -> np.ndarray:
    return table.toarray() if sparse.issparse(table) else table


def as_frame(library: Any, table: Table, names: str | Sequence[Any]) -> Table:
    """Return a frame of the named library. ``names`` are for an array: labels, or their prefix."""
    if is_frame(table) and library_of(table) == library:
        return table
    if is_frame(table):
        columns = nw.from_native(table).to_dict(as_series=False)
    else:
        cells = dense(table)
        labels = [f"{names}{j}" for j in range(cells.shape[1])] if isinstance(names, str) else names
        columns = dict(
            zip(labels, cells.T.tolist() if cells.dtype == object else cells.T, strict=True)
        )
    if library == "polars":
        columns = {k: of_one_type(v) if isinstance(v, list) else v for k, v in columns.items()}
    return nw.from_dict(columns, backend=library).to_native()


def of_one_type(cells: list[Any]) -> list[Any]:
    """Return cells that polars can hold in one column: as they are, as floats, or else as text."""
    if len(set(map(type, cells))) < 2:
        return cells
    for is_gap in (is_null, is_missing):  # "N/A" is a gap only among what is not text
        kept = [None if is_gap(cell) else cell for cell in cells]
        present = [cell for cell in kept if cell is not None]
        if len(set(map(type, present))) < 2:
            return kept
        if all(isinstance(cell, Real) for cell in present):
            return [None if cell is None else float(cell) for cell in kept]
    return [None if is_null(cell) else as_category(cell) for cell in cells]


def _with_usable_labels(table: Table, n_cheap: int) -> Table:
    """Rename numbered columns that clash, or stand among named ones: scikit-learn refuses both."""
    labels = column_labels(table) or ()
    if len(set(labels)) == len(labels) and len({isinstance(x, str) for x in labels}) < 2:
        return table
    prefixes = "x" * n_cheap + "z" * (len(labels) - n_cheap)
    names = [x if isinstance(x, str) else f"{p}{x}" for p, x in zip(prefixes, labels, strict=True)]
    return table.set_axis(names, axis=1)


@stored("column_titles")
@dataclass(frozen=True)
class ColumnTitles:
    """Names a column of the argument ``name`` in messages, given its position in a block."""

    name: str
    labels: Sequence[Any]

    def __call__(self, position: int) -> str:
        return f"Column {self.labels[position]!r} of {self.name}"


@dataclass(frozen=True)
class Origin:
    """All training rows of a block, and its place among the caller's arguments.

    A stage may learn from only some rows, but must read each column as all of them show it to be.
    ``kinds`` remembers that reading.
    """

    name: str
    table: Table
    positions: Ints | None = None
    kinds: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def title(self) -> Callable[[int], str]:
        """Name a column by its position in the block. The function holds on to no rows."""
        numbers = range(self.table.shape[1]) if self.positions is None else self.positions.tolist()
        return ColumnTitles(self.name, tuple(column_labels(self.table) or numbers))


@dataclass(frozen=True)
class StageInputs:
    """The raw columns that one stage sees: X, and the Z of each group that was bought.

    The blocks stay apart, so each keeps its own container and nothing is copied.
    ``order`` puts their columns back as they stood in the caller's table. ``as_in_fit`` gives
    each block the container, labels and spellings of fit. Training rows know their ``origins``.
    The stages along a single row's path share a ``memo`` of what they have read.
    """

    blocks: Sequence[Table]
    order: Ints | None = None
    as_in_fit: Sequence[Callable[[Table], Table]] = ()
    origins: Sequence[Origin] | None = None
    memo: dict[int, tuple[Table, Any]] | None = None

    def __len__(self) -> int:
        return self.blocks[0].shape[0]

    def read(self, block: int, reader: Callable[..., Any], *more: Any) -> Any:
        """Return ``reader(the block, *more)``, or what an earlier stage got from the same call."""
        table, memo = self.blocks[block], {} if self.memo is None else self.memo
        if id(reader) not in memo or memo[id(reader)][0] is not table:
            memo[id(reader)] = table, reader(table, *more)
        return memo[id(reader)][1]

    def take(self, rows: Ints | slice) -> "StageInputs":
        return replace(self, blocks=[take_rows(block, rows) for block in self.blocks])

    def where(self, mask: Bools) -> "StageInputs":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def joined(self) -> Table:
        """Return one table, for a transformer or classifier of the user's."""
        dressed = [dress(block) for dress, block in zip(self.as_in_fit, self.blocks, strict=False)]
        table, *costly = dressed or self.blocks
        if not costly:
            return table
        for Z in costly:
            table = join(table, Z)
        if self.order is None:
            return _with_usable_labels(table, self.blocks[0].shape[1])
        return take_columns(table, self.order)
