"""Search for the levels of all features at once.

For fixed levels, the best discriminant is known in closed form in each joint cell, so the empirical
risk is a function of the levels alone. For fixed levels of the other features, dynamic programming
finds the best levels of one feature. The search repeats that step until no feature gains.
"""

from dataclasses import dataclass
from math import prod
from typing import TypeAlias

import numpy as np

from .._typing import Floats, Ints
from .atoms import Atoms, Labels, SortedColumn, category_atoms, thin_cuts
from .partition import BinRisk, best_bins_along, best_groups, bins_from_cuts

#: The level of each atom, for each feature that has more than one level.
Levels: TypeAlias = dict[int, Ints]

# A step compares the cuts of a coarse grid, and all cuts of the fine grid near the present ones.
_FINE_GRID, _COARSE_GRID = 1024, 32
_NEARBY = np.arange(-16, 17)


@dataclass(frozen=True)
class Feature:
    """A column's atoms, the atom of each training row, and the mass of each atom."""

    atoms: Atoms
    rows: Ints
    mass: Floats
    coarse_cuts: Ints

    @classmethod
    def of(cls, values: Floats, categorical: bool, labels: Labels) -> "Feature":
        if categorical:
            atoms, masses = category_atoms(values, labels)
        else:
            column = SortedColumn(values, labels, _FINE_GRID)
            atoms, masses = column.atoms(column.grid())
        rows = atoms.locate(values).astype(np.min_scalar_type(len(atoms)))
        mass = masses.sum(axis=0)
        return cls(atoms, rows, mass, thin_cuts(mass[:-1], _COARSE_GRID))

    def pools(self, levels: Ints | None) -> Ints:
        """Return the pool of each atom: the atoms that one step keeps together."""
        n_present = len(self.atoms) - 1
        if self.atoms.categorical:
            return np.arange(n_present + 1)
        cuts = self.coarse_cuts
        if levels is not None:
            nearby = (np.flatnonzero(np.diff(levels[:-1]))[:, None] + 1 + _NEARBY).ravel()
            cuts = np.union1d(cuts, nearby[(nearby > 0) & (nearby < n_present)])
        return bins_from_cuts(np.append(cuts, n_present), n_present + 1)


def shape_of(levels: Levels) -> list[int]:
    return [int(level.max()) + 1 for level in levels.values()]


