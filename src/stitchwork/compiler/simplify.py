"""Algebraic rules. None changes a result: not its rounding, a NaN, or the sign of a zero."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import Number, represent, working_type
from stitchwork.loops.indexing import Shape
from stitchwork.loops.integers import same
from stitchwork.loops.scalars import Const, const
from stitchwork.ops import arithmetic
from stitchwork.ops.activations import relu
from stitchwork.ops.casts import Cast
from stitchwork.ops.creation import Full
from stitchwork.ops.elementwise import Elementwise
from stitchwork.ops.rows import Pick, Put, accumulate
from stitchwork.ops.slicing import Concat, Slice, Spread
from stitchwork.ops.views import Broadcast, Permute, Reshape, Sum

_Rule: TypeAlias = Callable[..., Tensor | None]
_rules: dict[object, list[_Rule]] = defaultdict(list)
_DEEPEST_ROW = 6


def simplify(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    for rule in _rules.get(op if isinstance(op, Elementwise) else type(op), ()):
        if (simpler := rule(op, *inputs)) is not None:
            return simpler
    return None


def _rule(*subjects: Any) -> Callable[[_Rule], _Rule]:
    """Register a rule for classes of ops, or for elementwise functions."""

    def register(rule: _Rule) -> _Rule:
        for subject in subjects:
            _rules[getattr(subject, "op", subject)].append(rule)
        return rule

    return register


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def number_in(x: Tensor) -> Number | None:
    """The value of a scalar that is known now."""
    op = x.node.op
    is_known = isinstance(op, Full) and not op.extents and isinstance(op.value, Const)
    return op.value.value if is_known else None  # type: ignore[attr-defined]


@_rule(arithmetic.positive, arithmetic.stop_gradient)
def drop_identity(op: Op, x: Tensor) -> Tensor:
    return x


@_rule(Reshape, Broadcast, Sum)
def drop_if_shape_is_kept(op: Reshape | Broadcast | Sum, x: Tensor) -> Tensor | None:
    return x if same_shape(op.shape(x.extents), x.extents) else None


@_rule(Slice, Spread)
def drop_whole_slice(op: Slice | Spread, x: Tensor) -> Tensor | None:
    is_plain = all(same(start, 0) for start in op.starts) and set(op.steps) <= {1}
    return x if is_plain and same_shape(op.extents, x.extents) else None


@_rule(Concat)
def drop_lone_concat(op: Concat, *pieces: Tensor) -> Tensor | None:
    return pieces[0] if len(pieces) == 1 else None


@_rule(Reshape, Broadcast)
def keep_last_shape(op: Reshape | Broadcast, x: Tensor) -> Tensor | None:
    return op(x.node.inputs[0]) if type(x.node.op) is type(op) else None


@_rule(Permute)
def merge_permutes(op: Permute, x: Tensor) -> Tensor | None:
    if isinstance(inner := x.node.op, Permute):
        return Permute(tuple(inner.order[axis] for axis in op.order))(x.node.inputs[0])
    return x if op.order == tuple(range(len(op.order))) else None


@_rule(Reshape, Permute, Broadcast, Slice)
def refill_view_of_full(op: Reshape | Permute | Broadcast | Slice, x: Tensor) -> Tensor | None:
    if isinstance(source := x.node.op, Full):
        return x.graph._source(replace(source, extents=op.shape(x.extents)))
    return None


@_rule(Cast)
def drop_exact_round_trip(op: Cast, x: Tensor) -> Tensor | None:
    """Half to float32 and back. The other way round rounds, and stays."""
    if isinstance(x.node.op, Cast) and not op.must_round:
        (source,) = x.node.inputs
        return source if source.dtype is op.dtype and x.dtype is working_type(op.dtype) else None
    return None


@_rule(arithmetic.multiply)
def drop_factor_one(op: Op, a: Tensor, b: Tensor) -> Tensor | None:
    return a if number_in(b) == 1 else b if number_in(a) == 1 else None


@_rule(arithmetic.add)
def drop_integer_zero(op: Op, a: Tensor, b: Tensor) -> Tensor | None:
    """Among floats, adding 0 turns -0 into 0."""
    return (
        None if a.dtype.is_inexact else a if number_in(b) == 0 else b if number_in(a) == 0 else None
    )


@_rule(accumulate)
def add_to_single_rows(op: Op, total: Tensor, term: Tensor) -> Tensor | None:
    """A running total is never -0, so adding zeros to its other rows would change nothing."""
    rows = _rows_among_zeros(term)
    for put, index, row in rows:
        total = put(total, index, Pick(put.axis)(total, index) + row)
    return total if rows else None


def _rows_among_zeros(x: Tensor, depth: int = 0) -> list[tuple[Put, Tensor, Tensor]]:
    """The rows whose sum `x` is, if that is all there is to it."""
    op, operands = x.node.op, x.node.inputs
    if isinstance(op, Put):
        rest, index, row = operands
        is_zeros = isinstance(rest.node.op, Full) and rest.node.op.value is const(0, rest.dtype)
        return [(op, index, row)] if is_zeros else []
    if depth > _DEEPEST_ROW or not (op is arithmetic.add.op or isinstance(op, Cast | Permute)):
        return []
    parts = [_rows_among_zeros(operand, depth + 1) for operand in operands]
    if isinstance(op, Permute):
        return [_permuted(op, *part) for part in parts[0]]
    if isinstance(op, Cast):
        return [(put, index, op(row)) for put, index, row in parts[0]]
    is_whole = all(parts) and all(same_shape(x.extents, operand.extents) for operand in operands)
    return parts[0] + parts[1] if is_whole else []


def _permuted(op: Permute, put: Put, index: Tensor, row: Tensor) -> tuple[Put, Tensor, Tensor]:
    others = tuple(axis - (axis > put.axis) for axis in op.order if axis != put.axis)
    return Put(op.order.index(put.axis)), index, Permute(others)(row)


@_rule(arithmetic.divide)
def multiply_by_exact_reciprocal(op: Op, a: Tensor, b: Tensor) -> Tensor | None:
    divisor = number_in(b)
    if not a.dtype.is_float or not divisor or abs(math.frexp(divisor)[0]) != 0.5:
        return None
    return a * (1 / divisor) if represent(1 / divisor, a.dtype) * divisor == 1 else None


@_rule(arithmetic.negative)
def cancel_negations(op: Op, x: Tensor) -> Tensor | None:
    return x.node.inputs[0] if x.node.op is op else None


@_rule(relu, arithmetic.abs, arithmetic.floor, arithmetic.ceil, arithmetic.trunc)
def drop_repetition(op: Op, x: Tensor) -> Tensor | None:
    return x if x.node.op is op else None
