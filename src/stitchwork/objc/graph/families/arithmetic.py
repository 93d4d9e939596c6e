"""Elementwise arithmetic and activations."""

from __future__ import annotations

from functools import partial

import stitchwork as sw
from stitchwork.objc.graph.recording import Row, ops


def _in_own_type(predicate: Row) -> Row:
    return lambda x, *others: sw.astype(predicate(x, *others), x.dtype)


def _or_logical(arithmetic: Row, logical: Row) -> Row:
    return lambda a, b: (logical if a.dtype is b.dtype is sw.bool else arithmetic)(a, b)


_UNARY: dict[str, Row] = {
    "identity": lambda x: x,
    "negative": sw.negative,
    "absolute": sw.abs,
    "absoluteSquare": sw.abs_square,
    "conjugate": sw.conj,
    "sign": partial(sw.sign, propagate_nan=False),
    "signbit": _in_own_type(sw.signbit),
    "square": sw.square,
    "squareRoot": sw.sqrt,
    "reciprocal": sw.reciprocal,
    "reciprocalSquareRoot": sw.rsqrt,
    "reverseSquareRoot": sw.rsqrt,
    "exponent": sw.exp,
    "exponentBase2": sw.exp2,
    "exponentBase10": sw.exp10,
    "logarithm": sw.log,
    "logarithmBase2": sw.log2,
    "logarithmBase10": sw.log10,
    "round": partial(sw.round, ties="away"),
    "rint": sw.round,
    "truncate": sw.trunc,
    "not": _in_own_type(sw.logical_not),
    "isInfinite": sw.isinf,
    "isFinite": sw.isfinite,
    "isNaN": sw.isnan,
    "bitwiseNOT": sw.bitwise_invert,
    "bitwisePopulationCount": sw.bitwise_count,
    "reLU": sw.relu,
}
_SAME_NAMES = "ceil floor erf sigmoid sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
_UNARY |= {name: getattr(sw, name) for name in _SAME_NAMES.split()}

_BINARY: dict[str, Row] = {
    "addition": _or_logical(sw.add, sw.logical_or),
    "subtraction": sw.subtract,
    "multiplication": _or_logical(sw.multiply, sw.logical_and),
    "division": sw.divide,
    "divisionNoNaN": sw.divide_no_nan,
    "modulo": sw.fmod,
    "floorModulo": sw.floor_modulo,
    "power": sw.pow,
    "atan2": sw.atan2,
    "minimum": partial(sw.minimum, propagate_nan=False),
    "maximum": partial(sw.maximum, propagate_nan=False),
    "minimumWithNaNPropagation": sw.minimum,
    "maximumWithNaNPropagation": sw.maximum,
    "equal": sw.equal,
    "notEqual": sw.not_equal,
    "lessThan": sw.less,
    "lessThanOrEqualTo": sw.less_equal,
    "greaterThan": sw.greater,
    "greaterThanOrEqualTo": sw.greater_equal,
    "logicalAND": _in_own_type(sw.logical_and),
    "logicalOR": _in_own_type(sw.logical_or),
    "logicalXOR": _in_own_type(sw.logical_xor),
    "logicalNAND": _in_own_type(sw.logical_nand),
    "logicalNOR": _in_own_type(sw.logical_nor),
    "logicalXNOR": _in_own_type(sw.logical_xnor),
    "bitwiseAND": sw.bitwise_and,
    "bitwiseOR": sw.bitwise_or,
    "bitwiseXOR": sw.bitwise_xor,
    "bitwiseLeftShift": sw.bitwise_left_shift,
    "bitwiseRightShift": sw.bitwise_right_shift,
}

ops({f"{name}WithTensor:": row for name, row in _UNARY.items()})
ops({f"{name}WithPrimaryTensor:secondaryTensor:": row for name, row in _BINARY.items()})
ops(
    {
        "selectWithPredicateTensor:truePredicateTensor:falsePredicateTensor:": sw.where,
        "clampWithTensor:minValueTensor:maxValueTensor:": partial(sw.clip, propagate_nan=False),
        "realPartOfTensor:": sw.real,
        "imaginaryPartOfTensor:": sw.imag,
        "complexTensorWithRealTensor:imaginaryTensor:": sw.complex,
        "planarTensorWithComplexTensor:": sw.planar,
        "leakyReLUWithTensor:alpha[Tensor]:": sw.leaky_relu,
        "softMaxWithTensor:axis:": sw.softmax,
        "reLUGradientWithIncomingGradient:sourceTensor:": lambda g, x: sw.where(x > 0, g, 0),
        "sigmoidGradientWithIncomingGradient:sourceTensor:": (
            lambda g, x: g * sw.sigmoid(x) * sw.sigmoid(-x)
        ),
        "leakyReLUGradientWithIncomingGradient:sourceTensor:alphaTensor:": (
            lambda g, x, alpha: sw.where(x > 0, g, g * alpha)
        ),
        "softMaxGradientWithIncomingGradient:sourceTensor:axis:": sw.softmax_gradient,
    }
)
