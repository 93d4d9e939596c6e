"""A plan made concrete: its code built once, then bound to each set of sizes, then run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby

from stitchwork.compiler.arena import plan_arena
from stitchwork.compiler.backend import (
    ARENA_SLOT,
    FIXED_SLOT,
    Backend,
    Call,
    Code,
    Conditional,
    Launcher,
    Place,
    Step,
    needs_host,
)
from stitchwork.compiler.plan import Plan
from stitchwork.compiler.program import Feed
from stitchwork.loops.buffers import Buffer
from stitchwork.loops.integers import SettledSizes, Sizes, evaluate
from stitchwork.runtime.host_steps import HostCall, HostConditional
from stitchwork.storage.array import Array, address_of
from stitchwork.storage.device import Device


class Arenas:
    """Memory for temporaries. Each run in flight leases a block, which grows as needed."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._idle: list[tuple[int, int, object]] = []
        self.give_back = self._idle.append

    def lease(self, nbytes: int) -> tuple[int, int, object]:
        """A block's size, its address and its owner."""
        try:
            block = self._idle.pop()
            if block[0] >= nbytes:
                return block
            # Leave room to grow, so that slowly rising sizes do not move the arena every time.
            nbytes = max(nbytes, block[0] + block[0] // 4)
            del block
        except IndexError:
            pass
        return nbytes, *self._device.allocate(nbytes)


def build(steps: Sequence[Step], backend: Backend) -> list[Code]:
    """Stretches of native steps, with the yields to the host between them."""

    def is_native(step: Step) -> bool:
        return not needs_host(step) and (
            backend.runs_conditionals or not isinstance(step, Conditional)
        )

    def on_host(step: Step) -> Code:
        if isinstance(step, Conditional):
            return HostConditional(step, [build(b, backend) for b in step.bodies], backend.device)
        assert isinstance(step, Call)
        return HostCall(step, backend.device)

    codes: list[Code] = []
    for are_native, group in groupby(steps, is_native):
        stretch = list(group)
        codes += [backend.build(stretch)] if are_native else map(on_host, stretch)
    return codes


class Binding:
    def __init__(
        self,
        plan: Plan,
        codes: Sequence[Code],
        device: Device,
        sizes: Sizes,
        residents: Mapping[Buffer, Array],
    ) -> None:
        """`residents` holds the constants, variables and folded values, which stay in place."""
        self.residents = residents
        self._device, sizes = device, SettledSizes(sizes)
        self.result_types = [
            (tuple(evaluate(extent, sizes) for extent in result.extents), result.dtype)
            for result in plan.results.values()
        ]
        offsets, self._arena_bytes = plan_arena(plan.temporaries, sizes)
        first_result = ARENA_SLOT + 1
        first_feed = first_result + len(plan.results)
        places = {buffer: Place(ARENA_SLOT, offset) for buffer, offset in offsets.items()}
        places |= {buffer: Place(FIXED_SLOT, address_of(x)) for buffer, x in residents.items()}
        places |= {buffer: Place(slot, 0) for slot, buffer in enumerate(plan.results, first_result)}
        for buffer, op in plan.sources.items():
            if isinstance(op, Feed):
                places[buffer] = Place(first_feed + op.number, 0)
        self._launchers: list[Launcher] = [code.bind(sizes, places) for code in codes]

    def new_results(self) -> tuple[Array, ...]:
        return tuple([Array(self._device, shape, dtype) for shape, dtype in self.result_types])

    def run(self, feeds: Sequence[int], results: Sequence[Array], arenas: Arenas) -> None:
        arena = arenas.lease(self._arena_bytes)
        try:
            addresses = [0, arena[1], *map(address_of, results), *feeds]
            for launch in self._launchers:
                launch(addresses)
        finally:
            arenas.give_back(arena)
