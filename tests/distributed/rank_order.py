"""Ranks whose shapes differ, and so whose plans do, still meet at every collective."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import stitchwork as sw
from stitchwork import distributed

RANK, SIZE = distributed.rank(), distributed.size()
SPLITS = [4, 1, 6], [4, 0, 3], [0, 5, 0], [4, 1, 6], [1, 2, 1], [4, 7, 6], [4, 7, 6], [4, 7, 6]
"""Rows for each rank. Often one rank compiles or binds while another repeats itself."""


def batches(*shape):
    """The whole batch, and the slice of it that is this rank's."""
    rng = np.random.default_rng(0)
    for lengths in SPLITS:
        start = sum(lengths[:RANK])
        whole = rng.standard_normal((sum(lengths[:SIZE]), *shape)).astype(np.float32)
        yield whole, slice(start, start + lengths[RANK])


def check_batch_norm_and_its_gradients_agree_with_torch():
    import torch

    graph = sw.Graph()
    x, seed = (graph.placeholder((None, 3, 5)) for _ in range(2))
    gamma, beta = graph.variable(np.float32([1, 2, -1])), graph.variable(np.float32([0, 1, 2]))
    y, mean, variance = distributed.batch_norm_training(x, gamma, beta)
    dx, *others = sw.gradients(sw.sum(y * seed), [x, gamma, beta])
    step = sw.compile([x, seed], [y, dx, mean, variance, *map(distributed.all_reduce, others)])
    for whole, own in batches(2, 3, 5):
        xs, seeds = whole[:, 0], whole[:, 1]
        leaves = [torch.tensor(v).double().requires_grad_() for v in (xs, gamma.value, beta.value)]
        ys = torch.nn.functional.batch_norm(leaves[0], None, None, *leaves[1:], training=True)
        dxs, *expected = torch.autograd.grad(ys, leaves, torch.tensor(seeds).double())
        expected = ys.detach()[own], dxs[own], xs.mean((0, 2)), xs.var((0, 2)), *expected
        for result, values in zip(step(xs[own], seeds[own]), expected, strict=True):
            assert_allclose(result, values, rtol=1e-5, atol=2e-6)


def check_a_large_mean_costs_no_precision():
    x = sw.Graph().placeholder((None, 2))
    statistics = sw.compile([x], distributed.batch_norm_training(x)[1:])
    whole = (10_000 + np.random.default_rng(0).standard_normal((1000, 2))).astype(np.float32)
    mean, variance = statistics(np.split(whole, [10, 300][: SIZE - 1])[RANK])
    assert_allclose(mean, whole.astype(float).mean(0), rtol=2e-7)
    assert_allclose(variance, whole.astype(float).var(0), rtol=1e-4)


def check_a_result_that_an_empty_batch_leaves_unread():
    graph = sw.Graph()
    x, w = graph.placeholder((None,)), graph.variable(np.float32(RANK + 1))
    y = sw.concat([x * distributed.all_reduce(w), graph.constant(np.float32([1]))])
    step = sw.compile([x], [y, *sw.gradients(sw.sum(y), [w])])
    for whole, own in batches():
        scaled, gradient = step(whole[own])
        assert_allclose(scaled[:-1], whole[own] * sum(range(SIZE + 1)), rtol=1e-6)
        assert_allclose(gradient, whole.sum(), atol=1e-5)


def check_a_mean_weighs_each_rank_by_its_rows():
    x = sw.Graph().placeholder((None, 2))
    mean = distributed.batch_mean(x)
    step = sw.compile([x], [mean, *sw.gradients(mean, [x])])
    for whole, own in batches(2):
        result, gradient = step(whole[own])
        assert_allclose(result, whole.mean(), atol=1e-6)
        assert_allclose(gradient, np.full_like(whole[own], SIZE / whole.size), rtol=1e-6)


