"""Reading an image between its pixels: GridSample and deformable convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import stitchwork as sw
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.operators.convolution import Sliding, per_channel
from stitchwork.onnx.operators.elementwise import choice, widened
from stitchwork.onnx.operators.resize import cubic_weights
from stitchwork.onnx.sizes import Size, as_tensor, as_type, extents, iota, rank, with_rank
from stitchwork.onnx.translators import translates

_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}


@translates("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    radius, count = choice(_RADII, mode, "mode"), rank(grid if x.ndim is None else x) - 2
    mirror = "reflect" if align_corners else "symmetric"
    boundary = choice(
        {"zeros": "zero", "border": "clamp_to_edge", "reflection": mirror},
        padding_mode,
        "padding_mode",
    )
    x, grid, dtype = with_rank(x, count + 2), with_rank(grid, count + 2), x.dtype
    if radius and not dtype.is_float:
        x = sw.astype(x, sw.float64)
    if count == 2 and radius == 1:
        return as_type(
            sw.grid_sample(x, grid, boundary=boundary, align_corners=bool(align_corners)), dtype
        )
    positions = []
    for axis, length in enumerate(extents(x)[2:]):
        unit = widened(grid[..., count - 1 - axis]) + 1
        size = as_tensor(length, x.graph, unit.dtype)
        p = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        # Rounding to even has no mirror symmetry, so the position is folded first.
        positions.append(p if radius else sw.round(_folded(p, size, boundary)))
    return as_type(_interpolated(x, positions, radius, boundary), dtype)


def _folded(p: Tensor, size: Tensor, boundary: str) -> Tensor:
    """A position brought into the image, unless zeros lie outside it."""
    if boundary == "zero":
        return p
    if boundary != "clamp_to_edge":
        low, span = (0, size - 1) if boundary == "reflect" else (-0.5, size)
        p = low + span - abs(sw.floor_modulo(p - low, 2 * span) - span)
    return sw.clip(p, 0, size - 1)


def _interpolated(x: Tensor, positions: Sequence[Tensor], radius: int, boundary: str) -> Tensor:
    """`[N, C, *lengths]` at positions `[N, *shape]` for each axis, as `[N, C, *shape]`."""
    batch, channels, *lengths = extents(x)
    count, places, is_inside = len(lengths), x.graph.constant(0, sw.int64), x.graph.constant(True)
    weights = x.graph.constant(1, positions[0].dtype)
    for axis, (p, length) in enumerate(zip(positions, lengths, strict=True)):
        # Each axis' taps get an axis of their own, after those of the positions.
        p, size = sw.expand_dims(p, list(range(-count, 0))), as_tensor(length, x.graph, p.dtype)
        offsets = iota(x.graph, 2 * radius or 1, p.dtype) - max(radius - 1, 0)
        taps = sw.floor(p) + sw.reshape(offsets, [-1] + [1] * (count - 1 - axis))
        distance = abs(taps - p)
        weights = weights * (cubic_weights(distance, -0.75) if radius == 2 else 1 - distance)
        taps = _folded(taps, size, boundary)
        is_inside = (taps >= 0) & (taps < size) & is_inside
        places = sw.astype(taps, sw.int64) + places * length
    flat = sw.reshape(x, [batch, channels, math.prod(lengths)])
    pixels = sw.gather(flat, sw.where(is_inside, places, -1), axis=2, batch_dims=1)
    if not radius:
        return sw.squeeze(pixels, list(range(-count, 0)))
    pixels = widened(pixels)
    return sw.sum(pixels * as_type(weights[:, None], pixels.dtype), axis=list(range(-count, 0)))


@translates("DeformConv")
def deform_conv(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Sequence[int] = (),
    **sliding: Any,
) -> Tensor:
    """Samples each window's taps, and multiplies them by the filters."""
    (batch, channels, *lengths), (filters, _, *taps) = extents(x), extents(weights)
    count, counts = len(lengths), extents(offsets)[2:]
    windows, rows = Sliding(count, **sliding), batch * offset_group
    shifts = sw.reshape(widened(offsets), [rows, *taps, count, *counts])
    positions = []
    for axis in range(count):
        sources = windows.sources(x, axis, counts[axis], taps[axis], shifts.dtype)
        others = [k for k in range(2 * count) if k % count != axis]
        positions.append(sw.moveaxis(shifts, 1 + count, 0)[axis] + sw.expand_dims(sources, others))
    grouped = sw.reshape(x, [rows, channels // offset_group, *lengths])
    samples = as_type(_interpolated(grouped, positions, 1, "zero"), x.dtype)
    if mask is not None:
        samples *= sw.reshape(mask, [rows, 1, *taps, *counts])
    depth: Size = channels // group * math.prod(taps)
    columns = sw.reshape(samples, [batch, group, depth, math.prod(counts)])
    y = sw.reshape(
        sw.reshape(weights, [group, filters // group, depth]) @ columns, [batch, filters, *counts]
    )
    return y if bias is None else y + per_channel(bias, count + 2)
