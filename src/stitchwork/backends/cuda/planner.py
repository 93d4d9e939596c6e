"""Chooses the kernel for a library call: the library's first suggestion, or the fastest of some."""

from __future__ import annotations

from collections.abc import Hashable

from stitchwork.backends.cuda.device import Gpu
from stitchwork.backends.cuda.epilogue import Fusion
from stitchwork.backends.cuda.library import Library, LibraryPlan, RankedPlan
from stitchwork.backends.cuda.trials import time_plans
from stitchwork.compiler.backend import Call
from stitchwork.compiler.options import Options
from stitchwork.loops.integers import Sizes
from stitchwork.storage.disk_cache import cached_code

_CANDIDATES = 8
_LEAST_GAIN = 0.03
"""A smaller one may be noise, and the library's own choice stands."""


def form_of(call: Call) -> Hashable:
    """All that a library's plans take from a call. A model's layers repeat a few forms."""
    operands = [(x.shape, x.strides, x.offset, x.buffer.is_aligned) for x in call.operands]
    return call.op, call.result.dtype, *operands


class Planner:
    """Serves the calls of one form, which are bound to the same sizes one after another."""

    def __init__(self, library: Library, call: Call, options: Options, gpu: Gpu) -> None:
        self._library, self._call, self._options, self._gpu = library, call, options, gpu
        self._sizes: Sizes | None = None
        self._plans: dict[Fusion, LibraryPlan | None] = {}

    def plan(self, sizes: Sizes, fusion: Fusion) -> LibraryPlan | None:
        """Call it with the GPU's lock."""
        if sizes != self._sizes:
            self._sizes, self._plans = sizes, {}
        if fusion not in self._plans:
            self._plans[fusion] = self._choose(sizes, fusion)
        return self._plans[fusion]

    def _choose(self, sizes: Sizes, fusion: Fusion) -> LibraryPlan | None:
        def ranked(rank: int) -> RankedPlan | None:
            return self._library.plan(self._call, sizes, fusion, self._options, rank)

        def fastest() -> bytes:
            plans = {rank: plan for rank in range(_CANDIDATES) if (plan := ranked(rank))}
            seconds = time_plans(plans, self._call, fusion, sizes, self._gpu)
            seconds[0] = seconds.get(0, float("inf")) * (1 - _LEAST_GAIN)
            return bytes([min(seconds, key=seconds.__getitem__)])

        first = ranked(0)
        if first is None or not self._options.autotune:
            return first
        (rank,) = cached_code(first.problem, f"autotuning on {self._gpu.model}", fastest)
        return ranked(rank) or first
