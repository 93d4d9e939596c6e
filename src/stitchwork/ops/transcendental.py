"""Powers, logarithms and trigonometry. `g` is the incoming gradient and `y` the result."""

from __future__ import annotations

import math

from stitchwork.graph.tensor import Tensor
from stitchwork.loops import scalars
from stitchwork.loops.scalars import Const, Scalar, apply, select
from stitchwork.ops.arithmetic import divide_no_nan
from stitchwork.ops.comparison import equal, where
from stitchwork.ops.elementwise import FLOATS, NUMBERS, elementwise


@elementwise(FLOATS, lambda g, y, x: g / (2 * y))
def sqrt(x: Scalar, /) -> Scalar:
    """The square root."""
    return apply("sqrt", x)


@elementwise(FLOATS, lambda g, y, x: -0.5 * g * y * y * y)
def rsqrt(x: Scalar, /) -> Scalar:
    """`1 / sqrt(x)`."""
    return 1 / apply("sqrt", x)


def _pow_derivative(g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> tuple[Tensor, Tensor]:
    # At a base or an exponent of 0 the plain formulas multiply 0 by an infinity.
    lowered = where(equal(exponent, 0), 1, exponent) - 1
    return g * exponent * pow(base, lowered), g * y * log(where(equal(base, 0), 1, base))


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    is_known = isinstance(exponent, Const) and exponent.value >= 0
    bits = int(exponent.value).bit_length() if is_known else exponent.dtype.bits  # type: ignore[attr-defined]
    result: Scalar = scalars.const(1, base.dtype)
    factor = base
    for bit in range(bits):
        result = select(scalars.equal((exponent >> bit) & 1, 0), result, result * factor)
        factor = factor * factor
    return select((exponent >= 0) | scalars.equal(abs(base), 1), result, 0)


@elementwise(NUMBERS, _pow_derivative)
def pow(x1: Scalar, x2: Scalar, /) -> Scalar:
    """`x1 ** x2`. Integers wrap around, and a negative exponent truncates toward zero."""
    if not x1.dtype.is_float:
        return _integer_power(x1, x2)
    if isinstance(x2, Const) and x2.value in (1, 2, 3):
        return math.prod([x1] * (int(x2.value) - 1), start=x1)
    return apply("pow", x1, x2)


@elementwise(FLOATS, lambda g, y, a, b: (g * divide_no_nan(a, y), g * divide_no_nan(b, y)))
def hypot(x1: Scalar, x2: Scalar, /) -> Scalar:
    """`sqrt(x1**2 + x2**2)`, without overflow on the way."""
    return apply("hypot", x1, x2)


@elementwise(FLOATS, lambda g, y, x: g * y)
def exp(x: Scalar, /) -> Scalar:
    """`e ** x`."""
    return apply("exp", x)


@elementwise(FLOATS, lambda g, y, x: g * y * math.log(2))
def exp2(x: Scalar, /) -> Scalar:
    """`2 ** x`."""
    return apply("exp2", x)


@elementwise(FLOATS, lambda g, y, x: g * y * math.log(10))
def exp10(x: Scalar, /) -> Scalar:
    """`10 ** x`."""
    return apply("pow", 10, x)


@elementwise(FLOATS, lambda g, y, x: g * exp(x))
def expm1(x: Scalar, /) -> Scalar:
    """`exp(x) - 1`, accurate near 0."""
    return apply("expm1", x)


@elementwise(FLOATS, lambda g, y, x: g / x)
def log(x: Scalar, /) -> Scalar:
    """The natural logarithm."""
    return apply("log", x)


@elementwise(FLOATS, lambda g, y, x: g / (x * math.log(2)))
def log2(x: Scalar, /) -> Scalar:
    """The logarithm to base 2."""
    return apply("log2", x)


@elementwise(FLOATS, lambda g, y, x: g / (x * math.log(10)))
def log10(x: Scalar, /) -> Scalar:
    """The logarithm to base 10."""
    return apply("log10", x)


@elementwise(FLOATS, lambda g, y, x: g / (1 + x))
def log1p(x: Scalar, /) -> Scalar:
    """`log(1 + x)`, accurate near 0."""
    return apply("log1p", x)


@elementwise(FLOATS, lambda g, y, x: g * y * (1 - y))
def sigmoid(x: Scalar, /) -> Scalar:
    """`1 / (1 + exp(-x))`."""
    return 1 / (1 + apply("exp", -x))


@elementwise(FLOATS, lambda g, y, a, b: (g * sigmoid(a - b), g * sigmoid(b - a)))
def logaddexp(x1: Scalar, x2: Scalar, /) -> Scalar:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    gap = select(scalars.equal(x1, x2), 0, abs(x1 - x2))
    return apply("maximum", x1, x2) + apply("log1p", apply("exp", -gap))


@elementwise(FLOATS, lambda g, y, x: g * exp(-x * x) * (2 / math.sqrt(math.pi)))
def erf(x: Scalar, /) -> Scalar:
    """The error function."""
    return apply("erf", x)


@elementwise(FLOATS, lambda g, y, x: g * cos(x))
def sin(x: Scalar, /) -> Scalar:
    """The sine of an angle in radians."""
    return apply("sin", x)


@elementwise(FLOATS, lambda g, y, x: -g * sin(x))
def cos(x: Scalar, /) -> Scalar:
    """The cosine of an angle in radians."""
    return apply("cos", x)


@elementwise(FLOATS, lambda g, y, x: g * (1 + y * y))
def tan(x: Scalar, /) -> Scalar:
    """The tangent of an angle in radians."""
    return apply("tan", x)


@elementwise(FLOATS, lambda g, y, x: g * rsqrt((1 - x) * (1 + x)))
def asin(x: Scalar, /) -> Scalar:
    """The inverse sine."""
    return apply("asin", x)


@elementwise(FLOATS, lambda g, y, x: -g * rsqrt((1 - x) * (1 + x)))
def acos(x: Scalar, /) -> Scalar:
    """The inverse cosine."""
    return apply("acos", x)


@elementwise(FLOATS, lambda g, y, x: g / (1 + x * x))
def atan(x: Scalar, /) -> Scalar:
    """The inverse tangent."""
    return apply("atan", x)


def _atan2_derivative(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    scaled = divide_no_nan(g, a * a + b * b)
    return scaled * b, -scaled * a


@elementwise(FLOATS, _atan2_derivative)
def atan2(x1: Scalar, x2: Scalar, /) -> Scalar:
    """The angle of the point whose y is `x1` and whose x is `x2`."""
    return apply("atan2", x1, x2)


@elementwise(FLOATS, lambda g, y, x: g * cosh(x))
def sinh(x: Scalar, /) -> Scalar:
    """The hyperbolic sine."""
    return apply("sinh", x)


@elementwise(FLOATS, lambda g, y, x: g * sinh(x))
def cosh(x: Scalar, /) -> Scalar:
    """The hyperbolic cosine."""
    return apply("cosh", x)


@elementwise(FLOATS, lambda g, y, x: g * (1 - y * y))
def tanh(x: Scalar, /) -> Scalar:
    """The hyperbolic tangent."""
    return apply("tanh", x)


@elementwise(FLOATS, lambda g, y, x: g / hypot(x, 1))
def asinh(x: Scalar, /) -> Scalar:
    """The inverse hyperbolic sine."""
    return apply("asinh", x)


@elementwise(FLOATS, lambda g, y, x: g * rsqrt((x - 1) * (x + 1)))
def acosh(x: Scalar, /) -> Scalar:
    """The inverse hyperbolic cosine."""
    return apply("acosh", x)


@elementwise(FLOATS, lambda g, y, x: g / ((1 - x) * (1 + x)))
def atanh(x: Scalar, /) -> Scalar:
    """The inverse hyperbolic tangent."""
    return apply("atanh", x)
