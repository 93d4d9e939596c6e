"""Convolutions, and the windows that pooling shares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import stitchwork as sw
from stitchwork.errors import OnnxError
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.operators.elementwise import choice
from stitchwork.onnx.operators.shapes import adjusted
from stitchwork.onnx.sizes import (
    Size,
    entries,
    extent,
    extents,
    iota,
    rank,
    require_extents,
    with_rank,
    zeros,
)
from stitchwork.onnx.translators import translates

_STYLES = {
    "NOTSET": None,
    "": None,
    "VALID": "valid",
    "SAME_UPPER": "same",
    "SAME_LOWER": "same_lower",
}


class Sliding:
    """How windows move over `count` spatial axes, from a node's attributes."""

    def __init__(
        self,
        count: int,
        *,
        auto_pad: str = "NOTSET",
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        strides: Sequence[int] = (),
    ) -> None:
        self.count, self.style = count, choice(_STYLES, auto_pad, "auto_pad")
        self.strides, self.dilations = list(strides or [1] * count), list(dilations or [1] * count)
        pads = pads if pads and self.style is None else [0] * 2 * count
        if not len(self.strides) == len(self.dilations) == len(pads) / 2 == count:
            raise OnnxError(f"strides, dilations and pads must be for {count} axes")
        self.pads = list(zip(pads[:count], pads[count:], strict=True))

    @property
    def keywords(self) -> dict[str, Any]:
        return {
            "stride": self.strides,
            "dilation": self.dilations,
            "padding": self.style or self.pads,
        }

    def reaches(self, taps: Sequence[Size]) -> list[Size]:
        return [(k - 1) * gap + 1 for k, gap in zip(taps, self.dilations, strict=True)]

    def sources(self, x: Tensor, axis: int, positions: Size, taps: Size, dtype: sw.DType) -> Tensor:
        """`[taps, positions]`: where each tap of each window reads, along one spatial axis."""
        starts = iota(x.graph, positions, dtype) * self.strides[axis] - self.pads[axis][0]
        return iota(x.graph, taps, dtype)[:, None] * self.dilations[axis] + starts

    def positions(self, lengths: Sequence[Size], taps: Sequence[Size]) -> list[Size]:
        axes = zip(lengths, self.pads, self.reaches(taps), self.strides, strict=True)
        return [(length + sum(pair) - reach) // step + 1 for length, pair, reach, step in axes]


def _spatial_rank(x: Tensor, weights: Tensor, kernel_shape: Sequence[int]) -> int:
    count = len(kernel_shape) or rank(x if weights.ndim is None else weights) - 2
    if count not in (1, 2, 3):
        raise OnnxError(f"convolution over {count} axes is not supported")
    if kernel_shape:
        require_extents(weights, [None, None, *kernel_shape], "by kernel_shape, the weights")
    return count


@translates("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    **sliding: Any,
) -> Tensor:
    count = _spatial_rank(x, weights, kernel_shape)
    convolve = (sw.conv1d, sw.conv2d, sw.conv3d)[count - 1]
    y = convolve(x, weights, bias, groups=group, **Sliding(count, **sliding).keywords)
    return with_rank(y, count + 2)


@translates("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **sliding: Any,
) -> Tensor:
    count = _spatial_rank(x, weights, kernel_shape)
    windows, extras = Sliding(count, **sliding), output_padding or [0] * count
    x, weights = with_rank(x, count + 2), with_rank(weights, count + 2)
    cuts = []
    for axis, reach in enumerate(windows.reaches(extents(weights)[2:])):
        step, (before, after) = windows.strides[axis], windows.pads[axis]
        if output_shape or windows.style in ("same", "same_lower"):
            total = extras[axis] + reach - step
            if output_shape:
                total += step * extent(x, axis + 2) - output_shape[axis - count]
            before = total // 2 if windows.style == "same" else total - total // 2
            after = total - before
        cuts.append((before, after - extras[axis]))
    convolve = (sw.conv_transpose1d, sw.conv_transpose2d, sw.conv_transpose3d)[count - 1]
    options: dict[str, Any] = {**windows.keywords, "groups": group}
    if all(isinstance(cut, int) and cut >= 0 for pair in cuts for cut in pair):
        return convolve(x, weights, bias, **{**options, "padding": cuts})
    y = convolve(x, weights, **{**options, "padding": 0})
    y = adjusted(y, [(0, 0), (0, 0), *((-before, -after) for before, after in cuts)])
    return y if bias is None else y + per_channel(bias, count + 2)


def per_channel(values: Tensor, rank: int) -> Tensor:
    """A vector, so that it broadcasts along axis 1."""
    return sw.reshape(values, [-1] + [1] * (rank - 2))


@translates("Col2Im")
def col2im(x: Tensor, image_shape: Tensor, block_shape: Tensor, **sliding: Any) -> Tensor:
    """Folds one axis after the other, each as a scatter."""
    x, lengths, taps = with_rank(x, 3), entries(image_shape), entries(block_shape)
    windows, count = Sliding(len(lengths), **sliding), len(lengths)
    positions = windows.positions(lengths, taps)
    lead = [extent(x, 0), extent(x, 1) // math.prod(taps)]
    x = sw.reshape(x, [*lead, *taps, *positions])
    for axis in range(count):
        x = sw.moveaxis(x, (2, 2 + count - axis), (-2, -1))
        others = extents(x)[:-2]
        sources = sw.reshape(windows.sources(x, axis, positions[axis], taps[axis], sw.int64), [-1])
        updates = sw.reshape(x, [*others, taps[axis] * positions[axis]])
        x = sw.scatter(zeros(x.graph, [*others, lengths[axis]], x.dtype), sources, updates, axis=-1)
    return x
