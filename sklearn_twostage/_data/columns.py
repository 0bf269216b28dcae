"""Read any table as a matrix of floats: numbers, seconds for dates, and category codes."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import bdtrc

from .._storage.codec import stored
from .._typing import Bools, Floats, Ints, Matrix, Table
from .cells import Measure, as_category, declared_words, measure
from .header import listing
from .input_warnings import MIN_ROWS, by_spelling, respelled
from .kinds import TYPED, Kind, column_kinds, distinct_cells
from .spellings import Speller, usual_spellings
from .tables import Origin, column_values, dense, is_frame, plain_numbers, take_columns
from .warn import warn_caller

#: The code of a category that was not seen in training.
OTHER = -1.0
#: New categories are news if even twice their expected rate would give as many this rarely.
_FALSE_ALARM = 1e-6
_START = {"M": np.datetime64(0, "s"), "m": np.timedelta64(0, "s")}


@stored("column")
@dataclass(frozen=True)
class Column:
    """How one column is read.

    ``codes`` numbers the categories by name. ``aliases`` finds those that are numbers or dates
    when they come back as another type, as "007" does as 7 from a CSV file. ``known`` holds every
    name in training, also those without a code, and ``novelty`` the chance that a row has another.
    ``merged`` leads from the rarer spellings in training to the names that have the codes.
    """

    kind: Kind
    codes: dict[str, int] = field(default_factory=dict)
    aliases: dict[Measure, float] = field(default_factory=dict)
    known: frozenset[str] = frozenset()
    novelty: float = 0.0
    spellings: Mapping[str, str] | None = None
    merged: Mapping[str, str] | None = None

    @cached_property
    def speller(self) -> Speller:
        return Speller(
            {name: name for name in (*self.known, *self.codes)} | {**(self.merged or {})}
        )

    @property
    def categorical(self) -> bool:
        return self.kind in ("category", "words")

    def warn_if_unseen(self, cells: list[Any], rows: Ints, title: str) -> None:
        """Warn if new names among distinct cells respell known ones, or are most of the column."""
        new = [i for i, cell in enumerate(cells) if self.read(cell) == OTHER]
        new = [i for i in new if as_category(cells[i]) not in self.known]
        if not new or not self.known:
            return
        names, present = [as_category(cells[i]) for i in new], rows[rows >= 0]
        n_new = int(np.isin(present, new).sum())
        most = 2 * n_new > len(present) or 2 * len(new) > len(cells)
        chance = bdtrc(n_new - 1, len(present), min(2 * self.novelty, (1 + self.novelty) / 2))
        alike = respelled(names, self.spellings or {})
        if alike or (most and n_new >= MIN_ROWS and chance < _FALSE_ALARM):
            warn_caller(
                f"{title} holds categories that fit never saw, {listing(names)}, in {n_new} of "
                f"{len(present)} rows. They match no known category. {alike + ' ' * bool(alike)}"
                "Spell them as in fit, or fit on rows that have them.",
                topic=f"categories of {title}",
            )

    def read(self, cell: Any) -> float | None:
        """Return the value of a present cell, or None if it doesn't belong in this column."""
        if self.categorical:
            name = as_category(cell)
            if (code := self.codes.get(name)) is not None:
                return code
            if (code := self.codes.get(self.speller(name) or name)) is not None:
                return code
        found = measure(cell)
        if self.kind == "category":
            return self.aliases.get(found, OTHER) if found else OTHER
        if self.kind == "words":
            return None if found and not isinstance(cell, str | bytes) else OTHER
        return found[1] if found and found[0] == self.kind else None


_NUMBER = Column("number")


