"""What lies beyond a tensor's edges."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from stitchwork.errors import ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import Elements, InputGradients, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import as_int, as_sequence
from stitchwork.loops.dtypes import Number
from stitchwork.loops.indexing import Index, Shape
from stitchwork.loops.integers import Int, as_extent, ceil_divide, maximum, minimum, same
from stitchwork.loops.reducers import SUM
from stitchwork.loops.scalars import Reduce, Scalar, select, within
from stitchwork.ops.arguments import as_mode, replaced, require_numbers
from stitchwork.ops.casts import narrowed, widened
from stitchwork.ops.creation import as_scalar
from stitchwork.ops.slicing import Spread, narrow
from stitchwork.ops.views import Sum


class PaddingMode(enum.Enum):
    """What stands outside a tensor. The examples put two elements before `1 2 3 4`."""

    CONSTANT = 0
    """A given value."""
    REFLECT = 1
    """`3 2`"""
    SYMMETRIC = 2
    """`2 1`"""
    CLAMP_TO_EDGE = 3
    """`1 1`"""
    ZERO = 4
    """`0 0`, whatever value is given."""
    PERIODIC = 5
    """`3 4`"""
    ANTI_PERIODIC = 6
    """`-3 -4`"""


@dataclass(frozen=True)
class _Border(Primitive):
    """Along one axis, `length` elements at `before` within `total`, and a mode that copies them."""

    mode: PaddingMode
    axis: int
    before: Int
    length: Int
    total: Int
    is_linear = True

    @property
    def period(self) -> Int:
        if self.mode is PaddingMode.REFLECT:
            return as_extent(maximum(2 * self.length - 2, 1))
        return as_extent(self.length) * (2 if self.mode is PaddingMode.SYMMETRIC else 1)

    def mirrored(self, i: Int) -> Int:
        """The other place in a period that holds the same element."""
        return self.period - i - (self.mode is PaddingMode.SYMMETRIC)

    @property
    def mirrors(self) -> bool:
        return self.mode in (PaddingMode.REFLECT, PaddingMode.SYMMETRIC)

    def signed(self, value: Scalar, periods: Int) -> Scalar:
        if self.mode is not PaddingMode.ANTI_PERIODIC:
            return value
        return select(within(periods % 2, 1), value, -value)


class Extend(_Border):
    def shape(self, x: Shape) -> Shape:
        return replaced(x, self.axis, self.total)

    def lower(self, at: Index, x: Elements) -> Scalar:
        i = at[self.axis] - self.before
        if self.mode is PaddingMode.CLAMP_TO_EDGE:
            return x(replaced(at, self.axis, maximum(minimum(i, self.length - 1), 0)))
        source = i % self.period
        source = minimum(source, self.mirrored(source)) if self.mirrors else source
        return self.signed(x(replaced(at, self.axis, source)), i // self.period)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        if self.mode is not PaddingMode.CLAMP_TO_EDGE:
            return [Collect(**vars(self))(grad)]
        wide, end = widened(grad), self.before + self.length
        total = narrow(wide, self.axis, self.before, self.length)
        for start, stop, place in ((0, self.before, 0), (end, self.total, self.length - 1)):
            edge = Sum((self.axis,))(narrow(wide, self.axis, start, stop - start))
            total += _surrounded(edge, replaced((0,) * len(x.extents), self.axis, place), x.extents)
        return [narrowed(total, x.dtype)]


class Collect(_Border):
    """The transpose of an `Extend` that repeats: each element is the sum of its copies."""

    reads_once = True

    def shape(self, y: Shape) -> Shape:
        return replaced(y, self.axis, self.length)

    def inner_shape(self, y: Shape) -> Shape:
        return (ceil_divide(self.total, self.period), 1 + self.mirrors)

    def lower(self, at: Index, y: Elements) -> Scalar:
        *at_result, turn, side = at
        i = at[self.axis]
        shifted = i + side * (self.mirrored(i) - i) + self.before
        place = shifted % self.period + turn * self.period
        exists = within(place, self.total)
        if self.mode is PaddingMode.REFLECT:  # The edges are their own mirror images.
            exists &= within(side, 1) | within(i - 1, maximum(self.length - 2, 0))
        copy = y(replaced(at_result, self.axis, place), exists)
        copy = self.signed(copy, turn + shifted // self.period)
        return Reduce(SUM, select(exists, copy, 0)).parts[0]

    def gradient(self, grad: Tensor, result: Tensor, y: Tensor) -> InputGradients:
        return [Extend(**vars(self))(grad)]


def _surrounded(x: Tensor, starts: Index, extents: Shape, value: Number = 0) -> Tensor:
    return Spread(starts, (1,) * len(starts), extents, as_scalar(value, x.dtype))(x)


def padded(
    x: Tensor, widths: Sequence[Sequence[Int]], mode: PaddingMode, value: Number = 0
) -> Tensor:
    """`pad`, unchecked. A negative width cuts."""
    extents = tuple(a + n + b for n, (a, b) in zip(x.extents, widths, strict=True))
    if mode in (PaddingMode.CONSTANT, PaddingMode.ZERO):
        fill = value if mode is PaddingMode.CONSTANT else 0
        return _surrounded(x, tuple(a for a, _ in widths), extents, fill)
    if mode is PaddingMode.ANTI_PERIODIC:
        require_numbers(x)
    for axis, ((before, after), total) in enumerate(zip(widths, extents, strict=True)):
        if not (same(before, 0) and same(after, 0)):
            if x.extents[axis] == 0:
                raise ShapeError(f"axis {axis} is empty, so {mode.name.lower()} cannot extend it")
            x = Extend(mode, axis, before, x.extents[axis], total)(x)
    return x


@composite()
def pad(
    x: Tensor,
    widths: int | Sequence[Sequence[Int]],
    *,
    value: Number = 0,
    mode: PaddingMode | str = "constant",
) -> Tensor:
    """Extend `x` with `value`, or as `mode` says, which repeats as often as the widths need.

    `widths` has a (before, after) pair per axis, or is one int.
    """
    rank = len(x.extents)
    pairs = as_sequence(widths) if isinstance(widths, Sequence) else [(widths, widths)] * rank
    if len(pairs) != rank or any(len(as_sequence(pair)) != 2 for pair in pairs):
        raise ShapeError(
            f"widths {widths} must hold a (before, after) pair for each of {rank} axes"
        )
    if any(as_int(width, "a width") < 0 for pair in pairs for width in pair):
        raise ShapeError(f"widths {widths} cannot be negative")
    return padded(x, pairs, as_mode(mode, PaddingMode), value)
