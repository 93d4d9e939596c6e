"""Pooling, stencils and columns."""

from __future__ import annotations

from typing import Any

import stitchwork as sw
from stitchwork.objc.bridge.data_types import as_dtype
from stitchwork.objc.graph.descriptors import (
    MPSGraphImToColOpDescriptor,
    MPSGraphPooling2DOpDescriptor,
    MPSGraphPooling4DOpDescriptor,
    MPSGraphStencilOpDescriptor,
)
from stitchwork.objc.graph.operands import as_element, gradient_of, output_shape
from stitchwork.objc.graph.recording import Row, Unusable, op
from stitchwork.objc.graph.windows import by_axis, by_lists

_NO_INDICES = "the descriptor's returnIndicesMode is None, so there are no indices"


def _image_windows(d: Any, kind: Any) -> dict[str, Any]:
    return by_axis(d, kind) | {"kernel_size": (d.kernelHeight(), d.kernelWidth())}


def _windows(rank: str, d: Any) -> dict[str, Any]:
    if rank == "2D":
        return _image_windows(d, MPSGraphPooling2DOpDescriptor) | {"ceil_mode": d.ceilMode()}
    sliding = by_lists(d, MPSGraphPooling4DOpDescriptor)
    return sliding | {"kernel_size": d.kernelSizes(), "ceil_mode": d.ceilMode()}


def _add_pooling(name: str, rank: str, pool: Row) -> None:
    @op(f"{name}Pooling{rank}WithSourceTensor:descriptor:")
    def row(x: sw.Tensor, d: Any) -> Any:
        windows = _windows(rank, d)
        extra = {"include_padding": d.includeZeroPadToAverage()} if name == "avg" else {}
        return pool(x, **windows, **extra)

    op(f"{name}Pooling{rank}GradientWithGradientTensor:sourceTensor:descriptor:")(gradient_of(row))


def _add_indices(rank: str, pool: Row, unpool: Row) -> None:
    start = f"maxPooling{rank}"

    @op(f"{start}ReturnIndicesWithSourceTensor:descriptor:")
    def forward(x: sw.Tensor, d: Any) -> list[Any]:
        windows, mode = _windows(rank, d), d.returnIndicesMode()
        values, indices = pool(x, **windows, mode=mode or sw.PoolingIndices.GLOBAL_FLATTEN_4D)
        indices = sw.astype(indices, as_dtype(d.returnIndicesDataType()))
        return [values, indices if mode else Unusable(indices, _NO_INDICES)]

    @op(f"{start}GradientWithGradientTensor:indicesTensor:outputShape[Tensor]:descriptor:")
    def backward(gradient: sw.Tensor, indices: sw.Tensor, shape: Any, d: Any) -> Any:
        windows, mode = _windows(rank, d), d.returnIndicesMode()
        if not mode:
            raise sw.GraphError(_NO_INDICES)
        return unpool(gradient, indices, output_shape(shape, gradient), **windows, mode=mode)


_add_pooling("max", "2D", sw.max_pool2d)
_add_pooling("avg", "2D", sw.avg_pool2d)
_add_pooling("max", "4D", sw.max_pool4d)
_add_pooling("avg", "4D", sw.avg_pool4d)
_add_pooling("L2Norm", "4D", sw.l2_pool4d)
_add_indices("2D", sw.max_pool2d_with_indices, sw.max_unpool2d)
_add_indices("4D", sw.max_pool4d_with_indices, sw.max_unpool4d)


@op("imToColWithSourceTensor:descriptor:")
def im2col(x: sw.Tensor, d: Any) -> sw.Tensor:
    return sw.im2col(x, **_image_windows(d, MPSGraphImToColOpDescriptor))


@op("colToImWithSourceTensor:outputShape:descriptor:")
def col2im(x: sw.Tensor, shape: Any, d: Any) -> sw.Tensor:
    return sw.col2im(x, output_shape(shape, x), **_image_windows(d, MPSGraphImToColOpDescriptor))


@op("stencilWithSourceTensor:weightsTensor:descriptor:")
def stencil(x: sw.Tensor, weights: sw.Tensor, d: Any) -> sw.Tensor:
    sliding = by_lists(d, MPSGraphStencilOpDescriptor, "explicitPadding")
    return sw.stencil(
        x,
        weights,
        reduction=d.reductionMode(),
        offsets=d.offsets() if d.paddingStyle() == sw.PaddingStyle.EXPLICIT_OFFSET.value else None,
        boundary=d.boundaryMode(),
        value=as_element(d.paddingConstant(), x.dtype),
        **sliding,
    )
