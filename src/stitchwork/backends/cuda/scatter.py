"""Scatter: by sorting for products and wide slices, else by the kernels in `source/scatter/`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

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
from stitchwork.ops.casts import astype
from stitchwork.ops.gather import Scatter
from stitchwork.ops.segments import adds_wide_slices, scatter_by_sorting
from stitchwork.ops.views import Broadcast

_THREADS = 256


class AtomicScatter(Substitute, Handwritten):
    primitive: Scatter
    claimant = "CUDA scatter kernel"

    def result_dtype(self, *dtypes: DType) -> DType:
        """Atomics take 32 bits or more."""
        return dtypes[0] if dtypes[0].bits >= 32 else DType.int32

    def reads_in_place(self, number: int, operand: View) -> bool:
        return True

    def build(self, call: Call, resources: Resources, options: Options) -> BuiltStep:
        return _Step(call, self.primitive.fold, options.deterministic, resources)


def claim_scatter(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    if not isinstance(op, Scatter):
        return None
    updates, indices = inputs
    if op.fold is Folding.MULTIPLY or adds_wide_slices(op, updates, indices):
        return scatter_by_sorting(op, updates, indices)
    return astype(AtomicScatter(op)(updates, Broadcast(updates.extents)(indices)), updates.dtype)


class _Step:
    def __init__(
        self, call: Call, fold: Folding, deterministic: bool, resources: Resources
    ) -> None:
        self._call, self._resources = call, resources
        (given, index), value = (x.buffer.dtype for x in call.operands), call.result.dtype
        in_fixed_point = deterministic and value.is_float and fold is Folding.ADD
        self._limbs = value.bits // 32 if in_fixed_point else 0
        types = {"Given": given, "Index": index, "Value": value}
        types |= {"Bits": DType[f"uint{value.bits}"], "Signed": DType[f"int{value.bits}"]}
        self.sources: Sequence[str] = [
            "".join(f"using {name} = {dtype};\n" for name, dtype in types.items())
            + f"#define FOLD {fold.name}\n"
            + f"constexpr Bits start = {_start_bits(fold, given, value):#x};\n"
            + f"constexpr int limbs = {self._limbs};\n"
            + packaged_source("scatter/updates.cuh")
            + packaged_source("scatter/fixed_point.cu" if in_fixed_point else "scatter/atomic.cu")
        ]

    def bind(self, modules: Modules, sizes: Sizes, places: Places) -> Sequence[Launch]:
        call = self._call
        updates, indices = call.operands
        numbers = (*updates.shape, call.result.extents[1], *updates.strides, *indices.strides)
        integers = [evaluate(number, sizes) for number in numbers]
        outer, count, inner, length = integers[:4]
        sums = self._resources.workspace(outer * length * inner * 8 * self._limbs)
        pointers = [place_of(view, sizes, places) for view in call.operands]
        pointers += [places[call.writes[0]], Place(FIXED_SLOT, sums.address)]
        passes = {"clear": length, "combine": count}
        if self._limbs:
            passes = {"clear": length, "find_peaks": count, "add": count, "finish": length}
        module = modules[self.sources[0]]
        return [
            KernelLaunch(module, name, blocks, _THREADS, pointers, integers, sums)
            for name, middle in passes.items()
            for blocks in [math.ceil(outer * middle * inner / _THREADS)]
        ]


def _start_bits(fold: Folding, given: DType, value: DType) -> int:
    if fold in (Folding.FMAX, Folding.FMIN):  # The NaN that every number beats.
        return (1 << value.bits - (fold is Folding.FMIN)) - 1
    return int(np.array(fold.start(given), value.numpy).view(f"u{value.itemsize}"))