def check_in_a_loop_and_a_branch():
    graph = sw.Graph()
    x, trips = graph.placeholder((None,)), graph.placeholder((), sw.int32)

    def trip(number, rows):
        total = distributed.all_reduce(sw.sum(rows))
        steady = distributed.all_reduce(graph.constant(1.0))
        return sw.cond(
            number < 2, lambda: rows + total, lambda: rows - distributed.broadcast(steady)
        )

    loop = sw.compile([x, trips], [sw.for_loop(trips, trip, x)])
    for count, (whole, own) in enumerate(batches()):
        expected = whole.astype(float)
        for number in range(count):
            expected = expected + expected.sum() if number < 2 else expected - SIZE
        assert_allclose(loop(whole[own], count)[0], expected[own], rtol=1e-5, atol=1e-4)


def check_a_gradient_through_a_loop():
    x = sw.Graph().placeholder((None,))
    y = sw.for_loop(3, lambda _, rows: rows + distributed.all_reduce(sw.sum(rows)), x)
    step = sw.compile([x], sw.gradients(sw.sum(y), [x]))
    for whole, own in batches():
        assert_array_equal(step(whole[own])[0], np.full_like(whole[own], (1 + len(whole)) ** 3))


def check_a_gradient_past_a_shape_that_depends_on_data():
    graph = sw.Graph()
    x, w = graph.placeholder((None,)), graph.variable(np.float32(1))
    scale = distributed.all_reduce(w)
    loss = sw.sum(sw.square(x * scale)[x > 0])
    step = sw.compile([x], sw.gradients(loss, [w]))
    for whole, own in batches():
        expected = 2 * SIZE * np.sum(whole[whole > 0] ** 2)
        assert_allclose(step(whole[own])[0], expected, rtol=1e-5)


def check_a_gradient_through_a_branch_that_guards_an_empty_batch():
    graph = sw.Graph()
    x, w = graph.placeholder((None,)), graph.variable(np.float32(1))
    scale = distributed.all_reduce(w, "mean")
    own_sum = sw.cond(sw.shape(x)[0] > 0, lambda: sw.sum(x * scale), lambda: graph.constant(0.0))
    step = sw.compile([x], sw.gradients(distributed.all_reduce(own_sum), [w]))
    for whole, own in batches():
        assert_allclose(step(whole[own])[0], whole.sum(), atol=1e-5)


def check_a_gradient_through_a_loop_that_the_host_drives():
    graph = sw.Graph()
    x, w = graph.placeholder((None,)), graph.variable(np.float32(1))
    v = sw.for_loop(2, lambda _, v: distributed.all_reduce(sw.sum((x * v)[x > 0])), w)
    y = sw.concat([x * v, graph.constant(np.float32([1]))])
    step = sw.compile([x], [distributed.all_reduce(*sw.gradients(sw.sum(y), [w]))])
    for whole, own in batches():
        assert_allclose(step(whole[own])[0], whole.sum() * whole[whole > 0].sum() ** 2, rtol=1e-5)


def check_an_empty_part_makes_no_nan():
    x = sw.Graph().placeholder((None, 1))
    step = sw.compile([x], distributed.batch_norm_training(x)[1:], debug_nans=True)
    assert [y.item() for y in step(np.float32([[1], [3]])[: 2 * (RANK == 0)])] == [2, 1]


def check_in_a_recurrent_cell():
    graph = sw.Graph()
    xs = graph.placeholder((4, 2, 3))
    zeros = graph.constant(np.zeros((2, 3), np.float32))
    last, _ = sw.recurrence(lambda h, x: (h := h + distributed.all_reduce(x), h), zeros, xs)
    (result,) = sw.run({xs: np.full((4, 2, 3), RANK, np.float32)}, [last])
    assert_array_equal(result, np.full((2, 3), 4 * sum(range(SIZE))))


def check_a_profile_makes_equally_many_runs():
    x = sw.Graph().placeholder((None, 64))
    step = sw.compile([x], [distributed.batch_mean(sw.tanh(x))])
    rows = np.zeros((1 + 20_000 * RANK, 64), np.float32)
    if step.device != "reference":
        runs = sw.jit(distributed.all_gather)(np.int32(step.profile(rows).runs))
        assert len(set(runs.tolist())) == 1
