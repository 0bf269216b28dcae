"""Remember where a block's numbers lay in fit, and notice a batch that lies far from there."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._storage.codec import stored
from .._typing import Floats, Table
from .tables import Origin, column_values, is_frame, plain_numbers, take_columns, take_rows
from .warn import warn_caller

#: Fewer values than this don't show a column's range.
_TRAINING_VALUES = 30
#: A value is far out beyond this share of the range. Pounds for kilograms are just that far, and
#: the next few years of a date that is stored as a number are not.
_MARGIN = 0.5
#: A column with more distinct values than this is a measurement, whose size may also be too small.
_LEVELS = 20
#: So many values must be far out, and such a share of those that are not 0, which has no unit.
_FAR_VALUES, _FAR_SHARE = 5, 0.25
#: Up to this share of a training column, such as a typo or the code 9999, is left out of its range
#: if it lies beyond the other values by so many times theirs.
_WILD_SHARE, _WILD_RANGES = 0.02, 3
#: A batch is judged by a sample of about this many rows.
_WATCHED_ROWS = 1000


@stored("ranges")
@dataclass(frozen=True)
class Ranges:
    """For each column its lowest and highest value and its least size, or NaN if not watched."""

    lowest: Floats
    highest: Floats
    least: Floats
    title: Callable[[int], str]

    @classmethod
    def of(cls, origin: Origin) -> "Ranges | None":
        if sparse.issparse(table := origin.table):
            return None
        limits = np.full((3, table.shape[1]), np.nan)
        for j in range(table.shape[1]):
            values = _numbers(table, j)
            values = values[np.isfinite(values)]
            if len(values) >= _TRAINING_VALUES and values.min() < values.max():
                is_measured = len(np.unique(_some(values))) > _LEVELS
                least = np.abs(values[values != 0]).min() if is_measured else 0
                limits[:, j] = *_usual_range(values), least
        return cls(limits[0], limits[1], limits[2], origin.title)

    def warn_if_far(self, table: Table) -> None:
        if table.shape[0] < _FAR_VALUES or sparse.issparse(table) or np.isnan(self.lowest).all():
            return
        cells = self._watched_cells(_some(table))
        counted = np.isfinite(cells) & (cells != 0)
        margin = _MARGIN * self.highest - _MARGIN * self.lowest
        with np.errstate(over="ignore"):
            far = (cells < self.lowest - margin) | (cells > self.highest + margin)
        far = counted & (far | (np.abs(cells) < _MARGIN * self.least))
        enough = np.maximum(_FAR_VALUES, _FAR_SHARE * counted.sum(axis=0))
        if columns := np.flatnonzero(far.sum(axis=0) >= enough).tolist():
            j, others = columns[0], ", ".join(map(self.title, columns[1:4]))
            example = np.sort(cells[far[:, j], j])[far[:, j].sum() // 2]
            warn_caller(
                f"{self.title(j)} holds values such as {example:.4g} in {far[:, j].mean():.0%} of "
                f"the rows, far from those in fit, which lay between {self.lowest[j]:.4g} and "
                f"{self.highest[j]:.4g}. Check its unit, or fit on rows like these."
                + f" The same holds for: {others}{', ...' * (len(columns) > 4)}."
                * bool(others),
                topic=f"range of {self.title(j)}",
            )

    def _watched_cells(self, table: Table) -> Floats:
        if not is_frame(table) and table.dtype.kind in "biuf":
            return table.astype(np.float64, copy=False)
        cells, plain = np.full(table.shape, np.nan), plain_numbers(table)
        if plain.any():
            numbers = table if plain.all() else take_columns(table, np.flatnonzero(plain))
            cells[:, plain] = numbers.to_numpy()
        for j in np.flatnonzero(~plain & ~np.isnan(self.lowest)).tolist():
            cells[:, j] = _numbers(table, j)
        return cells


def _usual_range(values: Floats) -> tuple[float, float]:
    ranked = np.sort(values)
    n_outer = int(_WILD_SHARE * np.count_nonzero(values))
    kept = [0, len(ranked) - 1]
    with np.errstate(over="ignore"):
        for side, own in enumerate((-ranked[::-1] / 2, ranked / 2)):  # no difference can overflow
            last = np.arange(len(own) - 1 - n_outer, len(own) - 1)
            span = own[last] - own[n_outer]
            for k in last[(span > 0) & (own[last + 1] - own[last] > _WILD_RANGES * span)][:1]:
                kept[side] = k if side else len(own) - 1 - k
    return ranked[kept[0]], ranked[kept[1]]


def _some(table: Table) -> Table:
    step = 1 + table.shape[0] // _WATCHED_ROWS
    return table if step == 1 else take_rows(table, slice(None, None, step))


def _numbers(table: Table, position: int) -> Floats:
    """Return a column as numbers, or as NaN if it holds categories or dates, which move on."""
    values, declared = column_values(table, position)
    if not declared and values.dtype.kind not in "mM":
        with suppress(TypeError, ValueError, OverflowError):
            return values.astype(np.float64, copy=False)
    return np.full(len(values), np.nan)
