"""Match bought rows with the rows of X by a key or their index, where that is certain."""

from collections.abc import Container
from typing import Any

import numpy as np

from .._typing import Ints, Table
from .cells import as_category
from .header import listing
from .tables import is_frame, is_pandas, take_rows
from .warn import model_selection_calls, warn_caller


def _names(table: Any) -> list[Any]:
    """Return the names of a frame's columns and of the levels of its index."""
    levels = [name for name in table.index.names if name is not None] if is_pandas(table) else []
    return [*(table.columns if is_frame(table) and len(table.shape) == 2 else ()), *levels]


def _key(table: Any, name: Any) -> list[str]:
    is_column = len(table.shape) == 2 and name in table.columns
    return list(map(as_category, table[name] if is_column else table.index.get_level_values(name)))


def _by_key(result: Any, X: Table, rows: Ints, name: str, features: Container[Any]) -> Ints | None:
    """Return the result's row for each row asked for, if a key that X has too tells it."""
    for key in (key for key in _names(result) if key not in features and key in _names(X)):
        asked, given = _key(take_rows(X, rows), key), _key(result, key)
        if len(set(asked)) == len(asked) and set(asked) == set(given):
            place = {cell: k for k, cell in enumerate(given)}
            return np.array([place[cell] for cell in asked])
        if asked != given:
            raise ValueError(
                f"{name} has {key!r} = {listing(given)}, but the rows asked for have "
                f"{listing(asked)}. Return those rows in that order, or drop {key!r} from the "
                "result if it is no key."
            )
    return None


def in_asked_order(result: Any, X: Table, rows: Ints, name: str, features: Container[Any]) -> Any:
    """Return what a function bought for the positions ``rows`` of X, in that order.

    A query or a mask returns rows in the order of its own table. A key puts it right: a column or
    an index level that X has too, and that is none of the ``features``. So do the index labels of
    the rows asked for. An index of 0, 1, ... or of the positions themselves says nothing else. Any
    other is matched by position, with a warning.
    """
    if not is_frame(result) or len(result) != len(rows):
        return result
    if (order := _by_key(result, X, rows, name, features)) is not None:
        return take_rows(result, order)
    if not is_pandas(result) or len(rows) < 2:
        return result
    index, positions = result.index, result.index.tolist()
    fresh = positions == list(range(len(rows)))
    if is_pandas(X):
        asked = X.index[rows]
        if index.equals(asked):
            return result
        same_labels = set(positions) == set(asked)
        if same_labels and asked.is_unique and not fresh:
            return take_rows(result, index.get_indexer(asked))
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
    return result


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
