"""What purchases cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._data.costs import read_costs
from .._data.header import listing
from .._data.terms import Terms
from .._storage.codec import stored
from .._typing import Bools, Cost, Floats, Table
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
    real : Prices or None
        What is charged, if these prices only steer the policy. It is what counts towards the cap.
    """

    own: Floats
    fees: list[tuple[list[int], Floats]] = field(default_factory=list)
    cap: float = np.inf
    real: "Prices | None" = None

    def take(self, rows: Any) -> "Prices":
        fees = [(groups, fee[rows]) for groups, fee in self.fees]
        return replace(self, own=self.own[rows], fees=fees, real=self.real and self.real.take(rows))

    def times(self, factor: float) -> "Prices":
        """Return prices that steer by a multiple of these. The same sets stay affordable."""
        fees = [(groups, factor * fee) for groups, fee in self.fees]
        return Prices(factor * self.own, fees, self.cap, self.real or self)

    def spend(self, bought: Bools) -> Floats:
        """Return each row's bill. ``bought`` has a column for each group, or is one such row."""
        total = (self.own * bought).sum(axis=1)
        for groups, fee in self.fees:
            total += fee * bought[..., groups].any(axis=-1)
        return total

    def affordable(self, bought: Bools, surcharge: Floats | float = 0.0) -> Bools:
        """Tell which rows can have these groups within the cap, beside a ``surcharge``."""
        return (self.real or self).spend(bought) + surcharge <= self.cap * (1 + _ROUNDING)

    def ahead(
        self, paid: Node | Bools, groups: Sequence[int], surcharge: Floats | float = 0.0
    ) -> Floats:
        """Return what each group adds to a row's bill, or infinity past the cap.

        The rows have paid for the groups of a node, or each for those of its row in a mask.
        """
        prices, numbers = self.own[:, list(groups)], np.arange(self.own.shape[1])
        if self.fees or self.cap < np.inf:
            mask = np.isin(numbers, paid) if isinstance(paid, tuple) else paid
        for covered, fee in self.fees:
            prices += np.outer(fee * ~mask[..., covered].any(axis=-1), np.isin(groups, covered))
        for edge, group in enumerate(groups if self.cap < np.inf else ()):
            prices[~self.affordable(mask | (numbers == group), surcharge), edge] = np.inf
        return prices


@stored("price_list")
@dataclass(frozen=True)
class PriceList:
    """The prices as the user gave them. ``c`` steers the policy, and ``price`` is charged."""

    options: list[Any]
    c: Cost
    terms: Terms
    price: Cost | None = None
    #: The policy steers by this multiple of ``c`` and of the fees.
    factor: float = 1.0

    @property
    def charged(self) -> Cost:
        return self.c if self.price is None else self.price

    @property
    def has_functions(self) -> bool:
        """Whether any price or fee is a function of the cheap columns."""
        costs = [fee for _, fee in self.terms.fees]
        for cost in (self.c, self.price):
            costs += cost.values() if isinstance(cost, Mapping) else [cost]
        return any(map(callable, costs))

    def steering(self, cheap: Table, must_buy: bool = False) -> Prices:
        """Return the prices by which these rows decide. The cap applies to their bills."""
        prices = self._read(self.c, cheap, "c")
        if prices.cap < np.inf and self.price is not None:
            prices = replace(prices, real=self.bills(cheap))
        if prices.cap < np.inf and must_buy:
            first = [group for group, before in enumerate(self.terms.requires) if not before]
            if len(rows := np.flatnonzero(np.isinf(prices.ahead((), first)).all(axis=1))):
                raise ValueError(
                    f"max_spend={prices.cap:g} pays for no model in {len(rows)} row(s), at "
                    f"positions {listing(rows)}, but every query needs an answer. Raise it."
                )
        return prices if self.factor == 1 else prices.times(self.factor)

    def bills(self, cheap: Table, price: Cost | None = None) -> Prices:
        """Return what these rows are charged: ``price``, or by default what ``score`` charges."""
        return self._read(self.charged if price is None else price, cheap, "price")

    def _read(self, cost: Cost, cheap: Table, name: str) -> Prices:
        own = read_costs(cost, cheap, self.options, name)
        return Prices(own, self.terms.fees_for(cheap), self.terms.cap)
