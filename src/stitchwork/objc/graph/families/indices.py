"""Gathers, scatters and other ops on indices."""

from __future__ import annotations

from typing import Any

import stitchwork as sw
from stitchwork.objc.graph.operands import as_element, required
from stitchwork.objc.graph.recording import op, ops

ops(
    {
        "nonZeroIndicesOfTensor:": sw.argwhere,
        "gatherNDWithUpdatesTensor:indicesTensor:batchDimensions:": (
            lambda x, indices, shared: sw.gather_nd(x, indices, batch_dims=shared)
        ),
        "gatherWithUpdatesTensor:indicesTensor:axis:batchDimensions:": (
            lambda x, indices, axis, shared: sw.gather(x, indices, axis=axis, batch_dims=shared)
        ),
        "gatherAlongAxis[Tensor]:withUpdatesTensor:indicesTensor:": (
            lambda axis, x, indices: sw.gather_along_axis(x, indices, axis=axis)
        ),
    }
)


@op("scatterWithDataTensor:updatesTensor:indicesTensor:axis:mode:")
def scatter(x: Any, updates: Any, indices: Any, axis: int, mode: Any) -> sw.Tensor:
    return sw.scatter(x, indices, updates, axis=axis, mode=mode)


@op("scatterWithUpdatesTensor:indicesTensor:shape:axis:mode:")
def scatter_to_shape(updates: Any, indices: Any, shape: Any, axis: int, mode: Any) -> sw.Tensor:
    return scatter(required(shape), updates, indices, axis, mode)


@op("scatterNDWithDataTensor:updatesTensor:indicesTensor:batchDimensions:mode:")
def scatter_nd(x: Any, updates: Any, indices: Any, shared: int, mode: Any) -> sw.Tensor:
    return sw.scatter_nd(x, indices, updates, batch_dims=shared, mode=mode)


@op("scatterNDWithUpdatesTensor:indicesTensor:shape:batchDimensions:[mode:]")
def scatter_nd_to_shape(updates: Any, indices: Any, shape: Any, shared: int, mode: Any = 0) -> Any:
    return scatter_nd(required(shape), updates, indices, shared, mode)


@op("scatterAlongAxis[Tensor]:withDataTensor:updatesTensor:indicesTensor:mode:")
def scatter_along(axis: Any, x: Any, updates: Any, indices: Any, mode: Any) -> sw.Tensor:
    return sw.scatter_along_axis(x, indices, updates, axis=axis, mode=mode)


@op("scatterAlongAxis[Tensor]:withUpdatesTensor:indicesTensor:shape:mode:")
def scatter_along_to_shape(axis: Any, updates: Any, indices: Any, shape: Any, mode: Any) -> Any:
    return scatter_along(axis, required(shape), updates, indices, mode)


@op(
    "oneHotWithIndicesTensor:depth:[axis:]",
    "oneHotWithIndicesTensor:depth:[axis:]dataType:",
    "oneHotWithIndicesTensor:depth:[axis:]dataType:onValue:offValue:",
    by_keyword=True,
)
def one_hot(
    indices: sw.Tensor,
    depth: int,
    axis: int = -1,
    data_type: sw.DType = sw.float32,
    on_value: float = 1,
    off_value: float = 0,
) -> sw.Tensor:
    on, off = as_element(on_value, data_type), as_element(off_value, data_type)
    return sw.one_hot(indices, depth, axis=axis, dtype=data_type, on_value=on, off_value=off)
