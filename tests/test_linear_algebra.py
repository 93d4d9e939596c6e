"""Inverses at every size of panel, and of singular matrices."""

import numpy as np
import pytest
from oracle import assert_close, normal, run

import stitchwork as sw


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_inverses_of_any_size_from_one_plan(compiled_device, rng, compiles, dtype):
    graph = sw.Graph()
    x = graph.placeholder((None, None, None), dtype)
    executable = sw.compile([x], [sw.inverse(x)], device=compiled_device)
    sizes = [(2, 3), (3, 2), (70001, 1), (5, 33), (2, 64), (3, 65), (1, 300)]
    # Past a block's threads, and past the panels that shared memory holds.
    sizes += [(1, 1031), (1, 3701)] if compiled_device == "cuda" else []
    for batch, n in sizes:
        noise = normal(rng, batch, n, n) / (4 * np.sqrt(n) + 4)
        matrices = rng.permutation(np.eye(n) + noise, axis=1).astype(dtype)
        (inverses,) = executable(matrices)
        probe = rng.standard_normal((n, 4))
        assert_close((np.asarray(inverses) @ (matrices @ probe)).astype(dtype), [probe] * batch)
    assert compiles() == 2


@pytest.mark.parametrize("n", [2, 70])
def test_only_a_singular_matrix_gives_nan(device, n):
    matrices = np.tile(np.eye(n, dtype=np.float32) * 2, (4, 1, 1))
    matrices[0, -1], matrices[2, :2, :2], matrices[3, 1, 0] = 0, [[1, 2], [2, 4]], np.nan
    inverses = run(device, sw.inverse, matrices)
    assert np.isnan(inverses[[0, 2]]).all() and np.isnan(inverses[3]).any()
    assert_close(inverses[1], np.eye(n) / 2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (sw.inverse, "must be square"),
        (lambda x: sw.inverse(sw.astype(x, sw.int32)), "needs a float type"),
        (lambda x: sw.band_part(x[0], 1, 1), "rank 2 or more"),
        (lambda x: sw.hamming_distance(x, x), "must be integers"),
        (lambda x: sw.hamming_distance(i := sw.astype(x, sw.uint8), i.T), "equally many"),
    ],
)
def test_errors(build, message):
    with pytest.raises(sw.GraphError, match=message):
        build(sw.Graph().placeholder((4, 3)))
