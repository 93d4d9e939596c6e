"""From timed runs to a profile."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stitchwork.compiler.backend import Step, all_work, needs_host
from stitchwork.compiler.costs import arithmetic_type, cost_of
from stitchwork.compiler.phases import Handover
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import ShapedType
from stitchwork.loops.dtypes import DType
from stitchwork.runtime.context import Context
from stitchwork.runtime.inspection.ceilings import Ceilings, ceilings_of
from stitchwork.runtime.inspection.explanation import explain
from stitchwork.runtime.inspection.profile import Bound, Calls, Profile, ProfiledStep
from stitchwork.runtime.inspection.stopwatch import Log, Span, Stopwatch
from stitchwork.runtime.procedure import Procedure
from stitchwork.storage.dlpack import Strided

MOST_TRACED_CALLS = 2000
"""Of each step. They keep the trace of a long loop small enough to open."""


class _Demand:
    """What one call of a kernel asks of the device. In a host's loop, sizes may vary by trip."""

    def __init__(self) -> None:
        self.dtype, self._calls, self._bytes, self._flops = DType.float32, 0, 0, 0

    def add(self, calls: int, bytes_moved: int, flops: int) -> None:
        self._calls += calls
        self._bytes += calls * bytes_moved
        self._flops += calls * flops

    @property
    def bytes_moved(self) -> float:
        return self._bytes / self._calls

    @property
    def flops(self) -> float:
        return self._flops / self._calls


def profile(
    procedure: Procedure,
    context: Context,
    inputs: Sequence[Tensor],
    feeds: Sequence[Strided],
    runs: int | None,
) -> Profile:
    stopwatch = Stopwatch(procedure, context)
    laps, log = stopwatch.laps(feeds, runs)
    types = [ShapedType(x.shape, x.dtype) for x in feeds]
    explanation, outline = explain(stopwatch.journal, context.backend, inputs, types)
    demands = _demands(stopwatch)
    dtypes = dict.fromkeys(demand.dtype for demand in demands.values() if demand.flops)
    ceilings = ceilings_of(context.backend, dtypes)

    steps, spans = [], {}
    for record, subject in zip(explanation.steps, outline.subjects, strict=True):
        step = ProfiledStep(**vars(record), calls=None, seconds=None)
        if span := stopwatch.spans.get(subject):
            spans[step.number] = span
            seconds = statistics.median(lap.seconds_in(span) for lap in laps)
            step = replace(step, calls=int(laps[-1].counts[span.start]), seconds=seconds)
        steps.append(_on_roofline(step, demands[subject], ceilings) if subject in demands else step)
    seconds, calls = statistics.median(lap.seconds for lap in laps), _calls(log, spans)
    device = explanation.device
    return Profile(device, len(laps), seconds, ceilings, tuple(steps), explanation, calls)


def _demands(stopwatch: Stopwatch) -> Mapping[Step | Handover, _Demand]:
    demands: dict[Step | Handover, _Demand] = defaultdict(_Demand)
    for (routine, sizes), uses in stopwatch.uses.items():
        for step in all_work(routine.plan.steps):
            if step in stopwatch.spans and not needs_host(step):
                demands[step].dtype = arithmetic_type(step)
                demands[step].add(uses, *cost_of(step, dict(sizes)))
    return demands


def _on_roofline(step: ProfiledStep, demand: _Demand, ceilings: Ceilings) -> ProfiledStep:
    if not step.calls:
        return step
    floors: dict[Bound, float] = {
        "memory": demand.bytes_moved / ceilings.bytes_per_second,
        "compute": demand.flops and demand.flops / ceilings.flops_per_second[demand.dtype],
        "latency": ceilings.latency,
    }
    step = replace(step, bound=(bound := max(floors, key=floors.__getitem__)))
    if not (step.calls and step.seconds):  # It was quicker than the clock can tell.
        return step
    each = step.seconds / step.calls
    return replace(
        step,
        bytes_per_second=demand.bytes_moved / each,
        flops_per_second=demand.flops / each,
        roofline_fraction=floors[bound] / each,
    )


def _calls(log: Log, spans: Mapping[int, Span]) -> Calls:
    order = np.argsort(log.numbers, kind="stable")
    numbers, seconds = log.numbers[order], log.seconds[order]

    def times(tick: int) -> list[float]:
        first, last = np.searchsorted(numbers, [tick, tick + 1])
        return list(seconds[first:last][:MOST_TRACED_CALLS].tolist())

    return {k: list(zip(times(x.start), times(x.end), strict=True)) for k, x in spans.items()}
