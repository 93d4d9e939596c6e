"""Recognizes the elementwise work that cuBLASLt and cuDNN can do on their results."""

from __future__ import annotations

from typing import NamedTuple

from stitchwork.compiler.backend import Call, claimed_result
from stitchwork.loops.buffers import Buffer
from stitchwork.loops.dtypes import DType
from stitchwork.loops.integers import Int, as_extent, same
from stitchwork.loops.scalars import TRUE, Apply, Load, Scalar, const


class Fusion(NamedTuple):
    """Which parts there are of `relu(result + residual + bias)`."""

    bias: bool = False
    residual: bool = False
    relu: bool = False


class Epilogue(NamedTuple):
    output: Buffer
    bias: Buffer | None = None
    """One value for each point of the result's last axis."""
    residual: Buffer | None = None
    """It lies like the result, and may be the output itself."""
    relu: bool = False

    @property
    def fusion(self) -> Fusion:
        return Fusion(self.bias is not None, self.residual is not None, self.relu)


def match_epilogue(call: Call) -> Epilogue | None:
    dtype, (store, *others) = call.result.dtype, call.epilogue.stores
    point: Int = call.epilogue.axes[0] if call.epilogue.axes else 0
    if others or store.buffer.dtype is not dtype or not same(store.offset, point):
        return None
    value, relu = _unrounded(store.value, dtype), False
    if _is(value, "maximum") and value.children[1] is const(0, dtype):
        value, relu = _unrounded(value.children[0], dtype), True

    addends = _addends(value, depth=2)
    if claimed_result(dtype) not in addends:
        return None
    addends.remove(claimed_result(dtype))
    channel = point % as_extent(call.result.extents[-1])
    bias = residual = None
    for x in addends:
        if not (isinstance(x, Load) and x.mask is TRUE):
            return None
        if x.buffer.dtype is not dtype or not x.buffer.is_aligned:
            return None
        if bias is None and same(x.offset, channel):
            bias = x.buffer
        elif residual is None and same(x.offset, point):
            residual = x.buffer
        else:
            return None
    return Epilogue(store.buffer, bias, residual, relu)


def _is(value: Scalar, operation: str) -> bool:
    return isinstance(value, Apply) and value.operation == operation


def _unrounded(value: Scalar, dtype: DType) -> Scalar:
    """Without a rounding that the store makes anyway."""
    return value.children[0] if _is(value, f"to_{dtype}") else value


def _addends(value: Scalar, depth: int) -> list[Scalar]:
    if depth == 0 or not _is(value, "add"):
        return [value]
    return [addend for operand in value.children for addend in _addends(operand, depth - 1)]
