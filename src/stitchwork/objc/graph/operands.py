"""What the rows of several families do with their operands."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import stitchwork as sw
from stitchwork.objc.bridge.data_types import bits_of
from stitchwork.objc.graph.recording import Row, current_operation, graph

MOST_ENTRIES = 32
"""Of a tensor that gives axes or sizes."""


def constant(values: Any, dtype: sw.DType) -> sw.Tensor:
    """One that may give axes or sizes is remembered with its values."""
    tensor, array = graph().constant(values, dtype), np.asarray(values)
    if array.size <= MOST_ENTRIES and array.ndim <= 1 and "int" in dtype.name:
        current_operation()._contents.integers[tensor] = array.ravel().tolist()
    return tensor


def entries(vector: list[int] | sw.Tensor, count: int | None = None) -> list[Any]:
    """A list's items, or a tensor's."""
    if isinstance(vector, list):
        return vector
    length, *others = (None,) if vector.shape is None else vector.shape or (1,)
    if others or (length := count if length is None else length) is None:
        raise sw.ShapeError(f"{vector!r} must be a vector whose length is known")
    return list(sw.reshape(vector, length))


def fixed_shape(x: sw.Tensor) -> tuple[int | None, ...] | None:
    """The extents that a row may rely on. In a loop, any may change from trip to trip."""
    if current_operation()._contents.open_blocks:
        return None if x.ndim is None else (None,) * x.ndim
    return x.shape


def extent(x: sw.Tensor, axis: int) -> Any:
    """As an int if it is fixed."""
    shape = fixed_shape(x) or ()
    known = shape[axis] if -len(shape) <= axis < len(shape) else None
    return sw.shape(x)[axis] if known is None else known


def extents(x: sw.Tensor) -> Any:
    """A list, or a tensor if the rank is unknown."""
    return sw.shape(x) if x.ndim is None else [extent(x, k) for k in range(x.ndim)]


def required(shape: Any) -> Any:
    if shape is None:
        raise sw.ShapeError(f"{current_operation().name()}: the shape cannot be nil")
    return shape


def output_shape(shape: Any, like: sw.Tensor) -> Any:
    """In a list, -1 is the extent that `like` has there."""
    if isinstance(required(shape), sw.Tensor):
        return shape
    return [extent(like, k) if n == -1 else n for k, n in enumerate(shape)]


def fill(shape: Any, value: complex = 0, dtype: sw.DType = sw.int32) -> sw.Tensor:
    """`value` in a shape, which may be a tensor."""
    return sw.broadcast_to(graph().constant(as_element(value, dtype), dtype), required(shape))


def as_element(value: complex, dtype: sw.DType) -> Any:
    """A C double as a cast would convert it."""
    if isinstance(value, complex) or not ("int" in dtype.name or dtype is sw.bool):
        return value
    if dtype is sw.bool:
        return bool(value)
    span = 2 ** bits_of(dtype)
    low = 0 if dtype.name.startswith("u") else -span // 2
    return 0 if math.isnan(value) else int(min(max(value, low), low + span - 1))


def shaped_like(y: sw.Tensor, shape: Any, both: str) -> sw.Tensor:
    """`y`, which must have this shape. Of dynamic extents, a run checks the product."""
    if isinstance(shape, list) and (own := fixed_shape(y)) is not None:
        wanted = [n if isinstance(n, int) else None for n in shape]
        agree = (a == b or None in (a, b) for a, b in zip(own, wanted, strict=False))
        if len(own) != len(wanted) or not all(agree):
            name = current_operation().name()
            raise sw.ShapeError(f"{name}: {both} must agree, but have {list(own)} and {wanted}")
    return sw.reshape(y, shape)


def pullback(row: Row, gradient: sw.Tensor, *operands: Any, wrt: int = 0, **options: Any) -> Any:
    """`sw.pullback`, but the incoming gradient does not broadcast."""

    def forward(*operands: Any) -> sw.Tensor:
        both = "the forward op's result and the incoming tensor"
        return shaped_like(row(*operands, **options), extents(gradient), both)

    return sw.pullback(forward, gradient, *operands, wrt=wrt)


def gradient_of(row: Row) -> Row:
    """From a row, that of the op's gradient, which takes the incoming gradient first."""

    def backward(gradient: sw.Tensor, x: sw.Tensor, *arguments: Any, **options: Any) -> Any:
        if x.dtype is not gradient.dtype:  # One of integers would pass for a shape.
            raise sw.DTypeError(f"the gradient is {gradient.dtype}, and the source {x.dtype}")
        return pullback(row, gradient, x, *arguments, **options)

    return backward
