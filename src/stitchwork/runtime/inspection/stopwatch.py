"""Times steps on the device, by running copies of plans that have a `Tick` between any two.

A tick writes to a log in the device's memory, so branches, loops and CUDA graphs run as they always
do, and no time is spent in Python between two steps. Ordinary runs never see these copies.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stitchwork.compiler.backend import (
    FIXED_SLOT,
    Call,
    Code,
    Conditional,
    Launcher,
    Place,
    Step,
    Tick,
    needs_host,
)
from stitchwork.compiler.phases import Handover
from stitchwork.errors import DeviceError
from stitchwork.graph.types import TensorType
from stitchwork.loops.buffers import Buffer, View
from stitchwork.loops.dtypes import DType
from stitchwork.loops.guards import recording_guards
from stitchwork.loops.kernel import Kernel
from stitchwork.runtime.binding import Binding, build
from stitchwork.runtime.context import Context
from stitchwork.runtime.destinations import Destinations
from stitchwork.runtime.journal import Journal
from stitchwork.runtime.placement import Placement
from stitchwork.runtime.plan_cache import Ready
from stitchwork.runtime.procedure import Procedure
from stitchwork.runtime.routine import BoundRoutine, Routine
from stitchwork.storage.array import Array, address_of
from stitchwork.storage.cell import VariableCell
from stitchwork.storage.dlpack import Strided
from stitchwork.storage.world import world

MOST_TICKS = 1 << 24
_TICKS_IN_A_ROW = 64
_WARM_UPS = 2
"""The first run compiles, and on a GPU the second records graphs."""
_SECONDS_OF_RUNS = 0.5
_FEWEST_RUNS, _MOST_RUNS = 5, 100


class Span(NamedTuple):
    """The numbers of the ticks before and after a step."""

    start: int
    end: int


class Log(NamedTuple):
    """The ticks of one run, with seconds since the first, less the time that ticks take."""

    numbers: NDArray[np.int64]
    seconds: NDArray[np.float64]


class Lap(NamedTuple):
    """A run in brief: for each number of a tick, how often it came, and the sum of its times."""

    counts: NDArray[np.intp]
    sums: NDArray[Any]
    seconds: float

    def seconds_in(self, span: Span) -> float:
        return max(float(self.sums[span.end] - self.sums[span.start]), 0.0)


class Stopwatch:
    """It times the runs of one procedure. They assign to copies of the variables."""

    def __init__(self, procedure: Procedure, context: Context) -> None:
        if context.backend.name == "reference":
            raise DeviceError("the reference device cannot be profiled; recompile for cpu or cuda")
        self._procedure, self._context, self._device = procedure, context, context.device
        self.spans: dict[Step | Handover, Span] = {}
        self.journal: Journal = _TimedJournal(self)
        self.uses = Counter[tuple[Routine, tuple[tuple[str, int], ...]]]()
        """How often the last run has used each plan at each set of sizes."""
        self._ticks, self._buffer = 0, Buffer(DType.int64, 3)
        self._header = Array(self._device, (3,), DType.int64)
        self._entries = Array(self._device, (_TICKS_IN_A_ROW, 2), DType.int64)
        self._codes: dict[Routine, list[Code]] = {}
        self._bindings: dict[object, Binding] = {}
        self._closers: dict[Handover, Launcher] = {}
        self._copies: dict[VariableCell, Array] = {}
        self._tick_seconds = self._time_ticks()

    def laps(
        self, feeds: Sequence[Strided], runs: int | None, out: Destinations | None = None
    ) -> tuple[list[Lap], Log]:
        """Some runs after a warm-up, and the log of the last. By default, half a second's worth."""
        with self._context.turn:
            for _ in range(_WARM_UPS):
                start = time.perf_counter()
                log = self._run(feeds, out)
            if runs is None:
                fitting = self._agreed(int(_SECONDS_OF_RUNS / (time.perf_counter() - start)))
                runs = min(max(fitting, _FEWEST_RUNS), _MOST_RUNS)
            laps = []
            for _ in range(runs):
                numbers, seconds = log = self._run(feeds, out)
                laps.append((np.bincount(numbers), np.bincount(numbers, seconds), seconds[-1]))

        def whole(tally: NDArray[Any]) -> NDArray[Any]:
            return np.pad(tally, (0, self._ticks - len(tally)))

        return [Lap(whole(counts), whole(sums), float(end)) for counts, sums, end in laps], log

    def launch(
        self, ready: Ready, feeds: Sequence[int], out: Destinations | None
    ) -> tuple[Array, ...]:
        routine, key = ready.bound.routine, (ready.bound.routine, tuple(ready.bound.sizes.items()))
        for folding in routine.foldings:
            folding.refresh()
        if routine not in self._codes:
            self._instrument(routine, ready.handover)
        if key not in self._bindings:
            self._bindings[key] = self._bind(ready.bound)
        self.uses[key] += 1
        binding = self._bindings[key]
        results = out.arrays_for(binding.result_types) if out else binding.new_results()
        binding.run(feeds, results, routine.arenas)
        return results

    def close(self, handover: Handover) -> None:
        self._closers[handover]([0, 0])

    def _run(self, feeds: Sequence[Strided], out: Destinations | None) -> Log:
        while True:
            self.uses.clear()
            for cell in self._copies:
                self._refresh_copy(cell)
            self._clear_log()
            self._procedure.run(feeds, out, self.journal)
            if (most := self._agreed(count := self._count())) <= self._entries.shape[0]:
                break
            if most > MOST_TICKS:
                raise DeviceError(
                    f"a profile can time {MOST_TICKS:,} steps in a run, and this one takes"
                    f" {most:,}; feed it what makes its loops shorter"
                )
            self._entries = Array(self._device, (most, 2), DType.int64)
        numbers, nanoseconds = self._read_log(count)
        pauses = np.maximum(np.diff(nanoseconds) * 1e-9 - self._tick_seconds, 0)
        return Log(numbers, np.concatenate([[0.0], np.cumsum(pauses)]))

    def _agreed(self, number: int) -> int:
        """The greatest among the ranks, since they must all make equally many runs."""
        is_shared = self._procedure.has_other_ranks
        return max(world().exchange(number, "a profile")) if is_shared else number

    def _instrument(self, routine: Routine, handover: Handover | None) -> None:
        with recording_guards():  # The plan has recorded the same ones.
            steps = self._with_ticks(routine.plan.steps)
            self._codes[routine] = build(steps, self._context.backend)
        if handover:
            self.spans[handover] = Span(self._ticks - 1, self._ticks)
            self._closers[handover] = self._launcher([self._new_tick()])

    def _with_ticks(self, steps: Sequence[Step]) -> tuple[Step, ...]:
        timed: list[Step] = [self._new_tick()]
        for step in steps:
            start, copy = self._ticks - 1, step
            if isinstance(step, Conditional) and (
                needs_host(step) or not self._context.backend.is_one_kernel(step)
            ):
                copy = replace(step, bodies=tuple(map(self._with_ticks, step.bodies)))
            self.spans[step] = Span(start, self._ticks)
            timed += [copy, self._new_tick()]
        return tuple(timed)

    def _new_tick(self) -> Call:
        self._ticks += 1
        header, nothing = View(self._buffer, (3,), (1,)), TensorType(DType.int64, (0,))
        return Call(Tick(self._ticks - 1), (header,), nothing, Kernel((), (), ()))

    def _bind(self, bound: BoundRoutine) -> Binding:
        routine = bound.routine
        residents = {self._buffer: self._header, **routine.fixed}
        for buffer, cell in routine.variables.items():
            residents[buffer] = value = cell.on(self._device)
            if cell in routine.plan.assigned:
                if cell not in self._copies:
                    self._copies[cell] = Array(self._device, value.shape, value.dtype)
                    self._refresh_copy(cell)
                residents[buffer] = self._copies[cell]
        placement = Placement(routine.plan, bound.sizes, residents)
        return Binding(placement, self._codes[routine], self._device, bound.sizes)

    def _refresh_copy(self, cell: VariableCell) -> None:
        value = cell.on(self._device)
        self._device.copy(address_of(self._copies[cell]), address_of(value), value.nbytes)

    def _launcher(self, ticks: Sequence[Call]) -> Launcher:
        places = {self._buffer: Place(FIXED_SLOT, address_of(self._header))}
        return self._context.backend.build(ticks).bind({}, places)

    def _time_ticks(self) -> float:
        """What one adds to the time of the step before it."""
        launch, spans = self._launcher([self._new_tick()] * _TICKS_IN_A_ROW), []
        for _ in range(_WARM_UPS + _FEWEST_RUNS):
            self._clear_log()
            launch([0, 0])
            _, nanoseconds = self._read_log(_TICKS_IN_A_ROW)
            spans.append(int(nanoseconds[-1] - nanoseconds[0]))
        return min(spans) * 1e-9 / (_TICKS_IN_A_ROW - 1)

    def _clear_log(self) -> None:
        header = np.array([0, self._entries.shape[0], address_of(self._entries)], np.int64)
        self._device.write(address_of(self._header), header)

    def _count(self) -> int:
        return int(self._device.read(address_of(self._header), 8).view(np.int64)[0])

    def _read_log(self, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        entries = self._device.read(address_of(self._entries), 16 * count).view(np.int64)
        return entries[::2].copy(), entries[1::2]


class _TimedJournal(Journal):
    def __init__(self, stopwatch: Stopwatch) -> None:
        super().__init__()
        self._stopwatch = stopwatch

    def answered(self, handover: Handover) -> None:
        self._stopwatch.close(handover)

    def _launch(
        self, ready: Ready, feeds: Sequence[int], out: Destinations | None
    ) -> tuple[Array, ...]:
        return self._stopwatch.launch(ready, feeds, out)

    def _blank(self) -> Journal:
        return _TimedJournal(self._stopwatch)
