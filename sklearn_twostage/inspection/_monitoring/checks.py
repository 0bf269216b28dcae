"""The summaries of a reference, and what they say of a batch."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..._data.tables import take_rows
from ..._storage.codec import stored
from ..._typing import Bools, Floats, Ints
from .._text import few_of, percent
from .baseline import Baseline, Comparison
from .report import Alarm
from .scores import Block, Quantiles
from .served import Served, column_names

#: No comparison is made on fewer rows than this, on either side.
MIN_ROWS = 20
#: The claims on ``alpha`` of a group's empty results and of its effect on the belief, where one of
#: its columns has about 1.
_EMPTY_WEIGHT, _BELIEF_WEIGHT = 0.1, 0.5
#: Gaps or unseen values in this share of the rows, beyond the usual, are a broken source. No change
#: in who is tested brings so many.
_BLATANT = 0.4
#: Where the basis bends, in the normal scores of the expected loss.
_BENDS = np.array([-1.2, -0.6, 0, 0.6, 1.2])


class Finding(NamedTuple):
    """One score's verdict."""

    subject: Any
    text: str  # the rest of a sentence about the subject
    p_value: float
    weight: float
    is_column: bool
    is_blatant: bool = False
    is_vague: bool = False  # a few unseen values may come of a shift, which says more


@dataclass(frozen=True)
class Sample:
    """Some of the served rows, read as the reference was."""

    turn: Ints
    empty: Bools
    beliefs: Floats
    clusters: Ints
    cheap: Floats
    cells: dict[int, Floats]

    def buyers(self, group: int) -> Ints:
        return np.flatnonzero(self.turn[:, group])

    def earlier(self, group: int) -> Bools:
        """Tell which groups each row has asked for by the time that it asks for this one."""
        return (self.turn > 0) & (self.turn < self.turn[:, [group]])

    def belief(self, group: int, rows: Ints, *, after: bool = False) -> Floats:
        return self.beliefs[self.turn[rows, group] - 1 + after, rows].astype(np.float64)


@stored("monitor_columns")
@dataclass(frozen=True)
class Columns:
    """How the cheap columns are read, and the groups that enough of the reference's rows got."""

    cheap: Block
    groups: dict[int, Block]

    @classmethod
    def fit(cls, served: Served, rows: Ints) -> "Columns":
        got, groups = ((served.turn > 0) & ~served.empty)[rows], {}
        for group in np.flatnonzero(got.sum(axis=0) >= MIN_ROWS).tolist():
            cells = take_rows(served.cells(group), rows)
            groups[group] = Block.fit(
                cells, column_names(served.table, group), np.flatnonzero(got[:, group])
            )
        cheap = take_rows(served.table.cheap, rows)
        return cls(Block.fit(cheap, column_names(served.table, None), np.arange(len(rows))), groups)

    def read(self, served: Served, rows: Ints, clusters: Ints) -> Sample:
        cheap = self.cheap.read(take_rows(served.table.cheap, rows))
        cells = {g: own.read(take_rows(served.cells(g), rows)) for g, own in self.groups.items()}
        state = served.turn[rows], served.empty[rows], served.beliefs[:, rows]
        return Sample(*state, clusters[rows], cheap, cells)


