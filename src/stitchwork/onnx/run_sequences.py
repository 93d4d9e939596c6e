"""Sequences whose length only a run can tell. All others are Python's lists."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import stitchwork as sw
from stitchwork.errors import OnnxError
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.sizes import (
    Size,
    along,
    entries,
    extent,
    iota,
    is_exactly,
    number,
    rank,
    static_shape,
    zeros,
)


class Empty(list[Tensor]):
    """A list that knows the type of the tensors that it will get."""

    def __init__(self, dtype: sw.DType) -> None:
        self.dtype = dtype


@dataclass(frozen=True)
class Pieces:
    """A tensor, cut along an axis. It can only be read."""

    x: Tensor
    axis: int
    sizes: Size
    """One for all pieces, or a vector."""
    keeps_axis: bool

    @property
    def _is_even(self) -> bool:
        return not isinstance(self.sizes, Tensor) or static_shape(self.sizes) == ()

    @property
    def length(self) -> Size:
        if self._is_even:
            return (extent(self.x, self.axis) + self.sizes - 1) // self.sizes
        return extent(self.sizes, 0)

    def at(self, place: Size) -> Tensor:
        if is_exactly(self.sizes, 1):  # Its shape is the same at every place.
            piece = along(self.x, self.axis, place)
            return sw.expand_dims(piece, self.axis) if self.keeps_axis else piece
        if self._is_even:
            return along(self.x, self.axis, slice(place * self.sizes, (place + 1) * self.sizes))
        end = sw.cumulative_sum(self.sizes)[place]
        return along(self.x, self.axis, slice(end - self.sizes[place], end))


@dataclass(frozen=True)
class Packed:
    """Tensors of one rank, as three that a loop can carry. It can be read and appended to."""

    elements: Tensor
    shapes: Tensor
    """Like the elements, one after the other in a vector."""
    length: Tensor
    rank: int | None
    """None until a tensor is appended."""

    @staticmethod
    def of(tensors: list[Tensor], graph: sw.Graph) -> Packed:
        dtype = tensors.dtype if isinstance(tensors, Empty) else tensors[0].dtype
        vectors = zeros(graph, [0], dtype), zeros(graph, [0], sw.int64)
        return reduce(Packed.appended, tensors, Packed(*vectors, graph.constant(0, sw.int64), None))

    def appended(self, x: Tensor) -> Packed:
        if self.rank not in (None, rank(x)):
            raise OnnxError("a sequence whose length only a run can tell needs tensors of one rank")
        elements = sw.concat([self.elements, sw.reshape(x, [-1])])
        shapes = sw.concat([self.shapes, sw.astype(sw.shape(x), sw.int64)])
        return Packed(elements, shapes, self.length + 1, x.ndim)

    def _table(self) -> Tensor:
        if self.rank is None:
            raise OnnxError("the sequence is read before anything is appended to it")
        return sw.reshape(self.shapes, [self.length, self.rank])

    def at(self, place: Size) -> Tensor:
        table = self._table()
        sizes = sw.prod(table, axis=1)
        end = sw.cumulative_sum(sizes)[place]
        return sw.reshape(self.elements[end - sizes[place] : end], entries(table[place]))

    def stacked(self, axis: int) -> Tensor:
        shape = [self.length, *entries(self._table()[0])]
        return sw.moveaxis(sw.reshape(self.elements, shape), 0, axis)

    def joined(self, axis: int) -> Tensor:
        table, graph = self._table(), self.length.graph
        shape, counts = entries(table[0]), table[:, axis]
        axis, total = axis % len(shape), number(sw.sum(counts))
        x, outer = self.elements, math.prod(shape[:axis])
        if axis > 0:  # Each tensor gives a run of rows for each of the `outer` leading indices.
            ends, places = sw.cumulative_sum(counts), iota(graph, total)
            marks = sw.scatter(sw.zeros_like(places), ends, sw.ones_like(ends))
            owners = sw.cumulative_sum(marks)
            starts, lengths = sw.gather(ends - counts, owners), sw.gather(counts, owners)
            rows = starts * (outer - 1) + places + iota(graph, outer)[:, None] * lengths
            x = sw.gather(sw.reshape(x, [outer * total, math.prod(shape[axis + 1 :])]), rows)
        return sw.reshape(x, [*shape[:axis], total, *shape[axis + 1 :]])


def tensors_of(values: Sequence[Any]) -> list[Tensor]:
    """What stands for these values in a branch's results or a loop's state."""
    tensors: list[Tensor] = []
    for value in values:
        if isinstance(value, Pieces):
            raise OnnxError("a split into an unknown number of pieces cannot be passed on")
        if isinstance(value, Packed):
            value = [value.elements, value.shapes, value.length]
        tensors += [value] if isinstance(value, Tensor) else value or []
    return tensors


def rebuilt(forms: Sequence[Any], tensors: Iterator[Tensor]) -> list[Any]:
    """The reverse of `tensors_of`, for values that are like `forms`."""

    def like(form: Any) -> Any:
        if isinstance(form, Packed):
            return Packed(next(tensors), next(tensors), next(tensors), form.rank)
        return next(tensors) if isinstance(form, Tensor) else form and [next(tensors) for _ in form]

    return list(map(like, forms))


def merged(a: Any, b: Any) -> Any:
    """The form of a value that is one or the other."""
    if isinstance(a, Packed) and isinstance(b, Packed):
        if None in (a.rank, b.rank) or a.rank == b.rank:
            return b if a.rank is None else a
    elif _kind(a) == _kind(b):
        return a
    raise OnnxError(
        "its branches or trips must give sequences of one length or rank, and optional values alike"
    )


def _kind(value: Any) -> object:
    if isinstance(value, list):
        return len(value)
    return Tensor if isinstance(value, Tensor) else type(value)
