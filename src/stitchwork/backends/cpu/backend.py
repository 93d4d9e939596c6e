"""The CPU back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from stitchwork.backends.cpu.attention import claim_attention
from stitchwork.backends.cpu.emitter import Helper, Parameter, Unit
from stitchwork.backends.cpu.jit import Compiler, load
from stitchwork.backends.cpu.loop_nest import emit_kernel
from stitchwork.backends.cpu.native import Native
from stitchwork.backends.cpu.pool import Pool
from stitchwork.backends.cpu.product_nest import emit_product
from stitchwork.backends.cpu.products import Product, claim_product
from stitchwork.backends.cpu.quantized import claim_quantized
from stitchwork.backends.cpu.reinterpreting import claim_reinterpret
from stitchwork.backends.cpu.scan import claim_scan
from stitchwork.backends.cpu.scatter import claim_scatter
from stitchwork.backends.cpu.schedule import schedule
from stitchwork.backends.cpu.sorting import claim_sort
from stitchwork.backends.cpu.sparse import claim_sparse
from stitchwork.backends.cpu.suppression import claim_suppression
from stitchwork.backends.cpu.sweep_nest import emit_sweep, with_meetings
from stitchwork.backends.cpu.sweeps import claim_sweep
from stitchwork.backends.cpu.table import Table, Task
from stitchwork.backends.cpu.target import Target
from stitchwork.backends.cpu.ticks import emit_tick
from stitchwork.compiler.backend import (
    FIXED_SLOT,
    Conditional,
    HostOp,
    Launcher,
    Place,
    Step,
    Tick,
    Work,
    all_work,
)
from stitchwork.compiler.options import OptimizationProfile, Options
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import Buffer
from stitchwork.loops.integers import Sizes, evaluate
from stitchwork.loops.kernel import Kernel
from stitchwork.ops.fourier import Fourier, HermiteanFourier, RealFourier
from stitchwork.ops.linear_algebra import Inverse
from stitchwork.ops.sweeps import Sweep
from stitchwork.storage.device import Device
from stitchwork.storage.host import HOST

_CLAIMS = (
    claim_quantized,
    claim_product,
    claim_attention,
    claim_reinterpret,
    claim_scan,
    claim_scatter,
    claim_sort,
    claim_sparse,
    claim_suppression,
)


class CpuBackend:
    name = "cpu"
    device: Device = HOST
    options = Options()
    runs_conditionals = True

    def __init__(self, target: Target | None = None) -> None:
        self.target = target or Target.host()
        self.compiler = Compiler(self.target)
        self.pool = Pool(self.compiler)

    def claim(self, op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
        if isinstance(op, Fourier | RealFourier | HermiteanFourier | Inverse):
            return HostOp(op)(*inputs)
        claims = (claim(op, inputs, self.target) for claim in _CLAIMS)
        return next((y for y in claims if y is not None), None)

    def claim_sweep(self, op: Sweep, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        return claim_sweep(op, inputs, self.target)

    def schedule(self, kernel: Kernel) -> Sequence[Kernel]:
        return schedule(kernel, self.target)

    def is_one_kernel(self, step: Conditional) -> bool:
        return False

    def build(self, steps: Sequence[Step]) -> _Code:
        return _Code(list(with_meetings(steps)), self)


def emit(step: Work, target: Target) -> Unit:
    if isinstance(step, Kernel):
        return emit_kernel(step, target)
    if isinstance(step.op, Tick):
        return emit_tick(step.op, step, target)
    if isinstance(step.op, Native):
        return step.op.emit(step, target)
    return (emit_product if isinstance(step.op, Product) else emit_sweep)(step, target)


class _Code:
    def __init__(self, steps: Sequence[Step], backend: CpuBackend) -> None:
        self._steps, self._backend = steps, backend
        self._units = {step: emit(step, backend.target) for step in all_work(steps)}
        units = self._units.values()
        helpers = [p.function for unit in units for p in unit.parameters if isinstance(p, Helper)]
        self._library, self._entries = load(backend.compiler, [u.function for u in units] + helpers)

    def bind(self, sizes: Sizes, places: Mapping[Buffer, Place]) -> Launcher:
        def place(parameter: Parameter) -> Place:
            if isinstance(parameter, Buffer):
                return places[parameter]
            if isinstance(parameter, Helper):
                return Place(FIXED_SLOT, self._entries[parameter.function])
            return Place(FIXED_SLOT, evaluate(parameter, sizes))

        def task(step: Work) -> Task:
            unit = self._units[step]
            counts = evaluate(unit.tasks, sizes), evaluate(unit.work, sizes)
            return Task(
                self._entries[unit.function],
                [*map(place, unit.parameters)],
                *counts,
                unit.in_equal_shares,
            )

        may_spin = self._backend.options.profile is OptimizationProfile.PERFORMANCE
        return Table(self._steps, task, places, self._backend.pool, may_spin, self._library)
