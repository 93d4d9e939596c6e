"""The machine code of a run of steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from stitchwork.backends.cpu.emitter import Helper, Unit
from stitchwork.backends.cpu.jit import Library, compile_all
from stitchwork.backends.cpu.loop_nest import emit_kernel
from stitchwork.backends.cpu.native import Native
from stitchwork.backends.cpu.product_nest import emit_product
from stitchwork.backends.cpu.products import Product
from stitchwork.backends.cpu.sweep_nest import emit_sweep
from stitchwork.backends.cpu.table import Table, Task
from stitchwork.backends.cpu.target import Target
from stitchwork.backends.cpu.ticks import emit_tick
from stitchwork.compiler.backend import FIXED_SLOT, Launcher, Place, Step, Tick, Work, all_work
from stitchwork.compiler.options import OptimizationProfile
from stitchwork.loops.buffers import Buffer
from stitchwork.loops.integers import Int, Sizes, evaluate
from stitchwork.loops.kernel import Kernel

if TYPE_CHECKING:
    from stitchwork.backends.cpu.backend import CpuBackend


class _Linked(NamedTuple):
    """A `Unit` with its functions by name."""

    function: str
    parameters: list[Buffer | Int | str]
    tasks: Int
    work: Int


def emit(step: Work, target: Target) -> Unit:
    if isinstance(step, Kernel):
        return emit_kernel(step, target)
    if isinstance(step.op, Tick):
        return emit_tick(step.op, step, target)
    if isinstance(step.op, Native):
        return step.op.emit(step, target)
    return (emit_product if isinstance(step.op, Product) else emit_sweep)(step, target)


def generate(steps: Sequence[Step], backend: CpuBackend) -> CpuCode:
    units = {step: emit(step, backend.target) for step in all_work(steps)}
    functions = [unit.function for unit in units.values()]
    functions += [p.function for u in units.values() for p in u.parameters if isinstance(p, Helper)]
    names, objects = compile_all(backend.compiler, functions)

    def linked(unit: Unit) -> _Linked:
        parameters = [names[p.function] if isinstance(p, Helper) else p for p in unit.parameters]
        return _Linked(names[unit.function], parameters, unit.tasks, unit.work)

    return CpuCode(steps, {step: linked(unit) for step, unit in units.items()}, objects, backend)


class CpuCode:
    def __init__(
        self,
        steps: Sequence[Step],
        units: Mapping[Work, _Linked],
        objects: Sequence[bytes],
        backend: CpuBackend,
    ) -> None:
        self._steps, self._units, self._objects, self._backend = steps, units, objects, backend
        self._library = Library(backend.compiler, objects)
        names = {x for u in units.values() for x in (u.function, *u.parameters) if type(x) is str}
        self._entries = {name: self._library.address(name) for name in names}

    def __reduce__(self) -> tuple[Any, ...]:
        return CpuCode, (self._steps, self._units, self._objects, self._backend)

    def bind(self, sizes: Sizes, places: Mapping[Buffer, Place]) -> Launcher:
        def place(parameter: Buffer | Int | str) -> Place:
            if isinstance(parameter, Buffer):
                return places[parameter]
            if isinstance(parameter, str):
                return Place(FIXED_SLOT, self._entries[parameter])
            return Place(FIXED_SLOT, evaluate(parameter, sizes))

        def task(step: Work) -> Task:
            unit = self._units[step]
            counts = evaluate(unit.tasks, sizes), evaluate(unit.work, sizes)
            return Task(self._entries[unit.function], [*map(place, unit.parameters)], *counts)

        may_spin = self._backend.options.profile is OptimizationProfile.PERFORMANCE
        return Table(self._steps, task, places, self._backend.pool, may_spin, self._library).launch
