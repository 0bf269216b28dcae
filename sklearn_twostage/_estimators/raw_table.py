"""Find the costly columns of a pipeline's raw table."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .._data.filling import with_columns
from .._data.header import listing
from .._data.selection import select_options
from .._data.tables import (
    as_table,
    column_labels,
    is_frame,
)
from .._typing import Ints, Table
from .unwrap import Unwrapped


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
    return with_columns(table, names, text=set(_encoded_text([s for _, s in unwrapped.steps])))


def _encoded_text(steps: Iterable[Any]) -> Iterator[str]:
    """Yield the columns in which encoders saw text. They fail on gaps of a numeric type there."""
    for step in steps:
        if hasattr(step, "categories_") and hasattr(step, "feature_names_in_"):
            pairs = zip(step.feature_names_in_, step.categories_, strict=True)
            yield from (name for name, seen in pairs if isinstance(seen[0], str))
        parts = getattr(step, "transformers_", getattr(step, "steps", ()))
        yield from _encoded_text(part[1] for part in parts)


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
                "of the raw table are costly. Name them with costly_features, which the "
                "functions of sklearn_twostage.inspection take."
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
