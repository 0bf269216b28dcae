"""Rank claims on an allowance, and find the cut-off: an order statistic with a lottery for ties."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.special import rel_entr

from .._data.draws import find_draws
from .._data.row_hash import row_uniforms
from .._data.tables import take_rows
from .._typing import Bools, Floats, Ints, Table

#: Advantages closer than this tie, so rounding in a batch's matrix products decides nothing.
DECIMALS = 9
LARGEST = 1e6


def as_priority(values: Floats) -> Floats:
    return np.clip(values, -LARGEST, LARGEST).round(DECIMALS)


def priorities(advantage: Floats) -> Floats:
    """Return each row's claim on a share of rows: the advantage of its best option."""
    return as_priority(advantage.max(axis=1, initial=-np.inf))


@dataclass(frozen=True)
class Cutoff:
    """A row passes if its priority is above ``priority``, or equal with a higher ticket."""

    priority: float
    ticket: float = 1.0

    def passes(self, priority: Floats, cheap: Table) -> Bools:
        passing = priority > self.priority
        tied = np.flatnonzero(priority == self.priority)
        if len(tied):
            passing[tied] = row_uniforms(take_rows(cheap, tied)) > self.ticket
        return passing

    def shift(self, advantage: Floats, cheap: Table) -> Floats:
        """Lower the advantages so that the best stays at least 0 only in rows that pass."""
        if self.priority < 0:  # the model's own threshold is the stricter one
            return advantage
        priority = priorities(advantage)
        margin = priority - self.priority
        margin[(margin == 0) & ~self.passes(priority, cheap)] = -(10.0**-DECIMALS)
        finite = np.clip(advantage, -LARGEST, LARGEST)
        behind_best = finite - finite.max(axis=1, keepdims=True, initial=-LARGEST)
        return np.minimum(advantage, behind_best + margin[:, None])


@dataclass(frozen=True)
class Claims:
    """What calibration rows would use of an allowance, as the cut-off falls.

    A claim adds its ``amount`` to its ``row``'s use once the cut-off is below its ``priority``. A
    row may have several, and one that changes to a cheaper purchase has a negative one.
    """

    cheap: Table  # of each row
    weight: Floats  # of each row
    row: Ints
    priority: Floats
    amount: Floats
    most: float = 1.0  # no row can use more
    all_or_nothing: bool = True  # a row uses 0 or ``most``
    most_is_estimated: bool = False

    @classmethod
    def one_each(cls, priority: Floats, cheap: Table, weight: Floats) -> "Claims":
        """Return the claims on a share of the rows."""
        return cls(cheap, weight, np.arange(len(weight)), priority, np.ones(len(weight)))

    @property
    def load(self) -> Floats:
        return self.amount * self.weight[self.row]

    @property
    def one_draw(self) -> float:
        """The weight of the row, with its copies, that a random unit of weight belongs to."""
        draws = find_draws([self.cheap], np.zeros(len(self.weight), dtype=np.intp))
        totals = np.bincount(draws, self.weight)
        return float(totals @ totals / totals.sum())

    def thinned(self, heaviest: float, rng: np.random.RandomState) -> "Claims":
        """Keep an unweighted sample of the weighted population, by rejection sampling."""
        counted = np.flatnonzero(self.weight)
        kept = np.zeros(len(self.weight))
        kept[counted] = rng.random_sample(len(counted)) * heaviest < self.weight[counted]
        return replace(self, weight=kept)

    def passes(self, cutoff: Cutoff) -> Bools:
        return cutoff.passes(self.priority, take_rows(self.cheap, self.row))

    def used(self, cutoff: Cutoff) -> float:
        """Return the weighted sum of the claims that pass."""
        return float(self.load @ self.passes(cutoff))

    def cutoff(self, allowance: float) -> Cutoff:
        """Lower the cut-off until the next claim would exceed the allowance."""
        if allowance < 0:
            return Cutoff(np.inf)
        allowance += 1e-12 * self.most * float(self.weight.sum())
        load, order = self.load, np.lexsort((self.amount, -self.priority))
        over = np.cumsum(load[order]) > allowance
        if not over.any():
            return Cutoff(-np.inf)
        level = self.priority[order[over.argmax()]]
        tied = np.flatnonzero(self.priority == level)
        ticket = row_uniforms(take_rows(self.cheap, self.row[tied]))
        order = np.lexsort((self.amount[tied], -ticket))
        over = load[self.priority > level].sum() + np.cumsum(load[tied[order]]) > allowance
        return Cutoff(float(level), float(ticket[order[over.argmax()]]))

    def on_average(self, budget: float, one_row: float | None = None) -> float:
        """Return the allowance with which new rows use the budget on average; negative if none.

        A new row could have been any of the n + 1, so room is left for one more that uses the most.
        If ``one_row`` bounds all weights, the budget is kept (Angelopoulos et al., 2022, "Conformal
        risk control"). The default is exact for equal weights, and close for others.
        """
        if budget >= self.most:
            return np.inf
        one_row = one_row or self.one_draw
        in_rows = budget / self.most * (float(self.weight.sum()) / one_row + 1) - 1
        return round(in_rows, 9) * one_row * self.most

    def with_confidence(self, budget: float, confidence: float) -> float:
        """Return the allowance that keeps the budget with that probability, for thinned claims.

        The cut-off stops at the first claim that is too much. So if it breaks the budget, the
        sample was within the allowance at the highest cut-off that breaks it, which is one event.
        """
        if budget >= self.most:
            return np.inf
        n_rows = max(int(self.weight.sum()) - self.most_is_estimated, 0)
        chance = lower_tail(np.arange(n_rows), n_rows, budget / self.most, self.all_or_nothing)
        return self.most * (np.sum(1 - chance >= confidence) - 1.0)


def lower_tail(total: Ints, n_rows: int, mean: float, all_or_nothing: bool) -> Floats:
    """Bound the chance that so many independent numbers in [0, 1] sum to at most ``total``.

    For zeros and ones it is binomial. Otherwise it is the lesser of Hoeffding's bound and e times
    the binomial one, which is Bentkus's (Bates et al., 2021, "Risk-controlling prediction sets").
    """
    binomial = stats.binom.cdf(total, n_rows, mean)
    if all_or_nothing:
        return binomial
    seen = np.minimum(total / max(n_rows, 1), mean)
    hoeffding = np.exp(-n_rows * (rel_entr(seen, mean) + rel_entr(1 - seen, 1 - mean)))
    return np.minimum(hoeffding, np.e * binomial)


def training_shift(seen: Claims, unseen: Claims, budget: float) -> float:
    """Return the mean use by a model's training rows, minus that by new rows.

    Both are taken at the cut-off at which the new rows use the budget.
    """
    cutoff = unseen.cutoff(budget * float(unseen.weight.sum()))
    one_row = unseen.one_draw  # the row at the cut-off counts as passing: see on_average
    new = (unseen.used(cutoff) + one_row * unseen.most) / (unseen.weight.sum() + one_row)
    return float(seen.used(cutoff) / seen.weight.sum() - new)


def rows_needed(share: float, confidence: float | None) -> int:
    """Return the fewest calibration rows with which any new row can pass."""
    if confidence is None:
        return int(np.ceil(1 / share - 1 - 1e-9))
    return int(np.ceil(np.log1p(-confidence) / np.log1p(-share)))
