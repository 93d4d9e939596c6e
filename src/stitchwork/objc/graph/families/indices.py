"""Gathers, scatters and other ops on indices."""

from __future__ import annotations

from typing import Any

import stitchwork as sw
from stitchwork.objc.bridge.data_types import as_dtype
from stitchwork.objc.graph.recording import as_element, op, ops, signed

ops(
    {
        "nonZeroIndicesOfTensor:": sw.argwhere,
        "gatherNDWithUpdatesTensor:indicesTensor:batchDimensions:": (
            lambda x, indices, shared: sw.gather_nd(x, indices, batch_dims=shared)
        ),
        "gatherWithUpdatesTensor:indicesTensor:axis:batchDimensions:": (
            lambda x, indices, axis, shared: sw.gather(
                x, indices, axis=signed(axis), batch_dims=shared
            )
        ),
        "gatherAlongAxis:withUpdatesTensor:indicesTensor:"
        " gatherAlongAxisTensor:withUpdatesTensor:indicesTensor:": (
            lambda axis, x, indices: sw.gather_along_axis(x, indices, axis=axis)
        ),
        "scatterWithDataTensor:updatesTensor:indicesTensor:axis:mode:": (
            lambda x, updates, indices, axis, mode: sw.scatter(
                x, indices, updates, axis=axis, mode=mode
            )
        ),
        "scatterWithUpdatesTensor:indicesTensor:shape:axis:mode:": (
            lambda updates, indices, shape, axis, mode: sw.scatter(
                shape, indices, updates, axis=axis, mode=mode
            )
        ),
    }
)


@op("scatterNDWithDataTensor:updatesTensor:indicesTensor:batchDimensions:mode:")
def scatter_nd(x: Any, updates: Any, indices: Any, shared: int, mode: Any) -> sw.Tensor:
    return sw.scatter_nd(x, indices, updates, batch_dims=shared, mode=mode)


@op(
    "scatterNDWithUpdatesTensor:indicesTensor:shape:batchDimensions:",
    "scatterNDWithUpdatesTensor:indicesTensor:shape:batchDimensions:mode:",
)
def scatter_nd_to_shape(
    updates: Any, indices: Any, shape: Any, shared: int, mode: Any = "add"
) -> Any:
    return scatter_nd(shape, updates, indices, shared, mode)


@op(
    *(
        f"scatterAlongAxis{t}:withDataTensor:updatesTensor:indicesTensor:mode:"
        for t in ("", "Tensor")
    )
)
def scatter_along_axis(axis: Any, x: Any, updates: Any, indices: Any, mode: Any) -> sw.Tensor:
    return sw.scatter_along_axis(x, indices, updates, axis=axis, mode=mode)


@op(*(f"scatterAlongAxis{t}:withUpdatesTensor:indicesTensor:shape:mode:" for t in ("", "Tensor")))
def scatter_along_axis_to_shape(
    axis: Any, updates: Any, indices: Any, shape: Any, mode: Any
) -> Any:
    return scatter_along_axis(axis, shape, updates, indices, mode)


@op(
    *(
        f"oneHotWithIndicesTensor:depth:{axis}{values}"
        for axis in ("", "axis:")
        for values in ("", "dataType:", "dataType:onValue:offValue:")
    ),
    by_keyword=True,
)
def one_hot(
    indices: sw.Tensor,
    depth: int,
    axis: int = -1,
    data_type: int = sw.float32.value,
    on_value: float = 1,
    off_value: float = 0,
) -> sw.Tensor:
    dtype = as_dtype(data_type)
    on, off = as_element(on_value, dtype), as_element(off_value, dtype)
    return sw.one_hot(indices, depth, axis=signed(axis), dtype=dtype, on_value=on, off_value=off)