@stored("monitor_population")
@dataclass(frozen=True)
class Population:
    """Who comes: the cheap columns, and the belief that they give."""

    block: Block
    baseline: Baseline

    @classmethod
    def fit(cls, block: Block, sample: Sample) -> "Population":
        scores = np.hstack([block.scores(sample.cheap)[1], sample.beliefs[0]])
        return cls(block, Baseline.fit(scores[:, :0], scores, sample.clusters))

    def alarms(self, sample: Sample, alpha: float) -> list[Alarm]:
        """Name the cheap columns that are broken, or else say that the population has changed."""
        scores = np.hstack([self.block.scores(sample.cheap)[1], sample.beliefs[0]])
        found = self.baseline.compare(scores[:, :0], scores, sample.clusters)
        findings = _of_columns(self.block, sample.cheap, found)
        p_value = _bonferroni(found.p_values()[-sample.beliefs.shape[2] :])
        findings.append(Finding(None, "", p_value, _BELIEF_WEIGHT, False))
        findings = significant(findings, alpha / sum(own.weight for own in findings))
        if broken := [own for own in findings if own.is_blatant]:
            return [Alarm(f.subject, f"The cheap column {f.subject!r} {f.text}.") for f in broken]
        if not findings:
            return []
        moved = [f"{own.subject!r} {own.text}" for own in findings if own.is_column]
        others = [repr(own.subject) for own in findings if own.is_column][1:]
        how = moved[0] if moved else "the cheap columns lead to other beliefs"
        also = f" Other cheap columns have moved too: {few_of(others, 5)}." if others else ""
        return [Alarm(None, f"The population has changed: {how}.{also}", "population")]


@stored("monitor_purchase")
@dataclass(frozen=True)
class Purchase:
    """What a group brings the rows that ask for it, given all that they knew before."""

    group: int
    name: Any
    columns: Columns
    earlier: list[int]  # the groups that may come before it
    losses: Quantiles  # that its buyers expect beforehand
    mean_belief: Floats
    arrival: Baseline | None = None
    result: Baseline | None = None

    @classmethod
    def fit(cls, group: int, name: Any, columns: Columns, sample: Sample) -> "Purchase":
        rows = sample.buyers(group)
        before, came = sample.belief(group, rows), ~sample.empty[rows, group]
        earlier = np.flatnonzero(sample.earlier(group).any(axis=0)).tolist()
        own = cls(group, name, columns, earlier, Quantiles.of(before[:, 0]), before.mean(axis=0))
        basis, clusters, result = own.basis(sample, rows), sample.clusters[rows], None
        if group in columns.groups:
            result = Baseline.fit(basis[came], own.scores(sample, rows[came]), clusters[came])
        arrival = Baseline.fit(basis, 1.0 * ~came[:, None], clusters)
        return replace(own, arrival=arrival, result=result)

    def basis(self, sample: Sample, rows: Ints) -> Floats:
        before, asked = sample.belief(self.group, rows), sample.earlier(self.group)[rows]
        loss = self.losses.score(before[:, :1])
        parts = [loss, np.maximum(loss - _BENDS, 0), 2 * before[:, 1:], asked[:, self.earlier]]
        parts.append(self.columns.cheap.basis(sample.cheap[rows], curved=True))
        for group in self.earlier:
            if block := self.columns.groups.get(group):
                has = asked[:, [group]] & ~sample.empty[rows][:, [group]]
                parts += [has, has * block.basis(sample.cells[group][rows], curved=False)]
        return np.hstack(parts)

    def scores(self, sample: Sample, rows: Ints) -> Floats:
        """Return the columns' scores, and then those of the change of belief.

        A calibrated belief is the mean of the next one, in any population: its change has a mean
        of zero and is uncorrelated with it. Results that go to the wrong rows break the latter.
        """
        before = sample.belief(self.group, rows)
        change = sample.belief(self.group, rows, after=True) - before
        reversion = (change * (before - self.mean_belief))[:, 1:].sum(axis=1)
        own = self.columns.groups[self.group].scores(sample.cells[self.group][rows])[1]
        return np.column_stack([own, change, reversion])

    def findings(self, sample: Sample, rows: Ints) -> list[Finding]:
        """Judge some of the rows that asked for the group."""
        if len(rows) < MIN_ROWS or self.arrival is None:
            return []
        basis, clusters = self.basis(sample, rows), sample.clusters[rows]
        came = ~sample.empty[rows, self.group]
        found = self.arrival.compare(basis, 1.0 * ~came[:, None], clusters)
        text = (
            f"gave no result for {percent(found.observed[0])} of the {len(rows):,} rows that "
            f"asked for it, where {percent(np.clip(found.expected[0], 0, 1))} was expected"
        )
        is_blatant = found.excess[0] > _BLATANT
        p_value = found.p_values()[0] / 2 if found.excess[0] > 0 else 1.0
        findings = [Finding(self.name, text, p_value, _EMPTY_WEIGHT, False, is_blatant)]
        if came.sum() < MIN_ROWS or self.result is None:
            return findings
        found = self.result.compare(basis[came], self.scores(sample, rows[came]), clusters[came])
        block, cells = self.columns.groups[self.group], sample.cells[self.group][rows[came]]
        findings += _of_columns(block, cells, found)
        if block.names:
            p_value = _bonferroni(found.p_values()[-1 - len(self.mean_belief) :])
            text = (
                "no longer bears out the belief that rows have before it: its results move that "
                "belief otherwise than they do for like rows of the reference"
            )
            findings.append(Finding(self.name, text, p_value, _BELIEF_WEIGHT, False))
        return findings


