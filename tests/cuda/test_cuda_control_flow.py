"""Branches and loops: as conditional graph nodes, as resident kernels, and driven by the host."""

import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
import torch
from loop_samples import (
    SAMPLES,
    InNumPy,
    branch,
    many_tilings,
    nested,
    placeholders,
    recurrence,
    small_loop_in_a_large_one,
)
from oracle import assert_close, assert_same, normal
from torch.nn import functional

import stitchwork as sw
from stitchwork.runtime.devices import backend_for
from stitchwork.storage.interruption import stoppable_by

both_ways = pytest.mark.parametrize("level", [0, 1], ids=["nodes", "resident"])
FOREVER = np.int64(2**62)


@pytest.fixture(autouse=True)
def the_host_drives_nothing(caplog):
    yield
    assert not [r for r in caplog.get_records("call") if "the host drives" in r.message]


@pytest.fixture
def driver_calls(gpu, monkeypatch):
    from cuda.bindings import driver

    calls = Counter()
    for name in (
        "cuGraphAddNode",
        "cuGraphInstantiate",
        "cuLaunchCooperativeKernel",
        "cuMemcpyDtoH",
    ):

        def counted(*arguments, name=name, call=getattr(driver, name)):  # noqa: B008
            calls[name] += 1
            return call(*arguments)

        monkeypatch.setattr(driver, name, counted)
    return calls


def compile_sample(sample, gpu, rows, width, **options):
    inputs = placeholders(rows, width)
    return sw.compile(inputs, sample(sw, *inputs), device=gpu, **options)


def feeds_for(rng, trips, rows, width):
    return np.int64(trips), normal(rng, rows, width), normal(rng, width, width) / width**0.5


def assert_right(sample, feeds, results):
    expected = sample(InNumPy, feeds[0], *(x.astype(np.float64) for x in feeds[1:]))
    for result, values in zip(results, expected, strict=True):
        assert_close(result, values)


def check_runs(sample, executable, rng, rows, width, trips=(5, 0, 1, 8, 2, 7)):
    """All feeds and results are alive at once, so each run has addresses of its own."""
    feeds = [feeds_for(rng, count, rows, width) for count in trips]
    on_gpu = [[sw.to_device(x, executable.device) for x in values] for values in feeds]
    results = [executable(*values) for values in on_gpu]
    for pair in zip(feeds, results, strict=True):
        assert_right(sample, *pair)


@both_ways
@pytest.mark.parametrize("shape", [(2, 3), (16, 256), (37, 131), (700, 600)], ids=str)
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.__name__)
def test_runs_follow_moving_feeds_and_results(gpu, rng, sample, shape, level):
    executable = compile_sample(sample, gpu, *shape, optimization_level=level)

    check_runs(sample, executable, rng, *shape)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.__name__)
def test_symbolic_sizes_cross_from_small_to_large(gpu, rng, sample):
    executable = compile_sample(sample, gpu, None, None)

    for shape in [(4, 8), (6, 12), (3, 5), (40, 200), (900, 300), (7, 64)]:
        check_runs(sample, executable, rng, *shape, trips=(4, 3))


@pytest.mark.parametrize(
    ("sample", "rows", "nodes", "resident"),
    [(nested, 8, 0, 1), (nested, 512, 4, 0), (small_loop_in_a_large_one, 512, 1, 1)],
    ids=["small", "large", "small in large"],
)
def test_control_flow_stays_on_the_gpu(gpu, rng, driver_calls, sample, rows, nodes, resident):
    if resident and backend_for(gpu).device.has_watchdog:
        pytest.skip("this GPU limits how long a kernel runs")
    executable = compile_sample(sample, gpu, rows, 256)

    executable(*feeds_for(rng, 30, rows, 256))

    assert driver_calls["cuGraphAddNode"] == nodes
    assert driver_calls["cuLaunchCooperativeKernel"] == resident
    assert not driver_calls["cuMemcpyDtoH"]

    check_runs(sample, executable, rng, rows, 256)

    assert driver_calls["cuGraphInstantiate"] == 1


