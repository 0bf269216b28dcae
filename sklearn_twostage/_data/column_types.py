"""Remember a column's type as plain data, and give it back to cells that arrive in another."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._storage.codec import stored
from .._typing import Table
from .cells import as_category, is_missing, is_null, measure
from .spellings import Speller
from .tables import as_series, is_frame, is_pandas, library_of

#: The type of each kind in pandas and in polars, where fit saw another library or an array.
_DEFAULTS = {
    "float": ("float64", "Float64"),
    "integer": ("int64", "Int64"),
    "boolean": ("bool", "Boolean"),
    "text": ("string", "String"),
    "category": ("category", "String"),
    "date": ("datetime64[ns]", "Datetime"),
    "duration": ("timedelta64[ns]", "Duration"),
}
_NUMPY_KINDS = {"f": "float", "i": "integer", "u": "integer", "b": "boolean"}
_WIDENING = "integer", "float"
#: What polars needs, beside a type's name, to make it again.
_POLARS_SETTINGS = ("time_unit", "time_zone", "precision", "scale")


@stored("column_type")
@dataclass(frozen=True)
class ColumnType:
    """A type by its ``name`` in ``library``, so that a stored model needs neither library.

    A type that ``is_guess`` is given only to cells of its own kind, and to integers if it is float.
    """

    kind: str
    library: str = ""
    name: str = ""
    settings: tuple[tuple[str, Any], ...] = ()
    is_guess: bool = False

    @classmethod
    def of(cls, series: Any) -> "ColumnType":
        dtype, kind = series.dtype, _kind(series)
        if is_pandas(series):
            if kind != "category":
                return cls(kind, "pandas", str(dtype))
            levels = ("categories", tuple(dtype.categories.tolist())), ("ordered", dtype.ordered)
            return cls(kind, "pandas", "category", levels)
        name = dtype.base_type().__name__
        settings = [(key, getattr(dtype, key)) for key in _POLARS_SETTINGS if hasattr(dtype, key)]
        if name == "Enum":
            settings = [("categories", tuple(dtype.categories.to_list()))]
        return cls(kind, "polars", name, tuple(settings))

    def cast(self, series: Any) -> Any:
        """Return the series in the form of this type that can hold gaps, or in a wider type."""
        library, own = library_of(series), ColumnType.of(series)
        if self.is_guess and own.kind != self.kind and (own.kind, self.kind) != _WIDENING:
            return series
        wanted = replace(self, is_guess=False)._in(library)._with_gaps()
        if own == wanted or wanted.library != library:  # the latter has no such type
            return series
        if own.kind == wanted.kind == "float":
            return series.astype(wanted.name) if is_pandas(series) else series.cast(wanted._dtype())
        cells = series.to_list()
        if wanted.kind in _READERS:
            cells = [None if is_missing(cell) else cell for cell in cells]
        else:
            cells = [None if is_null(cell) else cell for cell in cells]
        wider = [ColumnType("float")._in(library)] * (wanted.kind in ("integer", "boolean"))
        for attempt in (wanted, *wider):
            with suppress(Exception):  # each library refuses a value in ways of its own
                return attempt._series(cells)
        return series

    def _in(self, library: str) -> "ColumnType":
        if library == self.library or self.kind not in _DEFAULTS:
            return self
        name = _DEFAULTS[self.kind][library == "polars"]
        if name == "category" and self.settings:
            return ColumnType(self.kind, library, name, (*self.settings, ("ordered", False)))
        if self.kind == "category":
            return ColumnType("text")._in(library)
        return ColumnType(self.kind, library, name)

    def _with_gaps(self) -> "ColumnType":
        if not re.fullmatch(r"u?int\d+|bool", self.name):
            return self
        name = "boolean" if self.name == "bool" else self.name.capitalize().replace("Ui", "UI")
        return replace(self, name=name)

    def _dtype(self, **changes: Any) -> Any:
        module, settings = import_module(self.library), dict(self.settings) | changes
        if self.library == "polars":
            return getattr(module, self.name)(**settings)
        return module.CategoricalDtype(**settings) if self.kind == "category" else self.name

    def _series(self, cells: list[Any]) -> Any:
        changes = {}
        if (levels := dict(self.settings).get("categories")) is not None:
            cells = _as_levels(cells, levels)
            cells = _as_text(cells) if self.library == "polars" else cells
            new = [cell for cell in cells if cell is not None]
            changes = {"categories": list(dict.fromkeys([*levels, *new]))}
        elif read := _READERS.get(self.kind):
            cells = [None if cell is None else read(cell) for cell in cells]
        elif self.kind in ("text", "category"):
            cells = _as_text(cells)
        module, dtype = import_module(self.library), self._dtype(**changes)
        if self.kind not in ("date", "duration"):
            return module.Series(cells, dtype=dtype)
        moments = np.array(cells, dtype="M8[us]" if self.kind == "date" else "m8[us]")
        series = module.Series(moments)
        if self.library == "polars":
            return series.cast(dtype)
        in_zone = self.kind == "date" and ("," in self.name)
        return (series.dt.tz_localize("UTC") if in_zone else series).astype(dtype)


def column_types(table: Table) -> tuple[ColumnType | None, ...]:
    """Return the type of each column, or None where it has none to speak of."""
    if not is_frame(table):
        kind = None if sparse.issparse(table) else _NUMPY_KINDS.get(table.dtype.kind)
        return (ColumnType(kind) if kind else None,) * table.shape[1]
    return tuple(ColumnType.of(as_series(table, j)) for j in range(table.shape[1]))


def _kind(series: Any) -> str:
    if is_pandas(series) and series.dtype == object:
        content = nw.dependencies.get_pandas().api.types.infer_dtype(series)
        return "text" if content == "string" else "other"
    if isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM":
        return _NUMPY_KINDS.get(series.dtype.kind, "other")
    dtype = nw.from_native(series, series_only=True).dtype
    kinds = {
        "float": dtype.is_float(),
        "integer": dtype.is_integer(),
        "boolean": isinstance(dtype, nw.Boolean),
        "text": isinstance(dtype, nw.String),
        "category": isinstance(dtype, nw.Categorical | nw.Enum)
        and "pyarrow" not in str(series.dtype),
        "date": isinstance(dtype, nw.Date | nw.Datetime),
        "duration": isinstance(dtype, nw.Duration),
    }
    return next((kind for kind, holds in kinds.items() if holds), "other")


def _as_text(cells: list[Any]) -> list[str | None]:
    return [cell if cell is None or isinstance(cell, str) else as_category(cell) for cell in cells]


def _as_levels(cells: list[Any], levels: tuple[Any, ...]) -> list[Any]:
    """Return the level that each cell stands for, as the stages read it, or else the cell."""
    by_name = {as_category(level): level for level in levels}
    speller = Speller({name: name for name in by_name})

    def level(cell: Any) -> Any:
        if cell is not None and (name := speller(as_category(cell))) is not None:
            return by_name[name]
        return None if is_missing(cell) else cell

    found = {cell: cell for cell in levels} | {cell: level(cell) for cell in {*cells} - {*levels}}
    return [found[cell] for cell in cells]


def _amount(cell: Any, kind: str) -> float:
    if (found := measure(cell)) is None or found[0] != kind:
        raise ValueError(cell)
    return found[1]


def _integer(cell: Any) -> int:
    if isinstance(cell, Integral) or (isinstance(cell, str) and cell.isdecimal()):
        return int(cell)  # a float would round a large one
    if not (number := _amount(cell, "number")).is_integer():
        raise ValueError(cell)
    return int(number)


#: Each reads a present cell, and raises if that is no value of its kind.
_READERS: dict[str, Callable[[Any], Any]] = {
    "float": lambda cell: _amount(cell, "number"),
    "integer": _integer,
    "boolean": lambda cell: {0: False, 1: True}[_integer(cell)],
    "date": lambda cell: round(1e6 * _amount(cell, "date")),
    "duration": lambda cell: round(1e6 * _amount(cell, "duration")),
}
