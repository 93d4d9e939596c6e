"""Small tensors that follow from constants and shapes, so that no run need be asked."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from stitchwork.compiler.expand import PrimitiveGraph
from stitchwork.compiler.lower import LazyOperand
from stitchwork.compiler.pure import Identity
from stitchwork.graph.composite import MOST_INTEGERS, Composite
from stitchwork.graph.node import Operation
from stitchwork.graph.op import Primitive
from stitchwork.graph.sources import Placeholder, constant_values
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType, Number, value_range
from stitchwork.loops.expr import substitute, walk
from stitchwork.loops.guards import recording_guards
from stitchwork.loops.indexing import Index
from stitchwork.loops.integers import UNKNOWN, Data, Int, Integer, hint, maximum, minimum
from stitchwork.loops.scalars import (
    COMPARISONS,
    Apply,
    Const,
    Position,
    Reduce,
    Scalar,
    Within,
    const,
)
from stitchwork.ops.creation import as_scalar
from stitchwork.ops.dynamic import shape

_DEEPEST = 64
"""A longer chain of ops is left to the run, which keeps the recursion here shallow."""


class _UnknownError(Exception):
    pass


def _truncated(a: Int, b: Int) -> Int:
    quotient = (a if a >= 0 else -a) // (b if b >= 0 else -b)
    return quotient if (a >= 0) == (b >= 0) else -quotient


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "abs": lambda a: a if a >= 0 else -a,
    "divide": _truncated,
    "fmod": lambda a, b: a - _truncated(a, b) * b,
    "maximum": maximum,
    "minimum": minimum,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "and": lambda a, b: int(a) & int(b),
    "or": lambda a, b: int(a) | int(b),
    "xor": lambda a, b: int(a) ^ int(b),
    "not": lambda a: -1 - a,
    "convert": lambda a: a,
}
_FLOAT_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "negative")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "rint", "sqrt", "abs")},
    **{name: getattr(np, name) for name in ("maximum", "minimum", *COMPARISONS)},
    "convert": lambda a: a,
}
"""Those that every device rounds alike."""


class KnownValues:
    """It works out single elements from the ops' own lowerings."""

    def __init__(self) -> None:
        self.aliases: dict[Tensor, Tensor] = {}
        """Tensors that have the value of one in another graph."""
        self._elements: dict[tuple[Tensor, Index], Int | float] = {}

    def of(self, x: Tensor) -> list[Int] | None:
        """The elements of an integer or bool tensor, in row-major order."""
        if x.dtype.is_inexact or not _is_small(x.extents):
            return None
        try:
            return [self._element(x, at, 0) for at in _points(x.extents)]
        except _UnknownError:
            return None

    def ahead(self, x: Tensor) -> list[Number | None]:
        """While a graph is built: the elements of a static tensor, with None for unknown ones."""
        elements: list[Any] = []
        for at in _points(x.extents):
            try:
                elements.append(self._element(x, at, 0))
            except _UnknownError:
                elements.append(None)
        return elements

    def _element(self, x: Tensor, at: Index, depth: int) -> Any:
        if not x.dtype.is_plain or x.dtype.is_half or depth > _DEEPEST:
            raise _UnknownError
        key = x, tuple(map(int, at))
        if key not in self._elements:
            self._elements[key] = self._compute(*key, depth + 1)
        return self._elements[key]

    def _compute(self, x: Tensor, at: Index, depth: int) -> Any:
        node, op = x.node, x.node.op
        if not _is_settled(node):
            raise _UnknownError
        if isinstance(op, Composite) and x not in self.aliases:
            graph = PrimitiveGraph()
            proxies = [graph._source(Placeholder(operand.type)) for operand in node.inputs]
            self.aliases.update(zip(proxies, node.inputs, strict=True))
            self.aliases.update(zip(node.outputs, op.compose(*proxies), strict=True))
        if x in self.aliases:
            return self._element(self.aliases[x], at, depth)
        if isinstance(op, Identity):
            return self._element(node.inputs[-1], at, depth)
        if (values := constant_values(x)) is not None:
            return float(values[at]) if x.dtype.is_float else int(values[at])
        if not isinstance(op, Primitive) or type(op).lower is Primitive.lower:
            raise _UnknownError

        def read(operand: Tensor, index: Index, where: Scalar) -> Scalar:
            if not _value(where) or 0 in operand.extents:
                return const(0, operand.dtype)
            value = self._element(operand, tuple(map(_resolved, index)), depth)
            return as_scalar(value, operand.dtype)

        operands = [LazyOperand(t.extents, t.dtype, partial(read, t)) for t in node.inputs]
        inner = op.inner_shape(*(t.extents for t in node.inputs)) or ()
        if not _is_small(inner) or 0 in inner:
            raise _UnknownError
        steps = [op.lower((*at, *point), *operands) for point in _points(inner)]
        return _value(_reduced(steps))


