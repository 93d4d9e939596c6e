"""The operators of the domain `com.microsoft` that ONNX Runtime's quantizers write."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import stitchwork as sw
from stitchwork.errors import OnnxError
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.operators.elementwise import choice, leaky_relu
from stitchwork.onnx.operators.pooling import average_pool, global_average_pool
from stitchwork.onnx.operators.quantization import (
    dequantize,
    matmul_integer,
    quantize,
    requantized,
)
from stitchwork.onnx.translators import translates, translator_for

translates("com.microsoft.QuantizeLinear")(quantize)
translates("com.microsoft.DequantizeLinear")(dequantize)


def _on_codes(function: Callable[..., Tensor], count: int) -> Callable[..., Tensor]:
    """Each operand comes with its scale and zero point, and then come those of the result."""

    def apply(*inputs: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
        operands = [dequantize(*inputs[3 * k : 3 * k + 3]) for k in range(count)]
        if channels_last:
            y = sw.moveaxis(function(sw.moveaxis(operands[0], -1, 1), **attributes), 1, -1)
        else:
            y = function(*operands, **attributes)
        scale, zero, *_ = *inputs[3 * count :], None
        return quantize(y, scale, y.graph.constant(0, inputs[0].dtype) if zero is None else zero)

    return apply


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Any:
    if (softmax := translator_for("Softmax", opset)) is None:
        raise OnnxError(f"there is no opset {opset}")
    return softmax.function(x, axis=axis)


translates("com.microsoft.QLinearAdd")(_on_codes(sw.add, 2))
translates("com.microsoft.QLinearMul")(_on_codes(sw.multiply, 2))
translates("com.microsoft.QLinearSigmoid")(_on_codes(sw.sigmoid, 1))
translates("com.microsoft.QLinearLeakyRelu")(_on_codes(leaky_relu, 1))
translates("com.microsoft.QLinearSoftmax")(_on_codes(_softmax, 1))
translates("com.microsoft.QLinearAveragePool")(_on_codes(average_pool, 1))
translates("com.microsoft.QLinearGlobalAveragePool")(_on_codes(global_average_pool, 1))


@translates("com.microsoft.QLinearWhere")
def where(condition: Tensor, *inputs: Tensor) -> Tensor:
    return _on_codes(lambda a, b: sw.where(condition, a, b), 2)(*inputs)


@translates("com.microsoft.QLinearConcat")
def concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    return _on_codes(lambda *xs: sw.concat(xs, axis=axis), len(inputs) // 3)(*inputs, scale, zero)


@translates("com.microsoft.QGemm")
def gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    sums = matmul_integer(a.mT if trans_a else a, b.mT if trans_b else b, a_zero, b_zero)
    sums, factor = sums if bias is None else sums + bias, alpha * a_scale * b_scale
    if scale is None or zero is None:
        return sw.astype(sums, factor.dtype) * factor
    return requantized(sums, factor / scale, zero)


@translates("com.microsoft.MatMulNBits")
def matmul_with_packed_weights(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """The weights are `[n, k]`, with each row filled up to whole blocks."""
    if groups is not None or (zeros is not None and zeros.dtype is not sw.uint8):
        raise OnnxError("g_idx and zero points that are not packed are not supported")
    dtype = choice({2: sw.uint2, 4: sw.uint4, 8: sw.uint8}, bits, "bits")
    blocks = (k + block_size - 1) // block_size

    def rows(x: Tensor) -> Tensor:
        return sw.reshape(sw.reinterpret(x, dtype), [n, -1])

    middle = sw.broadcast_to(x.graph.constant(2 ** (bits - 1), dtype), [n, blocks])
    zeros = middle if zeros is None else rows(zeros)[:, :blocks]
    weights = sw.dequantize(rows(packed), sw.reshape(scales, [n, blocks]), zeros, dtype=x.dtype)
    y = x @ weights[:, :k].mT
    return y if bias is None else y + bias
