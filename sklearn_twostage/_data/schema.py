"""Which columns are cheap and which costly, in fit and afterwards."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._storage.codec import stored
from .._typing import Bools, Ints, Table
from .alignment import places_in_result, rows_of_fold
from .checks import check_aligned
from .column_selectors import DEFAULT_OPTION, other_columns
from .header import Header, listing
from .input_warnings import MIN_ROWS
from .tables import (
    Origin,
    StageInputs,
    as_table,
    column_labels,
    column_values,
    is_frame,
    is_pandas,
    missing_cells,
    only_columns,
    rows_with_a_value,
    take_columns,
    take_rows,
    without_arrow,
)

#: A stray gap in a cheap column is ordinary. This share of gaps is a source that failed, which a
#: sample of the rows shows as well as all would.
_MANY_GAPS, _WATCHED_ROWS = 0.25, 4096
#: Under this share, gaps in a bought column are rare enough for fit to have missed them by chance.
_FEW_GAPS = 0.01
_TWICE = (
    "X already holds the costly columns, and Z was passed too. That Z would bypass any earlier "
    "pipeline steps. Put its values in X, or pass only the cheap columns with Z."
)


def _is_unnamed_series(Z: Any) -> bool:
    return is_frame(Z) and len(Z.shape) == 1 and (Z.name is None or Z.name == "")


def _as_costly_table(Z: Any, name: str, *, allow_empty: bool = False) -> Table:
    table = as_table(Z, name, allow_1d=True, allow_empty=allow_empty)
    return column_values(table, 0)[0][:, None] if _is_unnamed_series(Z) else table


@stored("schema")
@dataclass(frozen=True)
class Schema:
    """The columns seen in fit.

    ``positions`` and ``cheap_positions`` locate the columns in a single table. They are
    None when Z came separately. An option's columns keep the order of ``costly_features``.
    """

    table: Header
    cheap: Header
    costly: dict[str, Header]
    positions: dict[str, Ints] | None = None
    cheap_positions: Ints | None = None
    empty_is_result: bool = False
    named: bool = False  # whether a dict named the options

    @property
    def options(self) -> list[str]:
        return list(self.costly)

    @property
    def groups(self) -> list[Any]:
        """The names by which users know the options. A single Z without a name is "Z"."""
        return ["Z"] if self.options == [DEFAULT_OPTION] and not self.named else self.options

    @staticmethod
    def name_of(option: str) -> str:
        return "Z" if option == DEFAULT_OPTION else f"Z[{option!r}]"

    def columns(self, option: str) -> Ints:
        assert self.positions is not None
        return self.positions[option]

    def has_value(self, cells: Table, option: str) -> Bools:
        """Tell for each row of an option's cells whether any is present, read as in fit."""
        gaps = self.costly[option].gaps
        return rows_with_a_value(missing_cells(cells, gaps.words if gaps else None))

    def has_result(self, cells: Table, option: str | None = None) -> Bools:
        """Tell for each row of an option's cells whether a stage can answer from them.

        Given the ``option``, read them as in fit, and warn of new gaps and of far values.
        """
        gaps = None if option is None else self.costly[option].gaps
        missing = missing_cells(cells, gaps.words if gaps else None)
        came = rows_with_a_value(missing) | (self.empty_is_result or not cells.shape[1])
        if gaps:
            gaps.warn_if_new(missing, came, max(1, _FEW_GAPS * came.sum()))
        if option is not None and (ranges := self.costly[option].ranges):
            ranges.warn_if_far(cells)
        return came

    def trained_on(self, inputs: list[StageInputs], bought: Bools) -> "Schema":
        """Return the schema that also describes these ``training_inputs``."""
        cheap, *costly = (
            header.trained_on((stage.origins or [])[-1], rows)
            for header, stage, rows in zip(
                [self.cheap, *self.costly.values()], inputs, bought.T, strict=True
            )
        )
        return replace(self, cheap=cheap, costly=dict(zip(self.costly, costly, strict=True)))

    def watch_cheap(self, cheap: Table) -> None:
        """Warn if a cheap column that was whole in fit is now often missing, or is far out."""
        if self.cheap.ranges:
            self.cheap.ranges.warn_if_far(cheap)
        if (gaps := self.cheap.gaps) and cheap.shape[0] >= MIN_ROWS:
            some = take_rows(cheap, slice(None, None, 1 + cheap.shape[0] // _WATCHED_ROWS))
            rows = np.ones(some.shape[0], dtype=bool)
            at_least = max(MIN_ROWS, _MANY_GAPS * len(rows))
            gaps.warn_if_new(missing_cells(some, gaps.words), rows, at_least)

    def stage_inputs(
        self, options: Sequence[str], cheap: Table, costly: Sequence[Table], memo: Any = None
    ) -> StageInputs:
        """Return what a stage reads that has seen these options."""
        order = None
        if self.positions is not None and options:
            places: list[Any] = [
                self.cheap_positions,
                *(self.positions[option] for option in options),
            ]
            order = np.argsort(np.concatenate(places))
        dresses = [self.cheap.dress, *(self.costly[name].dress for name in options)]
        return StageInputs([cheap, *costly], order, dresses, memo=memo)

    def training_inputs(self, cheap: Table, costly: list[Table]) -> list[StageInputs]:
        """Return the inputs of every stage, given all training rows."""
        first = Origin("X", cheap, self.cheap_positions)
        inputs = [StageInputs([cheap], origins=[first])]
        for option, table in zip(self.options, costly, strict=True):
            if self.positions is None:
                second = Origin(self.name_of(option), table)
            else:
                second = Origin("X", table, self.positions[option])
            own = self.stage_inputs([option], cheap, [table])
            inputs.append(replace(own, origins=[first, second]))
        return inputs

    def as_table(self, X: Any) -> Table:
        """Read X, which may have no columns if none is cheap."""
        table = as_table(X, "X", allow_empty=True)
        return table if table.shape[0] and not self.cheap.width else as_table(table, "X")

    def cheap_columns(self, X: Any, owner: str) -> Table:
        """Check a table, whole or cheap, and return its cheap columns."""
        table = self.as_table(X)
        if self.is_cheap_part(table, by_width=True):
            self.cheap.check(table, "X", owner)
            return table
        self.table.check(table, "X", owner)
        return take_columns(table, self.cheap_positions)  # type: ignore[arg-type]

    def sources(self, X: Any, Z: Any, owner: str) -> tuple[Table, dict[str, Any]]:
        """Return the cheap columns, and for each option its table, its callable or None."""
        table = self.as_table(X)
        if self.is_cheap_part(table, by_width=Z is not None or is_frame(table)):
            self.cheap.check(table, "X", owner)
            return table, self._by_option(Z, table)
        self.table.check(table, "X", owner)
        if Z is not None:
            raise ValueError(_TWICE)
        assert self.positions is not None
        assert self.cheap_positions is not None
        costly = {option: take_columns(table, where) for option, where in self.positions.items()}
        return take_columns(table, self.cheap_positions), costly

    def is_cheap_part(self, table: Table, *, by_width: bool) -> bool:
        if self.positions is None:
            return True
        labels = column_labels(table)
        if labels is None or self.cheap.labels is None:
            return by_width and table.shape[1] == self.cheap.width
        return set(labels) == set(self.cheap.labels)

    def _by_option(self, Z: Any, X: Table) -> dict[str, Any]:
        if Z is None:
            return dict.fromkeys(self.costly)
        if not self.costly:
            raise ValueError("Z was passed, but the model was fitted without Z. Refit it with Z.")
        if not isinstance(Z, Mapping):
            if len(self.costly) > 1:
                raise TypeError(f"Z must be a dict with the option names {listing(self.options)}.")
            return {self.options[0]: Z}
        unknown = [option for option in Z if option not in self.costly]
        if unknown:
            raise ValueError(
                f"Z names {listing(unknown)}, but the options are {listing(self.options)}."
            )
        return {name: rows_of_fold(Z.get(name), X, self.name_of(name)) for name in self.costly}

    def buy(self, option: str, source: Any, cheap: Table, rows: Ints, owner: str) -> Table | None:
        """Return an option's costly columns for ``rows``, or None if there are none to read."""
        if not self.costly[option].width:  # a fixed model that reveals nothing but its answer
            source = source if callable(source) else lambda rows: np.empty((len(rows), 0))
        if source is None or (callable(source) and len(rows) == 0):
            return None
        name = self.name_of(option)
        if callable(source):
            name = f"The result of the function {name}"
            return self.read_result(option, source(rows.copy()), cheap, rows, owner, name)
        table = _as_costly_table(source, name, allow_empty=True)
        part = _deferred_part(table, source, cheap, rows, name)
        if table.shape[0] or is_frame(table):
            part = self._checked(option, part, name, owner)
        return part if len(rows) else None

    def read_result(
        self, option: str, result: Any, X: Table, rows: Ints, owner: str, name: str
    ) -> Table:
        """Return what was bought for ``rows`` of X as the option's columns, in the rows' order."""
        header = self.costly[option]
        if not header.width:
            return np.empty((len(rows), 0))
        if (places := self.places(result := without_arrow(result), X, rows, name)) is not None:
            result = take_rows(result, places)
        table = _as_costly_table(only_columns(result, header.labels), name, allow_empty=True)
        if table.shape[0] != len(rows):
            raise ValueError(
                f"{name} has shape {table.shape}, but {len(rows)} rows were asked for. "
                "Return one row for each position, in the same order."
            )
        return self._checked(option, table, name, owner)

    def places(self, result: Any, X: Table, rows: Ints, name: str) -> Ints | None:
        """Return where a result has each of ``rows``, if a key or its index tells."""
        bought = {label for own in self.costly.values() for label in own.labels or ()}
        known = {*(self.table.labels or ()), *bought}
        return places_in_result(result, X, rows, name, known, bought)

    def _checked(self, option: str, table: Table, name: str, owner: str) -> Table:
        header = self.costly[option]
        if self.positions is not None and header.labels is not None and is_frame(table):
            # A frame may also list the columns as the single table did.
            rank = np.argsort(self.positions[option])
            if column_labels(table) == tuple(header.labels[j] for j in rank) != header.labels:
                table = take_columns(table, np.argsort(rank))
        header.check(table, name, owner, warn=False)
        return table


def _deferred_part(table: Table, source: Any, cheap: Table, rows: Ints, name: str) -> Table:
    n_rows = table.shape[0]
    if n_rows == cheap.shape[0]:
        check_aligned(cheap, source, n_rows, name)
        return take_rows(table, rows)
    if n_rows != len(rows):
        raise ValueError(
            f"{name} has {n_rows} rows. It must have one for each of the {cheap.shape[0]} rows of "
            f"X, or for each of the {len(rows)} rows deferred to it."
        )
    indexed = n_rows > 0 and is_pandas(cheap) and is_pandas(source)
    if indexed and not source.index.equals(cheap.index[rows]):
        raise ValueError(
            f"{name} and the deferred rows of X have different indexes, so their rows may not "
            f"match. Align them with {name}.loc[X.index[deferred]], or pass {name}.to_numpy() "
            "to match rows by position."
        )
    return table


def split_columns(
    X: Any,
    Z: Any,
    costly_features: Any,
    select: Callable[..., dict[str, Ints]],
    allow_empty: bool = False,
) -> tuple[Schema, Table, list[Table]]:
    """Return the schema of training data, its cheap columns, and each option's costly ones.

    ``allow_empty`` lets X and each Z come without columns.
    """
    table = as_table(X, "X", allow_empty=allow_empty)
    header = Header.of(table, "X")
    if costly_features is None:
        name, given = Schema.name_of, {} if Z is None else {DEFAULT_OPTION: Z}
        if isinstance(Z, Mapping):
            given = {option: rows_of_fold(Z[option], table, name(option)) for option in Z}
        costly = {
            option: _training_costly(given[option], table, name(option), allow_empty)
            for option in given
        }
        headers = {option: Header.of(block, name(option)) for option, block in costly.items()}
        schema = Schema(header, header, headers, named=isinstance(Z, Mapping))
        return schema, table, list(costly.values())
    if Z is not None:
        raise ValueError(
            "costly_features says that X holds the costly columns, and Z was passed too. "
            "Use one or the other."
        )
    positions = select(costly_features, table)
    cheap_positions = other_columns(table, positions)
    cheap = take_columns(table, cheap_positions)
    costly = {option: take_columns(table, where) for option, where in positions.items()}
    headers = {option: Header.of(block, "X") for option, block in costly.items()}
    schema = Schema(header, Header.of(cheap, "X"), headers, positions, cheap_positions)
    return replace(schema, named=isinstance(costly_features, Mapping)), cheap, list(costly.values())


def _training_costly(Z: Any, X: Table, name: str, allow_empty: bool) -> Table:
    if callable(Z):
        raise TypeError(
            f"{name} is a callable, but fit needs its values. Pass a table, with missing values in "
            "the rows that were not bought."
        )
    if _is_unnamed_series(Z) and column_values(Z.to_frame(), 0)[1]:
        Z = Z.rename("z0")  # as an array it would lose its categorical type
    table = _as_costly_table(Z, name, allow_empty=allow_empty)
    check_aligned(X, Z, table.shape[0], name)
    cheap_labels = set(column_labels(X) or ())
    # Numbers, and the names that polars gives an array's columns, are only placeholders.
    shared = [
        label
        for j, label in enumerate(column_labels(table) or ())
        if isinstance(label, str) and label in cheap_labels and label != f"column_{j}"
    ]
    if shared:
        raise ValueError(
            f"X and {name} both have the columns {listing(shared)}. Drop the costly columns from "
            "X, or rename them if they are different things."
        )
    return table
