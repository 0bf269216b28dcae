"""Read the groups of a sequence of purchases, with their shared fees and prerequisites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from .._storage.codec import stored
from .._typing import Floats, Ints, Table
from .checks import check_number
from .column_selectors import select_columns
from .costs import read_costs
from .header import listing
from .tables import column_labels

#: The search looks at every pair of groups at each step, which takes minutes beyond this.
MAX_GROUPS = 500


def select_groups(
    costly_features: Any, table: Table, *, allow_empty: bool = False
) -> dict[Any, Ints]:
    """Return the positions of each group's columns. A plain selection makes each column a group."""
    labels = column_labels(table) or range(table.shape[1])
    if isinstance(costly_features, Mapping):
        groups = {
            name: select_columns(selector, table, f"costly_features[{name!r}]")
            for name, selector in costly_features.items()
        }
    else:
        columns = select_columns(costly_features, table, "costly_features")
        groups = {labels[j]: np.array([j]) for j in columns.tolist()}
    if not groups:
        raise ValueError("costly_features matches no column of X. Select at least one.")
    owners: dict[int, Any] = {}
    for name, columns in groups.items():
        if not len(columns) and not allow_empty:
            raise ValueError(
                f"costly_features[{name!r}] matches no column of X. Select at least one."
            )
        for j in columns.tolist():
            if owners.setdefault(j, name) != name:
                raise ValueError(
                    f"The groups {owners[j]!r} and {name!r} overlap in the column {labels[j]!r}. "
                    "Make it a group of its own, and name that in requires if both need it."
                )
    return groups


@stored("terms")
@dataclass(frozen=True)
class Terms:
    """The rules of buying, with the groups by number.

    ``requires`` lists for each group all that must come before it, in an order that is allowed.
    """

    fees: list[tuple[list[int], Any]]
    requires: list[list[int]]
    cap: float

    @classmethod
    def none(cls, n_groups: int) -> "Terms":
        return cls([], [[] for _ in range(n_groups)], np.inf)

    @classmethod
    def read(
        cls, groups: Sequence[Any], shared_costs: Any, requires: Any, max_spend: Any
    ) -> "Terms":
        if len(groups) > MAX_GROUPS:
            raise ValueError(
                f"There are {len(groups):,} costly groups, and at most {MAX_GROUPS} are possible. "
                "Join columns that are bought together: costly_features={name: [columns]}."
            )
        check_number(max_spend, "max_spend", at_least=0, also=[None])
        fees = [
            (_numbers(covered, groups, "shared_costs"), fee)
            for covered, fee in _items(shared_costs, "shared_costs", "a tuple of groups to a fee")
        ]
        before: dict[int, list[int]] = {group: [] for group in range(len(groups))}
        for names, needed in _items(requires, "requires", "a group to the groups that precede it"):
            for group in _numbers(names, groups, "requires"):
                before[group] += _numbers(needed, groups, "requires")
        try:
            order = list(TopologicalSorter(before).static_order())
        except CycleError as error:
            circle = " -> ".join(repr(groups[group]) for group in error.args[1])
            raise ValueError(
                f"requires is circular: {circle}. Remove one prerequisite, or join these groups."
            ) from None
        for group in order:
            needs = (g for direct in before[group] for g in (*before[direct], direct))
            before[group] = list(dict.fromkeys(needs))
        return cls(fees, list(before.values()), np.inf if max_spend is None else float(max_spend))

    def fees_for(self, cheap: Table) -> list[tuple[list[int], Floats]]:
        return [
            (covered, read_costs(fee, cheap, ["fee"], "A fee in shared_costs")[:, 0])
            for covered, fee in self.fees
        ]


def _items(mapping: Any, name: str, form: str) -> Any:
    if mapping is not None and not isinstance(mapping, Mapping):
        raise TypeError(f"{name} must be a dict from {form}, got {mapping!r}.")
    return (mapping or {}).items()


def _numbers(names: Any, groups: Sequence[Any], argument: str) -> list[int]:
    """Return the numbers of one group or of several."""
    is_one = isinstance(names, str) or not np.iterable(names)
    is_one |= isinstance(names, tuple) and names in groups
    names = [names] if is_one else sorted(names, key=str)
    if unknown := [name for name in names if name not in groups]:
        raise ValueError(
            f"{argument} names the unknown group(s) {listing(unknown)}. The groups are "
            f"{listing(groups, 10)}."
        )
    return [groups.index(name) for name in names]
