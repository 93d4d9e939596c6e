"""Reading at indices that come from data, and its transpose. No index leaves its tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stitchwork.errors import ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import Elements, InputGradients, Primitive, Structured
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import as_int, shapes_differ
from stitchwork.loops.dtypes import DType
from stitchwork.loops.evaluator import evaluation_type
from stitchwork.loops.foldings import Folding
from stitchwork.loops.indexing import Index, Shape, is_empty
from stitchwork.loops.integers import Int, same
from stitchwork.loops.scalars import Scalar, const, convert, select
from stitchwork.ops.arguments import (
    as_axis,
    broadcast_shapes,
    replaced,
    require_integers,
)
from stitchwork.ops.arithmetic import divide_no_nan
from stitchwork.ops.casts import astype, narrowed, widened
from stitchwork.ops.comparison import equal, where
from stitchwork.ops.creation import full, ones_like
from stitchwork.ops.reductions import product_of_others
from stitchwork.ops.rows import Pick, confined
from stitchwork.ops.views import Broadcast, Reshape, broadcast_index


@dataclass(frozen=True)
class Gather(Primitive):
    """`y[o, j, i] = x[o, indices[o, j, i], i]`, or 0 where the index is out of range.

    Along the other axes the indices may have extent 1, which spares the gradient some work.
    """

    axis: int
    is_linear = True

    def shape(self, x: Shape, indices: Shape) -> Shape:
        return replaced(x, self.axis, indices[self.axis])

    def lower(self, at: Index, x: Elements, indices: Elements) -> Scalar:
        length = x.shape[self.axis]
        if length == 0:
            return const(0, x.dtype)
        index = indices(broadcast_index(at, self.shape(x.shape, indices.shape), indices.shape))
        safe, is_valid = confined(convert(index, DType.int64), length)
        return select(is_valid, x(replaced(at, self.axis, safe)), 0)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor, indices: Tensor) -> InputGradients:
        return [scatter_fold(grad, indices, self.axis, x.extents[self.axis]), None]


@dataclass(frozen=True)
class Scatter(Structured):
    """`y[o, r, i]` folds each `updates[o, j, i]` whose `indices[o, j, i]` is r, for r < `length`.

    The updates have a working type. The indices' last extent may be 1, so that each is for a whole
    slice. It gives the same bits on every run.
    """

    fold: Folding
    length: Int

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return self.fold is Folding.ADD

    def shape(self, updates: Shape, indices: Shape) -> Shape:
        return replaced(updates, 1, self.length)

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        (updates, indices), dtype = operands, DType[result.dtype.name]
        indices = np.broadcast_to(indices.astype(np.int64), updates.shape)
        totals = np.full(result.shape, self.fold.start(dtype), evaluation_type(dtype))
        is_valid = (indices >= 0) & (indices < result.shape[1])
        outer, _, inner = np.nonzero(is_valid)
        self.fold.ufunc.at(totals, (outer, indices[is_valid], inner), updates[is_valid])
        result[...] = totals

    def gradient(self, grad: Tensor, result: Tensor, *inputs: Tensor) -> InputGradients:
        updates, indices = inputs

        def back(y: Tensor) -> Tensor:
            return Gather(1)(y, indices)

        def total(x: Tensor) -> Tensor:
            return back(scatter_fold(x, indices, 1, self.length))

        if self.fold is Folding.ADD:
            return [back(grad), None]
        if self.fold is Folding.MULTIPLY:
            others = product_of_others(updates, lambda x: back(self(x, indices)), total)
            return [where(back(ones_like(result)) > 0, back(grad) * others, 0), None]
        is_chosen = equal(updates, back(result))
        shares = divide_no_nan(back(grad), total(astype(is_chosen, updates.dtype)))
        return [where(is_chosen, shares, 0), None]


def around(shape: Shape, axis: int) -> Shape:
    """The same elements in three axes, with this one in the middle."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def scatter_fold(
    updates: Tensor, indices: Tensor, axis: int, length: Int, fold: Folding = Folding.ADD
) -> Tensor:
    """`Scatter` along any axis, of any types. The indices have the updates' rank, and broadcast."""
    require_integers(indices, "indices")
    shape = replaced(updates.extents, axis, length)
    if is_empty((*updates.extents, length)):
        return full(updates.graph, shape, fold.start(updates.dtype), updates.dtype)
    trailing = indices.extents[axis + 1 :]
    is_by_slice = all(same(extent, 1) for extent in trailing)
    spread = (*updates.extents[: axis + 1], *trailing) if is_by_slice else updates.extents
    operands = widened(updates), Broadcast(spread)(indices)
    totals = Scatter(fold, length)(*(Reshape(around(x.extents, axis))(x) for x in operands))
    return narrowed(Reshape(shape)(totals), updates.dtype)


