"""Combining updates into a tensor at indices that come from data. No index leaves its tensor."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from stitchwork.errors import DTypeError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import as_int, as_sequence, shapes_differ
from stitchwork.loops.dtypes import DType, finite_range
from stitchwork.loops.foldings import Folding
from stitchwork.loops.indexing import Shape
from stitchwork.loops.integers import Int
from stitchwork.loops.scalars import const
from stitchwork.ops.arguments import as_axis, as_mode, common_dtype, replaced, require_numbers
from stitchwork.ops.arithmetic import abs, maximum, minimum
from stitchwork.ops.casts import astype, narrowed, widened
from stitchwork.ops.comparison import where
from stitchwork.ops.creation import Full, coordinate, full
from stitchwork.ops.gather import Gather, flat_indices, scatter_fold
from stitchwork.ops.views import Reshape


class ScatterMode(enum.Enum):
    """How an update meets the value at its index. Minimum and maximum skip NaN."""

    ADD = 0
    SUB = 1
    MUL = 2
    DIV = 3
    MIN = 4
    MAX = 5
    SET = 6
    """Of several updates at one index, the last wins."""


def _combined(x: Tensor, indices: Tensor, updates: Tensor, axis: int, mode: ScatterMode) -> Tensor:
    """`indices` has the rank of `updates`, and broadcasts to it."""
    common_dtype(x.dtype, updates.dtype)
    length = x.extents[axis]

    def folded(values: Tensor, folding: Folding) -> Tensor:
        return scatter_fold(values, indices, axis, length, folding)

    if mode is ScatterMode.SET:
        if indices.extents[axis] > 2**31:
            raise ShapeError("more than 2**31 updates along the axis are too many to set")
        last = folded(coordinate(x.graph, indices.extents, axis), Folding.MAXIMUM)
        return where(last >= 0, Gather(axis)(updates, last), x)
    require_numbers(x)
    if mode in (ScatterMode.ADD, ScatterMode.SUB):
        total = folded(widened(updates), Folding.ADD)
        if mode is ScatterMode.ADD and _is_zeros(x):
            return narrowed(total, x.dtype)
        y = widened(x) + total if mode is ScatterMode.ADD else widened(x) - total
        return narrowed(y, x.dtype)
    if x.dtype.is_complex:
        raise DTypeError(f"mode {mode.name.lower()!r} is not defined for {x.dtype}")
    if mode is ScatterMode.MIN:
        least = folded(updates, Folding.FMIN if x.dtype.is_float else Folding.MINIMUM)
        return minimum(x, least, propagate_nan=False)
    if mode is ScatterMode.MAX:
        greatest = folded(updates, Folding.FMAX if x.dtype.is_float else Folding.MAXIMUM)
        return maximum(x, greatest, propagate_nan=False)

    # The updates' own product may be out of the type's range where the result is not.
    wide = DType.float64 if x.dtype.is_float else DType.int64 if x.dtype.is_signed else DType.uint64
    product = folded(astype(updates, wide), Folding.MULTIPLY)
    y = astype(x, wide) * product if mode is ScatterMode.MUL else astype(x, wide) / product
    if mode is ScatterMode.DIV and x.dtype.is_integer:
        # Truncating divisions in turn are one by the product, unless that has wrapped around.
        unwrapped = folded(astype(updates, DType.float64), Folding.MULTIPLY)
        y = where(abs(unwrapped - astype(product, DType.float64)) < 2**62, y, 0)
    return astype(y, x.dtype)


def _is_zeros(x: Tensor) -> bool:
    return isinstance(op := x.node.op, Full) and op.value is const(0, x.dtype)


def _target(x: Tensor | Sequence[Int], updates: Tensor, mode: ScatterMode) -> Tensor:
    """`x`, or for a shape, the value that the first update replaces."""
    if isinstance(x, Tensor):
        return x
    shape = tuple(as_int(extent, "an extent") for extent in as_sequence(x))
    if any(extent < 0 for extent in shape):
        raise ShapeError(f"shape {list(shape)} cannot have a negative extent")
    if mode in (ScatterMode.MIN, ScatterMode.MAX):
        require_numbers(updates)
        start = finite_range(updates.dtype)[mode is ScatterMode.MIN]
    else:
        start = int(mode in (ScatterMode.MUL, ScatterMode.DIV))
    return full(updates.graph, shape, start, updates.dtype)


def _zero_where_untouched(y: Tensor, indices: Tensor, axis: int, mode: ScatterMode) -> Tensor:
    if mode in (ScatterMode.ADD, ScatterMode.SUB, ScatterMode.SET):
        return y
    ones = full(y.graph, indices.extents, 1, DType.int32)
    return where(scatter_fold(ones, indices, axis, y.extents[axis], Folding.MAXIMUM) > 0, y, 0)


def _lined_up(x: Tensor, updates: Tensor, axis: int) -> tuple[int, Shape]:
    """The axis, and the shape of a vector that lies along it."""
    axis, shape = as_axis(axis, len(x.extents)), updates.extents
    if len(shape) != len(x.extents) or shapes_differ(
        replaced(x.extents, axis), replaced(shape, axis)
    ):
        raise ShapeError(f"the updates may differ from the tensor only along axis {axis}")
    return axis, replaced((1,) * len(shape), axis, shape[axis])


_of_updates = composite(dtypes=lambda updates, **_: [updates.dtype])


@_of_updates
def scatter(
    x: Tensor | Sequence[Int],
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    mode: ScatterMode | str = "add",
) -> Tensor:
    """`x` with slice j of `updates` combined into slice `indices[j]`, along `axis`.

    Every duplicate is applied. Indices out of range, negative ones too, are skipped. If `x` is a
    shape, as a list or a tuple, the fold starts as in `scatter_along_axis`, but what no update
    reaches is 0.
    """
    target = _target(x, updates, mode := as_mode(mode, ScatterMode))
    axis, vector = _lined_up(target, updates, axis)
    if shapes_differ(indices.extents, vector[axis : axis + 1]):
        raise ShapeError(f"the indices must have shape [{vector[axis]}]")
    y = _combined(target, indices := Reshape(vector)(indices), updates, axis, mode)
    return y if target is x else _zero_where_untouched(y, indices, axis, mode)


@_of_updates
def scatter_along_axis(
    x: Tensor | Sequence[Int],
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = -1,
    mode: ScatterMode | str = "add",
) -> Tensor:
    """`scatter` with an index for each element of `updates`: the reverse of `gather_along_axis`.

    If `x` is a shape, every element starts as 0, or 1 for "mul" and "div", or the type's
    greatest finite value for "min" and its lowest for "max".
    """
    target = _target(x, updates, mode := as_mode(mode, ScatterMode))
    axis, _ = _lined_up(target, updates, axis)
    if shapes_differ(indices.extents, updates.extents):
        raise ShapeError("the indices must have the shape of the updates")
    return _combined(target, indices, updates, axis, mode)


@_of_updates
def scatter_nd(
    x: Tensor | Sequence[Int],
    indices: Tensor,
    updates: Tensor,
    *,
    batch_dims: int = 0,
    mode: ScatterMode | str = "add",
) -> Tensor:
    """`scatter` along several axes: the reverse of `gather_nd`, whose result `updates` is like."""
    target = _target(x, updates, mode := as_mode(mode, ScatterMode))
    flat, as_rank_3, slices = flat_indices(target.extents, indices, batch_dims)
    if shapes_differ(updates.extents, slices):
        raise ShapeError(f"the updates must have shape {list(slices)}")
    rows = Reshape((*flat.extents[:2], as_rank_3[2]))(updates)
    y = _combined(Reshape(as_rank_3)(target), flat, rows, 1, mode)
    return Reshape(target.extents)(y if target is x else _zero_where_untouched(y, flat, 1, mode))


@composite()
def scatter_add(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0) -> Tensor:
    """`x` with `updates` added along `axis`. Duplicates add up; indices out of range are skipped.

    `indices` has the shape of `updates`, or rank 1 with one entry per slice of `updates`.
    """
    axis, vector = _lined_up(x, updates, axis)
    if not shapes_differ(indices.extents, vector[axis : axis + 1]):
        indices = Reshape(vector)(indices)
    elif shapes_differ(indices.extents, updates.extents):
        raise ShapeError(f"the indices must have shape {list(updates.extents)} or [{vector[axis]}]")
    return _combined(x, indices, updates, axis, ScatterMode.ADD)
