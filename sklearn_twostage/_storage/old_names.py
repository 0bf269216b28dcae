"""Let pickles of formats 1 and 2, which name classes by their files, find what they name.

A class that has moved or gone resolves to an inert holder, which only knows its tag.
"""

import sys
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, ClassVar

from .codec import TAG

PACKAGE = __name__.partition(".")[0]


class Holder:
    """Takes whatever a pickle gives the old class."""

    tag: ClassVar[str]

    def __new__(cls, *items: Any) -> "Holder":
        holder = object.__new__(cls)
        if items:  # of a named tuple
            vars(holder)["items"] = items
        return holder


def install(names: Mapping[str, Mapping[str, Any]]) -> None:
    """Give each old module these names: a holder for a tag, and anything else as it is."""
    for path, contents in names.items():
        module = _module(f"{PACKAGE}.{path}")
        for name, found in contents.items():
            if not hasattr(module, name):
                is_tag = isinstance(found, str)
                setattr(module, name, type(name, (Holder,), {"tag": found}) if is_tag else found)


def _module(name: str) -> ModuleType:
    if name not in sys.modules:
        is_real = hasattr(_module(name.rpartition(".")[0]), "__path__") and find_spec(name)
        sys.modules[name] = import_module(name) if is_real else ModuleType(name)
    return sys.modules[name]


def describe(value: Any) -> dict[str, Any] | None:
    """Return the tag and the old fields of a holder, or of a partial function of one."""
    if isinstance(value, Holder):
        return {TAG: value.tag, **vars(value)}
    if isinstance(value, partial) and getattr(value.func, "__base__", None) is Holder:
        return {TAG: value.func.tag, "items": value.args}  # type: ignore[attr-defined]
    return None
