"""`MPSGraph`: compiling and running. Its ops come from the tables in `families/`."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

from cachetools import LRUCache

import stitchwork as sw
from stitchwork.objc.bridge.objects import expect
from stitchwork.objc.bridge.values import NSArray, NSDictionary
from stitchwork.objc.graph import families, recording
from stitchwork.objc.graph.executable import MPSGraphExecutable
from stitchwork.objc.graph.running import Submission, default_queue
from stitchwork.objc.graph.settings import (
    SYNCHRONIZE_RESULTS,
    MPSGraphExecutionDescriptor,
    compile_options,
    given_or_default,
    options_key,
)
from stitchwork.objc.graph.tensor_data import device_name
from stitchwork.objc.graph.tensors import (
    MPSGraphObject,
    MPSGraphOperation,
    MPSGraphShapedType,
    MPSGraphTensor,
)

_MOST_EXECUTABLES = 32


class MPSGraph(MPSGraphObject):
    """A graph. A run compiles what its targets need, the first time that it has those targets."""

    _properties = {"options": SYNCHRONIZE_RESULTS}

    def init(self) -> Self:
        self._native = sw.Graph()
        self._tensors: dict[sw.Tensor, MPSGraphTensor] = {}
        self._integers: dict[sw.Tensor, list[int]] = {}
        self._placeholders: list[sw.Tensor] = []
        self._open_blocks = 0
        self._executables: LRUCache[Any, sw.Executable] = LRUCache(_MOST_EXECUTABLES)
        self._lock = threading.Lock()
        return self

    def placeholderTensors(self) -> NSArray:
        return NSArray.arrayWithArray_(self._tensors[x] for x in self._placeholders)

    def compileWithDevice_feeds_targetTensors_targetOperations_compilationDescriptor_(
        self, device: Any, feeds: Any, tensors: Any, operations: Any, descriptor: Any
    ) -> MPSGraphExecutable:
        inputs, types = self._fed(feeds)
        outputs, updates = self._own(tensors), self._updates(operations)
        options = compile_options(descriptor, self.options())
        native = sw.compile(
            inputs, outputs, updates=updates, device=device_name(device), wait=False, **options
        )
        executable = MPSGraphExecutable.alloc()._of([native], self._tensors, options)
        executable.setOptions_(self.options())
        executable._types = [expect(x, MPSGraphShapedType, "a feed's type")._native for x in types]
        executable._compile_ahead(native, executable._types, descriptor)
        return executable

    def runWithFeeds_targetTensors_targetOperations_(
        self, feeds: Any, tensors: Any, operations: Any
    ) -> Any:
        run = self.runWithMTLCommandQueue_feeds_targetTensors_targetOperations_
        return run(default_queue(), feeds, tensors, operations)

    def runWithMTLCommandQueue_feeds_targetTensors_targetOperations_(
        self, queue: Any, feeds: Any, tensors: Any, operations: Any
    ) -> Any:
        return self._run(_WAITING, queue, None, feeds, operations, tensors)

    def runWithMTLCommandQueue_feeds_targetOperations_resultsDictionary_(
        self, queue: Any, feeds: Any, operations: Any, results: Any
    ) -> None:
        self._run(_WAITING, queue, None, feeds, operations, results=results)

    def runAsyncWithFeeds_targetTensors_targetOperations_executionDescriptor_(
        self, feeds: Any, tensors: Any, operations: Any, descriptor: Any
    ) -> Any:
        return self._run(
            Submission.to_queue, default_queue(), descriptor, feeds, operations, tensors
        )

    def runAsyncWithMTLCommandQueue_feeds_targetTensors_targetOperations_executionDescriptor_(
        self, queue: Any, feeds: Any, tensors: Any, operations: Any, descriptor: Any
    ) -> Any:
        return self._run(Submission.to_queue, queue, descriptor, feeds, operations, tensors)

    def runAsyncWithMTLCommandQueue_feeds_targetOperations_resultsDictionary_executionDescriptor_(
        self, queue: Any, feeds: Any, operations: Any, results: Any, descriptor: Any
    ) -> None:
        self._run(Submission.to_queue, queue, descriptor, feeds, operations, results=results)

    def encodeToCommandBuffer_feeds_targetTensors_targetOperations_executionDescriptor_(
        self, commands: Any, feeds: Any, tensors: Any, operations: Any, descriptor: Any
    ) -> Any:
        return self._run(Submission.to_buffer, commands, descriptor, feeds, operations, tensors)

    def encodeToCommandBuffer_feeds_targetOperations_resultsDictionary_executionDescriptor_(
        self, commands: Any, feeds: Any, operations: Any, results: Any, descriptor: Any
    ) -> None:
        self._run(Submission.to_buffer, commands, descriptor, feeds, operations, results=results)

    def _run(
        self,
        submit: Callable[[Any, Any], Submission],
        place: Any,
        descriptor: Any,
        feeds: Any,
        operations: Any,
        tensors: Any = None,
        results: Any = None,
    ) -> Any:
        """The targets are `tensors`, or the keys of `results`."""
        descriptor = given_or_default(descriptor, MPSGraphExecutionDescriptor)
        submission, (inputs, data) = submit(place, descriptor), self._fed(feeds)
        destinations = (
            None if results is None else list(expect(results, Mapping, "the results").values())
        )
        outputs = tuple(dict.fromkeys(self._own(tensors if results is None else list(results))))
        updates = self._updates(operations)
        options = compile_options(descriptor.compilationDescriptor(), self.options())
        key = inputs, outputs, updates, submission.device, options_key(options)
        with self._lock:
            if key not in self._executables:
                self._executables[key] = sw.compile(
                    inputs, outputs, updates=updates, device=submission.device, **options
                )
            executable = self._executables[key]
        keys = [self._tensors[y] for y in outputs]
        return submission.run(
            executable, data, destinations, lambda ys: NSDictionary(zip(keys, ys, strict=True))
        )

    def _own(self, tensors: Any) -> tuple[sw.Tensor, ...]:
        natives = tuple(recording.unwrapped(x) for x in _listed(tensors, MPSGraphTensor))
        if not all(x in self._tensors for x in natives):
            raise sw.GraphError("a tensor belongs to another graph")
        return natives

    def _fed(self, feeds: Any) -> tuple[tuple[sw.Tensor, ...], list[Any]]:
        """The placeholders in the order of their creation, and what is given for each."""
        given = {} if feeds is None else expect(feeds, Mapping, "the feeds")
        by_tensor = dict(zip(self._own(list(given)), given.values(), strict=True))
        inputs = tuple(x for x in self._placeholders if x in by_tensor)
        for x in by_tensor.keys() - inputs:
            raise sw.FeedError(f"{x!r} is not a placeholder, and cannot be fed")
        return inputs, [by_tensor[x] for x in inputs]

    def _updates(self, operations: Any) -> tuple[sw.Operation, ...]:
        return tuple(x._as_update() for x in _listed(operations, MPSGraphOperation))


_WAITING = functools.partial(Submission.to_queue, waits=True)


def _listed(items: Any, kind: type[Any]) -> Sequence[Any]:
    """Nil is an empty list."""
    items = [] if items is None else expect(items, Collection, f"a list of {kind.__name__}")
    return [expect(item, kind, "each of the list") for item in items]


for _family in pkgutil.iter_modules(families.__path__):
    importlib.import_module(f"{families.__name__}.{_family.name}")
for _name, _method in recording.METHODS.items():
    setattr(MPSGraph, _name, _method)
