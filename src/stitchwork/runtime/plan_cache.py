"""The plans of one phase, and their bindings: compiled when none fits, and dropped when stale."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import LRUCache

from stitchwork.compiler.listing import list_steps
from stitchwork.compiler.nan_checks import with_nan_checks
from stitchwork.compiler.phases import Fed, Handover, Phase, specialize
from stitchwork.compiler.program import Feed, Program
from stitchwork.errors import GraphError
from stitchwork.loops.guards import Guards, recording_guards
from stitchwork.runtime.context import Context
from stitchwork.runtime.routine import BoundRoutine, Routine
from stitchwork.runtime.signature import Pattern, Signature
from stitchwork.storage.locks import new_lock

MOST_PLANS = 16
MOST_BINDINGS = 128


@dataclass(frozen=True, eq=False)
class Variant:
    pattern: Pattern
    guards: Guards
    routine: Routine
    handover: Handover | None


class Ready(NamedTuple):
    bound: BoundRoutine
    handover: Handover | None


class PlanCache:
    def __init__(
        self,
        phase: Phase,
        context: Context,
        purpose: str,
        check: Callable[[Signature], None] | None,
    ) -> None:
        """`purpose` says why it first compiles. `check` sees each new signature."""
        self._phase, self._context, self._purpose, self._check = phase, context, purpose, check
        self.variants: list[Variant] = []
        """The least recently bound comes first."""
        self.bindings: LRUCache[Signature, Ready] = LRUCache(MOST_BINDINGS)
        self._recent: tuple[Signature, Ready] | None = None
        """The last of the bindings to be used. A comparison finds it, with no lock and no hash."""
        self._lock = new_lock()
        self._compiling = new_lock()
        """Guards the variants, so that a signature that is bound waits for no compilation."""

    def ready_for(self, signature: Signature) -> Ready:
        if (recent := self._recent) and recent[0] == signature:
            return recent[1]
        with self._lock:
            if ready := self.bindings.get(signature):
                self._recent = signature, ready
                return ready
        if self._check:
            self._check(signature)
        with self._compiling:
            return self._remember(signature)

    def specialize(self, signature: Signature) -> None:
        """Give this signature a plan of its own, without symbols."""
        with self._compiling:
            patterns = [variant.pattern for variant in self.variants]
            if not any(p.example == signature and not p.symbol_count for p in patterns):
                self._compile(Pattern.exactly(signature), "these shapes were declared")
                self._remember(signature)

    def _remember(self, signature: Signature) -> Ready:
        ready = self._bind(signature)
        with self._lock:
            self.bindings[signature], self._recent = ready, (signature, ready)
        return ready

    def _bind(self, signature: Signature) -> Ready:
        # Of the plans that fit, the one with the fewest symbols is the fastest.
        for variant in sorted(self.variants, key=lambda variant: variant.pattern.symbol_count):
            if (sizes := variant.pattern.match(signature, variant.guards)) is not None:
                self.variants.sort(key=lambda other: other is variant)
                break
        else:
            pattern = Pattern.covering(signature, [v.pattern for v in self.variants])
            variant = self._compile(pattern, self._why_none_fits(signature))
            sizes = variant.pattern.match(signature, variant.guards)
            assert sizes is not None, "a plan's guards hold for the sizes it was made with"
        return Ready(BoundRoutine(variant.routine, sizes), variant.handover)

    def _why_none_fits(self, signature: Signature) -> str:
        if not self.variants:
            return self._purpose
        if any(variant.pattern.match(signature, {}) is not None for variant in self.variants):
            return "the sizes break an assumption of the earlier plans"
        if any(variant.pattern.has_form_of(signature) for variant in self.variants):
            return "a size has changed"
        return "a feed has a new rank, layout or alignment"

    def _compile(self, pattern: Pattern, reason: str) -> Variant:
        start, backend = time.perf_counter(), self._context.backend
        with recording_guards() as guards:
            program, handover = self._specialize(pattern)
            routine = Routine(program, self._context)
        variant = Variant(pattern, guards, routine, handover)
        self.variants = [*self.variants, variant][-MOST_PLANS:]
        steps, seconds = list_steps(routine.plan.steps), time.perf_counter() - start
        shapes = [_shown(feed) for feed in self._feeds(pattern)]
        what = f"{len(steps)} steps for [{', '.join(shapes)}] on {backend.name}"
        self._context.report(f"compiled {what} in {seconds:.2f} s: {reason}", steps)
        return variant

    def _feeds(self, pattern: Pattern) -> Sequence[Fed]:
        return list(pattern.feeds([slot.dtype for slot in self._phase.slots]))

    def _specialize(self, pattern: Pattern) -> tuple[Program, Handover | None]:
        debugs = self._context.backend.options.debug_nans
        try:
            program, handover = specialize(
                self._phase, self._feeds(pattern), makes_sweeps=not debugs
            )
        except GraphError:
            if pattern.symbol_count:
                self._specialize(Pattern.exactly(pattern.example))  # Fails in plain numbers.
            raise
        return with_nan_checks(program) if debugs else program, handover


def _shown(feed: Fed) -> str:
    return str(feed.type if isinstance(feed, Feed) else feed)
