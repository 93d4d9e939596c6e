"""Sorting and selection along the last axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stitchwork as sw
from benchmarks.peers import CPU_PEERS, EAGER, GPU_PEERS
from benchmarks.workload import Arrays, Compiler, Function, Row, Workload


class Argsort(Workload):
    """Stable."""

    @property
    def bytes_moved(self) -> float:
        return 2 * self.nbytes

    def with_stitchwork(self, x: sw.Tensor) -> Sequence[sw.Tensor]:
        return [sw.argsort(x)]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        return compiler(lambda x: [x.argsort(stable=True)])

    def with_jax(self, x: Any) -> Sequence[Any]:
        return [x.argsort(stable=True)]

    def with_numpy(self, x: NDArray[Any]) -> Arrays:
        return [x.argsort(kind="stable")]


class Sort(Workload):
    """The peers need not be stable, which only their zeros and NaNs could show."""

    @property
    def bytes_moved(self) -> float:
        return 2 * self.nbytes

    def with_stitchwork(self, x: sw.Tensor) -> Sequence[sw.Tensor]:
        return [sw.sort(x)]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        return compiler(lambda x: [x.sort().values])

    def with_jax(self, x: Any) -> Sequence[Any]:
        return [x.sort(stable=False)]

    def with_numpy(self, x: NDArray[Any]) -> Arrays:
        return [np.sort(x)]


@dataclass
class TopK(Workload):
    k: int = 50

    def __str__(self) -> str:
        return f"{self.k} of {super().__str__()}"

    @property
    def bytes_moved(self) -> float:
        return self.nbytes

    def with_stitchwork(self, x: sw.Tensor) -> Sequence[sw.Tensor]:
        return sw.top_k(x, self.k)

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        return compiler(lambda x: list(x.topk(self.k)))

    def with_jax(self, x: Any) -> Sequence[Any]:
        from jax import lax

        return lax.top_k(x, self.k)


_WITH_STABLE_SORT = (*EAGER, "jax", "numpy")

CPU = [
    Row("argsort", Argsort((1024, 1024)), 3, _WITH_STABLE_SORT),
    Row("argsort-odd", Argsort((1021, 1027)), 3, _WITH_STABLE_SORT),
    Row("top-k", TopK((64, 50257)), 1, CPU_PEERS),
]

CUDA = [
    Row("argsort", Argsort((4096, 4096)), 1.3, GPU_PEERS),
    Row("argsort-odd", Argsort((4093, 4099)), 1, GPU_PEERS),
    Row("sort-long", Sort((2**24,)), 1, GPU_PEERS),
    Row("sort-long-odd", Sort((16_000_057,)), 1, GPU_PEERS),
    Row("top-k", TopK((64, 50257)), 1, GPU_PEERS),
]
