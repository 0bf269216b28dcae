"""Read a classifier's ``cost_matrix``, and make its task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.arrays import as_floats
from .._data.cells import as_category
from .._data.checks import encode_labels, read_labels
from .._data.costs import call_on_cheap
from .._data.header import listing
from .._data.tables import is_frame, is_pandas
from .._data.warn import warn_caller
from .._storage.codec import stored
from .._typing import Floats, Ints, Table
from .base import Task, TaskReader
from .classes import Classes, ClassesByRow

#: A few rows may be refunds. If errors earn money on this share, the amounts were likely centred.
_EARNING_SHARE = 0.1


def classification(cost_matrix: Any, needs_one_matrix: str | None = None) -> TaskReader:
    """``needs_one_matrix`` names the method in use, if it can't take costs that differ by row."""

    def make_task(y: np.ndarray, cheap: Table, weight: Floats) -> tuple[Task, Ints]:
        classes, codes = encode_labels(y)
        if callable(cost_matrix) and needs_one_matrix:
            raise ValueError(
                f"{needs_one_matrix} trains on one cost matrix for all rows, so cost_matrix can't "
                "be a function. Pass a matrix, or use MultiStageClassifier or TwoStageClassifier "
                "with its default router."
            )
        return read_error_costs(cost_matrix, classes, codes, cheap, weight), codes

    return TaskReader(read_labels, make_task)


@stored("costs_by_row")
@dataclass(frozen=True)
class CostsByRow:
    """A function from the cheap columns to each row's cost matrix, with its result checked."""

    function: Callable[[Table], Any]
    classes: np.ndarray

    def __call__(self, cheap: Table) -> Floats:
        matrices = call_on_cheap(self.function, cheap, "cost_matrix")
        return read_row_matrices(matrices, cheap.shape[0], self.classes, "(X)")


def read_row_matrices(values: Any, n_rows: int, classes: np.ndarray, call: str = "") -> Floats:
    """Return a ``[true, predicted]`` matrix for each row."""
    name, shape = f"cost_matrix{call}", (n_rows, len(classes), len(classes))
    wanted = (
        f"{name} must give an array of numbers of shape {shape}, which is (rows, true, predicted) "
        f"for the classes {listing(classes)}"
    )
    remedy = "Start from np.zeros of that shape, and fill in costs[:, true, predicted]."
    try:
        matrices = as_floats(values, name)
    except TypeError as error:
        raise ValueError(f"{wanted}: {str(error.__context__).rstrip('.')}. {remedy}") from None
    if matrices.shape != shape:
        found = "None" if values is None else f"shape {matrices.shape}"
        raise ValueError(f"{wanted}, but gave {found}. {remedy}")
    for is_bad, fault, fix in (
        (np.isnan, "a missing value (NaN)", "Fill the gaps in the columns that it comes from"),
        (np.isinf, "an infinite cost", "Give every outcome a finite cost"),
    ):
        if len(rows := np.flatnonzero(is_bad(matrices).any(axis=(1, 2)))):
            raise ValueError(
                f"{name} has {fault} for {len(rows)} row(s), at positions {listing(rows)}. {fix}."
            )
    return matrices


def balanced_costs(y: Ints, weight: Floats, n_classes: int) -> Floats:
    """Return the matrix under which the mean error cost is 1 minus the balanced accuracy."""
    mass = np.bincount(y, weight, n_classes)
    share = mass / mass.sum() * np.count_nonzero(mass)
    return (1 - np.eye(n_classes)) / np.where(mass > 0, share, 1)[:, None]


def read_error_costs(
    cost_matrix: Any, classes: np.ndarray, y: Ints, cheap: Table, weight: Floats
) -> Classes:
    """Return the task that an estimator's ``cost_matrix`` sets on its training rows."""
    if isinstance(cost_matrix, str):
        if cost_matrix != "balanced":
            raise ValueError(
                'cost_matrix must be a square table of numbers, "balanced" or a function of the '
                f"cheap columns, got {cost_matrix!r}."
            )
        return Classes(classes, balanced_costs(y, weight, len(classes)))
    if not callable(cost_matrix):
        return Classes(classes, read_cost_matrix(cost_matrix, classes))
    matrices = (function := CostsByRow(cost_matrix, classes))(cheap)
    _check_stakes(worst := np.ptp(matrices, axis=2).max(axis=1))
    _warn_if_errors_earn(matrices)
    return ClassesByRow(classes, matrices, float(np.average(worst, weights=weight)), function)


