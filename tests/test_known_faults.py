"""Inputs on which shipped engines have given wrong answers."""

import numpy as np
import pytest
import torch
from oracle import HALVES, assert_close, assert_same, check_table, normal, run

import stitchwork as sw


def test_max_pool_of_negative_infinity(device):
    x = np.float32([[[[-np.inf, -np.inf, 5, 5]]]])
    result = run(device, lambda x: sw.max_pool2d(x, (1, 2), stride=2), x)
    assert_same(result, np.float32([[[[-np.inf, 5]]]]))


def test_variance_around_a_large_mean(device):
    def build(x):
        normalized, _, variance = sw.batch_norm_training(x, epsilon=0)
        return [variance, sw.var(x, axis=0), normalized, sw.layer_norm(x, axis=0, epsilon=0)]

    results = run(device, build, np.float32([[30000], [30001], [30002], [30003]]))
    assert [y.item() for y in results[:2]] == [1.25, 1.25]
    for normalized in results[2:]:
        assert_close(normalized, (np.arange(4)[:, None] - 1.5) / np.sqrt(1.25))


def test_batch_past_65535(device, rng):
    table = {
        "batch norm": (
            lambda x: sw.batch_norm_training(x)[0],
            lambda x: (x - x.mean(0)) / torch.sqrt(x.var(0, correction=0) + 1e-5),
        ),
        "softmax": (sw.softmax, lambda x: x.softmax(1)),
        "max pool": (
            lambda x: sw.max_pool2d(x[:, None, None], (1, 2)),
            lambda x: x.amax(1)[:, None, None, None],
        ),
        "average pool": (
            lambda x: sw.avg_pool2d(x[:, None, None], (1, 2)),
            lambda x: x.mean(1)[:, None, None, None],
        ),
        "batched matmul": (lambda x: x[:, :, None] @ x[:, None],) * 2,
        "convolution": (
            lambda x: sw.conv2d(x[:, None, None], np.float32([[[[2, 3]]]])),
            lambda x: (2 * x[:, 0] + 3 * x[:, 1])[:, None, None, None],
        ),
    }
    check_table(device, table, normal(rng, 65537, 2))


def test_summing_more_than_2_to_the_31_elements(device):
    total = run(device, lambda x: sw.sum(sw.broadcast_to(x, (65536, 32769))), np.array(1, np.int64))
    assert total == 2_147_549_184


def test_a_tensor_of_more_than_2_to_the_31_bytes(compiled_device):
    values = np.zeros(2**31 + 9, np.uint8)
    values[-1] = 41
    x = sw.Graph().placeholder(values.shape, sw.uint8)
    (y,) = sw.run({x: values}, [x + 1], device=compiled_device)
    (samples,) = sw.run({x: y}, [x[:: 2**28 + 1]], device=compiled_device)
    assert samples.tolist() == [1] * 8 + [42]


def test_empty_product_after_a_run_that_dirtied_memory(device):
    graph = sw.Graph()
    a, b = graph.placeholder((None, None)), graph.placeholder((None, 3))
    multiply = sw.compile([a, b], [a @ b], device=device)
    for rows, inner in [(2, 4), (2, 0), (0, 4)]:
        (product,) = multiply(np.ones((rows, inner), np.float32), np.ones((inner, 3), np.float32))
        assert_same(product, np.full((rows, 3), inner, np.float32))
        del product


def test_feeds_with_negative_and_zero_strides(device):
    def row_sums(values):
        values.flags.writeable = False
        return run(device, lambda x: sw.sum(x, axis=1), values).tolist()

    assert row_sums(np.arange(12).reshape(3, 4).T[::-1]) == [21, 18, 15, 12]
    assert row_sums(np.broadcast_to(np.arange(3), (2, 3))) == [3, 3]
    assert row_sums(np.arange(4).reshape(2, 2)) == [1, 5]


def test_nan_at_every_position(device):
    x = sw.Graph().placeholder(37)
    outputs = [f(x, propagate_nan=p) for f in (sw.max, sw.argmax) for p in (True, False)]
    executable = sw.compile([x], outputs, device=device)
    for position in range(37):
        values = np.float32(np.roll([np.nan, *range(36)], position))
        results = [y.item() for y in executable(values)]
        np.testing.assert_array_equal(results, [np.nan, 35, position, (position - 1) % 37])


@pytest.mark.parametrize("dtype", HALVES)
def test_half_precision_mean(device, dtype):
    assert run(device, sw.mean, np.full(4096, 100, dtype)) == 100
    (grad,) = run(device, lambda x: sw.gradients(sw.mean(x), [x]), np.ones(80000, dtype))
    assert_same(grad, np.full(80000, 1.25e-5, dtype))


def test_cast_round_trip(device):
    def build(x):
        return sw.astype(sw.astype(x, sw.float16), sw.float32)

    assert run(device, build, np.float32([70000, 2049])).tolist() == [np.inf, 2048]


def test_variable_assigned_its_own_reverse(device):
    w = sw.Graph().variable(np.arange(10**6, dtype=np.float32))
    sw.run({}, [], updates=[w.assign(w[::-1])], device=device)
    assert_same(w.value, np.arange(10**6, dtype=np.float32)[::-1])


def test_results_fed_back_stay_readable(device):
    x = sw.Graph().placeholder(())
    increment = sw.compile([x], [x + 1], device=device)
    results = [0]
    for _ in range(5):
        results += increment(results[-1])
    assert [y.item() for y in results[1:]] == [1, 2, 3, 4, 5]


def test_float32_is_not_tf32(device):
    def build(x, eye):
        return [x @ eye, sw.conv2d(sw.reshape(x, (1, 256, 16, 16)), eye[..., None, None])]

    x = np.full((256, 256), 1 + 2**-13, np.float32)
    for result in run(device, build, x, np.eye(256, dtype=np.float32)):
        assert_same(result.reshape(x.shape), x)
