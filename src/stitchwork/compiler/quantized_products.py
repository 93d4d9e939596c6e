"""What the back ends share in fusing `dequantize` into the matmul that reads it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stitchwork.compiler.program import Feed
from stitchwork.graph.node import needed_by
from stitchwork.graph.op import Elements, Op, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType
from stitchwork.loops.indexing import Index, Shape
from stitchwork.loops.integers import Int, as_extent, ceil_divide, hint, minimum, same
from stitchwork.loops.scalars import Scalar, const, convert
from stitchwork.ops.casts import Cast, astype, narrowed, widened
from stitchwork.ops.matmul import MatMul
from stitchwork.ops.quantization import Decode, Lookup, group_length
from stitchwork.ops.rows import Pick
from stitchwork.ops.shapes import expand_dims, moveaxis, squeeze
from stitchwork.ops.slicing import Spread, stack
from stitchwork.ops.views import Broadcast, Permute, Reshape, Sum

_MOST_PACKED_ROWS = 64
"""With more, decoding once into a temporary costs less than decoding for each tile of rows."""
_MOST_UNPACKED_ROWS = 2
"""So many are sooner done by a loop nest, which decodes for each row, than after any copy."""
_SHORTEST_GROUP = 16


@dataclass(frozen=True)
class Words(Primitive):
    """Codes `[groups, length, N]` in words `[groups, count, N]`. The last code fills any room."""

    bits: int
    count: Int

    def shape(self, codes: Shape) -> Shape:
        return (codes[0], self.count, codes[2])

    def result_dtype(self, *dtypes: DType) -> DType:
        return DType.uint32

    def lower(self, at: Index, codes: Elements) -> Scalar:
        (group, word, column), fields = at, 32 // self.bits
        packed: Scalar = const(0, DType.uint32)
        for number in range(fields):
            code = codes((group, minimum(word * fields + number, codes.shape[1] - 1), column))
            field = convert(code, DType.uint32) & (2**self.bits - 1)
            packed |= field << lowest_bit(number, self.bits)
        return packed


def lowest_bit(number: int, bits: int) -> int:
    """Where a code lies in its word. Its halves take turns, so that a GPU can decode pairs."""
    return number % 2 * 16 + number // 2 * bits


def tile_height(rows: Int, most: int) -> int:
    """The rows that share one decoding. Among symbolic counts, a lone row gets code of its own."""
    if not isinstance(rows, int):
        return 1 if rows == 1 else most
    return math.ceil(rows / math.ceil(rows / most))


class PackedProduct(NamedTuple):
    """`x @ w`, where each column of `w` is in groups that share their parameters."""

    op: Decode
    x: Tensor
    """`[rows, groups, length]`."""
    codes: Tensor
    """`[groups, length, columns]`."""
    parameters: Tensor
    """`[groups, groups of columns, count]`: a scale, a scale and a zero point, or a table."""

    def in_words(self, multiple: int) -> tuple[Tensor, Tensor]:
        """`x` and the codes as matrices, with each group filled up to a `multiple` of words."""
        (rows, groups, length), bits = self.x.extents, self.op.code_type.bits
        count = as_extent(ceil_divide(length, multiple * 32 // bits)) * multiple
        filled = (rows, groups, count * (32 // bits))
        x = Spread((0, 0, 0), (1, 1, 1), filled, const(0, self.x.dtype))(self.x)
        words = Words(bits, count)(self.codes)
        return (
            Reshape((rows, groups * filled[2]))(x),
            Reshape((groups * count, words.extents[2]))(words),
        )


def fuse_decoding(
    op: Op, inputs: Sequence[Tensor], multiply: Callable[[PackedProduct], Tensor | None]
) -> Tensor | None:
    """A matmul of few rows that reads the codes: by `multiply` if it will, or as a loop nest."""
    if not isinstance(op, MatMul) or not inputs[0].dtype.is_float:
        return None
    x, w = inputs
    if not is_decoded(w):
        turned = fuse_decoding(op, [w.mT, x.mT], multiply) if is_decoded(x) else None
        return None if turned is None else turned.mT
    rows, product = x.extents[-2], _as_packed(x, w)
    if product is not None and rows <= _MOST_PACKED_ROWS:
        is_fed = any(isinstance(node.op, Feed) for node in needed_by([product.codes.node]))
        if not (is_fed and rows <= _MOST_UNPACKED_ROWS) and (y := multiply(product)) is not None:
            return y
    if rows > _MOST_UNPACKED_ROWS:
        return None
    terms = expand_dims(widened(x), -1) * expand_dims(widened(w), -3)
    return narrowed(squeeze(Sum((len(x.extents) - 1,))(terms), -2), x.dtype)


def is_decoded(x: Tensor) -> bool:
    """Whether it is a `Decode`'s result, or a part, a view or a cast of one."""
    while isinstance(op := x.node.op, Primitive) and (op.is_view or isinstance(op, Cast | Pick)):
        x = x.node.inputs[0]
    return isinstance(op, Decode)


def _as_packed(x: Tensor, w: Tensor) -> PackedProduct | None:
    is_transposed = w.node.op == Permute((1, 0))
    node = w.node.inputs[0].node if is_transposed else w.node
    if not isinstance(op := node.op, Decode) or len(w.extents) != 2:
        return None
    if op.code_type.bits > 8 or x.dtype is DType.float64:
        return None
    if isinstance(op, Lookup) and op.axis is not None:
        return None
    codes, *given = (moveaxis(t, 0, 1) if is_transposed else t for t in node.inputs)
    parameters = given[0] if isinstance(op, Lookup) else _side_by_side(*given)
    if parameters is None:
        return None
    (rows, depth), groups = x.extents, parameters.extents[0]
    length = as_extent(group_length(depth, groups))
    if hint(length) < _SHORTEST_GROUP:
        return None
    x, codes = Reshape((rows, groups, length))(x), Reshape((groups, length, w.extents[1]))(codes)
    return PackedProduct(op, x, codes, parameters)


def _side_by_side(scale: Tensor, zero: Tensor | None = None) -> Tensor | None:
    """Along a last axis, in the narrowest type that holds both. None if their groups differ."""
    if zero is None:
        return expand_dims(scale, -1)
    pairs = list(zip(scale.extents, zero.extents, strict=True))
    if not all(same(m, 1) or same(n, 1) or m == n for m, n in pairs):
        return None
    spread = Broadcast(tuple(n if same(m, 1) else m for m, n in pairs))
    dtype = scale.dtype if zero.dtype is scale.dtype or zero.dtype.is_integer else DType.float32
    return stack([spread(astype(x, dtype)) for x in (scale, zero)], axis=-1)