def _warn_if_errors_earn(matrices: Floats) -> None:
    right = np.diagonal(matrices, axis1=1, axis2=2)
    share = (matrices.min(axis=2) < np.minimum(right, 0)).any(axis=1).mean()
    if share > _EARNING_SHARE:
        warn_caller(
            f"Under cost_matrix(X), a wrong answer earns money, and more than the right one, in "
            f"{share:.0%} of the rows. In a pipeline the function sees the columns as the earlier "
            "steps leave them: keep its amounts out of any scaler.",
            topic="errors that earn",
        )


def read_cost_matrix(cost_matrix: Any, classes: np.ndarray) -> Floats | None:
    """Return the ``[true, predicted]`` costs in the order of ``classes``."""
    if cost_matrix is None:
        return None
    if is_pandas(cost_matrix) and cost_matrix.ndim == 2:
        cost_matrix = _in_class_order(cost_matrix, classes.tolist())
    elif is_frame(cost_matrix) and len(cost_matrix.shape) == 2:
        cost_matrix = _by_column_names(cost_matrix, classes)
    try:
        matrix = np.array(cost_matrix, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"cost_matrix must be a square table of numbers: {error}") from error
    if matrix.shape != (len(classes),) * 2:
        raise ValueError(
            f"cost_matrix must have one row and one column for each of the {len(classes)} "
            f"classes {listing(classes)}, got shape {matrix.shape}."
            + " For costs by row, pass a function of the cheap columns."
            * (matrix.ndim == 3)
        )
    if not np.isfinite(matrix).all():
        raise ValueError("cost_matrix contains NaN or infinity. Give every outcome a finite cost.")
    _check_stakes(np.ptp(matrix, axis=1))
    return matrix


def _check_stakes(worst_errors: Floats) -> None:
    if not worst_errors.any():
        raise ValueError(
            "cost_matrix charges the same for every prediction, so there is nothing to learn. "
            "Its rows are true classes and its columns predictions."
        )


def _by_column_names(frame: Any, classes: np.ndarray) -> Any:
    """Read a frame without an index, whose rows a first column names, or else its header."""
    names, columns = list(map(as_category, classes.tolist())), list(frame.columns)
    cells = frame.to_numpy()
    if not set(names) <= set(columns):
        if columns != [f"column_{j}" for j in range(len(columns))]:  # placeholders
            warn_caller(
                f"The columns {listing(columns)} of cost_matrix don't name the classes "
                f"{listing(classes)}, so it is read in the order of those. Rename them."
            )
        return cells
    labelled = len(columns) == len(cells) + 1 and columns[0] not in names
    rows = list(map(as_category, cells[:, 0])) if labelled else columns
    if len(rows) != len(cells) or any(rows.count(name) != 1 for name in names):
        raise ValueError(
            f"cost_matrix must have one row for each of its columns {listing(columns)}: in their "
            "order, or named by a first column."
        )
    matrix = cells[np.ix_(list(map(rows.index, names)), list(map(columns.index, names)))]
    # The order of unnamed rows is confirmed if it makes each right answer the cheapest.
    if not labelled and rows != names and (np.diag(matrix) > matrix.min(axis=1)).any():
        warn_caller(
            f"The rows of cost_matrix are taken to follow its columns {listing(columns)}, but then "
            "a right answer costs more than a wrong one. Name the true classes in a first column."
        )
    return matrix


def _in_class_order(frame: Any, classes: list[Any]) -> Any:
    rows, columns = frame.index.tolist(), frame.columns.tolist()
    if any(labels.count(label) != 1 for labels in (rows, columns) for label in classes):
        raise ValueError(
            f"The index and the columns of cost_matrix must each name the classes "
            f"{listing(classes)} once, got {listing(rows)} and {listing(columns)}."
        )
    return frame.iloc[list(map(rows.index, classes)), list(map(columns.index, classes))]
