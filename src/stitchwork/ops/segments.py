"""Folds over runs of a list, which sparse products and some scatters come down to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stitchwork.graph.op import Structured
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType
from stitchwork.loops.evaluator import evaluation_type
from stitchwork.loops.foldings import Folding
from stitchwork.loops.indexing import Shape
from stitchwork.loops.integers import Int, hint, same
from stitchwork.ops.casts import astype
from stitchwork.ops.comparison import where
from stitchwork.ops.creation import coordinate, full
from stitchwork.ops.cumulative import cumulative_sum
from stitchwork.ops.gather import Scatter, scatter_fold
from stitchwork.ops.sorting import argsort
from stitchwork.ops.views import Reshape


@dataclass(frozen=True)
class SegmentFold(Structured):
    """Of `(source, picks, starts)` and perhaps `weights`. Floats are folded in float64.

    Row r is the sum or product of `weights[k] * source[picks[k]]` for k from `starts[r]` up to
    `starts[r + 1]`. Picks out of range are skipped. The starts are int64, never fall, and lie from
    0 to the number of picks.
    """

    fold: Folding

    def shape(self, source: Shape, picks: Shape, starts: Shape, *weights: Shape) -> Shape:
        return (starts[0] - 1, source[1])

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        (source, picks, starts, *weights), dtype = operands, DType[result.dtype.name]
        entries = np.arange(starts[0], starts[-1])
        entries = entries[(picks[entries] >= 0) & (picks[entries] < len(source))]
        terms = source[picks[entries]].astype(evaluation_type(dtype))
        terms = math.prod((w[entries, None] for w in weights), start=terms)
        totals = np.full(result.shape, self.fold.start(dtype), terms.dtype)
        self.fold.ufunc.at(totals, np.searchsorted(starts, entries, "right") - 1, terms)
        result[...] = totals


def histogram(keys: Tensor, length: Int) -> Tensor:
    """How often each number below `length` occurs in a vector."""
    return scatter_fold(full(keys.graph, keys.extents, 1, DType.int32), keys, 0, length)


def grouped(keys: Tensor, length: Int) -> tuple[Tensor, Tensor]:
    """The stable order of a vector of keys, and the starts of their runs in it.

    Keys that are not from 0 up to `length` are in no run.
    """
    wide = astype(keys, DType.int64)
    # Narrow keys sort faster.
    is_short = isinstance(length, int) and length < 2**16
    narrow = DType.uint16 if is_short else DType.uint32 if length < 2**32 else DType.int64
    last = full(keys.graph, (), length, DType.int64)
    keys = astype(where((wide >= 0) & (wide < last), wide, last), narrow)
    return argsort(keys), cumulative_sum(histogram(keys, length + 1), exclusive=True)


def adds_wide_slices(op: Scatter, updates: Tensor, indices: Tensor) -> bool:
    """Whether there is so much to add for each index that sorting them costs little."""
    outer, count, inner = updates.extents
    return (
        op.fold is Folding.ADD
        and same(indices.extents[2], 1)
        and hint(inner) >= 32
        and hint(outer * (count + op.length) * inner) >= 2**20
        and outer * count < 2**31
    )


def scatter_by_sorting(op: Scatter, updates: Tensor, indices: Tensor) -> Tensor:
    """A sum or a product in which each element of the result gathers its own updates."""
    (outer, _, inner), columns, count = (
        updates.extents,
        indices.extents[2],
        math.prod(indices.extents),
    )
    o, i = (astype(coordinate(indices.graph, indices.extents, k), DType.int64) for k in (0, 2))
    wide = astype(indices, DType.int64)
    targets = where((wide >= 0) & (wide < op.length), (o * op.length + wide) * columns + i, -1)
    order, starts = grouped(Reshape((count,))(targets), outer * op.length * columns)
    source = Reshape((count, inner if same(columns, 1) else 1))(updates)
    return Reshape((outer, op.length, inner))(SegmentFold(op.fold)(source, order, starts))
