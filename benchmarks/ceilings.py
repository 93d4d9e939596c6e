"""The most that the device can do, measured with a large copy and a large matrix product."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stitchwork as sw
from benchmarks.engines import OURS
from benchmarks.harness import Harness
from benchmarks.workload import Arrays, Compiler, Function, Workload


class Copy(Workload):
    @property
    def bytes_moved(self) -> float:
        return 2 * self.nbytes

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        import torch

        target = torch.empty(self.shape, device=device)
        return lambda x: [target.copy_(x)[-1]]


class Matmul(Workload):
    @property
    def flops(self) -> float:
        return 2 * self.shape[0] ** 3

    def generate(self, rng: np.random.Generator) -> Arrays:
        return list(self.normal(rng, (2, *self.shape)))

    def with_stitchwork(self, a: sw.Tensor, b: sw.Tensor) -> Sequence[sw.Tensor]:
        return [(a @ b)[-1]]

    def with_torch(self, device: str, compiler: Compiler) -> Function:
        return lambda a, b: [(a @ b)[-1]]

    def with_numpy(self, a: NDArray[Any], b: NDArray[Any]) -> Arrays:
        return [(a @ b)[-1]]


class Ceilings:
    """Each rate is measured when a row first needs it, and is the best of any engine's samples."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self.rates: dict[str, float | None] = {}

    def floor(self, workload: Workload) -> float | None:
        """The seconds that a call would take at the ceiling."""
        is_gpu, floors = self._harness.device == "cuda", []
        if workload.bytes_moved:
            copy = Copy((16384 if is_gpu else 8192, 8192))
            rate = self._rate("copied B/s", copy, copy.bytes_moved, ["torch"])
            floors.append(rate and workload.bytes_moved / rate)
        if workload.flops:
            matmul = Matmul((8192, 8192) if is_gpu else (2048, 2048), workload.dtype)
            engines = ["torch"] if is_gpu else [OURS, "torch", "numpy"]
            rate = self._rate(f"{workload.dtype} FLOP/s", matmul, matmul.flops, engines)
            floors.append(rate and workload.flops / rate)
        return max(filter(None, floors), default=None)

    def _rate(self, name: str, probe: Workload, work: float, engines: list[str]) -> float | None:
        if name not in self.rates:
            samples = self._harness.time_calls(probe, engines).samples.values()
            self.rates[name] = work / min(map(min, samples)) if samples else None
        return self.rates[name]
