"""Softmax, its cross entropy, and batch and layer normalization."""

import numpy as np
import pytest
import torch
from oracle import FLOATS, HALVES, assert_close, check, check_table, normal, run, uniform
from torch.nn import functional

import stitchwork as sw


def softmaxes(axis):
    return {
        "softmax": (lambda x: sw.softmax(x, axis), lambda x: x.softmax(axis)),
        "log_softmax": (lambda x: sw.log_softmax(x, axis), lambda x: x.log_softmax(axis)),
    }


def layer_norm(rank=1):
    return (
        lambda x, g, b: sw.layer_norm(x, g, b, axis=range(-rank, 0)),
        lambda x, g, b: functional.layer_norm(x, g.shape, g, b),
    )


def batch_norm_training(axis):
    def others(x):
        return [k for k in range(x.ndim) if k != axis % x.ndim]

    def normalized(x, g, b):
        return functional.batch_norm(x.movedim(axis, 1), None, None, g, b, True).movedim(1, axis)

    theirs = {
        "result": normalized,
        "mean": lambda x, g, b: x.mean(others(x)),
        "variance": lambda x, g, b: x.var(others(x), correction=0),
    }
    return {
        name: (lambda *xs, k=k: sw.batch_norm_training(*xs, axis=axis)[k], theirs[name])
        for k, name in enumerate(theirs)
    }


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((rows, size), -1) for rows, size in [(3, 1), (1025, 7), (33, 8), (17, 33), (5, 257)]]
    + [((3, 1025), 1), ((2, 5000), 1), ((70000,), 0), ((7, 33), 0), ((257, 17), 0)]
    + [((3, 10, 35), 1), ((0, 4), 1), ((4, 0), 1)],
    ids=str,
)
def test_softmax(device, rng, shape, axis):
    check_table(device, softmaxes(axis), normal(rng, *shape))


@pytest.mark.parametrize("dtype", FLOATS)
def test_types_and_second_derivatives(device, rng, dtype):
    order = 2 if dtype == "float64" else 1
    x, (gamma, beta) = normal(rng, 19, 40, dtype=dtype), normal(rng, 2, 40, dtype=dtype)
    check_table(device, softmaxes(1), x, order=order)
    table = {"layer": layer_norm(), "batch": batch_norm_training(1)["result"]}
    check_table(device, table, x, gamma, beta, order=order)
    labels = rng.dirichlet(np.ones(40), 19).astype(dtype)
    check(device, sw.softmax_cross_entropy, functional.cross_entropy, x, labels, order=order)


def test_softmax_of_extreme_values(device):
    inf = np.inf
    x = [[1e4, 1e4 + 1, 0], [-1e30, -1e30, -1e30], [-inf, 0, 1], [-inf] * 3, [np.nan, 0, 1]]
    for row in x:
        check_table(device, softmaxes(0), np.float32(row), order=0)


@pytest.mark.parametrize("axis", [1, 2])
def test_cross_entropy(device, rng, axis):
    def theirs(x, labels, reduction):
        moved = x.movedim(axis, 1), labels.movedim(axis, 1)
        return functional.cross_entropy(*moved, reduction=reduction)

    table = {
        mode: (
            lambda x, y, mode=mode: sw.softmax_cross_entropy(x, y, axis=axis, reduction=mode),
            lambda x, y, mode=mode: theirs(x, y, mode),
        )
        for mode in ("none", "sum", "mean")
    }
    table["kept"] = (
        lambda x, y: sw.softmax_cross_entropy(
            x, y, axis=axis, reduction=sw.LossReduction.SUM, keepdims=True
        ),
        lambda x, y: theirs(x, y, "sum").reshape(1, 1, 1),
    )
    check_table(device, table, 3 * normal(rng, 9, 10, 17), uniform(rng, 0, 1, 9, 10, 17))


def test_cross_entropy_ignores_a_masked_class(device):
    def build(x, labels):
        loss = sw.softmax_cross_entropy(x, labels)
        return [loss, *sw.gradients(loss, [x])]

    loss, grad = run(device, build, np.float32([[-np.inf, 2, 2]]), np.float32([[0, 1, 0]]))
    assert_close(loss, np.log(2))
    assert_close(grad, [[0, -0.5, 0.5]])


@pytest.mark.parametrize(
    ("shape", "rank"),
    [((257, 7), 1), ((33, 64), 1), ((2, 5, 1025), 1), ((2, 40000), 1), ((4, 5, 9), 2), ((0, 8), 1)],
    ids=str,
)
def test_layer_norm(device, rng, shape, rank):
    check(device, *layer_norm(rank), normal(rng, *shape) + 2, *normal(rng, 2, *shape[-rank:]))


def test_layer_norm_over_a_leading_axis_without_parameters(device, rng):
    check(
        device,
        lambda x: sw.layer_norm(x, axis=0, epsilon=0.1),
        lambda x: functional.layer_norm(x.T, [9], eps=0.1).T,
        normal(rng, 9, 20),
    )


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((33, 7), 1), ((4, 3, 9, 11), 1), ((16, 35, 14, 14), 1), ((8, 9, 17, 130), -1)],
    ids=str,
)
def test_batch_norm_training(device, rng, shape, axis):
    arrays = normal(rng, *shape) + 2, *normal(rng, 2, shape[axis])
    check_table(device, batch_norm_training(axis), *arrays)


@pytest.mark.parametrize("shape", [(3, 5, 4, 7), (0, 5, 4, 7)], ids=str)
def test_batch_norm_with_given_statistics(device, rng, shape):
    def theirs(x, mean, variance, gamma, beta):
        mean, variance, gamma, beta = (p[:, None, None] for p in (mean, variance, gamma, beta))
        return (x - mean) / torch.sqrt(variance + 0.01) * gamma + beta

    table = {
        "affine": (lambda *xs: sw.batch_norm(*xs, epsilon=0.01), theirs),
        "plain": (
            lambda *xs: sw.batch_norm(*xs[:3], epsilon=0.01),
            lambda *xs: theirs(*xs[:3], torch.ones(5), torch.zeros(5)),
        ),
    }
    check_table(device, table, normal(rng, *shape), *uniform(rng, 0.5, 2, 4, 5))


@pytest.mark.parametrize("dtype", HALVES)
def test_half_data_whose_squares_overflow_with_float32_parameters(device, rng, dtype):
    x, parameters = (normal(rng, 64, 24) * 1000).astype(dtype), normal(rng, 2, 24)
    check_table(device, {"layer": layer_norm(), **batch_norm_training(1)}, x, *parameters, order=0)
