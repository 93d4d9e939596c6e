"""Float32 functions and half-precision conversions, written in operations that vectorize.

The polynomials are minimax fits, lowest power first. Each function is within 3 units in the last
place, and treats infinities, NaN, signed zeros and denormals as C does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from stitchwork.loops.dtypes import DType
from stitchwork.loops.scalars import Scalar, apply, bitcast, convert, equal, fma, is_nan, select

_FLOAT, _INT, _UINT = DType.float32, DType.int32, DType.uint32

_EXPM1 = (0.499999982, 0.166665435, 0.0416672004, 0.00836653816, 0.0013882518)
"""`(exp(r) - 1 - r) / r**2` for `|r| <= log(2) / 2`."""
_LOG1P = (
    *(-0.499999916, 0.333339502, -0.250017552, 0.199620721),
    *(-0.165705086, 0.149179747, -0.14307519, 0.0873483634),
)
"""`(log(1 + f) - f) / f**2` for `1 + f` within a factor `sqrt(2)` of 1."""
_TANH = (-0.333332839, 0.133314913, -0.0537434979, 0.0206505868, -0.00571704451)
"""`(tanh(x) - x) / x**3` in `x**2`, for `|x| <= 0.625`."""
_ERF = (0.128379129, -0.376123557, 0.112804116, -0.0267177076, 0.00492478971, -0.000566015602)
"""`(erf(x) - x) / x` in `x**2`, for `|x| <= 1`."""
_LOG2_ERFC = (
    *(-0.00105836225, -1.62369464, -0.924646163, -0.145196985),
    *(0.0297642342, -0.00380732082, 0.00022251352),
)
"""`log2(1 - erf(x))` for `1 <= x <= 4`."""

_LOG_2_HIGH = 0.693359375
"""So few bits of `log(2)` that its product with an exponent is exact."""
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH
_ROUNDER = 1.5 * 2**23
"""Adding it rounds to an integer, which then stands in the low bits."""
_SQRT_HALF_BITS = 0x3F3504F3


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    *lower, second, highest = coefficients
    total = fma(x, highest, second)
    for coefficient in reversed(lower):
        total = fma(total, x, coefficient)
    return total


def _clamped(x: Scalar, low: float, high: float) -> Scalar:
    return apply("minimum", apply("maximum", x, low), high)


def _split_exp(x: Scalar, bias: int = 127) -> tuple[Scalar, Scalar]:
    """`(k, r)` with `exp(x) = 2**n * exp(r)`, where the low bits of `k` hold `n + bias`."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER + bias)
    whole = shifted - (_ROUNDER + bias)
    return bitcast(shifted, _INT), fma(whole, -_LOG_2_LOW, fma(whole, -_LOG_2_HIGH, x))


def _split_exp2(x: Scalar, bias: int = 127) -> tuple[Scalar, Scalar]:
    shifted = x + (_ROUNDER + bias)
    return bitcast(shifted, _INT), (x - (shifted - (_ROUNDER + bias))) * math.log(2)


def _joined(k: Scalar, r: Scalar, factor: float = 1) -> Scalar:
    """`factor * exp(r)` times the power of two whose exponent field is `k`."""
    return _polynomial(r, [factor * c for c in (1, 1, *_EXPM1)]) * bitcast(k << 23, _FLOAT)


def _joined_in_two_steps(k: Scalar, r: Scalar) -> Scalar:
    """The same for any power, given twice the bias. The second half overflows or goes denormal."""
    half = (k << 22) & 0x7F800000
    first, second = bitcast(half, _FLOAT), bitcast((k << 23) - half, _FLOAT)
    return _polynomial(r, (1, 1, *_EXPM1)) * first * second


def exp(x: Scalar) -> Scalar:
    return _joined_in_two_steps(*_split_exp(_clamped(x, -104, 89), bias=254))


def exp_up_to_zero(x: Scalar) -> Scalar:
    """The bits of `exp` for `x <= 0`, in fewer steps: one fixed factor covers the denormals."""
    return _joined(*_split_exp(apply("maximum", x, -104), bias=127 + 64), factor=2.0**-64)


