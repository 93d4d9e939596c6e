"""The shapes that cuDNN is given compute the same. Without a GPU, the CPU stands in for it."""

import numpy as np
import pytest
from oracle import Comparison, normal, run
from torch.nn import functional

import stitchwork as sw
from stitchwork.backends.cpu.backend import CpuBackend
from stitchwork.backends.cuda import convolution_shapes
from stitchwork.ops.convolution import Convolving


@pytest.fixture(autouse=True)
def cpu_takes_cudnns_shapes(monkeypatch):
    def claim(backend, op, inputs, own=CpuBackend.claim):
        if not isinstance(op, Convolving):
            return own(backend, op, inputs)
        return convolution_shapes.reshaped_for_cudnn(
            lambda op: lambda *xs: own(backend, op, xs), op, *inputs
        )

    monkeypatch.setattr(CpuBackend, "claim", claim)
    monkeypatch.setattr(convolution_shapes, "_LARGE_IMAGE", 0)


@pytest.mark.parametrize(
    ("filters", "stride", "padding"),
    [
        ((5, 3, 7, 7), 2, 3),
        ((8, 1, 2, 5), (1, 3), (1, 0)),
        ((4, 4, 3, 8), 1, 4),
        ((6, 5, 1, 1), 2, 0),
    ],
)
def test_values_and_gradients(compiled_device, rng, filters, stride, padding):
    ours, theirs = (
        lambda x, w, conv=conv: conv(x, w, stride=stride, padding=padding)
        for conv in (sw.conv2d, functional.conv2d)
    )
    types = [((None, filters[1], None, None), "float16"), (filters, "float16")]
    compare = Comparison(compiled_device, {"convolution": (ours, theirs)}, types)

    for batch, height, width in [(2, 9, 14), (3, 12, 11)]:
        images = normal(rng, batch, filters[1], height, width, dtype="float16")
        compare(images, normal(rng, *filters, dtype="float16"))


def test_an_infinite_pixel_reaches_only_its_own_windows(compiled_device):
    images = np.ones((1, 3, 7, 15), np.float16)
    images[..., 7] = np.inf

    y = run(
        compiled_device,
        lambda x, w: sw.conv2d(x, w, stride=2),
        images,
        np.ones((2, 3, 7, 7), np.float16),
    )

    assert y[0, 0, 0].tolist() == [147, np.inf, np.inf, np.inf, 147]
