"""Follow a card: read the cells that it asks about, and add up the points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._data.tables import StageInputs
from ..._storage.codec import stored
from ..._tasks.classes import Classes
from ..._typing import Floats, Ints, Table
from ..view import View
from .card import Card, CardColumn, PointRule, Thresholds
from .cells import read_cells
from .text import rule_text


@stored("card_classes")
@dataclass(frozen=True)
class CardClasses(Classes):
    """Classification in which the card decides, even where its probabilities would not agree.

    A committee may move a threshold, and that must change the answers but not the probabilities.
    Logits are free up to a constant a row, so a stage chooses it to make the first one the answer.
    """

    def decide(self, output: Floats) -> Ints:
        return output[:, 0].astype(np.intp)


@stored("card_reader")
@dataclass(frozen=True)
class BlockReader:
    """Reads what the rules need of the cheap columns, or of one group's."""

    wanted: tuple[tuple[int, int, CardColumn], ...]  # position in the block, and in the table

    def __call__(self, block: Table) -> dict[int, Floats]:
        return {j: read_cells(block, position, column) for position, j, column in self.wanted}


@stored("card_stage")
@dataclass(frozen=True)
class CardStage:
    """The steps of a card up to number ``step``. Its view shows the totals as its columns."""

    card: Card
    step: int
    readers: Sequence[BlockReader]  # for each block of the inputs

    @property
    def estimator(self) -> "CardStage":
        return self

    @cached_property
    def rules(self) -> list[PointRule]:
        return [rule for step in self.card.steps[: self.step + 1] for rule in step.rules]

    @cached_property
    def base(self) -> Floats:
        return np.sum([step.base for step in self.card.steps[: self.step + 1]], 0, np.float64)

    @cached_property
    def points(self) -> Floats:
        return np.reshape([rule.points for rule in self.rules], (-1, len(self.base))).astype(float)

    def met(self, inputs: StageInputs) -> Floats:
        """Return for each row and rule 1 if the row meets it, and else 0."""
        cells: dict[int, Floats] = {}
        for block, reader in enumerate(self.readers):
            cells |= inputs.read(block, reader)
        met = np.ones((len(self.rules), len(inputs)), dtype=bool)
        for own, rule in zip(met, self.rules, strict=True):
            for condition in rule.conditions:
                own &= condition.holds(cells[condition.column])
        return met.T.astype(np.float64)

    def __call__(self, inputs: StageInputs) -> View:
        totals = self.met(inputs) @ self.points + self.base
        verdict = self.card.steps[self.step].verdict
        logits = verdict.logits(totals)
        return View(logits - logits[:, :1] + verdict.answers(totals)[:, None], totals)

    def __repr__(self) -> str:
        return f"<step {self.step} of a scorecard, with {len(self.rules)} rule(s) so far>"


def stages_of(card: Card) -> list[CardStage]:
    """Return a stage for each step. They share their readers, so one row is read only once."""
    used = card.used_columns
    cheap, *costly = (
        BlockReader(tuple((k, j, card.columns[j]) for k, j in enumerate(block) if j in used))
        for block in (card.cheap_columns, *(group.columns for group in card.groups))
    )
    first = CardStage(card, 0, [cheap])
    return [
        replace(first, step=k, readers=[cheap, *(costly[g] for g in sorted(card.order[:k]))])
        for k in range(len(card.steps))
    ]


def reasons_of(stage: CardStage, inputs: StageInputs, n: int) -> list[list[tuple[str, int]]]:
    """Return for each row the rules that put its answer furthest ahead of the runner-up."""
    met, points, base = stage.met(inputs), stage.points, stage.base
    totals, verdict = met @ points + base, stage.card.steps[stage.step].verdict
    answers = verdict.answers(totals)
    if isinstance(verdict, Thresholds):
        favour = np.where(answers[:, None] == verdict.points_for, points.T, -points.T)
    else:
        totals[np.arange(len(totals)), answers] = -np.inf
        favour = points.T[answers] - points.T[totals.argmax(axis=1)]
    worth = np.where(met, favour, -favour).astype(np.intp)
    ranking = np.lexsort((-worth, -met, worth <= 0))[:, :n].tolist()
    texts = [(f"not ({text})", text) for text in (rule_text(stage.card, r) for r in stage.rules)]
    return [
        [(texts[k][int(holds[k])], own[k]) for k in ranks if own[k] > 0]
        for ranks, own, holds in zip(ranking, worth.tolist(), met.tolist(), strict=True)
    ]
