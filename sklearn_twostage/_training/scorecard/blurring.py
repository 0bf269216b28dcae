"""Blur the few rows of a dear class, so that thresholds keep a margin from them.

A threshold just below the lowest of n cases misses none of them, but one new case in n + 1. Where a
miss is dear enough, that is most of the risk. So each case is replaced by copies that scatter
around it, as in a kernel estimate of its class's density.
"""

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from ..._typing import Bools, Floats, Ints

#: A class is blurred if its miss costs this many of the commonest class's, and one for each row.
_LEAST_RATIO = 10
#: The copies of a row, and about the most for all rows of a class.
_COPIES, _MAX_COPIES = 50, 2000
#: A column with fewer values than this holds grades or codes, which are left as they are.
_LEAST_VALUES = 20
#: A row's copies scatter by the distance to its fourth nearest neighbour in its class. Nearer ones
#: left smooth classes too little margin, and one width for all rows blurred sharp edges.
_NEIGHBOUR = 4


def copies_of(y: Ints, regret: Floats) -> Ints:
    """Return for each class how many copies stand for one of its rows."""
    counts, stakes = np.bincount(y, minlength=len(regret)), regret.max(axis=1)
    is_dear = stakes >= np.maximum(counts, _LEAST_RATIO) * stakes[counts.argmax()]
    is_dear[counts.argmax()] = False
    return np.where(is_dear, np.clip(_MAX_COPIES // np.maximum(counts, 1), 1, _COPIES), 1)


def blurred(cells: Floats, y: Ints, known: Bools, copies: Ints, rng: np.random.Generator) -> Floats:
    """Repeat a numeric column's cells, and move the copies to nearby values of the known rows."""
    result, known = np.repeat(cells, copies), known & ~np.isnan(cells)
    if copies.max() == 1 or len(np.unique(cells[known])) < _LEAST_VALUES:
        return result
    scores = np.zeros(len(cells))  # normal scores, so that one width suits a skewed column
    scores[known] = ndtri(rankdata(cells[known]) / (known.sum() + 1))
    for label in np.unique(y[known & (copies > 1)]):
        own = known & (y == label)
        gaps = np.sort(np.abs(scores[own, None] - scores[own]), axis=1)
        width = gaps[:, _NEIGHBOUR] if own.sum() > _NEIGHBOUR else np.ones(own.sum())
        moved = rng.normal(
            *(np.repeat(x, copies[own]) for x in (scores[own], np.minimum(width, 1)))
        )
        result[np.repeat(own, copies)] = np.quantile(cells[known], ndtr(moved), method="nearest")
    return result
