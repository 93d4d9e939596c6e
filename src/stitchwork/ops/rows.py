"""One slice of a tensor, at an int64 index that comes from data. Loops write such rows in place."""

from __future__ import annotations

from dataclasses import dataclass

from stitchwork.errors import ShapeError
from stitchwork.graph.op import Elements, InputGradients, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import shapes_differ
from stitchwork.loops.indexing import Index, Shape
from stitchwork.loops.integers import Data, Int, as_extent
from stitchwork.loops.scalars import Scalar, const, equal, position, select
from stitchwork.ops.arguments import replaced
from stitchwork.ops.creation import full
from stitchwork.ops.elementwise import INEXACT, Elementwise


def confined(wanted: Scalar, length: Int) -> tuple[Int, Scalar]:
    """An int64 as an index that is always in range, and whether it really was."""
    is_valid = (wanted >= 0) & (wanted < position(length))
    return Data(select(is_valid, wanted, 0), as_extent(length)), is_valid


@dataclass(frozen=True)
class Pick(Primitive):
    """`x[index]` along an axis, or 0 if the index is out of range."""

    axis: int
    is_linear = True

    def shape(self, x: Shape, index: Shape) -> Shape:
        return replaced(x, self.axis)

    def lower(self, at: Index, x: Elements, index: Elements) -> Scalar:
        if x.shape[self.axis] == 0:
            return const(0, x.dtype)
        row, is_valid = confined(index(()), x.shape[self.axis])
        return select(is_valid, x((*at[: self.axis], row, *at[self.axis :])), 0)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor, index: Tensor) -> InputGradients:
        return [Put(self.axis)(full(x.graph, x.extents, 0, x.dtype), index, grad), None]


@dataclass(frozen=True)
class Put(Primitive):
    """`x` with `row` in place of `x[index]`, if the index is in range."""

    axis: int
    is_linear = True

    def shape(self, x: Shape, index: Shape, row: Shape) -> Shape:
        if shapes_differ(replaced(x, self.axis), row):
            raise ShapeError("every step must give the same shape")
        return x

    def lower(self, at: Index, x: Elements, index: Elements, row: Elements) -> Scalar:
        is_here = equal(position(at[self.axis]), index(()))
        return select(is_here, row(replaced(at, self.axis)), x(at))

    def gradient(self, grad: Tensor, result: Tensor, *inputs: Tensor) -> InputGradients:
        _, index, row = inputs
        zeros = full(row.graph, row.extents, 0, row.dtype)
        return [self(grad, index, zeros), None, Pick(self.axis)(grad, index)]


def _accumulate(total: Scalar, term: Scalar, /) -> Scalar:
    return total + term


accumulate = Elementwise(_accumulate, INEXACT, lambda g, y, total, term: (g, g), is_linear=True)
"""Adds to a total that began as +0, such as that of a gradient over a loop's trips."""
