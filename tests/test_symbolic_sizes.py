"""One executable at many shapes. Once an extent is a symbol, new values compile nothing."""

import numpy as np
import pytest
import torch
from oracle import Comparison, assert_close, normal
from torch.nn import functional

import stitchwork as sw

ROWS = [(5,), (3,), (1,), (8,), (17,), (257,), (5000,)]
GRIDS = [(4, 6), (3, 5), (1, 1), (7, 7), (1, 33), (257, 2), (33, 1025), (2, 70000)]
PRODUCTS = [(4, 6, 8), (3, 5, 7), (1, 1, 1), (17, 33, 9), (1, 257, 130), (130, 600, 70)]
IMAGES = [(2, 8, 9), (3, 11, 14), (1, 3, 3), (4, 4, 4), (1, 5, 34), (2, 33, 17)]


def both(function):
    return lambda *xs: function(sw, *xs), lambda *xs: function(torch, *xs)


def same(function):
    return function, function


# Ours and PyTorch's function, the operands' shapes given the sizes, and the sizes to run at.
FAMILIES = {
    "elementwise": (
        both(lambda xp, a, b, c: xp.tanh(a * b) + c),
        lambda n, m: [(n, m), (m,), (n, 1)],
        GRIDS,
    ),
    "row reductions": (
        (
            lambda x: sw.max(x, axis=1) + sw.mean(x, axis=1) + sw.var(x, axis=1),
            lambda x: x.amax(1) + x.mean(1) + x.var(1, correction=0),
        ),
        lambda n, m: [(n, m)],
        GRIDS,
    ),
    "column reductions": (
        both(lambda xp, x: xp.sum(x * x, axis=0) + xp.mean(x * x)),
        lambda n, m: [(m, n)],
        GRIDS,
    ),
    "softmax": (both(lambda xp, x: xp.softmax(x, 1)), lambda n, m: [(n, m)], GRIDS),
    "loss": ((sw.softmax_cross_entropy, functional.cross_entropy), lambda n: [(n, 10)] * 2, ROWS),
    "layer norm": (
        (sw.layer_norm, lambda x, g, b: functional.layer_norm(x, g.shape, g, b)),
        lambda n, m: [(n, m + 8), (m + 8,), (m + 8,)],
        GRIDS,
    ),
    "batch norm": (
        (
            lambda x, g, b: sw.batch_norm_training(x, g, b)[0],
            lambda x, g, b: functional.batch_norm(x, None, None, g, b, True),
        ),
        lambda n, h, w: [(n, 5, h, w), (5,), (5,)],
        IMAGES,
    ),
    "dense layer": (
        both(lambda xp, x, w, b: xp.relu(x @ w + b)),
        lambda n: [(n, 35), (35, 20), (20,)],
        ROWS,
    ),
    "matmul": (same(lambda a, b: a @ b), lambda m, k, n: [(m, k), (k, n)], PRODUCTS),
    "batched matmul": (same(lambda a, b: a @ b.mT), lambda b, m, k: [(b, m, k)] * 2, IMAGES),
    "convolution": (
        (lambda *xs: sw.conv2d(*xs, padding=1), lambda *xs: functional.conv2d(*xs, padding=1)),
        lambda n, h, w: [(n, 5, h, w), (18, 5, 3, 3), (18,)],
        IMAGES,
    ),
    "strided convolution": (
        (
            lambda *xs: sw.conv2d(*xs, stride=2, groups=2),
            lambda *xs: functional.conv2d(*xs, stride=2, groups=2),
        ),
        lambda n, h, w: [(n, 6, h, w), (8, 3, 3, 3)],
        IMAGES,
    ),
    "transposed convolution": (
        (
            lambda *xs: sw.conv_transpose2d(*xs, stride=2, padding=1),
            lambda *xs: functional.conv_transpose2d(*xs, stride=2, padding=1),
        ),
        lambda n, h, w: [(n, 4, h, w), (4, 3, 3, 3)],
        IMAGES,
    ),
    "pooling": (
        (
            lambda x: sw.max_pool2d(x, 3, stride=2) * sw.avg_pool2d(x, 3, stride=2),
            lambda x: functional.max_pool2d(x, 3, 2) * functional.avg_pool2d(x, 3, 2),
        ),
        lambda n, h, w: [(n, 5, h, w)],
        IMAGES,
    ),
    "same pooling": (
        (
            lambda x: sw.avg_pool2d(x, 2, stride=2, padding="same"),
            lambda x: functional.avg_pool2d(x, 2, ceil_mode=True),
        ),
        lambda n, h, w: [(n, 5, h, w)],
        IMAGES,
    ),
    "views": (
        (
            lambda x: sw.reshape(sw.pad(sw.flip(x), 1).T, -1)[1::2],
            lambda x: functional.pad(x.flip(0, 1), [1] * 4).T.flatten()[1::2],
        ),
        lambda n, m: [(n, m)],
        GRIDS,
    ),
    "concat": (
        both(lambda xp, a, b: xp.concat([a, b[-4:], a[:2]])),
        lambda n, m: [(n, 3), (m, 3)],
        GRIDS,
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_gradients_at_many_sizes(device, rng, compiles, family):
    functions, shapes_at, sizes = FAMILIES[family]
    pairs = zip(shapes_at(*sizes[0]), shapes_at(*sizes[1]), strict=True)
    declared = [[m if m == n else None for m, n in zip(a, b, strict=True)] for a, b in pairs]
    compare = Comparison(device, {family: functions}, [(shape, "float32") for shape in declared])
    for size in [*sizes, sizes[0]]:
        compare(*(normal(rng, *shape) for shape in shapes_at(*size)))
    assert compiles() == 2


def test_gather_and_its_gradient(device, rng, compiles):
    types = [((None, 9), "float32"), ((None,), "int64")]
    compare = Comparison(device, {"take": same(lambda x, i: x[i])}, types)
    for length, count in GRIDS[:-1]:
        compare(normal(rng, length, 9), rng.integers(-length, length, count))
    assert compiles() == 2


def test_an_extent_that_changes_later_costs_one_more_plan(device, rng, compiles):
    compare = Comparison(device, {"f": same(lambda x: x.T * 2)}, [((None, None), "float32")], 0)
    counts = []
    for shape in [(2, 3), (4, 3), (5, 3), (5, 6), (7, 8), (2, 9), (9, 9)]:
        compare(normal(rng, *shape))
        counts.append(compiles())
    assert counts == [1, 2, 2, 3, 3, 3, 3]


@pytest.mark.parametrize(
    "lengths",
    [
        [(3, 3), (4, 4), (4, 1), (1, 5), (1, 1), (6, 6), (7, 1)],
        [(3, 1), (1, 4), (5, 5), (1, 1), (6, 1), (1, 7)],
        [(3, 3), (1, 1), (0, 0), (0, 1), (1, 0), (4, 4)],
    ],
    ids=["together, then apart", "apart, then together", "empty"],
)
def test_a_dynamic_extent_of_one_broadcasts(device, rng, lengths):
    compare = Comparison(device, {"f": same(lambda a, b: a * b)}, [((None,), "float32")] * 2)
    for m, n in lengths:
        compare(normal(rng, m), normal(rng, n))
    with pytest.raises(sw.ShapeError, match=r"\[2\] and \[9\] do not broadcast"):
        compare.executable(*(normal(rng, n) for n in (2, 9, 9)))


def test_extents_that_moved_together_can_part(device, rng):
    table = {
        "outer": same(lambda a, b: a[:, None] * b),
        "joined": both(lambda xp, *x: xp.concat(x)),
    }
    compare = Comparison(device, table, [((None,), "float32")] * 2)
    for m, n in [(3, 3), (4, 4), (5, 5), (5, 2), (2, 9), (6, 6)]:
        compare(normal(rng, m), normal(rng, n))


def test_slices_and_batches_that_become_empty(device, rng):
    table = {
        "tail": both(lambda xp, x: xp.sum(x[3:], axis=0)),
        "rows": both(lambda xp, x: xp.softmax(x[1:-1:2] @ x.T, 1)),
    }
    compare = Comparison(device, table, [((None, 4), "float64")])
    for rows in (6, 5, 3, 0, 1, 2, 9, 0):
        compare(normal(rng, rows, 4, dtype="float64"))


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x: x[4], 4),
        (lambda x: sw.reshape(x, (2, -1)), 7),
        (lambda x: sw.max_pool2d(x[None, None, None], (1, 5)), 3),
    ],
    ids=["index", "reshape", "window"],
)
def test_a_symbolic_plan_still_checks_its_sizes(device, function, bad):
    x = sw.Graph().placeholder((None,), name="x")
    executable = sw.compile([x], [sw.max(function(x))], device=device)
    for length in (6, 8, 10):
        executable(np.ones(length, np.float32))
    with pytest.raises(sw.ShapeError, match=rf"'x' .* was fed float32\[{bad}\]"):
        executable(np.ones(bad, np.float32))
    assert executable(np.ones(12, np.float32))[0].item() == 1


