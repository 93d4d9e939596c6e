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
from stitchwork.objc.graph.operands import (
    extent,
    extents,
    output_shape,
    pullback,
    required,
    shaped_like,
)
from stitchwork.objc.graph.recording import Row, op, ops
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


def _for_data(forward: Row) -> Row:
    return lambda g, weights, shape, d: pullback(forward, g, output_shape(shape, g), weights, d)


def _for_weights(forward: Row) -> Row:
    return lambda g, x, shape, d: pullback(forward, g, x, required(shape), d, wrt=1)


def _depthwise3d_for_data(g: sw.Tensor, weights: sw.Tensor, shape: Any, d: Any) -> Any:
    return _for_data(depthwise3d)(g, weights, shape or _source_shape(g, weights, d), d)


def _source_shape(g: sw.Tensor, weights: sw.Tensor, d: Any) -> list[Any]:
    """One that convolves to the gradient's, with no elements left over."""
    sliding = by_lists(d, MPSGraphDepthwiseConvolution3DOpDescriptor)
    if (g.ndim or 0) < 4:
        raise sw.ShapeError("without an outputShape, the gradient needs a known rank of 4 or more")
    shape, rule = list(extents(g)), sliding["padding"]
    spatial = [k for k in range(-4, 0) if (k - d.channelDimensionIndex()) % len(shape)]
    pads = rule if isinstance(rule, list) else [()] * 3
    for k, step, gap, pad in zip(spatial, d.strides(), d.dilationRates(), pads, strict=False):
        reach = (extent(weights, k) - 1) * gap + 1
        is_same = "SAME" in getattr(rule, "name", "")
        shape[k] = shape[k] * step if is_same else (shape[k] - 1) * step + reach - sum(pad)
    return shape


def _transpose_for_data(g: sw.Tensor, weights: sw.Tensor, shape: Any, d: Any) -> sw.Tensor:
    return shaped_like(
        conv2d(g, weights, d), output_shape(shape, g), "the result and the outputShape"
    )


_DATA = "DataGradientWithIncomingGradientTensor:weightsTensor:outputShape"
_WEIGHTS = "WeightsGradientWithIncomingGradientTensor:sourceTensor:outputShape"
_FORWARD = "[Tensor]:forwardConvolutionDescriptor:"
ops(
    {
        f"convolution2D{_DATA}{_FORWARD}": _for_data(conv2d),
        f"convolution2D{_WEIGHTS}{_FORWARD}": _for_weights(conv2d),
        f"convolution3D{_DATA}{_FORWARD}": _for_data(conv3d),
        f"convolution3D{_WEIGHTS}{_FORWARD}": _for_weights(conv3d),
        f"depthwiseConvolution2D{_DATA}:descriptor:": _for_data(depthwise2d),
        f"depthwiseConvolution2D{_WEIGHTS}:descriptor:": _for_weights(depthwise2d),
        f"depthwiseConvolution3D{_DATA}:descriptor:": _depthwise3d_for_data,
        f"depthwiseConvolution3D{_WEIGHTS}:descriptor:": _for_weights(depthwise3d),
        # The transpose is the data gradient, so it has the same three products in other roles.
        "convolutionTranspose2DWithSourceTensor:weightsTensor:outputShape[Tensor]:descriptor:": (
            _for_data(conv2d)
        ),
        f"convolutionTranspose2D{_DATA}{_FORWARD}": _transpose_for_data,
        f"convolutionTranspose2D{_WEIGHTS}{_FORWARD}": (
            lambda g, x, shape, d: _for_weights(conv2d)(x, g, shape, d)
        ),
    }
)
