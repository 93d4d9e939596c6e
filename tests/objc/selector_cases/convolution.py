"""Convolutions and their gradients."""

from dataclasses import replace

import numpy as np
import torch
from oracle import normal

from selector_cases.table import LAYOUTS, case, descriptor, in_torch, pulled_back, transposed
from selector_cases.windows import STYLES, Windows

PLANE = Windows(kernel=(2, 3), strides=(3, 2), dilations=(2, 1), padding=(1, 0, 2, 3))
VOLUME = Windows((2, 1, 3), (1, 3, 2), (3, 1, 2), (2, 1, 0, 1, 3, 0))
DATA = "DataGradientWithIncomingGradientTensor:weightsTensor:outputShape"
WEIGHTS = "WeightsGradientWithIncomingGradientTensor:sourceTensor:outputShape"
FORWARD = "[Tensor]:forwardConvolutionDescriptor:"


def grouped(windows, groups):
    def convolve(x, w):
        taps, filters = windows.taps(x).unflatten(1, (groups, -1)), w.flatten(2)
        products = torch.einsum("ngi...t,goit->ngo...", taps, filters.unflatten(0, (groups, -1)))
        return products.flatten(1, 2)

    return convolve


def products(rng, convolve, x_shape, w_shape):
    """A source, weights, the result, an incoming gradient, and the two gradients."""
    x, w = normal(rng, *x_shape), normal(rng, *w_shape)
    y = in_torch(convolve, x, w)
    g = normal(rng, *y.shape)
    return x, w, y, g, *pulled_back(convolve, g, x, w)


def laid_out(arrays, data, weights):
    usual = ("NCHW", "OIHW") if len(data) == 4 else ("NCDHW", "OIDHW")
    layouts = [(usual[k], (data, weights)[k]) for k in (0, 1, 0, 0, 0, 1)]
    return [transposed(x, *pair) for x, pair in zip(arrays, layouts, strict=True)]


def three_cases(name, rest, d, x, w, y, g, for_x, for_w):
    yield case(f"{name}WithSourceTensor:weightsTensor:descriptor:", x, w, d, gives=y)
    yield case(f"{name}{DATA}{rest}", g, w, list(x.shape), d, gives=for_x)
    yield case(f"{name}{WEIGHTS}{rest}", g, x, list(w.shape), d, gives=for_w)


def cases(rng):
    def described(kind, windows, data, weights, **more):
        layouts = {"dataLayout": LAYOUTS[data], "weightsLayout": LAYOUTS[weights]}
        return descriptor(f"{kind}Op", **windows.by_axis(), **layouts, **more)

    for k, style in enumerate(STYLES):
        windows = replace(PLANE, style=style)
        layouts = ("NCHW", "NHWC")[k % 2], ("OIHW", "HWIO")[k // 2 % 2]
        arrays = products(rng, grouped(windows, 2), (2, 4, 7, 6), (6, 2, 2, 3))
        x, w, y, g, for_x, for_w = arrays = laid_out(arrays, *layouts)
        d = described("Convolution2D", windows, *layouts, groups=2)
        yield from three_cases(
            "convolution2D", FORWARD.replace("[Tensor]", "") if k else FORWARD, d, *arrays
        )
        if style == "TF_SAME":
            name = "convolutionTranspose2D"
            selector = f"{name}WithSourceTensor:weightsTensor:outputShape[Tensor]:descriptor:"
            yield case(selector, g, w, list(x.shape), d, gives=for_x)
            yield case(f"{name}{DATA}{FORWARD}", x, w, list(y.shape), d, gives=y)
            yield case(f"{name}{WEIGHTS}{FORWARD}", x, g, list(w.shape), d, gives=for_w)
    selector = f"convolution2D{DATA}:forwardConvolutionDescriptor:"
    yield case(selector, g, w, [-1, *x.shape[1:]], d, gives=for_x)

    for layouts in ("NCDHW", "OIDHW"), ("NDHWC", "DHWIO"):
        arrays = products(rng, grouped(VOLUME, 2), (2, 2, 4, 5, 6), (4, 1, 2, 1, 3))
        d = described("Convolution3D", VOLUME, *layouts, groups=2)
        yield from three_cases("convolution3D", FORWARD, d, *laid_out(arrays, *layouts))

    def depthwise(x, w):
        return torch.einsum("nchwt,mct->ncmhw", PLANE.taps(x), w.flatten(2)).flatten(1, 2)

    for layouts in ("NCHW", "OIHW"), ("NHWC", "HWIO"):
        arrays = laid_out(products(rng, depthwise, (2, 3, 7, 6), (2, 3, 2, 3)), *layouts)
        d = described("DepthwiseConvolution2D", PLANE, *layouts)
        yield from three_cases("depthwiseConvolution2D", ":descriptor:", d, *arrays)

    for axis, style in (-4, "Explicit"), (-3, "TF_VALID"), (-1, "TF_SAME"):
        windows = replace(VOLUME, style=style)

        def depthwise3d(x, w, windows=windows):
            return (windows.taps(x) * w.reshape(3, 1, 1, 1, -1)).sum(-1)

        # The windows leave nothing over, so that the source's shape follows from the result's.
        lengths = {"Explicit": (4, 3, 6), "TF_VALID": (5, 4, 7), "TF_SAME": (4, 6, 4)}[style]
        arrays = products(rng, depthwise3d, (2, 3, *lengths), (3, 2, 1, 3))
        _, w, _, g, for_x, _ = arrays = [np.moveaxis(x, -4, axis) for x in arrays]
        d = descriptor("DepthwiseConvolution3DOp", **windows.by_lists(), channelDimensionIndex=axis)
        yield from three_cases("depthwiseConvolution3D", ":descriptor:", d, *arrays)
        selector = f"depthwiseConvolution3D{DATA}:descriptor:"
        yield case(selector, g, w, None, d, gives=for_x, needs_rank=True)
