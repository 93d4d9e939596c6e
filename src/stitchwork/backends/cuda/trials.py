"""Times a library's rival kernels for one call, on scratch memory."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from contextlib import suppress

from cuda.bindings import driver as cuda

from stitchwork.backends.cuda.device import Gpu
from stitchwork.backends.cuda.driver import STREAM, check
from stitchwork.backends.cuda.epilogue import Fusion
from stitchwork.backends.cuda.graphs import Graph
from stitchwork.backends.cuda.launches import LibraryLaunch
from stitchwork.backends.cuda.library import LibraryPlan
from stitchwork.backends.cuda.resources import Workspace
from stitchwork.compiler.backend import FIXED_SLOT, Call, Place
from stitchwork.errors import DeviceError
from stitchwork.loops.integers import Int, Sizes, evaluate

_ROUNDS = 4
_CALLS_PER_ROUND = 10
"""They form a graph, since making a call takes longer than many kernels do."""
_FILLING = 0x2C
"""These bytes make a small normal number in every float type."""


def time_plans(
    plans: Mapping[int, LibraryPlan], call: Call, fusion: Fusion, sizes: Sizes, gpu: Gpu
) -> dict[int, float]:
    """The best round of each. A plan that fails to launch is left out."""
    workspace = Workspace(gpu, max(plan.workspace_bytes for plan in plans.values()))
    blocks: list[Workspace] = []

    def scratch(size: Int, offset: Int = 0) -> Place:
        nbytes, start = (evaluate(n, sizes) * call.result.dtype.itemsize for n in (size, offset))
        blocks.append(Workspace(gpu, nbytes))
        check(cuda.cuMemsetD8Async(blocks[-1].address, _FILLING, nbytes, STREAM))
        return Place(FIXED_SLOT, blocks[-1].address + start)

    operands = [scratch(x.buffer.size, x.offset) for x in call.operands]
    output, addend = (scratch(math.prod(call.result.extents)) for _ in range(2))
    addends = [addend if x else Place(FIXED_SLOT, 0) for x in (fusion.bias, fusion.residual)]
    places = [*operands, output, Place(FIXED_SLOT, workspace.address), *addends]
    seconds = {}
    for rank, plan in plans.items():
        with suppress(DeviceError):
            graph = Graph(gpu, [LibraryLaunch(plan, places, workspace)] * _CALLS_PER_ROUND, [0])
            seconds[rank] = min(_time(graph) for _ in range(_ROUNDS))
    return seconds


def _time(graph: Graph) -> float:
    check(cuda.cuStreamSynchronize(STREAM))
    start = time.perf_counter()
    graph.enqueue([0], STREAM)
    check(cuda.cuStreamSynchronize(STREAM))
    return time.perf_counter() - start
