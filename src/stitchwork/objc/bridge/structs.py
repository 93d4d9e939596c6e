"""C structs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, Self, dataclass_transform

import stitchwork as sw


@dataclass_transform()
class Struct:
    """A named tuple whose fields can be assigned, as in PyObjC. A plain tuple may stand for it."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, eq=False)

    @classmethod
    def _of(cls, value: Any) -> Self:
        """A new one from a struct or a tuple."""
        names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
        if not isinstance(value, Struct | tuple | list) or len(value) != len(names):
            raise sw.GraphError(f"{cls.__name__} is ({', '.join(names)}), not {value!r}")
        return cls(*value)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, field.name) for field in dataclasses.fields(self))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Struct | tuple | list) and tuple(self) == tuple(other)
