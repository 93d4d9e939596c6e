"""Convolution and its two transposes. Each is the gradient of the others.

The primitives take images as `[N, *lengths, C]` and filters as `[O, *taps, C / groups]`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stitchwork.errors import ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import Elements, InputGradients, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import as_int, as_sequence, shapes_differ
from stitchwork.loops.indexing import Index, Shape
from stitchwork.loops.integers import Int, as_extent
from stitchwork.loops.reducers import DOT
from stitchwork.loops.scalars import Reduce, Scalar, select
from stitchwork.ops.arguments import common_dtype, require_float, require_rank
from stitchwork.ops.windows import (
    Layout,
    Padding,
    PaddingStyle,
    PerAxis,
    Windows,
    paddings_per_axis,
    per_axis,
    permutation_to,
    readers,
    slide,
    sources,
)


@dataclass(frozen=True)
class Convolving(Primitive):
    """What the three primitives share: the forward convolution's geometry."""

    windows: Windows
    groups: int

    @property
    def taps(self) -> Shape:
        return tuple(window.taps for window in self.windows)

    @property
    def positions(self) -> Shape:
        return tuple(window.positions for window in self.windows)

    def _input(self, x: Elements, n: Int, at: Index, taps: Index, group: Int, c: Int) -> Scalar:
        index, is_inside = sources(self.windows, at, taps)
        channel = group * as_extent(x.shape[-1] // self.groups) + c
        return select(is_inside, x((n, *index, channel), is_inside), 0)


class Conv(Convolving):
    """Of an image and filters."""

    def shape(self, x: Shape, w: Shape) -> Shape:
        return (x[0], *self.positions, w[0])

    def inner_shape(self, x: Shape, w: Shape) -> Shape:
        return w[1:]

    def lower(self, at: Index, x: Elements, w: Elements) -> Scalar:
        (n, *position, o), (*taps, c) = at[: len(x.shape)], at[len(x.shape) :]
        group = o // as_extent(w.shape[0] // self.groups)
        pixel = self._input(x, n, tuple(position), tuple(taps), group, c)
        return Reduce(DOT, pixel, w((o, *taps, c))).parts[0]

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor, w: Tensor) -> InputGradients:
        geometry = self.windows, self.groups
        return [ConvDataGradient(*geometry)(grad, w), ConvWeightsGradient(*geometry)(grad, x)]


