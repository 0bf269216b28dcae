"""Read a table of losses, which has a column for each fixed model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._typing import Floats, Table
from .checks import check_aligned
from .columns import ColumnReader
from .header import Header, listing
from .tables import Origin, as_array, as_table, column_labels, dense

#: The search keeps every model's expected loss for each set that it tries.
MAX_MODELS = 200
_FORM = "y must be a table of losses with a column for each model, such as 1 minus correct"


def _as_loss_table(y: Any) -> Table:
    if y is None:
        raise ValueError("ModelRouter requires y to be passed, but the target y is None.")
    if isinstance(y, Mapping):
        raise TypeError(f"{_FORM}, but is a dict. Pass pandas.DataFrame(y).")
    if len(shape := (y if hasattr(y, "shape") else as_array(y, "y")).shape) != 2:
        raise ValueError(
            f"{_FORM}, but has shape {shape}. To learn from class labels, use MultiStageClassifier."
        )
    return dense(as_table(y, "y"))


def model_names(y: Any, c: Any, outputs: Any) -> list[Any]:
    """Name the models after y's columns. An array's are in the order of ``c`` or ``outputs``."""
    table = _as_loss_table(y)
    labels = Header.of(table, "y").labels
    if len(numbers := range(table.shape[1])) > MAX_MODELS:
        raise ValueError(
            f"y has the losses of {len(numbers):,} models, and at most {MAX_MODELS} are possible. "
            "Leave out those that are both dearer and worse than many others."
        )
    named = len(outputs) == len(numbers) and set(outputs) != set(numbers)
    models = list(labels or (c if isinstance(c, Mapping) else outputs if named else numbers))
    if isinstance(c, Mapping) and set(c) != set(models):
        raise ValueError(
            f"The columns of the loss table y must be the models that c prices. Only y has "
            f"{listing([m for m in models if m not in c])}, and only c has "
            f"{listing([m for m in c if m not in models])}. Use the same names in both."
        )
    if unknown := [name for name in outputs if name not in models]:
        raise ValueError(
            f"There are outputs for {listing(unknown)}, but the loss table y has the models "
            f"{listing(models, 10)}. Use the same names in y as in costly_features or Z."
        )
    return models


def read_losses(y: Any, X: Table, models: Sequence[Any]) -> Floats:
    """Return the losses in the order of ``models``, with NaN where one is missing."""
    table = _as_loss_table(y)
    labels = column_labels(table)
    if table.shape[1] != len(models) or set(labels or models) != set(models):
        given = listing(labels, 10) if labels else f"{table.shape[1]} columns"
        raise ValueError(f"{_FORM}. The models are {listing(models, 10)}, but y has {given}.")
    check_aligned(X, y, table.shape[0], "y")
    reader = ColumnReader().fit(table, origin=Origin("y", table))
    for j, column in enumerate(reader.columns):
        if column.kind not in ("number", "ignored"):
            raise ValueError(f"{_FORM}. {reader.title(j)} does not hold numbers; convert it.")
    losses = reader.transform(table)
    if np.isnan(losses).all():
        raise ValueError("Every loss in y is missing. Pass the losses of the logged answers.")
    return losses[:, [labels.index(model) for model in models]] if labels else losses
