"""Between floats and narrow integer codes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from stitchwork.errors import DTypeError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import Elements, InputGradients, Primitive
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.loops.dtypes import DType, DTypeLike, as_dtype, working_type
from stitchwork.loops.indexing import Index, Shape
from stitchwork.loops.integers import Data, Int, as_extent, same
from stitchwork.loops.scalars import Scalar, convert
from stitchwork.ops import arithmetic
from stitchwork.ops.arguments import as_axis, replaced, require_float
from stitchwork.ops.casts import AsBytes, astype, narrowed, widened
from stitchwork.ops.creation import coordinate, full
from stitchwork.ops.gather import scatter_fold
from stitchwork.ops.views import Broadcast, Reshape, sum_to_shape


@dataclass(frozen=True)
class Decode(Primitive):
    """What codes stand for. The compiler keeps the codes, and decodes them wherever they are read.

    The other operands are parameters. They start with an axis for each of the codes', and each
    index there serves a *group*: one of so many equal runs of codes.
    """

    code_type: DType
    """2- and 4-bit codes come `AsBytes`."""

    @property
    def saves_memory(self) -> bool:
        return self.code_type.bits < 32

    def code(self, stored: Scalar) -> Scalar:
        if not self.code_type.is_subbyte:
            return stored
        unused, wide = 32 - self.code_type.bits, convert(stored, DType.uint32)
        return (
            convert(wide << unused, DType.int32 if self.code_type.is_signed else DType.uint32)
            >> unused
        )


@dataclass(frozen=True)
class Dequantize(Decode):
    """Of codes, a scale and perhaps a zero point."""

    dtype: DType

    def shape(self, codes: Shape, *parameters: Shape) -> Shape:
        return codes

    def result_dtype(self, *dtypes: DType) -> DType:
        return self.dtype

    def lower(self, at: Index, codes: Elements, *parameters: Elements) -> Scalar:
        scale, *zero = (x(_group_of(at, codes.shape, x.shape)) for x in parameters)
        working = working_type(self.dtype)
        exact = DType.float64 if zero and self.code_type.bits > 16 else working
        steps = convert(self.code(codes(at)), exact)
        steps = steps - convert(zero[0], exact) if zero else steps
        return convert(steps, working) * convert(scale, working)

    def gradient(self, grad: Tensor, result: Tensor, *inputs: Tensor) -> InputGradients:
        (codes, scale, *zero), grad = inputs, widened(grad)
        one = full(grad.graph, (1,) * len(grad.extents), 1, grad.dtype)
        steps = Dequantize(self.code_type, grad.dtype)(codes, one, *zero)
        slopes = steps, -for_each_member(astype(scale, grad.dtype), grad.extents)
        pairs = zip(slopes, inputs[1:], strict=False)
        return [None, *(_sum_of_groups(grad * slope, x) for slope, x in pairs)]


@dataclass(frozen=True)
class Lookup(Decode):
    """Of codes and a table `[groups..., entries]`, with a last axis more if it holds vectors."""

    axis: int | None
    """The one along which vectors are laid out."""

    def shape(self, codes: Shape, table: Shape) -> Shape:
        axis = self.axis
        return codes if axis is None else replaced(codes, axis, codes[axis] * table[-1])

    def result_dtype(self, *dtypes: DType) -> DType:
        return dtypes[1]

    def lower(self, at: Index, codes: Elements, table: Elements) -> Scalar:
        component: Index = ()
        if (axis := self.axis) is not None:
            length = as_extent(table.shape[-1])
            at, component = replaced(at, axis, at[axis] // length), (at[axis] % length,)
        entry = Data(convert(self.code(codes(at)), DType.int32), 2**self.code_type.bits)
        return table((*_group_of(at, codes.shape, table.shape), entry, *component))

    def gradient(self, grad: Tensor, result: Tensor, *inputs: Tensor) -> InputGradients:
        (codes, table), flat = inputs, Reshape((math.prod(grad.extents),))
        size = math.prod(table.extents)
        places = self(codes, Reshape(table.extents)(coordinate(grad.graph, (size,), 0)))
        return [None, Reshape(table.extents)(scatter_fold(flat(grad), flat(places), 0, size))]


def group_length(extent: Int, groups: Int) -> Int:
    return extent if same(groups, 1) else 1 if groups == extent else extent // groups


def _group_of(at: Index, shape: Shape, groups: Shape) -> Index:
    entries = zip(at, shape, groups, strict=False)
    return tuple(i // as_extent(group_length(extent, n)) for i, extent, n in entries)


def _in_groups(shape: Shape, groups: Shape) -> tuple[Shape, Shape]:
    """Both shapes with each axis cut in two: the groups, and the places within one."""
    whole = [
        m for extent, n in zip(shape, groups, strict=True) for m in (n, group_length(extent, n))
    ]
    return tuple(whole), tuple(m for n in groups for m in (n, 1))


def for_each_member(parameter: Tensor, shape: Shape) -> Tensor:
    whole, firsts = _in_groups(shape, parameter.extents)
    return Reshape(shape)(Broadcast(whole)(Reshape(firsts)(parameter)))


def _sum_of_groups(x: Tensor, parameter: Tensor) -> Tensor | None:
    if not parameter.dtype.is_float:
        return None
    whole, firsts = _in_groups(x.extents, parameter.extents)
    sums = sum_to_shape(Reshape(whole)(x), firsts)
    return narrowed(Reshape(parameter.extents)(sums), parameter.dtype)


def _require_codes(dtype: DType) -> None:
    if not (dtype.is_integer or dtype.is_subbyte) or dtype.bits > 32:
        raise DTypeError(f"codes must be integers of 2 to 32 bits, not {dtype}")


def _as_groups(groups: Shape, x: Tensor, name: str) -> Shape:
    """With an extent for each axis of `x`, which it divides."""
    missing = len(x.extents) - len(groups)
    if missing < 0:
        raise ShapeError(f"{name} has groups along {len(groups)} axes, but x has {len(x.extents)}")
    groups = (1,) * missing + groups
    for axis, (n, extent) in enumerate(zip(groups, x.extents, strict=True)):
        if n != extent and (n == 0 or extent % n != 0):
            raise ShapeError(f"{name} has {n} groups along axis {axis}, which must divide {extent}")
    return groups


def _parameter(value: Operand, x: Tensor, axis: int | None, dtype: DType, name: str) -> Tensor:
    """A scale or a zero point with the rank of `x`. A number takes `dtype`."""
    rank = len(x.extents)
    tensor = value if isinstance(value, Tensor) else full(x.graph, (), value, dtype)
    groups = tensor.extents
    if axis is not None:
        if len(groups) > 1:
            raise ShapeError(
                f"with an axis, {name} must be a number or a vector, not {tensor.type}"
            )
        groups = replaced((1,) * rank, as_axis(axis, rank), math.prod(groups))
    return Reshape(_as_groups(groups, x, name))(tensor)


def _scale_and_zero_point(
    x: Tensor, scale: Operand, zero_point: Operand, axis: int | None, codes: DType, floats: DType
) -> tuple[Tensor, Tensor]:
    _require_codes(codes)
    working = working_type(floats)
    factor = _parameter(scale, x, axis, working, "the scale")
    exact = DType.float64 if codes.bits > 16 else working
    zero = _parameter(zero_point, x, axis, exact, "the zero point")
    if not factor.dtype.is_float:
        raise DTypeError(f"the scale must have a float type, not {factor.dtype}")
    if not zero.dtype.is_float and zero.dtype is not codes:
        raise DTypeError(f"the zero point must be {codes} or have a float type, not {zero.dtype}")
    return factor, astype(zero, DType.int8) if zero.dtype.is_subbyte else zero


def _as_stored(codes: Tensor) -> Tensor:
    return AsBytes()(codes) if codes.dtype.is_subbyte else codes


def _float_type(scale: Any, dtype: DTypeLike | None, **_: Any) -> tuple[DType]:
    return (getattr(scale, "dtype", DType.float32) if dtype is None else as_dtype(dtype),)


@composite(dtypes=lambda dtype, **_: [as_dtype(dtype)])
def quantize(
    x: Tensor,
    scale: Operand,
    zero_point: Operand = 0,
    *,
    dtype: DTypeLike = DType.int8,
    axis: int | None = None,
) -> Tensor:
    """`round(x / scale) + zero_point` as integers of 2 to 32 bits, saturating, with NaN as 0.

    Ties go to even. A zero point's fraction is added before rounding, so the code is the nearest.
    The scale and the zero point are as for `dequantize`. There is no gradient.
    """
    require_float(x)
    codes, wide = as_dtype(dtype), widened(x)
    parameters = _scale_and_zero_point(x, scale, zero_point, axis, codes, x.dtype)
    wide = astype(wide, DType.float64) if codes.bits > 16 else wide
    factor, zero = (for_each_member(astype(p, wide.dtype), x.extents) for p in parameters)
    whole = arithmetic.trunc(zero)
    return astype(arithmetic.round(wide / factor + (zero - whole)) + whole, codes)


@composite(dtypes=_float_type)
def dequantize(
    x: Tensor,
    scale: Operand,
    zero_point: Operand = 0,
    *,
    dtype: DTypeLike | None = None,
    axis: int | None = None,
) -> Tensor:
    """`scale * (x - zero_point)` for integers of 2 to 32 bits, in `dtype` or else the scale's type.

    The scale is a float, and the zero point a float or of `x`'s type. With `axis`, each is a number
    or a vector along that axis; without, their axes line up with the last ones of `x`. An extent of
    `n` against `L` cuts that axis into `n` groups of `L / n` codes, with one parameter for each.

    A matmul or a gather reads the codes themselves: no float copy of them outlasts its use.
    """
    (floats,) = _float_type(scale, dtype)
    factor, zero = _scale_and_zero_point(x, scale, zero_point, axis, x.dtype, floats)
    if not floats.is_float:
        raise DTypeError(f"the result must have a float type, not {floats}")
    is_symmetric = isinstance(zero_point, int | float) and zero_point == 0
    return Dequantize(x.dtype, floats)(_as_stored(x), factor, *([] if is_symmetric else [zero]))


@composite(dtypes=lambda table, **_: [table.dtype])
def dequantize_lookup(x: Tensor, table: Tensor, *, axis: int | None = None) -> Tensor:
    """`table[group..., x]`, for uint2, uint4 or uint8 codes and a table of 4, 16 or 256 entries.

    Any axes ahead of the entries give a table to each group of codes, as in `dequantize`. With
    `axis`, entries are vectors along one more, last axis of the table. Each takes its code's place
    along `axis`, which grows that many times.
    """
    if x.dtype not in (DType.uint2, DType.uint4, DType.uint8):
        raise DTypeError(f"codes must be uint2, uint4 or uint8, not {x.dtype}")
    entries, start = 2**x.dtype.bits, len(table.extents) - (1 if axis is None else 2)
    if start < 0 or table.extents[start] != entries:
        form = f"[..., {entries}{'' if axis is None else ', length'}]"
        raise ShapeError(f"a table for {x.dtype} codes must have the shape {form}")
    groups = _as_groups(table.extents[:start], x, "the table")
    lined_up = Reshape((*groups, entries, *table.extents[start + 1 :]))(table)
    axis = None if axis is None else as_axis(axis, len(x.extents))
    return Lookup(x.dtype, axis)(_as_stored(x), lined_up)
