"""Pooling, stencils and columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import stitchwork as sw
from stitchwork.objc.bridge.data_types import as_dtype
from stitchwork.objc.graph.descriptors import (
    MPSGraphImToColOpDescriptor,
    MPSGraphPooling2DOpDescriptor,
    MPSGraphPooling4DOpDescriptor,
    MPSGraphStencilOpDescriptor,
)
from stitchwork.objc.graph.recording import (
    Row,
    Unusable,
    as_element,
    gradient_of,
    op,
    with_shape_of,
)
from stitchwork.objc.graph.windows import by_axis, by_lists

_NO_INDICES = "the descriptor's returnIndicesMode is None, so there are no indices"


def _image_windows(d: Any, kind: Any = MPSGraphPooling2DOpDescriptor) -> dict[str, Any]:
    return by_axis(d, kind) | {"kernel_size": (d.kernelHeight(), d.kernelWidth())}


def _four_axes(d: Any) -> dict[str, Any]:
    return by_lists(d, MPSGraphPooling4DOpDescriptor) | {"kernel_size": d.kernelSizes()}


def _add_poolings(rank: str, windows: Callable[[Any], dict[str, Any]], **functions: Row) -> None:
    def call(name: str, d: Any, *operands: Any, **options: Any) -> Any:
        return functions[name](*operands, **windows(d), ceil_mode=d.ceilMode(), **options)

    def with_indices(x: sw.Tensor, d: Any) -> list[Any]:
        values, mode = call("max", d, x), d.returnIndicesMode()
        indices = call("with_indices", d, x, mode=mode or 1)[1]
        indices = sw.astype(indices, as_dtype(d.returnIndicesDataType()))
        return [values, indices if mode else Unusable(indices, _NO_INDICES)]

    def unpool(gradient: sw.Tensor, indices: sw.Tensor, shape: Any, d: Any) -> Any:
        if windows(d) and not d.returnIndicesMode():
            raise sw.GraphError(_NO_INDICES)
        return call(
            "unpool",
            d,
            gradient,
            indices,
            with_shape_of(gradient, shape),
            mode=d.returnIndicesMode(),
        )

    rows: dict[str, Row] = {
        "max": lambda x, d: call("max", d, x),
        "avg": lambda x, d: call(
            "avg", d, x, include_padding=windows(d) and d.includeZeroPadToAverage()
        ),
        "L2Norm": lambda x, d: call("L2Norm", d, x),
    }
    for name in rows.keys() & functions.keys():
        op(f"{name}Pooling{rank}WithSourceTensor:descriptor:")(rows[name])
        op(f"{name}Pooling{rank}GradientWithGradientTensor:sourceTensor:descriptor:")(
            gradient_of(rows[name])
        )
    op(f"maxPooling{rank}ReturnIndicesWithSourceTensor:descriptor:")(with_indices)
    for shape in ("outputShape", "outputShapeTensor"):
        op(f"maxPooling{rank}GradientWithGradientTensor:indicesTensor:{shape}:descriptor:")(unpool)


_add_poolings(
    "2D",
    _image_windows,
    max=sw.max_pool2d,
    avg=sw.avg_pool2d,
    with_indices=sw.max_pool2d_with_indices,
    unpool=sw.max_unpool2d,
)
_add_poolings(
    "4D",
    _four_axes,
    max=sw.max_pool4d,
    avg=sw.avg_pool4d,
    L2Norm=sw.l2_pool4d,
    with_indices=sw.max_pool4d_with_indices,
    unpool=sw.max_unpool4d,
)


@op("imToColWithSourceTensor:descriptor:")
def im2col(x: sw.Tensor, d: Any) -> sw.Tensor:
    return sw.im2col(x, **_image_windows(d, MPSGraphImToColOpDescriptor))


@op("colToImWithSourceTensor:outputShape:descriptor:")
def col2im(x: sw.Tensor, shape: Any, d: Any) -> sw.Tensor:
    return sw.col2im(x, with_shape_of(x, shape), **_image_windows(d, MPSGraphImToColOpDescriptor))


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
