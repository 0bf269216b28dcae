"""Notice known propensities that do not add up to a log's purchases."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.warn import warn_caller
from .._typing import Floats
from .purchase_log import PurchaseLog

#: Purchases contradict known propensities if they are off by one of these factors, and by so many
#: standard errors. Far fewer may be in a sound log, since orders fail and results come back empty.
_TOO_MANY, _TOO_FEW, _ERRORS = 1.25, 0.3, 5.0


def warn_if_contradicted(log: PurchaseLog, names: Mapping[int, Any], of_models: bool) -> None:
    """Speak up if far more or far fewer rows have a group than known propensities allow.

    A fixed model can't have too few, since any share of its calls may have gone ungraded.
    """
    if log.known is None:
        return
    for group, name in names.items():
        has, known = log.has[:, group], log.known[:, group]
        if has.all() or not has.any():
            continue
        # For a row that lacks the group, the value may be the chance of that.
        drawn = (known > 0) & (known < 1)
        is_even = has[drawn].any() and not np.ptp(known[drawn])
        if all(
            _is_off(log, group, chance, weight, 0 if of_models else _TOO_FEW)
            for chance in ([known] if is_even else [known, np.where(has, known, 1 - known)])
            for weight in (log.base, np.ones(len(has)))
        ):
            warn_caller(
                f"propensity contradicts the log: {has[drawn].sum()} of the {drawn.sum()} rows "
                f"whose chance of {name!r} is between 0 and 1 have it, but those chances add "
                f"up to {known[drawn].sum():.0f}. Unless orders failed or came back empty, "
                "false chances bias the result. Pass the chance that each row had of being "
                "bought, or None to have it estimated.",
                topic="false propensities",
            )


def _is_off(log: PurchaseLog, group: int, chance: Floats, weight: Floats, too_few: float) -> bool:
    """Test the number of purchases against the most and the least that chances can mean."""
    has = log.has[:, group]
    weight = weight * ~(has & (chance == 1))
    # Without the group, 0 or 1 may stand for "unknown". A later step's chance may be meant for
    # only the rows that came so far.
    is_drawn = (chance > 0) & (chance < 1)
    most = np.where(is_drawn, chance, 1)
    least = chance * (is_drawn & log.rows(log.companions(group)))
    if weight @ has > _TOO_MANY * (weight @ most):
        excess: Floats = 1.0 * has - most
    elif weight @ has < too_few * (weight @ least):
        excess = least - has
    else:
        return False
    # Where purchases are rare, either estimate of their variance alone is often too low.
    totals = [
        np.bincount(log.duplicates, weight * values)
        for values in (excess, np.sqrt(chance * (1 - chance)))
    ]
    return bool(weight @ excess > _ERRORS * np.linalg.norm(totals))
