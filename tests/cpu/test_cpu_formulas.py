"""The vector math functions, against NumPy and SciPy in float64."""

import numpy as np
import pytest
import scipy.special
from oracle import assert_same, run

import stitchwork as sw

EXACT = {
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erf": scipy.special.erf,
}


@pytest.mark.parametrize("name", EXACT)
def test_within_three_units_in_the_last_place_over_all_exponents(name):
    x = np.arange(0, 2**32, 2039, dtype=np.uint64).astype(np.uint32).view(np.float32)
    actual = run("cpu", getattr(sw, name), x)
    with np.errstate(all="ignore"):
        exact = EXACT[name](x.astype(np.float64))
        rounded = exact.astype(np.float32)
    regular = np.isfinite(rounded)
    assert_same(actual[~regular], rounded[~regular])
    errors = np.abs(actual[regular] - exact[regular]) / np.spacing(np.abs(rounded[regular]))
    assert errors.max() <= 3


def test_powers_of_two_are_exact():
    exponents = np.arange(-149, 128, dtype=np.float32)
    powers = np.ldexp(np.float32(1), exponents.astype(np.int32))
    assert_same(run("cpu", sw.exp2, exponents), powers)
    assert_same(run("cpu", sw.log2, powers), exponents)


def test_the_shorter_exp_for_arguments_up_to_zero_gives_the_same_bits():
    x = np.arange(2**31, 2**32, 1021, dtype=np.uint64).astype(np.uint32).view(np.float32)
    assert_same(run("cpu", lambda x: sw.exp(-sw.abs(x)), x), run("cpu", sw.exp, x))
