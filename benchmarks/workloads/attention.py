"""Scaled dot-product attention, against PyTorch's fused kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import stitchwork as sw
from benchmarks.peers import CUDNN, EAGER
from benchmarks.workload import Arrays, Compiler, Function, Row, Workload


@dataclass
class Attention(Workload):
    """Of `[batch, length, heads, features]`, as projections give it and take it."""

    causal: bool = False
    backward: bool = False

    def __str__(self) -> str:
        return super().__str__() + " causal" * self.causal + " with gradients" * self.backward

    @property
    def flops(self) -> float:
        products = (7 if self.backward else 2) / (2 if self.causal else 1)
        return 2 * products * float(np.prod(self.shape)) * self.shape[1]

    def generate(self, rng: np.random.Generator) -> Arrays:
        return [self.normal(rng, self.shape) for _ in range(3 + self.backward)]

    def with_stitchwork(self, *feeds: sw.Tensor) -> Sequence[sw.Tensor]:
        query, key, value = (sw.permute_dims(x, (0, 2, 1, 3)) for x in feeds[:3])
        y = sw.scaled_dot_product_attention(query, key, value, causal=self.causal)
        y = sw.permute_dims(y, (0, 2, 1, 3))
        return [y, *sw.gradients(y, feeds[:3], seed=feeds[3])] if self.backward else [y]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        import torch
        from torch.nn.functional import scaled_dot_product_attention

        @compiler
        def forward(*operands: Any) -> Any:
            heads = (x.transpose(1, 2) for x in operands)
            return scaled_dot_product_attention(*heads, is_causal=self.causal).transpose(1, 2)

        def with_gradients(*feeds: Any) -> Sequence[Any]:
            operands = [x.detach().requires_grad_() for x in feeds[:3]]
            y = forward(*operands)
            return [y.detach(), *torch.autograd.grad(y, operands, feeds[3])]

        return with_gradients if self.backward else lambda *feeds: [forward(*feeds)]


HALF = "float16"

CUDA = [
    Row("attention", Attention((32, 512, 12, 64), HALF), 1, CUDNN),
    Row("attention-f32", Attention((32, 512, 12, 64)), 1, CUDNN),
    Row("attention-small", Attention((8, 128, 12, 64), HALF), 1, CUDNN),
    Row("attention-causal-backward", Attention((4, 4096, 16, 64), HALF, True, True), 1, CUDNN),
    Row(
        "attention-causal-backward-f32",
        Attention((1, 2048, 16, 64), causal=True, backward=True),
        1,
        CUDNN,
    ),
    Row("attention-odd", Attention((7, 1021, 11, 56), HALF), 1, CUDNN),
]

CPU = [
    Row("attention", Attention((1, 128, 12, 32)), 1, EAGER),
    Row(
        "attention-causal-backward",
        Attention((1, 1024, 8, 64), causal=True, backward=True),
        1,
        EAGER,
    ),
    Row("attention-odd", Attention((3, 251, 5, 43)), 1, EAGER),
]
