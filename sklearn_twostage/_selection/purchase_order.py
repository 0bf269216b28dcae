"""Read from a log in what order its groups were bought.

A test that was ordered on seeing another's result looks decisive if it is judged alone, because
having it at all gives that result away.
"""

from collections.abc import Sequence

import numpy as np

from .._stages.scout import Scout
from .purchase_log import PurchaseLog

#: Standard errors by which some results must improve the prediction of a purchase.
_EVIDENCE = 2.5


def read_order(log: PurchaseLog, requires: Sequence[Sequence[int]]) -> list[list[int]]:
    """Add to each group's prerequisites those on whose results it was bought, in a valid order."""
    groups, before = range(len(requires)), [set(own) for own in requires]
    followed = [_follows_results(log, group) for group in groups]
    for group in groups:
        # A group is as selective as any that it only comes with.
        companions = log.companions(group)
        for earlier in companions if any(followed[g] for g in (*companions, group)) else ():
            if group not in before[earlier]:  # or the user has asked for the other order
                for later in (g for g in groups if g == group or group in before[g]):
                    before[later] |= {earlier, *before[earlier]}
    return [sorted(own, key=lambda group: (len(before[group]), group)) for own in before]


def _follows_results(log: PurchaseLog, group: int) -> bool:
    """Tell whether the results of a group's companions help to predict its purchase."""
    companions = log.companions(group)
    rows = log.rows(companions)
    if not companions or np.ptp(has := 1.0 * log.has[rows, group, None]) == 0:
        return False
    records = log.among((), rows)
    scout = Scout([columns[rows] for _, columns in log.blocks(companions)], has, records.folds, 0)
    blind, knowing = (
        (has - scout.estimate(range(count), records.weight)[0])[:, 0] ** 2
        for count in (0, len(companions))
    )
    totals = np.bincount(records.duplicates, records.weight * (blind - knowing))
    return bool(totals.sum() > _EVIDENCE * np.linalg.norm(totals))
