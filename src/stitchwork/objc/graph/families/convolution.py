"""Convolutions and their gradients."""

from __future__ import annotations

from typing import Any

import stitchwork as sw
from stitchwork.objc.graph.descriptors import (
    MPSGraphConvolution2DOpDescriptor,
    MPSGraphConvolution3DOpDescriptor,
    MPSGraphDepthwiseConvolution2DOpDescriptor,
    MPSGraphDepthwiseConvolution3DOpDescriptor,
)
from stitchwork.objc.graph.recording import Row, op, with_shape_of
from stitchwork.objc.graph.windows import by_axis, by_lists


@op("convolution2DWithSourceTensor:weightsTensor:descriptor:")
def conv2d(x: sw.Tensor, weights: sw.Tensor, d: Any) -> sw.Tensor:
    sliding = by_axis(d, MPSGraphConvolution2DOpDescriptor)
    return sw.conv2d(x, weights, groups=d.groups(), weights_layout=d.weightsLayout(), **sliding)


@op("convolution3DWithSourceTensor:weightsTensor:descriptor:")
def conv3d(x: sw.Tensor, weights: sw.Tensor, d: Any) -> sw.Tensor:
    sliding = by_axis(d, MPSGraphConvolution3DOpDescriptor, "ZYX")
    return sw.conv3d(x, weights, groups=d.groups(), weights_layout=d.weightsLayout(), **sliding)


@op("depthwiseConvolution2DWithSourceTensor:weightsTensor:descriptor:")
def depthwise2d(x: sw.Tensor, weights: sw.Tensor, d: Any) -> sw.Tensor:
    sliding = by_axis(d, MPSGraphDepthwiseConvolution2DOpDescriptor)
    return sw.depthwise_conv2d(x, weights, weights_layout=d.weightsLayout(), **sliding)


@op("depthwiseConvolution3DWithSourceTensor:weightsTensor:descriptor:")
def depthwise3d(x: sw.Tensor, weights: sw.Tensor, d: Any) -> sw.Tensor:
    sliding = by_lists(d, MPSGraphDepthwiseConvolution3DOpDescriptor)
    return sw.depthwise_conv3d(x, weights, channel_axis=d.channelDimensionIndex(), **sliding)


def _data_gradient(forward: Row) -> Row:
    return lambda g, weights, shape, d: sw.pullback(forward, g, with_shape_of(g, shape), weights, d)


def _weights_gradient(forward: Row) -> Row:
    return lambda g, x, shape, d: sw.pullback(forward, g, x, shape, d, wrt=1)


def _depthwise3d_data_gradient(g: sw.Tensor, weights: sw.Tensor, shape: Any, d: Any) -> Any:
    """A nil shape is the smallest that convolves to the gradient's."""
    if shape is None and g.shape and weights.shape:
        sliding, shape = by_lists(d, MPSGraphDepthwiseConvolution3DOpDescriptor), list(g.shape)
        spatial = [k for k in range(-4, 0) if (k - d.channelDimensionIndex()) % len(shape)]
        rule = sliding["padding"]
        for n, (k, step, gap) in enumerate(
            zip(spatial, d.strides(), d.dilationRates(), strict=True)
        ):
            amounts = sum(rule[n]) if isinstance(rule, list) else 0
            whole = (shape[k] - 1) * step + (weights.shape[k] - 1) * gap + 1 - amounts  # type: ignore[operator]
            shape[k] = shape[k] * step if "SAME" in getattr(rule, "name", "") else whole
        shape = [-1 if extent is None else extent for extent in shape]
    return _data_gradient(depthwise3d)(g, weights, shape, d)


_DATA = "DataGradientWithIncomingGradientTensor:weightsTensor:"
_WEIGHTS = "WeightsGradientWithIncomingGradientTensor:sourceTensor:"

for _shape in ("outputShape:", "outputShapeTensor:"):
    _rest = f"{_shape}forwardConvolutionDescriptor:"
    for _name, _forward in {"convolution2D": conv2d, "convolution3D": conv3d}.items():
        op(f"{_name}{_DATA}{_rest}")(_data_gradient(_forward))
        op(f"{_name}{_WEIGHTS}{_rest}")(_weights_gradient(_forward))
    # The transpose is the data gradient, so it has the same three products in other roles.
    op(f"convolutionTranspose2DWithSourceTensor:weightsTensor:{_shape}descriptor:")(
        _data_gradient(conv2d)
    )
    op(f"convolutionTranspose2D{_DATA}{_rest}")(
        lambda g, weights, shape, d: sw.reshape(conv2d(g, weights, d), with_shape_of(g, shape))
    )
    op(f"convolutionTranspose2D{_WEIGHTS}{_rest}")(
        lambda g, x, shape, d: _weights_gradient(conv2d)(x, g, shape, d)
    )

op(f"depthwiseConvolution2D{_DATA}outputShape:descriptor:")(_data_gradient(depthwise2d))
op(f"depthwiseConvolution3D{_DATA}outputShape:descriptor:")(_depthwise3d_data_gradient)
op(f"depthwiseConvolution2D{_WEIGHTS}outputShape:descriptor:")(_weights_gradient(depthwise2d))
op(f"depthwiseConvolution3D{_WEIGHTS}outputShape:descriptor:")(_weights_gradient(depthwise3d))
