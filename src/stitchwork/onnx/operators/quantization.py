"""Linear quantization, and products of codes."""

from __future__ import annotations

from typing import Any

import stitchwork as sw
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.operators.convolution import conv, per_channel
from stitchwork.onnx.operators.elementwise import widened
from stitchwork.onnx.sizes import (
    are_known,
    as_type,
    extent,
    extents,
    iota,
    known,
    rank,
    require_extents,
    static_shape,
)
from stitchwork.onnx.translators import translates
from stitchwork.onnx.types import dtype_of


def _parameters(
    x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block_size: int
) -> tuple[list[Tensor], int | None]:
    """The scale and the zero point, and their `axis`, as `sw.quantize` takes them."""
    is_zero = zero is None or ((values := known(zero)) is not None and not values.astype(int).any())
    given = [scale] if zero is None or is_zero else [scale, zero]
    if not block_size:
        is_single = static_shape(scale) in ((), (1,))
        return ([sw.reshape(p, ()) for p in given], None) if is_single else (given, axis)
    length = extent(x, axis)
    if x.ndim is not None:
        blocks = extents(x)
        blocks[axis] = (length + block_size - 1) // block_size
        require_extents(scale, blocks, f"with blocks of {block_size}, the scale")
    if are_known(length) and length % block_size == 0:
        return given, None
    return [sw.gather(p, iota(x.graph, length) // block_size, axis=axis) for p in given], None


@translates("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    codes = dtype_of(output_dtype) if output_dtype else sw.uint8 if zero is None else zero.dtype
    floats = (
        dtype_of(precision) if precision else scale.dtype if scale.dtype.is_float else sw.float32
    )
    parameters, along = _parameters(x, as_type(scale, floats), zero, axis, block_size)
    return sw.quantize(as_type(x, floats), *parameters, dtype=codes, axis=along)


@translates("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    parameters, along = _parameters(x, scale, zero, axis, block_size)
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    return sw.dequantize(x, *parameters, dtype=dtype, axis=along)


@translates("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> tuple[Tensor, ...]:
    low, high = sw.minimum(sw.min(x), 0), sw.maximum(sw.max(x), 0)
    scale = sw.reshape(sw.where(high > low, (high - low) / 255, 1), ())
    zero = sw.astype(sw.round(-sw.reshape(low, ()) / scale), sw.uint8)
    return sw.quantize(x, scale, zero, dtype=sw.uint8), scale, zero


def _centered(codes: Tensor, zero: Tensor | None) -> Tensor:
    """In float64, whose products of codes are exact and have fast code on every device."""
    return sw.astype(codes, sw.float64) - (0 if zero is None else sw.astype(zero, sw.float64))


def _by_row(values: Any) -> Any:
    is_vector = values is not None and values.ndim == 1 and static_shape(values) != (1,)
    return values[:, None] if is_vector else values


def _wrapped(sums: Tensor) -> Tensor:
    return sw.astype(sw.astype(sums, sw.int64), sw.int32)


@translates("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _wrapped(_centered(a, _by_row(a_zero)) @ _centered(b, b_zero))


@translates("ConvInteger")
def conv_integer(
    x: Tensor,
    weights: Tensor,
    zero: Tensor | None = None,
    weights_zero: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    by_filter = None if weights_zero is None else per_channel(weights_zero, rank(weights) + 1)
    sums = conv(_centered(x, zero), _centered(weights, by_filter), **attributes)
    return _wrapped(sw.round(sums))  # A library may convolve by way of transforms.


def requantized(sums: Tensor, factor: Tensor, zero: Tensor) -> Tensor:
    steps = sw.round(sw.astype(sums, factor.dtype) * factor)
    return sw.astype(steps + sw.astype(zero, factor.dtype), zero.dtype)


@translates("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    factor = widened(_by_row(a_scale)) * widened(b_scale) / widened(scale)
    return requantized(matmul_integer(a, b, a_zero, b_zero), factor, zero)


@translates("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    weights_scale: Tensor,
    weights_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    sums = conv_integer(x, weights, x_zero, weights_zero, **attributes)
    sums = sums if bias is None else sums + per_channel(bias, rank(sums))
    return requantized(sums, per_channel(x_scale * weights_scale / scale, rank(sums)), zero)
