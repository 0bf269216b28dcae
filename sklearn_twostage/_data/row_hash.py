"""A random number for each row that depends on nothing but the row."""

import hashlib
from typing import Any

import numpy as np
from scipy import sparse

from .._typing import Floats, Table
from .cells import as_category, is_missing, measure
from .tables import column_values


def row_uniforms(table: Table, seed: int = 0) -> Floats:
    """Draw a number in [0, 1) for each row, as a hash of its cells.

    A row gets the same number in any batch, container and process. Zeros add nothing to the
    hash, so that sparse and dense rows agree.
    """
    total = np.full(table.shape[0], seed, dtype=np.uint64)
    if sparse.issparse(table):
        cells = table.astype(np.float64).tocoo()
        cells.sum_duplicates()
        np.add.at(total, cells.row, _hash_cells(cells.data, cells.col))
    else:
        for j in range(table.shape[1]):
            total += _hash_cells(_as_numbers(column_values(table, j)[0]), np.array([j]))
    return (_scramble(total) >> np.uint64(11)) / 2.0**53


def _as_numbers(values: np.ndarray) -> Floats:
    return np.array(values if values.dtype.kind in "biuf" else list(map(_as_number, values)), float)


def _as_number(cell: Any) -> float:
    if is_missing(cell) or (isinstance(cell, np.timedelta64) and np.isnat(cell)):
        return np.nan
    if found := measure(cell):
        return found[1]
    digest = hashlib.blake2b(as_category(cell).encode(errors="replace"), digest_size=6).digest()
    return float(int.from_bytes(digest, "big"))


def _hash_cells(values: Floats, column: np.ndarray) -> np.ndarray:
    # Whole numbers may be identifiers and stay exact. The rest is rounded to single precision,
    # which is all that survives a float32 copy or an upstream matrix product.
    fractional = values != np.round(values)
    values = values.copy()
    values[fractional] = values[fractional].astype(np.float32)
    values[np.isnan(values)] = np.nan  # there are many bit patterns for NaN
    hashed = _scramble(values.view(np.uint64) ^ _scramble(column.astype(np.uint64)))
    return np.where(values == 0, np.uint64(0), hashed)


def _scramble(bits: np.ndarray) -> np.ndarray:
    """Mix 64-bit words with SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
