"""Elementwise ops on floats: values and derivatives at ordinary points."""

import numpy as np
import pytest
import torch
from oracle import FLOATS, assert_close, check, check_exactly, check_table, normal, run, uniform
from torch.nn import functional

import stitchwork as sw


def namesakes(names, library=torch):
    return {name: (getattr(sw, name), getattr(library, name)) for name in names.split()}


ARITHMETIC = namesakes("positive negative abs square sign floor ceil trunc round") | {
    "stop_gradient": (lambda x: x * sw.stop_gradient(x), lambda x: x * x.detach()),
    "clip": (lambda x: sw.clip(x, -1, 0.5), lambda x: x.clamp(-1, 0.5)),
    "clip below": (lambda x: sw.clip(x, min=0), lambda x: x.clamp(min=0)),
    "clip above": (lambda x: sw.clip(x, max=0), lambda x: x.clamp(max=0)),
    **{f"power {n}": (lambda x, n=n: x**n,) * 2 for n in range(5)},
}
ACTIVATIONS = namesakes("relu sigmoid silu softplus gelu elu leaky_relu", functional) | {
    "leaky_relu by 1/4": (
        lambda x: sw.leaky_relu(x, 0.25),
        lambda x: functional.leaky_relu(x, 0.25),
    ),
    "elu by 2": (lambda x: sw.elu(x, 2), lambda x: functional.elu(x, 2)),
    "gelu by tanh": (
        lambda x: sw.gelu(x, approximate=True),
        lambda x: functional.gelu(x, approximate="tanh"),
    ),
    "hard_sigmoid": (lambda x: sw.hard_sigmoid(x, 0.25), lambda x: (x / 4 + 0.5).clamp(0, 1)),
}
EXPONENTIALS = namesakes("exp exp2 expm1 erf sin cos atan sinh cosh tanh asinh") | {
    "exp10": (sw.exp10, lambda x: 10**x),
    "power of 2": (lambda x: 2**x,) * 2,
}
UNARY = {
    "arithmetic": (-3, 3, ARITHMETIC),
    "activations": (-3, 3, ACTIVATIONS),
    "exponentials": (-2, 2, EXPONENTIALS),
    "positive": (0.1, 8, namesakes("sqrt rsqrt reciprocal log log2 log10 log1p")),
    "below one": (-0.9, 0.9, namesakes("tan asin acos atanh")),
    "above one": (1.1, 9, namesakes("acosh")),
}
BINARY = namesakes(
    "add subtract multiply divide maximum minimum hypot atan2 logaddexp remainder fmod"
) | {
    "copysign": (sw.copysign, lambda a, b: a.abs() * b.sign()),
    "divide_no_nan": (sw.divide_no_nan, torch.divide),
    "floor_modulo": (sw.floor_modulo, torch.remainder),
    "floor_divide": (sw.floor_divide, lambda a, b: a.detach() // b.detach()),
    "pow": (lambda a, b: sw.pow(abs(b), a), lambda a, b: abs(b) ** a),
    "where": (lambda a, b: sw.where(a > b, a * a, b), lambda a, b: torch.where(a > b, a * a, b)),
    "clip": (lambda a, b: sw.clip(a, b, b + 1), lambda a, b: a.clamp(b, b + 1)),
    "leaky_relu": (sw.leaky_relu, lambda a, b: torch.where(a > 0, a, a * b)),
}


def away_from_zero(rng, *shape, dtype="float32"):
    return (rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("family", UNARY)
def test_unary(device, rng, family, dtype):
    low, high, table = UNARY[family]
    x = uniform(rng, low, high, 3, 37, dtype=dtype)
    check_table(device, table, x, order=2 if dtype == "float64" else 1)


@pytest.mark.parametrize("dtype", FLOATS)
def test_binary(device, rng, dtype):
    a, b = uniform(rng, -3, 3, 3, 37, dtype=dtype), away_from_zero(rng, 3, 37, dtype=dtype)
    check_table(device, BINARY, a, b, order=2 if dtype == "float64" else 1)


@pytest.mark.parametrize("size", [1, 7, 8, 17, 33, 257, 1025, 5000, 70001])
def test_chain_at_every_size(device, rng, size):
    a, b = normal(rng, 2, size)
    check(device, lambda a, b: sw.tanh(a * b + 1) - b, lambda a, b: (a * b + 1).tanh() - b, a, b)


@pytest.mark.parametrize(
    "shapes",
    [
        ((), ()),
        ((), (5, 3)),
        ((17,), (33, 17)),
        ((33, 1), (1, 17)),
        ((4, 1, 9, 1), (3, 1, 16)),
        ((300, 260), (300, 1)),
        ((2, 35, 7, 9), (35, 1, 1)),
        ((0, 3), (3,)),
        ((2, 0), (2, 1)),
    ],
    ids=str,
)
def test_broadcasting(device, rng, shapes):
    a, b = (normal(rng, *shape) for shape in shapes)
    check(device, lambda a, b: a * b + a, lambda a, b: a * b + a, a, b, order=2)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)], ids=str)
