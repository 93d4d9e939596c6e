"""Reductions. `axis` is an int, several, or None for all; `keepdims` keeps them with extent 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stitchwork.errors import DTypeError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import Elements, InputGradients
from stitchwork.graph.tensor import Tensor
from stitchwork.loops import reducers, scalars
from stitchwork.loops.dtypes import DType, DTypeLike, as_dtype
from stitchwork.loops.indexing import Index, ravel
from stitchwork.loops.integers import Int
from stitchwork.loops.reducers import Reducer
from stitchwork.loops.scalars import Scalar, position
from stitchwork.ops.arguments import Axes, as_axes, as_axis, require_float, require_numbers
from stitchwork.ops.casts import astype, narrowed, widened
from stitchwork.ops.comparison import equal, isnan, where
from stitchwork.ops.creation import full
from stitchwork.ops.transcendental import sqrt
from stitchwork.ops.views import Broadcast, Reduce, Reshape, Sum


class Product(Reduce):
    def lower(self, at: Index, x: Elements) -> Scalar:
        return scalars.Reduce(reducers.PRODUCT, self.element(at, x)).parts[0]

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        return [grad * product_of_others(x, self, Sum(self.axes))]


def product_of_others(
    x: Tensor, product: Callable[[Tensor], Tensor], total: Callable[[Tensor], Tensor]
) -> Tensor:
    """Of each element's group without it, written so that its own gradient is right at zeros."""
    is_zero = equal(x, 0)
    nonzero, zeros = where(is_zero, 1, x), where(is_zero, x, 0)
    counts = astype(is_zero, DType.int64)
    other_zeros = total(counts) - counts
    factor = where(equal(other_zeros, 1), total(zeros) - zeros, 0)
    return product(nonzero) / nonzero * where(equal(other_zeros, 0), 1, factor)


@dataclass(frozen=True)
class Extreme(Reduce):
    reducer: Reducer

    def lower(self, at: Index, x: Elements) -> Scalar:
        return scalars.Reduce(self.reducer, self.element(at, x)).parts[0]

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        is_chosen = equal(x, result) | (isnan(x) & isnan(result))
        return [where(is_chosen, grad / Sum(self.axes)(astype(is_chosen, x.dtype)), 0)]


@dataclass(frozen=True)
class ArgExtreme(Reduce):
    """The row-major position of the first extreme among the reduced axes, or -1 if none."""

    reducer: Reducer

    def result_dtype(self, *dtypes: DType) -> DType:
        return DType.int32

    def lower(self, at: Index, x: Elements) -> Scalar:
        value = self.element(at, x)
        place = position(ravel(at[len(x.shape) :], self.inner_shape(x.shape)), DType.int32)
        return scalars.Reduce(self.reducer, value, place).parts[1]


@dataclass(frozen=True)
class Moment(Reduce):
    """The mean (order 1) or the variance (order 2). Stitched together, they share one pass."""

    order: int

    def lower(self, at: Index, x: Elements) -> Scalar:
        state = scalars.Reduce(reducers.MOMENTS, self.element(at, x)).parts
        return reducers.mean_and_variance(state)[self.order - 1]

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        share = grad * self.order / _count(x, self.axes)
        if self.order == 1:
            return [Broadcast(x.extents)(share)]
        return [share * (x - Moment(self.axes, 1)(x))]


def _reduced_axes(x: Tensor, axis: Axes) -> tuple[int, ...]:
    return tuple(sorted(as_axes(axis, len(x.extents))))


def _count(x: Tensor, axes: tuple[int, ...]) -> Int:
    return math.prod(x.extents[axis] for axis in axes)


def _finish(y: Tensor, axes: tuple[int, ...], keepdims: bool, dtype: DType) -> Tensor:
    kept = tuple(n for axis, n in enumerate(y.extents) if keepdims or axis not in axes)
    return narrowed(Reshape(kept)(y), dtype)


def total_type(x: Any, dtype: DTypeLike | None, **_: Any) -> tuple[DType]:
    if dtype is None:
        is_unsigned = x.dtype.is_integer and not x.dtype.is_signed
        return (x.dtype if x.dtype.is_inexact else DType.uint64 if is_unsigned else DType.int64,)
    if as_dtype(dtype) is DType.bool:
        raise DTypeError("the result cannot be bool; use sw.any or sw.all")
    return (as_dtype(dtype),)


