"""Instantiates `source/suppression.cu`, which explains the method."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stitchwork.backends.cuda.handwritten import Handwritten
from stitchwork.backends.cuda.launches import Launch
from stitchwork.backends.cuda.mailboxes import launches_with_mailboxes
from stitchwork.backends.cuda.nvrtc import packaged_source
from stitchwork.backends.cuda.resources import Resources
from stitchwork.backends.cuda.steps import BuiltStep, Modules, Places, place_of
from stitchwork.compiler.backend import Call, Substitute
from stitchwork.compiler.options import Options
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType
from stitchwork.loops.integers import Sizes, evaluate
from stitchwork.ops.suppression import Suppress

_WARP = 32
_GROUPS = 4


class ChainedSuppress(Substitute, Handwritten):
    claimant = "CUDA suppression kernel"

    def build(self, call: Call, resources: Resources, options: Options) -> BuiltStep:
        return _SuppressionStep(call, resources)


def claim_suppression(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    return ChainedSuppress(op)(*inputs) if isinstance(op, Suppress) else None


def suppression_source(dtype: DType) -> str:
    definitions = f"using Real = {dtype};\nconstexpr int groups = {_GROUPS};\n"
    return definitions + packaged_source("mailbox.cuh") + packaged_source("suppression.cu")


class _SuppressionStep:
    def __init__(self, call: Call, resources: Resources) -> None:
        self._call, self._resources = call, resources
        self.sources: Sequence[str] = [suppression_source(call.operands[0].buffer.dtype)]

    def bind(self, modules: Modules, sizes: Sizes, places: Places) -> Sequence[Launch]:
        call = self._call
        entries, length = (evaluate(extent, sizes) for extent in call.result.extents)
        blocks = entries * math.ceil(length / (_GROUPS * _WARP))
        return launches_with_mailboxes(
            self._resources,
            modules[self.sources[0]],
            "suppress",
            (blocks, _GROUPS * _GROUPS * _WARP),
            blocks * _GROUPS,
            [*(place_of(view, sizes, places) for view in call.operands), places[call.writes[0]]],
            [entries, length],
        )
