"""3x3 convolutions that the CPU computes in Winograd's form."""

from functools import partial

import numpy as np
import pytest
import torch
from oracle import assert_close, check, normal
from torch.nn import functional

import stitchwork as sw


def convolution(image, filters, padding=1, **options):
    graph = sw.Graph()
    x, w = graph.placeholder(image), graph.constant(filters)
    return sw.compile([x], [sw.conv2d(x, w, padding=padding)], device="cpu", **options)


def exact(x, w, padding=1):
    x, w = torch.tensor(x).double(), torch.tensor(w).double()
    return functional.conv2d(x, w, padding=padding).numpy()


def is_winograd(executable):
    return any("Winograd" in step.claimed_by for step in executable.explain().steps)


@pytest.mark.parametrize(
    ("image", "outputs", "padding"),
    [
        ((2, 37, 13, 17), 45, 1),
        ((1, 32, 12, 8), 64, 0),
        ((3, 150, 9, 10), 33, (2, 0)),
        ((1, 40, 7, 7), 32, 1),
    ],
)
def test_results_and_gradients(rng, image, outputs, padding):
    def with_residual(library, x, w, bias):
        y = library.conv2d(x, w, bias, padding=padding)
        return y + library.relu(y)

    arrays = normal(rng, *image), normal(rng, outputs, image[1], 3, 3), normal(rng, outputs)
    check("cpu", *(partial(with_residual, library) for library in (sw, functional)), *arrays)


@pytest.mark.parametrize(
    ("image", "padding"),
    [((1, 64, 28, 28), 1), ((1, 512, 14, 14), 1), ((1, 512, 7, 7), 1), ((2, 32, 2, 41), 3)],
)
def test_the_error_is_below_a_millionth(rng, image, padding):
    x, w = np.maximum(normal(rng, *image), 0), normal(rng, 64, image[1], 3, 3)
    convolve, expected = convolution(image, w, padding), exact(x, w, padding)
    assert np.linalg.norm(convolve(x)[0] - expected) < 8e-7 * np.linalg.norm(expected)
    assert is_winograd(convolve)


def test_any_size_of_image_takes_one_more_plan(rng, compiles):
    w = normal(rng, 40, 33, 3, 3)
    convolve = convolution((None, 33, None, None), w)
    for batch, height, width in [(1, 16, 16), (2, 19, 22), (3, 5, 9), (2, 30, 3)]:
        x = normal(rng, batch, 33, height, width)
        assert_close(convolve(x)[0], exact(x, w).astype(np.float32))
    assert is_winograd(convolve)
    assert compiles() == 2


@pytest.mark.parametrize(("level", "reach"), [(0, 1), (1, 4)])
def test_how_far_a_nan_reaches(rng, level, reach):
    x, w = normal(rng, 2, 32, 24, 24), normal(rng, 32, 32, 3, 3)
    x[1, 5, 12, 11] = np.nan
    (y,) = convolution(x.shape, w, optimization_level=level)(x)
    images, _, rows, columns = np.nonzero(np.isnan(y))
    assert np.isnan(y[1, :, 11:14, 10:13]).all()
    assert set(images) == {1}
    assert max(np.abs(rows - 12).max(), np.abs(columns - 11).max()) <= reach
