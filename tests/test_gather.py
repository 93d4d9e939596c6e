"""Reading and adding at indices that come from data."""

import numpy as np
import pytest
import torch
from oracle import (
    DTYPES,
    INTEGERS,
    Comparison,
    assert_close,
    assert_same,
    check,
    check_table,
    normal,
    run,
)

import stitchwork as sw


@pytest.mark.parametrize(
    ("shape", "picks", "axis"),
    [
        ((9,), (33,), 0),
        ((50, 35), (4, 17), 0),
        ((3, 7, 5), (2, 6), 1),
        ((17, 300), (1025,), -1),
        ((4, 6), (), 1),
        ((4, 6), (0,), 0),
        ((0, 6), (3,), 1),
    ],
    ids=str,
)
def test_gather_and_take(device, rng, shape, picks, axis):
    length = shape[axis]

    def theirs(x, indices):
        return x[(slice(None),) * (axis % x.ndim) + (indices,)]

    table = {
        "gather": (lambda x, i: sw.gather(x, i % length, axis=axis), theirs),
        "take": (lambda x, i: sw.take(x, i, axis=axis), theirs),
    }
    indices = np.asarray(rng.integers(-length, length, picks, np.int32))
    check_table(device, table, normal(rng, *shape), indices, order=2)


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_along_an_axis_batched_and_flat(device, rng, dtype):
    table = {
        "rows": (sw.gather_along_axis, lambda x, i: x.gather(1, i)),
        "columns": (lambda x, i: sw.gather_along_axis(x, i, axis=0), lambda x, i: x.gather(0, i)),
        "from the end": (lambda x, i: sw.take_along_axis(x, i - 9), lambda x, i: x.gather(1, i)),
        "broadcast": (lambda x, i: sw.take_along_axis(x, i[:1]), lambda x, i: x[:, i[0]]),
        "batched": (
            lambda x, i: sw.gather(x, i, axis=1, batch_dims=1),
            lambda x, i: x.gather(1, i),
        ),
        "flat": (lambda x, i: sw.take(x.T, i * 7), lambda x, i: x.T.take(i * 7)),
        "nested": (lambda x, i: x[i[0][i[1]]],) * 2,
    }
    check_table(device, table, normal(rng, 9, 9, dtype=dtype), rng.integers(0, 9, (9, 9)))


@pytest.mark.parametrize(
    ("shape", "count", "axis"),
    [((5,), 70000, 0), ((40, 35), 257, 0), ((3, 7, 5), 9, 1), ((17, 300), 33, 1), ((4, 3), 0, 0)],
    ids=str,
)
def test_scatter_add(device, rng, shape, count, axis):
    spread = (*shape[:axis], count, *shape[axis + 1 :])
    table = {
        "slices": (
            lambda x, u, i, j: sw.scatter_add(x, i, u, axis=axis),
            lambda x, u, i, j: x.index_add(axis, i, u),
        ),
        "elements": (
            lambda x, u, i, j: sw.scatter_add(x, j, u, axis=axis),
            lambda x, u, i, j: x.scatter_add(axis, j, u),
        ),
    }
    indices = (rng.integers(0, shape[axis], size) for size in (count, spread))
    check_table(device, table, normal(rng, *shape), normal(rng, *spread) + 1, *indices, order=2)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_indices_out_of_range_read_zero_and_write_nothing(device, dtype):
    limits = np.iinfo(dtype)
    hostile = [limits.min, -(2**32), -5, -4, -1, 0, 3, 4, 2**31, 2**32 + 1, limits.max]
    indices = [i for i in hostile if limits.min <= i <= limits.max]
    values = [10, 20, 30, 40]

    def build(x, i):
        y = sw.gather(x, i)
        added = sw.scatter_add(x, i, sw.ones_like(y))
        return [y, sw.gather_along_axis(x, i), sw.take(x, i), added, *sw.gradients(y, [x])]

    read = [values[i] if 0 <= i < 4 else 0 for i in indices]
    taken = [values[i] if -4 <= i < 4 else 0 for i in indices]
    counts = [indices.count(i) for i in range(4)]
    results = run(device, build, np.float32(values), np.array(indices, dtype))
    assert [y.tolist() for y in results] == [
        read,
        read,
        taken,
        list(np.add(values, counts)),
        counts,
    ]


def test_every_index_misses_an_empty_axis(device):
    def build(x, i):
        y = sw.take(x, i, axis=0)
        return [y, sw.scatter_add(x, i, y)]

    read, added = run(device, build, np.zeros((0, 3), np.float32), np.int32([0, -1]))
    assert_same(read, np.zeros((2, 3), np.float32))
    assert added.shape == (0, 3)


def test_indices_broadcast_along_a_dynamic_extent_that_has_been_longer(device, rng):
    table = {"result": (sw.gather_along_axis, lambda x, i: torch.take_along_dim(x, i, 1))}
    compare = Comparison(device, table, [((None, 5), "float32"), ((None, 3), "int32")])
    for rows, lists in [(2, 2), (4, 1), (6, 1)]:
        compare(normal(rng, rows, 5), rng.integers(0, 5, (lists, 3), np.int32))


def test_every_type(device, rng):
    x, indices = rng.integers(0, 9, (5, 3)), rng.integers(0, 5, 11)

    def build(x, i):
        typed = {dtype: sw.astype(x, dtype) for dtype in DTYPES}
        return {t: y[i] if t == "bool" else sw.scatter_add(y, i, y[i]) for t, y in typed.items()}

    added = x * (1 + np.bincount(indices, minlength=5))[:, None]
    for dtype, result in run(device, build, x, indices).items():
        assert_same(result, (x[indices] if dtype == "bool" else added).astype(dtype), dtype)


def test_half_precision_updates_accumulate_in_float32(device):
    arrays = np.zeros(2, np.float16), np.zeros(5000, np.int32), np.ones(5000, np.float16)
    check(device, sw.scatter_add, lambda x, i, u: torch.index_add(x, 0, i, u), *arrays, order=0)


def test_scatter_add_gives_the_same_bits_every_run(device, rng):
    graph = sw.Graph()
    i, u = graph.placeholder(50000, sw.int32), graph.placeholder((50000, 3))
    total = sw.scatter_add(graph.constant(np.zeros((7, 3), np.float32)), i, u)
    feeds = {i: rng.integers(0, 7, 50000, np.int32), u: normal(rng, 50000, 3)}
    first, *later = (sw.run(feeds, [total], device=device)[0] for _ in range(4))
    for result in later:
        assert_same(result, first)


def test_a_million_updates_of_one_element_keep_their_precision(device):
    updates, indices = np.full(2**20, 0.1, np.float32), np.zeros(2**20, np.int32)
    total = run(device, sw.scatter_add, np.zeros(1, np.float32), indices, updates)
    assert_close(total, [updates.sum(dtype=np.float64)])
