"""Rank rows for a budget, and find the cut-off: an order statistic with a lottery for ties."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from .._data.row_hash import row_uniforms
from .._data.tables import take_rows
from .._typing import Bools, Floats, Table

#: Advantages closer than this tie, so rounding in a batch's matrix products decides nothing.
_DECIMALS = 9
_LARGEST = 1e6


def priorities(advantage: Floats) -> Floats:
    """Return each row's claim on the budget: the advantage of its best option."""
    return np.clip(advantage.max(axis=1, initial=-np.inf), -_LARGEST, _LARGEST).round(_DECIMALS)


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
        margin[(margin == 0) & ~self.passes(priority, cheap)] = -(10.0**-_DECIMALS)
        finite = np.clip(advantage, -_LARGEST, _LARGEST)
        behind_best = finite - finite.max(axis=1, keepdims=True, initial=-_LARGEST)
        return np.minimum(advantage, behind_best + margin[:, None])


@dataclass(frozen=True)
class Claims:
    """Calibration rows: their priorities, cheap columns and positive weights."""

    priority: Floats
    cheap: Table
    weight: Floats

    def where(self, mask: Bools) -> "Claims":
        rows = np.flatnonzero(mask)
        return Claims(self.priority[rows], take_rows(self.cheap, rows), self.weight[rows])

    def thinned(self, rng: np.random.RandomState) -> "Claims":
        """Return an unweighted sample of the weighted population, by rejection sampling."""
        kept = self.where(rng.random_sample(len(self.weight)) * self.weight.max() < self.weight)
        return replace(kept, weight=np.ones(len(kept.weight)))

    def passing(self, cutoff: Cutoff) -> float:
        """Return the weight of the rows that pass."""
        return float(self.weight @ cutoff.passes(self.priority, self.cheap))

    def cutoff(self, allowance: float) -> Cutoff:
        """Return the lowest cut-off that lets through at most ``allowance`` of the weight."""
        if allowance < 0:
            return Cutoff(np.inf)
        allowance += 1e-12 * self.weight.sum()
        order = np.argsort(-self.priority)
        over = np.cumsum(self.weight[order]) > allowance
        if not over.any():
            return Cutoff(-np.inf)
        level = self.priority[order[over.argmax()]]
        tied = self.where(self.priority == level)
        ticket = row_uniforms(tied.cheap)
        order = np.argsort(-ticket)
        over = self.weight[self.priority > level].sum() + np.cumsum(tied.weight[order]) > allowance
        return Cutoff(float(level), float(ticket[order[over.argmax()]]))


def training_shift(seen: Claims, unseen: Claims, budget: float) -> float:
    """Return the share of a model's training rows that pass, minus that of new rows.

    Both are taken at the cut-off at which the new rows use the budget.
    """
    cutoff = unseen.cutoff(budget * unseen.weight.sum())
    # The row at the cut-off counts as passing: see allowed_weight.
    one_row = min(1.0, unseen.weight.min())
    new = (unseen.passing(cutoff) + one_row) / (unseen.weight.sum() + one_row)
    return seen.passing(cutoff) / seen.weight.sum() - new


def allowed_weight(weight: Floats, budget: float, confidence: float | None) -> float:
    """Return how much of the calibration rows' weight may pass; negative if they are too few.

    If the cut-off is the k-th highest of n exchangeable rows, so that k - 1 of them pass, the
    share of new rows that pass is Beta(k, n + 1 - k), or less where identical rows tie. Its
    mean is k / (n + 1), and it is within the budget with probability P(Bin(n, budget) >= k).
    """
    if budget >= 1:
        return np.inf
    if confidence is not None:
        n_rows = len(weight)
        within = stats.binom.sf(np.arange(n_rows), n_rows, budget) >= confidence
        return within.sum() - 1.0
    one_row = min(1.0, weight.min())
    return round(budget * (weight.sum() / one_row + 1) - 1, 9) * one_row


def rows_needed(budget: float, confidence: float | None) -> int:
    """Return the fewest calibration rows with which any new row can pass."""
    if confidence is None:
        return int(np.ceil(1 / budget - 1 - 1e-9))
    return int(np.ceil(np.log1p(-confidence) / np.log1p(-budget)))
