"""The fitted state of an estimator: storing it, and keeping it whole."""

from collections.abc import Callable, Iterable
from functools import wraps
from inspect import signature
from typing import Any, cast

from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from ._data.warn import warns_once
from ._storage.codec import decode, encode
from ._typing import Method, Seed

#: Raise this when stored state changes, and add a migration in ``_storage``.
FORMAT_VERSION = 3
#: For each older format, a function from an estimator's stored state to today's.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {}


def _check_format(cls: type, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {cls.__name__} was stored in format {version}, but this release of "
            f"sklearn_twostage reads formats up to {FORMAT_VERSION}. Upgrade sklearn_twostage."
        )


def _allocate(cls: type, version: int) -> Any:
    """The loader that every pickle names. All releases have it, and so refuse a newer format."""
    _check_format(cls, version)
    return object.__new__(cls)


def publish(module: str, exported: Iterable[Any]) -> None:
    """Make these objects name a public module as theirs, so that pickles name it too."""
    for found in exported:
        found.__module__ = module


def reduced(instance: Any) -> tuple[Any, ...]:
    """Return what ``__reduce__`` should, for a public class whose state is ``packed``."""
    # Pickle rebuilds the state's parts before it calls __setstate__, and a newer format may name
    # classes that don't exist here. So the number also travels first.
    return _allocate, (type(instance), FORMAT_VERSION), instance.__getstate__()


def packed(state: dict[str, Any]) -> dict[str, Any]:
    """Return the state as plain data, with its format number."""
    return {**encode(state), "_format_version": FORMAT_VERSION}


def unpacked(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """Return today's state from that of any format."""
    state = dict(state)
    _check_format(cls, version := state.pop("_format_version"))
    return decode(state) if version == FORMAT_VERSION else MIGRATIONS[version](state)


class VersionedEstimator(BaseEstimator):
    """An estimator that is stored as plain data with a format number."""

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self)

    def __getstate__(self) -> dict[str, Any]:
        return packed(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = unpacked(type(self), state)
        # A parameter that a later release added takes its default, which is the old behaviour.
        for name, parameter in signature(type(self)).parameters.items():
            state.setdefault(name, parameter.default)
        super().__setstate__(state)

    def __copy__(self) -> Any:
        twin: Any = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin


def draw_seed(random_state: Seed) -> int:
    """Return one integer from which a fit derives all its randomness, in any process."""
    return int(check_random_state(random_state).randint(2**30))


def _take_fitted_state(estimator: Any) -> dict[str, Any]:
    """Remove and return what ``fit`` stored: the attributes whose names end in an underscore."""
    names = [name for name in vars(estimator) if name.endswith("_") and not name.startswith("__")]
    return {name: vars(estimator).pop(name) for name in names}


def atomic_fit(fit: Method) -> Method:
    """Make ``fit`` start from nothing, and leave the estimator as it was if it does not finish."""

    @warns_once
    @wraps(fit)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = _take_fitted_state(self)
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            _take_fitted_state(self)
            vars(self).update(before)
            raise

    return cast(Method, wrapper)
