"""Max and average pooling: reductions over a view of the windows."""

from __future__ import annotations

import math
from typing import Any

from stitchwork.graph.composite import composite
from stitchwork.graph.op import InputGradients
from stitchwork.graph.tensor import Tensor
from stitchwork.loops import reducers
from stitchwork.loops.dtypes import value_range
from stitchwork.loops.scalars import const
from stitchwork.ops import reductions
from stitchwork.ops.arguments import require_float, require_rank
from stitchwork.ops.arithmetic import divide_no_nan
from stitchwork.ops.casts import narrowed, widened
from stitchwork.ops.comparison import equal, where
from stitchwork.ops.creation import coordinate, full
from stitchwork.ops.shapes import expand_dims
from stitchwork.ops.views import Permute
from stitchwork.ops.windows import (
    Fold,
    Layout,
    Padding,
    PerAxis,
    Unfold,
    Windows,
    per_axis,
    permutation_to,
    slide,
)

_TAP_AXES = (3, 4)


def _geometry(
    x: Tensor, kernel_size: PerAxis, layout: Any, **sliding: Any
) -> tuple[Permute, Windows]:
    require_rank(x, 4, "the image")
    to_nhwc = permutation_to("NHWC", layout)
    lengths = to_nhwc.shape(x.extents)[1:3]
    return to_nhwc, slide(lengths, per_axis(kernel_size, 2, "kernel_size"), **sliding)


def _taps_for_max(x: Tensor, windows: Windows) -> Tensor:
    """The windows, padded with a value that is never chosen: max pooling skips NaN."""
    fill = math.nan if x.dtype.is_float else value_range(x.dtype)[0]
    return Unfold(windows, const(fill, x.dtype))(x)


def _max_pool_gradient(grad: Tensor, result: Tensor, x: Tensor, **options: Any) -> InputGradients:
    to_nhwc, windows = _geometry(x, **options)
    taps = _taps_for_max(to_nhwc(x), windows)
    winner = reductions.ArgExtreme(_TAP_AXES, reducers.ARGMAX, propagate_nan=False)(taps)
    row, column = (coordinate(x.graph, taps.extents, axis) for axis in _TAP_AXES)
    is_winner = equal(winner, row * windows[1].taps + column)
    return [
        to_nhwc.inverse(Fold(windows)(where(is_winner, expand_dims(to_nhwc(grad), _TAP_AXES), 0)))
    ]


@composite(gradient=_max_pool_gradient)
def max_pool2d(
    x: Tensor,
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    layout: Layout | str = "nchw",
) -> Tensor:
    """The greatest value in each window. The stride is 1 unless given, not the kernel's size.

    Padding and NaN are skipped, and the gradient goes to the first of equal values. `ceil_mode`
    keeps a last window that hangs over the end, even one that starts beyond it.
    """
    to_nhwc, windows = _geometry(
        x,
        kernel_size,
        layout,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
    )
    taps = _taps_for_max(to_nhwc(x), windows)
    return to_nhwc.inverse(reductions.max(taps, axis=_TAP_AXES, propagate_nan=False))


@composite()
def avg_pool2d(
    x: Tensor,
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    include_padding: bool = False,
    layout: Layout | str = "nchw",
) -> Tensor:
    """The mean of each window. The stride is 1 unless given, not the kernel's size.

    The divisor counts the taps inside the image, or with `include_padding` all of them.
    """
    require_float(x)
    to_nhwc, windows = _geometry(
        x,
        kernel_size,
        layout,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
    )
    image = to_nhwc(widened(x))
    unfold = Unfold(windows, const(0, x.dtype))
    total = reductions.sum(unfold(image), axis=_TAP_AXES)
    if include_padding or not any(window.overhangs for window in windows):
        means = total / math.prod(window.taps for window in windows)
    else:
        ones = full(x.graph, (1, *image.extents[1:3], 1), 1, image.dtype)
        means = divide_no_nan(total, reductions.sum(unfold(ones), axis=_TAP_AXES))
    return narrowed(to_nhwc.inverse(means), x.dtype)