@both_ways
def test_loops_nest_sixteen_deep(gpu, level):
    def count(total, depth):
        if depth == 0:
            return total + 1
        return sw.for_loop(n if depth % 4 == 0 else n - 1, lambda i, t: count(t, depth - 1), total)

    n = sw.Graph().placeholder((), sw.int32)
    executable = sw.compile([n], [count(n * 0, 16)], device=gpu, optimization_level=level)

    assert executable(np.int32(2))[0].item() == 2**4


@both_ways
def test_long_loops_give_the_same_bits_every_time(gpu, rng, level):
    executable = compile_sample(many_tilings, gpu, 24, 160, optimization_level=level)
    feeds = feeds_for(rng, 500, 24, 160)

    first, *others = (np.asarray(executable(*feeds)[0]) for _ in range(5))

    assert_same(others, [first] * 4)


@pytest.mark.parametrize("shape", [(300, 20), (9, 70), (5, 700), (4, 8192), (3, 9001)], ids=str)
def test_rows_of_any_length_in_a_resident_loop(gpu, rng, shape):
    graph = sw.Graph()
    n, x = graph.placeholder((), sw.int32), graph.placeholder(shape)
    y = sw.for_loop(n, lambda i, x: sw.layer_norm(x * sw.softmax(x)) - sw.mean(x, axis=0), x)
    values = normal(rng, *shape)

    (result,) = sw.compile([n, x], [y], device=gpu)(np.int32(2), values)

    wanted = torch.tensor(values).double()
    for _ in range(2):
        wanted = functional.layer_norm(wanted * wanted.softmax(1), shape[1:]) - wanted.mean(0)
    assert_close(result, wanted.numpy())


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("size", [6, 80])
def test_a_convolution_in_a_loop_reads_a_feed(gpu, rng, size, dtype):
    def trip(i, x):
        return sw.conv2d(x, w, padding=1, layout="nhwc", weights_layout="hwio")

    graph, shapes = sw.Graph(), [(2, size, size, 32), (3, 3, 32, 32)]
    n, (x, w) = graph.placeholder((), sw.int32), (graph.placeholder(s, dtype) for s in shapes)
    executable = sw.compile([n, x, w], [sw.for_loop(n, trip, x)], device=gpu)
    # Sparse small integers keep every sum exact, also in float16.
    feeds = [[(rng.random(s) < 0.03).astype(dtype) for s in shapes] for _ in range(3)]

    for on_gpu in [[sw.to_device(values, gpu) for values in pair] for pair in feeds]:
        images, filters = (torch.tensor(np.asarray(y)).double() for y in on_gpu)
        images, filters = images.movedim(3, 1), filters.permute(3, 2, 0, 1)
        for _ in range(2):
            images = functional.conv2d(images, filters, padding=1)
        assert_same(executable(np.int32(2), *on_gpu)[0], images.movedim(1, 3).numpy().astype(dtype))


def test_branches_do_not_wait(gpu, rng):
    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    executable = compile_sample(branch, gpu, 40, 64)
    feeds = [feeds_for(rng, count, 40, 64) for count in range(6)]
    on_gpu = [[sw.to_device(x, gpu) for x in values] for values in feeds]
    executable(*on_gpu[0])

    torch.cuda._sleep(2_000_000_000)
    results = [executable(*values) for values in on_gpu]

    assert not torch.cuda.default_stream().query()
    for pair in zip(feeds, results, strict=True):
        assert_right(branch, *pair)


