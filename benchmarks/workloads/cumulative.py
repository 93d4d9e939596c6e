"""Cumulative sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stitchwork as sw
from benchmarks.peers import CPU_PEERS, GPU_PEERS
from benchmarks.workload import Arrays, Compiler, Function, Row, Workload


@dataclass
class CumulativeSum(Workload):
    axis: int = 0

    def __str__(self) -> str:
        return f"{super().__str__()}, axis {self.axis}"

    @property
    def bytes_moved(self) -> float:
        return 2 * self.nbytes

    def with_stitchwork(self, x: sw.Tensor) -> Sequence[sw.Tensor]:
        return [sw.cumulative_sum(x, axis=self.axis)]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        return compiler(lambda x: [x.cumsum(self.axis)])

    def with_jax(self, x: Any) -> Sequence[Any]:
        return [x.cumsum(self.axis)]

    def with_numpy(self, x: NDArray[Any]) -> Arrays:
        return [np.cumsum(x, self.axis)]


HOST_PEERS = (*CPU_PEERS, "numpy")

CPU = [
    Row("cumsum-rows", CumulativeSum((2048, 2048), axis=1), 1.2, HOST_PEERS),
    Row("cumsum-rows-odd", CumulativeSum((2047, 2053), axis=1), 1.2, HOST_PEERS),
    Row("cumsum-columns", CumulativeSum((2048, 2048)), 1.2, HOST_PEERS),
    Row("cumsum-columns-odd", CumulativeSum((2047, 2053)), 1.2, HOST_PEERS),
    Row("cumsum-long", CumulativeSum((1 << 22,)), 1, HOST_PEERS),
]
CUDA = [
    Row("cumsum-rows", CumulativeSum((4096, 4096), axis=1), 1, GPU_PEERS),
    Row("cumsum-rows-odd", CumulativeSum((4093, 4099), axis=1), 1, GPU_PEERS),
    Row("cumsum-columns", CumulativeSum((4096, 4096)), 2, GPU_PEERS),
    Row("cumsum-columns-odd", CumulativeSum((4093, 4099)), 2, GPU_PEERS),
    Row("cumsum-long", CumulativeSum((1 << 24,)), 1, GPU_PEERS),
]
