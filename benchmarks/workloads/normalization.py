"""Softmax, layer norm and batch norm. Images are channels-last."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stitchwork as sw
from benchmarks.workload import Arrays, Compiler, Function, Workload

EPSILON = 1e-5
PIXELS = (0, 1, 2)


class Softmax(Workload):
    @property
    def bytes_moved(self) -> float:
        return 2 * self.nbytes

    def with_stitchwork(self, x: sw.Tensor) -> Sequence[sw.Tensor]:
        return [sw.softmax(x)]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        return compiler(lambda x: [x.softmax(-1)])

    def with_jax(self, x: Any) -> Sequence[Any]:
        import jax

        return [jax.nn.softmax(x.astype("float32")).astype(x.dtype)]

    def with_numpy(self, x: NDArray[Any]) -> Arrays:
        y = x - x.max(-1, keepdims=True)
        np.exp(y, out=y)
        y /= y.sum(-1, keepdims=True)
        return [y]


class GeluLayerNorm(Workload):
    """`layer_norm(gelu(x + bias) + x)`."""

    @property
    def bytes_moved(self) -> float:
        return 2 * self.nbytes

    def generate(self, rng: np.random.Generator) -> Arrays:
        return [self.normal(rng, self.shape), *self.normal(rng, (3, self.shape[-1]))]

    def with_stitchwork(self, *feeds: sw.Tensor) -> Sequence[sw.Tensor]:
        x, bias, gamma, beta = feeds
        return [sw.layer_norm(sw.gelu(x + bias) + x, gamma, beta)]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        from torch.nn.functional import gelu, layer_norm

        row = self.shape[-1:]
        return compiler(lambda x, bias, *affine: [layer_norm(gelu(x + bias) + x, row, *affine)])

    def with_jax(self, *feeds: Any) -> Sequence[Any]:
        import jax

        x, bias, gamma, beta = (feed.astype("float32") for feed in feeds)
        y = jax.nn.standardize(jax.nn.gelu(x + bias, approximate=False) + x, epsilon=EPSILON)
        return [(y * gamma + beta).astype(self.dtype)]


class BatchStatistics(Workload):
    """Each channel's mean and variance, in float32."""

    @property
    def bytes_moved(self) -> float:
        return self.nbytes

    def generate(self, rng: np.random.Generator) -> Arrays:
        return [self.normal(rng, self.shape) + self.normal(rng, self.shape[-1:])]

    def with_stitchwork(self, x: sw.Tensor) -> Sequence[sw.Tensor]:
        return sw.moments(sw.astype(x, sw.float32), axis=PIXELS)

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        import torch

        def statistics(x: torch.Tensor) -> Sequence[torch.Tensor]:
            if torch.compiler.is_compiling() or torch.jit.is_tracing():
                variance, mean = torch.var_mean(x.float(), PIXELS, correction=0)
                return mean, variance
            # Batch norm's own kernel is the faster one when run eagerly.
            return torch.batch_norm_update_stats(x.permute(0, 3, 1, 2), None, None, 0.0)

        return compiler(statistics)

    def with_jax(self, x: Any) -> Sequence[Any]:
        x = x.astype("float32")
        return x.mean(PIXELS), x.var(PIXELS)


class BatchNormRelu(Workload):
    """The forward pass, and the gradients of the data, gamma and beta."""

    @property
    def bytes_moved(self) -> float:
        # Each direction reads its inputs twice, for the sums and for its result: 2 + 1 and 4 + 1.
        return 8 * self.nbytes

    def generate(self, rng: np.random.Generator) -> Arrays:
        x, upstream = self.normal(rng, (2, *self.shape))
        gamma, beta = rng.standard_normal((2, self.shape[-1]), dtype=np.float32)
        return x, gamma, beta, upstream

    def with_stitchwork(self, *feeds: sw.Tensor) -> Sequence[sw.Tensor]:
        *inputs, upstream = feeds
        y = sw.relu(sw.batch_norm_training(*inputs, axis=-1)[0])
        return y, *sw.gradients(y, inputs, seed=upstream)

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        import torch
        from torch.nn.functional import batch_norm

        @compiler
        def forward(x: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor) -> torch.Tensor:
            y = batch_norm(x.permute(0, 3, 1, 2), None, None, gamma, beta, training=True)
            return y.relu_().permute(0, 2, 3, 1)

        def both_ways(*feeds: torch.Tensor) -> Sequence[torch.Tensor]:
            inputs = [x.detach().requires_grad_() for x in feeds[:-1]]
            y = forward(*inputs)
            return y.detach(), *torch.autograd.grad(y, inputs, feeds[-1])

        return both_ways

    def with_jax(self, *feeds: Any) -> Sequence[Any]:
        import jax

        def forward(x: Any, gamma: Any, beta: Any) -> Any:
            y = jax.nn.standardize(x.astype("float32"), PIXELS, epsilon=EPSILON)
            return jax.nn.relu(y * gamma + beta).astype(x.dtype)

        y, backward = jax.vjp(forward, *feeds[:-1])
        return y, *backward(feeds[-1])
