"""Instantiates `source/scatter_add.cu`, which explains the method."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stitchwork.backends.cuda.handwritten import Handwritten
from stitchwork.backends.cuda.launches import KernelLaunch, Launch
from stitchwork.backends.cuda.nvrtc import packaged_source
from stitchwork.backends.cuda.resources import Resources
from stitchwork.backends.cuda.steps import BuiltStep, Modules, Places, place_of
from stitchwork.compiler.backend import FIXED_SLOT, Call, Place, Substitute
from stitchwork.compiler.options import Options
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import View
from stitchwork.loops.dtypes import DType
from stitchwork.loops.foldings import Folding
from stitchwork.loops.integers import Sizes, evaluate
from stitchwork.ops.gather import Scatter

_SCATTER_THREADS = 256


class FixedPointScatterAdd(Substitute, Handwritten):
    def reads_in_place(self, number: int, operand: View) -> bool:
        return True

    def build(self, call: Call, resources: Resources, options: Options) -> BuiltStep:
        return ScatterAddStep(call, resources)


def claim_scatter(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    if isinstance(op, Scatter) and op.fold is Folding.ADD:
        return FixedPointScatterAdd(op)(*inputs)
    return None


class ScatterAddStep:
    def __init__(self, call: Call, resources: Resources) -> None:
        self._call, self._resources = call, resources
        self.sources: Sequence[str] = [scatter_add_source(call.result.dtype)]

    def bind(self, modules: Modules, sizes: Sizes, places: Places) -> Sequence[Launch]:
        call = self._call
        updates, indices = call.operands
        numbers = (*updates.shape, call.result.extents[1], *updates.strides, *indices.strides)
        integers = [evaluate(number, sizes) for number in numbers]
        outer, count, inner, length = integers[:4]
        sums = self._resources.workspace(outer * length * inner * 8 * limbs(call.result.dtype))
        pointers = [place_of(view, sizes, places) for view in call.operands]
        pointers += [places[call.writes[0]], Place(FIXED_SLOT, sums.address)]
        passes = {"clear": length, "find_peaks": count, "add": count, "finish": length}
        if not call.result.dtype.is_float:
            del passes["find_peaks"]
        module = modules[self.sources[0]]
        return [
            KernelLaunch(module, name, blocks, _SCATTER_THREADS, pointers, integers, sums)
            for name, middle in passes.items()
            for blocks in [math.ceil(outer * middle * inner / _SCATTER_THREADS)]
        ]


def limbs(dtype: DType) -> int:
    """The 64-bit words in each element's sum."""
    return 2 if dtype is DType.float64 else 1


def scatter_add_source(dtype: DType) -> str:
    return (
        f"using Value = {dtype};\n"
        f"using Bits = uint{max(dtype.bits, 32)};\n"
        f"constexpr bool is_float = {int(dtype.is_float)};\n"
        f"constexpr int limbs = {limbs(dtype)};\n"
    ) + packaged_source("scatter_add.cu")