def _is_settled(node: Operation) -> bool:
    """While a graph is built, only `shape` can work with an operand's open extents."""
    if isinstance(node.op, Composite):
        if node.op.function is inspect.unwrap(shape):
            return node.inputs[0].type.shape is not None
        if node.op.integer_slots:
            return False
    types = [x.type for x in (*node.inputs, *node.outputs)]
    return all(t.shape is not None and all(n is not UNKNOWN for n in t.shape) for t in types)


def _is_small(extents: Index) -> bool:
    return all(isinstance(n, int) for n in extents) and math.prod(extents) <= MOST_INTEGERS


def _points(extents: Index) -> list[tuple[int, ...]]:
    return list(product(*map(range, extents)))


def _reduced(steps: list[Scalar]) -> Scalar:
    """From an element's expression at each point of its reduction, to the element."""
    parts: dict[Scalar, Scalar] = {}
    at_each_step = ([node for node in walk([step]) if isinstance(node, Reduce)] for step in steps)
    for reductions in zip(*at_each_step, strict=True):
        state = reductions[0].identity
        for reduction in reductions:
            state = reduction.reducer.step(state, reduction.operands)
        parts.update(zip(reductions[0].parts, state, strict=True))
    return substitute(steps[:1], parts)[0]  # type: ignore[no-any-return]


def _resolved(index: Int) -> Int:
    data = {node: _value(node.children[0]) for node in walk([index]) if isinstance(node, Data)}
    return substitute([index], data)[0]  # type: ignore[no-any-return]


def _value(value: Scalar) -> Any:
    """An `Int`, or a float, which never follows from a symbol."""
    match value:
        case Const():
            return value.value if value.dtype.is_float else int(value.value)
        case Position() if value.index is not UNKNOWN:
            return _wrapped(_resolved(value.index), value.dtype)
        case Within():
            return int(0 <= _resolved(value.index) < value.extent)
        case Apply(operation="select", operands=(condition, if_true, if_false)):
            return _value(if_true if _value(condition) else if_false)
        case Apply() if any(x.dtype.is_float for x in (value, *value.operands)):
            return _with_floats(value)
        case Apply(operation="and") if any(map(_is_always_zero, value.operands)):
            return 0
        case Apply() if value.operation in _OPERATIONS:
            operands = map(_value, value.operands)
            return _wrapped(_OPERATIONS[value.operation](*operands) + 0, value.dtype)
    raise _UnknownError


def _with_floats(value: Apply) -> Number:
    if value.operation not in _FLOAT_OPERATIONS:
        raise _UnknownError
    operands = [_value(x) for x in value.operands]
    if any(isinstance(x, Integer) for x in operands):
        raise _UnknownError
    with np.errstate(all="ignore"):
        typed = (x.dtype.numpy.type(n) for x, n in zip(value.operands, operands, strict=True))
        result = _FLOAT_OPERATIONS[value.operation](*typed)
        if value.dtype.is_float:
            return float(result.astype(value.dtype.numpy))
    low, high = value_range(value.dtype)
    if not low <= result.item() <= high:
        raise _UnknownError
    return int(bool(result) if value.dtype is DType.bool else result)


def _is_always_zero(value: Scalar) -> bool:
    """Then what it masks needs no guard, as with the correction in a floor division."""
    with recording_guards() as guards:
        return _value(value) == 0 and not guards


def _wrapped(value: Int, dtype: DType) -> Int:
    low, high = map(int, value_range(dtype))
    value -= hint(value - low) // (high - low + 1) * (high - low + 1)
    # This holds now. Comparing makes it a guard, so that it holds wherever the plan is used.
    return value if low <= value <= high else hint(value)
