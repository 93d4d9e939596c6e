from __future__ import annotations

from collections.abc import Sequence

from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor


def claim_sparse(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    return None
