"""Rank claims on an allowance, and find the cut-off: an order statistic, with a tie break."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.special import rel_entr

from .._data.input_warnings import MIN_ROWS
from .._data.row_hash import row_uniforms
from .._data.tables import take_rows
from .._storage.codec import stored
from .._typing import Bools, Floats, Ints, Table

#: Priorities closer than this tie, so rounding in a batch's matrix products decides nothing.
DECIMALS = 9
LARGEST = 1e6
#: Identical rows share one decision if that leaves no more than this part of an allowance unused.
_FEW_LEFT = 0.05
_FEWEST_UNITS = 50
_TRIMMED = 0.02


def as_priority(values: Floats) -> Floats:
    return np.clip(values, -LARGEST, LARGEST).round(DECIMALS)


def priorities(log_odds: Floats) -> Floats:
    """Return each row's claim on a share of rows: the log-odds of its best option."""
    return as_priority(log_odds.max(axis=1, initial=-np.inf))


@stored("cutoff")
@dataclass(frozen=True)
class Cutoff:
    """A row passes if its priority is above ``priority``, or equal with a higher tie break.

    The tie break is a hash of the row's cheap columns. Of the identical rows that have exactly
    ``tie_break``, the part ``share`` passes, in turn within each batch, starting at ``phase``.
    """

    priority: float
    tie_break: float = 1.0
    share: float = 0.0
    phase: float = 0.0

    def wins_tie(self, cheap: Table, rows: Ints) -> Bools:
        """Tell which of some rows of a batch pass if their priority equals the cut-off's."""
        if not self.share:
            return row_uniforms(take_rows(cheap, rows)) > self.tie_break
        hashes = row_uniforms(cheap)
        due = np.floor(self.phase + self.share * np.cumsum(hashes == self.tie_break))
        return ((hashes > self.tie_break) | (np.diff(due, prepend=0) > 0))[rows]

    def passes(self, priority: Floats, cheap: Table, rows: Ints | None = None) -> Bools:
        """``priority`` is that of ``rows`` of the batch, by default of all."""
        passing = priority > self.priority
        if len(tied := np.flatnonzero(priority == self.priority)):
            passing[tied] = self.wins_tie(cheap, tied if rows is None else rows[tied])
        return passing

    def shift(self, log_odds: Floats, cheap: Table, rows: Ints) -> Floats:
        """Lower the log-odds so that the best stays at least 0 only in rows that pass."""
        if self.priority < 0:  # the model's own threshold is the stricter one
            return log_odds
        priority = priorities(log_odds)
        margin = priority - self.priority
        margin[(margin == 0) & ~self.passes(priority, cheap, rows)] = -(10.0**-DECIMALS)
        finite = np.clip(log_odds, -LARGEST, LARGEST)
        behind_best = finite - finite.max(axis=1, keepdims=True, initial=-LARGEST)
        return np.minimum(log_odds, behind_best + margin[:, None])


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
    units: Ints | None = None  # the same number for rows that depend on each other

    @classmethod
    def one_each(cls, priority: Floats, cheap: Table, weight: Floats) -> "Claims":
        """Return the claims on a share of the rows."""
        return cls(cheap, weight, np.arange(len(weight)), priority, np.ones(len(weight)))

    @property
    def load(self) -> Floats:
        return self.amount * self.weight[self.row]

    @property
    def typical_weight(self) -> float:
        """The weight of the row, with its copies, that a random unit of weight belongs to."""
        units = np.arange(len(self.weight)) if self.units is None else self.units
        return typical_draw(self.weight, units)

    def thinned(self, heaviest: float, rng: np.random.RandomState) -> "Claims":
        return replace(
            self, weight=1.0 * independent_sample(self.weight, self.units, heaviest, rng)
        )

    def passes(self, cutoff: Cutoff) -> Bools:
        return cutoff.passes(self.priority, self.cheap, self.row)

    def used(self, cutoff: Cutoff) -> float:
        """Return the weighted sum of the claims that pass."""
        return float(self.load @ self.passes(cutoff))

    def cutoff(self, allowance: float, *, split_ties: bool = False) -> Cutoff:
        """Lower the cut-off until the next claim would exceed the allowance.

        If that claim is one of many identical ones, ``split_ties`` lets a part of them pass.
        """
        if allowance < 0:
            return Cutoff(np.inf)
        allowance += 1e-12 * self.most * float(self.weight.sum())
        load, order = self.load, np.lexsort((self.amount, -self.priority))
        over = np.cumsum(load[order]) > allowance
        if not over.any():
            return Cutoff(-np.inf)
        level = self.priority[order[over.argmax()]]
        tied = np.flatnonzero(self.priority == level)
        tie_break = row_uniforms(take_rows(self.cheap, self.row[tied]))
        order = np.lexsort((self.amount[tied], -tie_break))
        over = load[self.priority > level].sum() + np.cumsum(load[tied[order]]) > allowance
        cutoff = Cutoff(float(level), float(tie_break[order[over.argmax()]]))
        alike, left = tied[tie_break == cutoff.tie_break], allowance - self.used(cutoff)
        if split_ties and left > _FEW_LEFT * allowance and len(alike) >= MIN_ROWS:
            return replace(cutoff, share=float(left / max(load[alike].sum(), left)))
        return cutoff

    def on_average(self, budget: float, one_row: float | None = None) -> float:
        """Return the allowance with which new rows use the budget on average; negative if none.

        A new row could have been any of the n + 1, so room is left for one more that uses the most.
        If ``one_row`` bounds all weights, the budget is kept (Angelopoulos et al., 2022, "Conformal
        risk control"). The default is exact for equal weights, and close for others.
        """
        if budget >= self.most:
            return np.inf
        one_row = one_row or self.typical_weight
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


