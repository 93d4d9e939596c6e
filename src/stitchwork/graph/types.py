"""The static type of a tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stitchwork.errors import ShapeError
from stitchwork.loops.dtypes import DType
from stitchwork.loops.indexing import Shape
from stitchwork.loops.integers import Int, Integer

MAX_RANK = 16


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
    return len(a) != len(b) or any(m != n for m, n in zip(a, b, strict=True))
