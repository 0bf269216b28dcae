"""Checks of parameters, labels and weights."""

from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from .._typing import Floats, Ints, Table
from .arrays import as_floats
from .cells import PRINTED_GAPS, is_null
from .header import listing
from .input_warnings import warn_if_classes_are_alike
from .spellings import respellings
from .tables import as_array, is_pandas
from .warn import warn_caller

#: Labels from 0 up to this are counted instead of sorted, which is several times faster.
_MAX_COUNTED_LABEL = 10_000
#: Sums of squares of numbers up to this size stay finite.
MAX_NUMBER = 1e140
MAX_CLASSES = 1_000
#: Rows x classes. A fit keeps some twenty arrays of this size.
MAX_TERMS = 25_000_000
_UNLABELLED = (
    "Dropping those rows is safe only if chance or the cheap columns decided who has a label, and "
    "the model then knows only rows like the rest. If an earlier decision did, as when only "
    "approved loans have an outcome, get labels for a random few of the others, and give those a "
    "sample_weight of 1 over their chance."
)


def check_choice(value: Any, name: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, got {value!r}.")


def check_number(
    value: Any,
    name: str,
    *,
    integer: bool = False,
    at_least: float = -np.inf,
    above: float = -np.inf,
    at_most: float = np.inf,
    below: float = np.inf,
    also: Collection[str | None] = (),
) -> None:
    """Raise unless ``value`` is a finite number within the bounds, or one of ``also``."""
    if (value is None or isinstance(value, str)) and value in also:
        return
    bounds = {">=": at_least, ">": above, "<=": at_most, "<": below}
    limits = " and".join(f" {sign} {bound}" for sign, bound in bounds.items() if np.isfinite(bound))
    wanted = " or ".join([("an integer" if integer else "a number") + limits, *map(repr, also)])
    message = f"{name} must be {wanted}, got {value!r}."
    if isinstance(value, str):
        raise ValueError(message)
    if isinstance(value, bool) or not isinstance(value, Integral if integer else Real):
        raise TypeError(message)
    if not (at_least <= float(value) <= at_most and above < float(value) < below):
        raise ValueError(message)


def check_aligned(X: Table, other: Any, n_rows: int, name: str) -> None:
    """Raise unless ``other``, of ``n_rows`` rows, has X's length and (in pandas) its index."""
    if n_rows != X.shape[0]:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: X has {X.shape[0]} rows and "
            f"{name} has {n_rows}. Pass one for each row of X."
        )
    check_indexes(n_rows, X=X, **{name: other})


def check_indexes(n_rows: int, /, **arguments: Any) -> None:
    """Raise unless the pandas arguments of ``n_rows`` rows share one index. Dicts are opened."""
    indexes = {}
    for name, value in arguments.items():
        parts = value.items() if isinstance(value, Mapping) else [(None, value)]
        for key, part in parts:
            if is_pandas(part) and len(part) == n_rows:
                indexes[name if key is None else f"{name}[{key!r}]"] = part.index
    first = next(iter(indexes), "")
    for name, index in indexes.items():
        if name != first and not indexes[first].equals(index):
            raise ValueError(
                f"{first} and {name} have different indexes, so their rows may not match. Align "
                f"them with {name}.loc[{first}.index], or pass {name}.to_numpy() to match rows by "
                "position."
            )


def _read_vector(y: Any, X: Table, kind: str) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise TypeError(f"y must be a dense vector of {kind}, got a sparse matrix.")
    labels = as_array(y, "y")
    if labels.ndim == 2 and labels.shape[1] == 1:
        warn_caller(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
        )
        labels = labels.ravel()
    if labels.ndim != 1:
        raise ValueError(
            f"y should be a 1d array of {kind}, got shape {labels.shape}. Were y and Z swapped? "
            "To route among fixed models from a table of their losses, use ModelRouter."
        )
    check_aligned(X, y, len(labels), "y")
    return labels


def read_numbers(y: Any, X: Table) -> Floats:
    """Return ``y`` as a new array of finite numbers, one for each row of X."""
    values = _read_vector(y, X, "numbers")
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold real numbers.")
    if values.dtype == object:
        values = np.where([is_null(value) for value in values], np.nan, values)
    try:
        numbers = np.array(as_floats(values, "y"))
    except TypeError as error:
        raise ValueError(
            f"y must hold numbers: {error.__context__}. Convert it, or use a classifier for labels."
        ) from None
    if not np.isfinite(numbers).all():
        raise ValueError(f"Input y contains NaN or infinity. {_UNLABELLED}")
    if np.abs(numbers).max() > MAX_NUMBER:
        raise ValueError(f"y exceeds {MAX_NUMBER:g}, so its errors would overflow. Scale it down.")
    return numbers


