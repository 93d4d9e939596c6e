"""Tensors made from their elements' own indices."""

from __future__ import annotations

from stitchwork.errors import ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType, DTypeLike, Number, as_dtype
from stitchwork.loops.indexing import Shape
from stitchwork.loops.integers import Int
from stitchwork.ops.arguments import as_axis, as_shape, replaced, require_integers
from stitchwork.ops.casts import astype
from stitchwork.ops.comparison import equal, where
from stitchwork.ops.creation import coordinate, full
from stitchwork.ops.shapes import expand_dims


def _coordinates(like: Tensor, shape: Shape, axis: int) -> Tensor:
    if shape[axis] > 2**31:
        raise ShapeError("an index among more than 2**31 does not fit int32")
    return coordinate(like.graph, shape, axis)


@composite(dtypes=lambda **_: [DType.int32])
def coordinates_like(x: Tensor, axis: int) -> Tensor:
    """In the shape of `x`, each element's int32 index along `axis`."""
    return _coordinates(x, x.extents, as_axis(axis, len(x.extents)))


@composite(dtypes=lambda dtype, **_: [as_dtype(dtype)])
def one_hot(
    indices: Tensor,
    depth: Int,
    *,
    axis: int = -1,
    dtype: DTypeLike = DType.float32,
    on_value: Number = 1,
    off_value: Number = 0,
) -> Tensor:
    """A new axis of `depth` values for each index: `on_value` there, and `off_value` elsewhere.

    An index out of range, or negative, gives only `off_value`.
    """
    require_integers(indices, "indices")
    rank = len(indices.extents) + 1
    axis = as_axis(axis, rank)
    places = _coordinates(indices, as_shape(replaced((1,) * rank, axis, depth)), axis)
    is_on = equal(expand_dims(astype(indices, DType.int64), axis), astype(places, DType.int64))
    on, off = (full(indices.graph, (), value, as_dtype(dtype)) for value in (on_value, off_value))
    return where(is_on, on, off)
