"""Finds attention that is written out, and makes one op of it, which never stores the scores.

    softmax(masked(scale * query @ key)) @ value

The op keeps what the written form gives for a row that is masked wholly, or that holds a NaN.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stitchwork.compiler.expand import PrimitiveGraph
from stitchwork.compiler.program import Program
from stitchwork.compiler.quantized_products import is_decoded
from stitchwork.compiler.simplify import number_in, same_shape, simplify
from stitchwork.graph.node import Operation
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops import reducers
from stitchwork.loops.dtypes import DType, working_type
from stitchwork.loops.indexing import Shape, is_empty
from stitchwork.loops.integers import Int, hint, same
from stitchwork.ops.arithmetic import add, divide, multiply, reciprocal, subtract
from stitchwork.ops.attention import Attention, NanRows, fitted_mask
from stitchwork.ops.casts import Cast, astype
from stitchwork.ops.comparison import isnan, logical_not, where
from stitchwork.ops.elementwise import Binary, Elementwise, Unary
from stitchwork.ops.matmul import MatMul
from stitchwork.ops.reductions import Extreme
from stitchwork.ops.transcendental import exp
from stitchwork.ops.views import Broadcast, Permute, Reshape, Sum

_MOST_FEATURES = 128
"""With more, the products outweigh the scores' trips through memory, and a matmul is faster."""
_FEW = 16
"""Fewer positions fill only a small part of a tile."""
_MOST_KEYS_PER_QUERY = 16
"""The kernels spread only the queries over a device, so a few would leave most of it idle."""
_MOST_SPARSE_TILES = 1024
_LONGEST_SOFTMAX = 48
"""In tensors, from one product to the other."""
_WIDEST_SCALE = 2.0**40
_WIDEST_OPERAND_SCALE = 2.0**8
"""A wider one may be what keeps a query or a key in range, so it stays where it is."""
_PEAKS = (reducers.MAX, reducers.MAX_SKIPPING_NAN)


class _MismatchError(Exception):
    pass


