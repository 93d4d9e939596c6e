"""The primitives that rearrange elements, and `Reduce`, which is the gradient of one of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stitchwork.graph.op import Elements, InputGradients, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.loops import reducers, scalars
from stitchwork.loops.indexing import Index, Shape, ravel, unravel
from stitchwork.loops.integers import Int, same
from stitchwork.loops.scalars import Scalar


@dataclass(frozen=True)
class Reshape(Primitive):
    extents: Shape
    is_view = True

    def shape(self, x: Shape) -> Shape:
        return self.extents

    def lower(self, at: Index, x: Elements) -> Scalar:
        kept = [(i, n) for i, n in zip(at, self.extents, strict=True) if not same(n, 1)]
        extents = [n for n in x.shape if not same(n, 1)]
        if len(kept) == len(extents) and all(map(same, (n for _, n in kept), extents)):
            # Only axes of extent 1 differ. The divisions would not cancel for a masked index.
            entries = (i for i, _ in kept)
            return x(tuple(0 if same(n, 1) else next(entries) for n in x.shape))
        return x(unravel(ravel(at, self.extents), x.shape))

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        return [Reshape(x.extents)(grad)]


@dataclass(frozen=True)
class Copy(Primitive):
    """Its operand, which then has memory of its own, however cheap it would be to recompute."""

    def shape(self, x: Shape) -> Shape:
        return x

    def lower(self, at: Index, x: Elements) -> Scalar:
        return x(at)


@dataclass(frozen=True)
class Permute(Primitive):
    """Axis i of the result is axis `order[i]` of the operand."""

    order: tuple[int, ...]
    is_view = True

    @property
    def inverse(self) -> Permute:
        return Permute(tuple(map(self.order.index, range(len(self.order)))))

    def shape(self, x: Shape) -> Shape:
        return tuple(x[axis] for axis in self.order)

    def lower(self, at: Index, x: Elements) -> Scalar:
        return x(self.inverse.shape(at))

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        return [self.inverse(grad)]


@dataclass(frozen=True)
class Broadcast(Primitive):
    extents: Shape
    is_view = True

    def shape(self, x: Shape) -> Shape:
        return self.extents

    def lower(self, at: Index, x: Elements) -> Scalar:
        return x(broadcast_index(at, self.extents, x.shape))

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        return [sum_to_shape(grad, x.extents)]


@dataclass(frozen=True)
class Reduce(Primitive):
    """Folds ascending `axes`, which stay with extent 1. Subclasses say how."""

    axes: tuple[int, ...]
    reads_once = True

    def shape(self, x: Shape) -> Shape:
        return tuple(1 if axis in self.axes else extent for axis, extent in enumerate(x))

    def inner_shape(self, x: Shape) -> Shape:
        return tuple(x[axis] for axis in self.axes)

    def element(self, at: Index, x: Elements) -> Scalar:
        rank = len(x.shape)
        inner = dict(zip(self.axes, at[rank:], strict=True))
        return x(tuple(inner.get(axis, at[axis]) for axis in range(rank)))


class Sum(Reduce):
    is_linear = True

    def lower(self, at: Index, x: Elements) -> Scalar:
        return scalars.Reduce(reducers.SUM, self.element(at, x)).parts[0]

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        return [Broadcast(x.extents)(grad)]


def _is_stretched(extent: Int, to: Int) -> bool:
    return same(extent, 1) or extent != to


def broadcast_index(at: Index, shape: Shape, source: Shape) -> Index:
    """Where an element of `shape` comes from in a `source` that broadcasts to it."""
    lead = len(shape) - len(source)
    entries = zip(at[lead:], shape[lead:], source, strict=True)
    return tuple(0 if _is_stretched(extent, to) else i for i, to, extent in entries)


def sum_to_shape(x: Tensor, shape: Sequence[Int]) -> Tensor:
    """Undo a broadcast from `shape`, adding up the copies."""
    padded = (1,) * (len(x.extents) - len(shape)) + tuple(shape)
    pairs = enumerate(zip(padded, x.extents, strict=True))
    axes = tuple(axis for axis, (n, to) in pairs if _is_stretched(n, to) and not same(to, 1))
    return Reshape(tuple(shape))(Sum(axes)(x) if axes else x)