def typical_draw(weight: Floats, units: Ints) -> float:
    """Return the weight of one more draw, for which a rule that holds on average leaves room.

    A few large units, such as hospitals, would take all the room, so they count as `_FEWEST_UNITS`.
    """
    totals, total = np.bincount(units, weight), weight.sum()
    return float(max(min(totals @ totals, total**2 / _FEWEST_UNITS), weight @ weight) / total)


def independent_sample(
    weight: Floats, units: Ints | None, heaviest: float, rng: np.random.RandomState
) -> Bools:
    """Pick rows that are independent draws from the weighted population, by rejection sampling.

    Of the rows of one unit, such as a patient's visits, at most one is picked. One outsize unit
    would leave hardly any, so the largest count as lighter, by `_TRIMMED` of all the weight.
    """
    counted, picked = np.flatnonzero(weight), np.zeros(len(weight), dtype=bool)
    own = counted if units is None else units[counted]
    order = counted[np.argsort(own, kind="stable")]
    _, first, unit = np.unique(np.sort(own), return_index=True, return_inverse=True)
    # A unit's rows lie end to end on a line as long as the heaviest unit, and a dart picks one.
    ends = np.cumsum(weight[order])
    ends -= (ends - weight[order])[first][unit]
    totals = np.bincount(unit, weight[order])
    largest = np.sort(totals)[::-1]
    above = np.cumsum(largest) - largest * np.arange(1, len(largest) + 1)
    line = max(heaviest, largest[above <= _TRIMMED * totals.sum()].min(initial=totals.sum()))
    dart = (rng.random_sample(len(first)) * np.maximum(line, totals))[unit]
    picked[order] = (ends - weight[order] <= dart) & (dart < ends)
    return picked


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
    cutoff = unseen.cutoff(budget * float(unseen.weight.sum()), split_ties=True)
    one_row = unseen.typical_weight  # the row at the cut-off counts as passing: see on_average
    new = (unseen.used(cutoff) + one_row * unseen.most) / (unseen.weight.sum() + one_row)
    return float(seen.used(cutoff) / seen.weight.sum() - new)


def rows_needed(share: float, confidence: float | None) -> int:
    """Return the fewest calibration rows with which any new row can pass."""
    if confidence is None:
        return int(np.ceil(1 / share - 1 - 1e-9))
    return int(np.ceil(np.log1p(-confidence) / np.log1p(-share)))