class JointSearch:
    """Local search for at most ``n_bins`` levels a feature and ``max_cells`` joint cells."""

    def __init__(
        self, features: list[Feature], labels: Labels, n_bins: int, max_cells: int
    ) -> None:
        self.features = features
        self.labels = labels
        self.n_bins = n_bins
        self.max_cells = max_cells
        self.usable = [j for j, feature in enumerate(features) if (feature.mass > 0).sum() > 1]

    def masses(self, levels: Levels) -> Floats:
        """Return the masses of all joint cells, in an array of shape (n_classes, n_cells)."""
        return self.labels.masses(self._cells(levels), prod(shape_of(levels)))

    def risk(self, levels: Levels, bin_risk: BinRisk) -> float:
        return float(bin_risk(self.masses(levels)))

    def separate_start(self, bin_risk: BinRisk) -> Levels:
        """Bin each feature on its own, and take the best ones that fit."""
        alone = {j: self._best_alone(j, bin_risk) for j in self.usable}
        levels: Levels = {}
        while alone and self._room(levels) > 1:
            j = list(alone)[bin_risk.first_least(np.array([risk for _, risk in alone.values()]))]
            level, _ = alone.pop(j)
            if 0 < level.max() < self._room(levels):
                levels[j] = level
        return levels

    def random_start(self, rng: np.random.RandomState) -> Levels:
        """Cut random features at random, to find those that tell nothing on their own."""
        levels: Levels = {}
        for j in rng.permutation(self.usable).tolist():
            if self._room(levels) < 2:
                break
            feature, n_levels = self.features[j], rng.randint(2, self._room(levels) + 1)
            ranks = np.cumsum(feature.mass) - feature.mass / 2
            if feature.atoms.categorical:
                ranks = rng.permutation(ranks)
            # Even quantiles, each moved by under half a step, so that they keep their order.
            quantiles = (np.arange(1, n_levels) + rng.uniform(-0.4, 0.4, n_levels - 1)) / n_levels
            level = np.searchsorted(quantiles, ranks)
            level[-1] = level[-1 if feature.mass[-1] else -2]
            levels[j] = np.unique(level, return_inverse=True)[1]
        return levels

    def descend(self, levels: Levels, bin_risk: BinRisk) -> Levels:
        """Improve the levels until no feature can be recut, added or exchanged with gain."""
        risk = self.risk(levels, bin_risk)
        pure_cell = np.eye(len(self.labels.classes), 1)
        lowest = bin_risk(pure_cell) + bin_risk.tolerance
        exchange = False
        while risk > lowest:
            before = risk
            for released in [*levels, None] if exchange else list(levels):
                levels, risk = self._step(levels, risk, released, exchange, bin_risk)
            if exchange and risk == before:
                break
            # Trying every other feature is the dear step, so it waits until recutting has stalled.
            exchange = risk == before
        return self._prune(levels, risk, bin_risk)

    def _step(
        self, levels: Levels, risk: float, released: int | None, exchange: bool, bin_risk: BinRisk
    ) -> tuple[Levels, float]:
        """Give the place of one feature, or a free place, to the feature that uses it best."""
        others = {j: level for j, level in levels.items() if j != released}
        rivals = [j for j in self.usable if (j not in levels if exchange else j == released)]
        room = self._room(others)
        if room < 2 or not rivals:
            return levels, risk
        contexts = self._contexts(others)
        for j in rivals:
            level, new_risk = self._best_levels(j, levels.get(j), contexts, room, bin_risk)
            if new_risk < risk - 10 * bin_risk.tolerance:  # beyond the ties within a step
                levels, risk = {**others, j: level}, new_risk
        return levels, risk

    def _prune(self, levels: Levels, risk: float, bin_risk: BinRisk) -> Levels:
        """Drop the features and the levels that gain nothing."""
        for j in list(levels):
            others = {i: level for i, level in levels.items() if i != j}
            n_levels = int(levels[j].max())
            if n_levels:
                contexts = self._contexts(others)
                level, new_risk = self._best_levels(j, levels[j], contexts, n_levels, bin_risk)
                if new_risk <= risk + bin_risk.tolerance:
                    levels = {**others, j: level}
        return {j: levels[j] for j in sorted(levels) if levels[j].any()}

    def _best_alone(self, j: int, bin_risk: BinRisk) -> tuple[Ints, float]:
        contexts, room = self._contexts({}), self._room({})
        coarse, _ = self._best_levels(j, None, contexts, room, bin_risk)
        return self._best_levels(j, coarse, contexts, room, bin_risk)

    def _best_levels(
        self, j: int, present: Ints | None, contexts: tuple[Ints, int], room: int, bin_risk: BinRisk
    ) -> tuple[Ints, float]:
        """Return the best levels of feature ``j`` given each row's context, and the total risk."""
        feature, (context, n_contexts) = self.features[j], contexts
        pools = feature.pools(present)
        n_pools = pools[-1] + 1
        masses = self.labels.masses(context * n_pools + pools[feature.rows], n_contexts * n_pools)
        masses = masses.reshape(-1, n_contexts, n_pools)
        has_missing = feature.mass[-1] > 0
        masses = masses if has_missing else masses[..., :-1]
        if feature.atoms.categorical:
            bins, risk = best_groups(masses, room, bin_risk, 4 * _COARSE_GRID)
        else:
            # Missing values may join the highest level or the lowest, or have one to themselves.
            order = np.arange(masses.shape[2])
            orders: list[Ints] = [order, np.roll(order, 1)] if has_missing else [order]
            bins, risk = best_bins_along(orders, masses, room, bin_risk, len(order))
        return (bins if has_missing else np.append(bins, 0))[pools], risk

    def _room(self, others: Levels) -> int:
        """Return how many levels one more feature may have."""
        return min(self.n_bins, self.max_cells // prod(shape_of(others)))

    def _cells(self, levels: Levels) -> Ints:
        cells = np.zeros(len(self.labels.codes), dtype=np.intp)
        for j, level in levels.items():
            cells = cells * (level.max() + 1) + level[self.features[j].rows]
        return cells

    def _contexts(self, levels: Levels) -> tuple[Ints, int]:
        """Number the occupied joint cells. Return each row's number, and how many there are."""
        cells = self._cells(levels)
        numbers = np.cumsum(np.bincount(cells) > 0)
        return numbers[cells] - 1, int(numbers[-1])
