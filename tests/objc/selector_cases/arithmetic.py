"""Elementwise arithmetic and activations."""

import numpy as np
import torch
from oracle import normal, uniform
from scipy import special

from selector_cases.table import INF, NAN, case, f32, i32, pulled_back

SPECIAL = f32([NAN, -INF, -2.5, -1.5, -0.5, -0.0, 0, 0.5, 1.2, 2.5, INF])
WHOLE = i32([-7, -1, 0, 3, 7])

SMOOTH = {
    "exponent": np.exp,
    "exponentBase2": np.exp2,
    "exponentBase10": lambda x: 10**x,
    "logarithm": np.log,
    "logarithmBase2": np.log2,
    "logarithmBase10": np.log10,
    "squareRoot": np.sqrt,
    "reciprocalSquareRoot": lambda x: x**-0.5,
    "reverseSquareRoot": lambda x: x**-0.5,
    "reciprocal": np.reciprocal,
    "erf": special.erf,
    "sigmoid": special.expit,
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
}
OF_NUMBERS = {
    "identity": np.copy,
    "negative": np.negative,
    "absolute": np.abs,
    "absoluteSquare": np.square,
    "square": np.square,
    "conjugate": np.copy,
    "sign": lambda x: np.nan_to_num(np.sign(x)),
    "signbit": lambda x: np.signbit(x).astype(x.dtype),
    "not": lambda x: (x == 0).astype(x.dtype),
    "ceil": np.ceil,
    "floor": np.floor,
    "truncate": np.trunc,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)).astype(x.dtype),
    "rint": lambda x: np.rint(x).astype(x.dtype),
    "isInfinite": np.isinf,
    "isFinite": np.isfinite,
    "isNaN": np.isnan,
}
LOGICAL = {"AND": np.logical_and, "OR": np.logical_or, "XOR": np.logical_xor}
OF_PAIRS = {
    "addition": np.add,
    "subtraction": np.subtract,
    "multiplication": np.multiply,
    "division": lambda a, b: a / b if a.dtype.kind == "f" else i32(np.where(b, a / b, 0)),
    "divisionNoNaN": lambda a, b: np.where(b == 0, 0, a / b).astype(a.dtype),
    "modulo": np.fmod,
    "minimum": np.fmin,
    "maximum": np.fmax,
    "minimumWithNaNPropagation": np.minimum,
    "maximumWithNaNPropagation": np.maximum,
    "equal": np.equal,
    "notEqual": np.not_equal,
    "lessThan": np.less,
    "lessThanOrEqualTo": np.less_equal,
    "greaterThan": np.greater,
    "greaterThanOrEqualTo": np.greater_equal,
}
BITWISE = {
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "LeftShift": np.left_shift,
    "RightShift": np.right_shift,
}


def binary(name, a, b, gives):
    return case(f"{name}WithPrimaryTensor:secondaryTensor:", a, b, gives=gives)


def cases(rng):
    for name, function in SMOOTH.items():
        x = uniform(rng, 0.1, 0.9, 2, 3) + (name == "acosh")
        yield case(f"{name}WithTensor:", x, gives=function(np.float64(x)))
    for x in SPECIAL, WHOLE:
        for name, function in OF_NUMBERS.items():
            yield case(f"{name}WithTensor:", x, gives=function(x))
        for name, function in OF_PAIRS.items():
            yield binary(name, x[:, None], x, function(x[:, None], x))
    for x in SPECIAL, WHOLE, np.array([True, False]):
        for name, function in LOGICAL.items():
            truth, opposite = function(x[:, None], x), {"XOR": "XNOR"}.get(name, f"N{name}")
            yield binary(f"logical{name}", x[:, None], x, truth.astype(x.dtype))
            yield binary(f"logical{opposite}", x[:, None], x, (~truth).astype(x.dtype))
        picks = normal(rng, 2, 1), normal(rng, len(x))
        selector = "selectWithPredicateTensor:truePredicateTensor:falsePredicateTensor:"
        yield case(selector, x, *picks, gives=np.where(x, *picks))
    yield case("identityWithTensor:", x, gives=x)
    yield case("notWithTensor:", x, gives=~x)
    yield binary("addition", x[:, None], x, x[:, None] | x)
    yield binary("multiplication", x[:, None], x, x[:, None] & x)
    for x in WHOLE, f32(WHOLE):
        yield binary("floorModulo", x[:, None], x, np.where(x == 0, 0, x[:, None] % x))
    for name, function in BITWISE.items():
        yield binary(
            f"bitwise{name}", WHOLE[:, None], i32([0, 2]), function(WHOLE[:, None], i32([0, 2]))
        )
    yield case("bitwiseNOTWithTensor:", WHOLE, gives=~WHOLE)
    yield case("bitwisePopulationCountWithTensor:", WHOLE, gives=i32([30, 32, 0, 2, 3]))

    a, b = normal(rng, 2, 2, 3)
    yield binary("power", abs(a), b, abs(a) ** np.float64(b))
    yield binary("power", WHOLE, i32(3), WHOLE**3)
    yield binary("atan2", a, b, np.atan2(a, b))
    low, high = f32([[-1], [NAN]]), f32(1)
    clamped = np.fmin(np.fmax(SPECIAL, low), high)
    yield case("clampWithTensor:minValueTensor:maxValueTensor:", SPECIAL, low, high, gives=clamped)

    z = a + 1j * b
    yield case("complexTensorWithRealTensor:imaginaryTensor:", a, b, gives=z)
    for x in z, a:
        yield case("realPartOfTensor:", x, gives=x.real)
        yield case("imaginaryPartOfTensor:", x, gives=x.imag)
    yield case("conjugateWithTensor:", z, gives=z.conj())
    yield case("planarTensorWithComplexTensor:", z, gives=np.concat([a, b], -1))
    yield case("planarTensorWithComplexTensor:", a, gives=a)
    yield binary("multiplication", z, z, z * z)

    x, g = f32([[-2, 0, 1], [3, -0.5, 0.25]]), a
    yield case("reLUWithTensor:", x, gives=np.maximum(x, 0))
    yield case("reLUGradientWithIncomingGradient:sourceTensor:", g, x, gives=g * (x > 0))
    yield case("reLUGradientWithIncomingGradient:sourceTensor:", g, x[0], gives=g * (x[0] > 0))
    (slope,) = pulled_back(torch.sigmoid, g, x)
    yield case("sigmoidGradientWithIncomingGradient:sourceTensor:", g, x, gives=slope)
    yield case("leakyReLUWithTensor:alpha:", x, 3, gives=np.where(x > 0, x, 3 * x))
    for alpha in f32(0.2), f32([0.1, 2, -1]):
        yield case(
            "leakyReLUWithTensor:alphaTensor:", x, alpha, gives=np.where(x > 0, x, alpha * x)
        )
        selector = "leakyReLUGradientWithIncomingGradient:sourceTensor:alphaTensor:"
        yield case(selector, g, x, alpha, gives=np.where(x > 0, g, alpha * g))
    for axis in 0, -1:
        y = special.softmax(x, axis)
        yield case("softMaxWithTensor:axis:", x, axis, gives=y)
        slope = y * (g - np.sum(g * y, axis, keepdims=True))
        yield case(
            "softMaxGradientWithIncomingGradient:sourceTensor:axis:", g, y, axis, gives=slope
        )
