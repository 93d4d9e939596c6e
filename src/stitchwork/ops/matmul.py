"""Matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass

from stitchwork.errors import ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import Elements, InputGradients, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.indexing import Index, Shape
from stitchwork.loops.reducers import DOT
from stitchwork.loops.scalars import Reduce, Scalar
from stitchwork.ops.arguments import broadcast_shapes, common_dtype, require_numbers
from stitchwork.ops.casts import narrowed, widened
from stitchwork.ops.complex_numbers import bilinear
from stitchwork.ops.shapes import expand_dims, squeeze
from stitchwork.ops.views import Broadcast, Reshape


@dataclass(frozen=True)
class MatMul(Primitive):
    """`[..., M, K]` by `[..., K, N]`, with equal leading extents."""

    def shape(self, a: Shape, b: Shape) -> Shape:
        return (*a[:-1], b[-1])

    def inner_shape(self, a: Shape, b: Shape) -> Shape:
        return a[-1:]

    def lower(self, at: Index, a: Elements, b: Elements) -> Scalar:
        *batch, m, n, k = at
        return Reduce(DOT, a((*batch, m, k)), b((*batch, k, n))).parts[0]

    def gradient(self, grad: Tensor, result: Tensor, a: Tensor, b: Tensor) -> InputGradients:
        return [self(grad, b.mT), self(a.mT, grad)]


@composite()
def matmul(x1: Tensor, x2: Tensor) -> Tensor:
    """`x1 @ x2`. Leading axes broadcast, and a vector counts as one row or one column."""
    require_numbers(x1)
    if common_dtype(x1.dtype, x2.dtype).is_complex:
        return narrowed(bilinear(matmul, widened(x1), widened(x2)), x1.dtype)
    if not x1.extents or not x2.extents:
        raise ShapeError("the operands must have rank 1 or more")
    if len(x2.extents) == 1:
        return squeeze(matmul(x1, expand_dims(x2, 1)), -1)
    if len(x1.extents) == 1:
        return squeeze(matmul(expand_dims(x1, 0), x2), -2)
    a, b = x1.extents, x2.extents
    if a[-1] != b[-2]:
        raise ShapeError(f"the inner extents {a[-1]} and {b[-2]} must be equal")
    if len(b) == 2:
        # One tall product, so that the gradient of the shared matrix is one product too.
        rows = Reshape((math.prod(a[:-1]), b[0]))(x1)
        return Reshape((*a[:-1], b[1]))(MatMul()(rows, x2))
    batch = broadcast_shapes(a[:-2], b[:-2])
    return MatMul()(Broadcast(batch + a[-2:])(x1), Broadcast(batch + b[-2:])(x2))
