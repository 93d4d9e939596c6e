"""NaN, infinities, signed zeros and denormals, and accuracy over the whole range."""

import itertools
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
from oracle import FLOATS, assert_close, assert_same, check_exactly, run

import stitchwork as sw

MOST_ULPS = 4

ROUNDED = {
    name: getattr(np, name)
    for name in (
        *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin"),
        *("acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    )
} | {
    "exp10": lambda x: 10**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: torch.erf(torch.tensor(x)).numpy(),
    "sigmoid": lambda x: torch.sigmoid(torch.tensor(x)).numpy(),
    "softplus": lambda x: np.logaddexp(x, 0),
}


def specials(dtype):
    limits = ml_dtypes.finfo(dtype)
    extremes = [limits.smallest_subnormal, limits.smallest_normal, limits.max]
    values = [0, 0.5, 1, 1.5, 2, 2.5, 3, np.inf, np.nan, *map(float, extremes)]
    return np.array(values + [-float(value) for value in values]).astype(dtype)


def special_pairs(dtype):
    return np.array(list(itertools.product(specials(dtype), repeat=2)), dtype).T


def exact(name, function=None):
    """NumPy's function in float64, rounded once."""

    def rounded(*xs):
        y = (function or getattr(np, name))(*(x.astype(np.float64) for x in xs))
        return y if y.dtype == bool else y.astype(xs[0].dtype)

    return getattr(sw, name), rounded


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_unary(device, dtype):
    names = "negative abs square sqrt reciprocal floor ceil trunc round"
    names += " isnan isinf isfinite logical_not"
    table = {name: exact(name) for name in names.split()}
    table["sign"] = exact("sign", lambda x: np.where(x == 0, x, np.sign(x)))
    check_exactly(device, table, specials(dtype))
    check_exactly(device, {"signbit": exact("signbit")}, specials(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_binary(device, dtype):
    names = "add subtract multiply divide copysign fmod remainder"
    names += " equal not_equal less less_equal greater greater_equal logical_and logical_xor"
    check_exactly(device, {name: exact(name) for name in names.split()}, *special_pairs(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_other_binary(device, dtype):
    names = "maximum", "minimum", "pow", "hypot", "atan2", "logaddexp"
    table = {name: (getattr(sw, name), getattr(np, name)) for name in names} | {
        # NumPy makes NaN of an infinite dividend; the array API standard keeps it infinite.
        "floor_divide": (sw.floor_divide, lambda a, b: np.where(np.isinf(a), a / b, a // b)),
        "fmax": (partial(sw.maximum, propagate_nan=False), np.fmax),
        "fmin": (partial(sw.minimum, propagate_nan=False), np.fmin),
        "clip": (lambda a, b: sw.clip(a, b, 2), lambda a, b: np.clip(a, b, 2)),
        "clip without NaN": (
            lambda a, b: sw.clip(a, b, 2, propagate_nan=False),
            lambda a, b: np.fmin(np.fmax(a, b), 2),
        ),
        "pow by 1/2": (lambda a, b: a**0.5, lambda a, b: np.float_power(a, 0.5)),
        "relu": (lambda a, b: sw.relu(a), lambda a, b: np.maximum(a, 0)),
        "where": (lambda a, b: sw.where(a, b, 7), lambda a, b: np.where(a, b, 7)),
    }
    a, b = special_pairs(dtype)
    results = run(device, lambda a, b: {name: f(a, b) for name, (f, _) in table.items()}, a, b)
    for name, (_, theirs) in table.items():
        with np.errstate(all="ignore"):
            expected = theirs(a.astype(np.float64), b.astype(np.float64))
        assert_close(results[name], expected, name, each=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_at_special_values(device, dtype):
    x = specials(dtype)
    results = run(device, lambda x: {name: getattr(sw, name)(x) for name in ROUNDED}, x)
    for name, theirs in ROUNDED.items():
        with np.errstate(all="ignore"):
            expected = theirs(x.astype(np.float64))
        assert_close(results[name], expected, name, each=True)
        is_zero = (x == 0) & (expected == 0)
        assert_same(results[name][is_zero], expected[is_zero].astype(dtype), name)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_float32_accuracy_over_the_whole_range(device, rng):
    any_bits = rng.integers(0, 2**32, 50000, np.uint32).view(np.float32)
    spans = [rng.uniform(*span, 20000) for span in [(-105, 90), (-10, 10), (-1, 1), (0.9, 1.1)]]
    x = np.concatenate([any_bits[np.isfinite(any_bits)], *spans], dtype=np.float32)
    results = run(device, lambda x: {name: getattr(sw, name)(x) for name in ROUNDED}, x)
    worst = {}
    for name, theirs in ROUNDED.items():
        expected = theirs(x.astype(np.float64))
        nearest = expected.astype(np.float32)
        is_finite = np.isfinite(nearest)
        assert_same(results[name][~is_finite], nearest[~is_finite], name)
        ulps = np.abs(results[name] - expected) / np.spacing(np.abs(nearest))
        # Where the sigmoid is a denormal, the exponential in it has overflowed.
        ulps[~is_finite | ((name == "sigmoid") & (x < -88))] = 0
        if not ulps.max() <= MOST_ULPS:
            worst[name] = f"{ulps.max():.3g} ulps at {x[ulps.argmax()]}"
    assert not worst


def test_ties_away_from_zero_and_the_sign_of_nan(device):
    x = np.float32([0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, -0.25, 8388609, np.inf, np.nan])

    def build(x):
        return [sw.round(x, ties=sw.Ties.AWAY), sw.sign(x, propagate_nan=False)]

    rounded, signs = run(device, build, x)
    assert_same(rounded, np.float32([1, -1, 2, 3, -3, 0, -0.0, 8388609, np.inf, np.nan]))
    assert_same(signs, np.float32([1, -1, 1, 1, -1, 1, -1, 1, 1, 0]))


def test_algebra_keeps_special_values(device):
    functions = {
        "x + 0": lambda x: x + 0,
        "0 - x": lambda x: 0 - x,
        "x * 0": lambda x: x * 0,
        "x * 1": lambda x: x * 1,
        "x - x": lambda x: x - x,
        "x / x": lambda x: x / x,
        "x / 3": lambda x: x / 3,
        "x / tiny": lambda x: x / 2.0**-140,
        "x / huge": lambda x: x / 2.0**127,
        "x <= x": lambda x: x <= x,
        "x + NaN": lambda x: x + np.nan,
        "x * -0": lambda x: x * -0.0,
        "x - inf": lambda x: x - np.inf,
    }
    check_exactly(device, {name: (f, f) for name, f in functions.items()}, specials("float32"))


@pytest.mark.parametrize("dtype", [sw.float16, sw.bfloat16])
def test_copies_of_halves_keep_the_bits_of_nans(compiled_device, dtype):
    bits = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    for move in (lambda x: x.T, lambda x: x[::-1], lambda x: x[1:, 3:]):
        assert_same(run(compiled_device, move, bits.view(dtype.numpy)).view(np.uint16), move(bits))
