"""Attention and its gradients as passes over blocks of scores, which both back ends implement.

In a pass, a task owns some positions of one side, and those of the other side go by. So every sum
has one owner, and a fixed order.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stitchwork.compiler.backend import Call, Claimed
from stitchwork.compiler.costs import evaluated
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import TensorType
from stitchwork.loops.buffers import View
from stitchwork.loops.indexing import Shape, row_major_strides
from stitchwork.loops.integers import Sizes
from stitchwork.ops.attention import Attention, AttentionGradient
from stitchwork.ops.views import Permute


class Role(enum.Enum):
    RESULT = enum.auto()
    """Owns queries. The softmax is online: when a row's peak rises, its sums are scaled down."""
    QUERY_GRADIENT = enum.auto()
    """The same, and leaves each row's peak and total as its `statistics`."""
    KEY_GRADIENTS = enum.auto()
    """Owns keys, and gives their gradient and the values'."""


class Operands(NamedTuple):
    query: View
    key: View
    value: View
    grad: View | None
    baseline: View | None
    statistics: View | None
    """`[2, ..., heads, queries]`, in a form that is the back end's own."""
    mask: View | None
    results: tuple[View, ...]
    """Each is `[..., heads, length, features]`, however it lies."""


@dataclass(frozen=True)
class AttentionPass(Claimed):
    """Its operands are those of `Operands` that the role reads, in that order."""

    attention: Attention
    role: Role
    interleaves_heads: bool
    """Whether results lie as `[..., length, heads, features]`, where merging heads is no copy."""

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        query = inputs[0]
        shapes = self._result_shapes(*(x.extents for x in inputs[:3]))
        results = [TensorType(query.dtype, self._stored(shape)) for shape in shapes]
        if self.role is Role.QUERY_GRADIENT:
            results.append(TensorType(inputs[4].dtype, (2, *query.extents[:-1])))
        return tuple(results)

    def flops(self, call: Call, sizes: Sizes) -> int:
        """Of its products, for the pairs of a query and a key that causality leaves."""
        query, _, value = (evaluated(x.shape, sizes) for x in call.operands[:3])
        (*stacks, queries, features), (keys, outputs) = query, value[-2:]
        pairs = queries * keys
        if self.attention.causal:
            corner = min(queries, keys)
            pairs = corner * (corner + 1) // 2 + (queries - corner) * keys
        depth = {
            Role.RESULT: features + outputs,
            Role.QUERY_GRADIENT: 2 * features + outputs,
            Role.KEY_GRADIENTS: 2 * (features + outputs),
        }
        return 2 * math.prod(stacks) * pairs * depth[self.role]

    def operands(self, call: Call) -> Operands:
        query, key, value, *rest = call.operands
        shapes = self._result_shapes(query.shape, key.shape, value.shape)
        results = tuple(
            View(buffer, shape, self._stored(row_major_strides(self._stored(shape))))
            for buffer, shape in zip(call.writes, shapes, strict=False)
        )
        if self.role is Role.RESULT:
            return Operands(query, key, value, None, None, None, next(iter(rest), None), results)
        if self.role is Role.QUERY_GRADIENT:
            shape = (2, *query.shape[:-1])
            rest.insert(2, View(call.writes[1], shape, row_major_strides(shape)))
        grad, baseline, statistics, *mask = rest
        return Operands(
            query, key, value, grad, baseline, statistics, next(iter(mask), None), results
        )

    def _result_shapes(self, query: Shape, key: Shape, value: Shape) -> list[Shape]:
        if self.role is Role.RESULT:
            return [self.attention.shape(query, key, value)]
        return [query] if self.role is Role.QUERY_GRADIENT else [key, value]

    def _stored(self, entries: Shape) -> Shape:
        return _head_swap(len(entries)).shape(entries) if self.interleaves_heads else entries


def _head_swap(rank: int) -> Permute:
    return Permute((*range(rank - 3), rank - 2, rank - 3, rank - 1))


def in_passes(
    kind: Callable[[Attention, Role, bool], AttentionPass],
    op: Attention | AttentionGradient,
    inputs: Sequence[Tensor],
    prepare: Callable[[Tensor], Tensor],
) -> Tensor:
    """The op's value. `prepare` is applied to each operand that has features."""
    attention, inputs = (op, inputs) if isinstance(op, Attention) else (op.attention, inputs[1:])
    query, count = inputs[0], 3 if isinstance(op, Attention) else 4
    swap = _head_swap(len(query.extents))
    # A query that was split into heads foretells a result whose heads will be merged.
    interleaves = query.node.op == swap

    def run(role: Role, *rest: Tensor) -> Sequence[Tensor]:
        claimed = kind(attention, role, interleaves)
        return query.graph._add(claimed, *map(prepare, inputs[:count]), *rest).outputs

    if isinstance(op, Attention):
        (y,) = run(Role.RESULT, *inputs[count:])
    else:
        baseline, *mask = inputs[count:]
        y, statistics = run(Role.QUERY_GRADIENT, baseline, *mask)
        if op.number > 0:
            y = run(Role.KEY_GRADIENTS, baseline, statistics, *mask)[op.number - 1]
    return swap(y) if interleaves else y
