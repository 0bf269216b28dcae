"""Read any table as a matrix of floats: numbers, seconds for dates, and category codes."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from scipy import sparse

from .._typing import Bools, Floats, Ints, Matrix, Table
from .cells import as_category, as_date, as_number, depends_on_locale, is_missing
from .tables import column_labels, column_values, is_frame, is_pandas

#: The code of a category that was not seen in training, or was too rare to keep.
OTHER = -1.0
#: With more distinct values than this, text is a measurement or an identifier, not a scale.
_MAX_LEVELS = 20


@dataclass(frozen=True)
class Column:
    """How one column is read. An "ignored" column reads as missing, whatever it holds."""

    kind: Literal["number", "date", "category", "ignored"]
    codes: dict[str, int] = field(default_factory=dict)


_NUMBER, _IGNORED = Column("number"), Column("ignored")


class ColumnReader:
    """Learn what each column holds, then read tables of the same columns.

    Missing cells become NaN and infinities are refused. Sparse input stays sparse.

    Parameters
    ----------
    name : str
        The table's name in messages.
    max_categories : int or None
        Keep only the most frequent categories of a column; the rest read as ``OTHER``.
    lenient : bool
        Ignore, without a message, columns that can't be read. For a table whose real
        reader is an estimator of the user's.
    """

    def __init__(
        self, name: str = "X", *, max_categories: int | None = None, lenient: bool = False
    ) -> None:
        self.name = name
        self.max_categories = max_categories
        self.lenient = lenient

    def fit(self, table: Table, weight: Floats | None = None) -> "ColumnReader":
        self.labels = column_labels(table) or range(table.shape[1])
        if sparse.issparse(table):
            self.columns = [_NUMBER] * table.shape[1]
        else:
            self.columns = [self._learn(table, j, weight) for j in range(table.shape[1])]
        self.categorical: Bools = np.array([column.kind == "category" for column in self.columns])
        self._all_numbers = all(column.kind == "number" for column in self.columns)
        return self

    def transform(self, table: Table) -> Matrix:
        """Return the matrix. It may share memory with ``table``: don't write to it."""
        if sparse.issparse(table) and not self._all_numbers:
            table = table.toarray()
        if self._all_numbers and _is_plain_numbers(table):
            matrix = (table.to_numpy() if is_frame(table) else table).astype(np.float64, copy=False)
        else:
            matrix = np.empty(table.shape, order="F")
            for j in range(table.shape[1]):
                matrix[:, j] = self._read(table, j)
        infinite = np.isinf(matrix.data if sparse.issparse(matrix) else matrix)
        if infinite.any():
            where = matrix.indices[infinite] if sparse.issparse(matrix) else infinite.nonzero()[1]
            raise ValueError(
                f"{self._describe(where[0])} contains infinity. Replace it with a finite "
                "number, or with NaN if the value is unknown."
            )
        return matrix

    def _describe(self, j: int) -> str:
        return f"Column {self.labels[j]!r} of {self.name}"

    def _distinct(self, values: np.ndarray, j: int) -> tuple[list[Any], Ints]:
        """Return the distinct present cells, and each row's position in them (-1 if missing)."""
        cells = values.astype(str).tolist() if values.dtype.kind == "S" else values.tolist()
        try:
            present = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]
        except TypeError:
            cell = next((cell for cell in cells if not isinstance(cell, Hashable)), cells[0])
            raise TypeError(
                f"{self._describe(j)} holds a {type(cell).__name__}: every cell of the argument "
                "must be a string, a date or a number. Expand it into columns or drop it."
            ) from None
        if any(isinstance(cell, complex) for cell in present):
            raise ValueError(f"Complex data not supported: see {self._describe(j)}.")
        position = {cell: i for i, cell in enumerate(present)}
        return present, np.array([position.get(cell, -1) for cell in cells], dtype=np.intp)

    def _learn(self, table: Table, j: int, weight: Floats | None) -> Column:
        values, declared = column_values(table, j)
        if values.dtype.kind in "biufmM":
            if np.isnan(values[0]) and np.isnan(values).all():
                return _IGNORED
            return Column("date") if values.dtype.kind == "M" else _NUMBER
        try:
            cells, rows = self._distinct(values, j)
            if not cells:
                return _IGNORED
            if not declared:
                if all(as_number(cell) is not None for cell in cells):
                    return _NUMBER
                if all(as_date(cell) is not None for cell in cells):
                    return Column("date")
                self._check_not_numbers(cells, j)
        except (TypeError, ValueError):
            if self.lenient:
                return _IGNORED
            raise
        return self._learn_categories(cells, rows, j, weight)

    def _check_not_numbers(self, cells: list[Any], j: int) -> None:
        """Stop numbers and dates that arrived as text from silently becoming categories."""
        words = [cell for cell in cells if as_number(cell) is None and as_date(cell) is None]
        local = [cell for cell in words if depends_on_locale(cell)]
        n_numeric = len(cells) - len(words) + len(local)
        if 2 * n_numeric <= len(cells):
            return
        example = (local or words or cells)[0]
        message = (
            f"{self._describe(j)} looks like numbers or dates, but holds text such as "
            f"{example!r} that has no certain reading. Convert the column to a numeric or date "
            "type, or to a categorical type if its values are categories."
        )
        if local or n_numeric > _MAX_LEVELS:
            raise ValueError(message)
        self._warn(f"{message} It is read as categories.")  # a scale such as "1", "2", "3+"

    def _learn_categories(
        self, cells: list[Any], rows: Ints, j: int, weight: Floats | None
    ) -> Column:
        present = rows >= 0
        if len(cells) > max(_MAX_LEVELS, 0.9 * present.sum()):
            self._warn(
                f"{self._describe(j)} has a different value in almost every row, like an "
                "identifier or free text, and is ignored. Drop it, or encode it yourself."
            )
            return _IGNORED
        names, name_of_cell = np.unique(
            np.array([as_category(cell) for cell in cells], dtype=object), return_inverse=True
        )
        mass = np.bincount(name_of_cell[rows[present]], None if weight is None else weight[present])
        kept = np.sort(np.argsort(-mass, kind="stable")[: self.max_categories])
        return Column("category", {name: code for code, name in enumerate(names[kept])})

    def _warn(self, message: str) -> None:
        if not self.lenient:
            warnings.warn(message, UserWarning, stacklevel=2)

    def _read(self, table: Table, j: int) -> Any:
        column = self.columns[j]
        if column.kind == "ignored":
            return np.nan
        values, _ = column_values(table, j)
        if column.kind == "number" and values.dtype.kind in "biuf":
            return values
        if (column.kind, values.dtype.kind) in {("number", "m"), ("date", "M")}:
            origin = np.datetime64(0, "s") if column.kind == "date" else np.timedelta64(0, "s")
            return (values - origin) / np.timedelta64(1, "s")
        if values.dtype.kind in "mM":  # tolist() would turn nanoseconds into integers
            values = values.astype(f"{values.dtype.kind}8[us]")
        cells, rows = self._distinct(values, j)
        parsed: list[float | None]
        if column.kind == "category":
            parsed = [column.codes.get(as_category(cell), OTHER) for cell in cells]
        else:
            parsed = list(map(as_number if column.kind == "number" else as_date, cells))
        if None in parsed:
            raise ValueError(
                f"{self._describe(j)} held {column.kind}s in fit, but now holds "
                f"{cells[parsed.index(None)]!r}. Convert the column to the type it had in fit."
            )
        return np.array([*parsed, np.nan])[rows]


def _is_plain_numbers(table: Table) -> bool:
    if is_pandas(table):
        return all(isinstance(t, np.dtype) and t.kind in "iuf" for t in set(table.dtypes))
    return not is_frame(table) and table.dtype.kind in "biuf"
