"""Reductions over any axes, at sizes on both sides of the vector, thread and split thresholds."""

from functools import partial

import numpy as np
import pytest
import torch
from oracle import (
    FLOATS,
    INTEGERS,
    assert_close,
    assert_same,
    check,
    check_exactly,
    check_table,
    normal,
    run,
    uniform,
)

import stitchwork as sw


def reductions(axis, keepdims=False, names="sum mean max min var std prod"):
    theirs = {"max": torch.amax, "min": torch.amin, "prod": product}
    theirs |= {n: lambda x, n=n, **k: getattr(x, n)(correction=0, **k) for n in ("var", "std")}
    return {
        name: (
            lambda x, name=name: getattr(sw, name)(x, axis=axis, keepdims=keepdims),
            lambda x, name=name: (theirs.get(name) or getattr(torch, name))(
                x, dim=tuple(range(x.ndim)) if axis is None else axis, keepdim=keepdims
            ),
        )
        for name in names.split()
    }


def product(x, dim, keepdim):
    axes = sorted({axis % x.ndim for axis in np.atleast_1d(dim).tolist()}, reverse=True)
    for axis in axes:
        x = x.prod(axis, keepdim=keepdim)
    return x


def positions(axis, **options):
    return {
        name: (
            lambda x, name=name: getattr(sw, name)(x, axis=axis, **options),
            lambda x, name=name: np.int32(getattr(np, name)(x, axis=axis, **options)),
        )
        for name in ("argmax", "argmin")
    }


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 1), (3, 0), (1, 3), (0, 2, 3)], ids=str)
def test_axes(device, rng, axis):
    x = uniform(rng, 0.5, 1.6, 3, 4, 5, 7, dtype="float64")
    check_table(device, reductions(axis, keepdims=axis in (1, (3, 0))), x, order=2)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((size,), 0) for size in (2, 7, 8, 17, 33, 257, 1025, 5000, 70001)]
    + [((rows, size), 1) for rows, size in [(5000, 3), (257, 8), (33, 33), (7, 1025), (3, 70000)]]
    + [((size, rows), 0) for rows, size in [(5000, 3), (257, 17), (33, 1025), (3, 70000)]]
    + [((5, 257, 17), 1), ((64, 35, 9, 9), (0, 2, 3)), ((16, 17, 17, 24), (0, 1, 2))],
    ids=str,
)
def test_sizes(device, rng, shape, axis):
    x = normal(rng, *shape) + 1
    check_table(device, reductions(axis, names="sum max var"), x)
    if isinstance(axis, int):
        check_exactly(device, positions(axis), np.round(x))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_types(device, rng, dtype, axis):
    check_table(device, reductions(axis), uniform(rng, 0.5, 1.6, 19, 37, dtype=dtype))


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool"])
def test_integer_types(device, rng, dtype):
    x = rng.integers(-(2**63), 2**63, (19, 37)).astype(dtype)
    x = rng.random((19, 37)) < 0.05 if dtype == "bool" else x
    table = {
        (name, axis): [partial(getattr(library, name), axis=axis) for library in (sw, np)]
        for name in ("sum", "prod", "max", "min", "any", "all")
        for axis in (0, 1)
    }
    check_exactly(device, table | positions(1, keepdims=True), x)


def test_result_type_can_be_chosen(device):
    table = {
        "wraps": (lambda x: sw.sum(x, dtype=sw.int8), lambda x: x.sum(dtype=np.int8)),
        "product": (lambda x: sw.prod(x, dtype=sw.int16), lambda x: x.prod(dtype=np.int16)),
        "float": (lambda x: sw.sum(x, dtype=sw.float32), lambda x: x.sum(dtype=np.float32)),
    }
    check_exactly(device, table, np.int8([100, 101, 103]))


def test_integer_mean_truncates_and_does_not_overflow(device):
    x = np.int8([[127, 127, 126], [-128, -128, -127], [1, -2, 0]])
    assert_same(run(device, lambda x: sw.mean(x, axis=1), x), np.int8([126, -127, 0]))


@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_001,), 0), ((1_000_000, 3), 0), ((2, 2**20), 1)]
)
def test_long_sums_stay_accurate(device, rng, shape, axis):
    table = reductions(axis, names="sum mean var")
    check_table(device, table, uniform(rng, 100, 101, *shape), order=0)


