"""Shapes as tensors, and results whose shapes depend on data."""

from __future__ import annotations

import math

from stitchwork.errors import GraphError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import class_name
from stitchwork.loops.dtypes import DType
from stitchwork.loops.integers import UNKNOWN, Int
from stitchwork.ops import reductions
from stitchwork.ops.casts import astype
from stitchwork.ops.comparison import where
from stitchwork.ops.creation import coordinate, full
from stitchwork.ops.cumulative import cumulative_sum
from stitchwork.ops.gather import scatter_fold
from stitchwork.ops.slicing import concat
from stitchwork.ops.views import Reshape


@composite(dtypes=lambda x: [DType.int32])
def shape(x: Tensor) -> Tensor:
    """The extents of `x`, as int32. Sizes computed from them are known before a run."""
    if any(extent > 2**31 - 1 for extent in x.extents):
        raise ShapeError("an extent above 2**31 - 1 does not fit int32")
    entries = [full(x.graph, (1,), extent, DType.int32) for extent in x.extents]
    return concat(entries) if entries else full(x.graph, (0,), 0, DType.int32)


def argwhere(x: Tensor) -> Tensor:
    """The int32 index of each element that is not zero: `[count, rank]`, in row-major order."""
    if not isinstance(x, Tensor):
        raise GraphError(f"argwhere: x must be a tensor, not {class_name(x)}")
    return nonzero_indices(x, reductions.sum(astype(x, DType.bool)))  # type: ignore[arg-type]


def nonzero(x: Tensor) -> tuple[Tensor, ...]:
    """For each axis, the int32 indices of the elements that are not zero, in row-major order."""
    indices = argwhere(x)
    if not x.ndim:
        raise ShapeError(f"nonzero: needs a known rank of 1 or more, not {x.type}; use sw.argwhere")
    return tuple(indices[:, axis] for axis in range(x.ndim))


@composite(dtypes=lambda **_: [DType.int32], shown_as="nonzero")
def nonzero_indices(x: Tensor, count: Int) -> Tensor:
    """Each element that is not zero sends its position to the row that counts those before it."""
    rank, size = len(x.extents), math.prod(x.extents)
    if size is UNKNOWN or count is UNKNOWN or count == 0 or rank == 0:
        return full(x.graph, (count, rank), 0, DType.int32)
    if size > 2**31 - 1:
        raise ShapeError("a position among 2**31 elements or more does not fit int32")
    is_set = Reshape((size,))(astype(x, DType.bool))
    rows = where(is_set, cumulative_sum(is_set, dtype=DType.int32, exclusive=True), -1)
    positions = Reshape((count, 1))(scatter_fold(coordinate(x.graph, (size,), 0), rows, 0, count))
    digits = [positions / math.prod(x.extents[k + 1 :]) % x.extents[k] for k in range(rank)]
    return concat(digits, axis=1)
