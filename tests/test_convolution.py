"""Convolution and transposed convolution, forward and backward."""

from functools import partial

import numpy as np
import pytest
import torch
from oracle import FLOATS, assert_close, check, check_table, normal
from torch.nn import functional

import stitchwork as sw

# The image as NCHW, the filters as OIHW, and options that PyTorch spells as we do.
GEOMETRIES = {
    "one pixel": ((1, 1, 1, 1), (1, 1, 1, 1), {}),
    "valid": ((2, 3, 9, 11), (5, 3, 3, 3), {}),
    "padded": ((2, 16, 9, 17), (16, 16, 3, 3), {"padding": 1}),
    "odd channels": ((1, 35, 7, 8), (19, 35, 3, 3), {"padding": 1}),
    "many channels": ((2, 130, 5, 4), (70, 130, 3, 3), {"padding": 1}),
    "pointwise": ((3, 35, 6, 7), (130, 35, 1, 1), {}),
    "pointwise, strided": ((2, 16, 7, 8), (32, 16, 1, 1), {"stride": 2}),
    "stem": ((1, 3, 33, 30), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    "one channel": ((9, 1, 28, 28), (8, 1, 5, 5), {"padding": 2}),
    "strided": ((2, 8, 10, 9), (24, 8, 3, 3), {"stride": 2, "padding": 1}),
    "stride past the kernel": ((2, 4, 12, 11), (6, 4, 2, 2), {"stride": 3}),
    "dilated": ((2, 5, 11, 12), (7, 5, 3, 3), {"dilation": 2, "padding": 2}),
    "uneven": (
        (2, 4, 13, 14),
        (6, 4, 2, 4),
        {"stride": (3, 2), "dilation": (2, 3), "padding": (0, 2)},
    ),
    "padding past the kernel": ((1, 3, 4, 5), (4, 3, 2, 2), {"padding": 3}),
    "kernel as large as the image": ((5, 6, 4, 3), (10, 6, 4, 3), {}),
    "one row": ((2, 8, 1, 257), (8, 8, 1, 5), {"padding": (0, 2)}),
    "grouped": ((2, 12, 7, 7), (18, 4, 3, 3), {"groups": 3, "padding": 1}),
    "wide groups": ((1, 32, 6, 6), (64, 16, 3, 3), {"groups": 2, "stride": 2}),
    "depthwise": ((2, 35, 9, 9), (35, 1, 3, 3), {"groups": 35, "padding": 1}),
    "depthwise, multiplied": ((2, 8, 9, 8), (16, 1, 3, 3), {"groups": 8, "stride": 2}),
    "empty batch": ((0, 3, 5, 5), (4, 3, 3, 3), {}),
}


def operands(rng, image, filters, channels, dtype="float32"):
    return [normal(rng, *shape, dtype=dtype) for shape in (image, filters, (channels,))]


def pair(name, **options):
    return [partial(getattr(library, name), **options) for library in (sw, functional)]


@pytest.mark.parametrize("name", GEOMETRIES)
def test_conv2d(device, rng, name):
    image, filters, options = GEOMETRIES[name]
    check(device, *pair("conv2d", **options), *operands(rng, image, filters, filters[0]))


@pytest.mark.parametrize(
    "name",
    [
        "valid",
        "odd channels",
        "strided",
        "uneven",
        "grouped",
        "depthwise, multiplied",
        "empty batch",
    ],
)
def test_conv_transpose2d(device, rng, name):
    (batch, channels, *_), filters, options = GEOMETRIES[name]
    arrays = operands(rng, (batch, filters[0], 5, 6), filters, channels)
    check(device, *pair("conv_transpose2d", **options), *arrays)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_types_and_second_derivatives(device, rng, dtype, name):
    arrays = operands(rng, (2, 16, 7, 6), (16, 8, 3, 3), 16, dtype)
    functions = pair(name, stride=2, padding=1, groups=2)
    check(device, *functions, *arrays, order=2 if dtype == "float64" else 1)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("layouts", ["nhwc oihw", "nchw hwio", "nhwc hwio"])
def test_layouts(device, rng, name, layouts):
    layout, weights_layout = layouts.split()
    x, w, bias = operands(rng, (2, 6, 7, 8), (6, 6, 2, 3), 6)
    to_x, to_w = list(map("nchw".index, layout)), list(map("oihw".index, weights_layout))

    def theirs(x, w, bias):
        x, w = x.permute(*np.argsort(to_x)), w.permute(*np.argsort(to_w))
        return getattr(functional, name)(x, w, bias, stride=(2, 1), padding=1).permute(to_x)

    ours, _ = pair(name, stride=(2, 1), padding=1, layout=layout, weights_layout=weights_layout)
    check(device, ours, theirs, x.transpose(to_x), w.transpose(to_w), bias)


@pytest.mark.parametrize(
    ("padding", "stride", "left_right_top_bottom"),
    [
        ("valid", 1, (0, 0, 0, 0)),
        ("same", 1, (1, 2, 0, 1)),
        (sw.PaddingStyle.SAME_LOWER, 1, (2, 1, 1, 0)),
        ("same", 2, (1, 1, 0, 1)),
        ("same_lower", 3, (1, 1, 1, 0)),
        (((0, 2), (3, 1)), 2, (3, 1, 0, 2)),
    ],
)
def test_padding_styles(device, rng, padding, stride, left_right_top_bottom):
    check(
        device,
        lambda x, w: sw.conv2d(x, w, stride=stride, padding=padding),
        lambda x, w: functional.conv2d(functional.pad(x, left_right_top_bottom), w, stride=stride),
        normal(rng, 2, 3, 7, 8),
        normal(rng, 5, 3, 2, 4),
    )


def test_transposed_output_size(device, rng):
    table = {
        "given": (
            lambda x, w: sw.conv_transpose2d(x, w, stride=3, padding=1, output_size=(12, 14)),
            lambda x, w: functional.conv_transpose2d(x, w, None, 3, 1, output_padding=(2, 1)),
        ),
        "same": (
            lambda x, w: sw.conv_transpose2d(x, w, stride=2, padding="same"),
            lambda x, w: functional.conv_transpose2d(x, w, stride=2)[..., :-1, :-1],
        ),
    }
    check_table(device, table, normal(rng, 2, 3, 4, 5), normal(rng, 3, 6, 3, 3))


@pytest.mark.parametrize("dtype", FLOATS)
def test_residual_block_with_stored_weights(device, rng, dtype):
    x, w, bias = operands(rng, (2, 24, 9, 10), (24, 24, 3, 3), 24, dtype)
    w, v = (w / 16).astype(dtype), (normal(rng, 24, 24, 1, 1) / 4).astype(dtype)

    def block(xp, x, w, v, bias):
        return xp.relu(xp.conv2d(xp.relu(xp.conv2d(x, w, bias, padding=1)), v) + x)

    graph = sw.Graph()
    fed = graph.placeholder(x.shape, dtype)
    y = block(sw, fed, graph.constant(w), graph.variable(v), graph.constant(bias))
    expected = block(functional, *(torch.tensor(a.astype(np.float64)) for a in (x, w, v, bias)))
    assert_close(sw.run({fed: x}, [y], device=device)[0], expected)


def test_nan_reaches_only_the_windows_that_hold_it(device, rng):
    x, w, bias = operands(rng, (2, 3, 6, 7), (5, 3, 3, 3), 5)
    x[0, 2, 5, 6] = x[1, 0, 2, 0] = np.nan
    check(device, *pair("conv2d", padding=1), x, w, bias, order=0)
