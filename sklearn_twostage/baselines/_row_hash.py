"""A random number for each row that depends on nothing but the row."""

from typing import Any
from zlib import crc32

import numpy as np
from scipy import sparse

from .._input.cells import is_missing
from .._input.tables import column_values
from .._typing import Floats, Table


def row_uniforms(table: Table, seed: int) -> Floats:
    """Hash each row to a number in (0, 1), the same in any batch and any container."""
    n_rows, width = table.shape
    salts = np.random.default_rng(seed).integers(2**64, size=width + 1, dtype=np.uint64)
    total = np.full(n_rows, salts[-1])
    if sparse.issparse(table):
        cells = table.tocoo(copy=True)
        cells.sum_duplicates()
        np.add.at(total, cells.row, _cell_hashes(cells.data, salts[cells.col]))
    else:
        for j in range(width):
            total += _cell_hashes(column_values(table, j)[0], salts[j])
    return ((_mix(total) >> np.uint64(12)) + 0.5) / 2**52


def _cell_hashes(values: np.ndarray, salts: Any) -> np.ndarray:
    """Hash cells in single precision; zeros give 0, as the cells that a sparse row omits."""
    if values.dtype.kind not in "biuf":
        values = np.array([_as_number(cell) for cell in values])
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    single[np.isnan(single)] = np.nan  # NaN has many bit patterns.
    return _mix(single.view(np.uint32).astype(np.uint64) + salts) * (single != 0)


def _as_number(cell: Any) -> float:
    if is_missing(cell):
        return np.nan
    try:
        return float(cell)
    except (TypeError, ValueError):
        return crc32(str(cell).encode(errors="replace"))


def _mix(state: np.ndarray) -> np.ndarray:
    """Scramble 64-bit integers with the finaliser of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state ^ (state >> np.uint64(31))
