"""The plans that a run has gone through."""

from __future__ import annotations

from collections.abc import Sequence

from stitchwork.compiler.phases import Handover
from stitchwork.runtime.destinations import Destinations
from stitchwork.runtime.plan_cache import Ready
from stitchwork.runtime.routine import Routine
from stitchwork.storage.array import Array


class Journal:
    """A procedure runs its plans through one of these. A subclass may run them in its own way."""

    def __init__(self, *plans: Ready) -> None:
        self.plans: dict[Routine, Ready] = {ready.bound.routine: ready for ready in plans}
        """In the order of their first use, and at the sizes of their last."""
        self.loops: dict[Handover, Journal] = {}
        """Of the loops that the host has driven, each for all its trips."""

    def run(
        self, ready: Ready, feeds: Sequence[int], out: Destinations | None = None
    ) -> tuple[Array, ...]:
        self.plans[ready.bound.routine] = ready
        return self._launch(ready, feeds, out)

    def within(self, handover: Handover) -> Journal:
        if handover not in self.loops:
            self.loops[handover] = self._blank()
        return self.loops[handover]

    def answered(self, handover: Handover) -> None:
        """Called when the host has done what a plan has handed over to it."""

    def _launch(
        self, ready: Ready, feeds: Sequence[int], out: Destinations | None
    ) -> tuple[Array, ...]:
        return ready.bound.run(feeds, out)

    def _blank(self) -> Journal:
        return Journal()


class Rehearsal(Journal):
    """Runs only what it takes to find all the plans. That leaves out the one that assigns."""

    def _launch(
        self, ready: Ready, feeds: Sequence[int], out: Destinations | None
    ) -> tuple[Array, ...]:
        return ready.bound.run(feeds) if ready.handover else ()
