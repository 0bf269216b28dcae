"""Weigh and pool the rows on which a rule is calibrated."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._data.duplicates import find_duplicates
from .._data.propensity import known_propensities
from .._data.training_data import read_groups
from .._policy.batch import Batch
from .._policy.loop import Consult, Trace
from .._selection.false_propensities import warn_if_contradicted
from .._selection.purchase_log import PurchaseLog
from .._training.evaluation import Evaluation
from .._typing import Bools, Floats, Ints, Table


class CalibrationRows(Evaluation):
    """An evaluation in which a router's empty results count as in service, like any model's."""

    @cached_property
    def tried(self) -> Bools:
        has = self.has
        if not self.task.must_buy:
            return super().tried
        self.paid = called(self.truth, self.paid)
        return has | self.paid & np.isin(np.arange(self.graph.n_groups), list(self.cells))

    def walk(self, consult: Consult | None = None, *, retry: bool = True) -> Trace:
        # After an empty result it is ``served`` that chooses again, as ``acquire`` would.
        return super().walk(consult, retry=retry and not (self.tried & ~self.has).any())


def called(losses: Floats, paid: Bools | None) -> Bools:
    """Unless ``paid`` tells, a model was called if its loss is in the log, with outputs or not."""
    return ~np.isnan(losses) if paid is None else paid


def dependent_units(tables: Sequence[Table], groups: Any, truth: np.ndarray | None = None) -> Ints:
    """Give one number to the rows of each of the user's ``groups``, or else to copies of a row.

    Rows may well agree in a few cheap columns by chance, so ``tables`` should hold all their cells.
    """
    if groups is not None:
        return np.unique(read_groups(groups, tables[0]), return_inverse=True)[1]
    return find_duplicates(tables, np.zeros(tables[0].shape[0]) if truth is None else truth)


def units_of(evaluation: Evaluation, groups: Any) -> Ints:
    tables = [evaluation.purchased.cheap, *evaluation.cells.values()]
    return dependent_units(tables, groups, evaluation.truth)


def inverse_propensities(
    batch: Batch,
    truth: np.ndarray,
    weight: Floats,
    propensity: Any,
    has: Bools,
    groups: Iterable[int],
) -> Floats:
    """Return the inverse-propensity weights of the rows that have all of some groups.

    If no row has them all, every weight is 1.
    """
    purchased = batch.purchased
    cells = {g: own for g in groups if (own := purchased.whole(g)) is not None}
    counted, inverse = weight > 0, np.ones(len(weight))
    if has[counted][:, list(cells)].all(axis=1).any():
        known = known_propensities(
            propensity, purchased.cheap, has & counted[:, None], batch.policy.groups
        )
        outcome = batch.task.as_numbers(truth)
        log = PurchaseLog.of(purchased, cells, has, outcome, weight, known)
        warn_if_contradicted(log, {g: batch.policy.groups[g] for g in cells}, batch.task.must_buy)
        inverse[counted] = log.inverse_propensity(list(cells))
    return inverse


def as_if_all_graded(evaluation: Evaluation, weight: Floats) -> Floats:
    """Weigh a router's rows so that those whose answers are all graded stand for the others."""
    has, truth, counted = evaluation.has, evaluation.truth, weight > 0
    graded = ~(has & np.isnan(truth)).any(axis=1)[counted]
    if graded.all():
        return weight
    cells, outcome = evaluation.cells, evaluation.task.as_numbers(truth)
    log = PurchaseLog.of(evaluation.purchased, cells, has, outcome, weight, None)
    grading = log.among(list(cells), log.rows([])).explain(graded, None)
    if not graded.any() or grading.no_overlap.any():
        raise ValueError(
            "A loss can be kept only on a log in which some queries of every kind have all their "
            "answers graded. Grade every model's answer for a random sample of the queries."
        )
    factor = np.zeros(len(weight))
    factor[counted] = graded / grading.propensity
    return weight * factor / factor.max()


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
