"""The layout in which products read their columns."""

from __future__ import annotations

from dataclasses import dataclass

from stitchwork.graph.op import Elements, Primitive
from stitchwork.loops.indexing import Index, Shape
from stitchwork.loops.integers import ceil_divide
from stitchwork.loops.scalars import Scalar, select, within


@dataclass(frozen=True)
class Panels(Primitive):
    """`[..., K, N]` as `[..., panels, K, width]`, with zeros after the last column."""

    width: int
    is_view = True

    def shape(self, b: Shape) -> Shape:
        return (*b[:-2], ceil_divide(b[-1], self.width), b[-2], self.width)

    def lower(self, at: Index, b: Elements) -> Scalar:
        *batch, panel, k, lane = at
        exists = within(panel * self.width + lane, b.shape[-1])
        return select(exists, b((*batch, k, panel * self.width + lane), exists), 0)
