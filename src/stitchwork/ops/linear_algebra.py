"""Ops on matrices, which are the last two axes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stitchwork.errors import DTypeError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import Elements, InputGradients, Primitive, Structured
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.loops.dtypes import DType, DTypeLike, as_dtype
from stitchwork.loops.indexing import Index, Shape
from stitchwork.loops.reducers import SUM
from stitchwork.loops.scalars import Reduce, Scalar, apply, convert
from stitchwork.ops.arguments import (
    broadcast_shapes,
    common_dtype,
    require_float,
    require_integers,
)
from stitchwork.ops.casts import astype, narrowed, widened
from stitchwork.ops.comparison import where
from stitchwork.ops.creation import as_parameter, coordinate, zeros_like
from stitchwork.ops.views import Broadcast


def _require_matrices(*tensors: Tensor) -> None:
    if any(len(x.extents) < 2 for x in tensors):
        raise ShapeError("needs rank 2 or more")


@dataclass(frozen=True)
class Inverse(Structured):
    """Of float32 or float64 matrices, by elimination with row pivoting. A zero pivot gives NaN."""

    def shape(self, x: Shape) -> Shape:
        return x

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        try:
            result[...] = np.linalg.inv(operands[0])
        except np.linalg.LinAlgError:
            is_regular = np.abs(np.linalg.slogdet(operands[0].astype(np.float64)).sign) == 1
            result[...] = np.nan
            result[is_regular] = np.linalg.inv(operands[0][is_regular])

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        return [-(result.mT @ grad @ result.mT)]


@composite()
def inverse(x: Tensor) -> Tensor:
    """The inverse of each square matrix. That of one found to be singular is all NaN."""
    require_float(x)
    _require_matrices(x)
    if x.extents[-1] != x.extents[-2]:
        raise ShapeError("the matrices must be square")
    return narrowed(Inverse()(widened(x)), x.dtype)


@composite()
def band_part(x: Tensor, lower: Operand, upper: Operand) -> Tensor:
    """`x` with zeros outside a band: `lower` diagonals below the main one and `upper` above it.

    A negative count keeps that whole side.
    """
    _require_matrices(x)
    row, column = (astype(coordinate(x.graph, x.extents[-2:], k), DType.int64) for k in (0, 1))
    below, above = as_parameter(lower, row, "lower"), as_parameter(upper, row, "upper")
    is_kept = ((below < 0) | (row - column <= below)) & ((above < 0) | (column - row <= above))
    return where(is_kept, x, zeros_like(x))


@dataclass(frozen=True)
class DifferingBits(Primitive):
    """Between each row of `[..., M, K]` and each of `[..., N, K]`."""

    def shape(self, a: Shape, b: Shape) -> Shape:
        return (*a[:-1], b[-2])

    def result_dtype(self, *dtypes: DType) -> DType:
        return DType.uint32

    def inner_shape(self, a: Shape, b: Shape) -> Shape:
        return a[-1:]

    def lower(self, at: Index, a: Elements, b: Elements) -> Scalar:
        *batch, m, n, k = at
        count = apply("popcount", a((*batch, m, k)) ^ b((*batch, n, k)))
        return Reduce(SUM, convert(count, DType.uint32)).parts[0]


@composite(dtypes=lambda dtype, **_: [as_dtype(dtype)])
def hamming_distance(x1: Tensor, x2: Tensor, *, dtype: DTypeLike = DType.uint32) -> Tensor:
    """How many bits differ between each row of `[..., M, K]` and each of `[..., N, K]`.

    The operands are integers, and the result is `[..., M, N]`. Leading axes broadcast.
    """
    common_dtype(x1.dtype, x2.dtype)
    require_integers(x1, "the operands")
    _require_matrices(x1, x2)
    if not as_dtype(dtype).is_integer:
        raise DTypeError(f"the result must have an integer type, not {as_dtype(dtype)}")
    a, b = x1.extents, x2.extents
    if a[-1] != b[-1]:
        raise ShapeError(f"the rows have {a[-1]} and {b[-1]} elements, which must be equally many")
    batch = broadcast_shapes(a[:-2], b[:-2])
    counts = DifferingBits()(Broadcast(batch + a[-2:])(x1), Broadcast(batch + b[-2:])(x2))
    return astype(counts, dtype)
