"""Running folds along one axis. `exclusive` leaves each element out of its own result."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stitchwork.errors import GraphError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import InputGradients, Structured
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType, DTypeLike, Number, finite_range
from stitchwork.loops.evaluator import evaluation_type
from stitchwork.loops.foldings import Folding
from stitchwork.loops.indexing import Shape
from stitchwork.ops.arguments import as_axis, require_numbers
from stitchwork.ops.casts import astype, narrowed, widened
from stitchwork.ops.comparison import equal, isnan, where
from stitchwork.ops.creation import coordinate
from stitchwork.ops.gather import around, scatter_fold
from stitchwork.ops.padding import pad
from stitchwork.ops.reductions import total_type
from stitchwork.ops.views import Reshape


@dataclass(frozen=True)
class Scan(Structured):
    """Folds `[O, L, I]` along its middle axis. Half types are folded in float32.

    Long sums are blocked, so that their error does not grow with the length.
    """

    fold: Folding
    exclusive: bool = False
    reverse: bool = False

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return self.fold is Folding.ADD

    def shape(self, x: Shape) -> Shape:
        return x

    def identity(self, dtype: DType) -> Number:
        """What code starts from. An inclusive sum starts from -0, which keeps a zero's sign."""
        is_signed_zero = self.fold is Folding.ADD and dtype.is_float and not self.exclusive
        return -0.0 if is_signed_zero else self.fold.start(dtype)

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        dtype, step = DType[result.dtype.name], -1 if self.reverse else 1
        x = operands[0].astype(evaluation_type(dtype))[:, ::step]
        if self.exclusive:
            x = np.insert(x[:, :-1], 0, self.fold.start(dtype), axis=1)
        result[:, ::step] = self.fold.ufunc.accumulate(x, axis=1, dtype=x.dtype)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        if self.fold is Folding.ADD:
            return [replace(self, reverse=not self.reverse)(grad)]
        rule = self._product_gradient if self.fold is Folding.MULTIPLY else self._extreme_gradient
        return [narrowed(rule(widened(grad), widened(x)), x.dtype)]

    def _product_gradient(self, grad: Tensor, x: Tensor) -> Tensor:
        """Zeros are counted apart, so that nothing divides by one, here or in the next gradient."""
        total = replace(self, fold=Folding.ADD)
        back = replace(total, reverse=not self.reverse)
        is_zero = equal(x, 0)
        nonzero, zeros = where(is_zero, 1, x), where(is_zero, x, 0)
        count, weighted = total(astype(is_zero, DType.int32)), grad * self(nonzero)
        alone, paired = (where(equal(count, n), weighted, 0) for n in (1, 2))
        at_zeros = back(alone + paired * total(zeros)) - zeros * back(paired)
        return where(is_zero, at_zeros, back(grad * self(x)) / nonzero)

    def _extreme_gradient(self, grad: Tensor, x: Tensor) -> Tensor:
        """It goes to the latest element that has equalled the running extreme."""
        running = replace(self, exclusive=False)(x)
        is_record = equal(x, running)
        if self.fold in (Folding.MAXIMUM, Folding.MINIMUM):
            is_record |= isnan(x)
        latest = Folding.MINIMUM if self.reverse else Folding.MAXIMUM
        records = where(is_record, coordinate(x.graph, x.extents, 1), latest.start(DType.int32))
        return scatter_fold(grad, replace(self, fold=latest)(records), 1, x.extents[1])


def _scanned(x: Tensor, axis: int | None, scan: Scan, include_initial: bool = False) -> Tensor:
    require_numbers(x)
    rank = len(x.extents)
    if axis is None and rank != 1:
        raise ShapeError(f"a tensor of rank {rank} needs an axis")
    axis = as_axis(0 if axis is None else axis, rank)
    if include_initial:
        if scan.exclusive:
            raise GraphError("include_initial and exclusive cannot both be set")
        end = (1, 0) if scan.reverse else (0, 1)
        x = pad(x, [end if k == axis else (0, 0) for k in range(rank)])
        scan = replace(scan, exclusive=True)
    return Reshape(x.extents)(scan(Reshape(around(x.extents, axis))(x)))


@composite(dtypes=total_type)
def cumulative_sum(
    x: Tensor,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """Running sums. Integers and bools widen to 64 bits, unless `dtype` says otherwise.

    `exclusive` leaves each element out of its own sum, and `reverse` starts from the end.
    `include_initial` makes the axis longer by one, for the empty sum. Only a vector needs no axis.
    """
    scan = Scan(Folding.ADD, exclusive, reverse)
    return _scanned(astype(x, *total_type(x, dtype)), axis, scan, include_initial)


@composite(dtypes=total_type)
def cumulative_prod(
    x: Tensor,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """Running products, with the arguments of `cumulative_sum`."""
    scan = Scan(Folding.MULTIPLY, exclusive, reverse)
    return _scanned(astype(x, *total_type(x, dtype)), axis, scan, include_initial)


def _running_extreme(x: Tensor, axis: int | None, scan: Scan, propagate_nan: bool) -> Tensor:
    if propagate_nan or not x.dtype.is_float:
        return _scanned(x, axis, scan)
    is_maximum = scan.fold is Folding.MAXIMUM
    y = _scanned(x, axis, replace(scan, fold=Folding.FMAX if is_maximum else Folding.FMIN))
    return where(isnan(y), finite_range(x.dtype)[not is_maximum], y)


@composite()
def cumulative_max(
    x: Tensor,
    *,
    axis: int | None = None,
    exclusive: bool = False,
    reverse: bool = False,
    propagate_nan: bool = True,
) -> Tensor:
    """Running maxima. A NaN stays once it is met, and the maximum of nothing is -inf.

    Without `propagate_nan` it is skipped, and until a number appears the lowest finite one stands.
    """
    return _running_extreme(x, axis, Scan(Folding.MAXIMUM, exclusive, reverse), propagate_nan)


@composite()
def cumulative_min(
    x: Tensor,
    *,
    axis: int | None = None,
    exclusive: bool = False,
    reverse: bool = False,
    propagate_nan: bool = True,
) -> Tensor:
    """Running minima: the mirror image of `cumulative_max`."""
    return _running_extreme(x, axis, Scan(Folding.MINIMUM, exclusive, reverse), propagate_nan)
