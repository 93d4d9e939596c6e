"""How an elementwise op is defined: by what it does to scalars."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, overload

from stitchwork.errors import DTypeError, GraphError
from stitchwork.graph.composite import graph_of
from stitchwork.graph.node import located
from stitchwork.graph.op import Elements, InputGradients, Primitive
from stitchwork.graph.registry import register
from stitchwork.graph.site import user_site
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.loops.dtypes import DType
from stitchwork.loops.indexing import Index, Shape
from stitchwork.loops.scalars import Scalar
from stitchwork.ops.arguments import broadcast_shapes, common_dtype
from stitchwork.ops.creation import as_tensors
from stitchwork.ops.views import broadcast_index, sum_to_shape


class Kind(NamedTuple):
    """The element types that an op takes."""

    description: str
    includes: Callable[[DType], bool]


ANY = Kind("any type", lambda dtype: True)
FLOATS = Kind("a float type", lambda dtype: dtype.is_float)
NUMBERS = Kind("a numeric type", lambda dtype: dtype is not DType.bool and not dtype.is_subbyte)
INEXACT = Kind("a float or complex type", lambda dtype: dtype.is_inexact)
INTEGERS = Kind("an integer type", lambda dtype: dtype.is_integer)
BITS = Kind("an integer type or bool", lambda dtype: dtype.is_integer or dtype is DType.bool)

COMPLEX_FORMS: dict[str, Callable[[str, Sequence[Tensor]], Tensor]] = {}
"""By name, what takes an op's place when its operands are complex. Linear ops need nothing."""


@dataclass(frozen=True, eq=False)
class Elementwise(Primitive):
    """A function of scalars over operands that broadcast."""

    function: Callable[..., Scalar]
    kind: Kind
    derivative: Callable[..., Any] | None = None
    """`(grad, result, *inputs)` to the gradient of each input, before broadcasting is undone."""
    gives_bool: bool = False
    conditions: int = 0
    """How many leading operands are bools, whatever the type of the others."""
    is_linear: bool = False  # type: ignore[misc]

    @property
    def name(self) -> str:
        return self.function.__name__.lstrip("_")

    def shape(self, *shapes: Shape) -> Shape:
        return broadcast_shapes(*shapes)

    def result_dtype(self, *dtypes: DType) -> DType:
        dtype = common_dtype(*dtypes[self.conditions :])
        if not self.kind.includes(dtype):
            raise DTypeError(f"needs {self.kind.description}, not {dtype}; convert with sw.astype")
        return DType.bool if self.gives_bool else dtype

    def lower(self, at: Index, *operands: Elements) -> Scalar:
        shape = broadcast_shapes(*(x.shape for x in operands))
        return self.function(*(x(broadcast_index(at, shape, x.shape)) for x in operands))

    def gradient(self, grad: Tensor, result: Tensor, *inputs: Tensor) -> InputGradients:
        if self.derivative is None:
            return super().gradient(grad, result, *inputs)
        grads = self.derivative(grad, result, *inputs)
        pairs = zip(grads if len(inputs) > 1 else [grads], inputs, strict=True)
        return [None if g is None else sum_to_shape(g, x.extents) for g, x in pairs]


class Unary(Protocol):
    op: Elementwise

    def __call__(self, x: Tensor, /) -> Tensor: ...


class Binary(Protocol):
    op: Elementwise

    def __call__(self, x1: Operand, x2: Operand, /) -> Tensor: ...


class _Decorator(Protocol):
    """Tells type checkers how many operands the public function takes."""

    @overload
    def __call__(self, function: Callable[[Scalar], Scalar], /) -> Unary: ...
    @overload
    def __call__(self, function: Callable[[Scalar, Scalar], Scalar], /) -> Binary: ...
    @overload
    def __call__(self, function: Callable[..., Scalar], /) -> Callable[..., Tensor]: ...


def elementwise(
    kind: Kind,
    derivative: Callable[..., Any] | None = None,
    *,
    gives_bool: bool = False,
    conditions: int = 0,
    is_linear: bool = False,
    stored_as: str | None = None,
) -> _Decorator:
    """Turn a function of scalars into the function of tensors that applies it to each element.

    `stored_as` is its name in packages, if that is not the function's.
    """

    def decorate(function: Callable[..., Scalar]) -> Any:
        op = Elementwise(function, kind, derivative, gives_bool, conditions, is_linear)
        parameters = function.__code__.co_varnames[: function.__code__.co_argcount]

        @functools.wraps(function)
        def record(*operands: Operand) -> Tensor:
            try:
                if len(operands) != len(parameters):
                    raise GraphError(f"takes the operands {', '.join(parameters)}")
                values = as_tensors(*operands[conditions:], graph=graph_of(operands))
            except GraphError as error:
                tensors = [x for x in operands if isinstance(x, Tensor)]
                raise located(error, op.name, tensors, user_site()) from None
            if any(x.dtype.is_complex for x in values) and op.name in COMPLEX_FORMS:
                return COMPLEX_FORMS[op.name](op.name, values)
            return op(*operands[:conditions], *values)  # type: ignore[arg-type]

        # `help` shows the scalar function's signature; give it the types that callers see.
        function.__annotations__ = dict.fromkeys(parameters, "Operand") | {"return": "Tensor"}
        record.op = op  # type: ignore[attr-defined]
        register(function, lambda operands: record(*operands), stored_as)
        return record

    return decorate
