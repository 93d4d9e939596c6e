"""Where a plan's buffers lie."""

from __future__ import annotations

from collections.abc import Mapping

from stitchwork.compiler.arena import plan_arena
from stitchwork.compiler.backend import ARENA_SLOT, FIXED_SLOT, Place
from stitchwork.compiler.plan import Plan
from stitchwork.compiler.program import Feed
from stitchwork.loops.buffers import Buffer
from stitchwork.loops.integers import SettledSizes, Sizes, evaluate
from stitchwork.storage.array import Array, address_of


class Placement:
    def __init__(self, plan: Plan, sizes: Sizes, residents: Mapping[Buffer, Array]) -> None:
        """`residents` holds the constants, variables and folded values, which stay in place."""
        self.plan, self._residents, sizes = plan, residents, SettledSizes(sizes)
        offsets, self.arena_bytes = plan_arena(plan.temporaries, sizes)
        self._rooms = {buffer.size: evaluate(buffer.size, sizes) for buffer in offsets}
        first_result = ARENA_SLOT + 1
        first_feed = first_result + len(plan.results)
        places = {buffer: Place(ARENA_SLOT, offset) for buffer, offset in offsets.items()}
        places |= {buffer: Place(FIXED_SLOT, address_of(x)) for buffer, x in residents.items()}
        places |= {buffer: Place(slot, 0) for slot, buffer in enumerate(plan.results, first_result)}
        for buffer, op in plan.sources.items():
            if isinstance(op, Feed):
                places[buffer] = Place(first_feed + op.number, 0)
        self.places: Mapping[Buffer, Place] = places

    def serves(self, sizes: Sizes, variables: Mapping[Buffer, Array]) -> bool:
        """Arenas never shrink, so smaller sizes lose nothing by keeping the places of larger."""
        is_current = all(self._residents[buffer] is x for buffer, x in variables.items())
        return is_current and all(evaluate(n, sizes) <= room for n, room in self._rooms.items())
