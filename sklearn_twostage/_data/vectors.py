"""Checks of vectors that describe the same rows, for functions that take no table."""

from typing import Any

import numpy as np

from .._typing import Bools
from .checks import check_indexes
from .header import listing
from .input_warnings import by_spelling, respelled
from .tables import as_array
from .warn import warn_caller


def common_length(vectors: dict[str, Any], optional: dict[str, Any]) -> int:
    """Return the number of rows. Arguments in ``optional`` may also be a number or None."""
    arguments = vectors | optional
    shapes = {name: as_array(values, name).shape for name, values in arguments.items()}
    first = next(iter(vectors))
    if len(shapes[first]) != 1 or shapes[first] == (0,):
        raise ValueError(f"{first} must be a vector that is not empty, got shape {shapes[first]}.")
    for name, shape in shapes.items():
        if shape != shapes[first] and not (name in optional and shape == ()):
            raise ValueError(
                f"{name} must have one value for each of the {shapes[first][0]} rows of {first}, "
                f"got shape {shape}."
            )
    check_indexes(shapes[first][0], **arguments)
    return shapes[first][0]


def same_labels(truth: np.ndarray, predicted: np.ndarray, name: str) -> Bools:
    """Compare labels, refusing text against numbers, which would all count as errors."""
    if isinstance(truth[0], str) != isinstance(predicted[0], str):
        raise ValueError(
            f"y_true holds {listing(np.unique(truth))}, but {name} holds "
            f"{listing(np.unique(predicted))}. Pass labels of the same type."
        )
    if isinstance(truth[0], str):
        given, answers = set(truth.tolist()), set(predicted.tolist())
        words = [label for label in sorted(given - answers) if len(label) > 1]
        if alike := respelled(words, by_spelling(answers)):
            warn_caller(
                f"y_true and {name} spell a label differently, which counts as an error: {alike}"
            )
    return truth == predicted
