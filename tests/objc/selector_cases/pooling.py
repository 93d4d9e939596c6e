"""Pooling, stencils and columns."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from oracle import normal

from selector_cases.shapes import padded
from selector_cases.table import (
    INF,
    LAYOUTS,
    NAN,
    case,
    descriptor,
    enum,
    f32,
    i32,
    in_torch,
    pulled_back,
    transposed,
)
from selector_cases.windows import Windows

PLANE = Windows(kernel=(2, 3), strides=(3, 2), dilations=(2, 1), padding=(1, 0, 2, 1))
FOUR = Windows((1, 2, 2, 3), (1, 1, 2, 3), (1, 2, 1, 1), (0, 0, 1, 0, 0, 1, 2, 0))
MODES = enum("PoolingReturnIndices")


def pooled(kind, windows, counts_padding, x):
    if kind == "max":
        return windows.taps(x, -INF).max(-1).values
    if kind == "L2Norm":
        return windows.taps(x).square().sum(-1).sqrt()
    counts = windows.taps(torch.ones_like(x), float(counts_padding)).sum(-1)
    return windows.taps(x).sum(-1) / counts.clamp(min=1)


def winners(x, windows, mode):
    """Of windows over all four axes."""
    count, (best, taps) = int(mode[-2]), windows.taps(torch.tensor(x), -INF).max(-1, keepdim=True)
    numbers = windows.taps(torch.arange(x.size).reshape(x.shape), -1).gather(-1, taps)
    numbers, extents = (taps, windows.kernel) if mode.startswith("Local") else (numbers, x.shape)
    return i32(np.where(best == -INF, -1, numbers.numpy() % np.prod(extents[-count:]))[..., 0])


def over_four_axes(plane, layout):
    def spread(values, other):
        return tuple({"H": values[0], "W": values[1]}.get(axis, other) for axis in layout)

    pairs = spread([plane.padding[:2], plane.padding[2:]], (0, 0))
    steps = (spread(values, 1) for values in (plane.kernel, plane.strides, plane.dilations))
    return Windows(*steps, sum(pairs, ()), plane.style, plane.ceil)


def described(windows, layout, **more):
    if layout is None:
        properties = windows.by_lists() | {"kernelSizes": windows.kernel}
        return descriptor("Pooling4DOp", **properties, ceilMode=windows.ceil, **more)
    sizes = {"kernelHeight": windows.kernel[0], "kernelWidth": windows.kernel[1]}
    properties = windows.by_axis() | sizes | {"dataLayout": LAYOUTS[layout]}
    return descriptor("Pooling2DOp", **properties, ceilMode=windows.ceil, **more)


def cases(rng):
    yield from pools(rng)
    yield from columns(rng)
    yield from stencils(rng)


def pools(rng):
    for windows, layout, counts_padding, modes in [
        (PLANE, "NCHW", False, ["GlobalFlatten2D", "LocalFlatten2D"]),
        (replace(PLANE, ceil=True), "NHWC", True, ["GlobalFlatten3D"]),
        (replace(PLANE, style="TF_SAME"), "NHWC", False, ["LocalFlatten4D"]),
        (FOUR, None, True, ["GlobalFlatten4D", "GlobalFlatten1D", "LocalFlatten1D"]),
        (replace(FOUR, ceil=True), None, False, ["LocalFlatten3D"]),
    ]:
        rank, x = "2D" if layout else "4D", normal(rng, 2, 6, 6, 6)
        whole = over_four_axes(windows, layout) if layout else windows
        d = described(windows, layout, includeZeroPadToAverage=counts_padding)
        for kind in ["avg", "max"] if layout else ["L2Norm", "avg", "max"]:
            start, pool = f"{kind}Pooling{rank}", partial(pooled, kind, whole, counts_padding)
            y = in_torch(pool, x)
            (for_x,) = pulled_back(pool, g := normal(rng, *y.shape), x)
            yield case(f"{start}WithSourceTensor:descriptor:", x, d, gives=y)
            yield case(
                f"{start}GradientWithGradientTensor:sourceTensor:descriptor:", g, x, d, gives=for_x
            )
        forward = f"{start}ReturnIndicesWithSourceTensor:descriptor:"
        backward = (
            f"{start}GradientWithGradientTensor:indicesTensor:outputShape[Tensor]:descriptor:"
        )
        yield case(forward, x, d, then=lambda p, results: results[0], gives=y)
        for mode in modes:
            d, indices = (
                described(windows, layout, returnIndicesMode=MODES[mode]),
                winners(x, whole, mode),
            )
            yield case(forward, x, d, gives=[y, indices])
            if mode == modes[0]:
                yield case(backward, g, indices, list(x.shape), d, gives=for_x)

    # A tie, a NaN, and a window with no usable tap.
    d = descriptor(
        "Pooling4DOp", kernelSizes=[1, 1, 1, 2], returnIndicesMode=MODES["GlobalFlatten1D"]
    )
    gives = [f32([[[[3, 3, -INF]]]]), i32([[[[0, 1, -1]]]])]
    yield case(forward, f32([[[[3, 3, NAN, NAN]]]]), d, gives=gives)


def columns(rng):
    x, properties = normal(rng, 2, 3, 6, 5), PLANE.by_axis() | {"kernelHeight": 2, "kernelWidth": 3}
    del properties["paddingStyle"]
    for layout, order in {"NCHW": (0, 1, 4, 2, 3), "NHWC": (0, 2, 3, 4, 1)}.items():

        def unfold(x, order=order):
            return PLANE.taps(x).permute(order).flatten(3).flatten(1, 2)

        d = descriptor("ImToColOp", **properties, dataLayout=LAYOUTS[layout])
        y = in_torch(unfold, x)
        g = normal(rng, *y.shape)
        source, image = (transposed(z, "NCHW", layout) for z in (x, *pulled_back(unfold, g, x)))
        yield case("imToColWithSourceTensor:descriptor:", source, d, gives=y)
        selector = "colToImWithSourceTensor:outputShape:descriptor:"
        yield case(selector, g, list(image.shape), d, gives=image)


def stencils(rng):
    x, w = normal(rng, 2, 2, 4, 3, 5), normal(rng, *FOUR.kernel)
    selector, valid = (
        "stencilWithSourceTensor:weightsTensor:descriptor:",
        replace(FOUR, style="TF_VALID"),
    )

    def terms(source, windows=valid):
        return windows.taps(torch.tensor(source)).numpy() * w.ravel()

    def stencil(windows=FOUR, **properties):
        return descriptor("StencilOp", **windows.by_lists("explicitPadding"), **properties)

    folds = {"Min": np.min, "Max": np.max, "Sum": np.sum, "Product": np.prod}
    folds |= {
        "ArgumentMin": lambda *a: i32(np.argmin(*a)),
        "ArgumentMax": lambda *a: i32(np.argmax(*a)),
    }
    for name, mode in enum("ReductionMode").items():
        d = stencil(reductionMode=mode, offsets=[1] * 4, paddingConstant=9)
        yield case(selector, x, w, d, gives=folds[name](terms(x, FOUR), -1))
    for name, mode in enum("PaddingMode").items():
        wide = padded(x, name, (0, *FOUR.padding[::2]), (0, *FOUR.padding[1::2]), 9)
        yield case(
            selector, x, w, stencil(boundaryMode=mode, paddingConstant=9), gives=terms(wide).sum(-1)
        )
    same = replace(FOUR, style="ONNX_SAME_LOWER")
    yield case(selector, x, w, stencil(same), gives=terms(x, same).sum(-1))
    # The padding only sizes the result, so an offset moves some of it from one side to the other.
    moved = replace(FOUR, padding=(0, 0, 0, 1, 1, 0, -1, 3))
    d = stencil(replace(FOUR, style="ExplicitOffset"), offsets=[0, 0, -1, 1])
    yield case(selector, x, w, d, gives=terms(x, moved).sum(-1))
