"""The default features of a stage: impute, scale and one-hot encode its raw columns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._data.columns import ClippingReader, ColumnReader
from .._data.tables import MAX_DENSE_COLUMNS, Origin, StageInputs, dense
from .._storage.codec import stored
from .._typing import Bools, Floats, Ints, Matrix, Table

#: A column with more categories than this is encoded by their effects on y. Only the commonest,
#: and only those with the second number of rows, then get an indicator too.
MAX_CATEGORIES, _INDICATOR_ROWS = 100, 20
#: A narrow sparse block is made dense only if that takes under 800 MB.
_MAX_DENSE_CELLS = 10**8
#: Standard scores are clipped here, so that no kernel overflows on a wild value.
_MAX_SCORE = 1e6
#: Adding this rounds a score to 2**-36, so a column gives the same bits in any unit. Otherwise
#: rounding error would decide on which side of a tree's cut a tied value falls.
_SNAP = 2.0**16
#: A column that varies by no more than this, relative to its size, holds only rounding error.
_ROUNDING = 8 * np.finfo(np.float64).eps
#: A value is wild if it lies this many spans beyond the core of its column, which leaves out the
#: outermost distinct values. Over the share given, such values are a mode of their own.
_WILD_SPANS, _WILD_SHARE = 3, 0.1
#: The core of a longer column is found on a sample.
_SAMPLED_ROWS = 10_000
#: Temporaries of 8 MB, but enough rows that Python's overhead stays small on a wide table.
_BLOCK_CELLS, _MIN_BLOCK_ROWS = 2**20, 64


def row_blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Split the rows into runs that keep temporaries small."""
    step = max(_BLOCK_CELLS // max(width, 1), _MIN_BLOCK_ROWS)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def _find_wild(
    cells: Floats, weight: Floats, numeric: Bools
) -> list[tuple[int, int, float, float]]:
    """Return the column, sign, fence and stand-in of each side of a column that has wild values.

    One 999 among ages would take over the column's variance, and a penalised model would no
    longer see the rest. So values beyond the fence read as the outermost other one, with a flag.
    """
    found = []
    sample, extremes = (
        cells[:: 1 + len(cells) // _SAMPLED_ROWS],
        (np.fmin.reduce(cells), np.fmax.reduce(cells)),
    )
    for j in np.flatnonzero(numeric).tolist():
        distinct = np.unique(sample[:, j])
        distinct = distinct[~np.isnan(distinct)] / 2  # halves, whose differences cannot overflow
        n_outer = max(min(len(distinct) // 4, max(2, len(distinct) // 100)), 1)
        for side, sign in enumerate((-1, 1) if len(distinct) > 2 else ()):
            levels = sign * distinct[::sign]
            top = float(levels[-1 - n_outer])
            span = top - float(levels[n_outer if len(levels) > 3 else 0])
            if sign * extremes[side][j] / 2 > (fence := top + _WILD_SPANS * span):
                values = sign * cells[:, j] / 2
                if weight[values > fence].sum() <= _WILD_SHARE * weight.sum():
                    tame = float(values[values <= fence].max())
                    found.append((j, sign, sign * 2 * fence, sign * 2 * tame))
    return found


def _indicated(cells: Floats, n_codes: int, weight: Floats) -> Ints:
    """Return the codes of the categories that get an indicator."""
    if n_codes <= MAX_CATEGORIES:
        return np.arange(n_codes)
    present = cells >= 0
    mass = np.bincount(cells[present].astype(np.intp), weight[present], n_codes)
    commonest = np.argsort(-mass, kind="stable")[:MAX_CATEGORIES]
    return np.sort(commonest[mass[commonest] >= _INDICATOR_ROWS])


@stored("dense_block")
class _DenseBlock:
    """Standard scores, then flags for gaps, one-hot codes, and flags for wild values."""

    def __init__(self, reader: ColumnReader, cells: Matrix, weight: Floats, centre: bool) -> None:
        self.reader = reader
        cells = dense(cells)
        self.wild = _find_wild(cells, weight, ~reader.categorical)
        cells, _ = self._tame(cells)
        lowest, highest = np.fmin.reduce(cells), np.fmax.reduce(cells)
        # Working in units of a power of two near each column's magnitude is exact, and keeps
        # sums of squares from overflowing or vanishing.
        magnitude = np.nan_to_num(np.fmax(np.abs(lowest), np.abs(highest)))
        unit = np.ldexp(1.0, np.frexp(magnitude)[1] - 1)
        mass, total, spread = np.zeros((3, cells.shape[1]))
        has_gaps = np.zeros(cells.shape[1], dtype=bool)
        for rows in row_blocks(*cells.shape):
            gaps, values = np.isnan(cells[rows]), cells[rows] / unit
            has_gaps |= gaps.any(axis=0)
            values -= lowest / unit
            values[gaps] = 0
            mass += weight[rows] @ ~gaps
            total += weight[rows] @ values
        mean = total / np.where(mass > 0, mass, 1)
        for rows in row_blocks(*cells.shape):
            values = cells[rows] / unit
            values -= lowest / unit + mean
            values *= values
            spread += weight[rows] @ (np.nan_to_num(values) if has_gaps.any() else values)
        varies = (highest / unit - lowest / unit > _ROUNDING) & (spread > 0)
        self.numeric = np.flatnonzero(~reader.categorical & varies)
        deviation = np.sqrt(spread[self.numeric] / mass[self.numeric])
        self.lowest, self.scale = lowest[self.numeric], deviation * unit[self.numeric]
        self.fill = _SNAP + mean[self.numeric] / deviation
        self.origin = self.fill if centre else _SNAP
        self.floor = -_MAX_SCORE if centre else 0.0
        self.flagged = np.flatnonzero(has_gaps & (mass > 0))
        # A constant column needs no indicator. If it has gaps, their flag tells all there is.
        codes = [
            _indicated(cells[:, j], len(column.codes) * bool(lowest[j] < highest[j]), weight)
            for j, column in enumerate(reader.columns)
        ]
        self.hot_column = np.repeat(np.arange(len(codes)), list(map(len, codes)))
        self.hot_code = np.concatenate(codes)

    def _tame(self, cells: Floats) -> tuple[Floats, list[Bools]]:
        cells, flags = cells.copy() if self.wild else cells, []
        for j, sign, fence, stand_in in self.wild:
            flags.append(sign * cells[:, j] > sign * fence)
            cells[flags[-1], j] = stand_in
        return cells, flags

    def transform(self, table: Table) -> Floats:
        cells, wild = self._tame(dense(self.reader.transform(table)))
        scores = cells[:, self.numeric]
        with np.errstate(over="ignore"):
            scores -= self.lowest
            scores /= self.scale
        scores += _SNAP
        np.copyto(scores, self.fill, where=np.isnan(scores))
        scores -= self.origin
        np.maximum(np.minimum(scores, _MAX_SCORE, out=scores), self.floor, out=scores)
        if not len(self.flagged) and not len(self.hot_code) and not wild:
            return scores
        one_hot = cells[:, self.hot_column] == self.hot_code
        return np.column_stack([scores, np.isnan(cells[:, self.flagged]), one_hot, *wild])


@stored("sparse_block")
class _SparseBlock:
    """Each column divided by its largest magnitude, which keeps zeros; gaps become zeros."""

    def __init__(self, reader: ColumnReader, cells: Matrix) -> None:
        self.reader = reader
        largest = np.zeros(cells.shape[1])
        np.fmax.at(largest, cells.indices, np.abs(cells.data))
        self.factor = np.divide(1, largest, out=largest, where=largest > 0)

    def transform(self, table: Table) -> Matrix:
        cells = sparse.csr_matrix(self.reader.transform(table), copy=True)
        with np.errstate(over="ignore"):
            scores = np.nan_to_num(cells.data) * self.factor[cells.indices]
        cells.data = np.clip(scores, -_MAX_SCORE, _MAX_SCORE, out=scores)
        return cells


@stored("category_effects")
class CategoryEffects(NamedTuple):
    """A row of numbers for each category of one column, and a last row for gaps and new ones."""

    block: int
    column: int
    effects: Floats


@stored("encoder")
class Encoder:
    """Turn a stage's raw columns into finite, well-scaled features.

    Parameters
    ----------
    keep_sparse : bool
        Never make a sparse block dense, however narrow.
    centre : bool
        If false, shift each column to start at 0, for kernels that need non-negative input.
    lenient : bool
        As in ``ColumnReader``.
    clip : bool
        Accept infinities, as ``ClippingReader`` does.
    """

    #: What ``blocks.training_columns`` has learned from y. These features come last.
    effects: Sequence[CategoryEffects] = ()

    def __init__(
        self,
        *,
        keep_sparse: bool = False,
        centre: bool = True,
        lenient: bool = False,
        clip: bool = False,
    ) -> None:
        self.keep_sparse = keep_sparse
        self.centre = centre
        self.lenient = lenient
        self.clip = clip

    def fit(self, inputs: StageInputs, weight: Floats) -> "Encoder":
        self.blocks: list[_DenseBlock | _SparseBlock] = []
        origins = inputs.origins or list(map(Origin, "XZ", inputs.blocks))
        for origin, table in zip(origins, inputs.blocks, strict=True):
            kind = ClippingReader if self.clip and not sparse.issparse(table) else ColumnReader
            reader = kind(lenient=self.lenient)
            # A later stage sees only the deferred rows of X. The first has watched them all.
            reader.watch = origin is origins[-1]
            cells = reader.fit(table, origin=origin).transform(table)
            if stays_sparse(table, self.keep_sparse):
                self.blocks.append(_SparseBlock(reader, cells))
            else:
                self.blocks.append(_DenseBlock(reader, cells, weight, self.centre))
        return self

    def __call__(self, block: Table) -> Matrix:
        return self.transform(StageInputs([block]))

    def codes(self, inputs: StageInputs, block: int, column: int) -> Ints:
        """Return the codes of a categorical column, with -1 for gaps and new categories."""
        cells = self.blocks[block].reader.read_column(inputs.blocks[block], column)
        return np.nan_to_num(cells, nan=-1).astype(np.intp)

    def transform(self, inputs: StageInputs, effects: Floats | None = None) -> Matrix:
        """Return a dense array, or a CSR matrix if any block stays sparse.

        Training rows bring their own ``effects``, which are out of fold.
        """
        parts = [b.transform(table) for b, table in zip(self.blocks, inputs.blocks, strict=True)]
        if effects is None:
            parts += [own[self.codes(inputs, block, j)] for block, j, own in self.effects]
        else:
            parts.append(effects)
        if any(map(sparse.issparse, parts)):
            return sparse.hstack([sparse.csr_matrix(part) for part in parts], format="csr")
        features = parts[0] if len(parts) == 1 else np.hstack(parts)
        return features if features.shape[1] else np.zeros((len(features), 1))


def stays_sparse(table: Table, keep_sparse: bool) -> bool:
    n_rows, width = table.shape
    too_large = width > MAX_DENSE_COLUMNS or n_rows * width > _MAX_DENSE_CELLS
    return sparse.issparse(table) and (keep_sparse or too_large)
