"""Random values as pure functions: each takes a state, and gives the values and the next state."""

from __future__ import annotations

import enum
import math
from typing import Any

import numpy as np

from stitchwork.errors import DTypeError, GraphError
from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.loops.dtypes import DType, DTypeLike, as_dtype, represent, working_type
from stitchwork.loops.indexing import Shape
from stitchwork.loops.scalars import Scalar, apply, const, fma
from stitchwork.ops.arguments import as_mode, as_shape, require_float
from stitchwork.ops.arithmetic import clip, divide_no_nan
from stitchwork.ops.casts import astype, narrowed, widened
from stitchwork.ops.comparison import equal, where
from stitchwork.ops.creation import as_parameter, coordinate
from stitchwork.ops.elementwise import FLOATS, Elementwise
from stitchwork.ops.philox import Advance, Philox, check_state
from stitchwork.ops.shapes import ShapeLike
from stitchwork.ops.transcendental import cos, log, sin, sqrt
from stitchwork.ops.views import Reshape

_STEP = 2.0**-24
"""Between uniform values, which take the top 24 bits of a word."""
_LEAST_MASS = 1e-24
"""Of a truncated normal. A step of less would leave the range that `_quantile` is fitted on."""
_QUANTILE_TERMS = (
    -0.000130711881, 0.0160421905, 0.00181024965, -0.0754025782,
    -0.0172415759, 0.151435433, 0.064138384, -0.161665272,
    -0.12490196, 0.0697746874, 0.13509311, 0.0694375332,
    -0.0147055451, -0.172705688, -0.458236901, 1.03118646,
)  # fmt: skip
"""A least-squares fit, with relative error below 1e-6 for probabilities down to 1e-32."""


class NormalSampling(enum.Enum):
    """How uniform values become normal ones."""

    INV_CDF = 0
    BOX_MULLER = 1


def _quantile(below: Scalar, above: Scalar, /) -> Scalar:
    """The standard normal's, from the probabilities on both sides, so that each tail is precise."""
    root = apply("sqrt", 6 - apply("log", 4 * below * above))
    variable = 6.75 / root - 1.75
    total: Scalar = const(0, below.dtype)
    for term in _QUANTILE_TERMS:
        total = fma(total, variable, term)
    return (below - above) * root * total


_normal_quantile = Elementwise(_quantile, FLOATS)


def _steps(state: Tensor, shape: Shape, **choice: Any) -> Tensor:
    """Whole numbers below 2**24, as float32."""
    check_state(state)
    return astype(astype(Philox(shape, **choice)(state) >> 8, DType.int32), DType.float32)


def _float_type(dtype: DTypeLike) -> DType:
    if not (checked := as_dtype(dtype)).is_float:
        raise DTypeError(f"needs a float type, not {checked}; see sw.random_integers")
    return checked


def _confined(y: Tensor, low: float, high: float, dtype: DType) -> Tensor:
    """`y` in `dtype`, where rounding could have taken it out of `[low, high)`."""
    least, most = represent(low, dtype), represent(high, dtype)

    def beside(x: float, toward: float) -> float:
        return float(np.nextafter(*np.array([x, toward], dtype.numpy)))

    least = least if least >= low and math.isfinite(least) else beside(least, math.inf)
    most = most if most < high else beside(most, -math.inf)
    if not least <= most:
        raise GraphError(f"no {dtype} lies in [{low}, {high})")
    return astype(clip(y, least, most), dtype)


_draws = composite(dtypes=lambda dtype, **_: [as_dtype(dtype), DType.int32], returns_tuple=True)


@_draws
def random_uniform(
    state: Tensor,
    shape: ShapeLike,
    low: float = 0,
    high: float = 1,
    *,
    dtype: DTypeLike = DType.float32,
) -> tuple[Tensor, Tensor]:
    """Uniform values in `[low, high)`, of 24 random bits each, and the next state."""
    extents, dtype = as_shape(shape), _float_type(dtype)
    span = represent(high, DType.float64) - represent(low, DType.float64)
    if not all(map(math.isfinite, (span, represent(low, dtype), represent(high, dtype)))):
        raise GraphError(f"the bounds must be finite in {dtype}, not {low} and {high}")
    fits = math.isfinite(represent(span, working_type(dtype)))
    steps = astype(_steps(state, extents), working_type(dtype) if fits else DType.float64)
    return _confined(steps * (span * _STEP) + low, low, high, dtype), Advance(extents)(state)


