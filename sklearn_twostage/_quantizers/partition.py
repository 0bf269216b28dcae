"""Dynamic programmes that merge atoms into the bins of least risk.

``masses`` has shape (n_classes, n_contexts, n_atoms). A context is a cell of the other features:
the decision in a bin may differ between contexts, so a bin's risk is summed over them. A column
that is binned alone has one context. A cut ``k`` parts the first ``k`` atoms from the rest.

Among partitions that tie, the one with the fewest bins wins, and then the one with the earliest
cuts. Ties are judged with a tolerance, so that rounding, and thus the scale of the weights,
doesn't decide them. If no partition is allowed, the result is a single bin.
"""

from functools import cache, cached_property

import numpy as np

from .._typing import Floats, Ints
from .atoms import DECIMALS, SLACK, thin_cuts
from .risk import CellRisk, is_bounded, posterior

#: Up to this many categories, all groupings can be compared, in 3 ** n steps for each bin.
MAX_EXHAUSTIVE = 12
#: Risks are computed in blocks that stay in the processor's cache.
_BLOCK_ENTRIES = 2**16


class BinRisk:
    """The least risk of a bin, or infinity for a bin that is not allowed.

    A bin needs ``min_mass``. Under a loss without a lower bound it also needs both classes,
    since any pure bin would have a risk of minus infinity.
    """

    def __init__(self, risk: CellRisk, min_mass: float = 0.0) -> None:
        self.risk = risk
        self.min_mass = min_mass
        self.allows_all = min_mass == 0 and is_bounded(risk)

    def __call__(self, masses: Floats) -> Floats:
        risks = self.risk.least(masses).sum(axis=0)
        if self.allows_all:
            return risks
        large_enough = masses.sum(axis=(0, 1)) >= self.min_mass * (1 - SLACK)
        return np.where(large_enough & np.isfinite(risks), risks, np.inf)

    @cached_property
    def tolerance(self) -> float:
        """Total risks that differ by less than this are tied."""
        return 10.0**-DECIMALS * float(
            np.abs(self.risk.least(np.array([[0.5, 0.8], [0.5, 0.2]]))).max()
        )

    def first_least(self, risks: Floats) -> int:
        return int(np.argmax(risks <= risks.min() + self.tolerance))


def _cumulate(masses: Floats) -> Floats:
    return np.concatenate([np.zeros((*masses.shape[:2], 1)), masses.cumsum(axis=2)], axis=2)


