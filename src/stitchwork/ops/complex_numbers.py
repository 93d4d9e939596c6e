"""Complex numbers: their parts, and the elementwise functions in terms of those.

So a gradient is that of the real part plus `1j` times that of the imaginary part, as in PyTorch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stitchwork.errors import DTypeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import InputGradients, Primitive
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.loops.dtypes import DType, complex_type
from stitchwork.loops.indexing import Shape
from stitchwork.ops import arithmetic, comparison, transcendental
from stitchwork.ops.arguments import common_dtype
from stitchwork.ops.arithmetic import abs, divide_no_nan, maximum, stop_gradient
from stitchwork.ops.casts import narrowed, widened
from stitchwork.ops.comparison import equal, signbit, where
from stitchwork.ops.creation import as_tensors, zeros_like
from stitchwork.ops.elementwise import COMPLEX_FORMS
from stitchwork.ops.slicing import concat, stack
from stitchwork.ops.transcendental import atan2, cos, cosh, exp, hypot, log, sin, sinh, sqrt


@dataclass(frozen=True)
class AsPairs(Primitive):
    """A complex tensor as it lies in memory: a real one with a last axis of 2."""

    is_view = True

    def shape(self, z: Shape) -> Shape:
        return (*z, 2)

    def result_dtype(self, *dtypes: DType) -> DType:
        return dtypes[0].part

    def gradient(self, grad: Tensor, result: Tensor, z: Tensor) -> InputGradients:
        return [AsComplex()(grad)]


@dataclass(frozen=True)
class AsComplex(Primitive):
    """The reverse of `AsPairs`."""

    is_view = True

    def shape(self, pairs: Shape) -> Shape:
        return pairs[:-1]

    def result_dtype(self, *dtypes: DType) -> DType:
        return complex_type(dtypes[0])

    def gradient(self, grad: Tensor, result: Tensor, pairs: Tensor) -> InputGradients:
        return [AsPairs()(grad)]


_of_a_part = composite(dtypes=lambda x: [x.dtype.part])


@_of_a_part
def real(x: Tensor) -> Tensor:
    """The real part. That of a real tensor is the tensor."""
    return AsPairs()(x)[..., 0] if x.dtype.is_complex else x


@_of_a_part
def imag(x: Tensor) -> Tensor:
    """The imaginary part. That of a real tensor is 0."""
    return AsPairs()(x)[..., 1] if x.dtype.is_complex else zeros_like(x)


def _joined_type(real: Any, imag: Any) -> list[DType]:
    return [complex_type(common_dtype(*(x.dtype for x in (real, imag) if hasattr(x, "dtype"))))]


@composite(dtypes=_joined_type)
def complex(real: Operand, imag: Operand) -> Tensor:
    """`real + 1j * imag`, from floats of one type."""
    parts = as_tensors(real, imag)
    _joined_type(*parts)
    return AsComplex()(stack(parts, axis=-1, broadcast=True))


@composite()
def conj(x: Tensor) -> Tensor:
    """The complex conjugate."""
    return complex(real(x), -imag(x)) if x.dtype.is_complex else x


@_of_a_part
def abs_square(x: Tensor) -> Tensor:
    """`abs(x) ** 2`, without the root."""
    if not x.dtype.is_complex:
        return x * x
    a, b = real(widened(x)), imag(widened(x))
    return narrowed(a * a + b * b, x.dtype.part)


@_of_a_part
def planar(x: Tensor) -> Tensor:
    """Along the last axis, all the real parts and then all the imaginary ones. Reals stay."""
    if not x.dtype.is_complex:
        return x
    return concat([real(x), imag(x)], axis=-1) if x.extents else AsPairs()(x)


def bilinear(product: Callable[[Tensor, Tensor], Tensor], z: Tensor, w: Tensor) -> Tensor:
    """A product of complex tensors, by way of four real ones."""
    a, b, c, d = real(z), imag(z), real(w), imag(w)
    return complex(product(a, c) - product(b, d), product(a, d) + product(b, c))


@composite(dtypes=lambda name, operands: [_form_type(name, operands[0].dtype)])
def complex_function(name: str, operands: Sequence[Tensor]) -> Tensor:
    """The elementwise op of this name, on complex operands."""
    dtype = _form_type(name, common_dtype(*(z.dtype for z in operands)))
    return narrowed(_FORMULAS[name](*map(widened, operands)), dtype)


def _form_type(name: str, dtype: DType) -> DType:
    if name not in _FORMULAS or not dtype.is_complex:
        raise DTypeError(f"{name!r} is not defined for {dtype}")
    return dtype.part if name == "abs" else DType.bool if name in _PREDICATES else dtype


def _divide(z: Tensor, w: Tensor) -> Tensor:
    """Scaled, so that no square overflows."""
    scale = stop_gradient(maximum(abs(real(w)), abs(imag(w))))
    is_zero = equal(scale, 0)
    c, d = where(is_zero, 1, divide_no_nan(real(w), scale)), divide_no_nan(imag(w), scale)
    a, b, norm = real(z), imag(z), c * c + d * d
    return complex((a * c + b * d) / norm / scale, (b * c - a * d) / norm / scale)


def _exp(z: Tensor) -> Tensor:
    size, b = exp(real(z)), imag(z)
    return complex(size * cos(b), size * sin(b))


def _sqrt(z: Tensor) -> Tensor:
    a, b = real(z), imag(z)
    is_left, sign = a < 0, where(signbit(b), -1, zeros_like(b) + 1)
    larger = sqrt(abs(z) / 2 + where(is_left, -a, a) / 2)
    smaller = divide_no_nan(b, 2 * larger)
    return complex(where(is_left, sign * smaller, larger), where(is_left, sign * larger, smaller))


def _pow(z: Tensor, w: Tensor) -> Tensor:
    is_zero = equal(z, 0)
    return where(is_zero & ~equal(w, 0), 0, exp(w * log(where(is_zero, 1, z))))


def _tanh(z: Tensor) -> Tensor:
    """Kahan's form, in which nothing overflows."""
    t, u = transcendental.tanh(real(z)), transcendental.tan(imag(z))
    return complex(t, u) / complex(1, t * u)


