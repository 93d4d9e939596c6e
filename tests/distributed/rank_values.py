"""Each collective and its gradient, against NumPy. Every rank can make all ranks' data."""

import tempfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stitchwork as sw
from stitchwork import distributed

RANK, SIZE = distributed.rank(), distributed.size()


def everyone(*shape, dtype="float32", seed=0):
    """Small integers, whose sums are exact in every type."""
    rng, dtype = np.random.default_rng(seed), sw.DType[dtype].numpy
    real, imaginary = rng.integers(0, 30, (2, SIZE, *shape))
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def run(function, *arrays):
    graph = sw.Graph()
    inputs = [graph.placeholder(x.shape, x.dtype) for x in arrays]
    return [np.asarray(y) for y in sw.compile(inputs, function(*inputs))(*arrays)]


def check_values_of_every_kind_of_type():
    def collectives(x):
        moved = [distributed.broadcast(x, SIZE - 1), distributed.all_gather(x)]
        return moved if x.dtype is sw.bool else [*moved, distributed.all_reduce(x)]

    names = (
        "bool",
        "int8",
        "uint16",
        "uint32",
        "int64",
        "float16",
        "bfloat16",
        "float64",
        "complex64",
    )
    for name in names:
        xs = everyone(3, 5, dtype=name)
        results = run(collectives, xs[RANK])
        expected = [xs[-1], xs, xs.sum(0, dtype=xs.dtype)]
        for result, values in zip(results, expected, strict=False):
            assert result.dtype == xs.dtype
            assert_array_equal(result, values, name)


def check_scalars_views_and_empty_tensors():
    xs = everyone(4, 6)

    def sums(x):
        return [distributed.all_reduce(part) for part in (x[0, 0], x.T, x[::2, 1:], x[:0])]

    total = xs.sum(0)
    expected = total[0, 0], total.T, total[::2, 1:], total[:0]
    for result, values in zip(run(sums, xs[RANK]), expected, strict=True):
        assert_array_equal(result, values, strict=True)


def check_sums_of_several_megabytes():
    def sums(x):
        return [distributed.all_reduce(x), *distributed.average_gradients([x[1:], x[:5]])]

    xs = everyone(700_001)
    expected = xs.sum(0), xs.mean(0)[1:], xs.mean(0)[:5]
    for result, values in zip(run(sums, xs[RANK]), expected, strict=True):
        assert_allclose(result, values, rtol=1e-6)


def check_a_mean_of_halves_does_not_overflow_and_a_maximum_keeps_nan():
    xs = everyone(SIZE + 2)
    np.fill_diagonal(xs, np.nan)

    def reduced(x, half):
        return [distributed.all_reduce(x, "max"), distributed.all_reduce(half, "mean")]

    peak, mean = run(reduced, xs[RANK], np.float16([60000]))
    assert_array_equal(peak, xs.max(0))
    assert mean.tolist() == [60000]


def check_gradients_are_those_of_the_sum_over_the_ranks():
    xs, seeds, stacked = everyone(7) // 10, everyone(7, seed=1), everyone(SIZE, 7, seed=2)

    def gradients(x, seed, stacked_seed):
        ys = [distributed.all_reduce(x, name) for name in ("sum", "mean", "max")]
        pairs = [(y, seed) for y in (*ys, distributed.broadcast(x, SIZE - 1))]
        pairs.append((distributed.all_gather(x), stacked_seed))
        return [sw.gradients(y, [x], seed=seed)[0] for y, seed in pairs]

    total, is_peak = seeds.sum(0), xs == xs.max(0)
    of_peak, of_root = total * is_peak[RANK] / is_peak.sum(0), total * (RANK == SIZE - 1)
    expected = total, total / SIZE, of_peak, of_root, stacked.sum(0)[RANK]
    results = run(gradients, xs[RANK], seeds[RANK], stacked[RANK])
    for result, values in zip(results, expected, strict=True):
        assert_allclose(result, values, rtol=1e-6)


def check_a_second_derivative():
    def curvature(x):
        (slope,) = sw.gradients(sw.sum(distributed.all_reduce(x) ** 3), [x])
        return sw.gradients(sw.sum(slope), [x])

    xs = everyone(4)
    assert_allclose(run(curvature, xs[RANK])[0], 6 * SIZE**2 * xs.sum(0), rtol=1e-6)


