"""Moves ahead of a loop what is the same in every trip, such as packing a fed matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stitchwork.compiler.backend import HostOp
from stitchwork.compiler.constant_folding import worth_keeping
from stitchwork.compiler.nested import Nested, NestedLoop, has_nested
from stitchwork.compiler.program import Feed, PassGraph, Program
from stitchwork.graph.node import Operation, needed_by
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.integers import hint
from stitchwork.ops.elementwise import Elementwise


def hoist(program: Program) -> Program:
    graph = PassGraph()

    def lift(node: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if not isinstance(op := node.op, Nested):
            return None
        op = op.with_bodies(map(hoist, op.bodies))
        if isinstance(op, NestedLoop):
            op, inputs = _hoisted(op, inputs, graph)
        return graph._add(op, *inputs).outputs

    return program.rewrite(graph, lift) if has_nested(program) else program


def _hoisted(op: NestedLoop, inputs: list[Tensor], outer: PassGraph) -> tuple[Nested, list[Tensor]]:
    (body,), given = op.bodies, dict(zip(op.numbers, inputs, strict=True))
    state = op.numbers[: op.carried]
    steady: set[Tensor] = set()
    for node in body.nodes:
        is_state = isinstance(node.op, Feed) and node.op.number in state
        if not is_state and steady.issuperset(node.inputs) and _may_run_early(node):
            steady.update(node.outputs)
    chosen, inner = worth_keeping(body, steady, Feed), PassGraph()
    lifted: dict[int, Tensor] = {}

    def feed(node: Operation, _: list[Tensor]) -> Sequence[Tensor] | None:
        if chosen.isdisjoint(node.outputs):
            return None
        new = dict(enumerate(node.outputs, max(op.numbers) + 1 + len(lifted)))
        lifted.update(new)
        return [inner._source(Feed(number, y.type)) for number, y in new.items()]

    body = body.rewrite(inner, feed)
    read = {node.op.number for node in body.nodes if isinstance(node.op, Feed)}
    lifted = {number: y for number, y in lifted.items() if number in read}
    copies: dict[Tensor, Tensor] = {}
    for node in needed_by(y.node for y in lifted.values()):
        outer.site = node.site
        if isinstance(node.op, Feed):
            copies[node.outputs[0]] = given[node.op.number]
        else:
            copy = outer._add(node.op, *(copies[x] for x in node.inputs))
            copies.update(zip(node.outputs, copy.outputs, strict=True))
    given = {number: x for number, x in given.items() if number in read or number in state}
    given |= {number: copies[y] for number, y in lifted.items()}
    return NestedLoop((body,), tuple(given)), list(given.values())


def _may_run_early(node: Operation) -> bool:
    """The loop may make no trip, so not what can fail or hang; nor what only fusion keeps small."""
    if isinstance(node.op, Elementwise):
        *operands, result = (math.prod(map(hint, x.extents)) for x in (*node.inputs, *node.outputs))
        return result <= max(operands)
    return not (isinstance(node.op, Nested | HostOp) or node.op.communicates)
