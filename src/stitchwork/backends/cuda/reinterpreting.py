"""The copy of bytes from one type to another."""

from __future__ import annotations

from collections.abc import Sequence

from stitchwork.backends.cuda.handwritten import Handwritten
from stitchwork.backends.cuda.launches import Launch
from stitchwork.backends.cuda.resources import Resources
from stitchwork.backends.cuda.steps import BuiltStep, GeneratedStep, Modules, Places
from stitchwork.compiler.backend import Call, Substitute
from stitchwork.compiler.options import Options
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.integers import Sizes
from stitchwork.ops.reinterpreting import Reinterpret


class CopyBytes(Substitute, Handwritten):
    primitive: Reinterpret
    claimant = "CUDA byte copy"

    def build(self, call: Call, resources: Resources, options: Options) -> BuiltStep:
        return _CopyStep(self.primitive, call, resources.gpu.processors)


class _CopyStep(GeneratedStep):
    def __init__(self, op: Reinterpret, call: Call, processors: int) -> None:
        kernel, self._real = op.as_kernel(call.operands[0], call.writes[0])
        super().__init__(kernel, processors)

    def bind(self, modules: Modules, sizes: Sizes, places: Places) -> Sequence[Launch]:
        return super().bind(modules, sizes, {x: places[real] for x, real in self._real.items()})


def claim_reinterpret(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    return CopyBytes(op)(*inputs) if isinstance(op, Reinterpret) else None
