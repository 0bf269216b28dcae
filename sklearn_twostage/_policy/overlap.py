"""The rule that keeps a policy from purchases of which training showed nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from .._storage.codec import stored
from .._typing import Bools, Ints
from .graph import Node
from .loop import Trace
from .policy import Rows, Rule, Stage
from .step import Step


@stored("overlap_rule")
@dataclass(frozen=True)
class Overlap(Rule):
    """Bars the groups that no training row had, and those that no row of a kind had.

    ``guards`` holds, for a node and a group, a stage whose output tells the rows of such a kind.
    """

    trained: Bools
    guards: Mapping[tuple[Node, int], Stage]

    def adjust(self, step: Step, batch: Rows, rows: Ints, trace: Trace | None) -> Step:
        untrained = ~self.trained[step.groups]
        barred = np.tile(untrained, (len(rows), 1))
        for edge, group in enumerate(step.groups):
            if guard := self.guards.get((step.seen, group)):
                for part, inputs in batch.purchased.inputs(step.seen, rows):
                    barred[part, edge] = guard(inputs).output
        if step.forced:  # some answer is better than none
            closed = False if trace is None else trace.closed[rows][:, step.groups]
            barred[(barred | closed).all(axis=1)] = untrained
        return replace(step.barring(barred), saving=np.where(barred, 0.0, step.saving))
