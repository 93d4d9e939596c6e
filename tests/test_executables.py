"""Compiling and calling: devices, reuse, threads and large graphs."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_close, assert_same, normal, run
from plans import foldings

import stitchwork as sw


@pytest.fixture
def x():
    return sw.Graph().placeholder((None,), name="x")


def test_an_executable_describes_itself(device, x):
    y = x + 1
    executable = sw.compile([x], [y], device=device)
    assert isinstance(executable, sw.Executable) and isinstance(y, sw.Tensor)
    assert (executable.inputs, executable.outputs) == ((x,), (y,))
    assert executable.device == ("cuda:0" if device == "cuda" else device)
    assert repr(executable) == f"<Executable [float32[?]] -> [float32[?]] on {executable.device}>"
    assert type(executable([1])) is tuple


def test_nothing_to_compute_and_unused_inputs(device, x):
    assert sw.run({}, [], device=device) == sw.compile([], [], device=device)() == ()
    assert sw.compile([x], [x.graph.constant(4)], device=device)([1, 2])[0].item() == 4


def test_static_shapes_compile_ahead_of_the_first_call(device, compiles):
    x = sw.Graph().placeholder(2)
    executable = sw.compile([x], [-x], device=device)
    assert compiles() == 1
    assert executable([1, 2])[0].tolist() == [-1, -2]
    assert compiles() == 1


def test_run_compiles_once_for_each_request(device, x, compiles):
    y, z = x + 1, x * 3
    values = [sw.run({x: [k]}, [out], device=device)[0].item() for k in (1, 2) for out in (y, z)]
    assert (values, compiles()) == ([2, 3, 3, 6], 2)


@pytest.mark.parametrize("name", ["gpu", "CPU", "", "cuda:", "cuda:-1", "cuda:99", "cpu:0", 0])
def test_a_device_that_was_asked_for_is_never_replaced(x, name):
    with pytest.raises(sw.DeviceError):
        sw.compile([x], [x], device=name)


def test_the_environment_chooses_the_default_device(x, monkeypatch):
    monkeypatch.setenv("STITCHWORK_DEVICE", "reference")
    assert sw.compile([x], [x]).device == "reference"
    monkeypatch.setenv("STITCHWORK_DEVICE", "abacus")
    assert sw.compile([x], [x], device="reference").device == "reference"
    with pytest.raises(sw.DeviceError, match="abacus"):
        sw.compile([x], [x])


def test_eight_threads_share_an_executable(device, rng):
    weights = normal(rng, 40, 40) / 8
    x = sw.Graph().placeholder((None, 40))
    executable = sw.compile([x], [sw.tanh(x @ weights) @ weights], device=device)
    batches = [normal(rng, rows, 40) for rows in rng.choice([1, 9, 70, 2000], 96)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(executable, batches))
    for batch, (result,) in zip(batches, results, strict=True):
        assert_close(result, np.tanh(batch.astype(np.float64) @ weights) @ weights)


def test_updates_from_eight_threads_are_atomic(device):
    count = sw.Graph().variable(np.zeros(1000, np.int32))
    increment = [count.assign(count + 1)]
    with ThreadPoolExecutor(8) as pool:
        runs = pool.map(lambda _: sw.run({}, [count], updates=increment, device=device), range(200))
        seen = sorted(np.unique(result).item() for (result,) in runs)
    assert seen == list(range(1, 201))


def test_every_run_gives_the_same_bits(device, rng):
    x = sw.Graph().placeholder((20000, 24))
    executable = sw.compile([x], [sw.sum(x), sw.var(x, axis=0), x.T @ x], device=device)
    values = normal(rng, *x.shape)
    first, *later = (executable(values) for _ in range(4))
    for results in later:
        for result, expected in zip(results, first, strict=True):
            assert_same(result, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_can_run(device, x):
    if "cuda" in device:
        pytest.skip("CUDA does not survive a fork")
    total = sw.compile([x], [sw.sum(x)], device=device)
    values = np.ones(10**6, np.float32)
    total(values)
    if (child := os.fork()) == 0:
        try:
            os._exit(int(total(values)[0].item() != 10**6))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_chain_of_thousands_of_ops(device):
    def chain(x):
        for _ in range(1000):
            x = (x * 3 + 1)[::-1]
        return x

    values = np.arange(9, dtype=np.int32)
    assert_same(run(device, chain, values), chain(values))


def test_the_gradient_of_a_long_chain(device):
    def build(x):
        y = x
        for _ in range(1500):
            y = -y + x
        return sw.gradients(y, [x])

    assert run(device, build, np.float32([5]))[0].item() == 1


def test_shared_subexpressions_do_not_multiply(device):
    def doubling(x):
        for _ in range(60):
            x = x + x[::-1]
        return x

    values = np.arange(5, dtype=np.int64)
    assert_same(run(device, doubling, values), doubling(values))


def test_executables_share_their_packed_weights(compiled_device, rng):
    graph = sw.Graph()
    x, w = graph.placeholder((20, 30)), graph.constant(normal(rng, 30, 40))
    y = x @ sw.exp(w)
    first, second = (sw.compile([x], [z], device=compiled_device) for z in (y, -y))
    assert foldings(first) == foldings(second) != []


def test_results_compare_and_index_like_numpy_arrays(device):
    (result,) = sw.run({}, [sw.Graph().constant([1, 2]) + 1], device=device)
    assert (result == 2).tolist() == [True, False]
    assert (result[1], list(result), (1 + result).tolist()) == (3, [2, 3], [3, 4])


def test_a_result_is_never_a_ufuncs_destination(device):
    (result,) = sw.run({}, [sw.Graph().constant([1, 2]) + 1], device=device)
    total = result
    total += 1
    assert (total.tolist(), result.tolist()) == ([3, 4], [2, 3])
    with pytest.raises(TypeError, match="cannot be written to"):
        np.add([1, 1], 1, out=result)
