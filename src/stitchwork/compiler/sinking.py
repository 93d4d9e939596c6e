"""Moves decoding into the branches and loops that read it, so that they are handed the codes."""

from __future__ import annotations

from collections.abc import Sequence

from stitchwork.compiler.nested import Nested, NestedLoop, has_nested
from stitchwork.compiler.program import Feed, PassGraph, Program
from stitchwork.compiler.quantized_products import is_decoded
from stitchwork.graph.node import Operation
from stitchwork.graph.tensor import Tensor


def sink_decoding(program: Program) -> Program:
    graph = PassGraph()

    def sink(node: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if not isinstance(node.op, Nested):
            return None
        op, inputs = _sunk(node.op, inputs)
        return graph._add(op, *inputs).outputs

    return program.rewrite(graph, sink) if has_nested(program) else program


def _sunk(op: Nested, inputs: list[Tensor]) -> tuple[Nested, list[Tensor]]:
    given, unused = dict(zip(op.numbers, inputs, strict=True)), max(op.numbers) + 1
    captured = op.numbers[op.carried if isinstance(op, NestedLoop) else 1 :]
    sunk = {number: given.pop(number) for number in captured if is_decoded(given[number])}
    numbers: dict[Tensor, int] = {}

    def with_decoding(body: Program) -> Program:
        inner = PassGraph()

        def copy_of(x: Tensor) -> Tensor:
            if is_decoded(x):
                return x.node.op(*map(copy_of, x.node.inputs))
            return inner._source(Feed(numbers.setdefault(x, unused + len(numbers)), x.type))

        def decode(node: Operation, _: list[Tensor]) -> Sequence[Tensor] | None:
            is_sunk = isinstance(node.op, Feed) and node.op.number in sunk
            return [copy_of(sunk[node.op.number])] if is_sunk else None  # type: ignore[attr-defined]

        return body.rewrite(inner, decode)

    bodies = tuple(map(with_decoding, op.bodies)) if sunk else op.bodies
    given |= {number: x for x, number in numbers.items()}
    return type(op)(bodies, tuple(given)), list(given.values())
