"""Between floats and narrow integer codes."""

from __future__ import annotations

from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.loops.dtypes import DType, DTypeLike


@composite()
def quantize(
    x: Tensor,
    scale: Operand,
    zero_point: Operand = 0,
    *,
    dtype: DTypeLike = DType.int8,
    axis: int | None = None,
) -> Tensor:
    """`x / scale + zero_point`."""
    raise NotImplementedError


@composite()
def dequantize(
    x: Tensor,
    scale: Operand,
    zero_point: Operand = 0,
    *,
    dtype: DTypeLike | None = None,
    axis: int | None = None,
) -> Tensor:
    """`scale * (x - zero_point)`."""
    raise NotImplementedError


@composite()
def dequantize_lookup(x: Tensor, table: Tensor, *, axis: int | None = None) -> Tensor:
    """`table[group..., x]`."""
    raise NotImplementedError
