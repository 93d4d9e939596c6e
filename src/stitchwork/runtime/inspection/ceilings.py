"""The most that a device can do, measured once in a process with our own kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from stitchwork.compiler.backend import Backend
from stitchwork.compiler.options import FastMath, Options
from stitchwork.compiler.purify import purify
from stitchwork.graph.definition import Definition
from stitchwork.graph.graph import Graph
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType
from stitchwork.ops.arithmetic import negative
from stitchwork.runtime.context import Context
from stitchwork.runtime.destinations import Destinations
from stitchwork.runtime.devices import backend_for
from stitchwork.runtime.inspection.stopwatch import Stopwatch
from stitchwork.runtime.procedure import Procedure
from stitchwork.storage.array import Array, memory_of, upload
from stitchwork.storage.host import HOST

_STREAMED_SHAPE = 8192, 8192
"""Of float32, so that no cache holds it."""
_SIDE_ON_A_CPU, _SIDE_ON_A_GPU = 2048, 8192
_RANDOM_ROWS = 64
_RUNS = 5


@dataclass(frozen=True)
class Ceilings:
    """The roofline of a device."""

    bytes_per_second: float
    """Read and written by an elementwise kernel over far more memory than the caches hold."""
    flops_per_second: Mapping[DType, float]
    """Of a large matrix product, in each type that the profiled steps compute in."""
    latency: float
    """The seconds that a kernel over one element takes."""


def ceilings_of(backend: Backend, dtypes: Iterable[DType]) -> Ceilings:
    name, fast_math = backend.name, backend.options.fast_math
    rates = {dtype: _flops_per_second(name, dtype, fast_math) for dtype in dtypes}
    return Ceilings(_bytes_per_second(name), rates, _latency(name))


@functools.cache
def _bytes_per_second(device: str) -> float:
    seconds = min(_times(backend_for(device), negative, _STREAMED_SHAPE, DType.float32))
    return 2 * _STREAMED_SHAPE[0] * _STREAMED_SHAPE[1] * DType.float32.itemsize / seconds


@functools.cache
def _flops_per_second(device: str, dtype: DType, fast_math: FastMath) -> float:
    backend = backend_for(device, Options(fast_math=fast_math))
    side = _SIDE_ON_A_CPU if backend.device is HOST else _SIDE_ON_A_GPU
    return 2 * side**3 / min(_times(backend, lambda x: x @ x, (side, side), dtype))


@functools.cache
def _latency(device: str) -> float:
    return min(_times(backend_for(device), negative, (1, 1), DType.float32))


def _times(
    backend: Backend, function: Callable[[Tensor], Tensor], shape: tuple[int, int], dtype: DType
) -> list[float]:
    """Of the longest step of a function that keeps the shape, which leaves out any packing."""
    x = Graph().placeholder(shape, dtype)
    context, definition = Context(backend, (), verbose=False), Definition((x,), (function(x),), ())
    stopwatch = Stopwatch(Procedure(purify(definition), context, "it measures a ceiling"), context)
    # Zeros would flatter a GPU, whose clock follows the power that it draws.
    rows = np.random.default_rng(0).standard_normal((_RANDOM_ROWS, shape[1])).astype(dtype.numpy)
    feeds = [memory_of(upload(np.resize(rows, shape), backend.device))]
    out = Destinations([Array(backend.device, shape, dtype)], feeds, backend.device)
    laps, _ = stopwatch.laps(feeds, _RUNS, out)
    return [max(map(lap.seconds_in, stopwatch.spans.values())) for lap in laps]
