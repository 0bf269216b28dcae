"""Decide what each column of a training table holds."""

from collections import Counter
from collections.abc import Collection, Container, Hashable
from operator import itemgetter
from typing import Any, Literal, TypeAlias

import numpy as np

from .._typing import Ints
from .cells import (
    as_category,
    declared_words,
    depends_on_locale,
    is_missing,
    is_truth_text,
    measure,
    text_around_amount,
    unit_of,
)
from .tables import Origin, column_values
from .warn import warn_caller

#: "words" are categories of which none is a number or a date. An "ignored" column reads as
#: missing, whatever it holds.
Kind: TypeAlias = Literal["number", "date", "duration", "category", "words", "ignored"]

#: The kinds that NumPy's types declare, by ``dtype.kind``.
TYPED: dict[str, Kind] = {**dict.fromkeys("biuf", "number"), "M": "date", "m": "duration"}
#: With more distinct values than this, text is a measurement or an identifier, not a scale.
_MAX_LEVELS = 20
#: Text with this many distinct values a row leaves too few rows of each to learn from.
_IDENTIFIER_SHARE = 0.9
#: A measurement comes in a few units. Addresses have a number too, but many streets.
_MAX_UNITS = 3


def distinct_cells(
    values: np.ndarray, title: str, words: Container[str] = ()
) -> tuple[list[Any], Ints]:
    """Return the distinct present cells, and each row's position in them (-1 if missing)."""
    if values.dtype.kind in "mM":  # tolist() would turn nanoseconds into integers
        values = values.astype(f"{values.dtype.kind}8[us]")
    cells = values.tolist()
    try:
        position = dict.fromkeys(cells, -1)
        present = [cell for cell in position if not is_missing(cell, words)]
    except TypeError:
        cell = next((cell for cell in cells if not isinstance(cell, Hashable)), cells[0])
        raise TypeError(
            f"{title} holds a {type(cell).__name__}: every cell of the argument must be a "
            "string, a date or a number. Expand it into columns or drop it."
        ) from None
    if any(isinstance(cell, complex) for cell in present):
        raise ValueError(f"Complex data not supported: {title} must hold real numbers.")
    position.update({cell: i for i, cell in enumerate(present)})
    return present, np.fromiter(map(position.__getitem__, cells), np.intp, len(cells))


def column_kinds(origin: Origin, lenient: bool, categories: Collection[int] = ()) -> list[Kind]:
    """Return the kind of each column of a dense table. See ``ColumnReader`` for the options."""
    key = lenient, tuple(categories)
    if key not in origin.kinds:  # both stages read X, which should warn only once
        origin.kinds[key] = [
            _kind(origin, j, lenient, j in categories) for j in range(origin.table.shape[1])
        ]
    return origin.kinds[key]


def _kind(origin: Origin, j: int, lenient: bool, named: bool) -> Kind:
    values, declared = column_values(origin.table, j)
    if values.dtype.kind in TYPED:
        empty = np.isnan(values[0]) and np.isnan(values).all()
        return "ignored" if empty else TYPED[values.dtype.kind]
    try:
        kind, concern = _untyped_kind(values, origin.title(j), declared, named)
    except (TypeError, ValueError):
        if lenient:
            return "ignored"
        raise
    if concern and not lenient:
        warn_caller(concern)
    return kind


def _untyped_kind(values: np.ndarray, title: str, declared: bool, named: bool) -> tuple[Kind, str]:
    """Return the kind, and any concern about it that the user should hear."""
    cells, rows = distinct_cells(values, title, declared_words(values, declared))
    if not cells:
        return "ignored", ""
    measured = [found and found[0] for found in map(measure, cells)]
    if not declared and measured[0] and len(set(measured)) == 1:
        return measured[0], ""
    counts = np.bincount(rows[rows >= 0])
    concern = "" if declared or named else _concern_about_text(cells, measured, counts, title)
    if len(cells) > max(_MAX_LEVELS, _IDENTIFIER_SHARE * counts.sum()):
        return "ignored", (
            f"{title} has a different value in almost every row, like an identifier or free "
            "text, and is ignored. Drop it, or encode it yourself. If it holds amounts with a "
            "currency or a unit, convert them to numbers."
        )
    return "category" if any(measured) else "words", concern


def _concern_about_text(cells: list[Any], measured: list[Any], counts: Ints, title: str) -> str:
    """Stop numbers and dates that arrived as text from silently becoming categories."""
    names = {i: as_category(cells[i]) for i, kind in enumerate(measured) if kind is None}
    local = [i for i, name in names.items() if depends_on_locale(name)]
    units = {i: unit for i, name in names.items() if (unit := unit_of(name)) is not None}
    unit, n_with_unit = max(Counter(units.values()).items(), key=itemgetter(1), default=("", 0))
    numeric = np.array([kind is not None for kind in measured])
    numeric[[i for i in np.flatnonzero(numeric) if is_truth_text(cells[i])]] = False
    numeric[local] = True
    if n_with_unit > _MAX_LEVELS:  # a few, such as "36 months" and "60 months", are categories
        numeric[[i for i in units if units[i] == unit]] = True
    most_rows = numeric.sum() > 1 and 2 * counts[numeric].sum() > counts.sum()
    if 2 * numeric.sum() <= len(cells) and not most_rows:
        return _concern_about_amounts(list(names.values()), len(cells), title)
    odd = local or list(names) or [i for i, kind in enumerate(measured) if kind != measured[0]]
    message = (
        f"{title} looks like numbers or dates, but holds a value such as {cells[odd[0]]!r} that "
        "has no certain reading. Convert the column to a numeric or date type, or to a "
        "categorical type if its values are categories."
    )
    if local or numeric.sum() > _MAX_LEVELS:
        raise ValueError(message)
    return f"{message} It is read as categories."  # a scale such as "1", "2", "3+"


def _concern_about_amounts(names: list[str], n_cells: int, title: str) -> str:
    """Tell of many numbers that share a few currencies or units, wherever those stand."""
    amounts = {name: around for name in names if (around := text_around_amount(name))}
    common = Counter(amounts.values()).most_common(_MAX_UNITS)
    if sum(count for _, count in common) <= max(_MAX_LEVELS, n_cells / 2):
        return ""
    example = next(name for name, around in amounts.items() if around == common[0][0])
    return (
        f"{title} looks like numbers with a currency or a unit, such as {example!r}, but is read "
        "as categories. Convert it to numbers of one unit, or else to a categorical type."
    )
