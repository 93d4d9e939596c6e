"""Tensors made from attributes, shapes and positions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import stitchwork as sw
from stitchwork.errors import OnnxError
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import working_type
from stitchwork.onnx.sizes import (
    as_tensor,
    as_type,
    greatest,
    iota,
    is_exactly,
    number,
    static_shape,
    together,
)
from stitchwork.onnx.translators import Node, translates
from stitchwork.onnx.types import dtype_of

_LITERALS = {
    **dict.fromkeys(("value", "sparse_value")),
    **dict.fromkeys(("value_float", "value_floats"), sw.float32),
    **dict.fromkeys(("value_int", "value_ints"), sw.int64),
}


@translates("Constant")
def constant(*, node: Node, **attributes: Any) -> Tensor:
    ((name, value),) = attributes.items()
    if name not in _LITERALS:
        raise OnnxError("the element type STRING is not supported")
    return node.graph.constant(value, _LITERALS[name])


@translates("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: NDArray[Any] | None = None) -> Tensor:
    fill = shape.graph.constant(np.float32(0) if value is None else value.reshape(()))
    return sw.broadcast_to(fill, together(shape))


@translates("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    static = static_shape(x)
    if static is not None and None not in static[start:end]:
        return x.graph.constant(np.array(static[start:end], np.int64))
    whole = sw.astype(sw.shape(x), sw.int64)
    return whole if (start, end) == (0, None) else whole[start:end]


@translates("Size")
def size_of(x: Tensor) -> Tensor:
    return sw.reshape(sw.prod(shape_of(x)), ())


@translates("Range")
def range_of(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    graph, dtype = start.graph, working_type(start.dtype)
    first, last, step = number(start), number(limit), number(delta)
    if is_exactly(step, 0):
        raise OnnxError("the step cannot be 0")
    if dtype.is_float:
        span = as_tensor(last, graph, dtype) - as_tensor(first, graph, dtype)
        count = number(sw.astype(sw.ceil(span / as_tensor(step, graph, dtype)), sw.int64))
    else:
        count = last if is_exactly(first, 0) else last - first
        count, dtype = count if is_exactly(step, 1) else -(-count // step), sw.int64
    values = iota(graph, greatest(count, 0), dtype)
    values = values if is_exactly(step, 1) else values * as_tensor(step, graph, dtype)
    values = values if is_exactly(first, 0) else values + as_tensor(first, graph, dtype)
    return as_type(values, start.dtype)


def _diagonal_numbers(x: Tensor) -> Tensor:
    return sw.astype(sw.coordinates_like(x, -1) - sw.coordinates_like(x, -2), sw.int64)


@translates("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    return as_type(sw.equal(_diagonal_numbers(x), k), dtype_of(dtype) if dtype else x.dtype)


@translates("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    numbers, edge = _diagonal_numbers(x), 0 if k is None else number(k)
    return sw.where(numbers >= edge if upper else numbers <= edge, x, sw.zeros_like(x))


@translates("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count, indices = number(as_type(depth, sw.int64)), as_type(indices, sw.int64)
    indices = sw.where(indices < 0, indices + count, indices)
    is_on = sw.one_hot(indices, count, axis=axis, dtype=sw.bool, on_value=True, off_value=False)
    return sw.where(is_on, values[1], values[0])
