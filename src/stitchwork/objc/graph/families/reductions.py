"""Reductions, scans and sorting. Reduced axes stay, and no type widens."""

from __future__ import annotations

from functools import partial
from typing import Any

import stitchwork as sw
from stitchwork.objc.graph.recording import Row, gradient_of, op, ops, signed


def distinct(x: sw.Tensor, axes: Any) -> Any:
    """Duplicates count once."""
    if not isinstance(axes, list):
        return signed(axes)
    rank = x.ndim or 0
    return list(dict.fromkeys(k + rank if -rank <= k < 0 else k for k in map(signed, axes)))


def _reduction(fold: Row, *, converts: bool = False, **options: Any) -> Row:
    def row(x: sw.Tensor, axes: Any) -> sw.Tensor:
        if axes == []:
            return x
        y = fold(x, axis=distinct(x, axes), keepdims=True, **options)
        return sw.astype(y, x.dtype) if converts else y

    return row


_mean = _reduction(sw.mean)


@op("varianceOfTensor:axes:", "varianceOfTensor:meanTensor:axes:", by_keyword=True)
def variance(x: sw.Tensor, axes: Any, mean_tensor: sw.Tensor | None = None) -> Any:
    if axes == [] or (mean_tensor is None and "float" in x.dtype.name):
        return _reduction(sw.var)(x, axes)
    return _mean(sw.square(x - (_mean(x, axes) if mean_tensor is None else mean_tensor)), axes)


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
        options = {"dtype": x.dtype} if widens else {}
        return fold(x, axis=axis, exclusive=bool(exclusive), reverse=bool(reverse), **options)

    return row


def _sort(order: Row) -> Row:
    return lambda x, axis, descending=False: order(x, axis=axis, descending=bool(descending))


_ALONG_AN_AXIS = {
    "cumulativeSum": (_scan(sw.cumulative_sum, widens=True), "exclusive:reverse:"),
    "cumulativeProduct": (_scan(sw.cumulative_prod, widens=True), "exclusive:reverse:"),
    "cumulativeMinimum": (_scan(sw.cumulative_min), "exclusive:reverse:"),
    "cumulativeMaximum": (_scan(sw.cumulative_max), "exclusive:reverse:"),
    "sort": (_sort(sw.sort), "descending:"),
    "argSort": (_sort(sw.argsort), "descending:"),
}
for _name, (_row, _flags) in _ALONG_AN_AXIS.items():
    for _axis in ("axis", "axisTensor"):
        op(f"{_name}WithTensor:{_axis}:", f"{_name}WithTensor:{_axis}:{_flags}")(_row)


def _first_few(select: Row, x: sw.Tensor, *axis_and_k: Any) -> Any:
    axis, k = (-1, *axis_and_k)[-2:]
    return select(x, k, axis=axis)


_top, _bottom = partial(_first_few, sw.top_k), partial(_first_few, sw.bottom_k)
ops(
    {
        "meanOfTensor:axes:": _mean,
        "reductionArgMaximumWithTensor:axis:": _reduction(sw.argmax, propagate_nan=False),
        "reductionArgMinimumWithTensor:axis:": _reduction(sw.argmin, propagate_nan=False),
        "topKWithSourceTensor:k: topKWithSourceTensor:kTensor:": _top,
        "topKWithSourceTensor:axis:k: topKWithSourceTensor:axisTensor:kTensor:": _top,
        "bottomKWithSourceTensor:axis:k: bottomKWithSourceTensor:axisTensor:kTensor:": _bottom,
        "topKWithGradientTensor:source:k: topKWithGradientTensor:source:kTensor:": gradient_of(
            _top
        ),
        "topKWithGradientTensor:source:axis:k:": gradient_of(_top),
        "topKWithGradientTensor:source:axisTensor:kTensor:": gradient_of(_top),
        "bottomKWithGradientTensor:source:axis:k:": gradient_of(_bottom),
        "bottomKWithGradientTensor:source:axisTensor:kTensor:": gradient_of(_bottom),
    }
)
