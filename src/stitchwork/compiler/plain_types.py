"""Leaves only the types that back ends know, by seeing the others as they lie in memory.

A complex tensor becomes a real one with a last axis of 2, and a 2- or 4-bit one its bytes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from stitchwork.compiler.expand import PrimitiveGraph
from stitchwork.compiler.nested import Nested
from stitchwork.compiler.program import Feed, Program
from stitchwork.graph.node import Operation
from stitchwork.graph.op import Op
from stitchwork.graph.sources import Stored
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType, value_range
from stitchwork.loops.scalars import Const, Scalar, const
from stitchwork.ops.arithmetic import clip
from stitchwork.ops.casts import AsBytes, Cast, astype
from stitchwork.ops.complex_numbers import AsComplex, AsPairs, Join, Part
from stitchwork.ops.creation import zeros_like
from stitchwork.ops.rows import Put
from stitchwork.ops.slicing import stack


def with_plain_types(program: Program) -> Program:
    if not _has_others(program):
        return program
    graph = PrimitiveGraph()
    halves: dict[Tensor, Sequence[Tensor]] = {}

    def parts(pairs: Tensor) -> Sequence[Tensor]:
        return halves.get(pairs) or (pairs[..., 0], pairs[..., 1])

    def joined(*both: Tensor) -> Tensor:
        halves[pairs := stack(both, axis=-1)] = both
        return pairs

    def plain(node: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        op, dtype = node.op, node.outputs[0].dtype
        if isinstance(op, Nested):
            return graph._add(op.with_bodies(map(with_plain_types, op.bodies)), *inputs).outputs
        if all(x.dtype.is_plain for x in (*node.inputs, *node.outputs)):
            return None
        if isinstance(op, Feed | Stored):
            return [graph._source(_plain_source(op))]
        if isinstance(op, AsPairs | AsComplex | AsBytes):
            return inputs
        if isinstance(op, Part):
            return [parts(inputs[0])[op.number]]
        if isinstance(op, Join):
            return [joined(*inputs)]
        if isinstance(op, Cast):
            source = node.inputs[0].dtype
            given = parts(inputs[0]) if source.is_complex else [_decoded(inputs[0], source)]
            return [joined(*_cast_parts(op, given)) if dtype.is_complex else _cast(op, given)]
        if isinstance(op, Put) or not dtype.is_complex:
            # A row stays in one piece, so that a loop can write it in place.
            return graph._add(_on_part(op, 0), *inputs).outputs
        pairs = zip(inputs, node.inputs, strict=True)
        operands = [parts(x) if old.dtype.is_complex else (x, x) for x, old in pairs]
        ys = (graph._add(_on_part(op, k), *(x[k] for x in operands)).outputs[0] for k in (0, 1))
        return [joined(*ys)]

    return program.rewrite(graph, plain)


def _has_others(program: Program) -> bool:
    return any(
        not all(y.dtype.is_plain for y in node.outputs)
        or (isinstance(node.op, Nested) and any(map(_has_others, node.op.bodies)))
        for node in program.nodes
    )


def _plain_source(op: Feed | Stored) -> Op:
    if isinstance(op, Stored):
        return Stored(op.cell, is_plain=True)
    strides = op.strides
    if strides is not None and op.type.dtype.is_complex:
        strides = (*(2 * stride for stride in strides), 1)
    return dataclasses.replace(op, type=op.type.plain, strides=strides)


def _on_part(op: Any, number: int) -> Op:
    """A linear op with the types and fill values in it made plain, for one part."""
    changes: dict[str, Any] = {}
    for name, value in vars(op).items():
        if isinstance(value, DType):
            changes[name] = value.plain
        elif isinstance(value, Const) and value.dtype.is_subbyte:
            changes[name] = const(int(value.value) % 2**value.dtype.bits, DType.uint8)
        elif isinstance(value, Const):
            changes[name] = const((value.value.real, value.value.imag)[number], value.dtype.plain)
        elif isinstance(value, Scalar) and number:  # A size, which is real.
            changes[name] = const(0, value.dtype)
    return dataclasses.replace(op, **changes) if changes else op  # type: ignore[no-any-return]


def _decoded(x: Tensor, dtype: DType) -> Tensor:
    """The bits of a byte that a narrow type does not use may hold anything."""
    if not dtype.is_subbyte:
        return x
    unused = 8 - dtype.bits
    return astype(x << unused, DType.int8 if dtype.is_signed else DType.uint8) >> unused


def _cast_parts(op: Cast, given: Sequence[Tensor]) -> list[Tensor]:
    cast = [dataclasses.replace(op, dtype=op.dtype.part)(x) for x in given]
    return cast if len(cast) == 2 else [cast[0], zeros_like(cast[0])]


def _cast(op: Cast, given: Sequence[Tensor]) -> Tensor:
    x, dtype = given[0], op.dtype
    if dtype is DType.bool:
        return op(x) | op(given[-1])
    if not dtype.is_subbyte:
        return op(x)
    if x.dtype.is_float:
        x = astype(clip(x, *value_range(dtype)), DType.int8)
    return astype(x, DType.uint8) & ((1 << dtype.bits) - 1)
