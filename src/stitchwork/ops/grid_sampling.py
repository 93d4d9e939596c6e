"""Reading images at positions that come from data. No position leaves its image."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from stitchwork.errors import GraphError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import Elements, InputGradients, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import shapes_differ
from stitchwork.loops.dtypes import DType, Number
from stitchwork.loops.indexing import Index, Shape, is_empty
from stitchwork.loops.integers import Data, Int, as_extent, maximum, minimum
from stitchwork.loops.scalars import (
    TRUE,
    Scalar,
    apply,
    const,
    convert,
    fma,
    position,
    select,
    within,
)
from stitchwork.ops.arguments import as_mode, require_float, require_rank
from stitchwork.ops.casts import astype, narrowed, widened
from stitchwork.ops.comparison import where
from stitchwork.ops.creation import Full, as_scalar, coordinate, full
from stitchwork.ops.gather import scatter_fold
from stitchwork.ops.padding import PaddingMode
from stitchwork.ops.resize import NearestRounding, ResizeMode, as_float, rounding_for
from stitchwork.ops.views import Reshape, Sum
from stitchwork.ops.windows import Layout, permutation_to

_LONGEST_IN_FLOAT32 = 2**22
"""Along an axis of up to so many pixels, a float32 tells every half of a pixel from the next."""


class _Tap(NamedTuple):
    place: Scalar
    """Always in range."""
    is_inside: Scalar
    """If not, the boundary's constant stands in for the pixel."""
    weight: Scalar


class _Origin(NamedTuple):
    """For output pixel o, coordinate 0 means the position `(step * o + start) / unit`."""

    step: Int
    start: Int
    unit: Int


@dataclass(frozen=True)
class _Ruler:
    """Along one axis, how a coordinate u becomes the position `u * scale + origin`, and taps."""

    component: int
    """Of the grid: 0 is along the width, 1 along the height."""
    length: Int
    scale: Scalar
    origin: _Origin
    boundary: PaddingMode
    rounding: NearestRounding | None
    """None interpolates."""
    gives_slope: bool = False
    """The weights are replaced by their derivatives with respect to the position."""

    def read(self, grid: Elements, at: Index) -> list[_Tap]:
        """The taps of the output pixel whose index begins `at`."""
        u, (step, start, unit) = grid((*at[:3], self.component)), self.origin
        o = at[2 - self.component]
        origin = as_float(step * o + start, u.dtype) / as_float(unit, u.dtype)
        p, farthest = fma(u, self.scale, origin), 2.0 ** (u.dtype.bits - 2)
        whole = (self.rounding or NearestRounding.FLOOR).of_float(p)
        # Rounded once more from u, the fraction has all its bits however large the position is.
        fraction = apply("minimum", apply("maximum", fma(u, self.scale, origin - whole), 0), 1)
        confined = select(whole > -farthest, select(whole < farthest, whole, farthest), -farthest)
        first = convert(confined, DType[f"int{u.dtype.bits}"])
        if self.rounding:
            return [_Tap(*self._padded(first), const(1, u.dtype))]
        fraction = select(abs(p) >= farthest, 0, fraction)
        signs = const(-1, u.dtype), const(1, u.dtype)
        weights = signs if self.gives_slope else (1 - fraction, fraction)
        return [_Tap(*self._padded(i), w) for i, w in zip((first, first + 1), weights, strict=True)]

    def tap(self, grid: Elements, at: Index, number: Int) -> _Tap:
        taps = self.read(grid, at)
        return _Tap(*(select(within(number, 1), *p) for p in zip(taps[0], taps[-1], strict=True)))

    def _padded(self, i: Scalar) -> tuple[Scalar, Scalar]:
        last = position(self.length - 1, i.dtype)
        if self.boundary in (PaddingMode.REFLECT, PaddingMode.SYMMETRIC):
            repeats_edge = self.boundary is PaddingMode.SYMMETRIC
            period = position(maximum(2 * (self.length - 1 + repeats_edge), 1), i.dtype)
            phase = apply("fmod", select(i < 0, -i - repeats_edge, i), period)
            return apply("minimum", phase, period - phase - repeats_edge), TRUE
        index = apply("maximum", apply("minimum", i, last), 0)
        is_clamped = self.boundary is PaddingMode.CLAMP_TO_EDGE
        return index, TRUE if is_clamped else apply("equal", index, i)


@dataclass(frozen=True)
class _AtGrid(Primitive):
    """The last operand is the grid, `[N, Ho, Wo, 2]`. The result has its first three axes."""

    down: _Ruler
    across: _Ruler

    def tap_shape(self, grid: Shape) -> Shape:
        """`[N, Ho, Wo, rows, columns, 1]`"""
        side = 1 if self.down.rounding else 2
        return (*grid[:3], side, side, 1)

    def grid_gradient(self, grad: Tensor, *inputs: Tensor) -> Tensor:
        grid = inputs[-1]

        def along(name: str, ruler: _Ruler) -> Tensor:
            if ruler.rounding or ruler.gives_slope:
                return full(grid.graph, (), 0, grid.dtype)
            slopes = replace(self, **{name: replace(ruler, gives_slope=True)})(*inputs)
            total = Sum(tuple(range(3, len(grad.extents))))(grad * slopes)
            scale = grid.graph._source(Full(ruler.scale, grid.dtype, ()))
            return astype(Reshape((*grid.extents[:3], 1))(total), grid.dtype) * scale

        is_x = coordinate(grid.graph, grid.extents, 3) < 1
        return where(is_x, along("across", self.across), along("down", self.down))


