"""`precision=`: float32 graphs whose products run in a half type."""

from functools import partial

import numpy as np
import plans
import pytest
import torch
from oracle import HALVES, TOLERANCE, assert_close, in_torch, normal
from torch.nn import functional

import stitchwork as sw

LOWEST = float(np.finfo(np.float32).min)


def run(device, function, *arrays, precision="float16", **options):
    graph = sw.Graph()
    inputs = [graph.placeholder(x.shape, x.dtype) for x in arrays]
    outputs = function(*inputs)
    executable = sw.compile(inputs, outputs, device=device, precision=precision, **options)
    results = [np.asarray(y) for y in executable(*arrays)]
    assert [y.dtype for y in results] == [np.float32] * len(results)
    return results


def assert_has_precision(result, expected, precision="float16"):
    """As close as the half type allows, and not as close as float32 would be."""
    expected = expected.detach().numpy() if torch.is_tensor(expected) else expected
    error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
    assert TOLERANCE["float32"] < error < TOLERANCE[precision]


def rounded(x, precision="float16"):
    return x.astype(precision).astype(np.float64)


@pytest.mark.parametrize("precision", HALVES)
def test_a_product_takes_rounded_operands(device, rng, precision):
    x, w = normal(rng, 2, 16, 16)
    (y,) = run(device, lambda x: [x @ x.graph.constant(w)], x, precision=precision)

    assert_close(y.astype(precision), rounded(x, precision) @ rounded(w, precision))
    assert_has_precision(y, np.float64(x) @ w, precision)


def perceptron(library, x, w, b):
    hidden = library.gelu(x @ w + b)
    return library.layer_norm(hidden @ w.T + x, *[(16,)] * (library is functional))


def convolutions(library, x, w):
    y = library.relu(library.conv2d(x, w))
    return library.conv2d(library.max_pool2d(y * y, 2, stride=1), w)


def attention(library, x, w):
    return library.scaled_dot_product_attention(x @ w, x, x)


def lstm(library, x, w, r):
    if library is sw:
        return sw.lstm(x, r, w)[0]
    zeros = torch.zeros(1, 3, 8, dtype=torch.float64)
    return torch.lstm(x, (zeros, zeros), (w, r), False, 1, 0.0, False, False, False)[0]


