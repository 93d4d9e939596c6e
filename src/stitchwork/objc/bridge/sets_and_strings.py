"""The values that Foundation's coders need beside those of `values`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from stitchwork.objc.bridge.objects import NSObject
from stitchwork.objc.bridge.values import NSArray


class NSString(str, NSObject):
    """A str."""

    @classmethod
    def stringWithString_(cls, text: str) -> Self:
        return str.__new__(cls, text)


class NSSet(set[Any], NSObject):  # type: ignore[misc]
    """A set."""

    @classmethod
    def setWithArray_(cls, items: Iterable[Any]) -> Self:
        return cls(items)

    @classmethod
    def setWithObject_(cls, item: Any) -> Self:
        return cls([item])

    @classmethod
    def setWithObjects_(cls, *items: Any) -> Self:
        """They end at nil."""
        return cls(NSArray.arrayWithObjects_(*items))
