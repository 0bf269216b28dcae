"""Read the prices of the groups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from .._storage.codec import stored
from .._tasks.base import Task
from .._typing import Cost, Floats, Table
from .checks import check_aligned
from .header import listing
from .schema import Schema
from .tables import copy_of, is_pandas
from .warn import warn_caller

#: A regressor's ``c="auto"`` is this share of what the best constant loses.
_AUTO_SHARE = 0.05
#: The words by which the warning of too high a price is known.
NEVER_PAYS = "can never pay and no row is deferred to it"


@stored("scaled_cost")
@dataclass(frozen=True)
class ScaledCost:
    """A ``c`` with which a model is trained as if all prices and fees were scaled by a factor."""

    cost: Cost | str
    factor: float


def unscaled(cost: Any) -> tuple[Any, float]:
    """Return a ``c`` as the user gave it, and its factor."""
    return (cost.cost, cost.factor) if isinstance(cost, ScaledCost) else (cost, 1.0)


def resolve_cost(cost: Cost | str, task: Task) -> Any:
    """Return the number that a regressor's "auto" stands for, and any other cost as it is."""
    is_auto = (
        isinstance(cost, str) and cost == "auto" and task.classes is None and not task.must_buy
    )
    return _AUTO_SHARE * task.unit if is_auto else cost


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


def check_costs(cost: Cost, schema: Schema, task: Task) -> None:
    """Check a cost as far as is possible without rows, for which functions have to wait."""
    if isinstance(cost, Mapping):
        cost = {option: 0.0 if callable(value) else value for option, value in cost.items()}
    elif callable(cost):
        cost = 0.0
    warn_if_never_pays(read_costs(cost, np.empty((1, 0)), schema.options), schema, task)


def warn_if_never_pays(costs: Floats, schema: Schema, task: Task) -> None:
    ceilings = np.ravel(task.ceiling)
    unit = task.unit * ceilings.max() if len(ceilings) else np.inf  # a task may have no rows yet
    for option, lowest in zip(schema.options, costs.min(axis=0), strict=True):
        if lowest >= unit:
            warn_caller(
                f"c = {lowest:g} is at least the cost of the worst error ({unit:g}), so "
                f"{schema.name_of(option)} {NEVER_PAYS}. Check the "
                "units: c is the price divided by the cost of an error, or is in the units of "
                "cost_matrix if you pass one."
            )


def call_on_cheap(function: Callable[[Table], Any], cheap: Table, name: str) -> Any:
    try:
        return function(copy_of(cheap))  # it may well fill gaps in place
    except (KeyError, IndexError) as error:
        raise (KeyError if isinstance(error, KeyError) else IndexError)(
            f"The function {name} failed to look up {error}. It receives only the "
            f"{cheap.shape[1]} cheap column(s), since a cost must be known before any purchase."
        ) from error


def _read_cost(cost: Any, cheap: Table, name: str) -> Floats:
    if callable(cost):
        result = call_on_cheap(cost, cheap, name)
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
            + " To price each group by its name, pass dict(prices)."
            * is_pandas(cost)
        )
    valid = (values >= 0) & (values < np.inf)
    if not valid.all():
        raise ValueError(
            f"{name} must be a finite cost that is not negative or NaN, got {values[~valid][0]}."
        )
    return values
