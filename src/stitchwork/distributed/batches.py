"""Ops on a batch that is spread over the ranks, in parts of any length, 0 included."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import stitchwork as sw
from stitchwork.errors import GraphError, ShapeError
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import class_name
from stitchwork.loops.dtypes import DType, working_type
from stitchwork.ops.arguments import as_axis, require_float
from stitchwork.ops.collectives import all_reduce, stack_of_ranks


def all_gather(x: Tensor, *, concat: bool = False) -> Tensor:
    """Every rank's `x`, in the order of the ranks, along a new first axis.

    With `concat` they are joined along the first axis instead, whose extents may differ.
    """
    if not concat:
        return stack_of_ranks(x)
    if not (rank := _rank_of(x, "all_gather")):
        raise ShapeError("all_gather: concat needs a tensor of rank 1 or more")
    length = sw.shape(x)[0]
    lengths = stack_of_ranks(length)
    longest = sw.max(lengths)
    widths: Any = [(0, longest - length), *[(0, 0)] * (rank - 1)]
    limits = sw.broadcast_to(lengths[:, None], sw.stack([sw.shape(lengths)[0], longest]))
    rows = sw.argwhere(sw.coordinates_like(limits, axis=1) < limits)
    return sw.gather_nd(stack_of_ranks(sw.pad(x, widths)), rows)


def batch_mean(x: Tensor) -> Tensor:
    """The mean of the elements of `x` on all ranks together, such as of one loss per sample."""
    axes = range(_rank_of(x, "batch_mean"))
    require_float(x)
    total = sw.astype(sw.sum(x, dtype=working_type(x.dtype)), DType.float64)
    both = all_reduce(sw.stack([total, _count(x, axes, DType.float64)]))
    return sw.astype(both[0] / both[1], x.dtype)


def batch_norm_training(
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Tensor, Tensor, Tensor]:
    """`sw.batch_norm_training` by the statistics of the whole batch, on all ranks."""
    rank = _rank_of(x, "batch_norm_training")
    require_float(x)
    channels = as_axis(axis, rank)
    mean, variance = _moments(x, [k for k in range(rank) if k != channels])
    return sw.batch_norm(x, mean, variance, gamma, beta, axis=axis, epsilon=epsilon), mean, variance


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Merged as by Chan, Golub and LeVeque, so that a large mean costs no precision."""
    dtype = working_type(x.dtype)
    count, (mean, variance) = _count(x, axes, dtype), sw.moments(sw.astype(x, dtype), axis=axes)
    own = sw.where(count > 0, sw.stack([count, mean, variance], broadcast=True), 0)
    everyone = stack_of_ranks(own)
    counts, means, variances = (everyone[:, k] for k in range(3))
    shares = counts / sw.sum(counts, axis=0)
    mean = sw.sum(shares * means, axis=0)
    return mean, sw.sum(shares * (variances + sw.square(means - mean)), axis=0)


def _count(x: Tensor, axes: Sequence[int], dtype: DType) -> Tensor:
    extents, count = sw.astype(sw.shape(x), dtype), x.graph.constant(1, dtype)
    for axis in axes:
        count *= extents[axis]
    return count


def _rank_of(x: Tensor, name: str) -> int:
    if not isinstance(x, Tensor):
        raise GraphError(f"{name}: x must be a tensor, not {class_name(x)}")
    if x.ndim is None:
        raise ShapeError(f"{name}: the number of axes of x must be known")
    return x.ndim
