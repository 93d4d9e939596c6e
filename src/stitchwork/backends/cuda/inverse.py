"""`Inverse`, by `source/inverse.cu`, which explains the method."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

from stitchwork.backends.cuda.handwritten import Handwritten
from stitchwork.backends.cuda.launches import KernelLaunch, Launch
from stitchwork.backends.cuda.nvrtc import packaged_source
from stitchwork.backends.cuda.resources import Resources
from stitchwork.backends.cuda.steps import BuiltStep, Modules, Places, place_of
from stitchwork.compiler.backend import FIXED_SLOT, Call, Place, Substitute
from stitchwork.compiler.options import Options
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.integers import Sizes, evaluate
from stitchwork.ops.linear_algebra import Inverse

_THREADS, _MOST_THREADS, _WARP = 256, 1024, 32
_STRIP = 16
_LARGEST_SINGLE_PANEL = 64
_NARROWEST_PANEL, _WIDEST_PANEL = 8, 16
_STATIC_SHARED_BYTES = 2048


class GaussJordan(Substitute, Handwritten):
    claimant = "CUDA inverse kernel"

    def build(self, call: Call, resources: Resources, options: Options) -> BuiltStep:
        return _Step(call, resources)


def claim_inverse(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    return GaussJordan(op)(*inputs) if isinstance(op, Inverse) else None


class _Step:
    def __init__(self, call: Call, resources: Resources) -> None:
        self._call, self._resources = call, resources
        self.sources: Sequence[str] = [
            f"using Value = {call.result.dtype};\n"
            f"constexpr int strip = {_STRIP};\n" + packaged_source("inverse.cu")
        ]

    def bind(self, modules: Modules, sizes: Sizes, places: Places) -> Sequence[Launch]:
        (matrices,), (result,) = self._call.operands, self._call.writes
        module, size = modules[self.sources[0]], result.dtype.itemsize
        n = evaluate(matrices.shape[-1], sizes)
        batch, pitch = evaluate(result.size, sizes) // n**2, n + -n % _STRIP

        room = self._resources.gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        room -= _STATIC_SHARED_BYTES
        module.allow("eliminate", room)
        fitting = room // (n * size)
        panel = max(min(fitting, _WIDEST_PANEL), _NARROWEST_PANEL)
        panel = n if n <= _LARGEST_SINGLE_PANEL else panel
        is_shared, is_blocked = panel <= fitting, panel < n

        # The scratch arrays, in the order of the kernels' parameters.
        lengths = [n * n * size, is_blocked * panel * pitch * size, n * size, n * 4, n * 4, 4]
        *starts, total = accumulate((batch * x + -(batch * x) % 256 for x in lengths), initial=0)
        scratch = self._resources.workspace(total)
        pointers = [place_of(matrices, sizes, places), places[result]]
        pointers += [Place(FIXED_SLOT, scratch.address + start) for start in starts]
        geometry = [batch, n, pitch, panel, is_shared]

        def spread(name: str, rows: int, first: int = 0, width: int = 0) -> Launch:
            blocks, integers = math.ceil(batch * rows * n / _THREADS), [*geometry, first, width]
            return KernelLaunch(module, name, blocks, _THREADS, pointers, integers, scratch)

        launches, team = [spread("start", n)], min(n + -n % _WARP, _MOST_THREADS)
        for first in range(0, n, panel):
            width = min(panel, n - first)
            integers, shared = [*geometry, first, width], is_shared * width * n * size
            launches.append(
                KernelLaunch(module, "eliminate", batch, team, pointers, integers, scratch, shared)
            )
            if is_blocked:
                launches.append(spread("save_pivot_rows", width, first, width))
                launches.append(spread("update", pitch // _STRIP, first, width))
        return [*launches, spread("finish", n)]
