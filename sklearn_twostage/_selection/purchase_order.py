"""Read from a log in what order its groups were bought.

A test that was ordered on seeing another's result looks decisive if it is judged alone, because
having it at all gives that result away. Weights undo that only if every result left the test a
fair chance. They do so for gaps that merely go with some results, which are therefore no order.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._stages.scout import Scout
from .purchase_log import PurchaseLog

#: Standard errors by which some results must improve the prediction of a purchase, and by which
#: each of them must then to count among its causes.
_EVIDENCE, _EVIDENCE_FOR_EACH = 2.5, 1.0
#: A cause also accounts for this share of that improvement.
_OWN_PART = 0.05
#: A group that the first share of the rows has is known for a fair sample of them, unless results
#: explain the second figure of its variance, as a rule does that stops about a tenth of the rows.
_MOST, _EXPLAINED = 0.75, 0.08
#: A prerequisite can't be judged first if rows of this share never got it.
_SILENT = 0.05


def read_order(log: PurchaseLog, requires: Sequence[Sequence[int]]) -> list[list[int]]:
    """Add to each group's prerequisites those on whose results it was bought, in a valid order."""
    groups, before = range(len(requires)), [set(own) for own in requires]
    causes = [_causes(log, group) for group in groups]
    for group in groups:
        # A group that only comes with a step of a rule is a later step of it, though its own few
        # rows may not show that.
        steps = [g for g in log.companions(group) if causes[g]]
        for earlier in (*(cause for g in (*steps, group) for cause in causes[g]), *steps):
            if group not in before[earlier]:  # or the user has asked for the other order
                for later in (g for g in groups if g == group or group in before[g]):
                    before[later] |= {earlier, *before[earlier]}
    return [sorted(own, key=lambda group: (len(before[group]), group)) for own in before]


def clash_of_orders(
    log: PurchaseLog, requires: Sequence[Sequence[int]], names: Sequence[Any]
) -> str | None:
    """Return a message if the log has a group's prerequisite only after some results of it."""
    order = read_order(log, [[] for _ in requires]) if any(requires) else []
    for later, causes in enumerate(order):
        for group in (cause for cause in causes if later in requires[cause]):
            if np.average(log.no_overlap([later]), weights=log.base) >= _SILENT:
                test, needed = repr(names[group]), repr(names[later])
                return (
                    f"requires puts {needed} before {test}, but the log has {needed} only after "
                    f"some results of {test}. It can't show what either gains in that order for "
                    "the other rows. Remove that prerequisite, or add rows that got "
                    f"{needed} whatever {test} said."
                )
    return None


def _causes(log: PurchaseLog, group: int) -> list[int]:
    """Return those of a group's companions whose results decided its purchase."""
    companions = log.companions(group)
    rows = log.rows(companions)
    if not companions or (has := log.has[rows, group]).all():
        return []
    records = log.among((), rows)
    blocks = [columns[rows] for _, columns in log.blocks(companions)]
    scout = Scout(blocks, 1.0 * has[:, None], records.folds, 0)

    def errors(groups: Sequence[int]) -> np.ndarray:
        chance = scout.estimate(list(map(companions.index, groups)), records.weight)[0][:, 0]
        return np.bincount(records.duplicates, records.weight * (has - chance) ** 2)

    def are_enough(own: np.ndarray, evidence: float, margin: float) -> bool:
        excess = own - least
        return bool(excess.sum() <= max(evidence * np.linalg.norm(excess), margin))

    blind, least, total = errors([]), errors(companions), records.weight.sum()
    is_common = records.weight @ has > _MOST * total
    if are_enough(blind, _EVIDENCE, _EXPLAINED * total * is_common):
        return []
    causes, margin = companions, _OWN_PART * (blind - least).sum()
    for companion in companions:
        others = [g for g in causes if g != companion]
        if others and are_enough(errors(others), _EVIDENCE_FOR_EACH, margin):
            causes = others
    return causes
