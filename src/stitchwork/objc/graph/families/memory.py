"""Placeholders, constants and variables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import stitchwork as sw
from stitchwork.objc.bridge.data_types import as_shape, unpacked
from stitchwork.objc.graph.operands import MOST_ENTRIES, as_element, constant, fill
from stitchwork.objc.graph.recording import current_operation, graph, op, ops


@op("placeholderWithShape:[dataType:]")
def placeholder(shape: Any, dtype: sw.DType = sw.float32) -> sw.Tensor:
    tensor = graph().placeholder(shape, dtype)
    current_operation()._contents.placeholders.append(tensor)
    return tensor


@op("constantWithData:shape:dataType:", named=False)
def of_data(data: Any, shape: Any, dtype: sw.DType) -> sw.Tensor:
    return constant(unpacked(data, as_shape(shape), dtype), dtype)


@op("constantWithScalar:[shape:]dataType:", by_keyword=True, named=False)
def of_scalar(value: complex, data_type: sw.DType, shape: Any = ()) -> sw.Tensor:
    """A large one takes no memory. A small one may give axes or sizes."""
    if math.prod(as_shape(shape)) > MOST_ENTRIES:
        return fill(shape, value, data_type)
    return constant(np.full(shape, as_element(value, data_type)), data_type)


@op(
    "constantWithRealPart:imaginaryPart:",
    "constantWithRealPart:imaginaryPart:[shape:]dataType:",
    by_keyword=True,
    named=False,
)
def of_parts(
    real: float, imaginary_part: float, data_type: sw.DType = sw.complex64, shape: Any = ()
) -> sw.Tensor:
    return of_scalar(complex(real, imaginary_part), data_type, shape)


@op("variableWithData:shape:dataType:")
def variable(data: Any, shape: Any, dtype: sw.DType) -> sw.Tensor:
    return graph().variable(unpacked(data, as_shape(shape), dtype))


@op("variableFromTensorWithTensor:")
def variable_from(x: sw.Tensor) -> sw.Tensor:
    """It starts with the tensor's value now."""
    try:
        return graph().variable(sw.run({}, [x])[0])
    except sw.FeedError as error:
        raise sw.GraphError("a variable's first value cannot depend on a placeholder") from error


ops({"readVariable:": sw.Variable.read, "assignVariable:withValueOfTensor:": sw.Variable.assign})
