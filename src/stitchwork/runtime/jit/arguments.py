"""A call's arguments, sorted into what is fed and what a trace is made for."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stitchwork.errors import FeedError, GraphError
from stitchwork.graph.types import ShapedType, class_name
from stitchwork.loops.dtypes import DType, as_dtype
from stitchwork.runtime.jit.tracing import PLAIN_NUMBERS, number_dtype
from stitchwork.runtime.jit.trees import Structure, flatten, leaf_names, unflatten
from stitchwork.storage import dlpack
from stitchwork.storage.array import Array
from stitchwork.storage.device import Device

Static: TypeAlias = str | int | Iterable[str | int]
OpenShape: TypeAlias = tuple[int | None, ...] | None

SETTINGS = (type(None), bool, str, enum.Enum)
"""What Python code branches on. These are static without being named."""


class Parameters(NamedTuple):
    """What a function calls its arguments, and which of them are static."""

    positional: tuple[str, ...]
    variadic: str
    static: frozenset[str]

    @staticmethod
    def of(function: Callable[..., Any], static: Static) -> Parameters:
        try:
            declared = list(inspect.signature(function).parameters.values())
        except ValueError:  # A function written in C may not tell.
            declared = []
        positional = tuple(p.name for p in declared if p.kind < p.VAR_POSITIONAL)
        variadic = next((p.name for p in declared if p.kind is p.VAR_POSITIONAL), "args")
        takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in declared)
        names = [p.name for p in declared]
        chosen = set()
        for item in (
            static if isinstance(static, Iterable) and not isinstance(static, str) else [static]
        ):
            if isinstance(item, int) and 0 <= item < len(positional):
                chosen.add(positional[item])
            elif isinstance(item, str) and (item in names or takes_any_keyword):
                chosen.add(item)
            else:
                raise GraphError(f"jit: `static` has {item!r}, but the parameters are {names}")
        return Parameters(positional, variadic, frozenset(chosen))

    def without_self(self) -> Parameters:
        return self._replace(positional=self.positional[1:])

    def names(self, count: int) -> list[str]:
        """Those of the first positional arguments."""
        further = (f"{self.variadic}.{k}" for k in range(count - len(self.positional)))
        return [*self.positional[:count], *further]

    def is_static(self, name: str) -> bool:
        return name.partition(".")[0] in self.static


class Fed(NamedTuple):
    """A leaf that each call feeds."""

    dtype: DType
    rank: int | None
    is_number: bool


@dataclass(frozen=True)
class Fixed:
    """A static leaf. The marks tell apart what Python finds equal: 1 and 1.0, 0.0 and -0.0."""

    value: Any
    marks: tuple[object, ...]

    @staticmethod
    def of(value: Any) -> Fixed:
        leaves = flatten(value)[0]
        marks = ((type(x), isinstance(x, float | complex) and repr(x)) for x in leaves)
        return Fixed(value, tuple(marks))


class Form(NamedTuple):
    """All that a trace depends on, but for extents."""

    keywords: tuple[str, ...]
    structures: tuple[Structure, ...]
    kinds: tuple[Fed | Fixed, ...]


class Arguments:
    """Those of one call, as a flat list of leaves. A static argument is one leaf."""

    def __init__(
        self, parameters: Parameters, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._names = [*parameters.names(len(args)), *kwargs]
        self._keywords = tuple(kwargs)
        self._structures: list[Structure] = []
        self.leaves: list[Any] = []
        for name, value in zip(self._names, (*args, *kwargs.values()), strict=True):
            leaves, structure = flatten(Fixed.of(value) if parameters.is_static(name) else value)
            self.leaves += leaves
            self._structures.append(structure)

    @property
    def leaf_names(self) -> list[str]:
        pairs = zip(self._structures, self._names, strict=True)
        return [path for structure, name in pairs for path in leaf_names(structure, name)]

    def pass_to(self, function: Callable[..., Any], leaves: Iterable[Any]) -> Any:
        """Call the function with other leaves in the place of these."""
        remaining = (x.value if isinstance(x, Fixed) else x for x in leaves)
        values = [unflatten(structure, remaining) for structure in self._structures]
        count = len(values) - len(self._keywords)
        return function(*values[:count], **dict(zip(self._keywords, values[count:], strict=True)))

    def describe(self, device: Device) -> tuple[Form, tuple[OpenShape, ...], list[Any]]:
        """The form of the call, and the shapes and values of its feeds."""
        kinds: list[Fed | Fixed] = []
        shapes, feeds = [], []
        try:
            for leaf in self.leaves:
                if isinstance(leaf, (Fixed, *SETTINGS)):
                    kinds.append(_as_key(leaf))
                    continue
                shape, dtype = _type_of(leaf, device)
                kinds.append(Fed(dtype, None if shape is None else len(shape), is_number(leaf)))
                shapes.append(shape)
                feeds.append(leaf.item() if isinstance(leaf, np.number) else leaf)
        except (FeedError, GraphError, BufferError) as error:
            raise FeedError(f"argument {self.leaf_names[len(kinds)]!r}: {error}") from None
        return Form(self._keywords, tuple(self._structures), tuple(kinds)), tuple(shapes), feeds


def is_number(value: Any) -> bool:
    return isinstance(value, PLAIN_NUMBERS) and not isinstance(value, SETTINGS)


def is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or (isinstance(value, np.generic) and not is_number(value))


def _as_key(leaf: Any) -> Fixed:
    fixed = leaf if isinstance(leaf, Fixed) else Fixed.of(leaf)
    try:
        hash(fixed)
    except TypeError as error:
        raise FeedError(f"a static argument must be hashable, but holds an {error}") from None
    return fixed


def _type_of(leaf: Any, device: Device) -> tuple[OpenShape, DType]:
    if is_number(leaf):
        if isinstance(leaf, int) and not -(2**63) <= leaf < 2**64:
            raise FeedError("the int does not fit 64 bits; pass a float, or name it in `static`")
        return (), number_dtype(leaf)
    if isinstance(leaf, np.ndarray | np.generic | Array | ShapedType):
        return leaf.shape, as_dtype(leaf.dtype)
    if hasattr(leaf, "__dlpack__"):
        is_here = tuple(leaf.__dlpack_device__()) == device.dlpack_id
        memory = dlpack.unpack(leaf, stream=device.dlpack_stream(leaf) if is_here else None)
        return memory.shape, memory.dtype
    raise FeedError(f"{class_name(leaf)} is neither an array nor a number; name it in `static`")
