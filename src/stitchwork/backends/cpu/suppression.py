from __future__ import annotations

from collections.abc import Sequence

from stitchwork.backends.cpu.target import Target
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor


def claim_suppression(op: Op, inputs: Sequence[Tensor], target: Target) -> Tensor | None:
    return None
