"""Sparse matrices, against SciPy's. The large ones would not fit in memory as dense ones."""

import numpy as np
import pytest
import scipy.sparse
from oracle import assert_close, assert_same, normal, run
from plans import arena_bytes, operations

import stitchwork as sw
from stitchwork.loops.scalars import OPERATIONS

HUGE = 10**6


def entries(rng, shape, count, dtype="float32"):
    """A third of them are in one row, and a third in one column."""
    rows, columns = (rng.integers(0, extent, count, np.int32) for extent in shape)
    rows[0::3], columns[1::3] = rows[0], columns[1]
    values = (4 * rng.standard_normal(count)).astype(dtype)
    wide = values.astype(np.float64) if values.dtype.kind == "f" else values
    return values, rows, columns, scipy.sparse.coo_array((wide, (rows, columns)), shape)


def test_products_and_gradients_of_a_huge_matrix(device, rng):
    values, rows, columns, matrix = entries(rng, (HUGE, HUGE), 5003)
    x, seed = normal(rng, 2, HUGE)

    def build(v, i, j, x, seed):
        s = sw.sparse(v, i, j, (HUGE, HUGE))
        y = s @ x + s.T @ x
        return [y, *sw.gradients(y, [v, x], seed=seed)]

    y, by_values, by_x = run(device, build, values, rows, columns, x, seed)
    x, seed = x.astype(np.float64), seed.astype(np.float64)
    np.testing.assert_allclose(y, (matrix + matrix.T) @ x, 1e-5, 1e-5)
    np.testing.assert_allclose(by_x, (matrix + matrix.T) @ seed, 1e-5, 1e-5)
    assert_close(by_values, seed[rows] * x[columns] + seed[columns] * x[rows])


def test_every_way_to_name_a_transpose_stays_sparse(rng):
    values, rows, columns, matrix = entries(rng, (HUGE, HUGE), 31, "float64")
    x = normal(rng, HUGE, dtype="float64")

    def build(v, i, j, x):
        s = sw.sparse(v, i, j, (HUGE, HUGE))
        turned = [sw.moveaxis(s, 0, -1), sw.permute_dims(s, (-1, 0))]
        return [m @ x for m in (*turned, sw.moveaxis(s, 1, -1), sw.permute_dims(s, (0, 1)))]

    results = run("reference", build, values, rows, columns, x)
    assert_close(results, [matrix.T @ x] * 2 + [matrix @ x] * 2)


def test_a_loop_captures_the_entries_of_a_huge_matrix(device, rng):
    values, rows, columns, matrix = entries(rng, (HUGE, HUGE), 301, "float64")
    x = normal(rng, HUGE, dtype="float64")

    def build(v, i, j, x):
        s = sw.sparse(v, i, j, (HUGE, HUGE)).mT
        y = sw.for_loop(2, lambda _, h: h @ s, x)
        return [y, *sw.gradients(y, [v])]

    y, by_values = run(device, build, values, rows, columns, x)
    assert_close(y, matrix @ (matrix @ x))
    assert_close(by_values, (matrix @ x)[columns] + matrix.sum(0)[rows] * x[columns])


@pytest.mark.parametrize("dtype", ["int16", "complex64"])
def test_batches_on_either_side(device, rng, dtype):
    values, rows, columns, matrix = entries(rng, (9, 14), 401, dtype)
    x = (rng.integers(-9, 9, (2, 3, 14, 9)) * (1 + 2j if "complex" in dtype else 1)).astype(dtype)

    def build(v, i, j, x):
        s = sw.sparse(v, i, j, (9, 14))
        return [sw.planar(y) for y in (s @ x, x @ s)]

    dense = matrix.toarray()
    expected = dense @ x, x @ dense
    for y, z in zip(run(device, build, values, rows, columns, x), expected, strict=True):
        assert_close(y, np.concatenate([z.real, z.imag], -1) if "complex" in dtype else z)


def test_a_constant_pattern_is_sorted_once_and_no_row_is_kept_for_each_value(compiled_device, rng):
    count, width = 20_000, 300
    values, rows, columns, matrix = entries(rng, (50, 60), count)
    graph, x = sw.Graph(), normal(rng, 60, width)
    v, dense = graph.placeholder(count), graph.placeholder(x.shape)
    y = sw.sparse(v, rows, columns, (50, 60)) @ dense
    executable = sw.compile([v, dense], [y, *sw.gradients(y, [v, dense])], device=compiled_device)

    product, by_values, by_dense = executable(values, x)
    assert_close(product, matrix @ x)
    assert_close(by_values, x.sum(1, np.float64)[columns])
    assert_close(by_dense, matrix.T @ np.ones((50, width)))
    assert arena_bytes(executable) < count * width / 10
    assert len([name for name in operations(executable) if name not in OPERATIONS]) == 2


@pytest.mark.parametrize(
    ("storage", "others", "kept"),
    [
        ("coo", [0, -1, 2, 1, 2**40, 1], {(0, 0): 1, (2, 1): 32}),
        ("csr", [1, 4, -(2**40), 2**40], {(0, 1): 2, (2, 1): 16, (2, 2): 32}),
        ("csc", [-3, 2, 1, 5], {(0, 0): 1, (1, 0): 2, (1, 2): 16}),
    ],
)
def test_values_with_no_place_are_skipped(device, storage, others, kept):
    def build(v, i, j, identity):
        s = sw.sparse(v, i, j, (3, 3), storage=storage)
        return [s, s @ identity, identity @ s, sw.gradients(s @ identity, [v])[0] * v]

    values, indices = np.float32([1, 2, 4, 8, 16, 32]), np.int64([0, 1, 3, -1, 1, 2])
    expected = np.zeros((3, 3), np.float32)
    expected[*np.transpose(list(kept))] = list(kept.values())
    *matrices, counted = run(device, build, values, indices, np.int64(others), np.eye(3, dtype="f"))
    for matrix in matrices:
        assert_same(matrix, expected)
    assert sorted(counted[counted != 0]) == sorted(kept.values())


def test_the_gradient_by_the_matrix_itself_is_dense(device):
    def build(v, i, x):
        s = sw.sparse(v, i, i, (2, 2))
        return list(sw.gradients(s @ x, [s, v]))

    results = run(device, build, np.float32([5]), np.int32([1]), np.float32([2, 3]))
    assert [y.tolist() for y in results] == [[[2, 3], [2, 3]], [3]]


def test_a_shape_and_a_count_that_come_from_data(device):
    def build(x):
        places = sw.argwhere(x)
        return sw.sparse(sw.gather_nd(x, places), places[:, 0], places[:, 1], sw.shape(x)).T @ x

    x = np.float32([[0, 2, 0], [3, 0, 4]])
    assert_same(run(device, build, x), x.T @ x)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda v, i: sw.sparse(v, i, i, (2, 3, 4)), "must be two extents"),
        (lambda v, i: sw.sparse(v, i, i[1:], (2, 3)), "one index for each of the 5 values"),
        (lambda v, i: sw.sparse(v, i, i, (2, 3), storage="csc"), r"starts must have shape \[4\]"),
        (lambda v, i: sw.sparse(v, v, i, (2, 3)), "indices must be integers"),
        (lambda v, i: sw.sparse(v[None], i, i, (2, 3)), "values must have rank 1"),
    ],
)
def test_errors(build, message):
    graph = sw.Graph()
    with pytest.raises(sw.GraphError, match=message):
        build(graph.placeholder(5), graph.placeholder(5, sw.int32))
