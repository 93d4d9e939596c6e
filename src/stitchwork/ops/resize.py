"""Resizing images, one axis at a time. Positions count pixels, whose centres are the integers."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from stitchwork.errors import GraphError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import Elements, InputGradients, Primitive
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.graph.types import as_int, as_sequence
from stitchwork.loops.dtypes import DType, working_type
from stitchwork.loops.indexing import Index, Shape, is_empty
from stitchwork.loops.integers import Data, Int, as_extent, ceil_divide, maximum, minimum, same
from stitchwork.loops.reducers import SUM
from stitchwork.loops.scalars import (
    Reduce,
    Scalar,
    apply,
    convert,
    equal,
    fma,
    position,
    select,
    within,
)
from stitchwork.ops.arguments import as_mode, replaced, require_float, require_rank
from stitchwork.ops.arithmetic import clip
from stitchwork.ops.casts import astype, narrowed, widened
from stitchwork.ops.creation import as_parameter, coordinate, full
from stitchwork.ops.gather import gather
from stitchwork.ops.shapes import ShapeLike
from stitchwork.ops.views import Reshape
from stitchwork.ops.windows import Layout

_IMAGE_LAYOUTS = (Layout.NCHW, Layout.NHWC, Layout.CHW, Layout.HWC, Layout.HW)
_MOST_PIXEL_PAIRS = 2**58
"""Exact positions are small multiples of a source's extent times a result's, in 64 bits."""


class ResizeMode(enum.Enum):
    """How a value between pixels is found."""

    NEAREST = 0
    BILINEAR = 1


class NearestRounding(enum.Enum):
    """Which pixel a position belongs to."""

    ROUND_PREFER_CEIL = 0
    ROUND_PREFER_FLOOR = 1
    CEIL = 2
    FLOOR = 3
    ROUND_TO_EVEN = 4
    ROUND_TO_ODD = 5

    def of_ratio(self, numerator: Int, denominator: Int) -> Int:
        """Exactly, so that ties fall alike on every device."""
        if self in (NearestRounding.CEIL, NearestRounding.FLOOR):
            return (numerator + (denominator - 1) * (self is NearestRounding.CEIL)) // denominator
        tie_rises: Int = int(self is NearestRounding.ROUND_PREFER_CEIL)
        if self in (NearestRounding.ROUND_TO_EVEN, NearestRounding.ROUND_TO_ODD):
            tie_rises = (numerator // denominator + (self is NearestRounding.ROUND_TO_ODD)) % 2
        return (2 * numerator + denominator - 1 + tie_rises) // (2 * denominator)

    def of_float(self, p: Scalar) -> Scalar:
        low, high = apply("floor", p), apply("ceil", p)
        match self:
            case NearestRounding.ROUND_PREFER_CEIL:
                return select(p < low + 0.5, low, high)
            case NearestRounding.ROUND_PREFER_FLOOR:
                return select(p <= low + 0.5, low, high)
            case NearestRounding.ROUND_TO_EVEN:
                return apply("rint", p)
            case NearestRounding.ROUND_TO_ODD:
                even = apply("rint", p)
                return select(equal(abs(p - even), 0.5), low + (high - even), even)
        return high if self is NearestRounding.CEIL else low


def rounding_for(
    x: Tensor, mode: ResizeMode | str, rounding: NearestRounding | str
) -> NearestRounding | None:
    """None stands for interpolation."""
    nearest = as_mode(rounding, NearestRounding)
    if as_mode(mode, ResizeMode) is ResizeMode.NEAREST:
        return nearest
    require_float(x)
    return None


def as_float(value: Int, dtype: DType) -> Scalar:
    return convert(position(value), dtype)


def _clamped(i: Int, extent: Int) -> Int:
    """The nearest index in range. Wrapped as data, it has known bounds."""
    i = maximum(minimum(i, extent - 1), 0)
    return i if isinstance(i, int) else Data(position(i), as_extent(extent))


@dataclass(frozen=True)
class _Resampling(Primitive):
    """Along one axis, `length` source pixels and `count` output pixels."""

    axis: int
    length: Int
    count: Int
    center: bool
    align_corners: bool
    rounding: NearestRounding | None
    """None interpolates."""
    is_linear = True

    @property
    def line(self) -> tuple[Int, Int, Int]:
        """`(step, start, unit)`: output pixel o lies at `(step * o + start) / unit - 1`.

        That is above -1, so the numerator is positive and divides cheaply.
        """
        length, count = (
            as_extent(maximum(n - 1, 1) if self.align_corners else n)
            for n in (self.length, self.count)
        )
        if isinstance(length, int) and isinstance(count, int):
            length, count = Fraction(length, count).as_integer_ratio()
        if self.center and not self.align_corners:
            return 2 * length, length + count, 2 * count
        return length, count, count

    def sources(self, o: Int) -> list[Int]:
        """The pixels that an output pixel reads."""
        step, start, unit = self.line
        if self.rounding is None:
            wanted = [(step * o + start) // unit - k for k in (1, 0)]
        else:  # Two pixels further on, a tie has the same parity.
            wanted = [self.rounding.of_ratio(step * o + start + unit, unit) - 2]
        return [_clamped(i, self.length) for i in wanted]

    def fraction(self, o: Int, dtype: DType) -> Scalar:
        """The second source's weight."""
        step, start, unit = self.line
        share = as_float((step * o + start) % unit, dtype) * (1 / as_float(unit, dtype))
        return select(within((step * o + start) // unit - 1, self.length - 1), share, 0)


class Resample(_Resampling):
    fan_in = 2

    def shape(self, x: Shape) -> Shape:
        return replaced(x, self.axis, self.count)

    def lower(self, at: Index, x: Elements) -> Scalar:
        o = at[self.axis]
        first, *second = (x(replaced(at, self.axis, i)) for i in self.sources(o))
        if not second:
            return first
        fraction = self.fraction(o, first.dtype)
        return fma(fraction, second[0], (1 - fraction) * first)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        return [ResampleTransposed(**vars(self))(grad)]


class ResampleTransposed(_Resampling):
    """Each source pixel sums the output pixels that lie less than one pixel from it, weighted."""

    reads_once = True

    def shape(self, y: Shape) -> Shape:
        return replaced(y, self.axis, self.length)

    def inner_shape(self, y: Shape) -> Shape:
        step, _, unit = self.line
        return (ceil_divide(2 * unit, step),)

    def lower(self, at: Index, y: Elements) -> Scalar:
        (*at_result, number), (step, start, unit) = at, self.line
        i, dtype = at[self.axis], working_type(y.dtype)
        o = (i * unit - start) // step + 1 + number
        exists = within(o, self.count)
        first, *second = (within(tap - i, 1) for tap in self.sources(o))
        is_read = exists & (first | second[0] if second else first)
        term = y(replaced(at_result, self.axis, _clamped(o, self.count)))
        if second:
            fraction = self.fraction(o, dtype)
            term *= select(first, 1 - fraction, fraction)
        return Reduce(SUM, select(is_read, term, 0)).parts[0]

    def gradient(self, grad: Tensor, result: Tensor, y: Tensor) -> InputGradients:
        return [Resample(**vars(self))(grad)]


@dataclass(frozen=True)
class Pixel(Primitive):
    """Positions as int64 indices. NaN gives 0."""

    rounding: NearestRounding

    def shape(self, positions: Shape) -> Shape:
        return positions

    def result_dtype(self, *dtypes: DType) -> DType:
        return DType.int64

    def lower(self, at: Index, positions: Elements) -> Scalar:
        return convert(self.rounding.of_float(positions(at)), DType.int64)


def _scaled(
    x: Tensor,
    axis: int,
    count: Int,
    scale: Operand,
    offset: Operand,
    rounding: NearestRounding | None,
) -> Tensor:
    """No size bounds how many output pixels read one source pixel here, so this is a gather."""
    outputs = astype(coordinate(x.graph, (count,), 0), DType.float64)
    p = (outputs - as_parameter(offset, outputs, "offset")) / as_parameter(scale, outputs, "scale")
    p = clip(p, 0, full(x.graph, (), x.extents[axis] - 1, p.dtype))
    if rounding is not None:
        return gather(x, Pixel(rounding)(p), axis=axis)
    low, high = Pixel(NearestRounding.FLOOR)(p), Pixel(NearestRounding.CEIL)(p)
    along_axis = Reshape(replaced((1,) * len(x.extents), axis, count))
    fraction = along_axis(astype(p - astype(low, p.dtype), x.dtype))
    return (1 - fraction) * gather(x, low, axis=axis) + fraction * gather(x, high, axis=axis)


def _resized_axes(x: Tensor, layout: Layout | str | None) -> Sequence[int]:
    if layout is None:
        return range(len(x.extents))
    layout = as_mode(layout, Layout)
    if layout not in _IMAGE_LAYOUTS:
        fitting = ", ".join(repr(each.name.lower()) for each in _IMAGE_LAYOUTS)
        raise GraphError(f"layout {layout.name.lower()!r} does not fit here; use {fitting} or None")
    require_rank(x, len(layout.name), f"an image in layout {layout.name.lower()!r}")
    return layout.name.index("H"), layout.name.index("W")


def _for_each_axis(value: Operand | Sequence[Operand], count: int, name: str) -> list[Operand]:
    is_vector = isinstance(value, Tensor) and len(value.extents) == 1
    entries: Any = value if is_vector else as_sequence(value)
    length = int(entries.extents[0]) if is_vector else len(entries)
    if length not in (1, count):
        raise ShapeError(f"{name} must have one entry or {count}, not {length}")
    return [entries[k] for k in range(length)] * (count // length)


@composite()
def resize(
    x: Tensor,
    size: ShapeLike,
    *,
    mode: ResizeMode | str = "bilinear",
    layout: Layout | str | None = "nchw",
    center: bool = True,
    align_corners: bool = False,
    rounding: NearestRounding | str = "round_prefer_ceil",
    scale: Operand | Sequence[Operand] | None = None,
    offset: Operand | Sequence[Operand] | None = None,
) -> Tensor:
    """`x` at another `size`: `[height, width]`, or with `layout=None` an extent for every axis.

    Along an axis of L pixels that becomes M, output pixel o is read at `(o + 0.5) * L / M - 0.5`;
    without `center` at `o * L / M`; and with `align_corners` at `o * (L - 1) / (M - 1)`. Given
    `scale` (output over input) or `offset` (in output pixels), one for all these axes or one for
    each, it is `(o - offset) / scale` instead. Beyond the edge, the edge is read.

    "bilinear" needs floats, and does no antialiasing. "nearest" takes any type, and rounds the
    position by `rounding`. PyTorch's "nearest" is `rounding="floor", center=False`.
    """
    axes, rule = _resized_axes(x, layout), rounding_for(x, mode, rounding)
    counts = [as_int(count, "a size") for count in as_sequence(size)]
    if len(counts) != len(axes) or any(count < 0 for count in counts):
        raise ShapeError(f"size {counts} must hold {len(axes)} extents, none negative")
    scales = _for_each_axis(1 if scale is None else scale, len(axes), "scale")
    offsets = _for_each_axis(0 if offset is None else offset, len(axes), "offset")
    if any(isinstance(factor, int | float) and not factor > 0 for factor in scales):
        raise GraphError(f"scale must be positive, not {scale}")
    shape = tuple((dict(enumerate(x.extents)) | dict(zip(axes, counts, strict=True))).values())
    if is_empty(shape):
        return full(x.graph, shape, 0, x.dtype)
    if is_empty(x.extents):
        raise ShapeError(f"an empty image cannot fill shape {list(shape)}")

    y = widened(x)
    # The last axis comes first: its reads are scattered, and there are fewer before others grow.
    for axis, factor, shift in reversed(list(zip(axes, scales, offsets, strict=True))):
        length, count = x.extents[axis], shape[axis]
        # Without a layout, most axes keep their extent, and that is worth a guard.
        is_kept = length == count if layout is None else same(length, count)
        if is_kept and (factor, shift) == (1, 0):
            continue
        if scale is not None or offset is not None:
            y = _scaled(y, axis, count, factor, shift, rule)
        elif length * count > _MOST_PIXEL_PAIRS:
            raise ShapeError(
                f"{length} and {count} pixels are too many for exact positions;"
                " the limit of their product is 2**58"
            )
        else:
            y = Resample(axis, length, count, center, align_corners, rule)(y)
    return narrowed(y, x.dtype)
