"""What a policy makes of some rows at one node: its belief, and the worth of each purchase."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._storage.codec import stored
from .._typing import Bools, Floats, Ints
from .graph import Node


class Saving(NamedTuple):
    """A router's verdict, with a column for each purchase on offer."""

    gross: Floats  # the money that it is expected to save; NaN if the router only tells if it pays
    net: Floats  # less its price, in the task's unit, where it is the same in any currency
    softness: float  # the net saving that moves the log-odds of ``defer_proba`` by 1

    @classmethod
    def net_only(cls, net: Floats, softness: float) -> "Saving":
        return cls(np.full(net.shape, np.nan), net, softness)


@stored("step")
@dataclass(frozen=True)
class Step:
    """The amounts of ``Saving``, with a row for each row and a column for each of ``groups``.

    A row takes the group of the highest ``net`` saving, unless that is negative. Rules act by
    lowering it, and minus infinity bars a purchase.
    """

    seen: Node  # the groups that the stage read
    groups: list[int]
    output: Floats
    price: Floats  # in money, and infinite beyond the cap
    saving: Floats
    net: Floats
    softness: float
    forced: bool  # whether there is no answer yet, so that a row buys even at a loss

    @property
    def log_odds(self) -> Floats:
        """For each purchase, the soft router's log-odds against stopping."""
        return self.net / self.softness

    def by_row(self) -> dict[str, Floats]:
        return {name: getattr(self, name) for name in ("output", "price", "saving", "net")}

    def take(self, rows: Any) -> "Step":
        parts: dict[str, Any] = {name: values[rows] for name, values in self.by_row().items()}
        return replace(self, **parts)

    def barring(self, barred: Bools) -> "Step":
        return replace(self, net=np.where(barred, -np.inf, self.net)) if barred.any() else self

    def choice(self) -> Ints:
        """Return the group that each row buys, or -1 if it stops."""
        return np.array([*self.groups, -1])[best_edge(self.net, self.forced)]


def best_edge(net: Floats, forced: bool) -> Ints:
    """Return each row's best column, or -1 to stop. Ties go to the last, or if forced the first."""
    if not net.shape[1]:
        return np.full(len(net), -1)
    if forced:
        return np.where(net.max(axis=1) > -np.inf, net.argmax(axis=1), -1)
    return np.where(net.max(axis=1) >= 0, net.shape[1] - 1 - net[:, ::-1].argmax(axis=1), -1)


def stacked(parts: list[tuple[Ints, Step]]) -> Step:
    """Join the steps of one node, given the positions of each one's rows in the result."""
    if len(parts) == 1:
        return parts[0][1]
    order, first = np.concatenate([rows for rows, _ in parts]).argsort(), parts[0][1]
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(step, name) for _, step in parts])[order]
        for name in first.by_row()
    }
    return replace(first, **joined)
