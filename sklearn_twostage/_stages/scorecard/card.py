"""A scorecard as data. The policy, the text, the JSON and the SQL are all made from it."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._storage.codec import stored
from ..._typing import Bools, Floats, Ints

COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@stored("card_column")
class CardColumn(NamedTuple):
    """A column of the whole table. Of the kind "other", a card knows only whether it is filled."""

    name: str
    kind: Literal["number", "boolean", "category", "other"]
    categories: tuple[str, ...] = ()


@stored("card_group")
class CardGroup(NamedTuple):
    name: Any
    columns: tuple[int, ...]


@stored("card_condition")
class Condition(NamedTuple):
    """A question about one cell. A gap meets only the condition "missing"."""

    column: int
    op: str  # a comparison, "in", "not in", "missing" or "present"
    value: Any = None  # a threshold, or positions among the column's categories

    def holds(self, cells: Floats) -> Bools:
        if self.op in COMPARISONS:
            return COMPARISONS[self.op](cells, self.value)
        if self.op == "missing":
            return np.isnan(cells)
        if self.op == "present":
            return ~np.isnan(cells)
        listed = (cells[:, None] == self.value).any(axis=1)
        return listed if self.op == "in" else ~listed & ~np.isnan(cells)


@stored("card_rule")
class PointRule(NamedTuple):
    """Points for a row that meets all conditions: one number, or one for each of many classes."""

    conditions: tuple[Condition, ...]
    points: tuple[int, ...]


@stored("card_thresholds")
@dataclass(frozen=True)
class Thresholds:
    """How a step reads the one total of two classes, which speaks for the class ``points_for``.

    A row stops at a total of at most ``stop_up_to`` or at least ``stop_from``; None means never.
    These lie on either side of ``answer_from``, which makes the answer of the whole protocol
    monotonic in the points.
    """

    points_for: int
    answer_from: int
    stop_up_to: int | None
    stop_from: int | None
    log_odds: tuple[float, float] | None  # of ``points_for``: at a total of 0, and for each point

    def answers(self, totals: Floats) -> Ints:
        return np.where(totals[:, 0] >= self.answer_from, self.points_for, 1 - self.points_for)

    def points_to_stop(self, totals: Floats) -> Floats:
        """Return how far each total is from the nearer stop, which is at most 0 for one there."""
        low = -np.inf if self.stop_up_to is None else self.stop_up_to
        high = np.inf if self.stop_from is None else self.stop_from
        return np.minimum(totals[:, 0] - low, high - totals[:, 0])

    def logits(self, totals: Floats) -> Floats:
        at_zero, per_point = self.log_odds or (0.5 - self.answer_from, 1.0)
        return (at_zero + per_point * totals) * (np.arange(2) == self.points_for)


@stored("card_leads")
@dataclass(frozen=True)
class Leads:
    """How a step reads a total for each of three or more classes.

    The highest total answers, and in a tie the first. A row stops if that class is ahead of all
    others by its entry in ``stop_at_lead``; None means never.
    """

    stop_at_lead: tuple[int | None, ...]
    log_odds: tuple[tuple[float, ...], float] | None  # of each class at 0, and for each point

    def answers(self, totals: Floats) -> Ints:
        return totals.argmax(axis=1)

    def points_to_stop(self, totals: Floats) -> Floats:
        """Return how much more lead each row needs, which is at most 0 for one that stops."""
        needed = np.array([np.inf if lead is None else lead for lead in self.stop_at_lead])
        return needed[self.answers(totals)] - lead_of(totals)

    def logits(self, totals: Floats) -> Floats:
        at_zero, per_point = self.log_odds or (0.0, 1.0)
        return np.add(at_zero, per_point * totals)


def lead_of(totals: Floats) -> Floats:
    """Return by how much each row's highest total exceeds the next."""
    ranked = np.sort(totals, axis=1)
    return ranked[:, -1] - ranked[:, -2]


@stored("card_step")
class CardStep(NamedTuple):
    group: int | None  # whose result it follows; None at the start
    rules: tuple[PointRule, ...]
    base: tuple[int, ...]  # points for every row; with two classes the thresholds do that
    verdict: Thresholds | Leads


@stored("card")
@dataclass(frozen=True)
class Card:
    """The steps, and the table that they read. Columns, groups and classes go by position."""

    columns: tuple[CardColumn, ...]
    groups: tuple[CardGroup, ...]
    classes: tuple[Any, ...]
    steps: tuple[CardStep, ...]
    by_position: bool  # whether the table had no names, so that those of ``columns`` are made up
    empty_is_result: bool

    @property
    def order(self) -> list[int]:
        return [step.group for step in self.steps if step.group is not None]

    @property
    def rules(self) -> list[PointRule]:
        return [rule for step in self.steps for rule in step.rules]

    @property
    def used_columns(self) -> set[int]:
        return {condition.column for rule in self.rules for condition in rule.conditions}

    @property
    def cheap_columns(self) -> tuple[int, ...]:
        costly = {column for group in self.groups for column in group.columns}
        return tuple(j for j in range(len(self.columns)) if j not in costly)


class Tariff(NamedTuple):
    """The money that goes with a card. It is kept apart, since ``price`` may change after fit."""

    prices: list[float]
    fees: list[tuple[list[int], float]]
    requires: list[list[int]]
    max_spend: float | None
    cost_matrix: list[list[float]] | None

    def along(self, order: Sequence[int]) -> list[float]:
        """Return what each purchase of an order adds to the bill."""
        bills = [self.prices[group] for group in order]
        for covered, fee in self.fees:
            if steps := [k for k, group in enumerate(order) if group in covered]:
                bills[steps[0]] += fee
        return bills

    @property
    def limit(self) -> float:
        """The cap, with the policy's allowance for rounding errors."""
        return np.inf if self.max_spend is None else self.max_spend * (1 + 1e-9)

    def affords(self, order: Sequence[int]) -> bool:
        return sum(self.along(order)) <= self.limit
