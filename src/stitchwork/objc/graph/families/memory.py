"""Placeholders, constants and variables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import stitchwork as sw
from stitchwork.objc.bridge.data_types import as_dtype, as_shape, unpacked
from stitchwork.objc.graph.recording import as_element, constant, current_operation, fill, graph, op
from stitchwork.objc.graph.tensors import MPSGraphVariableOp

_MOST_STORED = 32
"""A larger constant of one value takes no memory. A smaller one may give axes or sizes."""


@op("placeholderWithShape:", "placeholderWithShape:dataType:")
def placeholder(shape: Any, data_type: int = sw.float32.value) -> sw.Tensor:
    tensor = graph().placeholder(shape, as_dtype(data_type))
    current_operation().graph()._placeholders.append(tensor)
    return tensor


@op("constantWithData:shape:dataType:", named=False)
def of_data(data: Any, shape: Any, data_type: int) -> sw.Tensor:
    return constant(unpacked(data, as_shape(shape), as_dtype(data_type)), as_dtype(data_type))


@op(
    "constantWithScalar:dataType:",
    "constantWithScalar:shape:dataType:",
    by_keyword=True,
    named=False,
)
def of_scalar(value: Any, data_type: int, shape: Any = ()) -> sw.Tensor:
    extents, dtype = as_shape(shape), as_dtype(data_type)
    if math.prod(extents) > _MOST_STORED:
        return fill(extents, value, dtype)
    return constant(np.full(extents, as_element(value, dtype)), dtype)


@op(
    "constantWithRealPart:imaginaryPart:",
    "constantWithRealPart:imaginaryPart:dataType:",
    "constantWithRealPart:imaginaryPart:shape:dataType:",
    by_keyword=True,
    named=False,
)
def of_parts(
    real: float, imaginary_part: float, data_type: int = sw.complex64.value, shape: Any = ()
) -> sw.Tensor:
    return of_scalar(complex(real, imaginary_part), data_type, shape)


@op("variableWithData:shape:dataType:")
def variable(data: Any, shape: Any, data_type: int) -> sw.Tensor:
    return graph().variable(unpacked(data, as_shape(shape), as_dtype(data_type)))


@op("variableFromTensorWithTensor:")
def variable_from(x: sw.Tensor) -> sw.Tensor:
    """It starts with the tensor's value now, which must need no feed."""
    return graph().variable(sw.run({}, [x])[0])


def as_variable(x: Any) -> sw.Variable:
    x = x.outputTensors()[0]._native if isinstance(x, MPSGraphVariableOp) else x
    if not isinstance(x, sw.Variable):
        raise sw.GraphError(f"expected a variable, not {x!r}")
    return x


@op("readVariable:")
def read(x: Any) -> sw.Tensor:
    return as_variable(x).read()


@op("assignVariable:withValueOfTensor:")
def assign(x: Any, value: sw.Tensor) -> sw.Operation:
    return as_variable(x).assign(value)
