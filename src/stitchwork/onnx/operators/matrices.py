"""Matrix products and determinants."""

from __future__ import annotations

from typing import Any

import stitchwork as sw
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.operators.elementwise import as_floats, widened
from stitchwork.onnx.sizes import as_type, extent, iota, with_rank
from stitchwork.onnx.translators import translates

translates("MatMul")(sw.matmul)


@translates("Gemm", since=7)
def gemm_of_matrices(a: Tensor, b: Tensor, c: Tensor | None = None, **attributes: Any) -> Tensor:
    return gemm(with_rank(a, 2), with_rank(b, 2), c, **attributes)


@translates("Gemm", since=29)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    y = (a.mT if trans_a and a.ndim != 1 else a) @ (b.mT if trans_b else b)
    if c is None or beta == 0:
        return y if alpha == 1 else as_type(as_floats(y) * alpha, a.dtype)
    if alpha == beta == 1:
        return y + c
    return as_type(as_floats(y) * alpha + as_floats(c) * beta, a.dtype)


@translates("Det")
def determinant(x: Tensor) -> Tensor:
    """Gaussian elimination with row pivoting, in which rows stay in their places."""
    numbers = iota(x.graph, extent(x, -1), sw.int32)

    def eliminate(k: Tensor, rows: Tensor, is_free: Tensor, product: Tensor) -> list[Tensor]:
        column = rows[..., k]
        best = sw.argmax(sw.where(is_free, abs(column), -1), axis=-1, keepdims=True)
        pivot = sw.gather_along_axis(column, best)
        is_best = sw.equal(numbers, best)
        pivot_row = sw.sum(sw.where(is_best[..., None], rows, 0), axis=-2, keepdims=True)
        rows -= sw.divide_no_nan(column, pivot)[..., None] * pivot_row
        rows_passed = sw.sum(is_free & (numbers < best), axis=-1)
        product *= sw.where(rows_passed % 2, -pivot[..., 0], pivot[..., 0])
        return [rows, is_free & ~is_best, product]

    rows = widened(x)
    sums = sw.sum(rows, axis=-1)
    state = [rows, sw.full_like(sums, True, dtype=sw.bool), sw.ones_like(sw.sum(sums, axis=-1))]
    return as_type(sw.for_loop(extent(x, -1), eliminate, state)[2], x.dtype)
