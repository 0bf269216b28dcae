"""Buy for a few more rows at random, so that the next fit can see what the policy passes over."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from secrets import randbits

import numpy as np

from .._data.input_warnings import MIN_ROWS
from .._data.row_hash import row_uniforms
from .._state import draw_seed
from .._storage.codec import stored
from .._typing import Bools, Floats, Ints, Seed, Table
from .prices import Prices

#: A match between what is paid for and a draw is no coincidence if it is less likely than this.
_COINCIDENCE = 1e-3


@stored("exploration")
@dataclass(frozen=True)
class Exploration:
    """With the probability ``rate``, a row that has stopped buys every group that it still lacks.

    If that would pass its cap, the groups are packed into *baskets* that each fit, and the row
    buys one of them. Either way the propensity of a set of groups is the least of theirs.
    """

    rate: float
    seed: int
    uniforms: Floats  # two for each row: whether it explores, and which basket it takes
    earlier: Bools  # what an interrupted call had bought under this very draw
    planned: Bools  # for each row, whether the next two arrays are filled in
    drawn: Bools
    propensity: Floats

    @classmethod
    def draw(cls, rate: float, random_state: Seed, cheap: Table, unasked: Bools) -> "Exploration":
        """``unasked`` is what was paid for earlier, though the policy would not have bought it."""
        seed, n_rows = draw_seed(random_state), len(unasked)  # which also checks it
        # With the table mixed in, one seed does not pick the same positions of every batch.
        table = int(2**32 * row_uniforms(cheap).sum())
        if isinstance(random_state, Integral):
            # Tiny batches recur, and would always get the same draw, whatever the log says.
            seed, table = int(random_state), table if n_rows >= MIN_ROWS else randbits(32)
        uniforms = np.random.default_rng((seed, table)).random((2, n_rows))
        rows = unasked.any(axis=1)
        is_same_draw = (uniforms[0, rows] < rate).all() and rate ** rows.sum() < _COINCIDENCE
        if rows.any() and not is_same_draw:
            # Those groups are certain by now. Propensities hold only for a draw that knows nothing
            # of them, so it needs another seed.
            key = seed, table, 1, int(unasked.sum())
            uniforms, unasked = np.random.default_rng(key).random((2, n_rows)), unasked & False
        planned, drawn = np.zeros(n_rows, dtype=bool), np.zeros_like(unasked)
        return cls(rate, seed, uniforms, unasked, planned, drawn, np.zeros(drawn.shape))

    def plan(
        self,
        rows: Ints,
        prices: Prices,
        requires: Sequence[Sequence[int]],
        paid: Bools,
        closed: Bools,
    ) -> None:
        """Choose the further groups of some rows, which have ``paid`` and can't buy ``closed``."""
        earlier, (explores, which) = self.earlier[rows], self.uniforms[:, rows]
        baskets = _baskets(prices, requires, paid & ~earlier, closed & ~earlier)
        count = baskets.any(axis=2).sum(axis=0)  # a row's baskets come first
        basket = baskets[(which * count).astype(int), np.arange(len(count))]
        self.planned[rows], self.drawn[rows] = True, basket & (explores < self.rate)[:, None]
        self.propensity[rows] = self.rate * baskets.sum(axis=0) / np.maximum(count, 1)[:, None]


def _baskets(
    prices: Prices, requires: Sequence[Sequence[int]], paid: Bools, closed: Bools
) -> Bools:
    """Return an array of shape (baskets, rows, groups). A group joins the first that fits."""
    if prices.cap == np.inf:
        return ~closed[None]
    left, baskets = ~closed, list[Bools]()
    while not baskets or baskets[-1].any():
        basket = np.zeros_like(closed)
        for group in np.flatnonzero(left.any(axis=0)).tolist():
            wanted = np.isin(np.arange(closed.shape[1]), [*requires[group], group])
            larger = basket | (wanted & ~closed)
            fits = left[:, group] & prices.affordable(larger | paid)
            basket[fits] = larger[fits]
        left = left & ~basket
        baskets.append(basket)
    return np.array(baskets)
