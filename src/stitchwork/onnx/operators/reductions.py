"""Reductions, scans and the softmax family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import stitchwork as sw
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.operators.elementwise import as_floats, widened
from stitchwork.onnx.sizes import Ints, as_type, axes_of, extent, is_absent, number, together
from stitchwork.onnx.translators import translates


def _log_sum_exp(x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    x = as_floats(x)

    def shift(keepdims: bool) -> Tensor:
        peak = sw.stop_gradient(sw.max(x, axis=axis, keepdims=keepdims))
        return sw.where(sw.isfinite(peak), peak, 0)

    return sw.log(sw.sum(sw.exp(x - shift(True)), axis=axis, keepdims=keepdims)) + shift(keepdims)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": sw.sum,
    "ReduceProd": sw.prod,
    "ReduceMean": sw.mean,
    "ReduceMax": lambda x, **over: (sw.any if x.dtype is sw.bool else sw.max)(x, **over),
    "ReduceMin": lambda x, **over: (sw.all if x.dtype is sw.bool else sw.min)(x, **over),
    "ReduceL1": lambda x, **over: sw.sum(abs(x), **over),
    "ReduceL2": lambda x, **over: sw.sqrt(sw.sum(sw.square(as_floats(x)), **over)),
    "ReduceSumSquare": lambda x, **over: sw.sum(sw.square(widened(x)), **over),
    "ReduceLogSum": lambda x, **over: sw.log(sw.sum(as_floats(x), **over)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(
        x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = (
            ([] if noop_with_empty_axes else None)
            if axes is None or is_absent(axes)
            else axes_of(axes)
        )
        if isinstance(chosen, Tensor) and not chosen.type.is_static and not noop_with_empty_axes:
            given, every = chosen, sw.astype(sw.coordinates_like(sw.shape(x), 0), chosen.dtype)
            chosen = sw.cond(sw.shape(given)[0], lambda: given, lambda: every)
        return as_type(function(x, axis=chosen, keepdims=bool(keepdims)), x.dtype)

    return reduce


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def find(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        searched = sw.flip(x, axis=axis) if select_last_index else x
        place = sw.astype(function(searched, axis=axis, keepdims=bool(keepdims)), sw.int64)
        return extent(x, axis) - 1 - place if select_last_index else place

    return find


def _scan(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def scan(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        flags = {"exclusive": bool(exclusive), "reverse": bool(reverse)}
        return function(x, axis=number(axis), dtype=x.dtype, **flags)

    return scan


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The peak's 1 stays out of the sum, so that a probability next to 1 keeps its logarithm."""
    shifted = widened(x) - sw.stop_gradient(sw.max(widened(x), axis=axis, keepdims=True))
    peaks = sw.astype(sw.equal(shifted, 0), shifted.dtype)
    rest, ties = (sw.sum(y, axis=axis, keepdims=True) for y in (sw.exp(shifted) - peaks, peaks))
    return as_type(shifted - sw.log1p(rest + (ties - 1)), x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    first = sw.argmax(x, axis=axis, keepdims=True)
    return sw.astype(sw.equal(sw.coordinates_like(x, axis), first), x.dtype)


def _along_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    return lambda x, *, axis=-1: function(x, axis)


def _from_axis_on(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    """Before opset 13, all the later axes count as one."""

    def apply(x: Tensor, *, axis: int = 1) -> Tensor:
        if axis == -1 or axis + 1 == x.ndim:
            return function(x, -1)
        return sw.reshape(function(sw.flatten2d(x, axis), -1), together(sw.shape(x)))

    return apply


for _name, _function in _REDUCTIONS.items():
    translates(_name)(_reduction(_function))
for _name, _function in {
    "Softmax": sw.softmax,
    "LogSoftmax": _log_softmax,
    "Hardmax": _hardmax,
}.items():
    translates(_name)(_from_axis_on(_function))
    translates(_name, since=13)(_along_axis(_function))
translates("ArgMax")(_position(sw.argmax))
translates("ArgMin")(_position(sw.argmin))
translates("CumSum")(_scan(sw.cumulative_sum))
translates("CumProd")(_scan(sw.cumulative_prod))
