"""Match bought rows with the rows of X by a key or their index, where that is certain."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from .._typing import Ints, Table
from .cells import as_category
from .header import listing
from .input_warnings import MIN_ROWS
from .tables import as_series, is_frame, is_pandas, take_rows
from .warn import model_selection_calls, warn_caller

#: In a few rows, shorter values than this may agree with those of another column by chance.
_KEY_LENGTH = 3


def _names(table: Any) -> list[Any]:
    """Return the names of a frame's columns and of the levels of its index."""
    levels = [name for name in table.index.names if name is not None] if is_pandas(table) else []
    return [*(table.columns if is_frame(table) and len(table.shape) == 2 else ()), *levels]


def _key(table: Any, name: Any) -> list[str]:
    """Return a column or a level of the index. The name None stands for the whole index."""
    if name is None:
        cells = table.index
    elif len(table.shape) == 2 and name in table.columns:  # a join may repeat a name
        cells = as_series(table, list(table.columns).index(name))
    else:
        cells = table.index.get_level_values(name)
    return list(map(as_category, cells.to_list()))


def _matched(asked: Sequence[Any], given: Sequence[Any]) -> Ints | None:
    """Return where each key that was asked for stands, if each stands exactly once."""
    place = {cell: k for k, cell in enumerate(given)}
    is_key = len(place) == len(asked) and place.keys() == set(asked)
    return np.array([place[cell] for cell in asked]) if is_key else None


def _is_slight(cells: list[str]) -> bool:
    return len(cells) < MIN_ROWS and all(len(cell) < _KEY_LENGTH for cell in cells)


def _by_key(
    result: Any, keys: list[Any], X: Table, rows: Ints, name: str, features: Container[Any]
) -> Ints | None:
    """Return the result's row for each row asked for, if columns that X has too tell it.

    One of the ``features``, such as an identifier that fit ignored, counts only if it holds the
    very values of X. Any other must.
    """
    in_X = set(_names(X) if keys else ())
    keys = [key for key in keys if key in in_X and (len(rows) > 1 or key not in features)]
    part, alike, odd = take_rows(X, rows) if keys else X, [], []
    for key in sorted(keys, key=lambda key: key in features):
        asked, given = _key(part, key), _key(result, key)
        if key in features and _is_slight(given):
            continue
        if is_alike := sorted(asked) == sorted(given):
            alike.append((asked, given))
            together = (list(zip(*side, strict=True)) for side in zip(*alike, strict=True))
            if (order := _matched(*together)) is not None:
                return order
        if asked != given and (is_alike or key not in features):
            odd.append((key, asked, given))
    for key, asked, given in odd:
        raise ValueError(
            f"{name} has {key!r} = {listing(given)}, but the rows asked for have "
            f"{listing(asked)}. Return those rows in that order, or drop {key!r} from the "
            "result if it is no key."
        )
    return None


def _by_renamed_key(result: Any, X: Table, rows: Ints, features: Container[Any]) -> Ints | None:
    """Do the same for a key that has another name in X, or on one side is an unnamed index."""

    def spare(table: Any) -> list[Any]:
        is_unnamed = is_pandas(table) and list(table.index.names) == [None]
        return [None] * is_unnamed + [key for key in _names(table) if key not in features]

    for own in reversed(spare(result)) if len(rows) > 1 else ():
        keys = [key for key in spare(X) if key is not None or own is not None]
        if not keys or (own is None and is_pandas(X) and result.index.equals(X.index[rows])):
            continue
        given = _key(result, own)
        numberings = ({*map(str, numbers)} for numbers in (range(len(rows)), rows.tolist()))
        if _is_slight(given) or set(given) in numberings:
            continue
        for key in keys:
            if (order := _matched(_key(take_rows(X, rows), key), given)) is not None:
                return order
    return None


def places_in_result(
    result: Any, X: Table, rows: Ints, name: str, features: Container[Any], bought: Container[Any]
) -> Ints | None:
    """Return where a purchase has each of the ``rows`` of X, or None if it goes by position.

    A query or a mask returns rows in the order of its own table. A key puts it right: one or
    several columns or index levels whose values X has too. So do the index labels of the rows asked
    for. An index of 0, 1, ... or of the positions themselves says nothing else. Any other is
    matched by position, with a warning. The ``bought`` columns are no key.
    """
    if not is_frame(result) or len(result) != len(rows):
        return None
    keys = [key for key in _names(result) if key not in bought]
    order = _by_key(result, keys, X, rows, name, features)
    if order is None:
        order = _by_renamed_key(result, X, rows, features)
    if order is not None or not is_pandas(result) or len(rows) < 2:
        return order
    index, positions = result.index, result.index.tolist()
    fresh = positions == list(range(len(rows)))
    if is_pandas(X):
        asked = X.index[rows]
        if index.equals(asked):
            return None
        same_labels = set(positions) == set(asked)
        if same_labels and asked.is_unique and not fresh:
            return np.asarray(index.get_indexer(asked))
        doubtful = same_labels or not (fresh or positions == rows.tolist())
    else:
        doubtful = set(positions) == set(rows.tolist()) and positions != rows.tolist()
    if doubtful:
        warn_caller(
            f"{name} has another index than the rows that were asked for, and is matched with them "
            "by position. If its order may differ, give it their index in X, which must be a "
            "pandas frame without repeated labels. If its order is right, return an array.",
            topic="the index of a purchase",
        )
    return None


def rows_of_fold(Z: Any, X: Table, name: str) -> Any:
    """Cut a table from a dict Z down to the rows of X, since scikit-learn splits no dict."""
    shape = Z.shape if hasattr(Z, "shape") else (len(Z) if isinstance(Z, list) else 0,)
    if shape[:1] <= X.shape[:1] or not model_selection_calls():
        return Z
    if is_pandas(Z) and is_pandas(X) and Z.index.is_unique and X.index.isin(Z.index).all():
        return Z.loc[X.index]
    raise ValueError(
        f"{name} has {shape[0]} rows and X has {X.shape[0]}, because scikit-learn does not "
        "split a dict into folds. Put the costly columns in X and name them with "
        "costly_features={option: columns}, or pass pandas frames that share X's unique index."
    )
