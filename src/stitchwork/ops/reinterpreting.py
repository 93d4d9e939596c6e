"""The same bits as another type."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stitchwork.errors import ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import Structured
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import Buffer, View
from stitchwork.loops.dtypes import DType, DTypeLike, as_dtype
from stitchwork.loops.indexing import Shape, axes_among, counter, volume
from stitchwork.loops.kernel import Kernel, Store
from stitchwork.loops.scalars import load
from stitchwork.ops import reductions
from stitchwork.ops.casts import AsBytes, astype
from stitchwork.ops.complex_numbers import AsComplex, AsPairs
from stitchwork.ops.creation import coordinate
from stitchwork.ops.views import Reshape


@dataclass(frozen=True)
class Reinterpret(Structured):
    """A copy of a vector's bytes. No loop nest will do: a float's load can change a NaN's bits."""

    source: DType
    dtype: DType

    def shape(self, x: Shape) -> Shape:
        return (x[0] * self.source.itemsize // self.dtype.itemsize,)

    def result_dtype(self, *dtypes: DType) -> DType:
        return self.dtype

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        result.view(np.uint8)[:] = operands[0].view(np.uint8)

    def as_kernel(self, x: View, result: Buffer) -> tuple[Kernel, dict[Buffer, Buffer]]:
        """The copy in unsigned integers, and the buffer that each of its two stands for."""
        unit = DType[f"uint{self.source.bits}"]
        count = volume(x.shape)
        source, target = Buffer(unit, x.buffer.size, x.buffer.is_aligned), Buffer(unit, count)
        point = counter("p", count)
        store = Store(target, point, load(source, x.offset + point))
        return Kernel(axes_among([point]), (), (store,)), {source: x.buffer, target: result}


def _shifts(like: Tensor, dtype: DType) -> Tensor:
    """Of the codes in a byte. The first has the lowest bits."""
    return astype(coordinate(like.graph, (8 // dtype.bits,), 0) * dtype.bits, DType.uint8)


def _as_plain_vector(x: Tensor) -> Tensor:
    count, dtype = math.prod(x.extents), x.dtype
    if dtype.is_complex:
        return Reshape((2 * count,))(AsPairs()(x))
    if not dtype.is_subbyte:
        return Reshape((count,))(astype(x, DType.uint8) if dtype is DType.bool else x)
    codes = Reshape((count * dtype.bits // 8, 8 // dtype.bits))(AsBytes()(x))
    shifted = (codes & ((1 << dtype.bits) - 1)) << _shifts(x, dtype)
    return reductions.sum(shifted, axis=1, dtype=DType.uint8)


@composite(dtypes=lambda x, dtype: [as_dtype(dtype)])
def reinterpret(x: Tensor, dtype: DTypeLike) -> Tensor:
    """The bits of `x` as another type. The last extent changes by the ratio of their widths.

    Parts of a wider element, and 2- or 4-bit codes in a byte, go from the lowest bits up. Any byte
    but 0 is a true bool.
    """
    dtype, (*others, last) = as_dtype(dtype), x.extents or (1,)
    if dtype is x.dtype:
        return x
    if last * x.dtype.bits % max(dtype.bits, 8) != 0:
        raise ShapeError(f"the last axis must hold a whole number of bytes and of {dtype} elements")
    last = last * x.dtype.bits // dtype.bits
    shape = () if not x.extents and last == 1 else (*others, last)
    y, plain = _as_plain_vector(x), DType.uint8 if dtype is DType.bool else dtype.plain
    if plain.is_integer and y.dtype.is_integer and plain.bits == y.dtype.bits:
        y = astype(y, plain)
    elif plain is not y.dtype:
        y = Reinterpret(y.dtype, plain)(y)
    if dtype.is_complex:
        return AsComplex()(Reshape((*shape, 2))(y))
    if dtype.is_subbyte:
        y = AsBytes(dtype)((y[:, None] >> _shifts(x, dtype)) & ((1 << dtype.bits) - 1))
    return Reshape(shape)(astype(y, dtype))