@pytest.mark.parametrize(
    ("model", "shapes"),
    [
        (perceptron, [(9, 16), (16, 16), (16,)]),
        (convolutions, [(1, 8, 7, 7), (8, 8, 2, 2)]),
        (attention, [(2, 2, 9, 8), (8, 8)]),
        (lstm, [(5, 3, 8), (32, 8), (32, 8)]),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_models_and_their_gradients(device, rng, model, shapes):
    arrays = [normal(rng, *shape) / (3 if k else 1) for k, shape in enumerate(shapes)]
    operands = [in_torch(x) for x in arrays]
    expected = model(functional, *operands)
    seed = normal(rng, *expected.shape)

    def with_gradients(seed, *inputs):
        y = model(sw, *inputs)
        return [y, *sw.gradients(y, inputs, seed=seed)]

    results = run(device, with_gradients, seed, *arrays)
    gradients = torch.autograd.grad(expected, operands, in_torch(seed))
    for result, wanted in zip(results, [expected, *gradients], strict=True):
        assert_has_precision(result, wanted)


@pytest.mark.parametrize(
    ("precision", "source", "gives_weights"),
    [
        ("float16", "feed", False),
        ("bfloat16", "feed", False),
        ("bfloat16", "feed", True),
        ("float16", "constant", True),
        ("float16", "variable", True),
    ],
)
def test_a_float32_mask_makes_no_nan(device, rng, precision, source, gives_weights):
    x, keep = normal(rng, 2, 9, 8), np.float32([[[1] * 6 + [0] * 3], [[0] * 9]])

    def attend(x, fed):
        mask = (1 - fed) * LOWEST
        if source != "feed":
            mask = getattr(x.graph, source)((1 - keep) * LOWEST)
        weights = sw.softmax(x @ x.mT / 3 + mask)
        return [weights @ x, weights][: 1 + gives_weights]

    wide = torch.tensor(np.float64(x))
    expected = torch.softmax(wide @ wide.mT / 3 + torch.tensor((1 - keep) * LOWEST), -1) @ wide
    assert_has_precision(run(device, attend, x, keep, precision=precision)[0], expected, precision)


def test_squares_and_sums_keep_their_range(device, rng):
    x, w = normal(rng, 4, 16) * 300, normal(rng, 16, 16)

    def normalized(x, w):
        squares = (y := x @ w) * y
        return [squares / sw.sum(squares, axis=-1, keepdims=True) @ w]

    squares = (np.float64(x) @ w) ** 2
    expected = squares / squares.sum(-1, keepdims=True) @ w
    assert_has_precision(run(device, normalized, x, w)[0], expected)


BEYOND_FLOAT16 = {
    "gated": lambda library, x, w: (x @ w) * (x @ w.T),
    "scaled": lambda library, x, w: x @ w * 1000,
    "epsilon": lambda library, x, w: library.maximum(-library.abs(x @ w), 1e-8),
    "rest of a feed": lambda library, x, w: x[:2] @ w + x[2:],
}


@pytest.mark.parametrize("case", BEYOND_FLOAT16)
def test_what_a_norm_brings_into_range_is_not_rounded_before(device, rng, case):
    x, w = normal(rng, 4, 16) * 300, normal(rng, 16, 16)
    x[2:] *= 1000 if case == "rest of a feed" else 1

    def build(library, x, w):
        y = BEYOND_FLOAT16[case](library, x, w)
        return [y / library.sum(library.abs(y), axis=-1, keepdims=True) @ w]

    (result,) = run(device, partial(build, sw), x, w)
    assert_has_precision(result, *build(np, np.float64(x), w))


@pytest.mark.parametrize("precision", HALVES)
def test_a_loss_may_take_the_logarithm_of_a_probability(device, precision):
    x, w = np.ones((8, 8), np.float32), np.diag(np.arange(2, 10, dtype=np.float32))

    def train(x, w):
        loss = sw.sum(sw.log(1 - sw.sigmoid(x @ w)))
        return [loss, *sw.gradients(loss, [w])]

    weights = in_torch(w)
    loss = torch.log(1 - torch.sigmoid(in_torch(x) @ weights)).sum()
    expected = [loss, *torch.autograd.grad(loss, [weights])]
    for result, wanted in zip(run(device, train, x, w, precision=precision), expected, strict=True):
        assert_close(result.astype(precision), wanted.detach().numpy())


@pytest.mark.parametrize("use", ["index", "angle"])
def test_an_offset_from_a_product_does_not_round_its_position(device, rng, use):
    x, w, table = normal(rng, 4, 16) / 100, normal(rng, 16, 16), normal(rng, 4096)
    places = np.arange(16, dtype=np.float32) * 251 + 0.5

    def build(library, x, w, table, places):
        y = x @ w + places
        if use == "index":
            return [library.take(table, library.astype(y, np.int32)) @ w]
        return [library.sin(y) @ w, library.cos(y) @ w]

    def ours(x, w):
        return build(sw, x, w, x.graph.constant(table), x.graph.constant(places))

    result, *_ = run(device, ours, x, w, precision="bfloat16")
    assert_has_precision(result, build(np, np.float64(x), w, table, places)[0], "bfloat16")


def test_a_product_that_counts_stays_exact(device, rng):
    x = np.float32(rng.integers(0, 999, (16, 16)))
    (y,) = run(device, lambda x: [sw.astype(sw.astype(x @ x, sw.int32), sw.float32)], x)
    assert np.array_equal(y, np.int64(x) @ np.int64(x))


def test_an_operand_may_be_a_long_chain_of_views(compiled_device, rng):
    def build(x):
        y = x
        for _ in range(600):
            y = y[::-1].T
        return [y @ x]

    x = normal(rng, 8, 8)
    assert_has_precision(*run(compiled_device, build, x), *build(np.float64(x)))


def test_positions_and_coordinates_stay_float32(device, rng):
    positions, rates = np.float32([[70001], [2049]]), normal(rng, 1, 16)

    def build(positions, rates):
        angles = positions @ rates
        return [angles, (angles / 1e5) @ rates.T + positions]

    angles, shifted = run(device, build, positions, rates)
    assert_close(angles, np.float64(positions) @ rates)
    assert_close(shifted, np.float64(angles) / 1e5 @ rates.T + positions)


def test_small_updates_reach_a_variable(device):
    graph = sw.Graph()
    x, w = graph.placeholder((8, 8)), graph.variable(np.ones((8, 8), np.float32))
    (gradient,) = sw.gradients(sw.sum(x @ w), [w])
    new = w + gradient
    step = sw.compile([x], [x @ new], updates=[w.assign(new)], device=device, precision="float16")
    step(np.full((8, 8), 2.0**-20, np.float32))
    assert np.all(np.asarray(w.value) == 1 + 2.0**-17)


def test_in_a_loop_and_in_a_branch(device, rng):
    x, w = normal(rng, 4, 16), normal(rng, 16, 16) / 4

    def build(x, w):
        (last,) = sw.for_loop(3, lambda _, h: [sw.tanh(h @ w)], [x])
        (chosen,) = sw.cond(x[0, 0] < 100, lambda: [x @ w], lambda: [x])
        return [last, chosen, *sw.gradients(sw.sum(last * x), [w])]

    start, weights = in_torch(x), in_torch(w)
    last = torch.tanh(torch.tanh(torch.tanh(start @ weights) @ weights) @ weights)
    expected = [last, start @ weights, *torch.autograd.grad((last * start).sum(), [weights])]
    for result, wanted in zip(run(device, build, x, w), expected, strict=True):
        assert_has_precision(result, wanted)


def test_quantized_weights_stay_codes(compiled_device, rng):
    x, codes = normal(rng, 2, 64), rng.integers(-100, 100, (64, 32), np.int8)
    graph = sw.Graph()
    fed = graph.placeholder(x.shape)
    y = fed @ sw.dequantize(graph.constant(codes), 0.01)
    half, full = (
        sw.compile([fed], [y], device=compiled_device, precision=p) for p in ("float16", "float32")
    )

    assert_has_precision(np.asarray(half(x)[0]), np.float64(x) @ codes * 0.01)
    assert set(plans.operations(full)) <= set(plans.operations(half))


def test_other_types_are_left_alone(device, rng):
    graph, x = sw.Graph(), normal(rng, 16, 16, dtype="float64")
    fed = graph.placeholder(x.shape, x.dtype)
    assert_close(sw.compile([fed], [fed @ fed], device=device, precision="float16")(x)[0], x @ x)


def test_a_package_is_loaded_in_a_precision(device, rng, tmp_path):
    graph, (x, w) = sw.Graph(), normal(rng, 2, 16, 16)
    fed = graph.placeholder((None, 16))
    sw.compile([fed], [fed @ graph.variable(w)], device=device).save(tmp_path / "model.swpkg")
    loaded = sw.load(tmp_path / "model.swpkg", device=device, precision="bfloat16")

    for rows in (x, x[:5], x[:9]):
        assert_has_precision(np.asarray(loaded(rows)[0]), np.float64(rows) @ w, "bfloat16")
