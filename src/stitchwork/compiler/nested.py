"""Branches and loops whose shapes are settled, so that their bodies are programs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from stitchwork.compiler.program import PassGraph, Program
from stitchwork.graph.node import Operation
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import TensorType


@dataclass(frozen=True, eq=False)
class Nested(Op):
    """Its first input is a bool. Its outputs are the results of a body."""

    bodies: tuple[Program, ...]
    numbers: tuple[int, ...]
    """The number of the `Feed` by which the bodies know each input."""

    @property
    def communicates(self) -> bool:
        return any(body.collectives for body in self.bodies)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return tuple(y.type for y in self.bodies[0].results)

    def with_bodies(self, bodies: Iterable[Program]) -> Nested:
        return replace(self, bodies=tuple(bodies))


class NestedCond(Nested):
    name = "cond"


class NestedLoop(Nested):
    """Its first inputs are the state, which the body's results replace while the first is true."""

    name = "loop"

    @property
    def carried(self) -> int:
        return len(self.bodies[0].results)


def has_nested(program: Program) -> bool:
    return any(isinstance(node.op, Nested) for node in program.nodes)


def everywhere(program: Program, change: Callable[[Program], Program]) -> Program:
    """Apply a pass to a program, and then to the bodies in it, however deep."""
    graph, program = PassGraph(), change(program)

    def within(node: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if not isinstance(op := node.op, Nested):
            return None
        return graph._add(op.with_bodies(everywhere(b, change) for b in op.bodies), *inputs).outputs

    return program.rewrite(graph, within) if has_nested(program) else program
