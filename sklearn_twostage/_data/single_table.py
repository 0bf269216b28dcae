"""See any call form as one table, whose costly columns are filled in as they are bought."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from .._typing import Ints, Table
from .column_selectors import other_columns
from .column_types import ColumnType, column_types
from .filling import conform, fill
from .header import Header, listing
from .schema import Schema
from .tables import (
    as_frame,
    column_labels,
    copy_of,
    is_frame,
    is_pandas,
    join,
    library_of,
    plain_numbers,
    take_columns,
)

#: Cells of mixed types are read one by one from an array. That beats a frame up to this size.
_FEW_ROWS, _FEW_COLUMNS = 8, 30


def single_table_schema(schema: Schema, cheap: Header | None = None) -> Schema:
    """Return a schema of one table. A separate Z follows the cheap columns, which may be others."""
    if schema.positions is not None:
        return schema
    cheap = cheap or schema.cheap
    labels, positions = list(cheap.labels or range(cheap.width)), dict[str, Ints]()
    for name, header in schema.costly.items():
        positions[name] = len(labels) + np.arange(header.width)
        own = header.labels
        if own is None or set(own) & set(labels):
            own = tuple(f"z{j - cheap.width}" for j in positions[name])
        labels += own
    table = Header(len(labels), cheap.labels and tuple(labels), cheap.library)
    return replace(
        schema,
        table=table,
        cheap=cheap,
        positions=positions,
        cheap_positions=np.arange(cheap.width),
    )


def schema_for(schema: Schema, X: Any) -> Schema:
    """Return the whole schema if X is a frame that names a separate Z's columns after its own."""
    if schema.positions is None and is_frame(X) and X.shape[1:] > (schema.cheap.width,):
        whole = single_table_schema(schema)
        if column_labels(X) == whole.table.labels:
            return whole
    return schema


def schema_of(table: Table, positions: dict[str, Ints], like: Schema) -> Schema:
    """Return the schema of a pipeline's raw table, which has the same groups as its model."""
    cheap = other_columns(table, positions)
    costly = {
        name: _raw_header(take_columns(table, own), like.costly[name])
        for name, own in positions.items()
    }
    headers = Header.of(table, "X"), Header.of(take_columns(table, cheap), "X")
    return Schema(*headers, costly, positions, cheap, like.empty_is_result)


def _raw_header(cells: Table, seen: Header) -> Header:
    """Describe raw costly columns, whose types of fit only the pipeline's first step has seen.

    A column that reaches the model by its name as text or dates was that all along. One that
    reaches it as numbers may have been anything, so the type that it has now is the best guess.
    """
    header = Header.of(cells, "X")
    passed = {
        str(label).rpartition("__")[2]: kind
        for label, kind in zip(seen.labels or (), seen.types or (), strict=False)
        if kind and kind.kind not in ("float", "integer")
    }
    types = zip(header.labels or (), column_types(cells), strict=False)
    guesses = (passed.get(label) or (own and replace(own, is_guess=True)) for label, own in types)
    return replace(header, types=tuple(guesses))


def completed(schema: Schema, table: Table) -> Table:
    """Return a copy with all the schema's columns. Costly ones that it lacks are missing."""
    labels, wanted = column_labels(table), schema.table.labels
    if labels is not None and wanted is not None and set(labels) <= set(wanted):
        if absent := [label for label in schema.cheap.labels or () if label not in labels]:
            raise ValueError(f"X lacks the cheap columns {listing(absent)}. Add them.")
        places: Any = [wanted.index(label) for label in labels]
    elif table.shape[1] == schema.cheap.width and (labels is None or wanted is None):
        places = schema.cheap_positions
    else:
        return copy_of(table)
    others = np.setdiff1d(np.arange(schema.table.width), places)
    if len(others):
        gaps = np.full((table.shape[0], len(others)), np.nan)
        if labels is not None and wanted is not None:
            gaps = as_frame(library_of(table), gaps, [wanted[j] for j in others])
        table = join(table, gaps)
    return copy_of(take_columns(table, np.argsort(np.r_[places, others])))


def filled(schema: Schema, table: Table, deliveries: Iterable[tuple[int, Ints, Table]]) -> Table:
    """Return the ``completed`` table with each group's cells in their rows.

    A frame's costly columns get the types of fit, whatever was bought, so that batches stack.
    """
    table, places = completed(schema, table), list((schema.positions or {}).values())
    types: list[ColumnType | None] = [None] * table.shape[1]
    for header, columns in zip(schema.costly.values(), places, strict=True):
        for j, kind in zip(columns, header.types or (), strict=False):
            types[j] = kind
    for group, rows, cells in deliveries:
        if is_pandas(table) and is_pandas(cells):  # a gap would turn booleans into objects
            cells = cells.astype(dict.fromkeys(cells.select_dtypes(bool), "boolean"))
        if len(places[group]):
            table = fill(table, rows, places[group], cells, types)
    return conform(table, types) if is_frame(table) and any(types) else table


def unframed(
    schema: Schema, table: Table
) -> tuple[Table, dict[str, Any], Callable[[], Table]] | None:
    """Do as ``cells_held`` does, but cut a few rows of a pandas frame up as arrays.

    Each selection from such a frame takes longer than a stage does. Return the cheap columns, each
    group's cells, and a function that gives the cheap ones as a frame; or None if this can't be.
    """
    wanted = schema.table.labels
    if not is_pandas(table) or len(table) > _FEW_ROWS or wanted is None:
        return None
    labels = tuple(table.columns.tolist())
    place = {label: j for j, label in enumerate(labels)}
    if labels != wanted and not (len(labels) == len(place) and place.keys() < set(wanted)):
        return None
    places = np.array([place.get(label, -1) for label in wanted])
    if (places[schema.cheap_positions] < 0).any():
        return None
    cells = np.hstack([table.to_numpy(object), np.full((len(table), 1), np.nan)])
    plain = np.append(plain_numbers(table), True)

    def block(columns: Any) -> Table:
        own = places[columns]
        if plain[own].all():
            return cells[:, own].astype(np.float64)
        if len(own) <= _FEW_COLUMNS or own.min() < 0:
            return cells[:, own]
        return take_columns(table, own)

    def cheap_frame() -> Table:
        own = places[schema.cheap_positions]
        return table if own.tolist() == list(range(len(labels))) else take_columns(table, own)

    held = {name: block(columns) for name, columns in (schema.positions or {}).items()}
    return block(schema.cheap_positions), held, cheap_frame


def cells_held(schema: Schema, table: Table, owner: str) -> tuple[Table, dict[str, Any]]:
    """Return the cheap columns of a table that may lack costly ones, and each group's or None."""
    if schema.is_cheap_part(table, by_width=True):
        return schema.cheap_columns(table, owner), dict.fromkeys(schema.costly)
    is_whole = table.shape[1] == schema.table.width
    return schema.sources(table if is_whole else completed(schema, table), None, owner)
