"""Evaluate a policy that chooses row by row, whose steps can't be kept by node."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._policy.batch import Batch
from .._policy.loop import Trace
from .._policy.policy import Router
from .._policy.step import Step, stacked
from .._typing import Bools, Floats, Ints

#: The most numbers that are remembered.
_MAX_CELLS = 10**7
#: Fewer complete rows than this may lack every rare outcome, so they are not weighted up.
_LEAST_COMPLETE = 20


class LatticeSteps:
    """A ``Consult`` that remembers each row's steps, since like policies share most of them."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.stand_ins = batch, list[tuple[Ints, Batch]]()
        width = 3 * batch.policy.graph.n_groups + batch.task.n_outputs
        self._capacity = max(_MAX_CELLS // width, batch.n_rows)
        self._slots: dict[bytes, int] = {}
        self._kept: Step | None = None

    def __call__(self, node: int, rows: Ints, trace: Trace) -> Step:
        slots, packed = self._slots, np.packbits(trace.bought[rows], axis=1)
        states = np.hstack([rows.astype(np.int64)[:, None].view(np.uint8), packed])
        keys = states.view(f"V{states.shape[1]}").ravel().tolist()
        if len(slots) + len(rows) > self._capacity:
            slots.clear()
        n_known = len(slots)
        places = np.array([slots.setdefault(key, len(slots)) for key in keys])
        if (is_new := places >= n_known).any():
            step = self._consult(node, rows[is_new], trace)
            if self._kept is None:
                parts = step.by_row().items()
                blank: Any = {name: np.empty((self._capacity, x.shape[1])) for name, x in parts}
                self._kept = replace(step, **blank)
            for name, values in step.by_row().items():
                getattr(self._kept, name)[places[is_new]] = values
        assert self._kept
        return self._kept.take(places)

    def _consult(self, node: int, rows: Ints, trace: Trace) -> Step:
        parts, is_own = list[tuple[Ints, Step]](), np.ones(len(rows), dtype=bool)
        for theirs, batch in self.stand_ins:
            there = np.flatnonzero(np.isin(theirs, rows[is_own]))
            if len(here := rows.searchsorted(theirs[there])):
                own, is_own[here] = batch.start(), False
                own.has[:] = own.bought[:] = trace.bought[theirs]
                parts.append((here, batch.step(node, there, own)))
        if is_own.any():
            parts.append((np.flatnonzero(is_own), self.batch.step(node, rows[is_own], trace)))
        order = np.concatenate([here for here, _ in parts]).argsort()
        return stacked(parts) if len(parts) > 1 else parts[0][1].take(order)

    def stand_in(self, rows: Ints, batch: Batch) -> None:
        """Take the steps of these rows from a model that did not see them."""
        self.stand_ins.append((rows, batch))
        self._slots.clear()

    def batches(self) -> list[tuple[Ints, Batch]]:
        return [(np.arange(self.batch.n_rows), self.batch), *self.stand_ins]

    def route_by(self, routers: Sequence[Router]) -> None:
        """Give each of ``batches`` another router, and all of them the stakes of the first."""
        for (rows, batch), router in zip(self.batches(), routers, strict=True):
            batch.policy = replace(batch.policy, routers={0: router})
            batch.task = self.batch.task.take(rows)
        self._slots.clear()


def busiest_path(trace: Trace, weight: Floats) -> list[list[int]]:
    """Return the groups that are bought most, as many as on the longest path, if there are any.

    A prerequisite is bought at least as often as its group, and earlier.
    """
    turns = trace.paths()
    order = np.lexsort([weight @ turns, -(weight @ (turns > 0)).round(9)])
    return [order[:longest].tolist()] if (longest := turns[weight > 0].max()) else []


def from_complete_rows(evaluation: Any, ends: Floats, is_lacking: Bools) -> Floats:
    """Estimate the rows' ``ends`` on a log, from the rows that have every group.

    Too few rows share a set of groups to estimate each step. The third column marks the rows whose
    fate the log can't tell.
    """
    counted, groups = np.flatnonzero(evaluation.weight > 0), evaluation.used_groups
    if not is_lacking[counted].any():
        return ends
    is_complete = evaluation.tried[counted][:, groups].all(axis=1)
    is_covered = np.zeros(len(counted), dtype=bool)
    if is_complete.sum() >= _LEAST_COMPLETE:
        is_covered = ~evaluation.log.no_overlap(tuple(groups))
    ends[counted, 2] = is_lacking[counted] & ~is_covered
    if (is_complete & is_covered).any():
        rows, weight = counted[is_covered], evaluation.weight[counted[is_covered]]
        inverse = (evaluation.log.inverse_propensity(groups) * is_complete)[is_covered]
        inverse *= weight.sum() / (weight @ inverse)
        mean = np.average(ends[rows], axis=0, weights=weight * inverse)
        ends[rows] = mean + inverse[:, None] * (ends[rows] - mean)
    else:
        ends[counted, 2] = is_lacking[counted]
    return ends
