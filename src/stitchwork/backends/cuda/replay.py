"""Runs a binding's launches: one by one the first time, and from then on as CUDA graphs.

A graph has its pointers baked in, while feeds and results move with every run. Our own kernels'
nodes are pointed at the new addresses. A library's arguments are opaque, so those of its calls
that touch a feed or a result stay outside, between graphs.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from cachetools import LRUCache
from cuda.bindings import driver as cuda

from stitchwork.backends.cuda.device import Gpu
from stitchwork.backends.cuda.driver import STREAM, check
from stitchwork.backends.cuda.launches import KernelLaunch, Launch
from stitchwork.compiler.backend import ARENA_SLOT

_FEWEST_NODES = 3
"""Fewer kernels are launched sooner than a graph of them is re-pointed and launched."""
_MOST_ARENAS = 4
"""Threads that run a plan at the same time have an arena each, and so graphs of their own."""


class Replay:
    def __init__(self, gpu: Gpu, launches: Sequence[Launch]) -> None:
        self._gpu, self._launches = gpu, launches
        self._has_run = False
        self._by_arena: LRUCache[int, Sequence[Launch | Graph]] = LRUCache(_MOST_ARENAS)
        self._arena: int | None = None
        self.parts: Sequence[Launch | Graph] = launches

    def __call__(self, addresses: Sequence[int]) -> None:
        with self._gpu.lock, self._gpu.context:
            if self._has_run and addresses[ARENA_SLOT] != self._arena:
                self._move_to_arena(addresses)
            self._has_run = True
            for part in self.parts:
                part.enqueue(addresses, STREAM)

    def _move_to_arena(self, addresses: Sequence[int]) -> None:
        arena = addresses[ARENA_SLOT]
        if arena not in self._by_arena:
            self._by_arena[arena] = self._capture(addresses)
        self._arena, self.parts = arena, self._by_arena[arena]

    def _capture(self, addresses: Sequence[int]) -> list[Launch | Graph]:
        parts: list[Launch | Graph] = []
        for is_capturable, group in groupby(self._launches, _is_capturable):
            launches = list(group)
            are_few = len(launches) < _FEWEST_NODES
            if not is_capturable or (are_few and all(type(x) is KernelLaunch for x in launches)):
                parts += launches
            else:
                parts.append(Graph(self._gpu, launches, addresses))
        return parts


def _moving_slots(launch: Launch) -> set[int]:
    return {slot for slot, _ in launch.places if slot > ARENA_SLOT}


def _is_capturable(launch: Launch) -> bool:
    return isinstance(launch, KernelLaunch) or not _moving_slots(launch)


class Graph:
    def __init__(self, gpu: Gpu, launches: Sequence[Launch], addresses: Sequence[int]) -> None:
        gpu.collect()
        self._launches = launches  # They keep alive the code and the memory that the nodes use.
        self._addresses = addresses
        self._users: dict[int, list[tuple[KernelLaunch, Any, Any]]] = defaultdict(list)
        """For each slot that moves, its launches with their nodes and those nodes' parameters."""
        stream = gpu.capture_stream
        mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        check(cuda.cuStreamBeginCapture(stream, mode))
        try:
            for launch in launches:
                launch.enqueue(addresses, stream)
                if isinstance(launch, KernelLaunch) and (slots := _moving_slots(launch)):
                    user = launch, _last_node(stream), launch.node_parameters()
                    for slot in slots:
                        self._users[slot].append(user)
        finally:
            captured = cuda.cuStreamEndCapture(stream)
        graph = check(captured)
        gpu.release_with(self, functools.partial(cuda.cuGraphDestroy, graph))
        self._executable = check(cuda.cuGraphInstantiate(graph, 0))
        gpu.release_with(self, functools.partial(cuda.cuGraphExecDestroy, self._executable))

    def enqueue(self, addresses: Sequence[int], stream: Any) -> None:
        before = self._addresses
        moved = {
            user[0]: user
            for slot, users in self._users.items()
            if addresses[slot] != before[slot]
            for user in users
        }
        # If this is cut short, no address counts as known.
        self._addresses = [-1] * len(addresses)
        for launch, node, parameters in moved.values():
            launch.point_at(addresses)
            check(cuda.cuGraphExecKernelNodeSetParams(self._executable, node, parameters))
        self._addresses = addresses
        check(cuda.cuGraphLaunch(self._executable, stream))


def _last_node(stream: Any) -> Any:
    returned = cuda.cuStreamGetCaptureInfo(stream)
    check(returned)
    (node,) = returned[4]
    return cuda.CUgraphNode(int(node))
