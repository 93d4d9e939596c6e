"""From a table's rows to the methods of `MPSGraph`.

A row is a function of Stitchwork's tensors and plain values. It gets the selector's arguments but
the last, the name, and what it returns is wrapped as the outputs of one `MPSGraphOperation`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

import stitchwork as sw
from stitchwork.objc.bridge.objects import expect, python_name, snake_case
from stitchwork.objc.bridge.values import NSArray, NSDictionary, NSNumber
from stitchwork.objc.graph.tensors import MPSGraphOperation, MPSGraphTensor, MPSGraphVariableOp

if TYPE_CHECKING:
    from stitchwork.objc.graph.graph import MPSGraph

Row: TypeAlias = Callable[..., Any]
AnyRow = TypeVar("AnyRow", bound=Row)

METHODS: dict[str, Row] = {}
"""Of `MPSGraph`, by their Python names."""

dependencies: ContextVar[tuple[MPSGraphOperation, ...]] = ContextVar("dependencies", default=())
_current: ContextVar[MPSGraphOperation] = ContextVar("operation")


class Unusable(NamedTuple):
    """A result that exists only to keep its place in a list."""

    tensor: sw.Tensor
    reason: str


def op(*selectors: str, by_keyword: bool = False, named: bool = True) -> Callable[[AnyRow], AnyRow]:
    """Make a function the meaning of some selectors, which are written without their `name:`.

    With `by_keyword`, arguments after the first go by the selector's keywords, in snake case.
    """

    def register(row: AnyRow) -> AnyRow:
        for selector in selectors:
            method = _method(selector, row, by_keyword, named)
            assert METHODS.setdefault(method.__name__, method) is method, selector
        return row

    return register


def ops(table: Mapping[str, Row]) -> None:
    """`op` for many rows. A key holds one selector, or several with spaces between them."""
    for selectors, row in table.items():
        op(*selectors.split())(row)


def _method(selector: str, row: Row, by_keyword: bool, named: bool) -> Row:
    keywords = [snake_case(word) for word in selector.split(":")[:-1]]
    whole, count = selector + "name:" * named, len(keywords) + named

    def method(graph: MPSGraph, /, *arguments: Any) -> Any:
        if len(arguments) != count:
            raise TypeError(f"{whole} takes {count} arguments, not {len(arguments)}")
        name = (
            expect(arguments[-1], str, "the name") if named and arguments[-1] is not None else None
        )
        values = arguments[: len(keywords)]
        operation = new_operation(
            graph, name or re.split("With|:", selector)[0], _tensors_in(values)
        )
        first, *rest = unwrapped(values)
        token = _current.set(operation)
        try:
            result = (
                row(first, **dict(zip(keywords[1:], rest, strict=True)))
                if by_keyword
                else row(first, *rest)
            )
        finally:
            _current.reset(token)
        return as_outputs(operation, result, name)

    method.__name__ = python_name(whole)
    method.__qualname__, method.__doc__ = f"MPSGraph.{method.__name__}", whole
    return method


def new_operation(
    graph: MPSGraph, name: str, inputs: Iterable[MPSGraphTensor] = ()
) -> MPSGraphOperation:
    operation = MPSGraphOperation.new()
    operation._graph, operation._name, operation._dependencies = graph, name, dependencies.get()
    operation._inputs, operation._outputs = list(inputs), []
    if any(x._operation._graph is not graph for x in operation._inputs):
        raise sw.GraphError(f"{name}: an operand belongs to another graph")
    return operation


def _tensors_in(values: Iterable[Any]) -> list[MPSGraphTensor]:
    items = (item for x in values for item in (x if isinstance(x, list | tuple) else [x]))
    return [item for item in items if isinstance(item, MPSGraphTensor)]


def unwrapped(value: Any) -> Any:
    match value:
        case MPSGraphTensor():
            if value._why_unusable:
                raise sw.GraphError(value._why_unusable)
            return value._native
        case list() | tuple():
            return [unwrapped(item) for item in value]
        case NSNumber():
            return (float if isinstance(value, float) else int)(value)
        case np.generic():
            return value.item()
    return value


def wrapped(operation: MPSGraphOperation, native: sw.Tensor) -> MPSGraphTensor:
    tensor = operation._graph._tensors[native] = MPSGraphTensor.new()
    tensor._native, tensor._operation = native, operation
    return tensor


def as_outputs(operation: MPSGraphOperation, result: Any, name: str | None = None) -> Any:
    known = operation._graph._tensors
    match result:
        case NSArray():
            return result
        case sw.Operation():
            operation._update = result
            return operation
        case list() | tuple():
            return NSArray.arrayWithArray_(as_outputs(operation, y, name) for y in result)
        case dict():
            return NSDictionary(
                {known[x]: as_outputs(operation, y, name) for x, y in result.items()}
            )
        case Unusable():
            tensor = as_outputs(operation, result.tensor)
            tensor._why_unusable = result.reason
            return tensor
    if result in known:  # The row had nothing to do, but the result must have an op of its own.
        result = sw.positive(result)
    elif isinstance(result, sw.Variable):
        operation.__class__ = MPSGraphVariableOp
    result.name = name
    operation._outputs.append(wrapped(operation, result))
    return operation._outputs[-1]


def current_operation() -> MPSGraphOperation:
    return _current.get()


def graph() -> sw.Graph:
    """The one that the row adds to."""
    return _current.get()._graph._native


def constant(values: Any, dtype: sw.DType) -> sw.Tensor:
    """Small ones are remembered for `entries`."""
    tensor, array = graph().constant(values, dtype), np.asarray(values)
    if array.size <= 32 and array.dtype.kind in "iu":
        _current.get()._graph._integers[tensor] = array.ravel().tolist()
    return tensor


def entries(vector: Any, count: int | None = None) -> list[Any]:
    """A list's items, or a tensor's: as ints if it is constant, so that shapes stay static."""
    if not isinstance(vector, sw.Tensor):
        return list(expect(vector, list, "a list of integers"))
    if (known := _current.get()._graph._integers.get(vector)) is not None:
        return known
    (length, *others) = vector.shape or (None if vector.ndim is None else 1,)
    if others or (length := count if length is None else length) is None:
        raise sw.ShapeError(f"{vector!r} must be a vector whose length is known")
    return [sw.reshape(vector, -1)[k] for k in range(length)]


def fill(shape: Any, value: float = 0, dtype: sw.DType = sw.int32) -> sw.Tensor:
    """`value` in a shape, which may be a tensor."""
    return sw.broadcast_to(graph().constant(as_element(value, dtype), dtype), shape)


def as_element(value: Any, dtype: sw.DType) -> Any:
    """A C double as a cast would convert it."""
    if not isinstance(value, int | float | complex):
        raise sw.GraphError(f"expected a number, not {value!r}")
    if "int" not in dtype.name or isinstance(value, complex):
        return bool(value) if dtype is sw.bool else value
    span = 2 ** (dtype.value & 0xFF)
    low = 0 if dtype.name.startswith("u") else -span // 2
    return 0 if value != value else int(min(max(value, low), low + span - 1))


def signed(axis: Any) -> Any:
    """A negative axis that came through an unsigned C type."""
    return axis - 2**64 if isinstance(axis, int) and axis >= 2**63 else axis


def with_shape_of(like: sw.Tensor, shape: Any) -> Any:
    """An `outputShape`, in which -1 is the extent that `like` has there."""
    if not isinstance(shape, list):
        return shape
    return [sw.shape(like)[k] if n == -1 else n for k, n in enumerate(shape)]


def gradient_of(row: Row) -> Row:
    """From a row, that of the op's gradient, whose first argument is the incoming gradient."""
    return functools.partial(sw.pullback, row)