class ConvDataGradient(Convolving):
    """Of a result's gradient and the filters. This is the transposed convolution."""

    def shape(self, y: Shape, w: Shape) -> Shape:
        return (y[0], *(window.length for window in self.windows), w[-1] * self.groups)

    def inner_shape(self, y: Shape, w: Shape) -> Shape:
        return (*(window.most_readers for window in self.windows), w[0] // self.groups)

    def lower(self, at: Index, y: Elements, w: Elements) -> Scalar:
        (n, *source, c), (*numbers, o) = at[: len(y.shape)], at[len(y.shape) :]
        position, taps, exists = readers(self.windows, source, numbers)
        width = as_extent(w.shape[-1])
        o += c // width * as_extent(w.shape[0] // self.groups)
        factors = y((n, *position, o), exists), w((o, *taps, c % width), exists)
        return Reduce(DOT, *(select(exists, factor, 0) for factor in factors)).parts[0]

    def gradient(self, grad: Tensor, result: Tensor, y: Tensor, w: Tensor) -> InputGradients:
        geometry = self.windows, self.groups
        return [Conv(*geometry)(grad, w), ConvWeightsGradient(*geometry)(y, grad)]


class ConvWeightsGradient(Convolving):
    """Of a result's gradient and the image."""

    def shape(self, y: Shape, x: Shape) -> Shape:
        return (y[-1], *self.taps, x[-1] // self.groups)

    def inner_shape(self, y: Shape, x: Shape) -> Shape:
        return y[:-1]

    def lower(self, at: Index, y: Elements, x: Elements) -> Scalar:
        (o, *taps, c), (n, *position) = at[: len(y.shape)], at[len(y.shape) :]
        group = o // as_extent(y.shape[-1] // self.groups)
        pixel = self._input(x, n, tuple(position), tuple(taps), group, c)
        return Reduce(DOT, y((n, *position, o)), pixel).parts[0]

    def gradient(self, grad: Tensor, result: Tensor, y: Tensor, x: Tensor) -> InputGradients:
        geometry = self.windows, self.groups
        return [Conv(*geometry)(x, grad), ConvDataGradient(*geometry)(y, grad)]


def _check_operands(x: Tensor, weights: Tensor, groups: int) -> None:
    common_dtype(x.dtype, weights.dtype)
    require_float(x)
    require_rank(x, 4, "the image")
    require_rank(weights, 4, "the weights")
    if as_int(groups, "groups") < 1:
        raise ShapeError(f"groups must be positive, not {groups}")


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is not None and shapes_differ(bias.extents, y.extents[-1:]):
        raise ShapeError(f"the bias must have shape [{y.extents[-1]}], one value per channel")
    return y if bias is None else y + bias


@composite()
def conv2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    layout: Layout | str = "nchw",
    weights_layout: Layout | str = "oihw",
) -> Tensor:
    """Cross-correlate an image with filters of shape `[O, C / groups, H, W]`, padding with zeros.

    Pairs are (height, width). `padding` is an amount, one per axis, a (before, after) pair per
    axis, or "valid", "same" or "same_lower". The result has the layout of `x`.
    """
    _check_operands(x, weights, groups)
    to_nhwc = permutation_to("NHWC", layout)
    image, filters = to_nhwc(x), permutation_to("OHWI", weights_layout)(weights)
    (count, *taps, width), channels = filters.extents, image.extents[-1]
    if channels != width * groups or count % groups != 0:
        raise ShapeError(
            f"{count} filters of {width} channels do not fit {channels} channels in {groups} groups"
        )
    windows = slide(image.extents[1:-1], tuple(taps), stride, dilation, padding)
    return to_nhwc.inverse(_with_bias(Conv(windows, groups)(image, filters), bias))


@composite()
def conv_transpose2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    output_size: Sequence[int] | None = None,
    layout: Layout | str = "nchw",
    weights_layout: Layout | str = "oihw",
) -> Tensor:
    """The data gradient of `conv2d` with the same arguments: weights are `[C, O / groups, H, W]`.

    `output_size` is the result's (height, width), which must convolve back to that of `x`. By
    default it is the smallest that does, or with "same" padding the size times the stride.
    """
    _check_operands(x, weights, groups)
    to_nhwc = permutation_to("NHWC", layout)
    image, filters = to_nhwc(x), permutation_to("OHWI", weights_layout)(weights)
    (count, *taps, _), (_, *positions, channels) = filters.extents, image.extents
    if channels != count or count % groups != 0:
        raise ShapeError(f"{count} filters do not fit {channels} channels in {groups} groups")
    if output_size is None:
        steps, gaps = per_axis(stride, 2, "stride"), per_axis(dilation, 2, "dilation")
        axes = zip(positions, taps, steps, gaps, paddings_per_axis(padding, 2), strict=True)
        lengths = tuple(
            m * s if isinstance(rule, PaddingStyle) else (m - 1) * s + (k - 1) * d + 1 - sum(rule)
            for m, k, s, d, rule in axes
        )
    else:
        lengths = tuple(as_int(length, "output_size") for length in as_sequence(output_size))
    if len(lengths) != 2 or any(length < 0 for length in lengths):
        raise ShapeError(f"the result cannot have height and width {list(lengths)}")
    transposed = ConvDataGradient(slide(lengths, tuple(taps), stride, dilation, padding), groups)
    if shapes_differ(transposed.positions, tuple(positions)):
        raise ShapeError(f"output size {list(lengths)} does not convolve back to {positions}")
    return to_nhwc.inverse(_with_bias(transposed(image, filters), bias))
