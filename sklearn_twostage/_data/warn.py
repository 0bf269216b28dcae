"""Warnings that point at the line of the user's code, and what is known of the call on the way."""

import sys
import warnings
from contextvars import ContextVar
from functools import wraps
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any, cast

from .._typing import Method

_LIBRARIES = (__name__.partition(".")[0], "sklearn", "joblib", "functools")
#: The topics that the user's present call has warned of.
_SAID: ContextVar[set[str] | None] = ContextVar("said", default=None)


class TwoStageWarning(UserWarning):
    """The category of this package's own warnings.

    Where scikit-learn has a category for the matter, such as ``ConvergenceWarning``, that is used.

    Examples
    --------
    >>> import warnings
    >>> from sklearn_twostage import TwoStageWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", TwoStageWarning)  # stop at anything doubtful
    """


def warns_once(function: Method) -> Method:
    """Make one call say each thing once, however many stages, folds or chunks notice it."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        said = _SAID.get()
        token = _SAID.set(set() if said is None else said)
        try:
            return function(*args, **kwargs)
        finally:
            _SAID.reset(token)

    return cast(Method, wrapper)


def _callers() -> list[FrameType]:
    """Return the stack outwards, without this module's own frames."""
    return [frame for frame, _ in walk_stack(sys._getframe(2))]


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def warn_caller(
    message: str, category: type[Warning] = TwoStageWarning, *, topic: str = ""
) -> None:
    """Warn from the nearest frame outside this package, scikit-learn and joblib.

    Messages that say the same with other figures share a ``topic``.
    """
    said = _SAID.get()
    if said is not None and (topic or message) in said:
        return
    inside = takewhile(lambda frame: _module(frame).split(".")[0] in _LIBRARIES, _callers())
    warnings.warn(message, category, stacklevel=len(list(inside)) + 2)
    if said is not None:
        said.add(topic or message)


def model_selection_calls() -> list[FrameType]:
    """Return the frames of the searches and cross-validations that are under way."""
    return [frame for frame in _callers() if _module(frame).startswith("sklearn.model_selection")]
