"""Fourier transforms, as calls of cuFFT."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stitchwork.backends.cuda.handwritten import Handwritten
from stitchwork.backends.cuda.launches import KernelLaunch, Launch, LibraryLaunch
from stitchwork.backends.cuda.nvrtc import packaged_source
from stitchwork.backends.cuda.products import is_packed
from stitchwork.backends.cuda.resources import Resources
from stitchwork.backends.cuda.steps import BuiltStep, Modules, Places, place_of
from stitchwork.compiler.backend import FIXED_SLOT, Call, Place, Substitute
from stitchwork.compiler.options import Options
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import View
from stitchwork.loops.integers import Sizes, evaluate
from stitchwork.ops.fourier import Fourier, HermiteanFourier, RealFourier

_THREADS = 256
_ALIGNMENT = 256


class CufftTransform(Substitute, Handwritten):
    claimant = "cuFFT"

    def reads_in_place(self, number: int, operand: View) -> bool:
        return is_packed(operand)

    def build(self, call: Call, resources: Resources, options: Options) -> BuiltStep:
        return _Step(call, self.primitive, resources)


def claim_fourier(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    is_transform = isinstance(op, Fourier | RealFourier | HermiteanFourier)
    return CufftTransform(op)(*inputs) if is_transform else None  # type: ignore[arg-type]


class _Step:
    def __init__(self, call: Call, op: Op, resources: Resources) -> None:
        self._call, self._op, self._resources = call, op, resources
        copy = f"using Value = {call.result.dtype};\n" + packaged_source("half_spectrum.cu")
        self.sources: Sequence[str] = [copy] if isinstance(op, HermiteanFourier) else []

    def bind(self, modules: Modules, sizes: Sizes, places: Places) -> Sequence[Launch]:
        from stitchwork.backends.cuda.cufft import plan_for  # Sources compile without nvmath.

        op, call, (x,) = self._op, self._call, self._call.operands
        signal = x.shape if isinstance(op, RealFourier) else call.result.extents
        batch, *lengths = (evaluate(n, sizes) for n in signal)
        if isinstance(op, Fourier):
            kind, lengths, inverse = "C2C", lengths[:-1], op.inverse
        else:
            kind, inverse = ("R2C", False) if isinstance(op, RealFourier) else ("C2R", True)
        gpu, dtype = self._resources.gpu, call.result.dtype
        plan = plan_for(gpu, kind, dtype, batch, tuple(lengths), inverse)

        copied = evaluate(math.prod(x.shape[:-1]), sizes) if kind == "C2R" else 0
        copy_bytes = math.ceil(copied * 2 * dtype.itemsize / _ALIGNMENT) * _ALIGNMENT
        workspace = self._resources.workspace(copy_bytes + plan.workspace_bytes)
        # cuFFT refuses a work area at the address of its input, even an empty one.
        copy, work_area = (Place(FIXED_SLOT, workspace.address + k) for k in (0, copy_bytes))
        source, launches = place_of(x, sizes, places), list[Launch]()
        if copied:
            module, blocks = modules[self.sources[0]], math.ceil(copied / _THREADS)
            arguments = [source, copy], [copied, *[1, 1, *lengths][-3:]]
            launches = [KernelLaunch(module, "copy_half_spectrum", blocks, _THREADS, *arguments)]
            source = copy
        unused = Place(FIXED_SLOT, 0)
        pointers = [source, unused, places[call.writes[0]], work_area, unused, unused]
        return [*launches, LibraryLaunch(plan, pointers, workspace)]
