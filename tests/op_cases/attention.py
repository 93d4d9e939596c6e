import functools

import torch.nn.functional as F  # noqa: N812

import stitchwork as sw
from op_cases.table import N, between, case, integers

ours, theirs = sw.scaled_dot_product_attention, F.scaled_dot_product_attention
bounded = functools.partial(between, -1, 1)

case(
    "scaled_dot_product_attention with an added mask and a scale",
    lambda q, k, v, mask: ours(q, k, v, mask, scale=-0.3),
    lambda q, k, v, mask: theirs(q, k, v, mask, scale=-0.3),
    bounded(2, 3, N, 13),
    bounded(2, 3, 101, 13),
    bounded(2, 3, 101, 5),
    bounded(2, 1, 1, 101),
    order=2,
    large=149,
)
case(
    "scaled_dot_product_attention causal, with fewer key heads",
    lambda q, k, v: ours(q, k, v, causal=True),
    lambda q, k, v: theirs(q, k, v, is_causal=True, enable_gqa=True),
    bounded(2, 4, N, 16),
    bounded(2, 2, N, 16),
    bounded(2, 2, N, 24),
    order=2,
    large=149,
)
case(
    "scaled_dot_product_attention with a bool mask, and axes that broadcast",
    ours,
    lambda q, k, v, mask: theirs(*(x.expand(2, 3, 2, -1, -1) for x in (q, k, v)), mask),
    bounded(2, 1, 1, N, 8),
    bounded(3, 2, 3, 8),
    bounded(3, 8),
    integers(0, 2, 3, 1, N, 3, dtype="bool"),
    order=2,
    large=149,
)