@_draws
def random_integers(
    state: Tensor,
    shape: ShapeLike,
    low: int = 0,
    high: int = 2**31,
    *,
    dtype: DTypeLike = DType.int32,
) -> tuple[Tensor, Tensor]:
    """Integers from `low` up to but not including `high`, and the next state.

    Each scales 32 random bits: `high - low` is at most 2**32, and probabilities differ by 2**-32.
    """
    check_state(state)
    extents, dtype = as_shape(shape), as_dtype(dtype)
    if not (dtype.is_integer and isinstance(low, int) and isinstance(high, int)):
        raise DTypeError("needs an integer type, and integers as bounds")
    if not 0 < high - low <= 2**32:
        raise GraphError("high must lie above low, by at most 2**32")
    represent(high - 1, dtype)
    offsets = astype(Philox(extents)(state), DType.uint64) * (high - low) >> 32
    return astype(offsets, dtype) + low, Advance(extents)(state)


def _by_quantile(steps: Tensor, low: float, high: float) -> Tensor:
    """Standard normal values between two bounds."""

    def below(z: float) -> float:
        return math.erfc(-z / math.sqrt(2)) / 2

    mass = below(high) - below(low) if low < 0 else below(-low) - below(-high)
    if not mass >= _LEAST_MASS:
        raise GraphError("the bounds must be in order, and leave some of the distribution between")
    step = mass * _STEP
    return _normal_quantile(
        (steps + 0.5) * step + below(low), (2**24 - 1 - steps + 0.5) * step + below(-high)
    )


def _by_box_muller(state: Tensor, shape: Shape) -> Tensor:
    """Neighbours share a radius and an angle."""
    count = (math.prod(shape),)
    radius = sqrt(-2 * log((_steps(state, count, of_pair=0) + 0.5) * _STEP))
    angle = _steps(state, count, of_pair=1) * (2 * math.pi * _STEP)
    is_even = equal(coordinate(state.graph, count, 0) & 1, 0)
    return Reshape(shape)(radius * where(is_even, cos(angle), sin(angle)))


@_draws
def random_normal(
    state: Tensor,
    shape: ShapeLike,
    mean: float = 0,
    std: float = 1,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    method: NormalSampling | str = "inv_cdf",
    dtype: DTypeLike = DType.float32,
) -> tuple[Tensor, Tensor]:
    """Normal values, computed in float32, and the next state.

    `low` and `high` truncate them to `[low, high)`: absolute values, not deviations. What
    "box_muller" draws outside is rejected, and drawn anew from the truncated distribution.
    """
    extents, dtype = as_shape(shape), _float_type(dtype)
    mean, std, low, high = (represent(x, DType.float64) for x in (mean, std, low, high))
    is_truncated = (low, high) != (-math.inf, math.inf)
    if not (math.isfinite(mean) and 0 <= std < math.inf) or (is_truncated and std == 0):
        raise GraphError(f"no normal distribution has mean {mean} and deviation {std}")
    a, b = ((bound - mean) / (std or 1) for bound in (low, high))
    if as_mode(method, NormalSampling) is NormalSampling.INV_CDF:
        z = _by_quantile(_steps(state, extents), a, b)
    else:
        z = _by_box_muller(state, extents)
        if is_truncated:
            z = where((z >= a) & (z < b), z, _by_quantile(_steps(state, extents, stream=1), a, b))
    y = astype(z, working_type(dtype)) * std + mean
    y = _confined(y, low, high, dtype) if is_truncated else astype(y, dtype)
    return y, Advance(extents)(state)


@composite(dtypes=lambda x, **_: [x.dtype, DType.int32], returns_tuple=True)
def random_dropout(state: Tensor, x: Tensor, rate: Operand) -> tuple[Tensor, Tensor]:
    """`sw.dropout` by a given state, and the next state."""
    require_float(x)
    if isinstance(rate, int | float) and not 0 <= rate <= 1:
        raise GraphError(f"the rate must lie in [0, 1], not {rate}")
    wide = widened(x)
    rate = as_parameter(rate, wide, "the rate")
    is_kept = astype(_steps(state, x.extents), wide.dtype) * _STEP >= rate
    y = where(is_kept, wide * divide_no_nan(1, 1 - rate), 0)
    return narrowed(y, x.dtype), Advance(x.extents)(state)
