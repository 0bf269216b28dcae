"""Tell which of the caller's rows belong together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data.cells import is_null
from .._data.checks import check_aligned
from .._data.duplicates import find_duplicates
from .._data.header import listing
from .._data.single_table import single_table_schema
from .._data.tables import as_array, column_labels, is_frame, only_columns, without_arrow
from .._policy.policy import Policy
from .._training.evaluation import Evaluation
from .._typing import Floats, Table
from ._interval import Draws


def own_columns(policy: Policy, X: Table) -> Table:
    """Leave out of a frame the columns that the model does not know, such as a patient's key."""
    X, schema = without_arrow(X), policy.schema
    if policy.steps:
        return only_columns(X, list(getattr(policy.steps[0][1], "feature_names_in_", ())) or None)
    for labels in (single_table_schema(schema).table.labels, schema.cheap.labels):
        if is_frame(X) and labels and len(X.shape) == 2 and set(labels) <= set(X.columns):
            return only_columns(X, labels)
    return X


def read_groups(groups: Any, X: Table, n_rows: int, name: str = "groups") -> np.ndarray | None:
    """Return an object for each row, and None for a gap, given them or the name of a column."""
    if groups is None:
        return None
    if isinstance(groups, str):
        labels = column_labels(X) or ()
        if groups not in labels:
            raise ValueError(
                f"{name} names {groups!r}, which is not among the columns of X: "
                f"{listing(labels)}. Pass one value for each row instead."
            )
        groups = X[groups]
    values = as_array(groups, name)
    if values.ndim != 1:
        raise ValueError(
            f"{name} must be a column's name or one value for each row, got shape {values.shape}."
        )
    check_aligned(X if is_frame(X) else np.empty((n_rows, 0)), groups, len(values), name)
    # tolist() would turn dates in nanoseconds into integers.
    cells = list(values) if values.dtype.kind in "mM" else values.tolist()
    cells = groups.to_list() if is_frame(groups) else cells
    return np.fromiter((None if is_null(cell) else cell for cell in cells), object, n_rows)


def find_draws(
    tables: Sequence[Table], y: np.ndarray, weight: Floats, groups: np.ndarray | None
) -> Draws:
    """Find the copies among some rows. A row whose group is None depends on no other."""
    if groups is None:
        copies = find_duplicates(tables, y)
        return Draws(weight, copies, copies)
    first: dict[Any, int] = {}
    codes = np.array([first.setdefault(group, row) for row, group in enumerate(groups)])
    copies = find_duplicates(tables, y, codes)
    return Draws(weight, copies, np.where(codes == first.get(None, -1), copies, codes))


def draws_of(evaluation: Evaluation, groups: np.ndarray | None) -> Draws:
    tables = [evaluation.purchased.cheap, *evaluation.cells.values()]
    return find_draws(tables, evaluation.truth, evaluation.weight, groups)
