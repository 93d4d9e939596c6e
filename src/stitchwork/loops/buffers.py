"""Memory as a plan sees it."""

from __future__ import annotations

from dataclasses import dataclass

from stitchwork.loops.dtypes import DType
from stitchwork.loops.indexing import Index, Shape, dot, row_major_strides
from stitchwork.loops.integers import Int, same


@dataclass(frozen=True, eq=False)
class Buffer:
    """A flat run of elements. Where it lies is settled when a plan is bound."""

    dtype: DType
    size: Int
    is_aligned: bool = True
    """Whether its address is a multiple of 16. Only a feed's may not be."""
    shape: Shape | None = None
    """Of the tensor that it was made for, if there is one. Only explanations use it."""


@dataclass(frozen=True, eq=False)
class View:
    """A tensor laid over a buffer. Offset and strides count elements."""

    buffer: Buffer
    shape: Shape
    strides: tuple[Int, ...]
    offset: Int = 0

    def locate(self, index: Index) -> Int:
        return self.offset + dot(index, self.strides)

    @property
    def is_row_major(self) -> bool:
        steps = zip(self.shape, self.strides, row_major_strides(self.shape), strict=True)
        return all(same(extent, 1) or same(stride, dense) for extent, stride, dense in steps)
