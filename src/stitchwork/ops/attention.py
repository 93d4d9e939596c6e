"""Scaled dot-product attention."""

from __future__ import annotations

import math

from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Tensor
from stitchwork.ops.activations import softmax


@composite()
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    """`softmax(scale * query @ key.mT + mask) @ value`, of `[batch, heads, length, features]`."""
    scores = query @ key.mT * (1 / math.sqrt(query.extents[-1]) if scale is None else scale)
    return softmax(scores if mask is None else scores + mask) @ value
