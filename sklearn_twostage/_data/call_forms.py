"""Accept ``(X, Z, y)`` where scikit-learn demands the signature ``(X, y, *, Z)``."""

from collections.abc import Mapping
from functools import wraps
from typing import Any, cast

from .._typing import Method
from .tables import as_array


def _ndim(data: Any, name: str) -> int:
    return len(data.shape) if hasattr(data, "shape") else as_array(data, name).ndim


def _check_order(method: str, Z: Any, y: Any) -> None:
    z_ndim = 2 if Z is None or callable(Z) or isinstance(Z, Mapping) else _ndim(Z, "Z")
    y_ndim = _ndim(y, "y")
    if (z_ndim, y_ndim) != (2, 1) and not (isinstance(Z, Mapping) and y_ndim == 2):  # losses
        raise TypeError(
            f"Three positional arguments mean {method}(X, Z, y), with a two-dimensional Z and a "
            f"one-dimensional y, but Z has {z_ndim} dimension(s) and y has {y_ndim}. If y and Z "
            f"are swapped, or Z is a single column, call {method}(X, y, Z=Z). Pass "
            "sample_weight by name."
        )


def accepts_x_z_y(method: Method) -> Method:
    """Let a method declared as ``(self, X, y, *, Z)`` also take Z as its second argument."""

    @wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        name = method.__name__
        if len(args) > 3:
            raise TypeError(
                f"{name}() takes at most X, Z and y by position, but got {len(args)} arguments. "
                "Pass sample_weight by name."
            )
        positional = list(args)
        if len(positional) == 3 and "y" not in kwargs:
            _check_order(name, *positional[1:])
            kwargs["y"] = positional.pop()
        if len(positional) == 2 and "y" in kwargs:
            if "Z" in kwargs:
                raise TypeError(f"{name}() got Z both by position and by name.")
            kwargs["Z"] = positional.pop()
        return method(self, *positional, **kwargs)

    return cast(Method, wrapper)
