"""See any call form as one table, whose costly columns are filled in as they are bought."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._typing import Ints, Table
from .header import Header, listing
from .layout import Layout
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


def whole_layout(layout: Layout, cheap: Header | None = None) -> Layout:
    """Return a layout of one table. A separate Z follows the cheap columns, which may be others."""
    if layout.positions is not None:
        return layout
    cheap = cheap or layout.cheap
    labels, positions = list(cheap.labels or range(cheap.width)), dict[str, Ints]()
    for name, header in layout.costly.items():
        positions[name] = len(labels) + np.arange(header.width)
        own = header.labels
        if own is None or set(own) & set(labels):
            own = tuple(f"z{j - cheap.width}" for j in positions[name])
        labels += own
    table = Header(len(labels), cheap.labels and tuple(labels), cheap.library)
    return replace(
        layout,
        table=table,
        cheap=cheap,
        positions=positions,
        cheap_positions=np.arange(cheap.width),
    )


def layout_for(layout: Layout, X: Any) -> Layout:
    """Return the whole layout if X is a frame that names a separate Z's columns after its own."""
    if layout.positions is None and is_frame(X) and X.shape[1:] > (layout.cheap.width,):
        whole = whole_layout(layout)
        if column_labels(X) == whole.table.labels:
            return whole
    return layout


def layout_of(table: Table, positions: dict[str, Ints], like: Layout) -> Layout:
    """Return the layout of another table that has the same groups."""
    cheap = np.setdiff1d(np.arange(table.shape[1]), np.concatenate(list(positions.values())))
    costly = {name: Header.of(take_columns(table, own), "X") for name, own in positions.items()}
    headers = Header.of(table, "X"), Header.of(take_columns(table, cheap), "X")
    return Layout(*headers, costly, positions, cheap, like.empty_is_result)


def completed(layout: Layout, table: Table) -> Table:
    """Return a copy with all the layout's columns. Costly ones that it lacks are missing."""
    labels, wanted = column_labels(table), layout.table.labels
    if labels is not None and wanted is not None and set(labels) <= set(wanted):
        if absent := [label for label in layout.cheap.labels or () if label not in labels]:
            raise ValueError(f"X lacks the cheap columns {listing(absent)}. Add them.")
        places: Any = [wanted.index(label) for label in labels]
    elif table.shape[1] == layout.cheap.width and (labels is None or wanted is None):
        places = layout.cheap_positions
    else:
        return copy_of(table)
    others = np.setdiff1d(np.arange(layout.table.width), places)
    if len(others):
        gaps = np.full((table.shape[0], len(others)), np.nan)
        if labels is not None and wanted is not None:
            gaps = as_frame(library_of(table), gaps, [wanted[j] for j in others])
        table = join(table, gaps)
    return copy_of(take_columns(table, np.argsort(np.r_[places, others])))


def unframed(layout: Layout, table: Table) -> tuple[Table, Table, dict[str, Any]] | None:
    """Do as ``cells_held`` does, but cut a few rows of a pandas frame up as arrays.

    Each selection from such a frame takes longer than a stage does. Return the cheap columns as a
    frame and for the stages, and each group's cells; or None where this does not apply.
    """
    wanted = layout.table.labels
    if not is_pandas(table) or len(table) > _FEW_ROWS or wanted is None:
        return None
    labels = tuple(table.columns.tolist())
    place = {label: j for j, label in enumerate(labels)}
    if labels != wanted and not (len(labels) == len(place) and place.keys() < set(wanted)):
        return None
    places = np.array([place.get(label, -1) for label in wanted])
    if (places[layout.cheap_positions] < 0).any():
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

    own = places[layout.cheap_positions]
    cheap = table if own.tolist() == list(range(len(labels))) else take_columns(table, own)
    held = {name: block(columns) for name, columns in (layout.positions or {}).items()}
    return cheap, block(layout.cheap_positions), held


def cells_held(layout: Layout, table: Table, owner: str) -> tuple[Table, dict[str, Any]]:
    """Return the cheap columns of a table that may lack costly ones, and each group's or None."""
    if layout.is_cheap_part(table, by_width=True):
        return layout.cheap_columns(table, owner), dict.fromkeys(layout.costly)
    is_whole = table.shape[1] == layout.table.width
    return layout.sources(table if is_whole else completed(layout, table), None, owner)
