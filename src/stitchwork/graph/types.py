"""The static type of a tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stitchwork.errors import ShapeError
from stitchwork.loops.dtypes import DType, DTypeLike, as_dtype
from stitchwork.loops.indexing import Shape
from stitchwork.loops.integers import UNKNOWN, Int, Integer, same

MAX_RANK = 16


@dataclass(frozen=True, init=False)
class ShapedType:
    """A shape and an element type. An extent of None or -1 is dynamic; no shape has any rank."""

    shape: tuple[int | None, ...] | None
    dtype: DType

    def __init__(
        self, shape: Sequence[int | None] | int | None, dtype: DTypeLike = DType.float32
    ) -> None:
        extents = None if shape is None else tuple(map(_declared_extent, as_sequence(shape)))
        object.__setattr__(self, "shape", extents)
        object.__setattr__(self, "dtype", as_dtype(dtype))


def _declared_extent(value: object) -> int | None:
    extent = -1 if value is None else int(as_int(value, "an extent"))
    if extent < -1:
        raise ShapeError(f"an extent cannot be {extent}; None or -1 makes it dynamic")
    return None if extent == -1 else extent


@dataclass(frozen=True, eq=False)
class TensorType:
    """While a graph is built, an extent may be `UNKNOWN` and the whole shape None."""

    dtype: DType
    shape: Shape | None

    def __post_init__(self) -> None:
        shape = self.shape or ()
        if len(shape) > MAX_RANK:
            raise ShapeError(f"rank {len(shape)} is above the limit of {MAX_RANK}")
        if math.prod(n for n in shape if isinstance(n, int) and n) * self.dtype.itemsize >= 2**63:
            raise ShapeError(f"{self} is too large for 64-bit addresses")

    @staticmethod
    def of(declared: ShapedType) -> TensorType:
        shape = declared.shape
        extents = None if shape is None else tuple(UNKNOWN if n is None else n for n in shape)
        return TensorType(declared.dtype, extents)

    @property
    def declared(self) -> ShapedType:
        extents = [n if isinstance(n, int) else None for n in self.shape or ()]
        return ShapedType(None if self.shape is None else extents, self.dtype)

    @property
    def plain(self) -> TensorType:
        """The same memory in a type that back ends know."""
        return TensorType(self.dtype.plain, self.extents + (2,) * self.dtype.is_complex)

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(n, int) for n in self.shape)

    @property
    def extents(self) -> Shape:
        assert self.shape is not None
        return self.shape

    def __repr__(self) -> str:
        return f"{self.dtype}{'[...]' if self.shape is None else list(self.shape)}"


def as_int(value: Any, what: str) -> Int:
    """A user's integer, or a size that a composition has passed on."""
    if isinstance(value, Integer):
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise ShapeError(f"{what} must be an integer, not {value!r}") from None


def class_name(value: object) -> str:
    """For messages. The package tells another library's `Tensor` from ours."""
    package = type(value).__module__.partition(".")[0]
    return f"{package}.{type(value).__name__}".removeprefix("builtins.")


def as_sequence(value: Any) -> Sequence[Any]:
    """Lets a single value stand for a sequence of one."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return value if isinstance(value, list | tuple | range) else (value,)


def shapes_differ(a: Shape, b: Shape) -> bool:
    """Whether two shapes are known to be different."""
    pairs = zip(a, b, strict=False)
    return len(a) != len(b) or any(n is not UNKNOWN and m != n for m, n in pairs)


def same_type(a: TensorType, b: TensorType) -> bool:
    """Whether two types are identical, down to what they leave open."""
    if a.dtype is not b.dtype or a.shape is None or b.shape is None:
        return a.dtype is b.dtype and a.shape is b.shape
    return len(a.shape) == len(b.shape) and all(map(same, a.shape, b.shape))


def covering_type(a: TensorType, b: TensorType) -> TensorType:
    """What two types of the same elements agree on."""
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return TensorType(a.dtype, None)
    pairs = zip(a.shape, b.shape, strict=True)
    return TensorType(a.dtype, tuple(m if same(m, n) else UNKNOWN for m, n in pairs))
