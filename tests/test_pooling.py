"""Max and average pooling. Where MPSGraph's meaning differs from PyTorch's, it wins."""

import numpy as np
import pytest
from oracle import FLOATS, assert_close, assert_same, check, check_table, normal, run
from torch.nn import functional

import stitchwork as sw


def poolings(kernel, **options):
    return {
        "max": (
            lambda x: sw.max_pool2d(x, kernel, **options),
            lambda x: functional.max_pool2d(x, kernel, **options),
        ),
        "average": (
            lambda x: sw.avg_pool2d(x, kernel, **options),
            lambda x: functional.avg_pool2d(x, kernel, count_include_pad=False, **options),
        ),
    }


@pytest.mark.parametrize(
    ("shape", "kernel", "options"),
    [
        ((2, 3, 8, 8), 2, {"stride": 2}),
        ((2, 16, 9, 11), 3, {"stride": 2, "padding": 1}),
        ((1, 35, 7, 6), 3, {"stride": 1, "padding": 1}),
        ((2, 5, 11, 13), (2, 5), {"stride": (3, 2), "padding": (0, 2)}),
        ((2, 4, 8, 10), 3, {"stride": 2, "ceil_mode": True}),
        ((3, 130, 7, 7), 7, {"stride": 1}),
        ((2, 3, 5, 5), 1, {"stride": 2}),
        ((8, 8, 40, 33), 2, {"stride": 2}),
        ((0, 3, 4, 4), 2, {"stride": 2}),
    ],
)
def test_geometries(device, rng, shape, kernel, options):
    check_table(device, poolings(kernel, **options), normal(rng, *shape))


@pytest.mark.parametrize("dtype", FLOATS)
def test_channels_last(device, rng, dtype):
    table = {
        name: (
            poolings(3, stride=2, padding=1, layout=sw.Layout.NHWC)[name][0],
            lambda x, theirs=theirs: theirs(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1),
        )
        for name, (_, theirs) in poolings(3, stride=2, padding=1).items()
    }
    x = normal(rng, 2, 9, 8, 19, dtype=dtype)
    check_table(device, table, x, order=2 if dtype == "float64" else 1)


def test_dilation_and_padding_styles(device, rng):
    table = {
        "dilated max": poolings(3, stride=2, dilation=2, padding=1)["max"],
        "dilated average": (
            lambda x: sw.avg_pool2d(x, (1, 2), dilation=3),
            lambda x: (x[..., :-3] + x[..., 3:]) / 2,
        ),
        "padding included": (
            lambda x: sw.avg_pool2d(x, 3, padding=1, include_padding=True),
            lambda x: functional.avg_pool2d(x, 3, 1, 1),
        ),
        "same": (
            lambda x: sw.max_pool2d(x, 2, stride=2, padding="same"),
            lambda x: functional.max_pool2d(functional.pad(x, (0, 1, 0, 1), value=-np.inf), 2),
        ),
        "same_lower": (
            lambda x: sw.max_pool2d(x, 2, stride=2, padding="same_lower"),
            lambda x: functional.max_pool2d(functional.pad(x, (1, 0, 1, 0), value=-np.inf), 2),
        ),
    }
    check_table(device, table, normal(rng, 2, 3, 9, 11))


def test_the_first_of_equal_values_gets_the_gradient(device, rng):
    x = rng.integers(0, 2, (2, 3, 7, 7)).astype(np.float32)
    check(device, *poolings(3, stride=2, padding=1)["max"], x)


def row(*values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, 1, 1, -1)


def test_stride_defaults_to_one_unlike_pytorch(device):
    assert_same(run(device, lambda x: sw.max_pool2d(x, (1, 2)), row(1, 3, 2, 0)), row(3, 3, 2))


def test_ceil_mode_keeps_a_window_beyond_the_input_unlike_pytorch(device):
    def build(x):
        return [f(x, 1, stride=3, ceil_mode=True) for f in (sw.max_pool2d, sw.avg_pool2d)]

    greatest, average = run(device, build, row(1, 2, 3, 4, 5))
    assert_same(greatest, row(1, 4, -np.inf))
    assert_same(average, row(1, 4, 0))


def test_included_padding_counts_the_overhang_unlike_pytorch(device):
    def build(x):
        return sw.avg_pool2d(x, (1, 2), stride=2, ceil_mode=True, include_padding=True)

    assert_close(run(device, build, row(1, 3, 5)), row(2, 2.5))


def test_max_skips_nan_unlike_pytorch(device):
    def build(x):
        y = sw.max_pool2d(x, (1, 2), stride=2)
        return [y, *sw.gradients(y, [x])]

    y, grad = run(device, build, row(np.nan, 1, 2, np.nan, np.nan, np.nan))
    assert_same(y, row(1, 2, -np.inf))
    assert_close(grad, row(0, 1, 1, 0, 0, 0))


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_max_of_integers_ignores_padding(device, dtype):
    y = run(device, lambda x: sw.max_pool2d(x, (1, 2), padding=(0, 2)), row(-5, -7, dtype=dtype))
    lowest = np.iinfo(dtype).min
    assert_same(y, row(lowest, -5, -5, -7, lowest, dtype=dtype))


def test_ceil_mode_takes_a_window_that_is_larger_than_the_image(device, rng):
    check(
        device,
        lambda x: sw.max_pool2d(x, 3, stride=2, ceil_mode=True),
        lambda x: x.amax((2, 3), keepdim=True),
        normal(rng, 2, 3, 2, 2),
    )
