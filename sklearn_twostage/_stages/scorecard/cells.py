"""Read a column as a card does. Its SQL must read every cell alike, and so shares the spellings."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..._data.cells import as_category, measure
from ..._data.columns import OTHER, Column
from ..._data.header import listing
from ..._data.input_warnings import MIN_ROWS, by_spelling, respelled
from ..._data.kinds import distinct_cells
from ..._data.tables import column_values
from ..._data.warn import warn_caller
from ..._typing import Floats, Table
from .card import CardColumn

#: The most categories of a column that a fitted card names. They are the commonest.
MAX_CATEGORIES = 100
#: The words that a column of the kind "boolean" may hold, in any letter case.
TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}
_NUMBER = Column("number")


def variants(name: str) -> set[str]:
    """Return a name in the usual letter cases and Unicode forms, and as numbers print.

    A list can be matched exactly by any database, whereas each folds case in its own way.
    """
    names = {name}
    kind, value = measure(name) or (None, 0.0)
    if kind == "number" and value.is_integer() and abs(value) < 2**53:
        names |= {f"{value:.0f}", f"{value:.1f}", *{0: ["false"], 1: ["true"]}.get(int(value), [])}
    elif kind == "number":
        names.add(repr(value))
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    names = {case(own) for own in names for case in cases}
    return names | {unicodedata.normalize(form, own) for own in names for form in ("NFC", "NFD")}


@lru_cache(maxsize=256)
def spellings(categories: tuple[str, ...]) -> dict[str, int]:
    """Return the position of the category that each text stands for, if it is only one."""
    meanings = defaultdict(list)
    for code, name in enumerate(categories):
        for text in sorted(variants(name)):
            meanings[text].append(code)
    unique = {text: codes[0] for text, codes in meanings.items() if len(codes) == 1}
    return unique | {name: code for code, name in enumerate(categories)}


def read_cells(table: Table, position: int, column: CardColumn) -> Floats:
    """Return a column's numbers, or positions among its categories, with NaN for a gap."""
    values, _ = column_values(table, position)
    title = f"Column {column.name!r}"
    if column.kind == "category":
        return _codes(values, column.categories, title)
    cells = values if values.dtype.kind in "biuf" else _numbers(values, column, title)
    if np.isinf(cells).any():
        raise ValueError(
            f"{title} contains infinity. Replace it with a finite number, or with NaN if the "
            "value is unknown."
        )
    return cells.astype(np.float64, copy=False)


def _numbers(values: np.ndarray, column: CardColumn, title: str) -> Floats:
    distinct, rows = distinct_cells(values, title)
    if column.kind == "boolean":
        distinct = [TRUTHS.get(str(cell).strip().lower(), cell) for cell in distinct]
    if None in (numbers := list(map(_NUMBER.read, distinct))):
        raise ValueError(
            f"{title} holds {distinct[numbers.index(None)]!r}, but the card reads it as a number. "
            "Convert the column, with NaN where the value is unknown."
        )
    return np.array([*numbers, None], dtype=np.float64)[rows]


def _codes(values: np.ndarray, categories: tuple[str, ...], title: str) -> Floats:
    distinct, rows = distinct_cells(values, title, categories)
    known, names = spellings(categories), list(map(as_category, distinct))
    codes = np.array([*(known.get(name, OTHER) for name in names), np.nan])[rows]
    if unlisted := [name for name in names if name not in known]:
        _warn_if_misspelt(unlisted, codes, categories, title)
    return codes


def _warn_if_misspelt(
    names: Sequence[str], codes: Floats, categories: Sequence[str], title: str
) -> None:
    """Speak up if unlisted names respell a listed one, or are most of a column listed in full."""
    n_unlisted, n_filled = int((codes == OTHER).sum()), int((~np.isnan(codes)).sum())
    is_most = n_unlisted >= max(MIN_ROWS, 0.9 * n_filled) and 1 < len(categories) < MAX_CATEGORIES
    if (alike := respelled(names, by_spelling(categories))) or is_most:
        warn_caller(
            f"{title} holds categories that the card does not list, {listing(names)}, in "
            f"{n_unlisted} of {n_filled} rows. {alike + ' ' * bool(alike)}Spell them as the card "
            f"does, {listing(categories)}, or add them to it.",
            topic=f"categories of {title}",
        )