def test_moments_when_the_first_element_is_an_outlier(device, rng):
    x = normal(rng, 3, 20000) + 1
    x[:, 0] = [300, -3000, 1e5]
    mean, variance = run(device, lambda x: sw.moments(x, axis=1), x)
    assert_close(mean, x.mean(1, np.float64), each=True)
    assert_close(variance, x.var(1, np.float64), each=True)


def test_correction(device, rng):
    table = {
        "var": (lambda x: sw.var(x, axis=1, correction=1), lambda x: x.var(1)),
        "std": (lambda x: sw.std(x, axis=0, correction=1.5), lambda x: x.std(0, correction=1.5)),
    }
    check_table(device, table, normal(rng, 5, 9))
    assert np.isnan(run(device, lambda x: sw.var(x, correction=1), np.float32([3])))


def test_equal_extremes_share_the_gradient(device):
    check_table(device, reductions(1, names="max min"), np.float32([[1, 3, 3, 1], [2, 2, 2, 2]]))


def test_deviation_of_equal_values_has_a_gradient_of_zero(device):
    check_table(device, reductions(1, names="std"), np.float32([[2, 2, 2], [1, 2, 4]]))


def test_product_gradients_at_zeros(device):
    x = np.float64([[2, 3, 4, 5], [2, 0, 4, 5], [0, 3, 0, 5], [0, 0, 0, 5]])
    check(
        device,
        lambda x: sw.prod(x, axis=1),
        lambda x: x[:, 0] * x[:, 1] * x[:, 2] * x[:, 3],
        x,
        order=2,
    )


def test_rank_0_and_no_axes(device):
    def build(x):
        functions = sw.sum, sw.prod, sw.mean, sw.max, sw.min, sw.var, sw.argmax, sw.any
        return [*(f(x[0]) for f in functions), sw.sum(x, axis=()), *sw.gradients(sw.max(x[1]), [x])]

    results = run(device, build, np.float32([3, 4]))
    assert [y.tolist() for y in results] == [3, 3, 3, 3, 3, 0, 0, True, [3, 4], [0, 1]]


def test_empty_reductions(device):
    expected = {sw.sum: 0, sw.prod: 1, sw.max: -np.inf, sw.min: np.inf, sw.mean: np.nan}
    expected |= {sw.var: np.nan, sw.any: False, sw.all: True, sw.argmax: -1, sw.argmin: -1}

    def build(x):
        grads = {(f, "gradient"): sw.gradients(f(x), [x])[0] for f in list(expected)[:6]}
        return {(f, axis): f(x, axis=axis) for f in expected for axis in (0, 1)} | grads

    for (f, axis), result in run(device, build, np.zeros((3, 0), np.float32)).items():
        wanted = {0: np.zeros(0), 1: np.full(3, expected[f]), "gradient": np.zeros((3, 0))}
        assert_close(result, wanted[axis], f.__name__)


def test_nan_and_infinities(device):
    nan, inf = np.nan, np.inf
    x = np.float32([[1, nan, 3, nan], [nan] * 4, [-inf] * 4, [1, inf, 2, 3], [inf, 1, -inf, inf]])
    expected = {
        (sw.max, True): [nan, nan, -inf, inf, inf],
        (sw.max, False): [3, -inf, -inf, inf, inf],
        (sw.min, True): [nan, nan, -inf, 1, -inf],
        (sw.min, False): [1, inf, -inf, 1, -inf],
        (sw.argmax, True): [1, 0, 0, 1, 0],
        (sw.argmax, False): [2, -1, 0, 1, 0],
        (sw.argmin, True): [1, 0, 0, 0, 2],
        (sw.argmin, False): [0, -1, 0, 0, 2],
    }
    results = run(device, lambda x: {(f, p): f(x, axis=1, propagate_nan=p) for f, p in expected}, x)
    for key, result in results.items():
        assert_close(result, expected[key], str(key))
    *totals, variance, every = run(
        device, lambda x: [f(x, axis=1) for f in (sw.sum, sw.mean, sw.var, sw.all)], x
    )
    for total in totals:
        assert_close(total, [nan, nan, -inf, inf, nan])
    assert np.isnan(variance).all() and every.all()


def test_a_long_sum_over_several_axes_keeps_its_precision(compiled_device):
    x = np.full((2**16, 64, 2), 0.1, np.float32)
    means = run(compiled_device, lambda x: sw.mean(x, axis=(0, 2)), x)
    assert_close(means, np.full(64, np.float32(0.1)))
