"""Samples of the rows that keep the rare classes, and the weights that undo this."""

import numpy as np

from .._typing import Bools, Floats, Ints


def sample_rows(classes: Ints, size: int, seed: int, apart: Bools | None = None) -> Bools:
    """Draw ``size`` rows, and then more of each class until it has half of an equal share.

    ``classes`` is all zero if y holds none. The rows marked ``apart`` get a sample of their own.
    """
    order = np.random.default_rng(seed).permutation(len(classes))
    mask = np.zeros(len(order), dtype=bool)
    for part in (order,) if apart is None else (order[apart[order]], order[~apart[order]]):
        mask[part[:size]] = True
        present: list[int] = np.unique(classes[part]).tolist() if len(part) > size else []
        for label in present:
            mask[part[classes[part] == label][: size // (2 * len(present))]] = True
    return mask


def sampling_weights(classes: Ints, rows: Bools, apart: Bools | None = None) -> Floats:
    """Return factors for the sampled ``rows`` that give each class its share of all rows again.

    The class that was thinned most gets 1, so that no row counts for more evidence than it is.
    """
    factors = np.ones(len(rows))
    for part in (np.ones_like(rows),) if apart is None else (apart, ~apart):
        if (drawn := rows & part).any():
            counts = np.bincount(classes[part])
            rates = np.bincount(classes[drawn], minlength=len(counts)) / np.maximum(counts, 1)
            factors[drawn] = rates[rates > 0].min() / rates[classes[drawn]]
    return factors[rows]
