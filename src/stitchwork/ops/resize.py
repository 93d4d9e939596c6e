"""Resizing images."""

from __future__ import annotations

import enum

from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.ops.shapes import ShapeLike
from stitchwork.ops.windows import Layout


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
    scale: Operand | None = None,
    offset: Operand | None = None,
) -> Tensor:
    """`x` at another size."""
    raise NotImplementedError
