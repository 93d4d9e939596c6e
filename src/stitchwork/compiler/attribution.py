"""Tells whose work a loop nest does, from the nodes that were inlined into it."""

from __future__ import annotations

from collections.abc import Container, Iterable

from stitchwork.compiler.inlining import is_transparent
from stitchwork.compiler.origins import ops_at
from stitchwork.compiler.program import Program
from stitchwork.graph.node import Operation
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.provenance import PublicOps
from stitchwork.ops.creation import Full


class Attribution:
    def __init__(self, program: Program) -> None:
        # Equal literals are shared by all who use them, so their origin is a matter of chance.
        self._literals: set[Operation] = set()
        for node in program.nodes:
            sources = [x.node for x in node.inputs]
            if self._literals.issuperset(sources) and (sources or isinstance(node.op, Full)):
                self._literals.add(node)
        working = (n for n in program.nodes if n not in self._literals and not is_transparent(n))
        self._computing = _ops_of(node for node in working if node.inputs)

    def of(self, y: Tensor, in_memory: Container[Tensor]) -> PublicOps:
        """The ops that a nest for `y` works for, when it reads the tensors `in_memory`.

        Reading a convolution's result through the view that it ends with is no part of it, so a
        view counts only if its op is nothing but views.
        """
        inlined, pending = set[Operation](), [y]
        while pending:
            x = pending.pop()
            if not (x in in_memory or x.node in inlined or x.node in self._literals):
                inlined.add(x.node)
                pending += x.node.inputs
        views = set(filter(is_transparent, inlined))
        ops = _ops_of(inlined - views) | (_ops_of(views) - self._computing)
        return ops or ops_at(y.node.site)


def _ops_of(nodes: Iterable[Operation]) -> PublicOps:
    return frozenset(op for node in nodes for op in ops_at(node.site))
