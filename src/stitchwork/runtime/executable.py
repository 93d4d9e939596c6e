"""Compiling a graph, and running it."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cachetools import LRUCache

from stitchwork.compiler.plan import make_plan, optimize
from stitchwork.compiler.program import Program
from stitchwork.compiler.specialize import specialize
from stitchwork.errors import FeedError, GraphError
from stitchwork.graph.node import Operation, needed_by
from stitchwork.graph.sources import Placeholder
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.guards import Guards, recording_guards
from stitchwork.ops.arguments import as_list
from stitchwork.runtime.binding import Arenas
from stitchwork.runtime.devices import backend_for
from stitchwork.runtime.feeds import adopt, check_shape, describe
from stitchwork.runtime.routine import BoundRoutine, Routine
from stitchwork.runtime.signature import Pattern, Signature
from stitchwork.storage.array import Array
from stitchwork.storage.locks import new_lock

_log = logging.getLogger("stitchwork")

MOST_PLANS = 16
MOST_BINDINGS = 128
MOST_EXECUTABLES_PER_GRAPH = 32


class _Variant(NamedTuple):
    pattern: Pattern
    guards: Guards
    routine: Routine


class Executable:
    """A compiled function of a graph's placeholders, made by `sw.compile`.

    Call it with one value per input, by position or by name. It returns a tuple of arrays.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        updates: Sequence[Operation],
        device: str | None,
    ) -> None:
        self._inputs, self._outputs, self._updates = _checked(inputs, outputs, updates)
        self._backend = backend_for(device)
        self._arenas = Arenas(self._backend.device)
        self._variants: list[_Variant] = []
        """The least recently bound comes first."""
        self._bound: LRUCache[Signature, BoundRoutine] = LRUCache(MOST_BINDINGS)
        self._lock = new_lock()

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self._outputs

    @property
    def device(self) -> str:
        """Where it runs: "cpu", "cuda:N" or "reference"."""
        return self._backend.name

    def __call__(self, /, *values: Any, **named: Any) -> tuple[Array, ...]:
        if named or len(values) != len(self._inputs):
            values = self._in_order(values, named)
        device = self._backend.device
        feeds = [adopt(x, value, device) for x, value in zip(self._inputs, values, strict=True)]
        signature = tuple(
            [(feed.shape, feed.strides, device.is_aligned(feed.address)) for feed in feeds]
        )
        results = self._bound_for(signature).run([feed.address for feed in feeds], self._arenas)
        device.borrow(feeds)
        return results

    def __repr__(self) -> str:
        inputs, outputs = ([x.type for x in side] for side in (self._inputs, self._outputs))
        return f"<Executable {inputs} -> {outputs} on {self.device}>"

    def _in_order(self, values: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        if len(values) > len(self._inputs):
            raise FeedError(f"got {len(values)} feeds for {len(self._inputs)} placeholders")
        fed = dict(zip(self._inputs, values, strict=False))
        for name, value in named.items():
            matches = [x for x in self._inputs if x.name == name]
            if len(matches) != 1:
                names = [x.name for x in self._inputs]
                raise FeedError(
                    f"{len(matches)} placeholders are named {name!r}; there are {names}"
                )
            if matches[0] in fed:
                raise FeedError(f"{describe(matches[0])} was fed twice")
            fed[matches[0]] = value
        _require_fed(self._inputs, fed)
        return tuple(fed[x] for x in self._inputs)

    def _bound_for(self, signature: Signature) -> BoundRoutine:
        with self._lock:
            try:
                return self._bound[signature]
            except KeyError:
                pass
            for x, (shape, _, _) in zip(self._inputs, signature, strict=True):
                check_shape(x, shape)
            bound = self._bound[signature] = self._bind(signature)
            return bound

    def _bind(self, signature: Signature) -> BoundRoutine:
        # Of the plans that fit, the one with the fewest symbols is the fastest.
        for variant in sorted(self._variants, key=lambda variant: variant.pattern.symbol_count):
            if (sizes := variant.pattern.match(signature, variant.guards)) is not None:
                self._variants.sort(key=lambda other: other is variant)
                return BoundRoutine(variant.routine, sizes)
        variant = self._compile(Pattern.covering(signature, [v.pattern for v in self._variants]))
        self._variants = [*self._variants, variant][-MOST_PLANS:]
        sizes = variant.pattern.match(signature, variant.guards)
        assert sizes is not None, "a plan's guards hold for the sizes it was made with"
        return BoundRoutine(variant.routine, sizes)

    def _compile(self, pattern: Pattern) -> _Variant:
        start = time.perf_counter()
        with recording_guards() as guards:
            program = optimize(self._specialize(pattern), self._backend)
            routine = Routine(make_plan(program, self._backend), self._backend)
        shapes = [feed.type for feed in pattern.feeds([x.dtype for x in self._inputs])]
        steps, seconds = len(routine.plan.steps), time.perf_counter() - start
        _log.info("compiled %d steps for %s on %s in %.2f s", steps, shapes, self.device, seconds)
        return _Variant(pattern, guards, routine)

    def _specialize(self, pattern: Pattern) -> Program:
        feeds = dict(zip(self._inputs, pattern.feeds([x.dtype for x in self._inputs]), strict=True))
        try:
            return specialize(feeds, self._outputs, self._updates)
        except GraphError as error:
            if pattern.symbol_count:
                self._specialize(Pattern.exactly(pattern.example))  # Fails in plain numbers.
            fed = (f"\n  {describe(x)} was fed {feed.type}" for x, feed in feeds.items())
            raise type(error)(error._rule, str(error) + "".join(fed)) from None


def compile(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    *,
    updates: Sequence[Operation] = (),
    device: str | None = None,
) -> Executable:
    """Compile the computation of `outputs` from the placeholders `inputs`.

    Each run also applies `updates`, which come from `Variable.assign`. `device` is "cpu", "cuda",
    "cuda:N" or "reference"; omitted, it is `STITCHWORK_DEVICE`, else a usable GPU, else the CPU.
    With static shapes the code is generated now, and otherwise at the first call.
    """
    executable = Executable(inputs, outputs, updates, device)
    shapes: list[Any] = [x.shape for x in executable.inputs]
    if all(shape is not None and None not in shape for shape in shapes):
        executable._bound_for(tuple((shape, None, True) for shape in shapes))
    return executable


def run(
    feeds: Mapping[Tensor, Any],
    outputs: Sequence[Tensor],
    *,
    updates: Sequence[Operation] = (),
    device: str | None = None,
) -> tuple[Array, ...]:
    """Compute `outputs`, given a value for each placeholder they need. It compiles on first use."""
    if not isinstance(feeds, Mapping):
        raise FeedError("feeds must be a dictionary from placeholders to values")
    inputs, outputs = _listed(list(feeds), Tensor, "feeds"), _listed(outputs, Tensor, "outputs")
    updates = _listed(updates, Operation, "updates")
    if not outputs and not updates:
        return ()
    graph = (outputs or updates)[0].graph
    key = (inputs, outputs, updates, backend_for(device).name)
    with graph._lock:
        if graph._executables is None:
            graph._executables = LRUCache(MOST_EXECUTABLES_PER_GRAPH)
        if key not in graph._executables:
            graph._executables[key] = Executable(*key)
        executable: Executable = graph._executables[key]
    return executable(*feeds.values())


def _listed(items: Any, kind: type, what: str) -> tuple[Any, ...]:
    things = "tensors" if kind is Tensor else "operations from Variable.assign"
    return tuple(as_list(items, kind, f"{what} must be a list of {things}"))


def _checked(
    inputs: Any, outputs: Any, updates: Any
) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...], tuple[Operation, ...]]:
    inputs, outputs = _listed(inputs, Tensor, "inputs"), _listed(outputs, Tensor, "outputs")
    updates = _listed(updates, Operation, "updates")
    if len({item.graph for item in (*inputs, *outputs, *updates)}) > 1:
        raise GraphError("the inputs, outputs and updates belong to different graphs")
    for x in inputs:
        if not isinstance(x.node.op, Placeholder):
            raise FeedError(f"{x!r} is not a placeholder, and cannot be fed")
    if len(set(inputs)) < len(inputs):
        raise FeedError("the inputs list a placeholder twice")
    nodes = needed_by([*(y.node for y in outputs), *updates])
    _require_fed([n.outputs[0] for n in nodes if isinstance(n.op, Placeholder)], set(inputs))
    return inputs, outputs, updates


def _require_fed(placeholders: Iterable[Tensor], fed: Any) -> None:
    if missing := [describe(x) for x in placeholders if x not in fed]:
        raise FeedError("no feed for " + ", ".join(missing))