def exp2(x: Scalar) -> Scalar:
    return _joined_in_two_steps(*_split_exp2(_clamped(x, -151, 129), bias=254))


def expm1(x: Scalar) -> Scalar:
    k, r = _split_exp(_clamped(x, -20, 89), bias=126)
    half = bitcast(k << 23, _FLOAT)
    near = 2 * fma(fma(r * r, _polynomial(r, _EXPM1), r), half, half - 0.5)
    return select(abs(x) < 2**-25, x, near)


def _logarithm(x: Scalar, combine: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
    """`combine(n, log(m))`, where `x = 2**n * m`."""
    is_denormal = x < 2.0**-126
    distance = bitcast(select(is_denormal, x * 2**23, x), _INT) - _SQRT_HALF_BITS
    exponent = convert(distance >> 23, _FLOAT)
    f = bitcast((distance & 0x7FFFFF) + _SQRT_HALF_BITS, _FLOAT) - 1
    regular = combine(
        select(is_denormal, exponent - 23, exponent), fma(f * f, _polynomial(f, _LOG1P), f)
    )
    special = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), regular, special)


def log(x: Scalar) -> Scalar:
    return _logarithm(x, lambda n, rest: fma(n, _LOG_2_HIGH, fma(n, _LOG_2_LOW, rest)))


def log2(x: Scalar) -> Scalar:
    return _logarithm(x, lambda n, rest: fma(rest, 1 / math.log(2), n))


def log1p(x: Scalar) -> Scalar:
    rounded = 1 + x
    lost = select((rounded > 0) & (x < 2**24), (x - (rounded - 1)) / rounded, 0)
    return select(equal(rounded, 1), x, log(rounded) + lost)


def tanh(x: Scalar) -> Scalar:
    size = apply("minimum", abs(x), 10)
    near = fma(size * size * size, _polynomial(size * size, _TANH), size)
    far = 1 - 2 / (_joined(*_split_exp(size + size)) + 1)
    return apply("copysign", select(size > 0.625, far, near), x)


def erf(x: Scalar) -> Scalar:
    size = apply("minimum", abs(x), 4)
    near = fma(size, _polynomial(size * size, _ERF), size)
    far = 1 - _joined(*_split_exp2(_polynomial(size, _LOG2_ERFC)))
    return apply("copysign", select(size > 1, far, near), x)


FLOAT32_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    function.__name__: function for function in (exp, exp2, expm1, log, log2, log1p, tanh, erf)
}


def from_bfloat16(bits: Scalar) -> Scalar:
    return bitcast(convert(bits, _UINT) << 16, _FLOAT)


def to_bfloat16(x: Scalar) -> Scalar:
    bits = bitcast(x, _UINT)
    nearest_even = bits + 0x7FFF + ((bits >> 16) & 1)
    return convert(select(is_nan(x), bits | 0x400000, nearest_even) >> 16, DType.uint16)


def from_float16(bits: Scalar) -> Scalar:
    wide = convert(bits, _UINT)
    fields = (wide & 0x7FFF) << 13
    # Rescaling moves the exponent's bias, and normalizes a denormal on the way.
    finite = bitcast(bitcast(fields, _FLOAT) * 2.0**112, _UINT)
    magnitude = select(fields >= 0x7C00 << 13, fields | 0x7F800000, finite)
    return bitcast(magnitude | ((wide & 0x8000) << 16), _FLOAT)


def to_float16(x: Scalar) -> Scalar:
    size = abs(x)
    bits = bitcast(size, _UINT)
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    # Next to 0.5, a float32's last place is worth a float16 denormal's.
    denormal = bitcast(size + 0.5, _UINT) - 0x3F000000
    magnitude = select(size < 2**-14, denormal, select(size < 65520, normal, 0x7C00))
    signed = select(is_nan(x), 0x7E00, magnitude) | ((bitcast(x, _UINT) >> 16) & 0x8000)
    return convert(signed, DType.uint16)
