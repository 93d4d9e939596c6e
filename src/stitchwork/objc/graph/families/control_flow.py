"""Branches, loops, control dependencies and calls. A block is any callable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import stitchwork as sw
from stitchwork.objc.bridge.objects import expect
from stitchwork.objc.bridge.values import NSArray, NSMutableArray, boxed
from stitchwork.objc.graph.recording import (
    current_operation,
    dependencies,
    graph,
    op,
    unwrapped,
    wrapped,
)
from stitchwork.objc.graph.tensors import MPSGraphOperation, MPSGraphShapedType, MPSGraphTensor


def _call(block: Any, *arguments: Any) -> Any:
    """A block's result, with `arguments` that are tensors, tuples of them, or lists to fill."""
    operation = current_operation()

    def wrap(x: Any) -> Any:
        if isinstance(x, tuple):
            return NSArray.arrayWithArray_(map(wrap, x))
        return wrapped(operation, x) if isinstance(x, sw.Tensor) else x

    if not callable(block):
        raise sw.GraphError(f"a block must be a function, not {block!r}")
    operation.graph()._open_blocks += 1
    try:
        return block(*map(wrap, arguments))
    finally:
        operation.graph()._open_blocks -= 1


def _listed(results: Any) -> list[Any]:
    """Nil is no result, and a lone tensor one."""
    return (
        [] if results is None else list(results) if isinstance(results, list | tuple) else [results]
    )


def _results(block: Any, *arguments: Any) -> list[sw.Tensor]:
    tensors = _listed(_call(block, *arguments))
    return [unwrapped(expect(y, MPSGraphTensor, "each result of a block")) for y in tensors]


def _outputs(built: Any) -> Any:
    return [] if isinstance(built, sw.Operation) else built


@op("ifWithPredicateTensor:thenBlock:elseBlock:")
def branch(predicate: sw.Tensor, then: Any, otherwise: Any) -> Any:
    otherwise = otherwise or (lambda: None)
    return _outputs(sw.cond(predicate, lambda: _results(then), lambda: _results(otherwise)))


@op("whileWithInitialInputs:before:after:")
def while_loop(initial: Any, before: Any, after: Any) -> Any:
    def test(*state: sw.Tensor) -> tuple[Any, Any]:
        passed = NSMutableArray.new()
        return unwrapped(_call(before, state, passed)), unwrapped(passed)

    return _outputs(
        sw.while_loop(test, lambda *ys: _results(after, ys), _listed(initial), graph=graph())
    )


@op(
    "forLoopWithLowerBound:upperBound:step:initialBodyArguments:body:",
    "forLoopWithNumberOfIterations:initialBodyArguments:body:",
)
def for_loop(*arguments: Any) -> Any:
    *bounds, initial, body = arguments
    return _outputs(
        sw.for_loop(
            bounds, lambda i, *state: _results(body, i, state), _listed(initial), graph=graph()
        )
    )


@op("controlDependencyWithOperations:dependentBlock:")
def control_dependency(operations: Any, block: Callable[[], Any]) -> Any:
    """The block's own tensors are the results."""
    listed = [expect(x, MPSGraphOperation, "each dependency") for x in _listed(operations)]
    token = dependencies.set((*dependencies.get(), *listed))
    try:
        with sw.control_dependencies([effect for x in listed for effect in x._effects()]):
            return boxed(_listed(_call(block)))
    finally:
        dependencies.reset(token)


@op("callSymbolName:inputTensors:outputTypes:")
def call(name: str, inputs: Any, types: Any) -> Any:
    declared = [expect(x, MPSGraphShapedType, "an output's type")._native for x in _listed(types)]
    return _outputs(sw.call(name, _listed(inputs), declared, graph=graph()))
