"""What purchases cost."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._typing import Bools, Floats
from .graph import Node

#: A sum of prices may exceed the cap by this share, which is only rounding error.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Prices:
    """Each row's prices, in the user's money.

    Attributes
    ----------
    own : ndarray of shape (n_rows, n_groups)
        The price of each group.
    fees : list of (list of int, ndarray of shape (n_rows,))
        Groups, and a fee that is charged once to a row that buys any of them.
    cap : float
        The most that a row may spend.
    paid : ndarray of shape (n_rows, n_groups) or None
        What was paid for earlier. It counts towards the cap.
    charged : ndarray of shape (n_rows, n_groups) or None
        The real prices, if ``own`` only steers the policy. They are what counts towards the cap.
    """

    own: Floats
    fees: list[tuple[list[int], Floats]] = field(default_factory=list)
    cap: float = np.inf
    paid: Bools | None = None
    charged: Floats | None = None

    def take(self, rows: Any) -> "Prices":
        fees = [(groups, fee[rows]) for groups, fee in self.fees]
        paid = None if self.paid is None else self.paid[rows]
        charged = None if self.charged is None else self.charged[rows]
        return replace(self, own=self.own[rows], fees=fees, paid=paid, charged=charged)

    def times(self, factor: float) -> "Prices":
        """Return all amounts multiplied, the cap too, so that the same sets stay affordable."""
        fees = [(groups, factor * fee) for groups, fee in self.fees]
        charged = None if self.charged is None else factor * self.charged
        return Prices(factor * self.own, fees, factor * self.cap, self.paid, charged)

    def spend(self, bought: Bools) -> Floats:
        """Return each row's bill. ``bought`` has a column for each group, or is one such row."""
        total = (self.own * bought).sum(axis=1)
        for groups, fee in self.fees:
            total += fee * bought[..., groups].any(axis=-1)
        return total

    def affordable(self, bought: Bools) -> Bools:
        """Tell which rows can have these groups too, and stay within the cap."""
        paid = np.zeros_like(bought) if self.paid is None else self.paid
        real = self if self.charged is None else replace(self, own=self.charged)
        within = real.spend(bought | paid) <= self.cap * (1 + _ROUNDING)
        return within | (bought <= paid).all(axis=-1)

    def ahead(self, node: Node, groups: Sequence[int]) -> Floats:
        """Return what each group adds to the bill of a row at ``node``; infinity past the cap."""
        prices = self.own[:, list(groups)]
        for covered, fee in self.fees:
            if set(covered).isdisjoint(node):
                prices += np.outer(fee, np.isin(groups, covered))
        for edge, group in enumerate(groups if self.cap < np.inf else ()):
            bought = np.isin(np.arange(self.own.shape[1]), [*node, group])
            prices[~self.affordable(bought), edge] = np.inf
        return prices
