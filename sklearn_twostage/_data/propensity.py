"""Read the known chances with which a log's costly groups were bought."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._typing import Bools, Floats, Table
from .arrays import as_floats
from .checks import check_indexes
from .header import listing
from .tables import column_labels, has_any_value, is_frame

#: A chance that was computed as a sum may exceed 1 by this much.
_ROUNDING = 1e-6


def read_propensity(propensity: Any, X: Table, groups: Sequence[Any]) -> Floats | None:
    """Return a new array with a row for each row of X and a column for each group, or None."""
    return None if propensity is None else _read(propensity, X, groups)


def _read(propensity: Any, X: Table, groups: Sequence[Any]) -> Floats:
    check_indexes(X.shape[0], X=X, propensity=propensity)
    shape = (X.shape[0], len(groups))
    if is_frame(propensity) and len(propensity.shape) == 2 and len(groups) > 1:
        labels = column_labels(propensity)
        if labels is not None and (labels != tuple(range(len(labels))) or set(labels) == {*groups}):
            propensity = {label: propensity[label] for label in labels}
    if isinstance(propensity, Mapping):
        if set(propensity) != set(groups):
            raise ValueError(
                f"propensity names {listing(list(propensity))}, but the groups are "
                f"{listing(list(groups))}. Give a chance for each group, or pass an array."
            )
        return np.hstack([_read(propensity[name], X, [name]) for name in groups])
    try:
        chances = as_floats(propensity, "propensity")
    except TypeError as error:
        raise ValueError(f"propensity must hold numbers: {error.__context__}.") from None
    if chances.ndim == 1 and len(groups) == 1:
        chances = chances[:, None]
    if chances.ndim and chances.shape != shape:
        raise ValueError(
            f"propensity must have shape {shape}, with a row for each row of X and a column for "
            f"each of the groups {listing(list(groups))}, as Acquisition.propensity has; got "
            f"shape {np.shape(propensity)}."
        )
    return np.broadcast_to(chances, shape).copy()


def check_propensity(chances: Floats, has: Bools, groups: Sequence[Any], rows: Any) -> Floats:
    """Raise for an impossible chance of what was bought. ``rows`` are the positions in X.

    Nothing need be known of what was not bought, so any such value reads as 0 there.
    """
    possible = (chances > 0) & (chances <= 1 + _ROUNDING)
    if (wrong := has & ~possible).any():
        group = int(wrong.any(axis=0).argmax())
        raise ValueError(
            f"propensity must be in (0, 1] wherever a group was bought, but for {groups[group]!r} "
            f"it is {listing(chances[wrong[:, group], group])} at positions "
            f"{listing(rows[wrong[:, group]])}. Pass the chance that each row had of being "
            "bought, not a percentage or a weight, or pass None to have it estimated."
        )
    return np.where(possible, np.minimum(chances, 1), 0.0)


def check_gaps_were_bought(
    chances: Floats, cells: Mapping[int, Table], groups: Sequence[Any]
) -> None:
    """Raise if an empty result, which is to be learned from, may be no purchase at all."""
    for group, table in cells.items():
        if n_rows := int((~has_any_value(table) & (chances[:, group] < 1)).sum()):
            raise ValueError(
                f'Under empty_means="result" every row counts as having {groups[group]!r}, but in '
                f"{n_rows} row(s) it is empty and its propensity is below 1, so it may never have "
                "been bought. Add a column to the group that is filled wherever it was bought, and "
                'fit with empty_means="not_bought".'
            )


def known_chances(propensity: Any, X: Table, has: Bools, groups: Sequence[Any]) -> Floats | None:
    """Read and check the chances of all rows of X."""
    chances = read_propensity(propensity, X, groups)
    return None if chances is None else check_propensity(chances, has, groups, np.arange(len(has)))
