"""When to stop along a chain of tests: backward induction on a threshold for each answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._typing import Bools, Floats, Ints

#: The weight of a row at a step that it does not reach. It gets there with a result in hand.
OFF_PATH = 0.05


class Reading(NamedTuple):
    """What a step makes of each row."""

    answer: Ints
    lead: Ints  # the whole points by which that answer is safe, from 0


class Stops(NamedTuple):
    leads: list[list[int | None]]  # for each step but the last, the lead at which each class stops
    reach: list[Floats]  # for each step, 1 in the rows that get there
    risk: float


@dataclass(frozen=True)
class Chain:
    """The stakes of one order of tests, in the task's unit.

    ``mass`` has, for each step, weights that make the rows with its results stand for all rows.
    Those of a kind that never had them are left out, so a purchase for them gains nothing.
    """

    regret: Floats  # the expected loss of each row and answer
    mass: Sequence[Floats]
    prices: Sequence[float]  # of each step but the first

    def stops(self, readings: Sequence[Reading]) -> Stops:
        """Return the best thresholds. They depend on who reaches a step, so this takes turns."""
        rows, n_classes = np.arange(len(self.regret)), self.regret.shape[1]
        losses = [self.regret[rows, reading.answer] for reading in readings]
        reach: list[Floats] = [np.ones(len(rows))] * len(readings)
        for _ in range(3):
            leads: list[list[int | None]] = []
            goes: list[Bools] = []
            saving = np.zeros(len(rows))
            for k in reversed(range(len(self.prices))):
                saving += self.mass[k + 1] * (losses[k] - losses[k + 1])
                saving -= self.mass[k] * self.prices[k]
                counts = np.maximum(reach[k], OFF_PATH) * (self.mass[k] > 0)
                needed = _best_leads(readings[k], saving, counts, n_classes)
                goes.insert(0, readings[k].lead < needed[readings[k].answer])
                leads.insert(0, [int(lead) if lead < np.inf else None for lead in needed])
                saving *= goes[0]
            reach = list(np.vstack([reach[0], *goes]).cumprod(axis=0))
        return Stops(leads, reach, round(float(self.mass[0] @ losses[0] - saving.sum()), 9))


def _best_leads(reading: Reading, saving: Floats, counts: Floats, n_classes: int) -> Floats:
    """Return for each answer the lead below which going on saves most. Infinity is any lead."""
    width = int(reading.lead.max()) + 2
    cell = reading.answer * width + reading.lead + 1
    saved, seen = (
        np.bincount(cell, values, n_classes * width).reshape(n_classes, width).cumsum(axis=1)
        for values in (saving * counts, counts > 0)
    )
    best = saved.round(12).argmax(axis=1)
    return np.where(seen[np.arange(n_classes), best] == seen[:, -1], np.inf, best)
