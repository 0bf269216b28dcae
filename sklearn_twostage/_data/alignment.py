"""Match bought rows with the rows of X by their index, where that is certain."""

from typing import Any

from .._typing import Ints, Table
from .tables import is_pandas, take_rows
from .warn import model_selection_calls, warn_caller


def in_asked_order(result: Any, X: Table, rows: Ints, name: str) -> Any:
    """Return what a function bought for the positions ``rows`` of X, in that order.

    A query or a mask returns rows in the order of its own table. If the result carries the index
    labels of the rows asked for, they put it right. An index of 0, 1, ... or of the positions
    themselves says nothing else. Any other is matched by position, with a warning.
    """
    if not is_pandas(result) or len(result) != len(rows) or len(rows) < 2:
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
