"""Read deferral costs and cost matrices."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from .._tasks.base import Task
from .._typing import Cost, Floats, Table
from .checks import check_aligned
from .header import listing
from .layout import Layout
from .tables import is_pandas
from .warn import warn_caller


def read_costs(cost: Cost, cheap: Table, options: Sequence[str], name: str = "c") -> Floats:
    """Return what each option costs for each row, with shape (n_rows, n_options)."""
    costs = np.empty((cheap.shape[0], len(options)))
    if not isinstance(cost, Mapping):
        costs[:] = _read_cost(cost, cheap, name)[..., None]
        return costs
    if set(cost) != set(options):
        raise ValueError(
            f"{name} prices the options {listing(list(cost))}, but the costly options are "
            f"{listing(options)}. Use the same names as in costly_features or Z."
        )
    for j, option in enumerate(options):
        costs[:, j] = _read_cost(cost[option], cheap, f"{name}[{option!r}]")
    return costs


def check_costs(cost: Cost, layout: Layout, task: Task) -> None:
    """Check a cost as far as is possible without rows, for which functions have to wait."""
    if isinstance(cost, Mapping):
        cost = {option: 0.0 if callable(value) else value for option, value in cost.items()}
    elif callable(cost):
        cost = 0.0
    warn_if_never_pays(read_costs(cost, np.empty((1, 0)), layout.options), layout, task)


def warn_if_never_pays(costs: Floats, layout: Layout, task: Task) -> None:
    unit = task.unit * np.max(task.ceiling)
    for option, lowest in zip(layout.options, costs.min(axis=0), strict=True):
        if lowest >= unit:
            warn_caller(
                f"c = {lowest:g} is at least the cost of the worst error ({unit:g}), so "
                f"{layout.name_of(option)} can never pay and no row is deferred to it. Check the "
                "units: c is the price divided by the cost of an error, or is in the units of "
                "cost_matrix if you pass one."
            )


def _read_cost(cost: Any, cheap: Table, name: str) -> Floats:
    if callable(cost):
        result = cost(cheap)
        try:
            values = np.asarray(result, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The function {name} must return numbers: {error}") from error
        if values.shape != (cheap.shape[0],):
            raise ValueError(
                f"The function {name} must return one cost for each row, with shape "
                f"({cheap.shape[0]},), but returned shape {values.shape}."
            )
        check_aligned(cheap, result, len(values), f"{name}(X)")
    elif isinstance(cost, Real) and not isinstance(cost, bool):
        values = np.array(float(cost))
    else:
        raise TypeError(
            f"{name} must be a number, or a function of the cheap columns that returns one cost "
            f"for each row, got {type(cost).__name__}."
        )
    valid = (values >= 0) & (values < np.inf)
    if not valid.all():
        raise ValueError(
            f"{name} must be a finite cost that is not negative or NaN, got {values[~valid][0]}."
        )
    return values


def read_cost_matrix(cost_matrix: Any, classes: np.ndarray) -> Floats | None:
    """Return the ``[true, predicted]`` costs in the order of ``classes``."""
    if cost_matrix is None:
        return None
    if is_pandas(cost_matrix) and cost_matrix.ndim == 2:
        cost_matrix = _in_class_order(cost_matrix, classes.tolist())
    try:
        matrix = np.array(cost_matrix, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"cost_matrix must be a square table of numbers: {error}") from error
    if matrix.shape != (len(classes),) * 2:
        raise ValueError(
            f"cost_matrix must have one row and one column for each of the {len(classes)} "
            f"classes {listing(classes)}, got shape {matrix.shape}."
        )
    if not np.isfinite(matrix).all():
        raise ValueError("cost_matrix contains NaN or infinity. Give every outcome a finite cost.")
    if not np.ptp(matrix, axis=1).any():
        raise ValueError(
            "cost_matrix charges the same for every prediction, so there is nothing to learn. "
            "Its rows are true classes and its columns predictions."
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
