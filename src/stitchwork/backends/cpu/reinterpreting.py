"""The copy of bytes from one type to another."""

from __future__ import annotations

from collections.abc import Sequence

from stitchwork.backends.cpu.emitter import Unit
from stitchwork.backends.cpu.loop_nest import emit_kernel
from stitchwork.backends.cpu.native import Native
from stitchwork.backends.cpu.target import Target
from stitchwork.compiler.backend import Call, Substitute
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import Buffer
from stitchwork.ops.reinterpreting import Reinterpret


class CopyBytes(Substitute, Native):
    primitive: Reinterpret
    claimant = "CPU byte copy"

    def emit(self, call: Call, target: Target) -> Unit:
        kernel, real = self.primitive.as_kernel(call.operands[0], call.writes[0])
        unit = emit_kernel(kernel, target)
        parameters = [real[x] if isinstance(x, Buffer) else x for x in unit.parameters]
        return unit._replace(parameters=parameters)


def claim_reinterpret(op: Op, inputs: Sequence[Tensor], target: Target) -> Tensor | None:
    return CopyBytes(op)(*inputs) if isinstance(op, Reinterpret) else None
