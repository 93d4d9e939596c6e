"""Objects that stand for one of Stitchwork's own."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, ClassVar, Self, TypeVar

import stitchwork as sw
from stitchwork.objc.bridge.objects import NSObject, capitalized, expect

Described = TypeVar("Described", bound=NSObject)


class Wrapper(NSObject):
    """Its tables give the attribute of `_native` for each of Apple's properties."""

    _native: Any
    _getters: ClassVar[Mapping[str, str]] = {}
    _settings: ClassVar[Mapping[str, str]] = {}
    """Those that have a setter too."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        settings = vars(cls).get("_settings", {})
        for name, attribute in {**vars(cls).get("_getters", {}), **settings}.items():
            setattr(cls, name, _getter(attribute))
        for name, attribute in settings.items():
            setattr(cls, f"set{capitalized(name)}_", _setter(attribute))

    @classmethod
    def _around(cls, native: Any) -> Self:
        wrapper = cls.alloc()
        wrapper._native = native
        return wrapper

    @classmethod
    def _unwrapped(cls, wrapper: Any, what: str) -> Any:
        return expect(wrapper, cls, what)._native

    @classmethod
    def _each_unwrapped(cls, wrappers: Any, what: str) -> list[Any]:
        return [cls._unwrapped(x, f"each of {what}") for x in expect_array(wrappers, what)]


def _getter(attribute: str) -> Callable[[Wrapper], Any]:
    def getter(self: Wrapper) -> Any:
        value = attrgetter(attribute)(self._native)
        return value.value if isinstance(value, enum.Enum) else value

    return getter


def _setter(attribute: str) -> Callable[[Wrapper, Any], None]:
    def setter(self: Wrapper, value: Any) -> None:
        is_flag = isinstance(getattr(self._native, attribute), bool)
        setattr(self._native, attribute, bool(value) if is_flag else value)

    return setter


def expect_array(items: Any, what: str) -> list[Any]:
    if not isinstance(items, Iterable):
        found = "nil" if items is None else type(items).__name__
        raise sw.GraphError(f"{what} must be a list or an NSArray, not {found}")
    return list(items)


def appender(out: Any, what: str) -> Callable[[Iterable[Any]], None]:
    """What adds results to a caller's list. Get it first, so that a bad list changes nothing."""
    add = getattr(out, "addObject_", None) or getattr(out, "append", None)
    if add is None:
        found = "nil" if out is None else type(out).__name__
        raise sw.GraphError(f"{what} must be a list or an NSMutableArray, not {found}")

    def extend(items: Iterable[Any]) -> None:
        for item in items:
            add(item)

    return extend


def filled(descriptor: Described, **values: Any) -> Described:
    """Calls the setter of each property."""
    for name, value in values.items():
        getattr(descriptor, f"set{capitalized(name)}_")(value)
    return descriptor
