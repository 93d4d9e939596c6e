"""Reductions, scans and sorting. Reduced axes stay, and no type widens."""

from __future__ import annotations

from functools import partial
from typing import Any

import stitchwork as sw
from stitchwork.objc.graph.operands import gradient_of
from stitchwork.objc.graph.recording import Row, op, ops


def distinct(x: sw.Tensor, axes: Any) -> Any:
    """Duplicates count once."""
    if not isinstance(axes, list):
        return axes
    rank = x.ndim or 0
    return list(dict.fromkeys(k + rank if -rank <= k < 0 else k for k in axes))


def _reduction(fold: Row, *, converts: bool = False, **options: Any) -> Row:
    def row(x: sw.Tensor, axes: Any) -> sw.Tensor:
        if axes == []:
            return x
        y = fold(x, axis=distinct(x, axes), keepdims=True, **options)
        return sw.astype(y, x.dtype) if converts else y

    return row


_mean = _reduction(sw.mean)


@op("varianceOfTensor:[meanTensor:]axes:", by_keyword=True)
def variance(x: sw.Tensor, axes: Any, mean: sw.Tensor | None = None) -> Any:
    if axes == [] or (mean is None and "float" in x.dtype.name):
        return _reduction(sw.var)(x, axes)
    mean = _mean(x, axes) if mean is None else mean
    is_integer = "int" in x.dtype.name and mean.dtype is x.dtype  # Its squares must not wrap.
    gaps = sw.astype(x, sw.int64) - sw.astype(mean, sw.int64) if is_integer else x - mean
    return sw.astype(_mean(sw.abs_square(gaps), axes), x.dtype)


_REDUCTIONS = {
    "Sum": _reduction(sw.sum, converts=True),
    "Product": _reduction(sw.prod, converts=True),
    "Maximum": _reduction(sw.max, propagate_nan=False),
    "Minimum": _reduction(sw.min, propagate_nan=False),
    "MaximumPropagateNaN": _reduction(sw.max),
    "MinimumPropagateNaN": _reduction(sw.min),
    "And": _reduction(sw.all, converts=True),
    "Or": _reduction(sw.any, converts=True),
}
for _name, _row in _REDUCTIONS.items():
    op(f"reduction{_name}WithTensor:axis:", f"reduction{_name}WithTensor:axes:")(_row)


def _scan(fold: Row, *, widens: bool = False) -> Row:
    def row(x: sw.Tensor, axis: Any, exclusive: bool = False, reverse: bool = False) -> Any:
        options = {"dtype": x.dtype} if widens else {"propagate_nan": False}
        return fold(x, axis=axis, exclusive=exclusive, reverse=reverse, **options)

    return row


def _sort(order: Row) -> Row:
    return lambda x, axis, descending=False: order(x, axis=axis, descending=descending)


_ALONG_AN_AXIS = {
    "cumulativeSum": (_scan(sw.cumulative_sum, widens=True), "exclusive:reverse:"),
    "cumulativeProduct": (_scan(sw.cumulative_prod, widens=True), "exclusive:reverse:"),
    "cumulativeMinimum": (_scan(sw.cumulative_min), "exclusive:reverse:"),
    "cumulativeMaximum": (_scan(sw.cumulative_max), "exclusive:reverse:"),
    "sort": (_sort(sw.sort), "descending:"),
    "argSort": (_sort(sw.argsort), "descending:"),
}
for _name, (_row, _flags) in _ALONG_AN_AXIS.items():
    op(f"{_name}WithTensor:axis[Tensor]:", f"{_name}WithTensor:axis[Tensor]:{_flags}")(_row)


def _first_few(select: Row, x: sw.Tensor, *axis_and_k: Any) -> Any:
    axis, k = (-1, *axis_and_k)[-2:]
    return select(x, k, axis=axis)


def _first_few_gradient(select: Row) -> Row:
    return gradient_of(lambda *arguments: _first_few(select, *arguments)[0])


ops(
    {
        "meanOfTensor:axes:": _mean,
        "reductionArgMaximumWithTensor:axis:": _reduction(sw.argmax, propagate_nan=False),
        "reductionArgMinimumWithTensor:axis:": _reduction(sw.argmin, propagate_nan=False),
        "topKWithSourceTensor:k[Tensor]:": partial(_first_few, sw.top_k),
        "topKWithSourceTensor:axis[Tensor]:k[Tensor]:": partial(_first_few, sw.top_k),
        "bottomKWithSourceTensor:axis[Tensor]:k[Tensor]:": partial(_first_few, sw.bottom_k),
        "topKWithGradientTensor:source:k[Tensor]:": _first_few_gradient(sw.top_k),
        "topKWithGradientTensor:source:axis[Tensor]:k[Tensor]:": _first_few_gradient(sw.top_k),
        "bottomKWithGradientTensor:source:axis[Tensor]:k[Tensor]:": _first_few_gradient(
            sw.bottom_k
        ),
    }
)
