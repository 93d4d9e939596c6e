"""Strided slices, by TensorFlow's rules, with their gradients and updates."""

from __future__ import annotations

from typing import Any

import stitchwork as sw
from stitchwork.objc.graph.recording import entries, fill, op, signed

_FAR = 2**31 - 1
_MASKS = "startMask:endMask:squeezeMask:"


def _key(rank: int | None, *arguments: Any) -> list[Any]:
    """From starts, ends, strides and maybe three masks; or from starts, sizes and one mask."""
    starts = entries(arguments[0], rank)
    ends, masks = entries(arguments[1], len(starts)), arguments[3:] or (0, 0, 0)
    if by_size := isinstance(arguments[2], int):
        steps, masks = [1] * len(starts), (0, 0, arguments[2])
    else:
        steps = entries(arguments[2], len(starts))
    if not len(starts) == len(ends) == len(steps):
        raise sw.ShapeError("a slice needs equally many starts, ends and strides")
    key = []
    for axis, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        is_open_start, is_open_end, is_squeezed = (mask >> axis & 1 for mask in masks)
        end = _end(start, end) if by_size else end
        part = slice(None if is_open_start else start, None if is_open_end else end, step)
        key.append(start if is_squeezed else part)
    return key


def _end(start: Any, size: Any) -> Any:
    """A negative size goes to the end, and so may one that counts from there."""
    if isinstance(start, int) and isinstance(size, int):
        return _FAR if size < 0 or start < 0 <= start + size else start + size
    start, size = (x if isinstance(x, int) else sw.astype(x, sw.int64) for x in (start, size))
    reaches_end = sw.logical_or(size < 0, sw.logical_and(start < 0, start + size >= 0))
    return sw.where(reaches_end, _FAR, start + size)


@op(
    "sliceTensor:starts:ends:strides:",
    f"sliceTensor:starts:ends:strides:{_MASKS}",
    f"sliceTensor:startTensor:endTensor:strideTensor:{_MASKS}",
    "sliceTensor:startTensor:sizeTensor:squeezeMask:",
)
def strided_slice(x: sw.Tensor, *arguments: Any) -> sw.Tensor:
    key = _key(x.ndim, *arguments)
    x = x[tuple(part if isinstance(part, slice) else slice(None) for part in key)]
    # Square brackets take one tensor index at a time.
    for axis in reversed([k for k, part in enumerate(key) if not isinstance(part, slice)]):
        x = x[(*[slice(None)] * axis, key[axis])]
    return x


@op("sliceTensor:dimension:start:length:")
def slice_of_length(x: sw.Tensor, axis: int, start: int, length: int) -> sw.Tensor:
    moved = sw.moveaxis(x, axis := signed(axis), 0)
    extent = moved.shape and moved.shape[0]
    first = start + extent if extent and start < 0 else start
    if length < 0 or (isinstance(extent, int) and not 0 <= first <= extent - length):
        raise sw.ShapeError(
            f"{length} elements from {start} do not lie within axis {axis} of {x!r}"
        )
    return sw.moveaxis(moved[start : _end(start, length)], 0, axis)


@op(
    "sliceUpdateDataTensor:updateTensor:starts:ends:strides:",
    f"sliceUpdateDataTensor:updateTensor:starts:ends:strides:{_MASKS}",
    "sliceUpdateDataTensor:updateTensor:startsTensor:endsTensor:stridesTensor:",
    f"sliceUpdateDataTensor:updateTensor:startsTensor:endsTensor:stridesTensor:{_MASKS}",
)
def slice_update(x: sw.Tensor, update: sw.Tensor, *arguments: Any) -> sw.Tensor:
    return sw.slice_update(x, tuple(_key(x.ndim, *arguments)), update)


@op(
    "sliceGradientTensor:fwdInShapeTensor:starts:ends:strides:",
    f"sliceGradientTensor:fwdInShapeTensor:starts:ends:strides:{_MASKS}",
    f"sliceGradientTensor:fwdInShapeTensor:startTensor:endTensor:strideTensor:{_MASKS}",
    "sliceGradientTensor:fwdInShapeTensor:startTensor:sizeTensor:squeezeMask:",
)
def slice_gradient(gradient: sw.Tensor, shape: sw.Tensor, *arguments: Any) -> sw.Tensor:
    return slice_update(fill(shape, 0, gradient.dtype), gradient, *arguments)
