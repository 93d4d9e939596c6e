"""Strided slices, by TensorFlow's rules, with their gradients and updates."""

from __future__ import annotations

from typing import Any, NamedTuple

import stitchwork as sw
from stitchwork.objc.graph.operands import entries, extent, extents, fill, shaped_like
from stitchwork.objc.graph.recording import op

_FAR = 2**62
_MASKS = "startMask:endMask:squeezeMask:"


class _Slice(NamedTuple):
    key: tuple[slice, ...]
    dropped: list[int]
    """The axes of which it keeps one element."""


def _slice(rank: int | None, starts: Any, *arguments: Any) -> _Slice:
    """After the starts come ends, strides and maybe three masks; or sizes and the squeeze mask."""
    starts = entries(starts, rank)
    ends = entries(arguments[0], len(starts))
    if by_size := isinstance(arguments[1], int):
        steps, masks = [1] * len(starts), (0, 0, arguments[1])
    else:
        steps, masks = entries(arguments[1], len(starts)), arguments[2:] or (0, 0, 0)
    if not len(starts) == len(ends) == len(steps):
        raise sw.ShapeError("a slice needs equally many starts, ends and strides")
    open_starts, open_ends, dropped = (
        [axis for axis in range(len(starts)) if mask >> axis & 1] for mask in masks
    )

    def part(axis: int) -> slice:
        start, end = starts[axis], ends[axis]
        if axis in dropped or by_size:
            return _run(start, 1 if axis in dropped else end)
        return slice(
            None if axis in open_starts else start, None if axis in open_ends else end, steps[axis]
        )

    return _Slice(tuple(map(part, range(len(starts)))), dropped)


def _run(start: Any, size: Any) -> slice:
    """A negative size goes to the end, and so may a start that counts from there."""
    if isinstance(start, int) and isinstance(size, int):
        return slice(start, None if size < 0 or start < 0 <= start + size else start + size)
    first, size = (
        fill((), x, sw.int64) if isinstance(x, int) else sw.astype(x, sw.int64)
        for x in (start, size)
    )
    reaches_end = (size < 0) | (first < 0) & (first + size >= 0)
    return slice(start, sw.where(reaches_end, _FAR, first + size))


@op(
    f"sliceTensor:starts:ends:strides:[{_MASKS}]",
    f"sliceTensor:startTensor:endTensor:strideTensor:{_MASKS}",
    "sliceTensor:startTensor:sizeTensor:squeezeMask:",
)
def strided_slice(x: sw.Tensor, *arguments: Any) -> sw.Tensor:
    key, dropped = _slice(x.ndim, *arguments)
    return sw.squeeze(x[key], dropped) if dropped else x[key]


@op("sliceTensor:dimension:start:length:")
def slice_of_length(x: sw.Tensor, axis: int, start: int, length: int) -> sw.Tensor:
    moved = sw.moveaxis(x, axis, 0)
    if length < 0 or (
        isinstance(whole := extent(moved, 0), int)
        and not 0 <= start + whole * (start < 0) <= whole - length
    ):
        raise sw.ShapeError(f"{length} elements from {start} are not within axis {axis} of {x!r}")
    (exactly,) = sw.split(moved[_run(start, length)], [length])  # Where a slice would be clamped.
    return sw.moveaxis(exactly, 0, axis)


@op(
    f"sliceUpdateDataTensor:updateTensor:starts:ends:strides:[{_MASKS}]",
    f"sliceUpdateDataTensor:updateTensor:startsTensor:endsTensor:stridesTensor:[{_MASKS}]",
)
def slice_update(x: sw.Tensor, update: sw.Tensor, *arguments: Any) -> sw.Tensor:
    key, dropped = _slice(x.ndim, *arguments)
    if dropped:
        kept = extents(strided_slice(x, *arguments))
        update = sw.expand_dims(sw.broadcast_to(update, kept), dropped)
    return sw.slice_update(x, key, update)


@op(
    f"sliceGradientTensor:fwdInShapeTensor:starts:ends:strides:[{_MASKS}]",
    f"sliceGradientTensor:fwdInShapeTensor:startTensor:endTensor:strideTensor:{_MASKS}",
    "sliceGradientTensor:fwdInShapeTensor:startTensor:sizeTensor:squeezeMask:",
)
def slice_gradient(gradient: sw.Tensor, shape: Any, *arguments: Any) -> sw.Tensor:
    zeros = fill(shape, 0, gradient.dtype)
    kept = extents(strided_slice(zeros, *arguments))
    return slice_update(
        zeros, shaped_like(gradient, kept, "the gradient and the slice"), *arguments
    )