def check_parts_of_any_length_are_joined():
    x = sw.Graph().placeholder((None, 3))
    joined = distributed.all_gather(x, concat=True)
    gather = sw.compile([x], [joined, *sw.gradients(sw.sum(joined * joined), [x])])
    assert joined.shape == (None, 3)
    for lengths in [2, 5, 1], [0, 3, 4], [4, 0, 0], [0, 0, 0], [3, 3, 3]:
        parts = [rows[:length] for rows, length in zip(everyone(5, 3), lengths, strict=False)]
        whole, gradient = gather(parts[RANK])
        assert_array_equal(whole, np.concatenate(parts))
        assert_array_equal(gradient, 2 * SIZE * parts[RANK])


def check_gradients_travel_in_buckets():
    shapes = (3, 4), (), (100,), (0, 2), (5,), (6,), (2, 2)
    arrays = [everyone(*shape, seed=k) for k, shape in enumerate(shapes)]
    arrays += [everyone(3, dtype="float64"), everyone(2, dtype="float64")]
    graph = sw.Graph()
    inputs = [graph.placeholder(x.shape[1:], x.dtype) for x in arrays]
    average = sw.compile(inputs, distributed.average_gradients(inputs, bucket_bytes=80))
    for _ in range(3):  # A GPU records its graph in the second run.
        for mean, xs in zip(average(*(xs[RANK] for xs in arrays)), arrays, strict=True):
            assert_allclose(mean, xs.mean(0), rtol=1e-6, strict=True)
    messages = [step for step in average.explain().steps if step.claimed_by in ("host", "NCCL")]
    assert len(messages) == (4 if SIZE > 1 else 0)


def check_a_bucket_with_dynamic_shapes_and_its_gradient():
    graph, (xs, ys) = sw.Graph(), (everyone(3, 2), everyone(4, seed=1))
    x, y, z = graph.placeholder((None, 2)), graph.placeholder((4,)), graph.placeholder((4,))
    means = distributed.average_gradients([x, y, z, y])
    assert [mean.shape for mean in means] == [(None, 2), (4,), (4,), (4,)]
    assert distributed.all_gather(x).shape == (SIZE, None, 2)
    outputs = [*means, *sw.gradients(sw.sum(means[1] * means[2]), [y])]
    results = sw.run({x: xs[RANK], y: ys[RANK], z: 2 * ys[RANK]}, outputs)
    expected = xs.mean(0), ys.mean(0), 2 * ys.mean(0), ys.mean(0), 2 * ys.mean(0)
    for result, values in zip(results, expected, strict=True):
        assert_allclose(result, values, rtol=1e-6)


def check_constants_and_variables_are_not_folded_across_ranks():
    graph = sw.Graph()
    w = graph.variable(np.float32([RANK, 1]))
    total = sw.compile([], [distributed.all_reduce(w), distributed.all_reduce(graph.constant(1))])
    for added in range(3):
        if RANK == 0:
            w.value = np.float32([added, 1])
        assert [y.tolist() for y in total()] == [[sum(range(SIZE)) + added, SIZE], SIZE]


def check_a_package_and_a_jitted_function():
    def share(x):
        return x / distributed.all_reduce(x + 1) + distributed.broadcast(x)

    xs, x = everyone(4), sw.Graph().placeholder((4,))
    with tempfile.TemporaryDirectory() as folder:
        sw.compile([x], [share(x)]).save(f"{folder}/share")
        (loaded,) = sw.load(f"{folder}/share")(xs[RANK])
    for result in loaded, sw.jit(share)(xs[RANK]):
        assert_allclose(result, xs[RANK] / (xs + 1).sum(0) + xs[0], rtol=1e-6)


def check_mistakes_are_named():
    x = sw.Graph().placeholder((4,))
    mistakes = {
        "choose from 'sum', 'mean', 'max'": lambda: distributed.all_reduce(x, "min"),
        "needs a numeric type": lambda: distributed.all_reduce(x > 0),
        f"a rank from 0 to {SIZE - 1}, not {SIZE}": lambda: distributed.broadcast(x, SIZE),
        "known number of axes, not 0": lambda: distributed.all_gather(x[0], concat=True),
        "batch_mean: needs a float type": lambda: distributed.batch_mean(x > 0),
        "all_reduce: needs a float type": lambda: distributed.all_reduce(sw.shape(x), "mean"),
        "expected a list of tensors": lambda: distributed.average_gradients(x),
        "bucket_bytes": lambda: distributed.average_gradients([x], bucket_bytes=-1),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(sw.GraphError, match=message):
            mistake()
