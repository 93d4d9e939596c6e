"""Taking parts of tensors, and putting parts together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from stitchwork.errors import ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import Elements, InputGradients, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import as_int, shapes_differ
from stitchwork.loops.indexing import Index, Shape
from stitchwork.loops.integers import Int, same
from stitchwork.loops.scalars import Scalar, all_of, const, select, within
from stitchwork.ops.arguments import (
    Axes,
    as_axes,
    as_axis,
    broadcast_shapes,
    common_dtype,
    replaced,
)
from stitchwork.ops.shapes import expand_dims, reshape
from stitchwork.ops.views import Broadcast, Reshape

_WIDEST_CONCAT = 8
"""Each element tests every piece, so longer lists are joined as a tree."""


@dataclass(frozen=True)
class Slice(Primitive):
    """Along each axis, element i is the operand's `start + i * step`."""

    starts: Index
    steps: tuple[int, ...]
    extents: Shape
    is_view = True

    def shape(self, x: Shape) -> Shape:
        return self.extents

    def lower(self, at: Index, x: Elements) -> Scalar:
        return x(tuple(a + i * s for i, a, s in zip(at, self.starts, self.steps, strict=True)))

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        return [Spread(self.starts, self.steps, x.extents, const(0, x.dtype))(grad)]


@dataclass(frozen=True)
class Spread(Primitive):
    """The reverse of `Slice`: element i goes to `start + i * step`, and `fill` goes between."""

    starts: Index
    steps: tuple[int, ...]
    extents: Shape
    fill: Scalar
    reads_once = is_linear = True

    def shape(self, x: Shape) -> Shape:
        return self.extents

    def lower(self, at: Index, x: Elements) -> Scalar:
        index, conditions = [], []
        for i, start, step, extent in zip(at, self.starts, self.steps, x.shape, strict=True):
            distance = i - start if step > 0 else start - i
            index.append(distance // abs(step))
            conditions += [within(distance % abs(step), 1), within(distance, extent * abs(step))]
        is_inside = all_of(*conditions)
        return select(is_inside, x(tuple(index), is_inside), self.fill)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        return [Slice(self.starts, self.steps, x.extents)(grad)]


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int
    reads_once = is_linear = True

    def _starts(self, shapes: Sequence[Shape]) -> list[Int]:
        return list(accumulate((shape[self.axis] for shape in shapes), initial=0))

    def shape(self, *shapes: Shape) -> Shape:
        return replaced(shapes[0], self.axis, self._starts(shapes)[-1])

    def lower(self, at: Index, *pieces: Elements) -> Scalar:
        value = None
        for piece, start in zip(pieces, self._starts([p.shape for p in pieces]), strict=False):
            is_here = within(at[self.axis] - start, piece.shape[self.axis])
            element = piece(replaced(at, self.axis, at[self.axis] - start), is_here)
            value = element if value is None else select(is_here, element, value)
        assert value is not None
        return value

    def gradient(self, grad: Tensor, result: Tensor, *pieces: Tensor) -> InputGradients:
        starts = self._starts([piece.extents for piece in pieces])
        pairs = zip(pieces, starts, strict=False)
        return [narrow(grad, self.axis, start, x.extents[self.axis]) for x, start in pairs]


def narrow(x: Tensor, axis: int, start: Int, count: Int, step: int = 1) -> Tensor:
    """A slice of one axis, known to be in range."""
    rank = len(x.extents)
    steps = tuple(step if k == axis else 1 for k in range(rank))
    return Slice(replaced((0,) * rank, axis, start), steps, replaced(x.extents, axis, count))(x)


@composite()
def flip(x: Tensor, *, axis: Axes = None) -> Tensor:
    """Reverse the order of the elements along some axes, by default all."""
    for k in as_axes(axis, len(x.extents)):
        x = narrow(x, k, x.extents[k] - 1, x.extents[k], -1)
    return x


@composite()
def concat(
    tensors: Sequence[Tensor],
    *,
    axis: int | None = 0,
    broadcast: bool = False,
    interleave: bool = False,
) -> Tensor:
    """Join tensors along an axis, or flattened if it is None.

    With `broadcast`, their other extents need not be equal, but only broadcast together. With
    `interleave` they are equally long and take turns: a slice of the first, one of the second...
    """
    _require_alike(tensors)
    if axis is None:
        tensors, axis = [reshape(x, -1) for x in tensors], 0
    if len({len(x.extents) for x in tensors}) > 1:
        raise ShapeError("the tensors must have the same rank")
    axis = as_axis(axis, len(tensors[0].extents))
    if interleave:
        turns = stack(tensors, axis=axis + 1, broadcast=broadcast)
        shape = turns.extents
        return Reshape((*shape[:axis], shape[axis] * len(tensors), *shape[axis + 2 :]))(turns)
    sections = [replaced(x.extents, axis, 1) for x in tensors]
    if not broadcast and any(shapes_differ(a, b) for a, b in pairwise(sections)):
        raise ShapeError(f"the tensors may differ only along axis {axis}")
    others = broadcast_shapes(*sections)
    pieces = [Broadcast(replaced(others, axis, x.extents[axis]))(x) for x in tensors]
    pieces = [x for x in pieces if not same(x.extents[axis], 0)] or pieces[:1]
    while len(pieces) > 1:
        starts = range(0, len(pieces), _WIDEST_CONCAT)
        pieces = [Concat(axis)(*pieces[start : start + _WIDEST_CONCAT]) for start in starts]
    return pieces[0]


@composite()
def stack(tensors: Sequence[Tensor], *, axis: int = 0, broadcast: bool = False) -> Tensor:
    """Join tensors of one shape, or with `broadcast` of shapes that broadcast, along a new axis."""
    _require_alike(tensors)
    shapes = [x.extents for x in tensors]
    if not broadcast and any(shapes_differ(a, b) for a, b in pairwise(shapes)):
        raise ShapeError("the tensors must have the same shape")
    spread = Broadcast(broadcast_shapes(*shapes))
    return concat(
        [expand_dims(spread(x), int(as_int(axis, "an axis"))) for x in tensors], axis=axis
    )


def _require_alike(tensors: Sequence[Tensor]) -> None:
    if isinstance(tensors, Tensor) or not all(isinstance(x, Tensor) for x in tensors):
        raise ShapeError("takes a list of tensors")
    common_dtype(*(x.dtype for x in tensors))
