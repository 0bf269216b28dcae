"""Turn fitted state into dicts, lists and arrays, and back.

An object of ours is stored as a dict of its fields with a *tag*, so a class can move or change its
name at no cost. Tags and field names are the format. A new field needs a default on its class,
under which older objects answer as they did; any other change needs a migration. Users'
estimators and functions are left to the pickler.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

#: The key that holds a dict's tag. No user's dict has it.
TAG = "sklearn_twostage.tag"

Class = TypeVar("Class", bound=type)
_TAGS: dict[type, str] = {}
_CLASSES: dict[str, Any] = {}
#: Containers that not every serialiser keeps, each with the function that rebuilds it from a list.
_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, frozenset)}


def stored(tag: str) -> Callable[[Class], Class]:
    """Let instances of a class be part of a stored model. Never change or reuse a released tag."""

    def register(cls: Class) -> Class:
        assert tag not in _CLASSES, tag
        _TAGS[cls], _CLASSES[tag] = tag, cls
        return cls

    return register


def build(tag: str, /, **fields: Any) -> Any:
    """Return the object that has this tag and these fields."""
    if issubclass(cls := _CLASSES[tag], tuple):
        return cls(**fields)
    instance = object.__new__(cls)
    vars(instance).update(fields)
    return instance


def fields_of(value: Any) -> dict[str, Any]:
    """Return what an object holds, without what it has only cached."""
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    return {
        name: field
        for name, field in vars(value).items()
        if not isinstance(getattr(type(value), name, None), cached_property)
    }


def encode(state: Any, describe: Callable[[Any], dict[str, Any] | None] = lambda _: None) -> Any:
    """Return the state as plain data. Parts that were shared still are.

    ``describe`` may give the tag and fields of any object, in place of its own.
    """
    seen: dict[int, tuple[Any, Any]] = {}  # keeps each part alive, so that no id is used twice

    def visit(value: Any) -> Any:
        if id(value) not in seen:
            seen[id(value)] = value, convert(value)
        return seen[id(value)][1]

    def convert(value: Any) -> Any:
        kind, fields = type(value), describe(value)
        if fields is None and kind in _TAGS:
            fields = {TAG: _TAGS[kind], **fields_of(value)}
        if fields is None and kind is dict and all(type(key) is str for key in value):
            fields = value
        if fields is not None:
            return {name: visit(field) for name, field in fields.items()}
        if kind in _CONTAINERS.values():
            # Equal sets must give equal data, whatever the process makes of their hashes.
            items = sorted(value, key=repr) if kind is frozenset else value.items()
            return {TAG: kind.__name__, "items": list(map(visit, items))}
        return kind(map(visit, value)) if kind in (list, tuple) else value

    return visit(state)


def decode(data: Any) -> Any:
    """Rebuild what ``encode`` took apart."""
    seen: dict[int, Any] = {}

    def visit(value: Any) -> Any:
        if id(value) not in seen:
            seen[id(value)] = convert(value)
        return seen[id(value)]

    def convert(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(visit, value))
        if type(value) is not dict:
            return value
        fields = {name: visit(field) for name, field in value.items() if name != TAG}
        if (tag := value.get(TAG)) is None:
            return fields
        if tag in _CONTAINERS:
            return _CONTAINERS[tag](fields["items"])
        return build(tag, **fields)

    return visit(data)
