"""Ops on integers and bools, against Python's exact integers."""

import itertools
import operator

import numpy as np
import pytest
from oracle import INTEGERS, assert_same, run

import stitchwork as sw


def quotient(a, b):
    """MPSGraph's integer division: truncated toward zero, and 0 for a divisor of 0."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def power(a, b):
    return pow(a, b if b >= 0 else -b, 2**64) if b >= 0 or abs(a) == 1 else 0


def arithmetic(bits):
    def count(n):
        return n if 0 <= n < bits else bits

    return {
        sw.add: operator.add,
        sw.subtract: operator.sub,
        sw.multiply: operator.mul,
        sw.divide: quotient,
        sw.divide_no_nan: quotient,
        sw.floor_divide: lambda a, b: a // b if b else 0,
        sw.remainder: lambda a, b: a % b if b else 0,
        sw.floor_modulo: lambda a, b: a % b if b else 0,
        sw.fmod: lambda a, b: a - quotient(a, b) * b if b else 0,
        sw.pow: power,
        sw.maximum: max,
        sw.minimum: min,
        sw.bitwise_and: operator.and_,
        sw.bitwise_or: operator.or_,
        sw.bitwise_xor: operator.xor,
        sw.bitwise_left_shift: lambda a, b: a << count(b),
        sw.bitwise_right_shift: lambda a, b: a >> count(b),
    }


def unary(bits):
    return {
        sw.negative: operator.neg,
        sw.abs: abs,
        sw.square: lambda a: a * a,
        sw.sign: lambda a: (a > 0) - (a < 0),
        sw.relu: lambda a: max(a, 0),
        sw.bitwise_invert: operator.invert,
        sw.bitwise_count: lambda a: (a % 2**bits).bit_count(),
    } | dict.fromkeys([sw.floor, sw.ceil, sw.trunc, sw.round], int)


PREDICATES = {
    sw.equal: operator.eq,
    sw.not_equal: operator.ne,
    sw.less: operator.lt,
    sw.less_equal: operator.le,
    sw.greater: operator.gt,
    sw.greater_equal: operator.ge,
    sw.logical_and: lambda a, b: bool(a and b),
    sw.logical_or: lambda a, b: bool(a or b),
    sw.logical_xor: lambda a, b: bool(a) != bool(b),
    sw.logical_nand: lambda a, b: not (a and b),
    sw.logical_nor: lambda a, b: not (a or b),
    sw.logical_xnor: lambda a, b: bool(a) == bool(b),
}
UNARY_PREDICATES = {
    sw.logical_not: operator.not_,
    sw.isnan: lambda a: False,
    sw.isinf: lambda a: False,
    sw.isfinite: lambda a: True,
}


def edge_values(dtype):
    low, high, bits = (getattr(np.iinfo(dtype), name) for name in ("min", "max", "bits"))
    values = [low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, bits - 1, bits, bits + 1, high - 1, high]
    return sorted({value for value in values if value >= low})


def check_against_python(device, table, rows, dtype, result_type):
    columns = np.array(rows, dtype).T
    results = run(device, lambda *xs: {ours: ours(*xs) for ours in table}, *columns)
    for number, (ours, theirs) in enumerate(table.items()):
        wrapped = np.array([theirs(*row) % 2**64 for row in rows], np.uint64).astype(result_type)
        assert_same(results[ours], wrapped, f"{ours.__name__}, entry {number}")


@pytest.mark.parametrize("dtype", INTEGERS)
def test_binary_ops_wrap_and_never_trap(device, dtype):
    pairs = list(itertools.product(edge_values(dtype), repeat=2))
    check_against_python(device, arithmetic(np.iinfo(dtype).bits), pairs, dtype, dtype)
    check_against_python(device, PREDICATES, pairs, dtype, bool)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_unary_ops_and_constant_operands(device, dtype):
    rows, limits = [(value,) for value in edge_values(dtype)], np.iinfo(dtype)
    table = unary(limits.bits) | {
        lambda a, f=ours, b=b: f(a, b): lambda a, f=theirs, b=b: f(a, b)
        for ours, theirs in arithmetic(limits.bits).items()
        for b in ([-1, 0, 3, limits.min] if limits.min else [0, 3, limits.max])
        if ours in (sw.add, sw.divide, sw.remainder, sw.pow, sw.bitwise_right_shift)
    }
    check_against_python(device, table, rows, dtype, dtype)
    check_against_python(
        device, UNARY_PREDICATES | {sw.signbit: lambda a: a < 0}, rows, dtype, bool
    )


def test_overflow_is_not_assumed_away(device):
    def build(x):
        return [x + 1 > x, abs(x) < 0, x * 2 / 2, -x < 0]

    results = run(device, build, np.int32([2**31 - 1, -(2**31)]))
    assert [y.tolist() for y in results] == [[False, True], [False, True], [-1, 0], [True, True]]


def test_operators(device):
    functions = [
        *(lambda a: a & 6, lambda a: 6 & a, lambda a: a | 6, lambda a: 6 | a, lambda a: ~a),
        *(lambda a: a ^ 6, lambda a: 6 ^ a, lambda a: a << 2, lambda a: 2 << a, lambda a: a >> 1),
        *(lambda a: 99 >> a, lambda a: -9 // a, lambda a: -9 % a, lambda a: 3**a, lambda a: 5 - a),
    ]
    check_against_python(device, {f: f for f in functions}, [(1,), (2,), (5,)], "int32", "int32")


def test_bools(device):
    pairs = list(itertools.product([False, True], repeat=2)) * 9
    names = sw.bitwise_and, sw.bitwise_or, sw.bitwise_xor, sw.maximum, sw.minimum
    check_against_python(
        device, PREDICATES | {f: arithmetic(1)[f] for f in names}, pairs, bool, bool
    )
    table = UNARY_PREDICATES | {sw.bitwise_invert: operator.not_}
    check_against_python(device, table, [(False,), (True,)], bool, bool)
