"""Checks of plain numeric arrays, for the losses and the solvers."""

import numpy as np
from numpy.typing import ArrayLike

from .._typing import Floats, Ints


def as_floats(values: ArrayLike, name: str) -> Floats:
    """Return `values` in double precision, refusing what is not a real number or missing."""
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"got values of type {array.dtype}")
        if array.dtype.kind == "O" and any(isinstance(v, str | bytes) for v in array.flat):
            raise TypeError("got text")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a dense array of real numbers: {error}.") from None
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, array)
    return array


def as_finite(values: ArrayLike, name: str) -> Floats:
    """Return `values` in double precision, refusing NaN and infinities too."""
    array = as_floats(values, name)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity; every value must be finite.")
    return array


def as_class_indices(y: ArrayLike, n_rows: int, n_classes: int | None) -> Ints:
    """Return `y` as one index a row, below `n_classes` if that is known."""
    remedy = "Encode other labels with np.unique(y, return_inverse=True)."
    labels = np.asarray(y)
    if labels.shape != (n_rows,):
        raise ValueError(f"y must have shape ({n_rows},), one class a row; got {labels.shape}.")
    if labels.dtype.kind == "O":
        labels = np.array(labels.tolist())
    kind = labels.dtype.kind
    if kind not in "biuf" or (kind == "f" and not (np.isfinite(labels).all() and _whole(labels))):
        raise ValueError(f"y must hold class indices, which are whole numbers. {remedy}")
    limit = np.iinfo(np.int32).max if n_classes is None else n_classes
    if n_rows and not 0 <= int(labels.min()) <= int(labels.max()) < limit:
        raise ValueError(
            f"y must hold class indices from 0 to {'K - 1' if n_classes is None else limit - 1}; "
            f"got values from {labels.min()} to {labels.max()}. {remedy}"
        )
    return labels.astype(np.intp, copy=False)


def as_cost_matrix(cost_matrix: ArrayLike, n_classes: int | None = None) -> Floats:
    """Return the ``[true, predicted]`` costs, for `n_classes` classes if that is known."""
    costs = as_finite(cost_matrix, "cost_matrix")
    if costs.ndim != 2 or not 2 <= len(costs) == costs.shape[1] == (n_classes or len(costs)):
        raise ValueError(
            f"cost_matrix must be square, with a row for each of {n_classes or 'at least 2'} "
            f"classes; got shape {costs.shape}."
        )
    if (costs < 0).any():
        raise ValueError("cost_matrix must not be negative: subtract each row's minimum from it.")
    return costs


def _whole(values: Floats) -> bool:
    return bool((values == np.floor(values)).all())
