"""Warnings about input that can be read, but hardly means what it says."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from .._typing import Ints
from .header import listing
from .tables import Origin, column_values
from .warn import warn_caller

#: Fewer rows than this say little about a column, so small batches pass without a warning.
MIN_ROWS = 10
#: Whole numbers are row numbers if none repeats where a measurement would repeat this often.
_EXPECTED_REPEATS = 10
#: A row number misleads if its tenths explain this share of y's variance, and this many rows'
#: worth of it. By chance the latter is chi-squared on 9 degrees, and 45 is one in a million.
_EXPLAINED_SHARE, _EXPLAINED_ROWS = 0.05, 45


def plain_spelling(name: Any) -> str:
    """Return a name without its letter case, accents and spaces."""
    letters = unicodedata.normalize("NFKD", str(name)).casefold()
    return "".join(c for c in letters if not (c.isspace() or unicodedata.combining(c)))


def by_spelling(names: Iterable[Any]) -> dict[str, Any]:
    return {plain_spelling(name): name for name in sorted(names)}


def respelled(names: Iterable[Any], spellings: Mapping[str, Any]) -> str:
    """Describe the first of ``names`` that is another spelling of a known one, if any is."""
    for name in names:
        if (other := spellings.get(plain_spelling(name), name)) != name:
            return f"{name!r} differs from {other!r} only in letter case, accents, spaces or type."
    return ""


def warn_if_classes_are_alike(classes: np.ndarray) -> None:
    """Single letters may differ by case alone, as in reading handwriting. Words hardly do."""
    names = [name for name in classes.tolist() if isinstance(name, str)]
    words = [name for name in names if len(name) > 1]
    bare = {name for name in names if name == name.strip()}
    padded = sorted(set(names) - bare)
    if alike := respelled(words, by_spelling(words)) or respelled(padded, by_spelling(bare)):
        warn_caller(f"y has classes that look alike: {alike} Spell them alike if they are one.")


def warn_if_labels_are_unknown(labels: np.ndarray, known: np.ndarray) -> None:
    """Warn unless the labels outside ``known`` look like a rare class that fit happened to miss."""
    distinct, counts = np.unique(labels, return_counts=True)
    classes = set(known.tolist())
    unknown = np.array([label not in classes for label in distinct.tolist()])
    alike = respelled(distinct[unknown].tolist(), by_spelling(classes))
    many = counts[unknown].sum() >= max(MIN_ROWS, len(labels) / 10)
    if alike or many or (unknown.all() and len(distinct) > 1):
        warn_caller(
            f"y holds the labels {listing(distinct[unknown])}, which match none of the classes "
            f"{listing(known)} and count as errors. {alike + ' ' * bool(alike)}Code the labels as "
            "in fit, or fit on rows of every class.",
            topic="unknown labels",
        )


def warn_if_row_numbers(origin: Origin, y: np.ndarray, rows: Ints) -> None:
    """Warn of a column that numbers the rows of a sorted table. ``rows`` leaves out copies."""
    table, target = origin.table, np.nansum(y.reshape(len(y), -1)[rows], axis=1)
    if sparse.issparse(table) or not np.ptp(target):
        return
    target = (target - target.mean()) / target.std()
    for j in range(table.shape[1]):
        values = column_values(table, j)[0]
        if values.dtype.kind not in "iuf" or not _counts_rows(values[rows[:MIN_ROWS]], 0):
            continue
        if _counts_rows(values := values[rows], _EXPECTED_REPEATS):
            tenths = np.array_split(target[np.argsort(values)], 10)
            explained = sum(len(part) * part.mean() ** 2 for part in tenths)
            if explained > max(_EXPLAINED_SHARE * len(rows), _EXPLAINED_ROWS):
                warn_caller(
                    f"{origin.title(j)} looks like a row number, and it predicts y, as it does in "
                    "a sorted table. New rows will not follow that order. Drop the column."
                )


def _counts_rows(values: np.ndarray, expected_repeats: float) -> bool:
    if not (np.abs(values) < 2**53).all() or (values != np.floor(values)).any():
        return False
    dense_enough = len(values) ** 2 >= 2 * expected_repeats * (np.ptp(values.astype(float)) + 1)
    return bool(dense_enough) and len(np.unique(values)) == len(values)
