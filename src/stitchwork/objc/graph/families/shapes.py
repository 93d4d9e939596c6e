"""Reshaping, joining, padding and casts."""

from __future__ import annotations

from typing import Any

import numpy as np

import stitchwork as sw
from stitchwork.objc.graph.operands import (
    as_element,
    constant,
    entries,
    fill,
    fixed_shape,
    gradient_of,
    required,
)
from stitchwork.objc.graph.recording import Row, op, ops


@op("transposeTensor:dimension:withDimension:")
def swap_axes(x: sw.Tensor, a: int, b: int) -> sw.Tensor:
    is_same = a == b or (abs(a - b) == x.ndim and min(a, b) < 0 <= max(a, b))
    return sw.moveaxis(x, a, b) if is_same else sw.moveaxis(x, (a, b), (b, a))


@op("reverseTensor:", "reverseTensor:axes[Tensor]:")
def reverse(x: sw.Tensor, axes: Any = None) -> sw.Tensor:
    is_empty = axes.shape == (0,) if isinstance(axes, sw.Tensor) else not axes
    return sw.flip(x, axis=None if is_empty else axes)


@op("shapeOfTensor:")
def shape_of(x: sw.Tensor) -> sw.Tensor:
    """A constant keeps later shapes static."""
    shape = fixed_shape(x)
    if shape is None or None in shape:
        return sw.shape(x)
    return constant(np.array(shape, np.int32), sw.int32)


@op("padTensor:withPaddingMode:leftPadding:rightPadding:constantValue:")
def pad(x: sw.Tensor, mode: Any, left: list[int], right: list[int], value: float = 0) -> sw.Tensor:
    if len(left) != len(right) or x.ndim not in (None, len(left)):
        raise sw.ShapeError("the left and the right padding must both have an entry for each axis")
    widths = list(zip(left, right, strict=True))
    y = sw.pad(x, widths, mode=mode, value=as_element(value, x.dtype))
    if (kind := sw.PaddingMode(mode)) in (sw.PaddingMode.REFLECT, sw.PaddingMode.SYMMETRIC):
        for extent, pair in zip(fixed_shape(x) or (), widths, strict=False):
            if extent and max(pair) > (most := extent - (kind is sw.PaddingMode.REFLECT)):
                raise sw.ShapeError(f"this mode pads an extent of {extent} by at most {most}")
    return y


def _depth(move: Row) -> Row:
    return lambda x, width, height, depth, size, shuffles: move(
        x, size, axes=(height, width), depth_axis=depth, pixel_shuffle=shuffles
    )


def _batch(move: Row) -> Row:
    return lambda x, axes, batch, sizes, shuffles: move(
        x, sizes, axes=axes, batch_axis=batch, pixel_shuffle=shuffles
    )


@op("concatTensors:dimension:[interleave:]")
def concat(tensors: list[sw.Tensor], axis: int, interleave: bool = False) -> sw.Tensor:
    return sw.concat(tensors, axis=axis, broadcast=True, interleave=interleave)


@op("splitTensor:numSplits:axis:", "splitTensor:splitSizes[Tensor]:axis:")
def split(x: sw.Tensor, pieces: Any, axis: int) -> Any:
    return sw.split(x, pieces if isinstance(pieces, int) else entries(pieces), axis=axis)


@op("squeezeTensor:axis:", "squeezeTensor:axes[Tensor]:")
def squeeze(x: sw.Tensor, axes: Any) -> sw.Tensor:
    return sw.squeeze(x, () if axes is None else axes)


@op("squeezeTensor:")
def squeeze_all(x: sw.Tensor) -> sw.Tensor:
    """Dynamic extents leave the rank unknown."""
    if None not in (fixed_shape(x) or ()):
        return sw.squeeze(x, None)
    kept: Any = sw.shape(x)[sw.not_equal(sw.shape(x), 1)]
    return sw.reshape(x, kept)


@op("coordinateAlongAxis[Tensor]:withShape:", "coordinateAlongAxis[Tensor]:withShapeTensor:")
def coordinates(axis: Any, shape: Any) -> sw.Tensor:
    return sw.coordinates_like(fill(shape), axis)


_DEPTH = "widthAxis[Tensor]:heightAxis[Tensor]:depthAxis[Tensor]:blockSize:usePixelShuffleOrder:"
_BATCH = "spatialAxes[Tensor]:batchAxis[Tensor]:blockDimensions[Tensor]:usePixelShuffleOrder:"
ops(
    {
        "reshapeTensor:withShape[Tensor]:": lambda x, shape: sw.reshape(x, required(shape)),
        "broadcastTensor:toShape[Tensor]:": sw.broadcast_to,
        "flatten2DTensor:axis[Tensor]:": sw.flatten2d,
        "expandDimsOfTensor:axis:": sw.expand_dims,
        "expandDimsOfTensor:axes[Tensor]:": sw.expand_dims,
        "transposeTensor:permutation:": sw.permute_dims,
        f"spaceToDepth2DTensor:{_DEPTH}": _depth(sw.space_to_depth),
        f"depthToSpace2DTensor:{_DEPTH}": _depth(sw.depth_to_space),
        f"spaceToBatchTensor:{_BATCH}": _batch(sw.space_to_batch),
        f"batchToSpaceTensor:{_BATCH}": _batch(sw.batch_to_space),
        "concatTensor:withTensor:dimension:": lambda a, b, axis: concat([a, b], axis),
        "stackTensors:axis:": lambda tensors, axis: sw.stack(tensors, axis=axis, broadcast=True),
        "tileTensor:withMultiplier:": sw.tile,
        "tileGradientWithIncomingGradientTensor:sourceTensor:withMultiplier:": gradient_of(sw.tile),
        "padGradientWithIncomingGradientTensor:sourceTensor:paddingMode:leftPadding:"
        "rightPadding:": gradient_of(pad),
        "castTensor:toType:": sw.astype,
        "reinterpretCastTensor:toType:": sw.reinterpret,
    }
)