@dataclass(frozen=True)
class SampleGrid(_AtGrid):
    """Reads `[N, H, W, C]`, with `fill` for taps outside it."""

    fill: Scalar
    fan_in = 4

    def shape(self, x: Shape, grid: Shape) -> Shape:
        return (*grid[:3], x[3])

    def lower(self, at: Index, x: Elements, grid: Elements) -> Scalar:
        rows, columns = self.down.read(grid, at), self.across.read(grid, at)

        def pixel(row: _Tap, column: _Tap) -> Scalar:
            i, j = (Data(t.place, as_extent(x.shape[k])) for k, t in enumerate((row, column), 1))
            return select(row.is_inside & column.is_inside, x((at[0], i, j, at[3])), self.fill)

        lines = [_mixed(columns, [pixel(row, column) for column in columns]) for row in rows]
        return _mixed(rows, lines)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor, grid: Tensor) -> InputGradients:
        batch, height, width, channels = x.extents
        shares = Reshape((*grid.extents[:3], 1, 1, channels))(grad)
        if not self.down.rounding:
            shares *= astype(TapWeights(self.down, self.across)(grid), grad.dtype)
        count = math.prod(shares.extents[1:5])
        places = Reshape((batch, count, 1))(TapPlaces(self.down, self.across)(grid))
        totals = scatter_fold(Reshape((batch, count, channels))(shares), places, 1, height * width)
        return [Reshape(x.extents)(totals), self.grid_gradient(grad, x, grid)]


class TapWeights(_AtGrid):
    shape = _AtGrid.tap_shape

    def lower(self, at: Index, grid: Elements) -> Scalar:
        return self.down.tap(grid, at, at[3]).weight * self.across.tap(grid, at, at[4]).weight

    def gradient(self, grad: Tensor, result: Tensor, grid: Tensor) -> InputGradients:
        return [self.grid_gradient(grad, grid)]


class TapPlaces(_AtGrid):
    """Each tap's pixel, counted row by row, or -1 outside the image."""

    shape = _AtGrid.tap_shape

    def result_dtype(self, *dtypes: DType) -> DType:
        return DType.int64

    def lower(self, at: Index, grid: Elements) -> Scalar:
        row, column = self.down.tap(grid, at, at[3]), self.across.tap(grid, at, at[4])
        i, j = (convert(tap.place, DType.int64) for tap in (row, column))
        return select(row.is_inside & column.is_inside, i * position(self.across.length) + j, -1)


def _mixed(taps: list[_Tap], values: list[Scalar]) -> Scalar:
    if len(taps) == 1:
        return values[0]
    first, second = (convert(tap.weight, values[0].dtype) for tap in taps)
    return fma(second, values[1], first * values[0])


@composite()
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: ResizeMode | str = "bilinear",
    boundary: PaddingMode | str = "zero",
    value: Number = 0,
    normalized: bool = True,
    relative: bool = False,
    align_corners: bool = False,
    rounding: NearestRounding | str = "round_prefer_ceil",
    layout: Layout | str = "nchw",
) -> Tensor:
    """`x` at the positions in `grid`, `[N, height, width, 2]`, each of which has x before y.

    If `normalized`, -1 and 1 are the image's outer edges, or with `align_corners` the centres of
    its outermost pixels; otherwise coordinates count pixels. A `relative` one is an offset from
    where `resize` would read the output pixel, and if not normalized it counts output pixels.

    Each pixel that is read outside the image follows `boundary`, which cannot be periodic; `value`
    is that of "constant". The grid may have any float type. A NaN in it gives NaN in "bilinear",
    and counts as -inf in "nearest", which takes an image of any real type.
    """
    require_rank(x, 4, "the image")
    require_float(grid)
    to_nhwc, boundary = permutation_to("NHWC", layout), as_mode(boundary, PaddingMode)
    image, rule = to_nhwc(widened(x)), rounding_for(x, mode, rounding)
    if len(grid.extents) != 4 or shapes_differ(grid.extents[::3], (x.extents[0], 2)):
        raise ShapeError(f"the grid must have shape [{x.extents[0]}, height, width, 2]")
    if boundary in (PaddingMode.PERIODIC, PaddingMode.ANTI_PERIODIC):
        raise GraphError(f"boundary {boundary.name.lower()!r} is not defined for a grid")
    fill = as_scalar(value if boundary is PaddingMode.CONSTANT else 0, x.dtype)
    if is_empty(shape := (*grid.extents[:3], image.extents[3])):
        return to_nhwc.inverse(full(x.graph, shape, 0, x.dtype))
    if is_empty(x.extents):
        raise ShapeError("an empty image cannot be sampled")
    is_long = any(length > _LONGEST_IN_FLOAT32 for length in image.extents[1:3])
    grid = astype(grid, DType.float64) if is_long or x.dtype is DType.float64 else widened(grid)

    def ruler(axis: int) -> _Ruler:
        length, count = image.extents[axis], grid.extents[axis]
        if not relative:
            origin = _Origin(0, length - 1, 2) if normalized else _Origin(0, 0, 1)
        elif align_corners:
            origin = _Origin((length - 1) * minimum(count - 1, 1), 0, maximum(count - 1, 1))
        else:
            origin = _Origin(2 * length, length - count, 2 * count)
        ratio = (origin.step, origin.unit) if relative else (1, 1)
        over, under = (length - align_corners, 2) if normalized else ratio
        scale = as_float(over, grid.dtype) / as_float(under, grid.dtype)
        return _Ruler(2 - axis, length, scale, origin, boundary, rule)

    return narrowed(to_nhwc.inverse(SampleGrid(ruler(1), ruler(2), fill)(image, grid)), x.dtype)
