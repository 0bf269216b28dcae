"""Split a column into atoms: the pieces that a search may merge, but never divides."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._storage.codec import stored
from .._typing import Floats, Ints

#: A long column is pooled into this many ranges, or fewer if their masses would pass 8 MB.
_N_RANGES, _MAX_MASSES = 2**16, 2**20
#: The relative error of a long sum of weights, which must not decide a comparison.
SLACK = 1e-9
#: Rates and masses that agree to this many decimals are ties.
DECIMALS = 12


@dataclass(frozen=True)
class Labels:
    """Each row's class, as a position in ``classes``, and its positive weight."""

    classes: np.ndarray
    codes: Ints
    weight: Floats

    def take(self, rows: Ints | slice) -> "Labels":
        return replace(self, codes=self.codes[rows], weight=self.weight[rows])

    def masses(self, cells: Ints, n_cells: int) -> Floats:
        """Return the share of the weight in each class and cell, with the class first."""
        n_classes = len(self.classes)
        sums = np.bincount(self.codes * n_cells + cells, self.weight, n_classes * n_cells)
        return sums.reshape(n_classes, n_cells) / sums.sum()

    @property
    def row_mass(self) -> float:
        """The mass of one observation. Weights count observations, unless some are below 1."""
        return float(self.weight.min(initial=1.0) / self.weight.sum())


@stored("atoms")
@dataclass(frozen=True)
class Atoms:
    """The intervals between ``points``, closed on the left, or the categories in ``points``.

    One more atom, the last, holds missing values and unknown categories.
    """

    points: Floats
    categorical: bool

    def __len__(self) -> int:
        return len(self.points) + (1 if self.categorical else 2)

    def locate(self, values: Floats) -> Ints:
        """Return the atom of each value."""
        if self.categorical:
            found = np.searchsorted(self.points, values)
            known = np.r_[self.points, np.nan][found] == values
        else:
            found, known = np.searchsorted(self.points, values, side="right"), ~np.isnan(values)
        return np.where(known, found, len(self) - 1)


@stored("binning")
@dataclass(frozen=True)
class Binning:
    """The fitted quantizer of one column: its atoms, and the bin of each."""

    atoms: Atoms
    bins: Ints

    def __call__(self, values: Floats) -> Ints:
        return self.bins[self.atoms.locate(values)]

    def simplified(self) -> "Binning":
        """Return the same quantizer without the points that part no bins."""
        if self.atoms.categorical:
            return self
        cuts = np.flatnonzero(np.diff(self.bins[:-1]))
        return Binning(Atoms(self.atoms.points[cuts], False), self.bins[np.r_[0, cuts + 1, -1]])


class _Pooled(NamedTuple):
    """Rows that each stand for the values from ``low`` to ``high``."""

    low: Floats
    high: Floats
    labels: Labels


def category_atoms(values: Floats, labels: Labels) -> tuple[Atoms, Floats]:
    """Return a column's categories, and their masses in an array of shape (n_classes, n_atoms)."""
    atoms = Atoms(np.unique(values[~np.isnan(values)]), categorical=True)
    return atoms, labels.masses(atoms.locate(values), len(atoms))


