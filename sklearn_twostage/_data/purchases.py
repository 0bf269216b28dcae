"""Read from a training log which groups each row has, and with what propensity."""

from collections.abc import Sequence

import numpy as np

from .._typing import Bools, Floats, Table
from .propensity import (
    check_certain_purchases,
    check_gaps_were_bought,
    check_number_of_purchases,
    check_propensity,
)
from .schema import Schema
from .tables import has_any_value

#: A model needs this many grades before any of its losses is estimated.
_LEAST_GRADES = 20


def read_purchases(
    schema: Schema,
    costly: Sequence[Table],
    y: np.ndarray,
    paid: Bools | None,
    propensities: Floats | None,
    kept: Bools,
    weight: Floats,
) -> tuple[Bools, Floats | None]:
    """Return the groups that each row can teach, and the checked propensities.

    ``paid`` and ``propensities`` have all of the caller's rows, and the others those ``kept``.
    """
    has, paid = np.ones((len(y), len(costly)), dtype=bool), None if paid is None else paid[kept]
    for group, (option, cells) in enumerate(zip(schema.options, costly, strict=True)):
        has[:, group] = schema.has_result(cells)
        if paid is not None:  # a gap is then a result only where it was paid for
            has[:, group] &= paid[:, group] | schema.has_value(cells, option)
    called = has.copy()
    if y.ndim == 2:  # a loss for each group
        certain = True if propensities is None else propensities[kept] == 1
        has &= ~np.isnan(y) | (_ungraded_calls(costly, y, paid) & certain)
    if propensities is not None:
        rows = np.flatnonzero(kept)
        propensities = check_propensity(propensities[kept], has, schema.groups, rows)
        check_certain_purchases(propensities, called, paid, schema.groups)
        if schema.empty_is_result and y.ndim == 1 and paid is None:
            check_gaps_were_bought(propensities, dict(enumerate(costly)), schema.groups)
        tried = called if paid is None else called | paid
        check_number_of_purchases(propensities, has, tried, weight, schema.groups)
    return has, propensities


def _ungraded_calls(costly: Sequence[Table], losses: Floats, paid: Bools | None) -> Bools:
    """Mark the calls whose loss is to be estimated, because another answer was graded instead.

    Leaving them out would keep only the answers of a cascade that were good enough to be served.
    """
    graded = ~np.isnan(losses)
    called = np.column_stack([has_any_value(cells) for cells in costly])
    if paid is not None:
        called |= paid
    return called & graded.any(axis=1, keepdims=True) & (graded.sum(axis=0) >= _LEAST_GRADES)
