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
from stitchwork.loops.dtypes import DType, complex_type, working_type
from stitchwork.loops.indexing import Shape
from stitchwork.loops.scalars import Const
from stitchwork.ops import arithmetic, comparison, transcendental
from stitchwork.ops.arguments import broadcast_shapes, common_dtype
from stitchwork.ops.arithmetic import abs, divide_no_nan
from stitchwork.ops.casts import astype, narrowed, widened
from stitchwork.ops.comparison import equal, signbit, where
from stitchwork.ops.creation import Full, as_tensors, zeros_like
from stitchwork.ops.elementwise import COMPLEX_FORMS
from stitchwork.ops.slicing import concat
from stitchwork.ops.transcendental import atan2, cos, cosh, exp, hypot, log, sin, sinh, sqrt
from stitchwork.ops.views import Broadcast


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


@dataclass(frozen=True)
class Part(Primitive):
    """The real (0) or imaginary (1) part. That of a `Join` needs no pairs in memory."""

    number: int
    is_view = True

    def shape(self, z: Shape) -> Shape:
        return z

    def result_dtype(self, *dtypes: DType) -> DType:
        return dtypes[0].part

    def gradient(self, grad: Tensor, result: Tensor, z: Tensor) -> InputGradients:
        zeros = zeros_like(grad)
        return [Join()(zeros, grad) if self.number else Join()(grad, zeros)]


@dataclass(frozen=True)
class Join(Primitive):
    """A complex tensor from two parts of one shape."""

    def shape(self, a: Shape, b: Shape) -> Shape:
        return a

    def result_dtype(self, *dtypes: DType) -> DType:
        return complex_type(common_dtype(*dtypes))

    def gradient(self, grad: Tensor, result: Tensor, *parts: Tensor) -> InputGradients:
        return [real(grad), imag(grad)]


_of_a_part = composite(dtypes=lambda x: [x.dtype.part])


@_of_a_part
def real(x: Tensor) -> Tensor:
    """The real part. That of a real tensor is the tensor."""
    return Part(0)(x) if x.dtype.is_complex else x


@_of_a_part
def imag(x: Tensor) -> Tensor:
    """The imaginary part. That of a real tensor is 0."""
    return Part(1)(x) if x.dtype.is_complex else zeros_like(x)


def _joined_type(real: Any, imag: Any) -> list[DType]:
    return [complex_type(common_dtype(*(x.dtype for x in (real, imag) if hasattr(x, "dtype"))))]


@composite(dtypes=_joined_type)
def complex(real: Operand, imag: Operand) -> Tensor:
    """`real + 1j * imag`, from floats of one type."""
    parts = as_tensors(real, imag)
    spread = Broadcast(broadcast_shapes(*(x.extents for x in parts)))
    return Join()(*map(spread, parts))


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


@composite(dtypes=lambda name, operands: [_form_type(name, operands[0].dtype)], shown_as="{name}")
def complex_function(name: str, operands: Sequence[Tensor]) -> Tensor:
    """The elementwise op of this name, on complex operands."""
    dtype = _form_type(name, common_dtype(*(z.dtype for z in operands)))
    return narrowed(_FORMULAS[name](*map(widened, operands)), dtype)


def _form_type(name: str, dtype: DType) -> DType:
    if name not in _FORMULAS or not dtype.is_complex:
        raise DTypeError(f"{name!r} is not defined for {dtype}")
    return dtype.part if name == "abs" else DType.bool if name in _PREDICATES else dtype


def _divide(z: Tensor, w: Tensor) -> Tensor:
    """Smith's method, in which no square overflows."""
    a, b, c, d = real(z), imag(z), real(w), imag(w)
    is_steep = abs(c) < abs(d)
    ratio = divide_no_nan(where(is_steep, c, d), where(is_steep, d, c))
    p, q = where(is_steep, ratio, 1), where(is_steep, 1, ratio)
    divisor = c * p + d * q
    return complex((a * p + b * q) / divisor, (b * p - a * q) / divisor)


def _turned(z: Tensor) -> Tensor:
    """`z * 1j`, exactly."""
    return complex(-imag(z), real(z))


def _on_ellipse(width: Tensor, height: Tensor, angle: Tensor) -> Tensor:
    """An angle of 0 stays on the real axis, even if the height has overflowed."""
    height = where(equal(angle, 0) & comparison.isinf(height), 1, height)
    return complex(width * cos(angle), height * sin(angle))


def _sqrt(z: Tensor) -> Tensor:
    a, b = real(z), imag(z)
    is_left, sign = a < 0, where(signbit(b), -1, zeros_like(b) + 1)
    larger = sqrt(abs(z) / 2 + where(is_left, -a, a) / 2)
    smaller = divide_no_nan(b, 2 * larger)
    return complex(where(is_left, sign * smaller, larger), where(is_left, sign * larger, smaller))


def _pow(z: Tensor, w: Tensor) -> Tensor:
    is_zero = equal(z, 0)
    general = exp(w * log(where(is_zero, 1, z)))
    return where(is_zero & (real(w) > 0), 0, where(is_zero & ~equal(w, 0), math.nan, general))


def _power(name: str, operands: Sequence[Tensor]) -> Tensor:
    """With a small integer as a literal, products are cheaper, more exact, and smooth at 0."""
    z, w = operands
    op = w.node.op
    if isinstance(op, Full) and isinstance(op.value, Const) and not w.extents:
        exponent = op.value.value
        if z.dtype is w.dtype and exponent != 0 and exponent in range(-64, 65):
            wide = astype(z, working_type(z.dtype))
            return astype(_by_squaring(wide, int(exponent.real)), z.dtype)
    return complex_function(name, operands)


def _by_squaring(z: Tensor, exponent: int) -> Tensor:
    if exponent < 2:
        return z if exponent == 1 else 1 / _by_squaring(z, -exponent)
    even = _by_squaring(z * z, exponent // 2)
    return even * z if exponent % 2 else even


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
    "exp": lambda z: _on_ellipse(exp(real(z)), exp(real(z)), imag(z)),
    "exp2": lambda z: exp(z * math.log(2)),
    "exp10": lambda z: exp(z * math.log(10)),
    "log": lambda z: complex(log(abs(z)), atan2(imag(z), real(z))),
    "log2": lambda z: log(z) / math.log(2),
    "log10": lambda z: log(z) / math.log(10),
    "sin": lambda z: -_turned(sinh(_turned(z))),
    "cos": lambda z: cosh(_turned(z)),
    "tan": lambda z: -_turned(_tanh(_turned(z))),
    "sinh": lambda z: _on_ellipse(sinh(real(z)), cosh(real(z)), imag(z)),
    "cosh": lambda z: _on_ellipse(cosh(real(z)), sinh(real(z)), imag(z)),
    "tanh": _tanh,
}
COMPLEX_FORMS.update(dict.fromkeys(_FORMULAS, complex_function), pow=_power)