@composite(dtypes=total_type)
def sum(
    x: Tensor, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The sum. Integers and bools widen to 64 bits, unless `dtype` says otherwise."""
    axes, (result_type,) = _reduced_axes(x, axis), total_type(x, dtype)
    return _finish(Sum(axes)(widened(astype(x, result_type))), axes, keepdims, result_type)


@composite(dtypes=total_type)
def prod(
    x: Tensor, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The product. Integers and bools widen to 64 bits, unless `dtype` says otherwise."""
    axes, (result_type,) = _reduced_axes(x, axis), total_type(x, dtype)
    return _finish(Product(axes)(widened(astype(x, result_type))), axes, keepdims, result_type)


@composite()
def mean(x: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean. That of integers is truncated."""
    require_numbers(x)
    axes = _reduced_axes(x, axis)
    total = sum(widened(x), axis=axes, keepdims=keepdims)
    return narrowed(total / _count(x, axes), x.dtype)


@composite(dtypes=lambda x, **_: [x.dtype] * 2, returns_tuple=True)
def moments(x: Tensor, *, axis: Axes = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the variance, in one pass that stays accurate when the mean is large."""
    require_float(x)
    axes, wide = _reduced_axes(x, axis), widened(x)
    first, second = (_finish(Moment(axes, n)(wide), axes, keepdims, x.dtype) for n in (1, 2))
    return first, second


@composite()
def var(x: Tensor, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The variance: squared deviations, summed and divided by `count - correction`."""
    variance = moments(widened(x), axis=axis, keepdims=keepdims)[1]
    if correction:
        count = full(x.graph, (), _count(x, _reduced_axes(x, axis)), variance.dtype)
        variance *= where(count > correction, count / (count - correction), math.nan)
    return narrowed(variance, x.dtype)


@composite()
def std(x: Tensor, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The square root of `var`. Where that is 0, so is the gradient."""
    variance = var(widened(x), axis=axis, correction=correction, keepdims=keepdims)
    return narrowed(sqrt(where(equal(variance, 0), 0, variance)), x.dtype)


def _extreme(x: Tensor, axis: Axes, keepdims: bool, reducer: Reducer) -> Tensor:
    axes = _reduced_axes(x, axis)
    return _finish(Extreme(axes, reducer)(widened(x)), axes, keepdims, x.dtype)


@composite()
def max(
    x: Tensor, *, axis: Axes = None, keepdims: bool = False, propagate_nan: bool = True
) -> Tensor:
    """The greatest value; of none, the type's lowest. Equal values share the gradient."""
    skips_nan = x.dtype.is_float and not propagate_nan
    return _extreme(x, axis, keepdims, reducers.MAX_SKIPPING_NAN if skips_nan else reducers.MAX)


@composite()
def min(
    x: Tensor, *, axis: Axes = None, keepdims: bool = False, propagate_nan: bool = True
) -> Tensor:
    """The least value; of none, the type's highest. Equal values share the gradient."""
    skips_nan = x.dtype.is_float and not propagate_nan
    return _extreme(x, axis, keepdims, reducers.MIN_SKIPPING_NAN if skips_nan else reducers.MIN)


@composite(dtypes=lambda **_: [DType.bool])
def any(x: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element is non-zero."""
    return max(astype(x, DType.bool), axis=axis, keepdims=keepdims)


@composite(dtypes=lambda **_: [DType.bool])
def all(x: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every element is non-zero."""
    return min(astype(x, DType.bool), axis=axis, keepdims=keepdims)


def _position_of(reducer: Reducer, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    axes = _reduced_axes(x, axis if axis is None else as_axis(axis, len(x.extents)))
    if _count(x, axes) > 2**31:
        raise ShapeError("a position among more than 2**31 elements does not fit int32")
    return _finish(ArgExtreme(axes, reducer)(x), axes, keepdims, DType.int32)


@composite(dtypes=lambda **_: [DType.int32])
def argmax(
    x: Tensor, *, axis: int | None = None, keepdims: bool = False, propagate_nan: bool = True
) -> Tensor:
    """The int32 position of the first maximum, or -1 if there is none.

    A NaN counts as the maximum, or without `propagate_nan` is skipped.
    """
    reducer = reducers.ARGMAX if propagate_nan else reducers.ARGMAX_SKIPPING_NAN
    return _position_of(reducer, x, axis, keepdims)


@composite(dtypes=lambda **_: [DType.int32])
def argmin(
    x: Tensor, *, axis: int | None = None, keepdims: bool = False, propagate_nan: bool = True
) -> Tensor:
    """The int32 position of the first minimum, or -1 if there is none. NaN is as in `argmax`."""
    reducer = reducers.ARGMIN if propagate_nan else reducers.ARGMIN_SKIPPING_NAN
    return _position_of(reducer, x, axis, keepdims)
