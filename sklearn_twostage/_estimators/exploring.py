"""Buy for a few more rows at random, so that the next fit can see what the policy passes over."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._engine.prices import Prices
from .._typing import Bools, Floats

#: A match between what is paid for and a draw is no coincidence if it is less likely than this.
_COINCIDENCE = 1e-3


@dataclass(frozen=True)
class Exploration:
    """A row explores with the chance ``rate``, and then buys every group that it still lacks.

    If that would pass its cap, the groups are packed into *baskets* that each fit, and the row
    buys one of them. Either way a set of groups comes with the least of their chances.

    ``requires`` lists for each group all that must be bought before it. ``key`` is mixed into the
    seed, so that one seed does not pick the same positions of every batch.
    """

    rate: float
    prices: Prices
    requires: Sequence[Sequence[int]]
    key: tuple[int, ...]

    def plan(self, charged: Bools, held: Bools, earlier: Bools) -> tuple[Bools, Floats]:
        """Return the further groups to have, and each row's chance of having each group.

        The policy asked for ``charged``, ``held`` came with the table, and ``earlier`` was paid for
        in an earlier call, though the policy did not ask for it.
        """
        drawn, chance = self._draw(charged, held, self.key)
        if not earlier.any():
            return drawn, chance
        # If the earlier call made this very draw and was cut short, carry on with it.
        started = earlier.any(axis=0)
        likelihood = np.where(earlier, chance, 1 - chance * (chance < 1))[:, started]
        is_same = np.array_equal(drawn[:, started], earlier[:, started])
        if is_same and likelihood.min(axis=1).prod() < _COINCIDENCE:
            return drawn, chance
        # Otherwise those groups are certain by now. The chances hold only for a draw that knows
        # nothing of them, so it needs another seed.
        return self._draw(charged | earlier, held, (*self.key, 1, int(earlier.sum())))

    def _draw(self, charged: Bools, held: Bools, key: tuple[int, ...]) -> tuple[Bools, Floats]:
        baskets = self._baskets(charged, charged | held)
        count = baskets.any(axis=2).sum(axis=0)  # a row's baskets come first
        explores, which = np.random.default_rng(key).random((2, len(count)))
        drawn = baskets[(which * count).astype(int), np.arange(len(count))]
        chance = self.rate * baskets.sum(axis=0) / np.maximum(count, 1)[:, None]
        return drawn & (explores < self.rate)[:, None], np.where(charged | held, 1.0, chance)

    def _baskets(self, charged: Bools, has: Bools) -> Bools:
        """Return an array of shape (baskets, rows, groups). A group joins the first that fits."""
        if self.prices.cap == np.inf:
            return ~has[None]
        prices, left = replace(self.prices, paid=charged), ~has
        baskets: list[Bools] = []
        while not baskets or baskets[-1].any():
            basket = np.zeros_like(has)
            for group in np.flatnonzero(left.any(axis=0)).tolist():
                wanted = np.isin(np.arange(has.shape[1]), [*self.requires[group], group])
                larger = basket | (wanted & ~has)
                fits = left[:, group] & prices.affordable(larger)
                basket[fits] = larger[fits]
            left = left & ~basket
            baskets.append(basket)
        return np.array(baskets)