def best_cuts(masses: Floats, n_bins: int, bin_risk: BinRisk) -> tuple[Ints, float]:
    """Return the best cuts of ordered atoms into at most ``n_bins`` intervals, and their risk."""
    n_atoms = masses.shape[2]
    n_bins = min(n_bins, n_atoms)
    cumulative = _cumulate(masses)

    def risks_ending_at(end: int) -> Floats:
        return bin_risk(cumulative[..., end, None] - cumulative[..., :end])

    # least[b, j] is the least risk of the first j atoms in exactly b + 1 bins.
    least = np.full((n_bins, n_atoms + 1), np.inf)
    least[0, 1:] = bin_risk(cumulative[..., 1:])
    # Only the bins between the first and the last need all pairs of ends. They are taken in
    # blocks of right ends, which bounds the memory and keeps a block in the cache.
    height = max(_BLOCK_ENTRIES // cumulative.size, 1)
    for first in range(1, n_atoms, height) if n_bins > 2 else ():
        ends = np.arange(first, min(first + height, n_atoms))
        spans = cumulative[..., ends, None] - cumulative[..., None, : ends[-1]]
        risks = bin_risk(np.maximum(spans, 0, out=spans))
        risks[ends[:, None] <= np.arange(ends[-1])] = np.inf
        for b in range(1, n_bins - 1):
            least[b, ends] = (least[b - 1, : ends[-1]] + risks).min(axis=1)
    least[1:, -1] = (least[:-1, :-1] + risks_ending_at(n_atoms)).min(axis=1)

    n_cuts = bin_risk.first_least(least[:, -1])
    cuts = [n_atoms]
    for b in reversed(range(n_cuts)):
        cuts.append(bin_risk.first_least(least[b, : cuts[-1]] + risks_ending_at(cuts[-1])))
    return np.array(cuts[:0:-1], dtype=np.intp), float(least[n_cuts, -1])


def best_monotone_cuts(
    masses: Floats, n_bins: int, bin_risk: BinRisk, sign: int
) -> tuple[Ints, float]:
    """Like `best_cuts`, among the bins whose event rate rises (``sign`` 1) or falls (-1).

    Pooling adjacent violators first would be faster, but is not exact with a minimum bin size.
    So the state is the whole last bin, whose rate bounds that of the next.
    """
    n_atoms = masses.shape[2]
    n_bins = min(n_bins, n_atoms)
    cumulative = _cumulate(masses)

    def rates_around(cut: int) -> tuple[Floats, Floats]:
        """Return the signed rates of the bins that end at ``cut``, and of those that start."""
        rates = sign * posterior(np.abs(cumulative[:, 0] - cumulative[:, 0, cut, None]))[1]
        return rates[:cut], rates[cut + 1 :] + 10.0**-DECIMALS

    # least[j][b, i] is the least risk of the first j atoms in b + 1 bins, the last starting at i.
    table = np.full((n_bins, n_atoms * (n_atoms + 1) // 2), np.inf)
    offsets = np.r_[0, np.arange(n_atoms + 1).cumsum()]
    least = np.split(table, offsets[1:-1], axis=1)
    table[0, offsets[1:-1]] = bin_risk(cumulative[..., 1:])
    for cut in range(1, n_atoms):
        before, after = rates_around(cut)
        order = np.argsort(before)
        running = np.minimum.accumulate(least[cut][:-1, order], axis=1)
        n_lower = np.searchsorted(before[order], after, side="right")
        risks = bin_risk(cumulative[..., cut + 1 :] - cumulative[..., cut, None])
        table[1:, offsets[cut + 1 : -1] + cut] = np.where(
            n_lower > 0, running[:, n_lower - 1] + risks, np.inf
        )

    n_cuts = bin_risk.first_least(least[-1].min(axis=1))
    cuts = [n_atoms, bin_risk.first_least(least[-1][n_cuts])]
    for b in reversed(range(n_cuts)):
        end, cut = cuts[-2:]
        before, after = rates_around(cut)
        allowed = before <= after[end - cut - 1]
        cuts.append(bin_risk.first_least(np.where(allowed, least[cut][b], np.inf)))
    return np.array(cuts[-2:0:-1], dtype=np.intp), float(least[-1][n_cuts].min())


def bins_from_cuts(cuts: Ints, n_atoms: int) -> Ints:
    """Return the bin of each atom."""
    return np.searchsorted(cuts, np.arange(n_atoms), side="right")


def best_bins_along(
    orders: list[Ints], masses: Floats, n_bins: int, bin_risk: BinRisk, grid_size: int
) -> tuple[Ints, float]:
    """Cut the atoms in each order. Return each atom's bin in the best result, and its risk."""
    bins, risks = np.empty((len(orders), masses.shape[2]), dtype=np.intp), np.empty(len(orders))
    for i, order in enumerate(orders):
        ordered = masses[..., order]
        starts = np.r_[0, thin_cuts(ordered.sum(axis=(0, 1)), grid_size)]
        cuts, risks[i] = best_cuts(np.add.reduceat(ordered, starts, axis=2), n_bins, bin_risk)
        bins[i, order] = bins_from_cuts(starts[cuts], len(order))
    best = bin_risk.first_least(risks)
    return bins[best], float(risks[best])


def best_groups(
    masses: Floats, n_bins: int, bin_risk: BinRisk, grid_size: int
) -> tuple[Ints, float]:
    """Group unordered atoms. Return each atom's bin, and the risk.

    With two classes, one context and no limit on the bins, some best grouping is contiguous in the
    order of the event rates. Otherwise all groupings of a few atoms are compared, and many atoms
    are cut along plausible orders, which may miss the optimum.
    """
    n_classes, n_contexts, n_atoms = masses.shape
    rates = posterior(masses.sum(axis=1)).round(DECIMALS)
    is_scalar = (n_classes, n_contexts) == (2, 1)
    if n_atoms <= MAX_EXHAUSTIVE and not (is_scalar and bin_risk.allows_all):
        return _best_subsets(masses, n_bins, bin_risk)
    orders: list[Ints] = [np.lexsort((rates[-1], rates.argmax(axis=0)))]
    if not is_scalar:
        orders.append(_principal_order(masses))
    return best_bins_along(orders, masses, n_bins, bin_risk, grid_size)


def _principal_order(masses: Floats) -> Ints:
    """Order the atoms along the direction in which their class shares differ most."""
    expected = masses.sum(axis=0) * posterior(masses.sum(axis=2))[..., None]
    root_mass = np.sqrt(masses.sum(axis=(0, 1)))
    residuals = (masses - expected).reshape(-1, masses.shape[2]) / root_mass
    scores = (np.linalg.svd(residuals, full_matrices=False)[2][0] / root_mass).round(9)
    return np.argsort(scores * np.sign(scores[np.abs(scores).argmax()]), kind="stable")


@cache
def _splits(n_atoms: int) -> tuple[Ints, Ints, Ints]:
    """List each set of atoms with each of its subsets, as bit masks.

    Returns the subsets, their complements in the set, and where each set's entries start.
    """
    part = rest = np.zeros(1, dtype=np.intp)
    for bit in 1 << np.arange(n_atoms):
        part, rest = np.r_[part, part | bit, part], np.r_[rest, rest, rest | bit]
    order = np.argsort(part | rest, kind="stable")
    part, rest = part[order], rest[order]
    return part, rest, np.searchsorted(part | rest, np.arange(2**n_atoms + 1))


def _best_subsets(masses: Floats, n_bins: int, bin_risk: BinRisk) -> tuple[Ints, float]:
    n_atoms = masses.shape[2]
    members = (np.arange(2**n_atoms) >> np.arange(n_atoms)[:, None]) & 1
    height = max(16 * _BLOCK_ENTRIES // masses[..., 0].size, 1)
    blocks = np.split(members.astype(float), range(height, 2**n_atoms, height), axis=1)
    risks = np.concatenate([bin_risk(masses @ block) for block in blocks])
    risks[0] = np.inf
    part, rest, starts = _splits(n_atoms)
    # least[b][s] is the least risk of the set s in exactly b + 1 bins.
    least = [risks]
    for _ in range(min(n_bins, n_atoms) - 1):
        least.append(np.minimum.reduceat(least[-1][rest] + risks[part], starts[:-1]))

    last = bin_risk.first_least(np.array(least)[:, -1])
    bins, left = np.zeros(n_atoms, dtype=np.intp), 2**n_atoms - 1
    for b in range(last, 0, -1):
        span = slice(starts[left], starts[left + 1])
        best = span.start + bin_risk.first_least(least[b - 1][rest[span]] + risks[part[span]])
        bins[members[:, part[best]] == 1] = b
        left = rest[best]
    return bins, float(least[last][-1])
