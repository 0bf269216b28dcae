"""Warnings that point at the line of the user's code, and what is known of the call on the way."""

import sys
import warnings
from itertools import takewhile
from traceback import walk_stack
from types import FrameType

_LIBRARIES = (__name__.partition(".")[0], "sklearn", "joblib", "functools")


def _callers() -> list[FrameType]:
    """Return the stack outwards, without this module's own frames."""
    return [frame for frame, _ in walk_stack(sys._getframe(2))]


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def warn_caller(message: str, category: type[Warning] = UserWarning, *, topic: str = "") -> None:
    """Warn from the nearest frame outside this package, scikit-learn and joblib.

    One call of the user's says each thing once, however many stages, folds or chunks notice it.
    Messages whose figures may differ between those share a ``topic``.
    """
    inside = list(takewhile(lambda frame: _module(frame).split(".")[0] in _LIBRARIES, _callers()))
    # The record lies in the outermost frame of the call, and so ends with it.
    said = inside[-1].f_locals.setdefault("__warned__", set())
    if (topic or message) not in said:
        warnings.warn(message, category, stacklevel=len(inside) + 2)
        said.add(topic or message)


def model_selection_calls() -> list[FrameType]:
    """Return the frames of the searches and cross-validations that are under way."""
    return [frame for frame in _callers() if _module(frame).startswith("sklearn.model_selection")]
