"""Peak memory beside a peer's, and how compile time grows."""

import argparse
import gc
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import stitchwork as sw
from benchmarks.engines import ENGINES, OURS, Engine
from benchmarks.new_process import NewProcess
from benchmarks.rows import CPU, CUDA
from benchmarks.stopwatch import Stopwatch
from benchmarks.workload import Workload

TRAINING_WORDS = ("backward", "training", "batch-norm-relu")
MODELS = ("resnet50-batch1", "minilm")
WIDTH = 64


def layers(x: sw.Tensor, nodes: int) -> sw.Tensor:
    """Five nodes each: a weight, a product, an activation, a residual and a norm."""
    weights = np.random.default_rng(0).standard_normal((nodes // 5, WIDTH, WIDTH), np.float32) / 8
    for w in weights:
        x = sw.layer_norm(x + sw.gelu(x @ w))
    return x


def steps(x: sw.Tensor, count: int) -> sw.Tensor:
    weights = x.graph.constant(np.zeros((4 * WIDTH, WIDTH), np.float32))
    return sw.lstm(sw.broadcast_to(x, (count, *x.shape)), weights, weights)[0]


def trips(x: sw.Tensor, count: int) -> sw.Tensor:
    return sw.for_loop(count, lambda _, h: sw.tanh(h @ np.eye(WIDTH, dtype=np.float32)), x)


GROWING = {"nodes": layers, "LSTM steps": steps, "loop trips": trips}


def compile_seconds(build: Callable[[sw.Tensor, int], sw.Tensor], count: int, device: str) -> float:
    x = sw.Graph().placeholder((16, WIDTH))
    y = build(x, count)
    gc.collect()  # Earlier plans would lend their code.
    with tempfile.TemporaryDirectory() as os.environ["STITCHWORK_CACHE"]:
        start = time.perf_counter()
        sw.compile([x], [y], device=device)
        return time.perf_counter() - start


class OurMemory:
    """The driver's own account of the pool that Stitchwork allocates from."""

    def __init__(self) -> None:
        import torch
        from cuda.bindings import driver

        self._driver, self._synchronize = driver, torch.cuda.synchronize
        address = torch.from_dlpack(sample := sw.to_device(0, "cuda")).data_ptr()
        handle = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
        self._pool, self._sample = driver.cuPointerGetAttribute(handle, address)[1], sample
        self._kinds = driver.CUmemPool_attribute

    def current(self) -> int:
        sw.to_device(np.zeros(12345, np.uint8), "cuda")  # A new size returns the spare blocks.
        return self._read(self._kinds.CU_MEMPOOL_ATTR_USED_MEM_CURRENT)

    def reset_peak(self) -> None:
        high = self._kinds.CU_MEMPOOL_ATTR_USED_MEM_HIGH
        self._driver.cuMemPoolSetAttribute(self._pool, high, self._driver.cuuint64_t(0))

    def peak(self) -> int:
        high = self._read(self._kinds.CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        return max(high, self._read(self._kinds.CU_MEMPOOL_ATTR_USED_MEM_CURRENT))

    def _read(self, kind: Any) -> int:
        self._synchronize()
        return int(self._driver.cuMemPoolGetAttribute(self._pool, kind)[1])


class TorchMemory:
    def __init__(self) -> None:
        from torch import cuda

        self.current, self.peak = cuda.memory_allocated, cuda.max_memory_allocated
        self.reset_peak = cuda.reset_peak_memory_stats


def peak_bytes(engine: Engine, memory: OurMemory | TorchMemory, workload: Workload) -> int:
    """Of feeds, weights, results and scratch memory, in calls after those that tune."""
    feeds = workload.generate(np.random.default_rng(0))
    gc.collect()
    before = memory.current()
    call = engine.bind(engine.build(workload, feeds), feeds)
    for _ in range(2):
        memory.reset_peak()
        call(), call()
    return memory.peak() - before


def gpu_memory_lines() -> Iterator[str]:
    sides = (ENGINES[OURS]("cuda"), OurMemory()), (ENGINES["torch"]("cuda"), TorchMemory())
    yield from ("| row | stitchwork | torch |", "|---|---|---|")
    for row in CUDA:
        if "torch" in row.peers and any(word in row.name for word in TRAINING_WORDS):
            peaks = (f"{peak_bytes(*side, row.workload) / 2**20:,.1f} MiB" for side in sides)
            yield f"| {row.name} | {' | '.join(peaks)} |"


def cpu_memory_lines() -> Iterator[str]:
    """Of a whole process that loads a model and calls it: with an empty disk cache, then warm."""
    yield "| row | onnxruntime | stitchwork, from a package | stitchwork, from ONNX |"
    yield "|---|---|---|---|"
    for row in (row for row in CPU if row.name in MODELS):
        with tempfile.TemporaryDirectory() as root:
            theirs, ours, imported = (Path(tempfile.mkdtemp(dir=root)) for _ in range(3))
            program, feeds = Stopwatch("onnxruntime", "cpu").save(row.workload, theirs)
            limit = NewProcess(program, feeds, theirs).peak_bytes()
            cells = [f"{limit / 2**20:.0f} MiB"]
            for process in (
                NewProcess(*Stopwatch(OURS, "cpu").save(row.workload, ours), ours),
                NewProcess(["from_imported_onnx.py", program[1], "cpu"], feeds, imported),
            ):
                peaks = process.peak_bytes(), process.peak_bytes()
                cells.append(", ".join(f"{n / 2**20:.0f} MiB ({n / limit:.2f}x)" for n in peaks))
        yield f"| {row.name} | {' | '.join(cells)} |"


def compile_lines(device: str) -> Iterator[str]:
    yield from ("| compiling | 1,000 | 10,000 |", "|---|---|---|")
    for name, build in GROWING.items():
        _, *times = (compile_seconds(build, count, device) for count in (100, 1000, 10_000))
        yield f"| {name} | {' | '.join(f'{seconds:.2f} s' for seconds in times)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.limits", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    device = parser.parse_args().device
    print(*(gpu_memory_lines if device == "cuda" else cpu_memory_lines)(), "", sep="\n", flush=True)
    print(*compile_lines(device), sep="\n")