@pytest.mark.parametrize("sample", [nested, branch], ids=["nested", "branch"])
def test_the_host_drives_a_library_call_that_allocates(gpu, rng, monkeypatch, caplog, sample):
    from cuda.bindings import driver

    from stitchwork.backends.cuda.launches import LibraryLaunch

    def enqueue(self, addresses, stream, call=LibraryLaunch.enqueue):
        _, memory = driver.cuMemAllocAsync(256, stream)
        call(self, addresses, stream)
        driver.cuMemFreeAsync(memory, stream)

    monkeypatch.setattr(LibraryLaunch, "enqueue", enqueue)

    check_runs(sample, compile_sample(sample, gpu, 9, 40, optimization_level=0), rng, 9, 40)

    assert "the host drives" in caplog.text
    caplog.clear()


def test_a_graph_is_rebuilt_if_a_call_cannot_be_replaced(gpu, rng, monkeypatch):
    from cuda.bindings import driver

    refusal = (driver.CUresult.CUDA_ERROR_INVALID_VALUE,)
    monkeypatch.setattr(driver, "cuGraphExecChildGraphNodeSetParams", lambda *arguments: refusal)

    check_runs(nested, compile_sample(nested, gpu, 9, 40, optimization_level=0), rng, 9, 40)


@both_ways
def test_threads_share_a_loop(gpu, rng, level):
    executable = compile_sample(nested, gpu, 16, 96, optimization_level=level)
    feeds = [feeds_for(rng, count % 9, 16, 96) for count in range(60)]

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda values: executable(*values), feeds))

    for pair in zip(feeds, results, strict=True):
        assert_right(nested, *pair)


@both_ways
@pytest.mark.parametrize("profile", ["performance", "power_efficiency"])
def test_stopping_a_run_spares_the_one_behind_it(gpu, rng, monkeypatch, level, profile):
    from stitchwork.backends.cuda.watch import Watch

    executable = compile_sample(recurrence, gpu, 16, 96, optimization_level=level, profile=profile)
    feeds, request, is_waiting = feeds_for(rng, 7, 16, 96), threading.Event(), threading.Event()

    def wait(self, may_spin, call=Watch.wait):
        is_waiting.set()
        call(self, may_spin)

    def endless():
        with stoppable_by(request):
            executable(FOREVER, *feeds[1:])

    monkeypatch.setattr(Watch, "wait", wait)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(endless)
        is_waiting.wait()
        is_waiting.clear()
        second = pool.submit(executable, *feeds)
        is_waiting.wait(0.5)  # The driver may hold the second run up before it gets that far.
        request.set()

    assert isinstance(first.exception(), CancelledError)
    assert_right(recurrence, feeds, second.result())


@pytest.mark.parametrize(("level", "width"), [(0, 8), (1, 8), (1, 200), (1, 2000)])
def test_ctrl_c_ends_nested_endless_loops(gpu, level, width):
    script = f"""if True:
        import os, signal, threading, numpy as np, stitchwork as sw
        graph = sw.Graph()
        n, runs = graph.placeholder((), sw.int64), graph.variable(np.int32(0))
        w = graph.constant(np.eye({width}, dtype=np.float32))

        def outer(i, h, count):
            return sw.tanh(h @ w), sw.for_loop(n, lambda j, count: count + 1, count)

        h, count = sw.for_loop(n, outer, [w[:8], np.int64(0)])
        step = sw.compile(
            [n], [count, h], updates=[runs.assign(runs + 1)],
            device="cuda", optimization_level={level},
        )
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for _ in range(2):
            print(step(np.int64(5))[0].item())
            try:
                threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
                step(np.int64(2**62))
            except KeyboardInterrupt:
                print("interrupted")
        print(sw.run({{}}, [runs], device="cuda")[0].item())
    """

    output = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)

    assert output.split() == ["25", "interrupted", "25", "interrupted", "2"]


def test_a_marker_waits_without_the_gil(gpu):
    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    device, turns = backend_for(gpu).device, 0
    torch.cuda._sleep(2_000_000_000)

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(device.marker())
        while not waiting.running() and not waiting.done():
            pass
        for _ in range(10):
            threading.Event().wait(0.001)
            turns += not torch.cuda.default_stream().query()
        waiting.result()

    assert turns == 10 and torch.cuda.default_stream().query()
