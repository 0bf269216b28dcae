"""What further groups would save a row that has any set of groups."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ..._storage.codec import stored
from ..._tasks.base import Uncertainty
from ..._typing import Bools, Floats, Ints
from .columns import Known, masked
from .network import Networks

#: A plan holds at most this many groups.
HORIZON = 4


@stored("planner_inputs")
@dataclass(frozen=True)
class PlannerInputs:
    """The columns of the cheap block and of the groups on offer, and how sure the answer is."""

    groups: list[int]  # on offer
    read: Ints  # positions of their columns among all
    owner: Ints  # of those columns, as positions in ``groups``
    typical_loss: float
    damping: float  # of the columns, which tell far less of a gain than the uncertainty does

    def __call__(self, known: Known, uncertainty: Uncertainty) -> Floats:
        columns = self.damping * known.columns[:, self.read]
        level = np.log(uncertainty.loss / self.typical_loss + 0.01)[:, None] / 2
        parts = [
            masked(columns, self.owner, known.has[:, self.groups]),
            uncertainty.basis,
            uncertainty.belief,
            level,
        ]
        return np.concatenate(parts, axis=1, dtype=columns.dtype)


@stored("planner")
@dataclass(frozen=True)
class Planner:
    """Predicts the share of a row's expected loss that any further groups would save.

    The networks read the row and a *plan*, which is a set of groups, and give the share for the
    plan with each other group. A share suits any stakes and prices, and is exact where it matters
    most: a sure row has nothing to gain.
    """

    inputs: PlannerInputs
    networks: Networks
    horizon: int = HORIZON

    def __call__(
        self, known: Known, uncertainty: Uncertainty, price_after: Callable[[Ints, Bools], Floats]
    ) -> Floats:
        """Return what each group on offer saves, with the best plan that starts with it.

        ``price_after`` gives each group's price for some rows once they have bought their plans,
        and infinity for the groups that they can't buy then.
        """
        shares, loss = self.networks.given(self.inputs(known, uncertainty)), uncertainty.loss
        rows, nothing = np.arange(len(loss)), np.zeros((len(loss), len(self.inputs.groups)), bool)
        saving = loss[:, None] * expit(shares(rows, nothing))
        is_next = price_after(rows, nothing) < np.inf
        for first in np.flatnonzero(is_next.any(axis=0)):
            rows = np.flatnonzero(is_next[:, first])
            plan, spent, each = nothing[rows], np.zeros(len(rows)), np.arange(len(rows))
            plan[:, first] = True
            for _ in range(min(self.horizon, plan.shape[1]) - 1):
                bill = spent[:, None] + price_after(rows, plan)
                net = loss[rows, None] * expit(shares(rows, plan)) - bill
                best = net.argmax(axis=1)
                saving[rows, first] = np.maximum(saving[rows, first], net[each, best])
                plan[each, best], spent = True, bill[each, best]
        return saving
