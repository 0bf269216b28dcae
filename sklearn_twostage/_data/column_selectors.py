"""Turn ``costly_features`` into column positions."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from .._typing import Ints, Table
from .header import listing
from .tables import column_labels, is_pandas

#: The name of the only option, when the caller names none.
DEFAULT_OPTION = "costly"


def select_options(costly_features: Any, table: Table) -> dict[str, Ints]:
    """Return the positions of each option's columns."""
    named = isinstance(costly_features, Mapping)
    options = {}
    for option, selector in (
        costly_features.items() if named else [(DEFAULT_OPTION, costly_features)]
    ):
        name = f"costly_features[{option!r}]" if named else "costly_features"
        options[option] = select_columns(selector, table, name)
        if len(options[option]) == 0:
            raise ValueError(f"{name} matches no column of X. Select at least one, or pass None.")
    if not options:
        raise ValueError("costly_features names no option and so no column. Pass None instead.")
    if not len(other_columns(table, options)):
        raise ValueError(
            f"costly_features selects all columns of X (n_features={table.shape[1]}). "
            "Leave at least one cheap column for the first stage, or use MultiStageClassifier or "
            "MultiStageRegressor, which need none."
        )
    return options


def other_columns(table: Table, positions: Mapping[Any, Ints]) -> Ints:
    """Return the positions of the columns that no option has."""
    return np.delete(np.arange(table.shape[1]), np.concatenate(list(positions.values())))


def select_columns(selector: Any, table: Table, name: str) -> Ints:
    """Return the positions of the selected columns, in the order of the selector if it has one."""
    if callable(selector):
        selector = selector(table)
    labels, width = column_labels(table), table.shape[1]
    if isinstance(selector, slice):
        return np.arange(width)[_slice_by_position(selector, labels, name)]
    if is_pandas(selector) and selector.ndim == 1 and set(selector.index) == set(labels or ()):
        selector = selector.loc[list(labels or ())] if selector.dtype.kind == "b" else selector
    keys = [selector] if isinstance(selector, str) or not np.iterable(selector) else list(selector)
    positions = _positions(keys, labels, width, name)
    if len(np.unique(positions)) < len(positions):
        raise ValueError(
            f"{name} selects a column twice: {listing(keys)}. List each column once; a mask must "
            "hold True and False, not 1 and 0."
        )
    return np.sort(positions) if isinstance(selector, set | frozenset) else positions


def _slice_by_position(selector: slice, labels: tuple[Any, ...] | None, name: str) -> slice:
    """Translate a slice of names, which includes both ends as in ``ColumnTransformer``."""
    start, stop = selector.start, selector.stop
    if isinstance(start, str):
        start = _by_name([start], labels, name)[0]
    if isinstance(stop, str):
        stop = _by_name([stop], labels, name)[0] + 1
    return slice(start, stop, selector.step)


def _positions(keys: list[Any], labels: tuple[Any, ...] | None, width: int, name: str) -> Ints:
    if all(isinstance(key, bool | np.bool_) for key in keys):
        if keys and len(keys) != width:
            raise ValueError(f"{name} is a mask of {len(keys)} values, but X has {width} columns.")
        return np.flatnonzero(keys)
    if all(isinstance(key, str | tuple) for key in keys):
        return _by_name(keys, labels, name)
    are_positions = all(isinstance(key, Integral) and -width <= int(key) < width for key in keys)
    if not are_positions and labels and all(np.isscalar(key) and key in labels for key in keys):
        return _by_name(keys, labels, name)  # numbers that can only be names, such as years
    if not all(isinstance(key, Integral) for key in keys):
        raise TypeError(
            f"{name} must be column names, positions, a mask, a slice or a callable, "
            f"got {listing(keys)}."
        )
    ambiguous = [key for key in keys if labels and key in labels and labels.index(key) != key]
    if ambiguous:
        raise ValueError(
            f"{name} holds {listing(ambiguous)}, which could be positions or the integer names "
            "of other columns. Pass a boolean mask, or give the columns string names."
        )
    outside = [key for key in keys if not -width <= key < width]
    if outside:
        raise ValueError(
            f"{name} holds the positions {listing(outside)}, but X has only {width} columns."
        )
    return np.array(keys, dtype=np.intp) % width


def _by_name(keys: list[Any], labels: tuple[Any, ...] | None, name: str) -> Ints:
    if labels is None:
        raise ValueError(
            f"{name} holds names, but X has no column names. Pass a frame or use positions; "
            'in a Pipeline, call set_output(transform="pandas").'
        )
    position = {label: j for j, label in enumerate(labels)}
    unknown = [key for key in keys if key not in position]
    if unknown:
        raise ValueError(
            f"{name} names {listing(unknown)}, which match no column of X: {listing(labels)}."
        )
    return np.array([position[key] for key in keys])