def read_labels(y: Any, X: Table) -> np.ndarray:
    """Return ``y`` as a one-dimensional array of class labels, one for each row of X."""
    labels = _read_vector(y, X, "labels")
    if labels.dtype == object:
        labels = _typed_labels(labels)
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold class labels.")
    if labels.dtype.kind in "mM" and np.isnat(labels).any():
        raise ValueError(f"Input y contains NaT. {_UNLABELLED}")
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            raise ValueError(f"Input y contains NaN or infinity. {_UNLABELLED}")
        if (labels != np.round(labels)).any():
            raise ValueError(
                "Unknown label type: y is continuous, but must hold class labels. "
                "Were y and Z swapped?"
            )
    return labels


def _typed_labels(labels: np.ndarray) -> np.ndarray:
    if all(isinstance(label, str) for label in labels):
        return labels
    if any(map(is_null, labels)):
        raise ValueError(f"Input y contains NaN or None. {_UNLABELLED}")
    typed = np.array(labels.tolist())
    if typed.ndim != 1 or typed.dtype.kind not in "biuf":
        raise ValueError("Unknown label type: y must hold only strings, integers or booleans.")
    return typed


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Return the sorted classes, and each label's position among them."""
    if (
        labels.dtype.kind in "biu"
        and 0 <= int(labels.min()) <= int(labels.max()) < _MAX_COUNTED_LABEL
    ):
        numbers = labels.astype(np.intp, copy=False)
        present = np.bincount(numbers) > 0
        classes = np.flatnonzero(present).astype(labels.dtype)
        codes = (np.cumsum(present) - 1)[numbers]
    else:
        classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {listing(classes)}, among the rows of positive weight. "
            "At least two classes are needed."
        )
    warn_if_classes_are_alike(classes)
    if gaps := [label for label in classes.tolist() if label in PRINTED_GAPS]:
        warn_caller(
            f"y holds {listing(gaps)}, which is learned as a class. If it is one, give it a name. "
            f"If those rows have no label: {_UNLABELLED}"
        )
    return classes, codes


def check_classes(n_rows: int, n_classes: int) -> None:
    """Raise a ValueError if a score for each row and class is more than any model here takes."""
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"y holds {n_classes:,} distinct values, but at most {MAX_CLASSES:,} classes are "
            "supported. Merge rare classes, and check that y holds classes and not measurements."
        )
    if int(n_rows) * int(n_classes) > MAX_TERMS:
        raise ValueError(
            f"At most {MAX_TERMS:,} rows x classes are supported, but there are {n_rows:,} rows "
            f"and {n_classes:,} classes. Fit on a sample of the rows."
        )


def label_codes(labels: np.ndarray, classes: np.ndarray) -> Ints:
    """Return each label's position in ``classes``, or -1 for a class not seen in fit."""
    distinct, inverse = np.unique(labels, return_inverse=True)
    position = {label: code for code, label in enumerate(classes.tolist())}
    if unknown := [label for label in distinct.tolist() if label not in position]:
        position |= {label: position[usual] for label, usual in respellings(unknown, position)}
    codes = np.array([position.get(label, -1) for label in distinct.tolist()])
    if (codes < 0).all() and isinstance(distinct[0], str) != isinstance(classes[0], str):
        raise ValueError(
            f"y holds {listing(distinct)}, but the classes in fit were {listing(classes)}. "
            "Pass labels of the same type."
        )
    return codes[inverse]


def read_weights(sample_weight: Any, X: Table) -> Floats:
    """Return one non-negative weight for each row of X. Don't write to the result."""
    if sample_weight is None:
        return np.ones(X.shape[0])
    try:
        weight = as_floats(sample_weight, "sample_weight")
    except TypeError as error:
        raise ValueError(f"sample_weight must hold numbers: {error.__context__}.") from None
    if weight.ndim == 0:
        weight = np.full(X.shape[0], weight)
    if weight.ndim != 1:
        raise ValueError(f"sample_weight must be one-dimensional, got shape {weight.shape}.")
    check_aligned(X, sample_weight, len(weight), "sample_weight")
    if not np.isfinite(weight).all() or (weight < 0).any():
        raise ValueError("sample_weight must be finite and not negative.")
    if not weight.any():
        raise ValueError("Every sample_weight is zero. At least one weight must be positive.")
    return weight
