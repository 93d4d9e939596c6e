"""Max pooling that tells where its maxima were, and the way back from there."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

from stitchwork.errors import GraphError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import shapes_differ
from stitchwork.loops.dtypes import DType
from stitchwork.ops.arguments import (
    as_mode,
    as_shape,
    require_integers,
    require_numbers,
    require_rank,
)
from stitchwork.ops.casts import astype
from stitchwork.ops.comparison import equal, where
from stitchwork.ops.creation import coordinate, full
from stitchwork.ops.pooling import Pooling, max_pool2d, max_pool4d
from stitchwork.ops.shapes import ShapeLike, expand_dims, squeeze
from stitchwork.ops.windows import (
    Layout,
    Padding,
    PaddingStyle,
    PerAxis,
    paddings_per_axis,
    per_axis,
    permutation_to,
)


class PoolingIndices(enum.Enum):
    """How the place of a maximum is numbered: row-major, over the last 1 to 4 axes as stored.

    A global number is within the tensor. A local one is within the window, padding included.
    """

    GLOBAL_FLATTEN_1D = 1
    GLOBAL_FLATTEN_2D = 2
    GLOBAL_FLATTEN_3D = 3
    GLOBAL_FLATTEN_4D = 4
    LOCAL_FLATTEN_1D = 5
    LOCAL_FLATTEN_2D = 6
    LOCAL_FLATTEN_3D = 7
    LOCAL_FLATTEN_4D = 8


def _numbered(pooling: Pooling, taps: Sequence[Tensor], mode: PoolingIndices) -> Tensor:
    """The number of a tap in each window, in a shape that broadcasts to that of all taps."""
    is_local, first = mode.value > 4, -mode.value % 4
    positions = (*(window.positions for window in pooling.windows), 1, 1, 1, 1, 1)
    radices = [window.taps if is_local else window.length for window in pooling.windows]
    if math.prod(radices[first:]) > 2**31:
        raise ShapeError("a position among more than 2**31 elements does not fit int32")
    number = full(taps[0].graph, (), 0, DType.int32)
    for axis, w in list(enumerate(pooling.windows))[first:]:
        start = coordinate(number.graph, positions, axis) * w.stride - w.before
        number = number * radices[axis] + (
            taps[axis] if is_local else start + taps[axis] * w.dilation
        )
    return number


def _indices(x: Tensor, mode: PoolingIndices | str, **geometry: Any) -> Tensor:
    pooling = Pooling.of_last_axes(x, **geometry)
    winners, sizes = pooling.winners(x), [window.taps for window in pooling.windows]
    taps = [winners / math.prod(sizes[k + 1 :]) % sizes[k] for k in range(4)]
    numbers = where(winners < 0, -1, _numbered(pooling, taps, as_mode(mode, PoolingIndices)))
    return pooling.outward(squeeze(numbers, pooling.tap_axes))


def _in_four_axes(
    layout: Layout | str, kernel_size: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis
) -> dict[str, Any]:
    """An image's windows, for all its axes as they are stored."""
    order = permutation_to("NHWC", layout).inverse.order

    def spread(pair: Sequence[Any], rest: Any) -> list[Any]:
        return [(rest, *pair, rest)[axis] for axis in order]

    pairs = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    geometry = {name: spread(per_axis(pair, 2, name), 1) for name, pair in pairs.items()}
    is_style = isinstance(padding, str | PaddingStyle)
    return geometry | {"padding": padding if is_style else spread(paddings_per_axis(padding, 2), 0)}


_with_indices = composite(dtypes=lambda x, **_: [x.dtype, DType.int32], returns_tuple=True)


@_with_indices
def max_pool2d_with_indices(
    x: Tensor,
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    layout: Layout | str = "nchw",
    mode: PoolingIndices | str = "global_flatten_2d",
) -> tuple[Tensor, Tensor]:
    """`max_pool2d`, and the int32 place of each maximum, or -1 where a window has none.

    With "nchw" the default numbering is PyTorch's. With "nhwc" the last two axes are W and C.
    """
    sliding: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation}
    values = max_pool2d(x, kernel_size, ceil_mode=ceil_mode, layout=layout, **sliding)
    geometry = _in_four_axes(layout, kernel_size, **sliding)
    return values, _indices(x, mode, ceil_mode=ceil_mode, **geometry)


@_with_indices
def max_pool4d_with_indices(
    x: Tensor,
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    mode: PoolingIndices | str = "global_flatten_4d",
) -> tuple[Tensor, Tensor]:
    """`max_pool4d`, and the int32 place of each maximum, or -1 where a window has none."""
    geometry: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation}
    geometry |= {"kernel_size": kernel_size, "ceil_mode": ceil_mode}
    return max_pool4d(x, **geometry), _indices(x, mode, **geometry)


@composite()
def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    shape: ShapeLike,
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    layout: Layout | str = "nchw",
    mode: PoolingIndices | str = "global_flatten_2d",
) -> Tensor:
    """Zeros of `shape`, with `x` added where `max_pool2d_with_indices` found its maxima.

    This is that op's gradient. It takes the same arguments, whose mode must cover the pooled axes.
    An index that lies outside its own window adds nothing.
    """
    require_rank(x, 4, "the image")
    geometry = _in_four_axes(layout, kernel_size, stride, padding, dilation)
    return max_unpool4d(x, indices, shape, ceil_mode=ceil_mode, mode=mode, **geometry)


@composite()
def max_unpool4d(
    x: Tensor,
    indices: Tensor,
    shape: ShapeLike,
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    mode: PoolingIndices | str = "global_flatten_4d",
) -> Tensor:
    """`max_unpool2d` for `max_pool4d_with_indices`."""
    require_numbers(x)
    require_integers(indices, "indices")
    source, mode = full(x.graph, as_shape(shape), 0, DType.int32), as_mode(mode, PoolingIndices)
    sliding = {"stride": stride, "padding": padding, "dilation": dilation, "ceil_mode": ceil_mode}
    pooling = Pooling.of_last_axes(source, kernel_size, **sliding)
    pooled = pooling.maxima(source).extents
    if shapes_differ(x.extents, pooled) or shapes_differ(indices.extents, pooled):
        raise ShapeError(f"the values and the indices must have the pooled shape, {list(pooled)}")
    if any(window.taps > 1 for window in pooling.windows[: -mode.value % 4]):
        raise GraphError(f"{mode.name.lower()} leaves out a pooled axis, so it names no one place")
    numbers = astype(_numbered(pooling, pooling.tap_numbers(x), mode), DType.int64)
    wanted = expand_dims(pooling.inward(astype(indices, DType.int64)), pooling.tap_axes)
    return pooling.spread(x, equal(wanted, numbers), source.extents)
