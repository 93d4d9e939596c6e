"""Reading images at positions that come from data."""

from __future__ import annotations

from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import Number
from stitchwork.ops.padding import PaddingMode
from stitchwork.ops.resize import NearestRounding, ResizeMode
from stitchwork.ops.windows import Layout


@composite()
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: ResizeMode | str = "bilinear",
    padding: PaddingMode | str = "zero",
    value: Number = 0,
    normalized: bool = True,
    relative: bool = False,
    align_corners: bool = False,
    rounding: NearestRounding | str = "round_prefer_ceil",
    layout: Layout | str = "nchw",
) -> Tensor:
    """`x` at the positions in `grid`."""
    raise NotImplementedError
