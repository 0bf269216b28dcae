"""Warnings that point at the line of the user's code."""

import warnings
from inspect import currentframe

_LIBRARIES = (__name__.partition(".")[0], "sklearn", "joblib")


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the nearest frame outside this package, scikit-learn and joblib."""
    frame, level = currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