def blame(
    purchases: list[Purchase], sample: Sample, alpha: float, broken: list[Any]
) -> tuple[list[Alarm], list[str]]:
    """Return the alarms for the costly groups, and notes on those that may only follow suit.

    A fault sends other rows on to later groups, with wrong beliefs. So a suspect is judged again
    on the rows that came to it past no other suspect. ``broken`` names faulty cheap columns.
    """
    found = {own.group: own.findings(sample, sample.buyers(own.group)) for own in purchases}
    level = alpha / (sum(f.weight for own in found.values() for f in own) or 1)
    suspects = {g: own for g in found if (own := significant(found[g], level))}
    guilty, by_group = {}, {own.group: own for own in purchases}
    for group, findings in suspects.items():
        is_clear = (sample.earlier(group)[:, list(suspects)].sum(axis=1) == 0) & (not broken)
        rows = sample.buyers(group)
        again = by_group[group].findings(sample, rows[is_clear[rows]])
        guilty[group] = significant([f for f in findings if f.is_blatant] + again, level)
    if suspects and not broken and not any(guilty.values()):
        first = min(suspects, key=lambda g: sample.earlier(g)[sample.buyers(g)].sum(axis=1).mean())
        guilty[first] = suspects[first]
    alarms, notes = [], []
    for group, findings in guilty.items():
        name = by_group[group].name
        for f in [f for f in findings if f.is_column] or findings[:1]:
            where = f" in the group {name!r}" if f.is_column and f.subject != name else ""
            kind = "column" if f.is_column else "group"
            alarms.append(Alarm(f.subject, f"The {kind} {f.subject!r}{where} {f.text}."))
    if followers := [repr(by_group[group].name) for group in guilty if not guilty[group]]:
        notes.append(
            f"The results of {few_of(followers, 8)} differ too, but an earlier fault decides who "
            "gets them. Check again once that is mended."
        )
    return alarms, notes


def significant(findings: list[Finding], level: float) -> list[Finding]:
    """Return each subject's clearest finding, among those under ``level`` times their weight."""
    best: dict[tuple[Any, bool], Finding] = {}
    for own in sorted(findings, key=lambda f: (not f.is_blatant, f.is_vague, f.p_value / f.weight)):
        if own.p_value < level * own.weight:
            best.setdefault((own.subject, own.is_column), own)
    return list(best.values())


def _of_columns(block: Block, matrix: Floats, found: Comparison) -> list[Finding]:
    aspects, findings = block.scores(matrix[:0])[0], []
    p_values = found.p_values(), found.p_values_of_rare_events()
    for k, aspect in enumerate(aspects):
        now, usual, p = found.observed[k], found.expected[k], p_values[aspect.kind == "unseen"][k]
        text = block.describe(aspect, now, usual)
        is_blatant = aspect.kind in ("gaps", "unseen") and now - usual > _BLATANT
        name, is_vague = block.names[aspect.column], aspect.kind == "unseen"
        findings.append(Finding(name, text, p, aspect.weight, True, is_blatant, is_vague))
    return findings


def _bonferroni(p_values: Floats) -> float:
    return float(p_values.min() * len(p_values))