def flat_indices(shape: Shape, indices: Tensor, batch_dims: int) -> tuple[Tensor, Shape, Shape]:
    """Tuples of indices as positions `[B, Q, 1]`, with -1 for one that is out of range.

    Also `shape` as the `[B, positions, slice]` that they index, and the shape of the slices.
    """
    shared = int(as_int(batch_dims, "batch_dims"))
    if not 0 <= shared < len(indices.extents) or shapes_differ(
        shape[:shared], indices.extents[:shared]
    ):
        raise ShapeError(f"both tensors must share {shared} batch axes, ahead of the indices' last")
    *picks, depth = indices.extents
    end = shared + int(depth)
    if end > len(shape):
        raise ShapeError(f"{depth} indices are too many for a tensor of rank {len(shape)}")
    wide, flat = _as_int64(indices), full(indices.graph, tuple(picks), 0, DType.int64)
    for k, extent in enumerate(shape[shared:end]):
        index = wide[..., k]
        flat = where((flat >= 0) & (index >= 0) & (index < extent), flat * extent + index, -1)
    batch = math.prod(shape[:shared])
    return (
        Reshape((batch, math.prod(picks[shared:]), 1))(flat),
        (batch, math.prod(shape[shared:end]), math.prod(shape[end:])),
        (*picks, *shape[end:]),
    )


def _as_int64(indices: Tensor) -> Tensor:
    require_integers(indices, "indices")
    return astype(indices, DType.int64)


def _counted_from_start(indices: Tensor, length: Int) -> Tensor:
    wide = _as_int64(indices)
    return where(wide < 0, wide + length, wide) if indices.dtype.is_signed else wide


@composite()
def gather(x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    """Slices of `x` along `axis`. Indices out of range, negative ones too, give 0.

    The first `batch_dims` axes are shared with `indices`, and the result's shape is
    `x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1:]`.
    """
    axis, shared = as_axis(axis, len(x.extents)), int(as_int(batch_dims, "batch_dims"))
    if not 0 <= shared <= axis or shapes_differ(x.extents[:shared], indices.extents[:shared]):
        raise ShapeError(f"both tensors must share {shared} batch axes, ahead of axis {axis}")
    require_integers(indices, "indices")
    if not indices.extents:
        return Pick(axis)(x, _as_int64(indices))
    picked = indices.extents[shared:]
    count, trailing = math.prod(picked), len(x.extents) - axis - 1
    lined_up = Reshape((*x.extents[:shared], *[1] * (axis - shared), count, *[1] * trailing))
    return Reshape(replaced(x.extents, axis, *picked))(Gather(axis)(x, lined_up(indices)))


@composite()
def gather_along_axis(x: Tensor, indices: Tensor, *, axis: int = -1) -> Tensor:
    """`y[..., j, ...] = x[..., indices[..., j, ...], ...]`. Out of range, or negative, gives 0."""
    axis = as_axis(axis, len(x.extents))
    if len(indices.extents) != len(x.extents):
        raise ShapeError("the indices must have the rank of the tensor")
    others = broadcast_shapes(replaced(x.extents, axis, 1), replaced(indices.extents, axis, 1))
    require_integers(indices, "indices")
    return Gather(axis)(Broadcast(replaced(others, axis, x.extents[axis]))(x), indices)


@composite()
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """`y[b, q] = x[b, *indices[b, q]]`, or 0 if out of range. b is the first `batch_dims` axes.

    The last axis of `indices` holds one index for each of the axes of `x` that follow b.
    """
    flat, as_rank_3, slices = flat_indices(x.extents, indices, batch_dims)
    return Reshape(slices)(gather_along_axis(Reshape(as_rank_3)(x), flat, axis=1))


@composite()
def take(x: Tensor, indices: Tensor, *, axis: int | None = None) -> Tensor:
    """`gather`, with negative indices counting from the end. Without `axis`, `x` is flattened."""
    if axis is None:
        x, axis = Reshape((math.prod(x.extents),))(x), 0
    length = x.extents[as_axis(axis, len(x.extents))]
    return gather(x, _counted_from_start(indices, length), axis=axis)


@composite()
def take_along_axis(x: Tensor, indices: Tensor, *, axis: int = -1) -> Tensor:
    """`gather_along_axis`, with negative indices counting from the end."""
    length = x.extents[as_axis(axis, len(x.extents))]
    return gather_along_axis(x, _counted_from_start(indices, length), axis=axis)
