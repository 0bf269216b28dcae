"""The best bins of a single column."""

from dataclasses import dataclass

import numpy as np

from .._typing import Floats, Ints
from .atoms import DECIMALS, Atoms, Binning, Labels, SortedColumn, category_atoms
from .partition import BinRisk, best_cuts, best_groups, best_monotone_cuts, bins_from_cuts

#: The signs of the change in the event rate that each trend allows.
TRENDS = {"increasing": [1], "decreasing": [-1], "auto": [1, -1]}


@dataclass(frozen=True)
class ColumnDesigner:
    """Bin columns against the same labels.

    The methods return the binning, and its masses in an array of shape (n_classes, n_bins + 1).
    The last bin holds the missing values.
    """

    labels: Labels
    bin_risk: BinRisk
    grid_size: int

    def cut(self, values: Floats, n_bins: int, trend: str | None) -> tuple[Binning, Floats]:
        """Cut a numeric column into intervals."""
        column = SortedColumn(values, self.labels, self.grid_size)
        grid = column.grid()
        atoms, masses = column.atoms(grid)
        cuts = self._best_cuts(masses, n_bins, trend)
        if len(cuts) and len(grid) < len(column.starts) - 1:
            atoms, masses = column.atoms(column.zoom(grid, cuts - 1))
            cuts = self._best_cuts(masses, n_bins, trend)
        return _merge(atoms, masses, bins_from_cuts(cuts, len(atoms) - 1))

    def group(self, values: Floats, n_bins: int) -> tuple[Binning, Floats]:
        """Group the categories of a column. Bins are numbered by the rate of the last class."""
        atoms, masses = category_atoms(values, self.labels)
        present = masses[:, :-1]
        bins, _ = best_groups(present[:, None], n_bins, self.bin_risk, self.grid_size)
        rates = np.bincount(bins, present[-1]) / np.bincount(bins, present.sum(axis=0))
        return _merge(
            atoms, masses, np.argsort(np.argsort(rates.round(DECIMALS), kind="stable"))[bins]
        )

    def _best_cuts(self, masses: Floats, n_bins: int, trend: str | None) -> Ints:
        present = masses[:, None, :-1]
        if trend is None:
            return best_cuts(present, n_bins, self.bin_risk)[0]
        results = [best_monotone_cuts(present, n_bins, self.bin_risk, s) for s in TRENDS[trend]]
        return results[self.bin_risk.first_least(np.array([risk for _, risk in results]))][0]


def _merge(atoms: Atoms, masses: Floats, bins: Ints) -> tuple[Binning, Floats]:
    bins = np.append(bins, bins.max() + 1)
    return Binning(atoms, bins).simplified(), np.array([np.bincount(bins, row) for row in masses])
