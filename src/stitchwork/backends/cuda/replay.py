"""Runs launches: one by one the first time, and from then on as CUDA graphs.

A library call that touches a feed or a result stays outside, between graphs, since making the call
costs less than re-pointing it; but not in a profile, which would count the wait for the host as the
call's time. A collective always stays outside. Branches and loops need a graph, so they get one
at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TypeAlias

from cachetools import LRUCache

from stitchwork.backends.cuda.device import Gpu
from stitchwork.backends.cuda.driver import STREAM
from stitchwork.backends.cuda.graphs import Graph
from stitchwork.backends.cuda.launches import (
    CollectiveLaunch,
    ConditionalLaunch,
    KernelLaunch,
    Launch,
    LibraryLaunch,
    TickLaunch,
    moving_slots,
)
from stitchwork.compiler.backend import ARENA_SLOT
from stitchwork.storage.interruption import holding_ctrl_c

_FEWEST_NODES = 3
"""Fewer kernels are launched sooner than a graph of them is re-pointed and launched."""
_MOST_ARENAS = 4
"""Threads that run a plan at the same time have an arena each, and so graphs of their own."""

_Part: TypeAlias = KernelLaunch | LibraryLaunch | Graph


class Replay:
    def __init__(self, gpu: Gpu, launches: Sequence[Launch], assigns: bool) -> None:
        self._gpu, self._launches, self._assigns = gpu, launches, assigns
        self._by_arena: LRUCache[int, Sequence[_Part]] = LRUCache(_MOST_ARENAS)
        self._arena: int | None = None
        self._parts: Sequence[_Part] = [x for x in launches if not isinstance(x, ConditionalLaunch)]
        self._wants_graphs = len(self._parts) < len(launches)

    def __call__(self, addresses: Sequence[int]) -> None:
        with self._gpu.lock, self._gpu.context:
            if self._wants_graphs and addresses[ARENA_SLOT] != self._arena:
                self._move_to_arena(addresses)
            self._wants_graphs = True
            if self._assigns and len(self._parts) > 1:
                with holding_ctrl_c():  # Or only some of the variables might change.
                    self._enqueue(addresses)
            else:
                self._enqueue(addresses)

    def _enqueue(self, addresses: Sequence[int]) -> None:
        for part in self._parts:
            part.enqueue(addresses, STREAM)

    def _move_to_arena(self, addresses: Sequence[int]) -> None:
        arena = addresses[ARENA_SLOT]
        if arena not in self._by_arena:
            self._by_arena[arena] = self._capture(addresses)
        self._arena, self._parts = arena, self._by_arena[arena]

    def _capture(self, addresses: Sequence[int]) -> list[_Part]:
        parts: list[_Part] = []
        is_timed = any(isinstance(launch, TickLaunch) for launch in self._launches)
        stretches = groupby(self._launches, lambda launch: _stays_outside(launch, is_timed))
        for stays_outside, group in stretches:
            launches = list(group)
            kernels = [x for x in launches if isinstance(x, KernelLaunch)]
            if stays_outside:
                parts += [x for x in launches if isinstance(x, LibraryLaunch)]
            elif len(kernels) == len(launches) < _FEWEST_NODES:
                parts += kernels
            else:
                parts.append(Graph(self._gpu, launches, addresses))
        return parts


def _stays_outside(launch: Launch, is_timed: bool) -> bool:
    if isinstance(launch, CollectiveLaunch):
        return True
    return isinstance(launch, LibraryLaunch) and bool(moving_slots(launch)) and not is_timed
