"""In float32, rounding now and then tips a ReLU, after which two trainings drift apart."""

from unittest import mock

import numpy as np
from train_digits import Network

import stitchwork as sw


class WideGraph(sw.Graph):
    def placeholder(self, shape, *, name):
        return super().placeholder(shape, sw.float64, name=name)

    def variable(self, value, dtype=None, *, name=None):
        return super().variable(value, dtype if dtype is sw.int64 else sw.float64, name=name)


def digits_network():
    with mock.patch("stitchwork.Graph", WideGraph):
        return Network(np.random.default_rng(0))
