"""Weigh and pool the rows on which a rule is calibrated."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._data.duplicates import find_duplicates
from .._data.propensity import known_propensities
from .._data.training_data import read_groups
from .._policy.batch import Batch
from .._selection.purchase_log import PurchaseLog
from .._training.evaluation import Evaluation
from .._typing import Bools, Floats, Ints


def dependent_units(batch: Batch, groups: Any, truth: np.ndarray | None) -> Ints | None:
    """Give one number to the rows of each of the user's ``groups``, or else to copies of a row."""
    purchased = batch.purchased
    if groups is not None:
        return np.unique(read_groups(groups, purchased.cheap), return_inverse=True)[1]
    if truth is None:
        return None
    fetched = map(purchased.whole, range(batch.policy.graph.n_groups))
    return find_duplicates([purchased.cheap, *(own for own in fetched if own is not None)], truth)


def inverse_propensities(
    batch: Batch,
    truth: np.ndarray,
    weight: Floats,
    propensity: Any,
    has: Bools,
    groups: Iterable[int] | None = None,
) -> Floats:
    """Return the inverse-propensity weights of the rows that have all of some groups.

    By default those are the groups fetched so far. If no row has them all, every weight is 1.
    """
    purchased = batch.purchased
    groups = range(has.shape[1]) if groups is None else groups
    cells = {g: own for g in groups if (own := purchased.whole(g)) is not None}
    counted, inverse = weight > 0, np.ones(len(weight))
    if has[counted][:, list(cells)].all(axis=1).any():
        known = known_propensities(
            propensity, purchased.cheap, has & counted[:, None], batch.policy.groups
        )
        outcome = batch.task.as_numbers(truth)
        log = PurchaseLog.of(purchased, cells, has, outcome, weight, known)
        inverse[counted] = log.inverse_propensity(list(cells))
    return inverse


def same_stages(one: Evaluation, other: Evaluation) -> bool:
    """Tell whether two models have the same nodes and classes."""
    same_graph = (one.graph.nodes, one.used_groups) == (other.graph.nodes, other.used_groups)
    return same_graph and np.array_equal(one.task.classes, other.task.classes)


def pool_folds(whole: Evaluation, parts: list[tuple[Ints, Evaluation]]) -> None:
    """Keep only the parts' rows, and take their steps from the models that did not see them."""
    tested = np.zeros(whole.n_rows, dtype=bool)
    for rows, part in parts:
        tested[rows] = True
        if whole.lattice:
            whole.lattice.stand_in(rows, part.batch)
        for node in range(len(whole.graph.nodes)):
            if part.known(node).any():
                own, theirs = whole.step(node), part.step(node)
                own.output[rows], own.net[rows] = theirs.output, theirs.net
    whole.weight = whole.weight * tested
