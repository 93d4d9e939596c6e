"""Restates a convolution in a shape for which cuDNN has a faster kernel. No product changes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.integers import Int, hint, never_negative, same
from stitchwork.loops.scalars import const
from stitchwork.ops.arguments import replaced
from stitchwork.ops.comparison import where
from stitchwork.ops.convolution import Conv, ConvDataGradient, Convolving
from stitchwork.ops.creation import coordinate
from stitchwork.ops.slicing import Slice, Spread
from stitchwork.ops.views import Copy, Reshape
from stitchwork.ops.windows import Unfold, Window

_PIXEL = 4
"""In half types, cuDNN's fast kernels take multiples of 8 channels, or just so many."""
_TILE = 32
"""The channels that they work through at once."""
_LARGE_IMAGE = 2**23
"""In elements. For a smaller batch of images, a rearranged copy costs more than it saves."""


def reshaped_for_cudnn(
    claim: Callable[[Convolving], Op], op: Convolving, a: Tensor, b: Tensor
) -> Tensor:
    if isinstance(op, ConvDataGradient) or op.groups != 1 or not a.dtype.is_half:
        return claim(op)(a, b)
    image, other = (a, b) if isinstance(op, Conv) else (b, a)
    channels, last = image.extents[-1], op.windows[-1]
    if not isinstance(channels, int):
        return claim(op)(a, b)
    pixel = channels + -channels % (_PIXEL if channels <= _PIXEL else 8)
    filters = (b.extents[0] if isinstance(op, Conv) else a.extents[-1], *op.taps, pixel)
    merged, is_large = filters, hint(math.prod(image.extents)) >= _LARGE_IMAGE
    if is_large and pixel == _PIXEL and _fills_a_tile(last):
        image, merged = _with_taps_as_channels(image, last), (*filters[:-2], 1, last.taps * pixel)
        op = replace(op, windows=(*op.windows[:-1], _pointwise(last.positions)))
    elif is_large and all(map(_picks_pixels, op.windows)):
        steps = (1, *(window.stride for window in op.windows), 1)
        image = Slice((0,) * len(steps), steps, (image.extents[0], *op.positions, channels))(image)
        op = replace(op, windows=tuple(map(_pointwise, op.positions)))
    image = _with_channels(image, max(pixel, image.extents[-1]))
    if isinstance(op, Conv):
        weights = Reshape(merged)(_with_channels(other, pixel))
        return claim(op)(image, _with_channels(weights, image.extents[-1]))
    gradient = _with_channels(claim(op)(other, image), merged[-1])
    return _with_channels(Reshape(filters)(gradient), channels)


def _picks_pixels(window: Window) -> bool:
    return same(window.taps, 1) and same(window.before, 0) and never_negative(-window.after)


def _pointwise(length: Int) -> Window:
    return Window(length, 1, 1, 1, 0, length)


def _fills_a_tile(window: Window) -> bool:
    taps = window.taps
    return window.dilation == 1 and isinstance(taps, int) and _TILE // 2 < taps * _PIXEL <= _TILE


def _with_taps_as_channels(image: Tensor, window: Window) -> Tensor:
    """Each position along the last spatial axis gets all the pixels of its window, as one tile.

    In a padded copy those lie side by side, so the kernel that gathers them moves whole vectors.
    """
    *others, _, _ = image.extents
    taps = _TILE // _PIXEL
    length = (window.positions - 1) * window.stride + taps
    rank, zero = len(image.extents), const(0, image.dtype)
    starts = replaced((0,) * rank, rank - 2, window.before)
    padded = Copy()(Spread(starts, (1,) * rank, (*others, length, _PIXEL), zero)(image))
    rows = Reshape((math.prod(others), length, _PIXEL))(padded)
    windows = Unfold((Window(length, taps, window.stride, 1, 0, window.positions),), zero)(rows)
    tiles = Reshape((*others, window.positions, _TILE))(windows)
    # A pixel beyond the window may be infinite, and a weight of 0 would not hide that.
    return where(coordinate(image.graph, (_TILE,), 0) < window.taps * _PIXEL, tiles, 0)


def _with_channels(x: Tensor, count: Int) -> Tensor:
    """`x` with its last axis cut, or filled up with zeros."""
    rank = len(x.extents)
    geometry = (0,) * rank, (1,) * rank, (*x.extents[:-1], count)
    if count == x.extents[-1]:
        return x
    return Slice(*geometry)(x) if count < x.extents[-1] else Spread(*geometry, const(0, x.dtype))(x)
