"""The greatest values, and the distinct ones."""

from __future__ import annotations

import math
from typing import Any

import stitchwork as sw
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.sizes import extent, extents, iota, number, zeros
from stitchwork.onnx.translators import translates


@translates("TopK")
def top_k(
    x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    values, indices = (sw.top_k if largest else sw.bottom_k)(x, number(k), axis=axis)
    return values, sw.astype(indices, sw.int64)


@translates("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    """The distinct slices, where each first appears, each slice's number among them, and counts."""
    if axis is None:
        x, axis = sw.reshape(x, [-1]), 0
    count, *others = extents(slices := sw.moveaxis(x, axis, 0))
    rows = sw.reshape(slices, [count, math.prod(others)])
    order = _lexical_order(rows)
    rows = sw.gather(rows, order)
    is_new = sw.pad(sw.any(sw.not_equal(rows[1:], rows[:-1]), axis=1), [(1, 0)], value=True)[:count]
    starts = sw.astype(sw.argwhere(is_new)[:, 0], sw.int64)
    counts = sw.pad(starts, [(0, 1)], value=-1)[1:] % (count + 1) - starts
    firsts, numbers = sw.gather(order, starts), sw.cumulative_sum(is_new) - 1
    if not sorted:
        by_appearance = sw.argsort(firsts)
        firsts, counts = sw.gather(firsts, by_appearance), sw.gather(counts, by_appearance)
        numbers = sw.gather(sw.argsort(by_appearance), numbers)
    inverse = sw.scatter(zeros(x.graph, [count], numbers.dtype), order, numbers, mode="set")
    return sw.gather(x, firsts, axis=axis), firsts, sw.astype(inverse, sw.int64), counts


def _lexical_order(rows: Tensor) -> Any:
    """Stable sorts by each column, from the last to the first."""

    def refine(number: Tensor, order: Tensor) -> Tensor:
        return sw.gather(order, sw.argsort(sw.gather(rows[:, -1 - number], order)))

    return sw.for_loop(extent(rows, 1), refine, iota(rows.graph, extent(rows, 0)))
