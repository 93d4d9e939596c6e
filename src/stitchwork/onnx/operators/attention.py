"""The Attention operator, wherever the fused kernel can serve. ONNX's own body does the rest."""

from __future__ import annotations

import math
from typing import Any

import stitchwork as sw
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.operators.shapes import adjusted
from stitchwork.onnx.sizes import as_type, extent, extents, iota, rank
from stitchwork.onnx.translators import Node, translates


@translates("Attention", since=23)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    node: Node,
) -> Any:
    if softcap or node.wants(3):
        return NotImplemented
    if is_flat := rank(query) == 3:
        query, key, value = (
            _by_head(query, q_num_heads),
            *(_by_head(x, kv_num_heads) for x in (key, value)),
        )
    queries, offset = extent(query, 2), None
    if past_key is not None and past_value is not None:
        key, value = sw.concat([past_key, key], axis=2), sw.concat([past_value, value], axis=2)
        offset = extent(past_key, 2)
    keys, rules = iota(node.graph, extent(key, 2)), []
    if key_counts is not None:
        rules.append(keys < key_counts[:, None, None, None])
        offset = key_counts[:, None, None, None] - queries if offset is None else offset
    ahead = keys - (iota(node.graph, queries)[:, None] + (0 if offset is None else offset))
    rules += [ahead <= 0] if is_causal and offset is not None else []
    rules += [ahead <= right_window_size] if right_window_size >= 0 else []
    rules += [ahead >= -left_window_size] if left_window_size >= 0 else []

    if mask is not None:  # A short one hides the last keys.
        mask = mask if mask.dtype is sw.bool else as_type(mask, query.dtype)
        widths = [(0, 0)] * (rank(mask) - 1) + [(0, extent(key, 2) - extent(mask, -1))]
        mask = adjusted(mask, widths, value=_hidden(mask))
    for rule in rules:
        mask = rule if mask is None else sw.where(rule, mask, _hidden(mask))
    causal = bool(is_causal) and offset is None
    values = as_type(value, query.dtype)
    y = sw.scaled_dot_product_attention(query, key, values, mask, scale=scale, causal=causal)
    if is_flat:
        batch, heads, length, features = extents(y)
        y = sw.reshape(sw.moveaxis(y, 1, 2), [batch, length, heads * features])
    return y, key, value


def _hidden(mask: Tensor) -> float:
    return False if mask.dtype is sw.bool else -math.inf


def _by_head(x: Tensor, heads: int) -> Tensor:
    batch, length, features = extents(x)
    return sw.moveaxis(sw.reshape(x, [batch, length, heads, features // heads]), 2, 1)