_PREDICATES: dict[str, Callable[..., Tensor]] = {
    "equal": lambda z, w: equal(real(z), real(w)) & equal(imag(z), imag(w)),
    "not_equal": lambda z, w: ~equal(z, w),
    "isnan": lambda z: comparison.isnan(real(z)) | comparison.isnan(imag(z)),
    "isinf": lambda z: comparison.isinf(real(z)) | comparison.isinf(imag(z)),
    "isfinite": lambda z: comparison.isfinite(real(z)) & comparison.isfinite(imag(z)),
}
_FORMULAS: dict[str, Callable[..., Tensor]] = _PREDICATES | {
    "multiply": lambda z, w: bilinear(arithmetic.multiply, z, w),
    "divide": _divide,
    "reciprocal": lambda z: 1 / z,
    "square": lambda z: z * z,
    "abs": lambda z: hypot(real(z), imag(z)),
    "sqrt": _sqrt,
    "rsqrt": lambda z: 1 / sqrt(z),
    "pow": _pow,
    "exp": _exp,
    "exp2": lambda z: exp(z * math.log(2)),
    "exp10": lambda z: exp(z * math.log(10)),
    "log": lambda z: complex(log(abs(z)), atan2(imag(z), real(z))),
    "log2": lambda z: log(z) / math.log(2),
    "log10": lambda z: log(z) / math.log(10),
    "sin": lambda z: complex(sin(real(z)) * cosh(imag(z)), cos(real(z)) * sinh(imag(z))),
    "cos": lambda z: complex(cos(real(z)) * cosh(imag(z)), -sin(real(z)) * sinh(imag(z))),
    "tan": lambda z: _tanh(z * 1j) * -1j,
    "sinh": lambda z: complex(sinh(real(z)) * cos(imag(z)), cosh(real(z)) * sin(imag(z))),
    "cosh": lambda z: complex(cosh(real(z)) * cos(imag(z)), sinh(real(z)) * sin(imag(z))),
    "tanh": _tanh,
}
COMPLEX_FORMS.update(dict.fromkeys(_FORMULAS, complex_function))
