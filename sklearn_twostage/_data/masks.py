"""Read the arguments that mark groups, or rows, for an acquisition."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._typing import Bools, Ints, Table
from .checks import check_indexes
from .header import listing
from .tables import as_array, is_frame, only_columns


def group_number(group: Any, groups: Sequence[Any]) -> int:
    if isinstance(group, list | np.ndarray) or group not in groups:
        raise ValueError(f"There is no group {group!r}. The groups are {listing(groups, 10)}.")
    return groups.index(group)


def read_mask(mask: Any, name: str, X: Table, groups: Sequence[Any]) -> Bools:
    """Return a new array with a row for each row of X and a column for each group."""
    shape = X.shape[0], len(groups)
    if mask is None:
        return np.zeros(shape, dtype=bool)
    check_indexes(shape[0], X=X, **{name: mask})
    if is_frame(mask) and len(mask.shape) == 2 and set(mask.columns) != set(groups):
        raise ValueError(
            f"{name} has the columns {listing(list(mask.columns))}, but the groups are "
            f"{listing(groups)}. Name its columns after the groups, or pass an array."
        )
    array = as_array(only_columns(mask, groups), name)
    array = array[:, None] if array.ndim == 1 and len(groups) == 1 else array
    if array.shape != shape or not np.isin(array, [False, True]).all():
        raise ValueError(
            f"{name} must hold True or False for each of the {shape[0]} rows and each of the "
            f"groups {listing(groups)}, as Acquisition.bought does; got shape {array.shape}."
        )
    return array.astype(bool)


def read_unavailable(unavailable: Any, X: Table, groups: Sequence[Any]) -> Bools:
    """Read one name, several names or a mask."""
    if unavailable is None or len(getattr(unavailable, "shape", ())) == 2:
        return read_mask(unavailable, "unavailable", X, groups)
    is_one = isinstance(unavailable, str) or not np.iterable(unavailable)
    is_one |= isinstance(unavailable, tuple) and unavailable in groups
    names = [unavailable] if is_one else list(unavailable)
    if any(isinstance(name, list | np.ndarray | bool | np.bool_) for name in names):
        return read_mask(unavailable, "unavailable", X, groups)
    mask = np.zeros((X.shape[0], len(groups)), dtype=bool)
    mask[:, [group_number(name, groups) for name in names]] = True
    return mask


def read_positions(rows: Any, n_rows: int) -> Ints:
    positions = np.atleast_1d(as_array(rows, "rows"))
    is_valid = positions.ndim == 1 and (positions.dtype.kind in "iu" or not len(positions))
    if not is_valid or ((positions < 0) | (positions >= n_rows)).any():
        raise ValueError(
            f"rows must be positions among the {n_rows} rows of X, as order() gives them, got "
            f"{listing(positions.ravel())}."
        )
    if len(np.unique(positions)) < len(positions):
        raise ValueError(f"rows names a row twice: {listing(positions)}. List each row once.")
    return positions.astype(np.intp)
