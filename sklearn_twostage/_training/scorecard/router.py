"""The router that buys where a card says so."""

from dataclasses import dataclass

import numpy as np

from ..._policy.step import Saving
from ..._stages.scorecard.card import Leads, Thresholds
from ..._stages.view import View
from ..._storage.codec import stored
from ..._tasks.base import Task
from ..._typing import Floats


@stored("card_router")
@dataclass(frozen=True)
class CardRouter:
    """A card states no saving, but a budget or a loss to keep must rank the purchases.

    Where the card orders a test, each one that is left is taken to gain an equal part of the row's
    expected loss. Where it stops, the test is worth its price times a constant factor for each
    point past the threshold, so that a lower price just moves the threshold.
    """

    verdict: Thresholds | Leads
    n_left: int  # of the card's tests, this one included

    def __call__(self, view: View, task: Task, price: Floats) -> Saving:
        verdict, totals = self.verdict, view.columns
        lacking = verdict.points_to_stop(totals)[:, None]
        gain = task.expected_loss(view.output, verdict.answers(totals))[:, None] / self.n_left
        per_point = max(verdict.log_odds[1], 0.01) if verdict.log_odds else 0.5
        excess = np.expm1(per_point * (np.minimum(lacking, 0) - 0.5))
        net = np.where(lacking > 0, gain, excess * np.maximum(task.in_units(price), 1e-9))
        return Saving.net_only(net, 0.1)
