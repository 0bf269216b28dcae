"""Find the costly columns of a pipeline's raw table, and write cells into a copy of it."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from .._input.cells import is_missing
from .._input.header import listing
from .._input.selection import select_options
from .._input.tables import (
    as_table,
    column_labels,
    column_values,
    is_frame,
    is_pandas,
    is_polars,
    take_rows,
)
from .._typing import Ints, Table
from .._unwrap import Unwrapped


def locate_costly(
    unwrapped: Unwrapped, X: Table, costly_features: Any
) -> tuple[Table, dict[str, Ints]]:
    """Return the whole raw table and the positions of each option's columns in it.

    A frame that lacks costly columns gets them, as missing values.
    """
    given = as_table(X, "X")
    table = _with_fitted_columns(unwrapped, given)
    options = unwrapped.model.options_
    if costly_features is None:
        positions = _trace_back(unwrapped, table)
    else:
        if len(options) == 1 and not isinstance(costly_features, Mapping):
            costly_features = {options[0]: costly_features}
        positions = select_options(costly_features, table)
        if set(positions) != set(options):
            raise ValueError(f"costly_features must be a dict with the keys {listing(options)}.")
    if table is not given:
        costly = set(np.concatenate(list(positions.values())))
        absent = [
            label
            for j, label in enumerate(table.columns)
            if j not in costly and label not in given.columns
        ]
        if absent:
            raise ValueError(f"X lacks the cheap columns {listing(absent)}. Add them.")
    return table, {option: positions[option] for option in options}


def _first(unwrapped: Unwrapped) -> Any:
    return unwrapped.steps[0][1] if unwrapped.steps else unwrapped.model


def _with_fitted_columns(unwrapped: Unwrapped, table: Table) -> Table:
    names = list(getattr(_first(unwrapped), "feature_names_in_", []))
    if not is_frame(table) or not set(table.columns) < set(names):
        width = getattr(_first(unwrapped), "n_features_in_", 0)
        if table.shape[1] < width:
            raise ValueError(
                f"X has {table.shape[1]} columns, but the estimator was fitted on {width}. Pass "
                "the whole raw table, with NaN in the costly columns."
            )
        return table
    if is_pandas(table):
        return table.reindex(columns=names)
    pl = sys.modules["polars"]
    absent = [pl.lit(None, pl.Float64).alias(name) for name in names if name not in table.columns]
    return table.with_columns(absent).select(names)


def _trace_back(unwrapped: Unwrapped, table: Table) -> dict[str, Ints]:
    """Find the raw columns whose names the model's costly columns still carry, in its order."""
    if not unwrapped.steps:
        return unwrapped.model.costly_features_
    default = [f"x{j}" for j in range(table.shape[1])]
    raw = list(getattr(_first(unwrapped), "feature_names_in_", default))
    by_name = set(raw) <= set(column_labels(table) or ())  # a ColumnTransformer takes any order
    position = {name: j for j, name in enumerate(table.columns if by_name else raw)}
    names = _names_after(unwrapped, raw)
    positions: dict[str, Ints] = {}
    for option, columns in unwrapped.model.costly_features_.items():
        found: list[Any] = (
            [None] if names is None else [_origin(names[j], position) for j in columns]
        )
        if None in found:
            raise ValueError(
                "The pipeline's steps rename or combine columns, so it is unclear which columns "
                "of the raw table are costly. Name them with costly_features."
            )
        positions[option] = np.array(list(dict.fromkeys(found)))
    return positions


def _names_after(unwrapped: Unwrapped, names: Any) -> Any:
    for _, step in unwrapped.steps:
        try:
            # A step that was fitted on an array may insist on its own names, or lack any.
            names = step.get_feature_names_out(names)
        except (AttributeError, ValueError):
            return getattr(unwrapped.model, "feature_names_in_", None)
    return names


def _origin(name: str, position: dict[Any, int]) -> Any:
    """Strip the prefixes that a ColumnTransformer adds until a raw column's name is left."""
    while name not in position and "__" in name:
        name = name.split("__", 1)[1]
    return position.get(name)


def dense_column(table: Table, position: int) -> tuple[np.ndarray, bool]:
    """Do as ``column_values``, for a sparse matrix too."""
    if sparse.issparse(table):
        return table[:, [position]].toarray()[:, 0], False
    return column_values(table, position)


def blank(table: Table, columns: Ints) -> Table:
    """Return a copy in which the given columns are missing."""
    if is_pandas(table):
        table = table.copy()
        for j in columns:
            table.isetitem(int(j), table.iloc[:, j].where(np.zeros(len(table), dtype=bool)))
        return table
    if is_polars(table):
        return table.with_columns(table.to_series(int(j)).clear(len(table)) for j in columns)
    gaps = np.full((table.shape[0], len(columns)), np.nan)
    return fill(table, np.arange(table.shape[0]), columns, gaps)


def fill(table: Table, rows: Ints, columns: Ints, values: Table) -> Table:
    """Return a copy with ``values`` at these positions. Types widen to hold them."""
    if is_frame(table):
        return _fill_frame(table, rows, columns, values)
    cells = values.toarray() if sparse.issparse(values) else _as_cells(values)
    numeric = table.dtype.kind in "biuf" and cells.dtype.kind in "biuf"
    if sparse.issparse(table):
        filled = table.astype(np.float64).tolil()
        filled[np.ix_(rows, columns)] = cells
        return filled.tocsr()
    filled = table.astype(np.result_type(table, cells) if numeric else object)
    filled[np.ix_(rows, columns)] = cells
    return filled


def _as_cells(values: Table) -> np.ndarray:
    return values.to_numpy() if is_frame(values) else values


def _fill_frame(table: Table, rows: Ints, columns: Ints, values: Table) -> Table:
    """Stack each new column under the old one, so that the library picks their common type."""
    source = np.arange(len(table))
    source[rows] = len(table) + np.arange(len(rows))
    labels = column_labels(table) or ()
    table = table.copy() if is_pandas(table) else table
    for k, j in enumerate(columns.tolist()):
        if is_pandas(table):
            pd = sys.modules["pandas"]
            old = table.iloc[:, j]
            new = values.iloc[:, k] if is_pandas(values) else pd.Series(_column(values, k))
            if old.isna().all():  # its type is an accident
                old = new.reset_index(drop=True).iloc[:0].reindex(range(len(old)))
            elif new.isna().all():
                new = old.reset_index(drop=True).iloc[:0].reindex(range(len(new)))
            table.isetitem(j, take_rows(pd.concat([old, new]), source).set_axis(table.index))
        else:
            pl = sys.modules["polars"]
            old = table.to_series(j)
            new = values.to_series(k) if is_polars(values) else pl.Series(_column(values, k))
            if old.null_count() == len(old):
                old = new.clear(len(old))
            parts = [part.to_frame(labels[j]) for part in (old, new)]
            table = table.with_columns(pl.concat(parts, how="vertical_relaxed")[source])
    return table


def _column(values: Table, k: int) -> Any:
    """Return a column in a form from which either frame library can infer its type."""
    cells = dense_column(values, k)[0]
    if cells.dtype != object:
        return cells
    return [None if not isinstance(cell, str) and is_missing(cell) else cell for cell in cells]
