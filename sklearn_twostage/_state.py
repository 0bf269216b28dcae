"""The fitted state of an estimator: its format number, and keeping it whole."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from ._typing import Seed

#: Raise this when stored state changes, and migrate older state in ``_legacy.py``.
FORMAT_VERSION = 2

Method = TypeVar("Method", bound=Callable[..., Any])


def _check_format(cls: type, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {cls.__name__} was stored in format {version}, but this release of "
            f"sklearn_twostage reads formats up to {FORMAT_VERSION}. Upgrade sklearn_twostage."
        )


def _allocate(cls: type, version: int) -> Any:
    _check_format(cls, version)
    return object.__new__(cls)


class VersionedEstimator(BaseEstimator):
    """An estimator whose pickled state carries a format number."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle rebuilds the state's parts before it calls __setstate__, and a newer
        # format may name classes that don't exist here. So the number also travels first.
        state = self.__getstate__()
        return _allocate, (type(self), state["_format_version"]), state

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        _check_format(type(self), state.pop("_format_version"))
        # A parameter that a later release added takes its default, which is the old behaviour.
        for name, parameter in signature(type(self)).parameters.items():
            state.setdefault(name, parameter.default)
        super().__setstate__(state)


def draw_seed(random_state: Seed) -> int:
    """Return one integer from which a fit derives all its randomness, in any process."""
    return int(check_random_state(random_state).randint(2**30))


def fitted_state(estimator: Any) -> dict[str, Any]:
    """Return what ``fit`` stored: the attributes whose names end in an underscore."""
    return {
        name: value
        for name, value in vars(estimator).items()
        if name.endswith("_") and not name.startswith("__")
    }


def _forget(estimator: Any) -> None:
    for name in fitted_state(estimator):
        delattr(estimator, name)


def atomic_fit(fit: Method) -> Method:
    """Make ``fit`` start from nothing, and leave nothing if it fails or is interrupted."""

    @wraps(fit)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        _forget(self)
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            _forget(self)
            raise

    return cast(Method, wrapper)
