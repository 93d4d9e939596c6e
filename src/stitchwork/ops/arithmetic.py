"""Elementwise arithmetic. In each derivative, `g` is the incoming gradient and `y` the result."""

from __future__ import annotations

import enum

from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.loops import scalars
from stitchwork.loops.scalars import Scalar, apply, is_nan, select
from stitchwork.ops.arguments import as_mode
from stitchwork.ops.comparison import equal, greater, isnan, less, signbit, where
from stitchwork.ops.creation import as_tensors
from stitchwork.ops.elementwise import ANY, FLOATS, NUMBERS, elementwise


@elementwise(ANY, lambda g, y, x: g, is_linear=True)
def positive(x: Scalar, /) -> Scalar:
    """`x` itself, as a new tensor."""
    return x


@elementwise(ANY, is_linear=True)
def stop_gradient(x: Scalar, /) -> Scalar:
    """`x`, through which no gradient flows."""
    return x


@elementwise(NUMBERS, lambda g, y, x: -g, is_linear=True)
def negative(x: Scalar, /) -> Scalar:
    """`-x`."""
    return -x


@elementwise(NUMBERS, lambda g, y, x: g * sign(x))
def abs(x: Scalar, /) -> Scalar:
    """The magnitude of `x`."""
    return apply("abs", x)


@elementwise(NUMBERS, lambda g, y, a, b: (g, g), is_linear=True)
def add(x1: Scalar, x2: Scalar, /) -> Scalar:
    """`x1 + x2`. Integers wrap around."""
    return x1 + x2


@elementwise(NUMBERS, lambda g, y, a, b: (g, -g), is_linear=True)
def subtract(x1: Scalar, x2: Scalar, /) -> Scalar:
    """`x1 - x2`."""
    return x1 - x2


@elementwise(NUMBERS, lambda g, y, a, b: (g * b, g * a))
def multiply(x1: Scalar, x2: Scalar, /) -> Scalar:
    """`x1 * x2`."""
    return x1 * x2


@elementwise(NUMBERS, lambda g, y, x: 2 * x * g)
def square(x: Scalar, /) -> Scalar:
    """`x * x`."""
    return x * x


def _is_minus_one(x: Scalar) -> Scalar:
    return scalars.equal(x, -1) if x.dtype.is_signed else scalars.FALSE


def _safe_divisor(x: Scalar) -> Scalar:
    """1 in place of the integer divisors that can trap."""
    return select(scalars.equal(x, 0) | _is_minus_one(x), 1, x)


def _quotient(a: Scalar, b: Scalar) -> Scalar:
    if a.dtype.is_float:
        return a / b
    return select(scalars.equal(b, 0), 0, select(_is_minus_one(b), -a, a / _safe_divisor(b)))


def _truncated_remainder(a: Scalar, b: Scalar) -> Scalar:
    return apply("fmod", a, b if a.dtype.is_float else _safe_divisor(b))


def _rounds_up(a: Scalar, b: Scalar) -> Scalar:
    """Whether truncating `a / b` gives more than its floor."""
    rest = _truncated_remainder(a, b)
    return ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))


@elementwise(NUMBERS, lambda g, y, a, b: (g / b, -(g / b) * y))
def divide(x1: Scalar, x2: Scalar, /) -> Scalar:
    """`x1 / x2`. Integers give integers, truncated toward zero, and 0 for a divisor of 0."""
    return _quotient(x1, x2)


@elementwise(NUMBERS, lambda g, y, a, b: (divide_no_nan(g, b), -divide_no_nan(g, b) * y))
def divide_no_nan(x1: Scalar, x2: Scalar, /) -> Scalar:
    """`x1 / x2`, or 0 where `x2` is 0."""
    return select(scalars.equal(x2, 0), 0, _quotient(x1, x2))


@elementwise(FLOATS, lambda g, y, x: -g * y * y)
def reciprocal(x: Scalar, /) -> Scalar:
    """`1 / x`."""
    return 1 / x


@elementwise(NUMBERS)
def floor_divide(x1: Scalar, x2: Scalar, /) -> Scalar:
    """`x1 // x2`, as in Python. An integer divisor of 0 gives 0."""
    truncated = _quotient(x1, x2)
    if x1.dtype.is_float:
        # The rounded quotient can reach an integer that the true one falls short of.
        exact = apply("rint", (x1 - _truncated_remainder(x1, x2)) / x2)
        truncated = select(is_nan(exact), truncated, exact)
    return select(_rounds_up(x1, x2), truncated - 1, truncated)


@elementwise(NUMBERS, lambda g, y, a, b: (g, -g * floor_divide(a, b)))
def remainder(x1: Scalar, x2: Scalar, /) -> Scalar:
    """`x1 % x2`, with the sign of `x2` as in Python. An integer divisor of 0 gives 0."""
    rest = _truncated_remainder(x1, x2)
    rest = select(_rounds_up(x1, x2), rest + x2, rest)
    return apply("copysign", rest, x2) if x1.dtype.is_float else rest


