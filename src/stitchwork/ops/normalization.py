"""Batch and layer normalization. With half-precision data, the parameters may be float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stitchwork.errors import ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import shapes_differ
from stitchwork.loops.dtypes import working_type
from stitchwork.ops import reductions
from stitchwork.ops.arguments import Axes, as_axes, as_axis, common_dtype, require_float
from stitchwork.ops.casts import narrowed, widened
from stitchwork.ops.transcendental import rsqrt
from stitchwork.ops.views import Reshape


def _along(x: Tensor, axes: Sequence[int], parameter: Tensor, name: str) -> Tensor:
    """A parameter with one value per point of `axes`, made ready to broadcast against `x`."""
    expected = tuple(x.extents[axis] for axis in sorted(axes))
    if shapes_differ(parameter.extents, expected):
        raise ShapeError(f"{name} must have shape {list(expected)}, not {list(parameter.extents)}")
    lined_up = Reshape(tuple(n if k in axes else 1 for k, n in enumerate(x.extents)))
    return lined_up(_as_working_type(x, parameter))


@composite()
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`, with one value each per channel.

    `axis` is the channel axis. After a convolution or a matmul whose weights do not change, it is
    folded into them.
    """
    axes = [as_axis(axis, len(x.extents))]
    scale = rsqrt(_along(x, axes, variance, "variance") + epsilon)
    if gamma is not None:
        scale *= _along(x, axes, gamma, "gamma")
    y = (widened(x) - _along(x, axes, mean, "mean")) * scale
    return narrowed(y if beta is None else y + _along(x, axes, beta, "beta"), x.dtype)


@composite(dtypes=lambda x, **_: [x.dtype, *[working_type(x.dtype)] * 2], returns_tuple=True)
def batch_norm_training(
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Tensor, Tensor, Tensor]:
    """`batch_norm` by the batch's own statistics. Gives the result, the mean and the variance.

    The variance divides by the count. For half-precision data the statistics are float32.
    """
    channels = as_axis(axis, len(x.extents))
    others = [k for k in range(len(x.extents)) if k != channels]
    wide = widened(x)
    mean, variance = reductions.moments(wide, axis=others)
    gamma, beta = (None if p is None else _as_working_type(x, p) for p in (gamma, beta))
    y = batch_norm(wide, mean, variance, gamma, beta, axis=axis, epsilon=epsilon)
    return narrowed(y, x.dtype), mean, variance


def _as_working_type(x: Tensor, parameter: Tensor) -> Tensor:
    require_float(x)
    if parameter.dtype is not working_type(x.dtype):
        common_dtype(x.dtype, parameter.dtype)
    return widened(parameter)


@composite()
def layer_norm(
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Bring `x` to mean 0 and variance 1 over `axis`, then scale by `gamma` and shift by `beta`.

    `gamma` and `beta` have the extents of the normalized axes.
    """
    require_float(x)
    axes, wide = as_axes(axis, len(x.extents)), widened(x)
    centred = wide - reductions.mean(wide, axis=axes, keepdims=True)
    y = centred * rsqrt(reductions.mean(centred * centred, axis=axes, keepdims=True) + epsilon)
    if gamma is not None:
        y *= _along(x, axes, gamma, "gamma")
    return narrowed(y if beta is None else y + _along(x, axes, beta, "beta"), x.dtype)


def _standardized(
    x: Tensor, mean: Tensor, variance: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """`x` in deviations from the mean, and the factor that it took."""
    scale = rsqrt(_as_working_type(x, variance) + epsilon)
    return (widened(x) - _as_working_type(x, mean)) * scale, scale


@composite()
def normalize(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`, of operands that broadcast."""
    y, _ = _standardized(x, mean, variance, epsilon)
    y = y if gamma is None else y * _as_working_type(x, gamma)
    return narrowed(y if beta is None else y + _as_working_type(x, beta), x.dtype)


@composite(dtypes=lambda x, mean, **_: [x.dtype, mean.dtype, mean.dtype], returns_tuple=True)
def normalize_gradients(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None = None,
    *,
    axis: Axes,
    epsilon: float = 1e-5,
    gamma_gradient: Tensor | None = None,
    beta_gradient: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `normalize` for `x`, gamma and beta, with `x`'s statistics over `axis`.

    The last two keep those axes with extent 1. If they are known already, the first uses them.
    """
    common_dtype(gradient.dtype, x.dtype)
    if shapes_differ(gradient.extents, x.extents):
        raise ShapeError("the gradient must have the shape of the tensor")
    rank = len(x.extents)
    axes, g = as_axes(axis, rank), widened(gradient)
    y, scale = _standardized(x, mean, variance, epsilon)
    count = math.prod(x.extents[k] for k in axes)

    def total(terms: Tensor, known: Tensor | None = None) -> Tensor:
        if known is None:
            return reductions.sum(terms, axis=axes, keepdims=True)
        return _as_working_type(x, known)

    for_gamma, for_beta = total(g * y, gamma_gradient), total(g, beta_gradient)
    weight = 1 if gamma is None else _as_working_type(x, gamma)
    if gamma is None or all(((1,) * rank + gamma.extents)[k - rank] == 1 for k in axes):
        for_x = (g - (for_beta + y * for_gamma) / count) * (scale * weight)
    else:  # As in layer norm, gamma differs among the elements that share their statistics.
        for_x = (g * weight - (total(g * weight) + y * total(g * weight * y)) / count) * scale
    return narrowed(for_x, x.dtype), narrowed(for_gamma, mean.dtype), narrowed(for_beta, mean.dtype)
