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
from stitchwork.objc.graph.recording import Row, op, ops

ops(
    {
        "matrixMultiplicationWithPrimaryTensor:secondaryTensor:": sw.matmul,
        "inverseOfTensor:": sw.inverse,
        "bandPartWithTensor:numLower:numUpper:": sw.band_part,
        "bandPartWithTensor:numLowerTensor:numUpperTensor:": sw.band_part,
        "HammingDistanceWithPrimaryTensor:secondaryTensor:resultDataType:": (
            lambda a, b, code: sw.hamming_distance(a, b, dtype=as_dtype(code))
        ),
        "scaledDotProductAttentionWithQueryTensor:keyTensor:valueTensor:scale:"
        " scaledDotProductAttentionWithQueryTensor:keyTensor:valueTensor:maskTensor:scale:": (
            lambda *args: sw.scaled_dot_product_attention(*args[:-1], scale=args[-1])
        ),
        "dequantizeTensor:LUTTensor: dequantizeTensor:LUTTensor:axis:": (
            lambda x, table, axis=None: sw.dequantize_lookup(x, table, axis=axis)
        ),
        "dequantizeTensor:scaleTensor:dataType:": (
            lambda x, scale, code: sw.dequantize(x, scale, dtype=as_dtype(code))
        ),
    }
)


def _affine(convert: Row) -> Row:
    return lambda x, scale, zero, code, axis=None: convert(
        x, scale, zero, dtype=as_dtype(code), axis=axis
    )


_PARAMETERS = (
    "scale:zeroPoint:dataType:",
    "scaleTensor:zeroPoint:dataType:axis:",
    "scaleTensor:zeroPointTensor:dataType:axis:",
)
op(*(f"quantizeTensor:{x}" for x in _PARAMETERS))(_affine(sw.quantize))
op(*(f"dequantizeTensor:{x}" for x in _PARAMETERS))(_affine(sw.dequantize))
op("dequantizeTensor:scaleTensor:zeroPointTensor:dataType:")(_affine(sw.dequantize))


def _transform(function: Row) -> Row:
    def row(x: sw.Tensor, axes: Any, d: Any) -> Any:
        expect(d, MPSGraphFFTDescriptor, "the descriptor")
        odd = {"odd": d.roundToOddHermitean()} if function is sw.irfft else {}
        return function(x, axis=axes, inverse=d.inverse(), scaling=d.scalingMode(), **odd)

    return row


_TRANSFORMS: dict[str, Row] = {
    "fastFourierTransform": sw.fft,
    "realToHermiteanFFT": sw.rfft,
    "HermiteanToRealFFT": sw.irfft,
}
for _name, _function in _TRANSFORMS.items():
    op(*(f"{_name}WithTensor:{axes}:descriptor:" for axes in ("axes", "axesTensor")))(
        _transform(_function)
    )


@op("sparseTensorWithType:tensors:shape:dataType:")
def sparse(storage: Any, tensors: Any, shape: Any, code: int) -> sw.Tensor:
    if len(expect(tensors, list, "the tensors")) != 3:
        raise sw.GraphError("a sparse tensor is made of its values and two tensors of indices")
    values, first, second = tensors
    return sw.sparse(sw.astype(values, as_dtype(code)), first, second, shape, storage=storage)


@op("sparseTensorWithDescriptor:tensors:shape:")
def described_sparse(d: Any, tensors: Any, shape: Any) -> sw.Tensor:
    expect(d, MPSGraphCreateSparseOpDescriptor, "the descriptor")
    return sparse(d.sparseStorageType(), tensors, shape, d.dataType())
