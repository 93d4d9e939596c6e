"""Pooling of channels-last images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import stitchwork as sw
from benchmarks.workload import Compiler, Function, Workload


class MaxPool(Workload):
    """3x3 windows at stride 2, padded by 1."""

    @property
    def bytes_moved(self) -> float:
        return 1.25 * self.nbytes

    def with_stitchwork(self, x: sw.Tensor) -> Sequence[sw.Tensor]:
        return [sw.max_pool2d(x, 3, stride=2, padding=1, layout="nhwc")]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        from torch.nn.functional import max_pool2d

        return compiler(lambda x: [max_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)])

    def with_jax(self, x: Any) -> Sequence[Any]:
        from jax import lax

        padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
        return [lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)]
