"""The arithmetic behind reports and curves: arrays in, numbers out."""

import numpy as np

from .._typing import Floats, Ints

_CASCADE_FOLDS = 5
#: The first sweep tunes each step on all rows, and the later ones on those that get there.
_SWEEPS = 3


def running_totals(priority: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Add up `values` (n, m) from the highest priority down, taking tied rows together.

    Returns the distinct priorities in descending order after a leading infinity, and for
    each the totals over the rows of at least that priority.
    """
    order = np.argsort(-priority, kind="stable")
    ranked = priority[order]
    ends = np.r_[ranked[1:] != ranked[:-1], True]
    totals = np.cumsum(values[order], axis=0)[ends]
    return np.r_[np.inf, ranked[ends]], np.vstack([np.zeros(values.shape[1]), totals])


def cascade_route(
    uncertainty: Floats,
    loss: Floats,
    weight: Floats,
    chains: list[list[int]] | None = None,
    clusters: Ints | None = None,
) -> Ints:
    """Tell where each row stops in a confidence cascade that was tuned on other rows.

    `uncertainty` and `loss`, which includes the spend, have a column for each place to stop. A
    chain lists such columns, from 0 on; by default each other column is one step from 0. The
    cascade follows the best chain, and a row goes on while its uncertainty reaches the step's
    threshold. Rows that share a number in `clusters` share a fold.
    """
    uncertainty = np.broadcast_to(uncertainty.reshape(len(loss), -1), loss.shape)
    chains = chains or [[0, k] for k in range(1, loss.shape[1])]
    route = np.zeros(len(uncertainty), dtype=np.intp)
    # Dealing in order of uncertainty needs no seed, and gives every fold the whole range.
    ranked = np.argsort(uncertainty[:, 0], kind="stable")
    ranked = ranked[weight[ranked] > 0]
    units = ranked if clusters is None else clusters[ranked]
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    if len(first) < 2:
        return route
    folds = first.argsort().argsort()[unit] % _CASCADE_FOLDS
    for fold in range(_CASCADE_FOLDS):
        scored, tuned = ranked[folds == fold], ranked[folds != fold]
        own_uncertainty, own_loss = uncertainty[tuned], weight[tuned, None] * loss[tuned]
        fits = [_tune(own_uncertainty[:, chain], own_loss[:, chain]) for chain in chains]
        best = int(np.argmax([saving for saving, _ in fits]))
        goes_on = uncertainty[scored][:, chains[best][:-1]] >= fits[best][1]
        route[scored] = np.take(chains[best], goes_on.cumprod(axis=1).sum(axis=1))
    return route


def _tune(uncertainty: Floats, loss: Floats) -> tuple[float, Floats]:
    """Return what a chain saves, and its thresholds: each the best, given the others."""
    thresholds = np.full(loss.shape[1] - 1, -np.inf)
    for _ in range(_SWEEPS):
        later = loss[:, -1]
        for step in reversed(range(len(thresholds))):
            arrives = (uncertainty[:, :step] >= thresholds[:step]).all(axis=1)
            if arrives.any():
                saving = (loss[:, step] - later)[arrives, None]
                candidates, totals = running_totals(uncertainty[arrives, step], saving)
                candidates[-1] = -np.inf
                thresholds[step] = candidates[totals.argmax()]
            later = np.where(uncertainty[:, step] >= thresholds[step], later, loss[:, step])
    return float(totals.max()), thresholds
