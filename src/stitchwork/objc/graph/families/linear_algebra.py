"""Products, transforms, sparse matrices and quantization."""

from __future__ import annotations

from typing import Any

import stitchwork as sw
from stitchwork.objc.bridge.data_types import as_dtype
from stitchwork.objc.bridge.objects import expect
from stitchwork.objc.graph.descriptors import (
    MPSGraphCreateSparseOpDescriptor,
    MPSGraphFFTDescriptor,
)
from stitchwork.objc.graph.operands import required
from stitchwork.objc.graph.recording import Row, op, ops

ops(
    {
        "matrixMultiplicationWithPrimaryTensor:secondaryTensor:": sw.matmul,
        "inverseOfTensor:": sw.inverse,
        "bandPartWithTensor:numLower[Tensor]:numUpper[Tensor]:": sw.band_part,
        "HammingDistanceWithPrimaryTensor:secondaryTensor:resultDataType:": (
            lambda a, b, dtype: sw.hamming_distance(a, b, dtype=dtype)
        ),
        "scaledDotProductAttentionWithQueryTensor:keyTensor:valueTensor:[maskTensor:]scale:": (
            lambda *args: sw.scaled_dot_product_attention(*args[:-1], scale=args[-1])
        ),
        "dequantizeTensor:LUTTensor:[axis:]": (
            lambda x, table, axis=None: sw.dequantize_lookup(x, table, axis=axis)
        ),
    }
)


@op(
    "quantizeTensor:scale:zeroPoint:dataType:",
    "quantizeTensor:scaleTensor:zeroPoint[Tensor]:dataType:axis:",
)
def quantize(x: sw.Tensor, scale: Any, zero: Any, dtype: sw.DType, axis: Any = None) -> sw.Tensor:
    return sw.quantize(x, scale, zero, dtype=dtype, axis=axis)


@op(
    "dequantizeTensor:scale:zeroPoint:dataType:",
    "dequantizeTensor:scaleTensor:zeroPoint[Tensor]:dataType:axis:",
    "dequantizeTensor:scaleTensor:[zeroPointTensor:]dataType:",
    by_keyword=True,
)
def dequantize(x: Any, scale: Any, data_type: Any, zero_point: Any = 0, axis: Any = None) -> Any:
    return sw.dequantize(x, scale, zero_point, dtype=data_type, axis=axis)


def _transform(function: Row) -> Row:
    def row(x: sw.Tensor, axes: Any, d: Any) -> Any:
        expect(d, MPSGraphFFTDescriptor, "the descriptor")
        odd = {"odd": d.roundToOddHermitean()} if function is sw.irfft else {}
        return function(x, axis=axes, inverse=d.inverse(), scaling=d.scalingMode(), **odd)

    return row


ops(
    {
        "fastFourierTransformWithTensor:axes[Tensor]:descriptor:": _transform(sw.fft),
        "realToHermiteanFFTWithTensor:axes[Tensor]:descriptor:": _transform(sw.rfft),
        "HermiteanToRealFFTWithTensor:axes[Tensor]:descriptor:": _transform(sw.irfft),
    }
)


@op("sparseTensorWithType:tensors:shape:dataType:")
def sparse(storage: Any, tensors: list[sw.Tensor], shape: Any, dtype: sw.DType) -> sw.Tensor:
    if len(tensors) != 3:
        raise sw.GraphError("a sparse tensor is made of its values and two tensors of indices")
    values, first, second = tensors
    return sw.sparse(sw.astype(values, dtype), first, second, required(shape), storage=storage)


@op("sparseTensorWithDescriptor:tensors:shape:")
def described_sparse(d: Any, tensors: list[sw.Tensor], shape: Any) -> sw.Tensor:
    expect(d, MPSGraphCreateSparseOpDescriptor, "the descriptor")
    return sparse(d.sparseStorageType(), tensors, shape, as_dtype(d.dataType()))
