"""Normalization layers."""

from __future__ import annotations

import math
from typing import Any

import stitchwork as sw
from stitchwork.errors import OnnxError
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.dtypes import working_type
from stitchwork.onnx.operators.convolution import per_channel
from stitchwork.onnx.operators.elementwise import choice, widened
from stitchwork.onnx.sizes import (
    as_axis,
    as_type,
    extents,
    rank,
    static_shape,
)
from stitchwork.onnx.translators import Node, translates
from stitchwork.onnx.types import dtype_of


@translates("BatchNormalization", since=7)
def batch_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    if not spatial:
        raise OnnxError("spatial=0 is not supported")
    parameters = [mean, variance, gamma, beta]
    dtype = x.dtype if all(p.dtype is x.dtype for p in parameters) else working_type(x.dtype)
    data, parameters = as_type(x, dtype), [as_type(p, dtype) for p in parameters]
    axis = 0 if x.ndim == 1 else 1
    if x.ndim == 1:
        data = data[None]
    if not training_mode:
        y = sw.batch_norm(data, *parameters, axis=axis, epsilon=epsilon)
        return as_type(y[0] if x.ndim == 1 else y, x.dtype)
    y, *statistics = sw.batch_norm_training(data, *parameters[2:], axis=axis, epsilon=epsilon)
    running = (
        as_type(as_type(old, new.dtype) * momentum + new * (1 - momentum), old.dtype)
        for old, new in zip((mean, variance), statistics, strict=True)
    )
    return as_type(y[0] if x.ndim == 1 else y, x.dtype), *running


def _axes_from(axis: int, x: Tensor) -> list[int]:
    return list(range(axis if axis < 0 else as_axis(axis, x) - rank(x), 0))


@translates("LayerNormalization")
def layer_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Node,
) -> Any:
    axes = _axes_from(axis, x)
    normalized = (static_shape(x) or (None,) * len(axes))[axes[0] :]
    shapes = [static_shape(p) for p in (gamma, beta) if p is not None]
    if None not in normalized and all(shape == normalized for shape in shapes):
        y = sw.layer_norm(x, gamma, beta, axis=axes, epsilon=epsilon)
    else:  # They may broadcast.
        y = sw.layer_norm(x, axis=axes, epsilon=epsilon) * gamma
        y = y if beta is None else y + beta
    if not (node.wants(1) or node.wants(2)):
        return y
    mean, variance = sw.moments(widened(x), axis=axes, keepdims=True)
    return y, *(as_type(t, dtype_of(stash_type)) for t in (mean, sw.rsqrt(variance + epsilon)))


@translates("RMSNormalization")
def rms_norm(
    x: Tensor, gamma: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = widened(x)
    power = sw.mean(sw.square(wide), axis=_axes_from(axis, x), keepdims=True)
    return as_type(wide * sw.rsqrt(power + epsilon), gamma.dtype) * gamma


@translates("InstanceNormalization", since=6)
def instance_norm(x: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    y = sw.layer_norm(x, axis=list(range(2, rank(x))), epsilon=epsilon)
    return y * per_channel(gamma, rank(x)) + per_channel(beta, rank(x))


def _in_groups(x: Tensor, groups: int, epsilon: float) -> Tensor:
    """`[N, groups, rest]`, normalized."""
    batch, channels, *lengths = extents(x)
    grouped = sw.reshape(x, [batch, groups, channels // groups * math.prod(lengths)])
    return sw.layer_norm(grouped, epsilon=epsilon)


@translates("GroupNormalization", since=18)
def group_norm_with_parameters_by_group(
    x: Tensor, gamma: Tensor, beta: Tensor, *, num_groups: int, epsilon: float = 1e-5
) -> Tensor:
    return sw.reshape(
        _in_groups(x, num_groups, epsilon) * gamma[:, None] + beta[:, None], extents(x)
    )


@translates("GroupNormalization", since=21)
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    y = sw.reshape(_in_groups(x, num_groups, epsilon), extents(x))
    return y * per_channel(gamma, rank(x)) + per_channel(beta, rank(x))


@translates("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    wide = widened(x)
    total = sw.sum(choice({1: sw.abs, 2: sw.square}, p, "p")(wide), axis=axis, keepdims=True)
    return as_type(sw.divide_no_nan(wide, total if p == 1 else sw.sqrt(total)), x.dtype)


@translates("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    batch, channels, *lengths = extents(x)
    squares = sw.reshape(sw.square(widened(x)), [batch, 1, channels, math.prod(lengths)])
    padding = [((size - 1) // 2, size // 2), (0, 0)]
    means = sw.avg_pool2d(squares, (size, 1), padding=padding, include_padding=True)
    return as_type(widened(x) / (bias + alpha * sw.reshape(means, extents(x))) ** beta, x.dtype)
