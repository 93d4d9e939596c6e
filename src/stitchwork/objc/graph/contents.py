"""What an `MPSGraph` holds. Programs subclass that, so its own private names are left to them."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from cachetools import LRUCache

import stitchwork as sw
from stitchwork.objc.bridge.objects import expect
from stitchwork.objc.graph.arguments import tensor
from stitchwork.objc.graph.settings import options_key
from stitchwork.objc.graph.tensors import MPSGraphOperation, MPSGraphTensor

_MOST_EXECUTABLES = 32


class Contents:
    def __init__(self) -> None:
        self.native = sw.Graph()
        self.tensors: dict[sw.Tensor, MPSGraphTensor] = {}
        self.integers: dict[sw.Tensor, list[int]] = {}
        self.placeholders: list[sw.Tensor] = []
        self.open_blocks = 0
        self._executables: LRUCache[Any, sw.Executable] = LRUCache(_MOST_EXECUTABLES)
        self._lock = threading.Lock()

    def own(self, tensors: Any) -> tuple[sw.Tensor, ...]:
        natives = tuple(tensor(x, "a feed or a target") for x in _listed(tensors, MPSGraphTensor))
        if not all(x in self.tensors for x in natives):
            raise sw.GraphError("a tensor belongs to another graph")
        return natives

    def fed(self, feeds: Any) -> tuple[tuple[sw.Tensor, ...], list[Any]]:
        """The placeholders in the order of their creation, and what is given for each."""
        given = {} if feeds is None else expect(feeds, Mapping, "the feeds")
        by_tensor = dict(zip(self.own(list(given)), given.values(), strict=True))
        inputs = tuple(x for x in self.placeholders if x in by_tensor)
        for x in by_tensor.keys() - inputs:
            raise sw.FeedError(f"{x!r} is not a placeholder, and cannot be fed")
        return inputs, [by_tensor[x] for x in inputs]

    def executable(
        self,
        inputs: tuple[sw.Tensor, ...],
        outputs: tuple[sw.Tensor, ...],
        updates: tuple[sw.Operation, ...],
        device: str,
        options: dict[str, Any],
    ) -> sw.Executable:
        key = inputs, outputs, updates, device, options_key(options)
        with self._lock:
            if key not in self._executables:
                self._executables[key] = sw.compile(
                    inputs, outputs, updates=updates, device=device, **options
                )
            found: sw.Executable = self._executables[key]
        return found


def as_updates(operations: Any) -> tuple[sw.Operation, ...]:
    return tuple(x._as_update() for x in _listed(operations, MPSGraphOperation))


def _listed(items: Any, kind: type[Any]) -> Sequence[Any]:
    """Nil is an empty list."""
    items = [] if items is None else expect(items, Collection, f"a list of {kind.__name__}")
    return [expect(item, kind, "each of the list") for item in items]
