"""The conditions that a rule may use: round thresholds, a few categories, and gaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._stages.scorecard.card import CardColumn, Condition
from ..._typing import Bools, Floats, Ints

#: A column offers the roundest number in each of so many ranges of its values.
_N_RANGES = 64
#: The most categories that one condition lists.
_MAX_LISTED = 4


class Candidate(NamedTuple):
    """A condition that holds in the bins from ``start`` up to ``stop`` of its column."""

    condition: Condition
    start: int
    stop: int
    length: float  # of its description, in nats: the logarithm of how many are as simple
    sign: int = 0  # that its points must have, if any
    alone: bool = True  # whether it may be a rule's only condition


def roundest(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return the number of fewest digits in each closed range, and that number of digits.

    A last digit of 5 counts half.
    """
    middle, size = low / 2 + high / 2, np.maximum(np.abs(low), np.abs(high))
    top = np.floor(np.log10(np.maximum(size, 1e-280)))
    spans_zero = (low <= 0) & (high >= 0)
    value, digits = np.where(spans_zero, 0.0, high), np.where(spans_zero, 0.5, np.inf)
    for half in range(32):
        if not np.isinf(digits).any():
            break
        step = 10.0 ** (top - half // 2) * (5 if half % 2 == 0 else 1)
        with np.errstate(over="ignore"):
            near = np.round(middle / step) * step
        near = np.array([float(f"{x:.15g}") for x in near])  # 0.3, and not 3 * 0.1
        found = np.isinf(digits) & (low <= near) & (near <= high)
        value[found], digits[found] = near[found], (half + 1) / 2
    return value, digits


def _cuts(cells: Floats, weight: Floats) -> tuple[Floats, Bools, Floats]:
    """Return rising thresholds, whether a value on each counts as above it, and their digits."""
    values, place = np.unique(cells, return_inverse=True)
    if len(values) < 2:
        return np.empty(0), np.empty(0, dtype=bool), np.empty(0)
    ends = np.arange(len(values))
    if len(values) > _N_RANGES:  # the ranges are narrow in the tails, where rare classes are
        shares = np.cumsum(np.bincount(place, weight)) / weight.sum()
        wanted = np.sin(np.linspace(0, np.pi / 2, _N_RANGES)) ** 2
        ends = np.unique(np.searchsorted(shares.round(9), wanted.round(9)))
        ends = np.union1d(
            ends, np.minimum(ends[np.diff(shares, prepend=0)[ends] > 0.02] + 1, ends[-1])
        )
    cuts, digits = roundest(values[ends[:-1]], values[ends[1:]])
    inclusive = cuts > values[ends[:-1]]
    with np.errstate(over="ignore"):
        is_single = (values == values.astype(np.float32)).all()
    if is_single:  # a float32 that prints as 0.3 must fall on the side on which a reader puts it
        nearest = cuts.astype(np.float32)
        inclusive = np.where(nearest == cuts, inclusive, nearest > cuts)
    # Of the thresholds that part the rows alike, keep the roundest.
    below = np.where(inclusive, values.searchsorted(cuts), values.searchsorted(cuts, "right"))
    order = np.lexsort((digits, below))
    kept = order[np.unique(below[order], return_index=True)[1]]
    kept = kept[(below[kept] > 0) & (below[kept] < len(values))]
    return cuts[kept], inclusive[kept], digits[kept]


def _of_numbers(j: int, cells: Floats, weight: Floats, sign: int) -> tuple[Ints, list[Candidate]]:
    cuts, inclusive, digits = _cuts(cells, weight)
    bins = np.searchsorted(np.where(inclusive, cuts, np.nextafter(cuts, np.inf)), cells, "right")
    found = []
    for k, cut in enumerate(cuts.tolist()):
        below, above = ("<", ">=") if inclusive[k] else ("<=", ">")
        length = float(np.log((digits <= digits[k]).sum()))
        found.append(Candidate(Condition(j, below, cut), 0, k + 1, length, -sign))
        found.append(Candidate(Condition(j, above, cut), k + 1, len(cuts) + 1, length, sign))
    return bins, found


def _of_categories(
    j: int, cells: Floats, weight: Floats, y: Floats
) -> tuple[Ints, list[Candidate]]:
    """Offer each category, and the few that stand out most at either end of ``y``."""
    codes, place = np.unique(cells.astype(np.intp), return_inverse=True)
    excess = np.bincount(place, weight * (y - np.average(y, weights=weight)))
    order = np.argsort((excess / (np.bincount(place, weight) + 10)).round(9), kind="stable")
    codes, n = codes[order].tolist(), len(codes)
    runs = {(k, k + 1) for k in range(n if n > 1 else 0)}
    for size in range(2, min(_MAX_LISTED, n // 2) + 1):
        runs |= {(0, size), (n - size, n)}
    found = []
    for start, stop in sorted(runs):
        if min(listed := tuple(sorted(codes[start:stop]))) >= 0:  # rare ones have no name
            length = len(listed) * float(np.log(n / len(listed)))
            found.append(Candidate(Condition(j, "in", listed), start, stop, length))
            if start == 0 or stop == n:
                rest = (0, start) if start else (stop, n)
                found.append(Candidate(Condition(j, "not in", listed), *rest, length))
    return np.argsort(order)[place], found


def _may_stand_alone(found: Sequence[Candidate], running: Floats) -> list[bool]:
    """Of two opposite conditions, allow the rarer. ``running`` sums the weight over the bins.

    Alone, either says the same. But a reader expects points for what is unusual, and a gap that
    fit never saw then counts as the usual case.
    """
    shares = [round((running[c.stop] - running[c.start]) / running[-1], 9) for c in found]
    has_gaps = running[-1] > running[-2]
    return [
        (share, -c.start) < (0.5, 0)
        or (has_gaps and c.condition.value is not None)  # gaps meet neither side
        for c, share in zip(found, shares, strict=True)
    ]


@dataclass(frozen=True)
class Block:
    """The candidates on the cheap columns, or on one group's, with the rows' histogram bins."""

    candidates: list[Candidate]
    cells: dict[int, Floats]
    membership: sparse.csr_matrix  # of shape (n_bins, n_rows)
    start: Ints
    stop: Ints
    length: Floats
    sign: Ints
    alone: Bools
    column: Ints  # of each candidate, counted from 0 in this block

    @classmethod
    def of(
        cls,
        cells: dict[int, Floats],
        columns: Sequence[CardColumn],
        signs: Ints,
        weight: Floats,
        y: Floats,
    ) -> "Block":
        """``weight`` is zero for the rows that lack the block, and ``y`` orders categories."""
        candidates: list[Candidate] = []
        places, n_bins = [np.empty((2, 0), dtype=np.intp)], 0
        for j, own in cells.items():
            gaps = np.flatnonzero(np.isnan(own) & (weight > 0))
            if not len(rows := np.flatnonzero(~np.isnan(own) & (weight > 0))):
                continue
            if columns[j].kind != "category":
                bins, found = _of_numbers(j, own[rows], weight[rows], int(signs[j]))
            else:
                bins, found = _of_categories(j, own[rows], weight[rows], y[rows])
            last = int(bins.max()) + 1
            if len(gaps):
                found.append(Candidate(Condition(j, "missing"), last, last + 1, 0.0))
                found.append(Candidate(Condition(j, "present"), 0, last, 0.0))
            shares = np.cumsum([0, *np.bincount(bins, weight[rows]), weight[gaps].sum()])
            candidates += [
                c._replace(start=n_bins + c.start, stop=n_bins + c.stop, alone=alone)
                for c, alone in zip(found, _may_stand_alone(found, shares), strict=True)
            ]
            places += [np.stack([n_bins + bins, rows]), np.stack([0 * gaps + n_bins + last, gaps])]
            n_bins += last + 1
        where = tuple(np.hstack(places))
        membership = sparse.csr_matrix((np.ones(len(where[0])), where), (n_bins, len(weight)))
        start, stop, length, sign, alone = np.reshape([c[1:] for c in candidates], (-1, 5)).T
        column = np.unique([c.condition.column for c in candidates], return_inverse=True)[1]
        start, stop, sign = (own.astype(np.intp) for own in (start, stop, sign))
        return cls(candidates, cells, membership, start, stop, length, sign, alone > 0, column)

    def sums(self, values: Floats) -> Floats:
        """Sum each column of ``values`` over the rows that meet each candidate."""
        running = np.zeros((self.membership.shape[0] + 1, values.shape[1]))
        np.cumsum(self.membership @ values, axis=0, out=running[1:])
        return running[self.stop] - running[self.start]

    def holds(self, index: int) -> Bools:
        condition = self.candidates[index].condition
        return condition.holds(self.cells[condition.column])
