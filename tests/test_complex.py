"""Complex tensors at the edges of a graph. `op_cases/complex_numbers.py` checks the functions."""

import logging
import re

import numpy as np
import pytest
import torch
from oracle import assert_close, assert_same, normal, run

import stitchwork as sw

TYPES = [sw.complex64, sw.complex128, sw.complex32, sw.bcomplex32]


def assert_near(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert_close(np.stack([actual.real, actual.imag]), np.stack([expected.real, expected.imag]))


def complex_normal(rng, *shape):
    return (normal(rng, *shape) + 1j * normal(rng, *shape)).astype(np.complex64)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_feeds_constants_and_results(device, dtype):
    exact = np.array([[1 + 2j, -3j, 0.5], [4, 2 - 1j, -1 + 1j]])

    def function(z):
        return [z.T * z.graph.constant([1j, 2], dtype) + 1, sw.sum(z), sw.imag(z), abs(z[1, 0])]

    y, total, parts, size = run(device, function, exact.astype(dtype.numpy))
    assert (y.dtype, parts.dtype, size.dtype) == (dtype.numpy, *[dtype.part.numpy] * 2)
    assert_same(y.astype(complex), exact.T * [1j, 2] + 1)
    assert (complex(total), parts.tolist(), size) == (exact.sum(), exact.imag.tolist(), 4)


def test_casts(device):
    values = np.array([1.5 - 2j, 2j, 0], np.complex64)
    types = [sw.float32, sw.int8, sw.bool, sw.complex128]
    *casts, back = run(
        device,
        lambda z: [*(sw.astype(z, t) for t in types), sw.astype(sw.real(z) > 0, sw.complex64)],
        values,
    )
    expected = [[1.5, 0, 0], [1, 0, 0], [True, True, False], values.tolist(), [1, 0, 0]]
    assert [y.tolist() for y in (*casts, back)] == expected


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_strided_tensors_pass_through_dlpack(device, rng, dtype):
    place = "cuda" if device == "cuda" else "cpu"
    given = torch.tensor(complex_normal(rng, 5, 7), dtype=dtype, device=place).T[1::2]
    z = sw.Graph().placeholder((None, 5), str(dtype).removeprefix("torch."))
    (y,) = sw.run({z: given}, [-z], device=device)
    assert torch.equal(torch.from_dlpack(y), -given)


def test_gradients_through_a_loop_are_pytorchs(device, rng):
    values, seed = complex_normal(rng, 2, 3, 5) / 2
    theirs = torch.tensor(values, dtype=torch.complex128, requires_grad=True)
    y = theirs
    for _ in range(3):
        y = y * y.conj().flip(0) + theirs * 1j
    y.backward(torch.tensor(seed, dtype=torch.complex128))

    def function(z, g):
        y = sw.for_loop(3, lambda _, y: y * sw.conj(y)[::-1] + z * 1j, z)
        return [y, *sw.gradients(y, [z], seed=g)]

    ours, gradient = run(device, function, values, seed)
    assert_near(ours, y.detach().numpy())
    assert_near(gradient, theirs.grad.resolve_conj().numpy())


def test_a_variable_and_a_size_that_depends_on_data(device):
    graph = sw.Graph()
    z = graph.variable([1j, -2, 3 + 1j])
    step = sw.compile([], [z[sw.imag(z) > 0]], updates=[z.assign(z * 1j)], device=device)
    assert [step()[0].tolist() for _ in range(2)] == [[1j, 3 + 1j], [-1 + 3j]]
    assert z.value.tolist() == [-1j, 2, -3 - 1j]


def test_branch_cuts_and_extremes(device):
    values = np.array([-4, complex(-4, -0.0), 0, 3e30 + 4e30j, 100 + 1j], np.complex64)
    roots, ones, tanh, size, powers = run(
        device, lambda z: [sw.sqrt(z), z[3:] / z[3:], sw.tanh(z[4]), abs(z), z[2] ** z[1:3]], values
    )
    assert roots[:3].tolist() == [2j, -2j, 0]
    assert_near(ones, [1, 1])
    assert_near(tanh, 1)
    assert_close(size, np.abs(values.astype(complex)), each=True)
    assert powers[1] == 1


def test_infinities_give_no_needless_nan(device):
    values = np.array([np.inf, complex(1, -np.inf), 1000, 1000j], np.complex64)
    inverses, large, sine = run(device, lambda z: [1 / z[:2], sw.exp(z[2]), sw.sin(z[3])], values)
    assert (inverses.tolist(), large, sine) == ([0, 0], np.inf, complex(0, np.inf))


def test_literal_integer_powers_are_products(device):
    def function(z):
        return [z**2, z**5, z[1:] ** -2, *sw.gradients(z**1, [z]), sw.isfinite(z**-0.5)]

    ys = run(device, function, np.array([0, 1j, 1 + 1j], np.complex64))
    expected = [[0, -1, 2j], [0, 1j, -4 - 4j], [-1, -0.5j], [1, 1, 1], [False, True, True]]
    assert [y.tolist() for y in ys] == expected


def test_a_chain_of_products_is_not_stored_between_them(compiled_device, caplog):
    caplog.set_level(logging.INFO, "stitchwork")
    y = z = sw.Graph().placeholder(64, sw.complex64)
    for _ in range(4):
        y = y * y + z
    (y,) = sw.run({z: np.full(64, 1j, np.complex64)}, [y], device=compiled_device)
    assert y.tolist() == [-1j] * 64
    assert re.search("compiled [12] steps", caplog.text)


def test_mixed_types_name_the_op():
    z = sw.Graph().placeholder(3, sw.complex64)
    with pytest.raises(sw.DTypeError, match="multiply: operands have types float32 and complex64"):
        sw.real(z) * z


@pytest.mark.parametrize(
    "mistake",
    [lambda z: z < z, sw.max, sw.sort, sw.relu, sw.floor, sw.prod, lambda z: sw.real(z) * 1j],
)
def test_what_needs_real_numbers_says_so(mistake):
    with pytest.raises(sw.DTypeError, match=r"complex64|1j is not a value of float32"):
        mistake(sw.Graph().placeholder(3, sw.complex64))