@stored("column_reader")
class ColumnReader:
    """Learn what each column holds, then read tables of the same columns.

    Missing cells become NaN and infinities are refused. Sparse input stays sparse.

    Parameters
    ----------
    lenient : bool
        Take, without a message, what can't be read for missing. For a table whose real
        reader is an estimator of the user's.
    categories : collection of int
        Positions of columns whose text is known to be categories, however numeric it looks.
    """

    #: Whether to warn of unseen categories. Not on rows that were picked by what they hold.
    watch = True

    def __init__(self, *, lenient: bool = False, categories: Collection[int] = ()) -> None:
        self.lenient = lenient
        self.categories = categories

    def fit(
        self, table: Table, weight: None = None, origin: Origin | None = None
    ) -> "ColumnReader":
        """Learn from ``table``. If it is some rows of ``origin``, all of those decide the kinds."""
        origin = origin or Origin("X", table)
        self.title = origin.title
        if sparse.issparse(table):
            self.columns = [_NUMBER] * table.shape[1]
        else:
            self.columns = [
                self._learn(kind, table, j, origin)
                for j, kind in enumerate(column_kinds(origin, self.lenient, self.categories))
            ]
        self.categorical: Bools = np.array([column.categorical for column in self.columns])
        self._all_numbers = all(column.kind == "number" for column in self.columns)
        return self

    def transform(self, table: Table) -> Matrix:
        """Return the matrix. It may share memory with ``table``: don't write to it."""
        matrix = self._matrix(table)
        infinite = np.isinf(matrix.data if sparse.issparse(matrix) else matrix)
        if infinite.any():
            where = matrix.indices[infinite] if sparse.issparse(matrix) else infinite.nonzero()[1]
            raise ValueError(
                f"{self.title(where[0])} contains infinity. Replace it with a finite number, or "
                "with NaN if the value is unknown."
            )
        return matrix

    def _matrix(self, table: Table) -> Matrix:
        if self._all_numbers and not is_frame(table) and table.dtype.kind in "biuf":
            return table.astype(np.float64, copy=False)
        return self._read_all(dense(table))

    def _learn(self, kind: Kind, table: Table, j: int, origin: Origin) -> Column:
        if not Column(kind).categorical:
            return Column(kind)
        everyone = column_values(origin.table, j)
        words = declared_words(*everyone)
        cells, rows = distinct_cells(everyone[0], self.title(j), words)
        known = frozenset(map(as_category, cells))
        # Good and Turing: a new row is as likely to be new as a training row is to be unique.
        counts = np.bincount(rows[rows >= 0])
        novelty = ((counts == 1).sum() + 1) / (counts.sum() + 1)
        tally = Counter[str]()
        for cell, count in zip(cells, counts.tolist(), strict=True):
            tally[as_category(cell)] += count
        usual = usual_spellings(tally)
        if table is not origin.table:
            cells, _ = distinct_cells(column_values(table, j)[0], self.title(j), words)
        names = sorted({usual[as_category(cell)] for cell in cells})
        codes = {name: code for code, name in enumerate(names)}
        aliases: dict[Measure, float] = {}
        for cell in cells if kind == "category" else ():
            if found := measure(cell):
                code = codes[usual[as_category(cell)]]
                aliases[found] = code if aliases.get(found, code) == code else OTHER
        # If names differ by case alone in training, one more such name is no misspelling.
        spellings = by_spelling(known)
        distinct = len(spellings) == len(set(usual.values()))
        merged = {name: other for name, other in usual.items() if name != other}
        return Column(kind, codes, aliases, known, novelty, spellings if distinct else None, merged)

    def _read_all(self, table: Table) -> Floats:
        # One step for all plain numbers is far quicker than one for each column.
        plain = plain_numbers(table) & [column.kind == "number" for column in self.columns]
        if plain.all():
            return table.to_numpy().astype(np.float64, copy=False)
        matrix = np.empty(table.shape, order="F")
        if plain.any():
            matrix[:, plain] = take_columns(table, np.flatnonzero(plain)).to_numpy()
        for j in np.flatnonzero(~plain).tolist():
            matrix[:, j] = self.read_column(table, j)
        return matrix

    def read_column(self, table: Table, j: int) -> Any:
        """Return the values of one column, or a single NaN for them all."""
        column = self.columns[j]
        if column.kind == "ignored":
            return np.nan
        values, _ = column_values(table, j)
        if TYPED.get(values.dtype.kind) == column.kind:
            if column.kind == "number":
                return values
            return (values - _START[values.dtype.kind]) / np.timedelta64(1, "s")
        cells, rows = distinct_cells(values, self.title(j), column.known)
        parsed = list(map(column.read, cells))
        if None in parsed and not self.lenient:
            held = "text categories" if column.kind == "words" else f"{column.kind}s"
            raise ValueError(
                f"{self.title(j)} held {held} in fit, but now holds "
                f"{cells[parsed.index(None)]!r}. Convert the column to the type it had in fit, "
                "or fit with a categorical type if its values are categories."
            )
        if OTHER in parsed and column.categorical and self.watch:
            column.warn_if_unseen(cells, rows, self.title(j))
        return np.array([*parsed, None], dtype=np.float64)[rows]


@stored("clipping_reader")
class ClippingReader(ColumnReader):
    """Reads an infinity as the outermost finite value that its column had in fit."""

    def fit(
        self, table: Table, weight: None = None, origin: Origin | None = None
    ) -> "ClippingReader":
        super().fit(table, origin=origin)
        cells = self._matrix(dense(table))
        finite = np.where(np.isinf(cells), np.nan, cells)
        self.ends = np.fmin.reduce(finite), np.fmax.reduce(finite)
        return self

    def transform(self, table: Table) -> Floats:
        cells = self._matrix(dense(table))
        return np.where(np.isinf(cells), cells.clip(*self.ends), cells)
