"""Describe a training table as a card does, and go back from that description to a schema."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from ..._data.cells import as_category, declared_words, is_missing
from ..._data.gaps import Gaps
from ..._data.header import Header, listing
from ..._data.kinds import column_kinds, distinct_cells
from ..._data.schema import Schema
from ..._data.single_table import single_table_schema
from ..._data.spellings import usual_spellings
from ..._data.tables import MAX_DENSE_COLUMNS, ColumnTitles, Origin, column_values
from ..._data.training_data import TrainingData
from ..._data.warn import warn_caller
from ..._stages.scorecard.card import Card, CardColumn, CardGroup
from ..._stages.scorecard.cells import MAX_CATEGORIES, read_cells, variants


def blank_card(data: TrainingData) -> Card:
    """Return a card without steps."""
    schema, classes = single_table_schema(data.schema), tuple(data.classes.tolist())
    groups = tuple(
        CardGroup(name.item() if isinstance(name, np.generic) else name, tuple(own.tolist()))
        for name, own in zip(data.schema.groups, map(schema.columns, schema.options), strict=True)
    )
    names = schema.table.feature_names
    columns = [
        CardColumn(f"x{j}" if names is None else str(names[j]), "other")
        for j in range(schema.table.width)
    ]
    card = Card(tuple(columns), groups, classes, (), names is None, schema.empty_is_result)
    for origin, places in blocks_of(data, card):
        described = _describe(origin, [columns[j].name for j in places])
        for j, column in zip(places, described, strict=True):
            columns[j] = column
    return replace(card, columns=tuple(columns))


def blocks_of(data: TrainingData, card: Card) -> list[tuple[Origin, tuple[int, ...]]]:
    """Return the cheap block and each group's, with their columns' positions in the table."""
    origins = [(inputs.origins or [])[-1] for inputs in data.inputs]
    places = card.cheap_columns, *(group.columns for group in card.groups)
    return list(zip(origins, places, strict=True))


def _describe(origin: Origin, names: Sequence[str]) -> list[CardColumn]:
    table, width = origin.table, origin.table.shape[1]
    if sparse.issparse(table):
        if width > MAX_DENSE_COLUMNS:
            raise ValueError(
                f"{origin.name} has {width:,} sparse columns, and a scorecard chooses among at "
                f"most {MAX_DENSE_COLUMNS}. Select some first, or use MultiStageClassifier."
            )
        return [CardColumn(name, "number") for name in names]
    kinds, found = column_kinds(origin, False), []
    if timed := [origin.title(j) for j, kind in enumerate(kinds) if kind in ("date", "duration")]:
        warn_caller(
            f"A scorecard has no rules on dates or durations, so it leaves out {listing(timed)}. "
            "Convert each to a number that a reader can check, such as an age in days."
        )
    for j, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        if kind in ("category", "words"):
            found.append(CardColumn(name, "category", _categories(origin, j)))
        elif kind == "number":
            cells = read_cells(table, j, CardColumn(name, "number"))
            is_flag = np.unique(cells[~np.isnan(cells)]).tolist() == [0, 1]
            found.append(CardColumn(name, "boolean" if is_flag else "number"))
        else:
            found.append(CardColumn(name, "other"))
    return found


def _categories(origin: Origin, position: int) -> tuple[str, ...]:
    values, declared = column_values(origin.table, position)
    words = declared_words(values, declared)
    cells, rows = distinct_cells(values, origin.title(position), words)
    counts: Counter[str] = Counter()
    for cell, count in zip(cells, np.bincount(rows[rows >= 0]).tolist(), strict=True):
        counts[as_category(cell)] += count
    for name, usual in usual_spellings(counts).items():
        if name != usual and name in variants(usual):
            counts[usual] += counts.pop(name)
    common = sorted(counts, key=lambda name: (-counts[name], name))[:MAX_CATEGORIES]
    return tuple(sorted({*common, *words}))


def _gap_words(column: CardColumn) -> tuple[str, ...]:
    """Return the categories, such as "NA", that would otherwise spell a gap."""
    return tuple(filter(is_missing, column.categories))


def without_unused_categories(card: Card) -> Card:
    """Forget the categories of the columns that no rule reads. They may be people's names."""
    used = card.used_columns
    columns = (
        own if j in used else own._replace(categories=_gap_words(own))
        for j, own in enumerate(card.columns)
    )
    return replace(card, columns=tuple(columns))


def schema_of(card: Card) -> Schema:
    def header(places: Sequence[int]) -> Header:
        columns = [card.columns[j] for j in places]
        names = tuple(column.name for column in columns)
        words = {k: frozenset(_gap_words(column)) for k, column in enumerate(columns)}
        gaps = Gaps(np.zeros(len(names), dtype=bool), words, ColumnTitles("X", names))
        return Header(len(names), None if card.by_position else names, gaps=gaps)

    table, cheap = header(range(len(card.columns))), header(card.cheap_columns)
    if not card.groups:
        return Schema(table, cheap, {})
    costly = {name: header(columns) for name, columns in card.groups}
    positions = {name: np.array(columns) for name, columns in card.groups}
    cheap_positions = np.array(card.cheap_columns, dtype=np.intp)
    return Schema(table, cheap, costly, positions, cheap_positions, card.empty_is_result, True)
