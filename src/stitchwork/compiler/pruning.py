"""Takes out of branches, loops and sweeps the values that nothing needs, such as unread tapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from stitchwork.compiler.nested import Nested, NestedLoop
from stitchwork.compiler.program import Feed, PassGraph, Program
from stitchwork.graph.node import Operation
from stitchwork.graph.tensor import Tensor
from stitchwork.ops.sweeps import Sweep


def prune(program: Program) -> Program:
    if not any(isinstance(node.op, Nested | Sweep) for node in program.nodes):
        return program
    live, kept = {*program.outputs, *program.collectives}, []
    for node in reversed(program.nodes):
        if used := [k for k, y in enumerate(node.outputs) if y in live]:
            inputs = _inputs_for(node, used)
            live.update(node.inputs[k] for k in inputs)
            kept.append((node, inputs, used))

    graph, new = PassGraph(), dict[Tensor, Tensor]()
    for node, inputs, used in reversed(kept):
        op, graph.site = node.op, node.site
        if isinstance(op, Sweep):
            op, _, used = op.keeping(used)
        if isinstance(op, NestedLoop):
            used = [k for k in inputs if k < op.carried]
        if isinstance(op, Nested):
            bodies = (
                prune(replace(b, results=tuple(b.results[k] for k in used))) for b in op.bodies
            )
            op = type(op)(tuple(bodies), tuple(op.numbers[k] for k in inputs))
        outputs = graph._add(op, *(new[node.inputs[k]] for k in inputs)).outputs
        new.update(zip((node.outputs[k] for k in used), outputs, strict=True))
    return program.in_terms_of(new)


def _inputs_for(node: Operation, outputs: Sequence[int]) -> Sequence[int]:
    """The positions of the inputs that some outputs depend on."""
    if isinstance(op := node.op, Sweep):
        return op.keeping(outputs)[1]
    if not isinstance(op, Nested):
        return range(len(node.inputs))
    *reads, for_collectives = _reads(op)
    if not isinstance(op, NestedLoop):
        return sorted({0}.union(for_collectives, *(reads[k] for k in outputs)))
    found, new = set(), {0, *outputs, *for_collectives}
    while new:
        found |= new
        new = {j for k in new if k < op.carried for j in reads[k]} - found
    return sorted(found)


_remembered: WeakKeyDictionary[Nested, list[set[int]]] = WeakKeyDictionary()


def _reads(op: Nested) -> list[set[int]]:
    """The positions of the inputs that one run reads for each result, and then for collectives."""
    if op not in _remembered:
        reads: dict[Tensor, set[int]] = {}
        for node in (node for body in op.bodies for node in body.nodes):
            own = {op.numbers.index(node.op.number)} if isinstance(node.op, Feed) else set()
            for k, y in enumerate(node.outputs):
                reads[y] = own.union(*(reads[node.inputs[j]] for j in _inputs_for(node, [k])))
        alternatives = zip(*(body.results for body in op.bodies), strict=True)
        wanted = [*alternatives, tuple(y for body in op.bodies for y in body.collectives)]
        _remembered[op] = [{k for y in ys for k in reads[y]} for ys in wanted]
    return _remembered[op]
