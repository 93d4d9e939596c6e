"""Users' data as NumPy arrays."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stitchwork.errors import DTypeError, GraphError, ShapeError
from stitchwork.loops.dtypes import DType, as_dtype
from stitchwork.storage import dlpack
from stitchwork.storage.array import Array

_FOR_PYTHON = {
    DType.float64: DType.float32,
    DType.int64: DType.int32,
    DType.complex128: DType.complex64,
}


def as_values(data: Any, dtype: DType | None = None) -> NDArray[Any]:
    """Arrays keep their type unless one is given; Python floats are float32 and ints int32."""
    values = _as_array(data)
    may_be_complex = dtype is None or dtype.is_complex
    if not np.can_cast(values.dtype, np.clongdouble if may_be_complex else np.longdouble):
        kind = "numbers" if may_be_complex else "real numbers"
        raise DTypeError(f"expected {kind}, not {values.dtype} from {type(data).__name__}")
    if dtype is None:
        dtype = as_dtype(values.dtype)
        if not hasattr(data, "dtype"):
            dtype = _FOR_PYTHON.get(dtype, dtype)
    elif dtype is DType.uint64 and values.dtype.kind == "f" and not hasattr(data, "dtype"):
        # NumPy has rounded a list to floats if it holds ints on both sides of 2**63.
        with suppress(OverflowError, ValueError):
            exact = np.array(data, np.uint64)
            values = exact if np.array_equal(exact, values) else values
    with np.errstate(all="ignore"):
        converted = values.astype(dtype.numpy, copy=False)
    if not dtype.is_inexact and converted is not values and not np.array_equal(converted, values):
        raise DTypeError(f"the values are not all {dtype}; give a type that holds them")
    return converted


def _as_array(data: Any) -> NDArray[Any]:
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray | Array):
        try:
            return dlpack.to_numpy(data)
        except BufferError as error:
            raise GraphError(f"cannot read the {type(data).__name__}: {error}") from None
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ShapeError(f"the values do not form an array: {error}") from None
