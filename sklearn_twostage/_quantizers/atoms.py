"""Split a column into atoms: the pieces that a search may merge, but never divides."""

from dataclasses import dataclass, replace

import numpy as np

from .._typing import Floats, Ints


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
        return float(min(self.weight.min(), 1.0) / self.weight.sum())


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


def find_atoms(
    values: Floats, categorical: bool, labels: Labels, grid_size: int
) -> tuple[Atoms, Floats]:
    """Return a column's atoms, and their masses in an array of shape (n_classes, n_atoms)."""
    missing = np.isnan(values)
    if categorical or missing.all():
        atoms = Atoms(np.unique(values[~missing]), categorical and not missing.all())
        return atoms, labels.masses(atoms.locate(values), len(atoms))

    # NumPy sorts much faster without NaN. Infinity is free to stand for it, being refused as input.
    order = np.argsort(np.where(missing, np.inf, values))
    labels = labels.take(order)
    values = values[order[: len(values) - np.count_nonzero(missing)]]
    starts = _candidate_rows(values, labels.take(slice(len(values))), grid_size)
    below, above = values[starts - 1], values[starts]
    middle = below / 2 + above / 2
    atoms = Atoms(np.where(middle > below, middle, above), False)  # neighbouring floats have none
    sizes = np.diff(np.r_[0, starts, len(values), len(order)])
    return atoms, labels.masses(np.repeat(np.arange(len(atoms)), sizes), len(atoms))


def _candidate_rows(values: Floats, labels: Labels, grid_size: int) -> Ints:
    """Return the positions in sorted ``values`` before which a cut is considered."""
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    if len(starts) <= grid_size:
        return starts[1:]
    weights = labels.weight
    if len(starts) < len(values):
        weights = np.add.reduceat(weights, starts)
    cuts = thin_cuts(weights, grid_size)
    # A grid would step over the clean boundaries of separable or rare classes. Where the label
    # changes seldom, every change is a candidate too.
    changes = labels.codes[1:] != labels.codes[:-1]
    if np.count_nonzero(changes) <= grid_size // 2:
        before = np.flatnonzero(changes)
        ends, beginnings = np.searchsorted(starts, [before, before + 1], side="right")
        cuts = np.unique(np.r_[cuts, ends, beginnings - 1])
    return starts[cuts[(cuts > 0) & (cuts < len(starts))]]


def thin_cuts(weights: Floats, grid_size: int) -> Ints:
    """Return all cuts between atoms of these weights, or those at about ``grid_size`` quantiles."""
    if len(weights) <= grid_size:
        return np.arange(1, len(weights))
    # An atom heavier than a step of the grid stands alone, and leaves the grid to the others.
    heavy = np.flatnonzero(weights > weights.sum() / grid_size * (1 + 1e-9))
    light = weights.copy()
    light[heavy] = 0
    cumulative = np.cumsum(light, out=light)
    levels = np.linspace(0, cumulative[-1] * (1 - 1e-9), max(grid_size - 2 * len(heavy), 1) + 1)
    cuts = np.unique(np.r_[np.searchsorted(cumulative, levels[1:-1]) + 1, heavy, heavy + 1])
    return cuts[(cuts > 0) & (cuts < len(weights))]
