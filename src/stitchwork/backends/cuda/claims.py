"""Who is offered an op, in order."""

from __future__ import annotations

from collections.abc import Sequence

from stitchwork.backends.cuda.attention import claim_attention
from stitchwork.backends.cuda.collectives import claim_collective
from stitchwork.backends.cuda.fourier import claim_fourier
from stitchwork.backends.cuda.inverse import claim_inverse
from stitchwork.backends.cuda.products import claim_product
from stitchwork.backends.cuda.quantized import claim_quantized
from stitchwork.backends.cuda.reinterpreting import claim_reinterpret
from stitchwork.backends.cuda.scan import claim_scan
from stitchwork.backends.cuda.scatter import claim_scatter
from stitchwork.backends.cuda.sorting import claim_sort
from stitchwork.backends.cuda.sparse import claim_sparse
from stitchwork.backends.cuda.suppression import claim_suppression
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor

_CLAIMS = (
    claim_quantized,
    claim_product,
    claim_attention,
    claim_collective,
    claim_fourier,
    claim_inverse,
    claim_reinterpret,
    claim_scan,
    claim_scatter,
    claim_sort,
    claim_sparse,
    claim_suppression,
)


def claim(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    claims = (rule(op, inputs) for rule in _CLAIMS)
    return next((y for y in claims if y is not None), None)
