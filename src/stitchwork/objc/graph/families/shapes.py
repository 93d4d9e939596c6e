"""Reshaping, joining, padding and casts."""

from __future__ import annotations

from typing import Any

import numpy as np

import stitchwork as sw
from stitchwork.objc.bridge.data_types import as_dtype
from stitchwork.objc.graph.recording import (
    Row,
    as_element,
    constant,
    current_operation,
    entries,
    fill,
    gradient_of,
    op,
    ops,
    signed,
)


@op("transposeTensor:dimension:withDimension:")
def swap_axes(x: sw.Tensor, first: int, second: int) -> sw.Tensor:
    a, b = signed(first), signed(second)
    is_same = a == b or (x.ndim is not None and abs(a - b) == x.ndim and a * b <= 0)
    return sw.moveaxis(x, a, a) if is_same else sw.moveaxis(x, (a, b), (b, a))


@op("reverseTensor:", "reverseTensor:axes:", "reverseTensor:axesTensor:")
def reverse(x: sw.Tensor, axes: Any = None) -> sw.Tensor:
    is_empty = axes.shape == (0,) if isinstance(axes, sw.Tensor) else not axes
    return sw.flip(x, axis=None if is_empty else axes)


@op("shapeOfTensor:")
def shape_of(x: sw.Tensor) -> sw.Tensor:
    """A constant keeps later shapes static. In a loop, though, a shape may change."""
    if current_operation().graph()._open_blocks or x.shape is None or None in x.shape:
        return sw.shape(x)
    return constant(np.array(x.shape, np.int64), sw.int32)


@op("padTensor:withPaddingMode:leftPadding:rightPadding:constantValue:")
def pad(x: sw.Tensor, mode: int, left: Any, right: Any, value: float = 0) -> sw.Tensor:
    befores, afters = entries(left), entries(right)
    if len(befores) != len(afters):
        raise sw.ShapeError("the left and the right padding must both have an entry for each axis")
    widths = list(zip(befores, afters, strict=True))
    y = sw.pad(x, widths, mode=mode, value=as_element(value, x.dtype))  # type: ignore[arg-type]
    if (kind := sw.PaddingMode(mode)) in (sw.PaddingMode.REFLECT, sw.PaddingMode.SYMMETRIC):
        for extent, pair in zip(x.shape or (), widths, strict=False):
            if extent and max(pair) > (most := extent - (kind is sw.PaddingMode.REFLECT)):
                raise sw.ShapeError(f"this mode pads an extent of {extent} by at most {most}")
    return y


def _depth(move: Row) -> Row:
    def row(x: sw.Tensor, width: Any, height: Any, depth: Any, size: int, shuffles: bool) -> Any:
        axes = signed(height), signed(width)
        return move(x, size, axes=axes, depth_axis=signed(depth), pixel_shuffle=bool(shuffles))

    return row


def _batch(move: Row) -> Row:
    return lambda x, axes, batch, sizes, shuffles: move(
        x, sizes, axes=axes, batch_axis=batch, pixel_shuffle=bool(shuffles)
    )


for _name, _move in {"spaceToDepth": sw.space_to_depth, "depthToSpace": sw.depth_to_space}.items():
    for _t in ("", "Tensor"):
        _axes = f"widthAxis{_t}:heightAxis{_t}:depthAxis{_t}:"
        op(f"{_name}2DTensor:{_axes}blockSize:usePixelShuffleOrder:")(_depth(_move))
for _name, _move in {"spaceToBatch": sw.space_to_batch, "batchToSpace": sw.batch_to_space}.items():  # type: ignore[assignment]
    for _t in ("", "Tensor"):
        _axes = f"spatialAxes{_t}:batchAxis{_t}:blockDimensions{_t}:"
        op(f"{_name}Tensor:{_axes}usePixelShuffleOrder:")(_batch(_move))


@op("concatTensors:dimension:", "concatTensors:dimension:interleave:")
def concat(tensors: Any, axis: int, interleave: bool = False) -> sw.Tensor:
    return sw.concat(tensors, axis=axis, broadcast=True, interleave=bool(interleave))


@op(
    "splitTensor:numSplits:axis:",
    "splitTensor:splitSizes:axis:",
    "splitTensor:splitSizesTensor:axis:",
)
def split(x: sw.Tensor, pieces: Any, axis: int) -> Any:
    return sw.split(x, pieces if isinstance(pieces, int) else entries(pieces), axis=axis)


@op("squeezeTensor:axis:", "squeezeTensor:axes:", "squeezeTensor:axesTensor:")
def squeeze(x: sw.Tensor, axes: Any) -> sw.Tensor:
    return sw.squeeze(x, () if axes is None else axes)


@op(*(f"coordinateAlongAxis{a}:withShape{b}:" for a in ("", "Tensor") for b in ("", "Tensor")))
def coordinates(axis: Any, shape: Any) -> sw.Tensor:
    return sw.coordinates_like(fill(shape), axis)


ops(
    {
        "reshapeTensor:withShape: reshapeTensor:withShapeTensor:": sw.reshape,
        "broadcastTensor:toShape: broadcastTensor:toShapeTensor:": sw.broadcast_to,
        "flatten2DTensor:axis: flatten2DTensor:axisTensor:": sw.flatten2d,
        "expandDimsOfTensor:axis: expandDimsOfTensor:axes:": sw.expand_dims,
        "expandDimsOfTensor:axesTensor:": sw.expand_dims,
        "squeezeTensor:": lambda x: sw.squeeze(x, None),
        "transposeTensor:permutation:": sw.permute_dims,
        "concatTensor:withTensor:dimension:": lambda a, b, axis: concat([a, b], axis),
        "stackTensors:axis:": lambda tensors, axis: sw.stack(tensors, axis=axis, broadcast=True),
        "tileTensor:withMultiplier:": sw.tile,
        "tileGradientWithIncomingGradientTensor:sourceTensor:withMultiplier:": gradient_of(sw.tile),
        "padGradientWithIncomingGradientTensor:sourceTensor:paddingMode:leftPadding:"
        "rightPadding:": gradient_of(pad),
        "castTensor:toType:": lambda x, code: sw.astype(x, as_dtype(code)),
        "reinterpretCastTensor:toType:": lambda x, code: sw.reinterpret(x, as_dtype(code)),
    }
)