@composite()
def floor_modulo(x1: Operand, x2: Operand) -> Tensor:
    """`remainder`, but 0 where `x2` is 0 for floats too."""
    x1, x2 = as_tensors(x1, x2)
    is_zero = equal(x2, 0)
    return where(is_zero, 0, remainder(x1, where(is_zero, 1, x2)))


@elementwise(NUMBERS, lambda g, y, a, b: (g, -g * round((a - y) / b)))
def fmod(x1: Scalar, x2: Scalar, /) -> Scalar:
    """The remainder with the sign of `x1`, as in C. An integer divisor of 0 gives 0."""
    return _truncated_remainder(x1, x2)


@elementwise(FLOATS, lambda g, y, a, b: (where(signbit(b), -g, g) * sign(a), None))
def copysign(x1: Scalar, x2: Scalar, /) -> Scalar:
    """The magnitude of `x1` with the sign of `x2`."""
    return apply("copysign", x1, x2)


@elementwise(NUMBERS, stored_as="signum")
def _sign(x: Scalar, /) -> Scalar:
    return select(x > 0, 1, x if x.dtype.name.startswith("uint") else select(x < 0, -1, x))


@composite()
def sign(x: Tensor, *, propagate_nan: bool = True) -> Tensor:
    """-1, 0 or 1; a zero keeps its sign. NaN gives NaN, or 0 without `propagate_nan`."""
    return _sign(x if propagate_nan else where(isnan(x), 0, x))


def _integral(operation: str, x: Scalar) -> Scalar:
    return apply(operation, x) if x.dtype.is_float else x


@elementwise(NUMBERS)
def floor(x: Scalar, /) -> Scalar:
    """The greatest integer that is not above `x`."""
    return _integral("floor", x)


@elementwise(NUMBERS)
def ceil(x: Scalar, /) -> Scalar:
    """The least integer that is not below `x`."""
    return _integral("ceil", x)


@elementwise(NUMBERS)
def trunc(x: Scalar, /) -> Scalar:
    """`x` without its fraction."""
    return _integral("trunc", x)


@elementwise(NUMBERS)
def _round_to_even(x: Scalar, /) -> Scalar:
    return _integral("rint", x)


class Ties(enum.Enum):
    """Where `round` takes a value halfway between two integers."""

    EVEN = 0
    AWAY = 1


@composite()
def round(x: Tensor, *, ties: Ties | str = "even") -> Tensor:
    """The nearest integer. Halves go to the even one, or with `ties="away"` away from zero."""
    if as_mode(ties, Ties) is Ties.EVEN or not x.dtype.is_float:
        return _round_to_even(x)
    whole = trunc(x)
    return where(abs(x - whole) >= 0.5, whole + sign(x), whole)


def _to_the_chosen(g: Tensor, a: Tensor, b: Tensor, a_wins: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient goes to the operand that was chosen, and is shared when they are equal."""
    is_tie = equal(a, b)
    return where(is_tie, g / 2, where(a_wins, g, 0)), where(is_tie, g / 2, where(a_wins, 0, g))


@elementwise(
    ANY, lambda g, y, a, b: _to_the_chosen(g, a, b, (a > b) | isnan(a)), stored_as="greater_of"
)
def _maximum(x1: Scalar, x2: Scalar, /) -> Scalar:
    return apply("maximum", x1, x2)


@elementwise(
    ANY, lambda g, y, a, b: _to_the_chosen(g, a, b, (a < b) | isnan(a)), stored_as="lesser_of"
)
def _minimum(x1: Scalar, x2: Scalar, /) -> Scalar:
    return apply("minimum", x1, x2)


@elementwise(ANY, lambda g, y, a, b: _to_the_chosen(g, a, b, (a > b) | isnan(b)))
def _fmax(x1: Scalar, x2: Scalar, /) -> Scalar:
    return apply("fmax" if x1.dtype.is_float else "maximum", x1, x2)


@elementwise(ANY, lambda g, y, a, b: _to_the_chosen(g, a, b, (a < b) | isnan(b)))
def _fmin(x1: Scalar, x2: Scalar, /) -> Scalar:
    return apply("fmin" if x1.dtype.is_float else "minimum", x1, x2)


@composite()
def maximum(x1: Operand, x2: Operand, *, propagate_nan: bool = True) -> Tensor:
    """The greater of two values. Without `propagate_nan`, a NaN gives way to the other one."""
    return (_maximum if propagate_nan else _fmax)(x1, x2)


@composite()
def minimum(x1: Operand, x2: Operand, *, propagate_nan: bool = True) -> Tensor:
    """The lesser of two values. Without `propagate_nan`, a NaN gives way to the other one."""
    return (_minimum if propagate_nan else _fmin)(x1, x2)


@composite()
def clip(
    x: Tensor, min: Operand | None = None, max: Operand | None = None, *, propagate_nan: bool = True
) -> Tensor:
    """`x` confined to `[min, max]`. At a bound, the gradient goes to `x`."""
    for bound, is_past in ((min, less), (max, greater)):
        if bound is not None:
            x, bound = as_tensors(x, bound)
            x = where(is_past(x, bound) | isnan(bound if propagate_nan else x), bound, x)
    return x
