"""Fast Fourier transforms. `inverse` only sets the exponent's sign; `scaling` is separate."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from stitchwork.errors import DTypeError, ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import InputGradients, Structured
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import DType, complex_type
from stitchwork.loops.indexing import Shape
from stitchwork.loops.integers import Int
from stitchwork.ops.arguments import as_axes, as_mode, require_float
from stitchwork.ops.casts import astype, narrowed, widened
from stitchwork.ops.complex_numbers import AsComplex, AsPairs, conj
from stitchwork.ops.creation import coordinate, full
from stitchwork.ops.shapes import moveaxis
from stitchwork.ops.transcendental import sqrt
from stitchwork.ops.views import Reshape
from stitchwork.storage.threads import thread_count

_MOST_AXES = 3
"""That one transform takes, as in cuFFT."""


class FFTScaling(enum.Enum):
    """What a transform is divided by: 1, the product of its lengths, or the root of that."""

    NONE = 0
    SIZE = 1
    UNITARY = 2


@dataclass(frozen=True)
class Fourier(Structured):
    """Unscaled, over all the axes of `[batch, *lengths, 2]` but the first and last: at most three.

    The last holds real and imaginary parts, in float32 or float64.
    """

    inverse: bool

    def shape(self, x: Shape) -> Shape:
        return x

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        z = _as_complex(operands[0])
        _as_complex(result)[...] = _in_scipy("ifftn" if self.inverse else "fftn", z)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        return [replace(self, inverse=not self.inverse)(grad)]


@dataclass(frozen=True)
class RealFourier(Structured):
    """The forward `Fourier` of a real `[batch, ..., n]`, with `n // 2 + 1` entries of the n."""

    def shape(self, x: Shape) -> Shape:
        return (*x[:-1], x[-1] // 2 + 1, 2)

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        _as_complex(result)[...] = _in_scipy("rfftn", operands[0])

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        length = x.extents[-1]
        return [HermiteanFourier(length)(grad / _copies(grad, length))]


@dataclass(frozen=True)
class HermiteanFourier(Structured):
    """The inverse `Fourier` of a half spectrum, whose missing entries are conjugates. It is real.

    The last axis comes last, and ignores the imaginary parts of entries 0 and `length / 2`.
    """

    length: Int

    def shape(self, x: Shape) -> Shape:
        return (*x[:-2], self.length)

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        result[...] = _in_scipy("irfftn", _as_complex(operands[0]), s=result.shape[1:])

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        return [RealFourier()(grad) * _copies(x, self.length)]


def _as_complex(pairs: NDArray[Any]) -> NDArray[Any]:
    return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]


def _in_scipy(name: str, x: NDArray[Any], **options: Any) -> Any:
    import scipy.fft  # It takes long to load.

    unscaled = "forward" if name.startswith("i") else "backward"
    return getattr(scipy.fft, name)(
        x, axes=range(1, x.ndim), norm=unscaled, workers=thread_count(), **options
    )


def _copies(half: Tensor, length: Int) -> Tensor:
    """How many entries of the whole spectrum each one of the half stands for."""
    entry = astype(coordinate(half.graph, (half.extents[-2], 1), 0), DType.int64)
    return astype((entry > 0) & (2 * entry < length), half.dtype) + 1


def _along(x: Tensor, axes: Sequence[int], op: Structured) -> Tensor:
    """Apply a transform to some axes of a real or complex tensor."""
    last = range(-len(axes), 0)
    moved = moveaxis(x, axes, last)
    others, lengths = moved.extents[: -len(axes)], moved.extents[-len(axes) :]
    rows = Reshape((math.prod(others), *lengths))(moved)
    y = op(AsPairs()(rows) if x.dtype.is_complex else rows)
    y = y if isinstance(op, HermiteanFourier) else AsComplex()(y)
    return moveaxis(Reshape((*others, *y.extents[1:]))(y), last, axes)


def _transformed(z: Tensor, axes: Sequence[int], inverse: bool) -> Tensor:
    ordered = sorted(axes)
    for start in range(0, len(ordered), _MOST_AXES):
        z = _along(z, ordered[start : start + _MOST_AXES], Fourier(inverse))
    return z


def _split_for_real(axes: Sequence[int]) -> tuple[list[int], list[int]]:
    """The axes that one real transform cannot take, and those that it takes."""
    ordered = [*sorted(axes[:-1]), axes[-1]]
    return ordered[:-_MOST_AXES], ordered[-_MOST_AXES:]


def _checked_axes(x: Tensor, axis: int | Sequence[int]) -> tuple[int, ...]:
    axes = as_axes(axis, len(x.extents))
    if not axes or any(x.extents[k] == 0 for k in axes):
        raise ShapeError("a transform needs at least one axis, and none of them empty")
    return axes


def _scaled(y: Tensor, lengths: Sequence[Int], scaling: FFTScaling | str) -> Tensor:
    if (mode := as_mode(scaling, FFTScaling)) is FFTScaling.NONE:
        return y
    size = full(y.graph, (), math.prod(lengths), y.dtype.part)
    divisor = size if mode is FFTScaling.SIZE else sqrt(size)
    return AsComplex()(AsPairs()(y) / divisor) if y.dtype.is_complex else y / divisor


def _spectrum_type(x: Any, **_: Any) -> list[DType]:
    return [complex_type(x.dtype.part)]


@composite(dtypes=_spectrum_type)
def fft(
    x: Tensor,
    *,
    axis: int | Sequence[int] = -1,
    inverse: bool = False,
    scaling: FFTScaling | str = "none",
) -> Tensor:
    """`y[m] = sum(x[v] * exp(-2j * pi * m * v / n))` along each axis, of real or complex `x`.

    `inverse` makes the exponent positive, and scales nothing.
    """
    axes, (dtype,) = _checked_axes(x, axis), _spectrum_type(x)
    y = _transformed(widened(astype(x, dtype)), axes, inverse)
    return narrowed(_scaled(y, [x.extents[k] for k in axes], scaling), dtype)


def ifft(
    x: Tensor, *, axis: int | Sequence[int] = -1, scaling: FFTScaling | str = "size"
) -> Tensor:
    """The inverse of `fft`."""
    return fft(x, axis=axis, inverse=True, scaling=scaling)


@composite(dtypes=_spectrum_type)
def rfft(
    x: Tensor,
    *,
    axis: int | Sequence[int] = -1,
    inverse: bool = False,
    scaling: FFTScaling | str = "none",
) -> Tensor:
    """`fft` of a real tensor, with only the first `n // 2 + 1` entries of the last axis listed."""
    require_float(x)
    others, own = _split_for_real(axes := _checked_axes(x, axis))
    y = _transformed(_along(widened(x), own, RealFourier()), others, inverse=False)
    y = _scaled(conj(y) if inverse else y, [x.extents[k] for k in axes], scaling)
    return narrowed(y, complex_type(x.dtype))


@composite(dtypes=lambda x, **_: [x.dtype.part])
def irfft(
    x: Tensor,
    *,
    axis: int | Sequence[int] = -1,
    odd: bool = False,
    inverse: bool = True,
    scaling: FFTScaling | str = "size",
) -> Tensor:
    """The inverse of `rfft`. The last axis listed goes from h entries to `2 * (h - 1) + odd`.

    Its missing entries are conjugates. Without `inverse` the exponent is negative.
    """
    if not x.dtype.is_complex:
        raise DTypeError(f"needs a complex type, not {x.dtype}; convert with sw.astype")
    others, own = _split_for_real(axes := _checked_axes(x, axis))
    length = 2 * (x.extents[axes[-1]] - 1) + odd
    if length == 0:
        raise ShapeError("a single entry gives a result only with odd=True")
    z = _transformed(widened(x if inverse else conj(x)), others, inverse=True)
    y = _along(z, own, HermiteanFourier(length))
    return narrowed(_scaled(y, [y.extents[k] for k in axes], scaling), x.dtype.part)
