"""Find the costly columns of a pipeline's raw table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._storage.codec import stored
from .._typing import Ints, Table
from .column_selectors import other_columns, select_columns
from .filling import with_columns
from .header import listing
from .pipelines import Steps
from .schema import Schema
from .tables import (
    as_table,
    column_labels,
    is_frame,
)

#: What scikit-learn puts before the name of a column whose gaps it marks.
INDICATOR = "missingindicator_"


@stored("located")
class Located(NamedTuple):
    """A user's ``costly_features``, once read. It can be stored, and no label can be mistaken."""

    positions: dict[str, Ints]


def locate_costly(
    steps: Steps, schema: Schema, X: Table, costly_features: Any
) -> tuple[Table, dict[str, Ints]]:
    """Return the whole raw table and the positions of each option's columns in it.

    A frame that lacks costly columns gets them, as missing values.
    """
    given = as_table(X, "X", allow_empty=True)
    table = _with_fitted_columns(steps, schema, given)
    options = schema.options
    if costly_features is None:
        positions = raw_positions(steps, schema.positions or {}, table, schema.table.labels)
    elif isinstance(costly_features, Located):
        positions = costly_features.positions
    else:
        positions = _selected(costly_features, schema, table)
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


def _selected(costly_features: Any, schema: Schema, table: Table) -> dict[str, Ints]:
    """Unlike in fit, the model tells which groups need columns, and whether any is cheap."""
    options, positions = schema.options, {}
    if len(options) == 1 and not isinstance(costly_features, Mapping):
        costly_features = {options[0]: costly_features}
    needed = [option for option in options if schema.costly[option].width]
    is_dict = isinstance(costly_features, Mapping)
    if not is_dict or not set(needed) <= set(costly_features) <= set(options):
        raise ValueError(f"costly_features must be a dict with the keys {listing(needed)}.")
    for option, group in zip(options, schema.groups, strict=True):
        name = f"costly_features[{group!r}]"
        positions[option] = select_columns(costly_features.get(option, []), table, name)
        if option in needed and not len(positions[option]):
            raise ValueError(f"{name} matches no column of X. Select at least one.")
    if schema.cheap.width and not len(other_columns(table, positions)):
        raise ValueError("costly_features selects all columns of X. Leave out the cheap ones.")
    return positions


def _fitted_columns(steps: Steps, schema: Schema) -> tuple[list[str], int]:
    """Return the names of the raw table's columns in fit, and their number, as far as known."""
    if steps:
        first = steps[0][1]
        return list(getattr(first, "feature_names_in_", [])), getattr(first, "n_features_in_", 0)
    names = schema.table.feature_names
    return [] if names is None else list(names), schema.table.width


def _with_fitted_columns(steps: Steps, schema: Schema, table: Table) -> Table:
    names, width = _fitted_columns(steps, schema)
    if not is_frame(table) or not set(table.columns) < set(names):
        if table.shape[1] < width:
            raise ValueError(
                f"X has {table.shape[1]} columns, but the estimator was fitted on {width}. Pass "
                "the whole raw table, with NaN in the costly columns."
            )
        return table
    return with_columns(table, names, text=set(_encoded_text([s for _, s in steps])))


def _encoded_text(steps: Iterable[Any]) -> Iterator[str]:
    """Yield the columns in which encoders saw text. They fail on gaps of a numeric type there."""
    for step in steps:
        if hasattr(step, "categories_") and hasattr(step, "feature_names_in_"):
            pairs = zip(step.feature_names_in_, step.categories_, strict=True)
            yield from (name for name, seen in pairs if isinstance(seen[0], str))
        parts = getattr(step, "transformers_", getattr(step, "steps", ()))
        yield from _encoded_text(part[1] for part in parts)


def raw_positions(
    steps: Steps, positions: Mapping[Any, Ints], table: Table, labels: Sequence[Any] | None
) -> dict[Any, Ints]:
    """Find the raw columns whose names a model's costly columns still carry, in its order.

    ``positions`` are theirs after the steps, where the columns have ``labels``.
    """
    if not steps:
        return dict(positions)
    position, names = _raw_and_later_names(steps, table, labels)
    origins: dict[Any, Ints] = {}
    for option, columns in positions.items():
        found: list[Any] = (
            [None] if names is None else [_origin(str(names[j]), position) for j in columns]
        )
        if None in found:
            raise ValueError(
                "The pipeline's steps rename or combine columns, so it is unclear which columns "
                "of the raw table are costly. Name them with costly_features, which the "
                "functions of sklearn_twostage.inspection take."
            )
        origins[option] = np.array(list(dict.fromkeys(found)), dtype=np.intp)
    return origins


def gap_indicators(steps: Steps, table: Table, labels: Sequence[Any] | None) -> dict[int, Any]:
    """Return the raw position of the column whose gaps each indicator after the steps marks."""
    position, names = _raw_and_later_names(steps, table, labels)
    named = enumerate(map(str, () if names is None else names))
    marks = {j: name for j, name in named if INDICATOR in name and name not in position}
    return {j: _origin(name, position) for j, name in marks.items()}


def _raw_and_later_names(
    steps: Steps, table: Table, labels: Sequence[Any] | None
) -> tuple[dict[Any, int], Any]:
    raw = list(getattr(steps[0][1], "feature_names_in_", [f"x{j}" for j in range(table.shape[1])]))
    by_name = set(raw) <= set(column_labels(table) or ())  # a ColumnTransformer takes any order
    position = {name: j for j, name in enumerate(table.columns if by_name else raw)}
    return position, _names_after(steps, raw, labels)


def _names_after(steps: Steps, names: Any, labels: Sequence[Any] | None) -> Any:
    for _, step in steps:
        try:
            # A step that was fitted on an array may insist on its own names, or lack any.
            names = step.get_feature_names_out(names)
        except (AttributeError, ValueError):
            return labels
    return names


def _origin(name: str, position: dict[Any, int]) -> Any:
    """Strip a ColumnTransformer's prefixes and an encoder's suffix until a raw name is left."""
    while name not in position and "__" in name:
        name = name.split("__", 1)[1]
    if name not in position:
        name = name.removeprefix(INDICATOR)
    while name not in position and "_" in name:
        name = name.rpartition("_")[0]
    return position.get(name)