def test_unranked_placeholder(device, rng):
    x = sw.Graph().placeholder(None)
    y = sw.softmax(x[..., ::-1] * 2) * sw.astype(sw.argmax(x), sw.float32)
    assert (x.shape, y.shape, y.ndim, y.dtype) == (None, None, None, sw.float32)
    executable = sw.compile([x], [y, *sw.gradients(sw.sum(x * x), [x])], device=device)
    for shape in [(5,), (2, 3), (2, 3, 4), (6,)]:
        values = normal(rng, *shape)
        weights = np.exp(2 * values[..., ::-1].astype(np.float64))
        result, grad = executable(values)
        assert_close(result, weights / weights.sum(-1, keepdims=True) * values.argmax())
        assert_close(grad, 2 * values)


def test_known_extents_survive_dynamic_ones():
    graph = sw.Graph()
    x, w = graph.placeholder((-1, 3, 8, None)), graph.placeholder((5, 3, 3, 3))
    assert sw.conv2d(x, w, stride=2, padding="same").shape == (None, 5, 4, None)
    assert sw.reshape(x[..., 0], (None, -1)).shape == (None, 24)
    assert (x + graph.placeholder((2, 1, 1, 7))).shape == (2, 3, 8, 7)
    assert sw.concat([x, x], axis=1).shape == (None, 6, 8, None)
    assert sw.sum(x, axis=(0, 3)).shape == (3, 8)


def test_temporaries_keep_apart_as_extents_rise_and_fall(compiled_device, rng):
    """One temporary may grow while another shrinks."""
    graph = sw.Graph()
    x = graph.placeholder((None, None))
    gram, cogram = x @ x.mT, x.mT @ x
    executable = sw.compile([x], [gram @ x @ cogram], device=compiled_device)

    for shape in [(9, 8), (40, 30), (20, 25), (60, 5), (5, 60), (4, 50), (70, 70), (3, 2)]:
        values = normal(rng, *shape).astype(np.float64)
        expected = values @ values.T @ values @ values.T @ values
        assert_close(executable(values.astype(np.float32))[0], expected)