class SortedColumn:
    """A numeric column as a sorted sequence of pieces, from which atoms are cut.

    A piece is a distinct value or, in a long column, a narrow range of values. A cut ``k`` parts
    the first ``k`` pieces from the rest.
    """

    def __init__(self, values: Floats, labels: Labels, grid_size: int) -> None:
        self.grid_size = grid_size
        low, high, labels = _condense(values, labels, grid_size)
        order = np.argsort(low, kind="stable")  # missing values come last
        self.labels = labels.take(order)
        order = order[: np.count_nonzero(~np.isnan(low))]
        self.low, self.high = low[order], high[order]
        self.starts = np.flatnonzero(self.low > np.r_[-np.inf, self.low[:-1]])
        self.weights = np.add.reduceat(self.labels.weight[: len(order)], self.starts)

    def grid(self) -> Ints:
        """Return all cuts if there are few, and otherwise those at evenly spaced quantiles."""
        cuts = thin_cuts(self.weights, self.grid_size)
        # A grid would step over the clean boundaries of separable or rare classes. Where the label
        # changes seldom, every change is a candidate too.
        changes = np.flatnonzero(np.diff(self.labels.codes[: len(self.low)]))
        if len(changes) <= self.grid_size // 2:
            ends, beginnings = np.searchsorted(self.starts, [changes, changes + 1], side="right")
            cuts = np.unique(np.r_[cuts, ends, beginnings - 1])
        return cuts[(cuts > 0) & (cuts < len(self.starts))]

    def zoom(self, grid: Ints, chosen: Ints) -> Ints:
        """Return the cuts ``grid[chosen]`` and a finer grid between their neighbours."""
        bounds = np.r_[0, grid, len(self.starts)]
        size = max(self.grid_size // (2 * len(chosen)), 2)
        windows = zip(bounds[chosen], bounds[chosen + 2], strict=True)
        finer = [start + thin_cuts(self.weights[start:stop], size) for start, stop in windows]
        return np.unique(np.concatenate([grid[chosen], *finer]))

    def atoms(self, cuts: Ints) -> tuple[Atoms, Floats]:
        """Return the atoms between cuts, and their masses, of shape (n_classes, n_atoms)."""
        rows = self.starts[cuts]
        below, above = self.high[rows - 1], self.low[rows]
        middle = below / 2 + above / 2  # rounds down to `below` if the two are neighbouring floats
        atoms = Atoms(np.where(middle > below, middle, above), categorical=False)
        sizes = np.diff(np.r_[0, rows, len(self.low), len(self.labels.codes)])
        return atoms, self.labels.masses(np.repeat(np.arange(len(atoms)), sizes), len(atoms))


def _condense(values: Floats, labels: Labels, grid_size: int, n_passes: int = 3) -> _Pooled:
    """Pool the rows of a long column by class and narrow range, since sorting them all is slow.

    Rows stay as they are wherever the grid needs a finer resolution than the ranges have.
    """
    n_classes = len(labels.classes)
    n_ranges = min(_N_RANGES, _MAX_MASSES // n_classes)
    if len(values) <= n_ranges:
        return _Pooled(values, values, labels)
    ranges = _ranges(values, n_ranges)
    cells = ranges * n_classes + labels.codes
    sums = np.bincount(cells, labels.weight, n_ranges * n_classes).reshape(n_ranges, n_classes)
    low, high = np.full(n_ranges, np.inf), np.full(n_ranges, -np.inf)
    with np.errstate(invalid="ignore"):  # the range of the missing values becomes NaN
        np.minimum.at(low, ranges, values)
        np.maximum.at(high, ranges, values)

    pooled, codes = np.nonzero(sums)
    weight = sums[pooled, codes]
    n_present = np.bincount(pooled, minlength=n_ranges)
    too_coarse = np.bincount(pooled, weight, n_ranges) > weight.sum() / grid_size
    if np.count_nonzero(n_present) <= grid_size + 1:  # there may be few distinct values
        too_coarse[:] = True
    elif np.count_nonzero(n_present > 1) <= grid_size // 2:  # the classes may be separable
        too_coarse |= n_present > 1
    too_coarse &= low < high
    rows = np.flatnonzero(too_coarse[ranges]) if too_coarse.any() else np.empty(0, np.intp)
    rest = _Pooled(values[rows], values[rows], labels.take(rows))
    # An outlier squeezes all other rows into a few ranges, so those get another pass. If they span
    # under half as much, their ranges are narrower, and none can straddle a range of this pass.
    if n_passes > 1 and len(rows) and _half_span(rest.low) < _half_span(np.r_[low, high]) / 2:
        rest = _condense(rest.low, rest.labels, grid_size, n_passes - 1)
    kept = ~too_coarse[pooled]
    return _Pooled(
        np.r_[low[pooled[kept]], rest.low],
        np.r_[high[pooled[kept]], rest.high],
        Labels(
            labels.classes,
            np.r_[codes[kept], rest.labels.codes],
            np.r_[weight[kept], rest.labels.weight],
        ),
    )


def _half_span(values: Floats) -> float:
    return float(np.ptp(values[np.isfinite(values)] / 2))


def _ranges(values: Floats, n_ranges: int) -> Ints:
    """Number the values by a function that never falls. The last number is for missing values."""
    # The square root keeps the bulk of a column with a long right tail spread out.
    least, greatest = np.fmin.reduce(values) / 2, np.fmax.reduce(values) / 2
    position = values / 2  # halves, whose differences cannot overflow
    position -= least
    np.sqrt(position, out=position)
    position *= (n_ranges - 2) / (np.sqrt(greatest - least) or 1.0)
    return np.fmin(position, n_ranges - 1, out=position).astype(np.intp)


def thin_cuts(weights: Floats, grid_size: int) -> Ints:
    """Return all cuts between atoms of these weights, or those at about ``grid_size`` quantiles."""
    if len(weights) <= grid_size:
        return np.arange(1, len(weights))
    # An atom heavier than a step of the grid stands alone, and leaves the grid to the others.
    heavy = np.flatnonzero(weights > weights.sum() / grid_size * (1 + SLACK))
    light = weights.copy()
    light[heavy] = 0
    cumulative = np.cumsum(light, out=light)
    levels = np.linspace(0, cumulative[-1] * (1 - SLACK), max(grid_size - 2 * len(heavy), 1) + 1)
    cuts = np.unique(np.r_[np.searchsorted(cumulative, levels[1:-1]) + 1, heavy, heavy + 1])
    return cuts[(cuts > 0) & (cuts < len(weights))]
