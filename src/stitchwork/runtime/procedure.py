"""Runs a pure function phase by phase. Between two, the host reads sizes or drives a loop."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from stitchwork.compiler.phases import Handover, Phase
from stitchwork.compiler.pure import Function, alone, has_collective
from stitchwork.errors import ShapeError
from stitchwork.graph.region import Region
from stitchwork.runtime.context import Context
from stitchwork.runtime.destinations import Destinations
from stitchwork.runtime.journal import Journal
from stitchwork.runtime.plan_cache import PlanCache, Ready
from stitchwork.runtime.signature import Signature
from stitchwork.storage.array import Array, memory_of
from stitchwork.storage.dlpack import Strided
from stitchwork.storage.interruption import stop_if_asked
from stitchwork.storage.locks import new_lock
from stitchwork.storage.world import world

_MOST_PHASES = 1024
_address = operator.attrgetter("address")


class _Numbers(NamedTuple):
    """Ints that were read back. They enter a signature as a feed's extents do."""

    shape: tuple[int, ...]
    strides: None = None
    address: int = 0


class Procedure:
    def __init__(
        self,
        function: Function,
        context: Context,
        purpose: str,
        check: Callable[[Signature], None] | None = None,
    ) -> None:
        self._context = context
        self.has_other_ranks = has_collective(function.region) and world().size > 1
        self.first = PlanCache(Phase.first(function), context, purpose, check)
        self._later: LRUCache[Phase, PlanCache] = LRUCache(_MOST_PHASES)
        self._sequels: WeakKeyDictionary[Handover, _Sequel] = WeakKeyDictionary()
        self._lock = new_lock()
        self._latest: tuple[Signature, Ready | Journal] | None = None

    def run(
        self, values: Sequence[Any], out: Destinations | None = None, journal: Journal | None = None
    ) -> tuple[Array, ...]:
        """Given a `journal`, it leaves the plans to that, and does not count as the latest run."""
        signature = self._signature(values)
        ready = self.first.ready_for(signature)
        with self._context.turn:
            if journal is not None:
                return self._run_phases(ready, values, out, journal)
            if ready.handover is None:  # Most runs, which are too short to pay for a journal.
                self._latest = signature, ready
                return ready.bound.run([*map(_address, values)], out)
            results = self._run_phases(ready, values, out, journal := Journal())
            self._latest = signature, journal
            return results

    def has_phases(self, values: Sequence[Any]) -> bool:
        return self.first.ready_for(self._signature(values)).handover is not None

    @property
    def latest(self) -> tuple[Signature, Journal] | None:
        """The feeds and the plans of the most recent run."""
        if self._latest is None:
            return None
        signature, plans = self._latest
        return signature, plans if isinstance(plans, Journal) else Journal(plans)

    def _run_phases(
        self, ready: Ready, values: Sequence[Any], out: Destinations | None, journal: Journal
    ) -> tuple[Array, ...]:
        while handover := ready.handover:
            values = [*values, *map(memory_of, journal.run(ready, [x.address for x in values]))]
            plans, driver = self._sequel(handover)
            asked = [values[k] for k in handover.asked]
            answer: Sequence[Any] = (
                driver.run(asked, journal.within(handover))
                if driver
                else [_Numbers(_read(asked[0], self._context))]
            )
            values = [*(values[k] for k in handover.kept), *answer]
            ready = plans.ready_for(self._signature(values))
            journal.answered(handover)
        return journal.run(ready, [x.address for x in values], out)

    def _signature(self, values: Sequence[Any]) -> Signature:
        alignment = self._context.device.alignment
        return tuple([(x.shape, x.strides, x.address % alignment == 0) for x in values])

    def _sequel(self, handover: Handover) -> _Sequel:
        with self._lock:
            if handover not in self._sequels:
                phase, subject = handover.following, f"the {handover.name} at {handover.site}"
                if phase not in self._later:
                    purpose = f"the shapes after {subject} depend on data"
                    self._later[phase] = PlanCache(phase, self._context, purpose, None)
                driver = _Driver(handover, self._context, subject) if handover.drive else None
                self._sequels[handover] = _Sequel(self._later[phase], driver)
            return self._sequels[handover]


class _Sequel(NamedTuple):
    plans: PlanCache
    driver: _Driver | None


class _Driver:
    """Runs a loop whose shapes change or depend on data, by calling its body once a trip."""

    def __init__(self, handover: Handover, context: Context, subject: str) -> None:
        assert handover.drive is not None
        loop, may_settle, backward = handover.drive

        def procedure(region: Region, purpose: str) -> Procedure:
            presets = {region.inputs[k]: x for k, x in handover.presets.items()}
            return Procedure(Function(region, presets=presets), context, purpose)

        self._context, self._carried = context, loop.carried
        self._inputs = len(loop.body.inputs) - len(handover.presets)
        self._trip = procedure(loop.body, f"the host drives {subject}")
        self._back = backward and procedure(backward.trip, f"the host drives {subject}")
        settled = f"the shapes in {subject} have settled"
        self._rest = procedure(alone(loop, handover.site), settled) if may_settle else None

    def run(self, values: Sequence[Strided], journal: Journal) -> Sequence[Strided]:
        def call(procedure: Procedure, *values: Strided) -> list[Strided]:
            return [memory_of(result) for result in procedure.run(values, None, journal)]

        state, captured = values[: self._carried], values[self._carried : self._inputs]
        tape = []
        while _read(state[0], self._context)[0]:
            stop_if_asked()
            tape += [state] if self._back else []
            shapes, state = [x.shape for x in state], call(self._trip, *state, *captured)
            if self._rest and shapes == [x.shape for x in state]:
                return call(self._rest, *state, *captured)
        if not self._back:
            return state
        gradients = values[self._inputs :]
        while tape:
            stop_if_asked()
            gradients = call(self._back, *tape.pop(), *captured, *gradients)
        return gradients


def _read(x: Strided, context: Context) -> tuple[int, ...]:
    raw = context.device.read(x.address, math.prod(x.shape) * x.dtype.itemsize)
    values = tuple(map(int, raw.view(x.dtype.numpy)))
    if any(value >= 2**63 for value in values):
        raise ShapeError(f"an axis, a size or a step must be below 2**63, not {max(values)}")
    return values
