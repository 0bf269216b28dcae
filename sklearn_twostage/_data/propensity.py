"""Read the known propensities with which a log's costly groups were bought."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._typing import Bools, Floats, Table
from .arrays import as_floats
from .checks import check_indexes
from .header import listing
from .input_warnings import MIN_ROWS
from .tables import as_array, column_labels, has_any_value, is_frame

#: A propensity that was computed as a sum may exceed 1 by this much.
_ROUNDING = 1e-6
#: Of the purchases that were certain, this share may have come back empty. If the caller tells what
#: was paid for, only the second share may have failed.
_EMPTY, _FAILED = 0.5, 0.05
#: Purchases contradict their chances if they are off by this factor and so many standard errors.
_FACTOR, _ERRORS = 2.0, 5.0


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
    if _is_mask(propensity):
        raise ValueError(
            "propensity holds True and False, which tell what was bought and not the chance of it. "
            "Pass such a mask as bought, and leave propensity out to have it estimated."
        )
    try:
        propensities = as_floats(propensity, "propensity")
    except TypeError as error:
        raise ValueError(f"propensity must hold numbers: {error.__context__}.") from None
    if propensities.ndim == 1 and len(groups) == 1:
        propensities = propensities[:, None]
    if propensities.ndim and propensities.shape != shape:
        raise ValueError(
            f"propensity must have shape {shape}, with a row for each row of X and a column for "
            f"each of the groups {listing(list(groups))}, as Acquisition.propensity has; got "
            f"shape {np.shape(propensity)}."
        )
    return np.broadcast_to(propensities, shape).copy()


def _is_mask(values: Any) -> bool:
    return as_array(values, "propensity").dtype == bool


def check_propensity(propensities: Floats, has: Bools, groups: Sequence[Any], rows: Any) -> Floats:
    """Raise for an impossible propensity where a group was bought. ``rows`` are the positions in X.

    Nothing need be known of what was not bought, so any such value reads as 0 there.
    """
    possible = (propensities > 0) & (propensities <= 1 + _ROUNDING)
    if (wrong := has & ~possible).any():
        group = int(wrong.any(axis=0).argmax())
        raise ValueError(
            f"propensity must be in (0, 1] wherever a group was bought, but for {groups[group]!r} "
            f"it is {listing(propensities[wrong[:, group], group])} at positions "
            f"{listing(rows[wrong[:, group]])}. Pass the chance that each row had of being "
            "bought, not a percentage or a weight, or pass None to have it estimated."
        )
    return np.where(possible, np.minimum(propensities, 1), 0.0)


def check_certain_purchases(
    propensities: Floats, has: Bools, paid: Bools | None, groups: Sequence[Any]
) -> None:
    """Raise if a purchase that was certain did not happen."""
    certain = propensities == 1
    lacking = (certain & ~has if paid is None else certain & ~has & ~paid).sum(axis=0)
    allowed = np.maximum(certain.sum(axis=0) * (_EMPTY if paid is None else _FAILED), MIN_ROWS)
    for group in np.flatnonzero(lacking > allowed).tolist():
        raise ValueError(
            f"propensity is 1 for {groups[group]!r} in {lacking[group]} row(s) that lack it, but a "
            "chance of 1 means that it was bought. Pass the chance that each row had of being "
            "bought, NaN where it is unknown, or None to have it estimated."
            + " If those results came back empty, pass bought too."
            * (paid is None)
        )


def check_number_of_purchases(
    propensities: Floats, has: Bools, tried: Bools, weight: Floats, groups: Sequence[Any]
) -> None:
    """Raise if far more or far fewer rows have a group than its chances allow.

    A purchase at a chance of p stands for 1 / p rows. ``tried`` includes those that taught nothing.
    """
    weight = weight / weight.max()
    for group, chance in enumerate(propensities.T):
        drawn = (chance > 0) & (chance < 1)
        inverse = weight[drawn] / np.maximum(chance[drawn], _ROUNDING)
        got, paid = has[drawn, group], tried[drawn, group]
        error = _ERRORS * np.sqrt(inverse @ (weight[drawn] + got * inverse))
        too_many = inverse @ got > max(_FACTOR * weight.sum(), weight.sum() + error)
        # A later step's chance may be meant for only the rows that came so far.
        is_first = tried[:, group].sum() == tried.sum(axis=0).max()
        too_few = is_first and inverse @ paid < (total := weight[drawn].sum()) / _FACTOR**2
        if (too_many and not has[:, group].all()) or (too_few and inverse @ paid < total - error):
            raise ValueError(
                f"propensity contradicts the log: of the {drawn.sum()} rows whose chance of "
                f"{groups[group]!r} is between 0 and 1, {paid.sum()} have it, which is far too "
                f"{'many' if too_many else 'few'} for those chances. Pass the chance that each row "
                "had of being bought, whether it was or not, or None to have it estimated."
            )


def check_gaps_were_bought(
    propensities: Floats, cells: Mapping[int, Table], groups: Sequence[Any]
) -> None:
    """Raise if an empty result, which is to be learned from, may be no purchase at all."""
    for group, table in cells.items():
        if n_rows := int((~has_any_value(table) & (propensities[:, group] < 1)).sum()):
            raise ValueError(
                f'Under empty_means="result" every row counts as having {groups[group]!r}, but in '
                f"{n_rows} row(s) it is empty and its propensity is below 1, so it may never have "
                "been bought. Pass bought too, as acquire returns it."
            )


def known_propensities(
    propensity: Any, X: Table, has: Bools, groups: Sequence[Any]
) -> Floats | None:
    """Read and check the propensities of all rows of X."""
    propensities = read_propensity(propensity, X, groups)
    return (
        None
        if propensities is None
        else check_propensity(propensities, has, groups, np.arange(len(has)))
    )
