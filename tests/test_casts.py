"""Casts between all types, against values worked out in exact fractions."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from oracle import DTYPES, FLOATS, HALVES, assert_same, run

import stitchwork as sw

# Each lies just past a tie of a narrower type, where rounding twice goes the wrong way.
PAST_TIES = [
    2**top + 2 ** (top - precision) + 2 ** (top - gap)
    for precision in (8, 11, 24)
    for top, gap in [(0, 40), (30, 30), (62, 62)]
]
WHOLE = [0, 1, 3, 257, 259, 2049, 2051, 65504, 65519, 65520, 2**24 + 1, 2**53 + 1]
WHOLE += [2**bits + offset for bits in (7, 8, 15, 16, 31, 32, 63, 64) for offset in (-1, 0)]
FRACTIONAL = [0.5, 0.999, 1.5, 127.9, 255.9, 2.0**-24, 2.0**-25, 1.5 * 2.0**-25, 1e-40, 1e-300]
FRACTIONAL += [3.4e38, 1e300, math.inf, math.nan]


def samples(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        values = [sign * float(x) for x in WHOLE + PAST_TIES + FRACTIONAL for sign in (1, -1)]
        with np.errstate(over="ignore"):
            return np.array(values).astype(dtype)
    values = [sign * int(x) for x in WHOLE + PAST_TIES for sign in (1, -1)]
    return np.array([x for x in values if np.iinfo(dtype).min <= x <= np.iinfo(dtype).max], dtype)


def nearest_float(value, dtype):
    if value == 0 or not math.isfinite(value):
        return float(value)
    limits = ml_dtypes.finfo(dtype)
    exponent = abs(value).bit_length() if isinstance(value, int) else math.frexp(value)[1]
    unit = Fraction(2) ** (max(exponent - 1, limits.minexp) - limits.nmant)
    magnitude = round(abs(Fraction(value)) / unit) * unit
    return math.copysign(math.inf if magnitude > float(limits.max) else magnitude, value)


def cast(value, dtype):
    if dtype == "bool":
        return value != 0
    if dtype in FLOATS:
        return nearest_float(value, dtype)
    limits = np.iinfo(dtype)
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(min(max(value, limits.min), limits.max))
    return (value - limits.min) % 2**limits.bits + limits.min


@pytest.mark.parametrize("source", DTYPES)
def test_floats_round_once_and_saturate_and_integers_wrap(device, source):
    x = samples(source)
    results = run(device, lambda x: {target: sw.astype(x, target) for target in DTYPES}, x)
    for target, result in results.items():
        assert_same(result, np.array([cast(v, target) for v in x.tolist()], target), target)


@pytest.mark.parametrize("dtype", HALVES)
def test_every_half_value_and_every_tie(device, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = x.astype(np.float32)
        assert_same(run(device, lambda x: sw.astype(x, sw.float32), x), wide)
        ties = (wide[1:] / 2 + wide[:-1] / 2).astype(np.float32)
        near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2)])
        assert_same(run(device, lambda x: sw.astype(x, dtype), near), near.astype(dtype))


def test_gradients_return_to_the_operands_type(device):
    def build(x):
        y = sw.astype(x, sw.float64) * 3 + sw.astype(sw.astype(x, sw.int32), sw.float64)
        return sw.gradients(y, [x])

    assert_same(run(device, build, np.float16([1.5, 2]))[0], np.float16([3, 3]))


@pytest.mark.parametrize("shape", [(), (0, 3)], ids=str)
def test_rank_0_and_empty(device, shape):
    result = run(device, lambda x: sw.astype(x, sw.uint8), np.full(shape, 300.0))
    assert_same(result, np.full(shape, 255, np.uint8))


@pytest.mark.parametrize("name", DTYPES)
def test_a_type_has_several_spellings(name):
    dtype, graph = getattr(sw, name), sw.Graph()
    assert isinstance(dtype, sw.DType)
    for spelling in (dtype, name, np.dtype(name), np.dtype(name).type):
        assert graph.placeholder((), spelling).dtype is dtype
