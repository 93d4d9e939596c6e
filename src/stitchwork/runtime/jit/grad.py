"""The gradient of a function, as a function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from stitchwork.errors import DTypeError, GraphError, ShapeError
from stitchwork.graph.composite import graph_of
from stitchwork.graph.graph import Graph
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import as_sequence, class_name
from stitchwork.ops.arithmetic import positive
from stitchwork.ops.gradients import gradients
from stitchwork.ops.shapes import reshape
from stitchwork.runtime.jit.arguments import is_number
from stitchwork.runtime.jit.function import JitFunction, jit
from stitchwork.runtime.jit.tracing import Number, Trace
from stitchwork.runtime.jit.trees import flatten, unflatten


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> JitFunction:
    """The gradient of a function that returns a float scalar, by the argument at `argnums`.

    The gradient is nested as the argument is, and several positions give a tuple. With `has_aux`,
    the function returns `(scalar, anything)`, and this gives `(gradient, anything)`. Called with
    arrays it compiles, as a function under `sw.jit` does.
    """

    def arrange(value: Tensor, aux: Any, gradient: Any) -> Any:
        return (gradient, aux) if has_aux else gradient

    return _differentiated(function, argnums, has_aux, arrange)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> JitFunction:
    """As `sw.grad`, but it gives `(what the function returns, gradient)`."""

    def arrange(value: Tensor, aux: Any, gradient: Any) -> Any:
        return (value, aux) if has_aux else value, gradient

    return _differentiated(function, argnums, has_aux, arrange)


def _differentiated(
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    arrange: Callable[[Tensor, Any, Any], Any],
) -> JitFunction:
    positions = list(as_sequence(argnums))
    if not callable(function):
        raise GraphError(f"grad: expected a function, not {class_name(function)}")
    if not positions or not all(isinstance(k, int) and k >= 0 for k in positions):
        raise GraphError(f"grad: argnums must be positions of arguments, not {argnums!r}")
    if len(set(positions)) < len(positions):
        raise GraphError(f"grad: argnums {argnums} names an argument twice")

    @functools.wraps(function, updated=())
    def differentiate(*args: Any, **kwargs: Any) -> Any:
        if max(positions) >= len(args):
            raise GraphError(f"grad: argnums is {argnums}, but {len(args)} were passed by position")
        leaves, structure = flatten(tuple(args[k] for k in positions))
        graph = graph_of(flatten((args, kwargs))[0])
        xs = [None if x is None else _own_copy(graph, x) for x in leaves]
        copies = dict(zip(positions, unflatten(structure, xs), strict=True))
        returned = function(*(copies.get(k, x) for k, x in enumerate(args)), **kwargs)
        if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise GraphError("grad: with has_aux, the function must return (scalar, anything)")
        value, aux = returned if has_aux else (returned, None)
        found = iter(gradients(_scalar(value), [x for x in xs if x is not None]))
        gradient = unflatten(structure, (None if x is None else next(found) for x in xs))
        return arrange(value, aux, gradient[0] if isinstance(argnums, int) else gradient)

    return (function if isinstance(function, JitFunction) else jit(function))._around(differentiate)


def _own_copy(graph: Graph, x: Any) -> Tensor:
    """The gradient is by this use of `x`, and not by another argument or a closure that has it."""
    if is_number(x):
        x = graph.number(x) if isinstance(graph, Trace) else graph.constant(x)
    if not isinstance(x, Tensor) or not x.dtype.is_inexact:
        kind = x.dtype if isinstance(x, Tensor) else class_name(x)
        raise DTypeError(f"grad: only float arguments have gradients, not {kind}")
    return Number(positive(x.exact), x.dtype) if isinstance(x, Number) else positive(x)


def _scalar(value: Any) -> Tensor:
    rule = "grad: the function must return a float scalar"
    if not isinstance(value, Tensor):
        hint = "; pass has_aux=True to return more" if isinstance(value, tuple) else ""
        raise GraphError(f"{rule}, not {class_name(value)}{hint}")
    if not value.dtype.is_float:
        raise DTypeError(f"{rule}, not {value.type}")
    if value.type.shape is None:
        return reshape(value, ())  # It is checked once the rank is known.
    if value.type.shape:
        raise ShapeError(f"{rule}, not {value.type}; reduce it with sw.sum or sw.mean")
    return value
