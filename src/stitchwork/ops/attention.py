"""Scaled dot-product attention, whose scores the back ends compute a block at a time."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass

from stitchwork.errors import DTypeError, GraphError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import InputGradients, Primitive
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType, represent, working_type
from stitchwork.loops.indexing import Shape
from stitchwork.loops.integers import UNKNOWN, Int, same
from stitchwork.ops import reductions
from stitchwork.ops.activations import softmax
from stitchwork.ops.arguments import broadcast_shapes, common_dtype, require_float
from stitchwork.ops.casts import narrowed, widened
from stitchwork.ops.comparison import equal, isnan, where
from stitchwork.ops.creation import coordinate
from stitchwork.ops.views import Broadcast, Reshape, sum_to_shape


class NanRows(enum.IntEnum):
    """Which of the rows that a softmax turns into NaN get weights of 0."""

    KEPT = 0
    ZEROED_IF_MASKED = 1
    """Those whose scores are all -inf."""
    ZEROED = 2


@dataclass(frozen=True)
class Attention(Primitive):
    """Of a query, a key and a value `[..., heads, length, features]`, and perhaps a mask.

    The batch extents are equal, and the key's heads divide the query's. The mask has the rank of
    the scores, and a plain 1 for each extent that is stretched. Beside half types it may be
    float32. Only attention that the compiler has found sets `fill` and `nan_rows`, and by then its
    gradients are taken.
    """

    scale: float
    causal: bool
    fill: float = -math.inf
    """The score where a bool mask is false."""
    nan_rows: NanRows = NanRows.ZEROED_IF_MASKED

    def shape(self, query: Shape, key: Shape, value: Shape, *mask: Shape) -> Shape:
        return (*query[:-1], value[-1])

    def decomposed(self, query: Tensor, key: Tensor, value: Tensor, *mask: Tensor) -> Tensor:
        weights = self._weights(widened(query), _per_query_head(key, query), *mask)
        return narrowed(weights @ _per_query_head(value, query), query.dtype)

    def gradient(self, grad: Tensor, result: Tensor, *inputs: Tensor) -> InputGradients:
        query, key, value, *mask = inputs
        q, g = widened(query), widened(grad)
        k, v = _per_query_head(key, query), _per_query_head(value, query)
        # The weighted mean of a row's `g @ v.mT`, which takes no scores to compute.
        baseline = reductions.sum(g * widened(result), axis=-1, keepdims=True)
        weights = self._weights(q, k, *mask)
        of_scores = weights * (g @ v.mT - baseline)
        unfused = [
            of_scores @ k * self.scale,
            _per_key_head(of_scores.mT @ q, key) * self.scale,
            _per_key_head(weights.mT @ g, value),
        ]
        operands = (query, key, value, grad, baseline, *mask)
        grads: list[Tensor | None] = [
            AttentionGradient(self, number)(narrowed(x, query.dtype), *operands)
            for number, x in enumerate(unfused)
        ]
        return grads + [
            narrowed(sum_to_shape(of_scores, m.extents), m.dtype) if m.dtype.is_float else None
            for m in mask
        ]

    def _weights(self, query: Tensor, key: Tensor, mask: Tensor | None = None) -> Tensor:
        scores = query @ key.mT * self.scale
        if mask is not None:
            is_added = mask.dtype.is_float
            scores = scores + widened(mask) if is_added else where(mask, scores, self.fill)
        if self.causal:
            row, column = (coordinate(query.graph, scores.extents[-2:], axis) for axis in (0, 1))
            scores = where(column <= row, scores, -math.inf)
        if self.nan_rows is not NanRows.ZEROED_IF_MASKED:
            weights = softmax(scores)
            return weights if self.nan_rows is NanRows.KEPT else where(isnan(weights), 0, weights)
        sees_nothing = reductions.all(equal(scores, -math.inf), axis=-1, keepdims=True)
        return where(sees_nothing, 0, softmax(where(sees_nothing, 0, scores)))


@dataclass(frozen=True)
class AttentionGradient(Primitive):
    """For the query, the key or the value, by `number`.

    Its first operand is the same value by way of the whole scores. That gives the next derivative,
    and is dead once a back end claims the op. The others are the query, the key, the value, the
    result's gradient, each row's product of that with the result, and perhaps the mask.
    """

    attention: Attention
    number: int

    def shape(self, unfused: Shape, *operands: Shape) -> Shape:
        return unfused

    def decomposed(self, unfused: Tensor, *operands: Tensor) -> Tensor:
        return unfused

    def gradient(self, grad: Tensor, result: Tensor, *inputs: Tensor) -> InputGradients:
        return [grad, *[None] * (len(inputs) - 1)]


def _grouped(key: Shape, query_heads: Int) -> Shape:
    """With an axis for the query heads that share each key head."""
    return (*key[:-2], query_heads // key[-3] if key[-3] else 0, *key[-2:])


def _per_query_head(x: Tensor, query: Tensor) -> Tensor:
    """A key or a value, widened."""
    single = Reshape((*x.extents[:-2], 1, *x.extents[-2:]))(widened(x))
    repeated = Broadcast(_grouped(x.extents, query.extents[-3]))(single)
    return Reshape((*query.extents[:-2], *x.extents[-2:]))(repeated)


def _per_key_head(grad: Tensor, x: Tensor) -> Tensor:
    return reductions.sum(Reshape(_grouped(x.extents, grad.extents[-3]))(grad), axis=-3)


def _stacked(x: Tensor, stack: Shape) -> Tensor:
    return Broadcast(stack + x.extents[-2:])(x)


def _with_heads_as_rows(x: Tensor, key_heads: Int) -> Tensor:
    """In decoding, the heads that share a key are its queries, so that it is read only once."""
    *batch, heads, _, last = x.extents
    return x if same(heads, 1) else Reshape((*batch, key_heads, heads // key_heads, last))(x)


def fitted_mask(mask: Tensor, scores: Shape) -> Tensor:
    """In the form that `Attention` takes."""
    extents = (1,) * (len(scores) - len(mask.extents)) + mask.extents
    pairs = list(zip(extents, scores, strict=False))
    if len(extents) > len(scores) or any(not same(n, 1) and n != to and n != 1 for n, to in pairs):
        raise ShapeError(
            f"the mask {list(mask.extents)} does not broadcast to the scores {list(scores)}"
        )
    return Reshape(tuple(1 if same(n, 1) or n != to else to for n, to in pairs))(mask)


@composite()
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    """`softmax(scale * query @ key.mT + mask) @ value`, of `[batch, heads, length, features]`.

    There may be fewer or more leading axes, and they broadcast. If the key and the value have
    fewer heads, each serves a run of the query's. `scale` is `1 / sqrt(features)` unless given.
    A bool mask keeps the scores where it is true, and with `causal` query `i` sees keys 0 to `i`.
    A query that sees no key gives zeros.

    The scores are never stored, except for a mask's gradient and for second derivatives.
    """
    require_float(query)
    dtype = common_dtype(query.dtype, key.dtype, value.dtype)
    rank = max(len(x.extents) for x in (query, key, value))
    if any(len(x.extents) < 2 for x in (query, key, value)):
        raise ShapeError("the query, the key and the value must have rank 2 or more")
    (queries, features), (keys, key_features) = query.extents[-2:], key.extents[-2:]
    if features != key_features:
        raise ShapeError(f"the query has {features} features and the key {key_features}")
    if keys != value.extents[-2]:
        raise ShapeError(f"the key has length {keys} and the value {value.extents[-2]}")
    if scale is None:
        scale = 1 if features is UNKNOWN else 1 / math.sqrt(max(int(features), 1))
    elif not math.isfinite(represent(scale, working_type(dtype))):
        raise GraphError(f"scale must be finite in {working_type(dtype)}, not {scale}")

    *query_batch, heads = query.extents[:-2] or (1,)
    *key_batch, key_heads = broadcast_shapes(key.extents[:-2], value.extents[:-2], (1,))
    batch = broadcast_shapes(tuple(query_batch), tuple(key_batch))
    if not same(heads, key_heads) and heads == 1:
        heads = key_heads
    if heads % key_heads if key_heads else heads:
        raise ShapeError(f"the key's {key_heads} heads do not divide the query's {heads}")
    query = _stacked(query, (*batch, heads))
    key, value = (_stacked(x, (*batch, key_heads)) for x in (key, value))
    if mask is not None and mask.dtype not in (DType.bool, dtype):
        raise DTypeError(
            f"the mask must be bool or {dtype}, not {mask.dtype}; convert with sw.astype"
        )
    masks = [] if mask is None else [fitted_mask(mask, (*batch, heads, queries, keys))]
    if same(queries, 1) and not causal and key_heads != 0:
        query, *masks = (_with_heads_as_rows(x, key_heads) for x in (query, *masks))
    y = Attention(float(scale), causal)(query, key, value, *masks)
    return Reshape((*batch, heads, queries, value.extents[-1])[-rank:])(y)