def fuse_attention(program: Program) -> Program:
    matches: dict[Operation, _Match] = {}
    for node in program.nodes:
        if isinstance(node.op, MatMul) and node.outputs[0].dtype.is_float:
            try:
                matches[node] = _Match(node, program)
            except _MismatchError:
                continue
    if not matches:
        return program
    graph, new = PrimitiveGraph(simplify), dict[Tensor, Tensor]()

    def fuse(node: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        new.update(zip(node.inputs, inputs, strict=True))
        return [matches[node].fused(new)] if node in matches else None

    return program.rewrite(graph, fuse)


@dataclass(frozen=True)
class _Mask:
    values: Tensor
    stack: Shape
    """The leading extents of the scores where they meet it."""
    fill: float | None = None
    """What takes the place of a score. Without one, the values are added."""
    hides_where_true: bool = False


class _Match:
    """Walks back from the second product to the first."""

    def __init__(self, product: Operation, program: Program) -> None:
        self._result, (weights, self._value) = product.outputs[0], product.inputs
        self._nan_rows = NanRows.KEPT
        self._mask: _Mask | None = None
        self._blank_rows: _Mask | None = None
        probabilities = self._unguarded(_source(weights))
        scores = self._unmasked(_source(_operand_of_softmax(probabilities)))
        scores, scale = _unscaled(scores)
        _require(isinstance(scores.node.op, MatMul) and scores.dtype is weights.dtype)
        self._query, self._key = scores.node.inputs
        self._scale = scale * _unscaled_view(self._query)[1] * _unscaled_view(self._key)[1]
        _require(_is_near_one(self._scale, _WIDEST_SCALE) and self._pays())

        # The scores must serve nothing else, not even this mask or these values.
        inside = _made_from(scores, product, program)
        types = scores.dtype, working_type(scores.dtype), DType.bool
        _require(all(x.dtype in types for x in inside))  # Or a cast is there to round.
        masks: list[_Mask | None] = [self._mask, self._blank_rows]
        _require(inside.isdisjoint([self._value, *(mask.values for mask in masks if mask)]))

    def fused(self, new: dict[Tensor, Tensor]) -> Tensor:
        stack = (self._mask.stack if self._mask else self._result.extents[:-2]) or (1,)
        query, key = (_without_scale(x, new) for x in (self._query, self._key))
        operands = [Reshape(stack + x.extents[-2:])(x) for x in (query, key.mT, new[self._value])]
        fill = -math.inf
        if mask := self._mask:
            values = new[mask.values]
            if mask.fill is not None:
                values = logical_not(values) if mask.hides_where_true else astype(values, bool)
                fill = mask.fill
            operands.append(fitted_mask(values, (*stack, query.extents[-2], key.extents[-1])))
        y = Attention(self._scale, causal=False, fill=fill, nan_rows=self._nan_rows)(*operands)
        if rows := self._blank_rows:
            y, value = (Reshape(rows.stack + x.extents[-2:])(x) for x in (y, operands[2]))
            zeros = Sum((len(rows.stack),))(value * 0)  # Or NaN, where a value is not finite.
            y = where(new[rows.values], zeros, y)
        return Reshape(self._result.extents)(y)

    def _unguarded(self, x: Tensor) -> Tensor:
        """Without `where(isnan(x), 0, x)`, or a `where` that blanks whole rows."""
        if not _is_where(x):
            return x
        condition, zero, weights = x.node.inputs
        _require(number_in(zero) == 0 and same_shape(weights.extents, x.extents))
        if condition.node.op is isnan.op and condition.node.inputs == (weights,):
            self._nan_rows = NanRows.ZEROED
        else:
            _require(same_shape(condition.extents[-1:], (1,)))
            self._blank_rows = _Mask(condition, x.extents[:-2])
        return _source(weights)

    def _unmasked(self, x: Tensor) -> Tensor:
        if _is_where(x):
            condition, *choices = x.node.inputs
            scores, filler = sorted(choices, key=lambda t: number_in(t) is not None)
            fill = number_in(filler)
            _require(fill is not None and fill < math.inf)
            self._mask = _Mask(condition, x.extents[:-2], fill, filler is choices[0])
        elif x.node.op is add.op:
            scores, mask = sorted(x.node.inputs, key=lambda t: not _could_be_scores(t, x))
            self._mask = _Mask(mask, x.extents[:-2])
        else:
            return x
        _require(same_shape(scores.extents, x.extents))
        return _source(scores)

    def _pays(self) -> bool:
        operands = self._query, self._key, self._value
        *stack, queries, _ = self._query.extents
        features = self._query.extents[-1], self._value.extents[-1]
        return (
            # The kernels would be compiled again for each count of features.
            all(isinstance(count, int) and count <= _MOST_FEATURES for count in features)
            and _lengths_suit(math.prod(map(hint, stack)), queries, self._key.extents[-1])
            and self._query.dtype is not DType.float64
            and not any(is_empty(x.extents) or is_decoded(x) for x in operands)
        )


def _lengths_suit(heads: int, queries: Int, keys: Int) -> bool:
    """A plan with symbols will serve other lengths too, and a decoder's keys keep growing."""
    if isinstance(queries, int) and isinstance(keys, int) and max(queries, keys) < _FEW:
        return heads <= _MOST_SPARSE_TILES
    if hint(queries) < _FEW and not (isinstance(keys, int) or same(queries, keys)):
        return False
    return hint(keys) <= _MOST_KEYS_PER_QUERY * max(hint(queries), _FEW)


def _require(condition: bool) -> None:
    if not condition:
        raise _MismatchError


def _made_from(scores: Tensor, product: Operation, program: Program) -> set[Tensor]:
    """The scores and all that comes of them, which must end at the `product`."""
    found, pending = {scores}, [scores]
    while pending:
        for user in program.users[pending.pop()]:
            if user is None or len(found) > _LONGEST_SOFTMAX:
                raise _MismatchError
            if user is not product and found.isdisjoint(user.outputs):
                found.update(user.outputs)
                pending += user.outputs
    return found


def _operands(x: Tensor, function: Unary | Binary) -> tuple[Tensor, ...]:
    _require(x.node.op is function.op)
    return x.node.inputs


def _is_where(x: Tensor) -> bool:
    return isinstance(x.node.op, Elementwise) and x.node.op.conditions == 1


def _source(x: Tensor) -> Tensor:
    """Past casts between a half type and float32, and reshapes of the leading axes."""
    while isinstance(x.node.op, Cast | Reshape):
        (inner,) = x.node.inputs
        is_alike = working_type(inner.dtype) is working_type(x.dtype)
        if not is_alike or not same_shape(inner.extents[-2:], x.extents[-2:]):
            break
        x = inner
    return x


def _operand_of_softmax(y: Tensor) -> Tensor:
    """Along the last axis, as `softmax` expands or as people write it."""
    if y.node.op is divide.op:
        weights, total = y.node.inputs
    else:
        weights, share = _operands(y, multiply)
        (total,) = _operands(share, reciprocal)
    x, peak = _operands(_operands(weights, exp)[0], subtract)
    last = (len(x.extents) - 1,)
    _require(total.node.op == Sum(last) and total.node.inputs == (weights,))
    _require(isinstance(op := peak.node.op, Extreme) and op.axes == last and op.reducer in _PEAKS)
    _require(peak.node.inputs == (x,))
    return x


def _could_be_scores(x: Tensor, masked: Tensor) -> bool:
    is_product = isinstance(_unscaled(_source(x))[0].node.op, MatMul)
    return is_product and same_shape(x.extents, masked.extents)


def _factor(x: Tensor) -> tuple[Tensor, float] | None:
    """`x` as another tensor times a number."""
    if x.node.op is multiply.op or x.node.op is divide.op:
        a, b = x.node.inputs
        if number := number_in(b):
            return a, number if x.node.op is multiply.op else 1 / number
        if (number := number_in(a)) and x.node.op is multiply.op:
            return b, number
    return None


def _is_near_one(scale: float, widest: float) -> bool:
    return 1 / widest < abs(scale) < widest


def _unscaled(scores: Tensor) -> tuple[Tensor, float]:
    scale = 1.0
    while found := _factor(scores):
        scores, scale = _source(found[0]), scale * found[1]
    return scores, scale


def _unscaled_view(x: Tensor) -> tuple[Tensor, float, list[Op]]:
    """What a query or a key is a scaled view of, with the scale and the views, last first."""
    scale, views = 1.0, list[Op]()
    while True:
        if (found := _factor(x)) and _is_near_one(scale * found[1], _WIDEST_OPERAND_SCALE):
            x, scale = found[0], scale * found[1]
        elif isinstance(x.node.op, Reshape | Permute | Broadcast):
            views.append(x.node.op)
            (x,) = x.node.inputs
        else:
            return x, scale, views


def _without_scale(x: Tensor, new: dict[Tensor, Tensor]) -> Tensor:
    """So the projection before it ends at its bias, which a library can add."""
    source, _, views = _unscaled_view(x)
    x = new[source]
    for view in reversed(views):
        x = view(x)
    return x
