"""Generated and hand-written kernels, at sizes that fill a GPU."""

import numpy as np
import pytest
from oracle import Comparison, assert_close, assert_same, check, normal, run
from tiling_samples import SAMPLES

import stitchwork as sw


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("name", SAMPLES)
def test_every_tiling_matches_torch(gpu, rng, name, dtype):
    ours, theirs, shape = SAMPLES[name]

    check(gpu, ours, theirs, normal(rng, *shape, dtype=dtype), order=0)


@pytest.mark.parametrize("name", ["vectors", "transpose", "rows of a warp", "split columns"])
def test_sizes_that_break_the_fast_code_compile_nothing(gpu, rng, compiles, name):
    ours, theirs, (rows, columns) = SAMPLES[name]
    compare = Comparison(gpu, {name: (ours, theirs)}, [((None, None), "float32")], order=0)

    for shape in [(3, 5), (rows, columns), (rows + 1, columns - 8), (rows - 9, columns + 1)]:
        compare(normal(rng, *shape))
    for shape in [(2, 2), (7, 9 * columns), (2 * rows, 12)]:
        compare(normal(rng, *shape))

    assert compiles() == 2


def test_a_feed_with_a_negative_stride(gpu, rng):
    cupy = pytest.importorskip("cupy")  # PyTorch has no such tensors.
    values = normal(rng, 400, 5, 1001)
    x = sw.Graph().placeholder(values.shape)

    (sums,) = sw.compile([x], [sw.sum(x, axis=2)], device=gpu)(cupy.asarray(values)[:, ::-1])

    assert_close(sums, values[:, ::-1].sum(2, np.float64))


def test_queued_reductions_each_wait_for_their_data(gpu, rng):
    x = sw.Graph().placeholder((300_000, 64))
    shift = sw.compile([x], [x + 1], device=gpu)
    moments = sw.compile([x], sw.moments(x, axis=0), device=gpu)
    values = normal(rng, *x.shape) + 1000
    feeds = [sw.to_device(values, gpu)]

    results = []
    for _ in range(8):
        feeds = [feeds[-1], *shift(feeds[-1])]
        results.append([moments(feed) for feed in reversed(feeds)])

    for newer, older in results:
        for (mean, variance), data in [(older, values), (newer, values := values + 1)]:
            assert_close(mean, data.mean(0, np.float64), each=True)
            assert_close(variance, data.var(0, np.float64), each=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_scatter_add_is_accurate_at_any_scale_and_in_any_order(gpu, rng, dtype):
    indices = rng.integers(7, size=500_000)
    scales = 10.0 ** np.array([-30, -10, -1, 0, 1, 10, 30])
    updates = ((1 + rng.random(indices.size)) * scales[indices]).astype(dtype)
    order, zeros = rng.permutation(indices.size), np.zeros(7, dtype)

    sums = run(gpu, sw.scatter_add, zeros, indices, updates)

    expected = [updates[indices == k].sum(dtype=np.float64) for k in range(7)]
    assert_close(sums, expected, each=True)
    assert_same(run(gpu, sw.scatter_add, zeros, indices[order], updates[order]), sums)


def test_scatter_add_keeps_infinities_and_nan_apart(gpu):
    indices = np.array([0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5])
    updates = np.float32([np.inf, 1, -np.inf, 1, np.inf, -np.inf, np.nan, 1, 3e38, 3e38, 1e-45])

    sums = run(gpu, sw.scatter_add, np.zeros(7, np.float32), indices, updates)

    assert_same(sums, np.float32([np.inf, -np.inf, np.nan, np.nan, np.inf, 1e-45, 0]))