def test_rank_0_and_empty(device, rng, shape):
    table = ARITHMETIC | ACTIVATIONS | EXPONENTIALS
    check_table(device, table, uniform(rng, 0.1, 0.4, *shape))


def test_operators_with_numbers_and_arrays(device, rng):
    other = away_from_zero(rng, 9)
    functions = [
        lambda x: (x + 1, 1 + x, x - 2.5, 2.5 - x, x * -3, -3 * x, x / 3, 3 / x, -x, +x, abs(x)),
        lambda x: (x // 0.25, 3 // x, x % 0.75, 2 % x, x < 1, x <= 1, x > 1, x >= 1),
        lambda x: (x + other, other - x, other * x, other / x, other < x, np.float32(2) * x),
    ]
    table = {
        (row, k): (lambda x, f=f, k=k: f(x)[k],) * 2
        for row, f in enumerate(functions)
        for k in range(len(f(other)))
    }
    check_exactly(device, table, away_from_zero(rng, 4, 9))


def test_gradients_at_kinks(device):
    table = {
        "relu": (lambda a, b: sw.relu(a), lambda a, b: a.relu()),
        "abs": (lambda a, b: abs(a),) * 2,
        "clip": (lambda a, b: sw.clip(a, 0, 2), lambda a, b: a.clamp(0, 2)),
        "pow": (lambda a, b: a**b,) * 2,
        **namesakes("maximum minimum"),
    }
    check_table(device, table, np.float32([0, 0, 0, 2, 2]), np.float32([0, 1, 2, 0, 2]))


def test_saturated_activations_have_finite_gradients(device):
    check_table(device, ACTIVATIONS, np.float32([-1e4, -200, -90, -30, 1, 30, 90, 200, 1e4]))


def test_logaddexp_gradient_at_large_values(device):
    a, b = np.float32([[1e4, 1e30, np.inf, -np.inf, 500], [1e4 + 1, 1e30, 1, 1, -500]])
    check(device, sw.logaddexp, torch.logaddexp, a, b)


def test_division_by_zero_that_gives_zero(device):
    def build(a, b):
        y, z = sw.divide_no_nan(a, b), sw.floor_modulo(a, b)
        return [y, z, *sw.gradients(y, [a, b]), *sw.gradients(z, [a, b])]

    results = run(device, build, np.float32([7, 0, -7]), np.float32([0, 0, 2]))
    for result, last in zip(results, [-3.5, 1, 0.5, 1.75, 1, 4], strict=True):
        assert_close(result, [0, 0, last])


def test_filled_like(device, rng):
    table = {
        "zeros": (sw.zeros_like, np.zeros_like),
        "ones": (lambda x: sw.ones_like(x, dtype=sw.int8), lambda x: np.ones_like(x, np.int8)),
        "full": (lambda x: sw.full_like(x, -0.0), lambda x: np.full_like(x, -0.0)),
        "true": (lambda x: sw.ones_like(x, dtype=bool), lambda x: np.ones_like(x, bool)),
    }
    check_exactly(device, table, normal(rng, 3, 11))
