"""The primitives of convolution: it and its two transposes. Each is the gradient of the others.

They take images as `[N, *lengths, C]` and filters as `[O, *taps, C / groups]`.
"""

from __future__ import annotations

from dataclasses import dataclass

from stitchwork.graph.op import Elements, InputGradients, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.indexing import Index, Shape
from stitchwork.loops.integers import Int, as_extent
from stitchwork.loops.reducers import DOT
from stitchwork.loops.scalars import Reduce, Scalar, select
from stitchwork.ops.windows import Windows, readers, sources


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
