"""Turns one-element tensors whose values are known now into numbers in the code that reads them.

An imported graph has a constant tensor wherever a person would write a Python number.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from stitchwork.compiler.constant_folding import invariant_tensors
from stitchwork.compiler.expand import PrimitiveGraph
from stitchwork.compiler.known_values import KnownValues
from stitchwork.compiler.lower import LazyOperand
from stitchwork.compiler.program import Program
from stitchwork.compiler.simplify import number_in, simplify
from stitchwork.graph.node import Operation
from stitchwork.graph.op import Op, Primitive
from stitchwork.graph.sources import constant_values
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import Buffer
from stitchwork.loops.dtypes import Number, represent, working_type
from stitchwork.loops.evaluator import evaluate_kernel
from stitchwork.loops.guards import recording_guards
from stitchwork.loops.integers import same
from stitchwork.loops.kernel import Kernel, Store
from stitchwork.loops.scalars import Const, const
from stitchwork.ops.arithmetic import add
from stitchwork.ops.casts import Cast
from stitchwork.ops.convolution import Conv
from stitchwork.ops.creation import Full, full
from stitchwork.ops.elementwise import Elementwise
from stitchwork.ops.matmul import MatMul
from stitchwork.ops.views import Permute, Reshape

_MOST_NUMBERS = 16
"""For each function. Layers that differ only in a number share their code if it lies in memory."""


def with_immediates(program: Program) -> Program:
    numbers = {x: n for x, n in _known_numbers(program).items() if number_in(x) is None}
    if not numbers:
        return program
    # The prologue takes only what reads a constant, so its share of the graph keeps them.
    invariant, graph = invariant_tensors(program), PrimitiveGraph(simplify)
    uses: dict[Op, Counter[Number]] = defaultdict(Counter)
    readers: set[Operation] = set()
    for node in program.nodes:
        is_run = node.outputs[0] not in invariant
        if isinstance(node.op, Elementwise) and is_run and not _adds_a_bias(node):
            readers.add(node)
            uses[node.op].update(numbers[x] for x in node.inputs if x in numbers)
    commonest = {op: dict(counts.most_common(_MOST_NUMBERS)) for op, counts in uses.items()}

    def inline(node: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if node not in readers:
            return None
        chosen = commonest[node.op]
        operands = (
            full(graph, (), numbers[old], old.dtype) if numbers.get(old) in chosen else new
            for old, new in zip(node.inputs, inputs, strict=True)
        )
        return [Reshape(node.outputs[0].extents)(node.op(*operands))]

    return program.rewrite(graph, inline)


def _adds_a_bias(node: Operation) -> bool:
    """To a product of one column. The GPU's libraries add a bias only if it is in memory."""

    def is_one_column(x: Tensor) -> bool:
        while isinstance(x.node.op, Reshape | Permute):
            (x,) = x.node.inputs
        return isinstance(x.node.op, MatMul | Conv) and same(x.extents[-1], 1)

    return node.op is add.op and any(map(is_one_column, node.inputs))


def _known_numbers(program: Program) -> dict[Tensor, Number]:
    """The one-element tensors that follow from constants and from extents that are not symbols.

    As in a kernel, half types are not rounded from one op to the next.
    """
    numbers: dict[Tensor, Number] = {}
    fixed: set[Tensor] = set()
    integers = KnownValues()
    for node in program.nodes:
        y = node.outputs[0]
        is_constant = constant_values(y) is not None
        if not (is_constant or (isinstance(node.op, Primitive) and fixed.issuperset(node.inputs))):
            continue
        fixed.add(y)
        if y.dtype.is_plain and all(same(extent, 1) for extent in y.extents):
            with recording_guards() as guards:
                value = _value(y, numbers, integers)
            if guards:
                # It is left to the run, and forgotten, since recalling it would record no guard.
                integers = KnownValues()
            elif value is not None and not math.isnan(value):  # A number has no sign or payload.
                numbers[y] = value
    return {x: number for x, number in numbers.items() if _is_in_range(number, x)}


def _is_in_range(number: Number, x: Tensor) -> bool:
    """Whether it survives its rounding to the type of `x`."""
    rounded = represent(number, x.dtype)
    return rounded == number or 0 < abs(rounded) < math.inf


def _value(x: Tensor, numbers: dict[Tensor, Number], integers: KnownValues) -> Number | None:
    op, inputs = x.node.op, x.node.inputs
    if isinstance(op, Full):
        return op.value.value if isinstance(op.value, Const) else None
    if (values := constant_values(x)) is not None:
        return represent(values.item(), x.dtype)
    if isinstance(op, Elementwise | Cast | Reshape) and all(t in numbers for t in inputs):
        return _computed(x, op, [const(numbers[t], t.dtype) for t in inputs])
    entries = integers.of(x)  # Such as an entry of a shape.
    return entries[0] if entries and isinstance(entries[0], int) else None


def _computed(x: Tensor, op: Primitive, values: Sequence[Const]) -> Number:
    def operand(t: Tensor, value: Const) -> LazyOperand:
        return LazyOperand(t.extents, t.dtype, lambda *_: value)

    dtype = working_type(x.dtype)
    element = op.lower((0,) * len(x.extents), *map(operand, x.node.inputs, values))
    kernel = Kernel((), (), (Store(Buffer(dtype, 1), 0, element),))
    ((_, _, result),) = evaluate_kernel(kernel, {}, dict[Buffer, Any]().__getitem__)
    return represent(np.asarray(result).item(), dtype)
